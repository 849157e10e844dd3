"""The lines that findings and fixes concern, and where edits move them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from pathlib import Path

from leaflint.rules.finding import Finding
from leaflint.source.edits import moved_line
from leaflint.source.file import SourceFile
from leaflint.source.lines import LINE_END
from leaflint.source.span import Edit, Span

Line = tuple[Path, int]


def lines_in(spans: Iterable[Span]) -> frozenset[Line]:
    return frozenset((span.path, line) for span in spans for line in range(span.line, span.end_line + 1))


def lines_of(finding: Finding) -> frozenset[Line]:
    return lines_in([finding.span, *(label.span for label in finding.related)])


def edits_between(old: SourceFile, new: SourceFile) -> Iterator[Edit]:
    """Small ones, so that what they leave of a line is still known to be the same code."""
    for kind, first, stop, new_first, new_stop in SequenceMatcher(None, old.lines, new.lines, False).get_opcodes():
        lines = new.lines[new_first:new_stop]
        if kind != "equal" and len(lines) != stop - first:
            yield Edit(Span(old.path, first + 1, 1, stop + 1, 1), "".join(f"{line}\n" for line in lines))
        elif kind != "equal":
            for number, after in enumerate(lines, first + 1):
                before = old.line(number)
                head = _shared(before, after)
                tail = _shared(before[head:][::-1], after[head:][::-1])
                yield Edit(
                    Span(old.path, number, head + 1, number, len(before) - tail + 1), after[head : len(after) - tail]
                )


def _shared(one: str, other: str) -> int:
    """The length of their common beginning."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (mine, theirs) in pairs if mine != theirs), min(len(one), len(other)))


class Shift:
    """Between the texts before and after some edits."""

    def __init__(self, edits: dict[Path, list[Edit]]) -> None:
        self._edits = {path: sorted(own, key=lambda edit: edit.span) for path, own in edits.items()}

    def line_of(self, span: Span) -> int | None:
        """Where a span starts after the edits, or None if they replace its start."""
        return moved_line(span, self._edits.get(span.path, ()))

    def back(self, lines: Iterable[Line]) -> frozenset[Line]:
        """Where lines were before the edits. One that an edit wrote is where that edit starts."""
        return frozenset((path, self._earlier(path, line)) for path, line in lines)

    def _earlier(self, path: Path, line: int) -> int:
        for edit in self._edits.get(path, ()):
            added = len(LINE_END.findall(edit.text))
            if line < edit.span.line + added:
                return min(line, edit.span.line)
            line -= added - (edit.span.end_line - edit.span.line)
            if line <= edit.span.end_line:
                break
        return line
