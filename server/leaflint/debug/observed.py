"""Turns what the probe saw into a finding like those of `check`."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from leaflint.project.project import Project
from leaflint.rules.finding import Finding, Fix, Safety, Severity
from leaflint.source.errors import SourceError
from leaflint.source.span import Edit, Label, Span
from leaflint.source.statements import indent_of, without_comment


def as_finding(record: dict[str, Any], project: Project) -> Finding:
    """The record is one that `probe/explain/telling.py` wrote."""
    related = tuple(Label(line_span(project, path, line), text) for path, line, text in record["steps"])
    span = _span(record["span"]) if record.get("span") else line_span(project, *record["place"])
    fixes = tuple(
        Fix(fix["title"], Safety(fix["safety"]), tuple(Edit(_span(one["span"]), one["text"]) for one in fix["edits"]))
        for fix in record.get("fixes", ())
    )
    return Finding(record["code"], Severity(record["severity"]), record["message"], span, related=related, fixes=fixes)


def in_notebooks(record: dict[str, Any], cells: dict[str, list[Any]], project: Project) -> dict[str, Any]:
    """The record with each line of a kernel's cell as that line of its notebook."""

    def located(path: str, line: int) -> tuple[str, int]:
        if path in cells:
            name, number, lines_above = cells[path]
            with contextlib.suppress(SourceError, ValueError):  # It has been changed since.
                if notebook := project.load(Path(name)).notebook:
                    return name, notebook.joined_line(notebook.numbers.index(number), line + lines_above)
        return path, line

    steps = [[*located(path, line), text] for path, line, text in record["steps"]]
    return {**record, "place": located(*record["place"]), "steps": steps}


def line_span(project: Project, name: str, line: int) -> Span:
    """The code on a line. A program need not be a file that can be read."""
    path = Path(name)
    try:
        text = project.load(path).line(line)
    except SourceError:
        text = ""
    start = len(indent_of(text)) + 1
    return Span(path, line, start, line, max(start, len(without_comment(text).rstrip()) + 1))


def _span(fields: dict[str, Any]) -> Span:
    return Span(**{**fields, "path": Path(fields["path"])})
