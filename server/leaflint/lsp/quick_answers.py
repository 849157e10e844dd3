"""The quick answer to an edit: what the code that it touched shows by itself, and the findings that it leaves alone."""

from __future__ import annotations

import keyword
import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from leaflint.analysis import Analysis
from leaflint.cache.moving import moved
from leaflint.explore.excerpts import Excerpt
from leaflint.lsp.client import Client
from leaflint.lsp.diagnostics import Problem, problem_of
from leaflint.lsp.documents import Document
from leaflint.lsp.line_map import CodeChange
from leaflint.lsp.places import Places
from leaflint.lsp.substance import only_prints
from leaflint.lsp.worker import IsCancelled
from leaflint.project.codes import SYNTAX_SKIPPED
from leaflint.rules.finding import Finding, Lack, Severity
from leaflint.rules.registry import lack_of
from leaflint.source.file import SourceFile
from leaflint.source.moves import Move, file_of

_VARIABLE = re.compile(r"(?<![.\w])[^\W\d]\w*")


@dataclass(frozen=True, slots=True)
class Answer:
    """The latest findings of an open document."""

    document: Document
    problems: tuple[Problem, ...]
    is_whole: bool = True
    guesses: frozenset[Hashable] = frozenset()
    """The faults that quick answers have shown since the last whole one."""
    refuted: frozenset[Hashable] = frozenset()
    """Those that a whole answer took back. No quick answer shows them again."""

    def followed_by_whole(self, document: Document, problems: tuple[Problem, ...]) -> Answer:
        refuted = self.refuted | self.guesses
        if refuted:
            file = _file_of(document)
            refuted -= {_fault(problem.finding, file) for problem in problems}
        return Answer(document, problems, refuted=refuted)


def quick_answer(
    last: Answer, document: Document, analysis: Analysis, places: Places, client: Client, cancelled: IsCancelled
) -> Answer | None:
    """None if only the whole answer can tell what has become of a finding. A new error is a warning until then."""
    path = document.path
    old, new = _file_of(last.document), analysis.project.load(path)
    change = CodeChange(old, new)
    touched = change.touched_lines()
    if not touched and last.is_whole:
        return None
    excerpt = analysis.check_excerpt(path, touched[0], cancelled) if touched else Excerpt([], range(0))
    if any(line not in excerpt.lines for line in touched):
        return None
    seen = {_fault(finding, new): finding for finding in excerpt.findings if _shows_in(finding, path)}
    is_output = all(map(only_prints, change.texts()))
    variables = _variables_in(change.texts())
    problems = []
    for problem in last.problems:
        if touched and problem.finding.code == SYNTAX_SKIPPED and problem.finding.label:
            continue
        finding = moved(problem.finding, {path: Move(change.lines, "", {})})
        if finding is None or (touched and problem.is_observed):
            return None
        again = seen.pop(_fault(finding, new), None)
        is_confirmed = again is not None and (
            again.severity is Severity.ERROR or finding.severity is not Severity.ERROR
        )
        if is_output:
            may_be_mended = not set(touched).isdisjoint(_story_lines(finding, path))
        else:
            may_be_mended = _may_be_mended(finding, new, excerpt.lines, variables)
        if touched and may_be_mended and not is_confirmed:
            return None
        problems.append(problem_of(finding, problem.entry, places, client, is_observed=problem.is_observed))
    fresh = {fault: each for fault, each in seen.items() if each.code == SYNTAX_SKIPPED or fault not in last.refuted}
    guesses = {fault for fault, finding in fresh.items() if finding.code != SYNTAX_SKIPPED}
    problems += (problem_of(_provisional(finding), path, places, client) for finding in fresh.values())
    problems.sort(key=lambda problem: problem.finding.span)
    return Answer(document, tuple(problems), False, last.guesses | guesses, last.refuted)


def _file_of(document: Document) -> SourceFile:
    contents = tuple(text.content for text in document.texts)
    return file_of(document.path, contents[0] if document.cell_numbers is None else contents)


def _shows_in(finding: Finding, path: Path) -> bool:
    return finding.span.path == path or (finding.failure is not None and finding.failure.path == path)


def _fault(finding: Finding, file: SourceFile) -> Hashable:
    """The same while its line is, wherever that moves."""
    return finding.code, file.code.get(finding.span.line) if finding.span.path == file.path else finding.span


def _may_be_mended(finding: Finding, file: SourceFile, edited: range, variables: set[str]) -> bool:
    """By an edit within some lines, which names some variables. A missing statement can be supplied from anywhere."""
    lines = _story_lines(finding, file.path)
    return (
        lack_of(finding) is Lack.STATEMENT
        or any(line in edited for line in lines)
        or not variables.isdisjoint(_variables_in(file.code.get(line, "") for line in lines))
    )


def _story_lines(finding: Finding, path: Path) -> list[int]:
    spans = (span for span in (finding.span, *(label.span for label in finding.related)) if span.path == path)
    return [line for span in spans for line in range(span.line, span.end_line + 1)]


def _variables_in(lines: Iterable[str]) -> set[str]:
    return {name for line in lines for name in _VARIABLE.findall(line) if not keyword.iskeyword(name)} - {"torch"}


def _provisional(finding: Finding) -> Finding:
    return replace(finding, severity=Severity.WARNING) if finding.severity is Severity.ERROR else finding
