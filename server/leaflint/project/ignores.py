"""Comments of the form `# leaflint: ignore[code, ...]`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from leaflint.project.codes import CODES, unknown_name
from leaflint.source.file import SourceFile
from leaflint.source.span import Edit, Label, Span
from leaflint.source.statements import comments, continued_lines

_DIRECTIVE = re.compile(r"#\s*leaflint\s*:\s*ignore\b\s*(?:\[([^\]#]*)\])?")


@dataclass(frozen=True, slots=True)
class _Directive:
    span: Span
    codes: tuple[str, ...]


class IgnoreComments:
    def __init__(self, file: SourceFile) -> None:
        self._file = file
        self._directives = _find_directives(file) if may_have_directives(file) else {}

    def silences(self, code: str, span: Span) -> bool:
        return any(code in self._directives[line].codes for line in self.lines_for(span))

    def lines_for(self, span: Span) -> set[int]:
        """Those of the comments that count for a span: on its first line or its last."""
        if not self._directives:
            return set()
        return {self._commentable_line(span.line), self._commentable_line(span.end_line)} & self._directives.keys()

    def named(self) -> list[tuple[int, str]]:
        """Each code that a comment names, with its line."""
        return [(line, code) for line, directive in self._directives.items() for code in directive.codes]

    def removal(self, line: int, codes: Collection[str]) -> tuple[Span, Edit]:
        """A comment, and the edit that takes codes out of it. With the last goes its reason, up to the next `#`."""
        span = self._directives[line].span
        if kept := [code for code in self._directives[line].codes if code not in codes]:
            return span, Edit(span, _comment(kept))
        text = self._file.line(line)
        if (other := text.find("#", span.end_column - 1)) >= 0:
            return span, Edit(replace(span, end_column=other + 1), "")
        start = len(text[: span.column - 1].rstrip()) + 1
        return span, Edit(replace(span, column=start, end_column=len(text) + 1), "")

    def mistakes(self) -> list[Label]:
        found = []
        for directive in self._directives.values():
            if not directive.codes:
                found.append(Label(directive.span, "this ignores nothing: name a code, as in `ignore[graph-leak]`"))
            unknown = (code for code in directive.codes if code not in CODES)
            found += (Label(directive.span, unknown_name("code", code, CODES)) for code in unknown)
        return found

    def edits(self, wanted: Iterable[tuple[str, Span]]) -> list[Edit]:
        """Edits that silence each code at its span, one for each line."""
        by_line: dict[int, set[str]] = {}
        for code, span in wanted:
            by_line.setdefault(self._commentable_line(span.line), set()).add(code)
        return [self._edit(line, sorted(codes)) for line, codes in by_line.items()]

    def _edit(self, line: int, codes: list[str]) -> Edit:
        if directive := self._directives.get(line):
            return Edit(directive.span, _comment([*directive.codes, *codes]))
        text = self._file.line(line)
        return Edit(Span(self._file.path, line, len(text.rstrip()) + 1, line, len(text) + 1), f"  {_comment(codes)}")

    def _commentable_line(self, line: int) -> int:
        """The first line from this one on that can take a comment: one that ends in a string or a backslash cannot."""
        while line in self._open_lines:
            line += 1
        return line

    @cached_property
    def _open_lines(self) -> set[int]:
        return {first + index for first, text in self._file.parts for index in continued_lines(text)}


def may_have_directives(file: SourceFile) -> bool:
    return "leaflint" in file.text


def _comment(codes: list[str]) -> str:
    return f"# leaflint: ignore[{', '.join(dict.fromkeys(codes))}]"


def _find_directives(file: SourceFile) -> dict[int, _Directive]:
    directives = {}
    for first_line, text in file.parts:
        line, counted = first_line, 0
        for comment in comments(text):
            if found := _DIRECTIVE.search(text, comment.start(), comment.end()):
                line += text.count("\n", counted, found.start())
                counted = found.start()
                column = found.start() - text.rfind("\n", 0, found.start())
                span = Span(file.path, line, column, line, column + len(found.group().rstrip()))
                directives[line] = _Directive(span, tuple((found.group(1) or "").replace(",", " ").split()))
    return directives
