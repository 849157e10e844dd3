"""The findings of a run. They follow their lines through edits, and say when the code is no longer what ran."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from leaflint.lsp.line_map import CodeChange
from leaflint.lsp.substance import names_read, substance
from leaflint.project.lessons import Lessons, LessonsError
from leaflint.project.project import absolute
from leaflint.rules.finding import Finding, Severity
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile
from leaflint.source.moves import Move
from leaflint.source.span import Label, Span
from leaflint.source.statements import indent_of
from leaflint.source.storage import read_source

OBSERVED = "observed in a run: "
OUTDATED = "out of date, since the code has changed; an earlier run observed: "


class ReportError(Exception):
    """The message names the report and what is wrong with it."""


class Observations:
    def __init__(self, report: Path, folder: Path) -> None:
        """Reads what `--report` or `--summary` wrote. Its paths are relative to `folder`. Raises `ReportError`."""
        self.folder = folder
        self._as_run: dict[Path, SourceFile] = {}
        self._saved_since: set[Path] = set()
        try:
            self._written = os.stat(report).st_mtime
            content = json.loads(report.read_bytes())
        except OSError as error:
            raise ReportError(f"cannot read the report {report}: {error.strerror}") from error
        except (ValueError, RecursionError) as error:
            raise ReportError(f"{report} is not JSON: {error}") from error
        self.summary: dict[str, Any] = content if isinstance(content, dict) else {}
        try:
            listed = self.summary.get("findings", content)
            if not isinstance(listed, list):
                raise TypeError("it is not a list of findings, nor a summary that has one")
            self.findings = [finding for finding in map(self._finding, listed) if finding]
            self.taught = Lessons.of([(folder, self.summary["learned"])] if "learned" in self.summary else []).files
            """By file."""
        except LessonsError as error:
            raise ReportError(f"{report} cannot be used: {error}") from error
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            reason = f"a finding has no {error}" if isinstance(error, KeyError) else error
            raise ReportError(f"{report} is not a report of leaflint's: {reason}") from error
        self.listed = len(listed)
        """With those left out, which lie in a file that cannot be read or that was saved after the report."""
        self.depend_on(self.taught)

    @property
    def files(self) -> frozenset[Path]:
        """Those that the findings depend on."""
        return frozenset(self._as_run) if self.findings else frozenset()

    def depend_on(self, paths: Iterable[Path]) -> None:
        """Other files of the program than those of the stories."""
        for path in paths:
            self._read(path)

    def as_of_now(self, load: Callable[[Path], SourceFile]) -> list[Finding]:
        """In the files' present texts. One that the code has left behind is a hint, unless its own line is gone."""
        now = {path: _present(path, load) for path in self.files}
        edited = [path for path, file in now.items() if file.text != self._as_run[path].text]
        changes = {path: CodeChange(self._as_run[path], now[path]) for path in edited}
        recoded = [path for path in edited if Move.of_same_tree(self._as_run[path], now[path]) is None]
        read = names_read([*self._as_run.values(), *(now[path] for path in recoded)]) if recoded else set()
        has_changed = bool(self._saved_since) or any(
            substance(self._as_run[path], read) != substance(now[path], read) for path in recoded
        )
        found = []
        for finding in self.findings:
            if (moved := _moved(finding, changes, now)) is None:
                continue
            spans = (span for span in _spans(finding) if span.path in recoded)
            if has_changed or any(_is_rewritten(span, changes[span.path]) for span in spans):
                found.append(replace(moved, message=OUTDATED + finding.message, severity=Severity.HINT))
            else:
                found.append(replace(moved, message=OBSERVED + finding.message))
        return found

    def _read(self, path: Path) -> SourceFile | None:
        """The saved text, if that is what ran."""
        if path not in self._as_run:
            with suppress(OSError, SourceError):
                if os.stat(path).st_mtime > self._written:
                    self._saved_since.add(path)
                else:
                    self._as_run[path] = read_source(path)
        return self._as_run.get(path)

    def _finding(self, listed: Any) -> Finding | None:
        code, severity, message = str(listed["code"]), Severity(listed["severity"]), str(listed["message"])
        steps = [(self._span(step), str(step["message"])) for step in listed.get("related", ())]
        related = tuple(Label(span, text) for span, text in steps if span)
        span = self._span(listed)
        return Finding(code, severity, message, span, related=related) if span else None

    def _span(self, place: Any) -> Span | None:
        path = absolute(self.folder / place["path"])
        line, column, end_line, end_column = (int(place[key]) for key in ("line", "column", "end_line", "end_column"))
        if min(line, column, end_column) < 1 or end_line < line:
            raise ValueError(f"a place in {place['path']} is no range of lines and columns from 1")
        if (file := self._read(path)) is None:
            return None
        if file.notebook and "cell" in place:
            cell = file.notebook.numbers.index(place["cell"])
            line, end_line = (file.notebook.joined_line(cell, own) for own in (line, end_line))
        return Span(path, line, column, end_line, end_column) if end_line <= len(file.lines) else None


def _spans(finding: Finding) -> Iterator[Span]:
    yield finding.span
    yield from (label.span for label in finding.related)


def _present(path: Path, load: Callable[[Path], SourceFile]) -> SourceFile:
    try:
        return load(path)
    except SourceError:
        return SourceFile(path, "")


def _is_rewritten(span: Span, change: CodeChange) -> bool:
    return any(span.line <= line <= span.end_line for line in change.removed)


def _moved(finding: Finding, changes: dict[Path, CodeChange], now: dict[Path, SourceFile]) -> Finding | None:
    def move(span: Span) -> Span | None:
        if (change := changes.get(span.path)) is None:
            return span
        if (line := change.lines.get(span.line)) is None:
            return None
        if not _is_rewritten(span, change):
            return replace(span, line=line, end_line=change.lines.get(span.end_line, line))
        code = now[span.path].code[line]
        return Span(span.path, line, len(indent_of(code)) + 1, line, len(code) + 1)

    related = tuple(Label(step, label.message) for label in finding.related if (step := move(label.span)))
    return replace(finding, span=span, related=related) if (span := move(finding.span)) else None
