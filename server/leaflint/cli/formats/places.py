"""Spans as people name them: a short path, and in a notebook, the cell and its own lines."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from leaflint.cli.fingerprints import Fingerprint
from leaflint.project.discovery import repository_of
from leaflint.project.project import Project
from leaflint.rules.finding import Finding
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile
from leaflint.source.lines import with_newline
from leaflint.source.span import Edit, Span


@dataclass(frozen=True, slots=True)
class Place:
    path: str
    cell: int | None
    line: int
    column: int
    end_line: int
    end_column: int

    def __str__(self) -> str:
        cell = "" if self.cell is None else f":cell {self.cell}"
        return f"{self.path}{cell}:{self.line}:{self.column}"


class Places:
    def __init__(self, project: Project) -> None:
        self._project = project

    def name(self, path: Path) -> str:
        root = self._project.root
        return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()

    def in_repository(self) -> Places:
        """With paths as GitHub resolves them."""
        return _RepositoryPlaces(self._project)

    def of(self, span: Span) -> Place:
        notebook = self.file(span.path).notebook
        if notebook is None:
            return self._place(span, None)
        cell, span = notebook.cell_span(span)
        return self._place(span, notebook.numbers[cell])

    def of_edit(self, edit: Edit) -> tuple[Place, str]:
        """What to replace, and with what."""
        file = self.file(edit.span.path)
        if file.notebook is None:
            return self._place(edit.span, None), with_newline(edit.text, file.newline)
        cell, edit = file.notebook.cell_edit(edit)
        return self._place(edit.span, file.notebook.numbers[cell]), edit.text

    def fingerprint(self, finding: Finding) -> Fingerprint:
        return Fingerprint.of(finding, self.file(finding.span.path), self.name(finding.span.path))

    def file(self, path: Path) -> SourceFile:
        try:
            return self._project.load(path)
        except SourceError:
            return SourceFile(path, "")  # It has gone since it was checked.

    def _place(self, span: Span, cell: int | None) -> Place:
        return Place(self.name(span.path), cell, span.line, span.column, span.end_line, span.end_column)


class _RepositoryPlaces(Places):
    def name(self, path: Path) -> str:
        # A checkout that was made without git has no `.git`.
        workspace = os.environ.get("GITHUB_WORKSPACE")
        for root in (repository_of(self._project.root), repository_of(path), workspace and Path(workspace).resolve()):
            if root and path.is_relative_to(root):
                return path.relative_to(root).as_posix()
        return super().name(path)
