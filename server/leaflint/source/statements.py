"""Splits text that may not parse into statements, without Python's tokenizer, which gives up at the first fault."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

# Atomic groups, because Python before 3.11.5 matches a possessive repeat of a group wrongly.
_STRING = (
    r"""'''(?>(?:[^'\\]|\\.|'(?!''))*)'''|\"\"\"(?>(?:[^"\\]|\\.|"(?!""))*)\"\"\""""
    r"""|'(?!'')(?>(?:[^'\\\n]|\\.)*)'|"(?!"")(?>(?:[^"\\\n]|\\.)*)\""""
)
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|#[^\n]*|\\\n", re.DOTALL)
_TOKEN = re.compile(
    rf"(?P<string>{_STRING})"
    r"""|(?P<quote>['"])|(?P<comment>\#[^\n]*)|(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<join>\\\n)|(?P<newline>\n)""",
    re.DOTALL,
)
_ENDS_AT_A_DOCSTRING = re.compile(r"""^[ \t]*(?:(?:async )?def \w|class \w|\)).*:[ \t]*\n\s*r?(?:\"{3}|'{3})\Z""", re.M)
_MOST_OPEN_BRACKETS = 200  # Python's own limit.
_NEVER_IN_BRACKETS = re.compile(r"[ \t\f]*(?:def|class|return|import|while|with|try|raise|elif|pass|assert|del)\b")


@dataclass(frozen=True, slots=True)
class LogicalLine:
    code: str
    """Its text from the first token on, without the final comment."""
    last: int
    """The index of its last physical line."""
    hanging: bool
    """Whether every continuation line is indented, as it is unless a bracket was closed by accident."""


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t\f"))]


def depth_of(line: str) -> int:
    """The width of a line's indentation. A form feed starts the count again."""
    return len(indent_of(line).rpartition("\f")[2].expandtabs())


def is_blank(line: str) -> bool:
    return line.lstrip(" \t\f")[:1] in ("", "#")


def comments(text: str) -> Iterator[re.Match[str]]:
    """The real comments of a text whose line ends are `\\n`; a `#` in a string is none."""
    return (token for token in _TOKEN.finditer(text) if token.lastgroup == "comment")


def continued_lines(text: str) -> Iterator[int]:
    """The indices of the lines that end inside a string or with a backslash."""
    index = 0
    for token in _TOKEN.finditer(text):
        breaks = token.group().count("\n")
        if token.lastgroup != "newline":
            yield from range(index, index + breaks)
        index += breaks


def code_lines(text: str, first: int) -> Iterator[tuple[int, str]]:
    """Each line that has code, with its number, and without its comment. Line ends are `\\n`."""
    bare = _STRING_OR_COMMENT.sub(_marked, text)
    for number, line in enumerate(bare.split("\n"), first):
        if line := line.rstrip(" \t"):
            yield number, line


def _marked(token: re.Match[str]) -> str:
    """In a string and after a backslash, an empty line or a final space counts, so a mark keeps it."""
    text = token.group()
    return "" if text[0] == "#" else text.replace("\n", "\0\n\0")


def places_in_code(text: str, word: str) -> Iterator[int]:
    """Where a word stands outside strings and comments. The text is scanned no further than is asked for."""
    prose = _STRING_OR_COMMENT.finditer(text)
    start = end = 0
    place = -1
    while (place := text.find(word, place + 1)) >= 0:
        while end <= place:
            token = next(prose, None)
            start, end = token.span() if token else (len(text), len(text))
        if place < start:
            yield place


def without_comment(line: str) -> str:
    comment = next(comments(line), None)
    return (line[: comment.start()] if comment else line).strip()


class Scanner:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._text = "\n".join(lines) + "\n"
        self._has_open_docstring = any(self._text.count(quote * 3) % 2 for quote in "'\"")
        self._starts = [0]
        for line in lines:
            self._starts.append(self._starts[-1] + len(line) + 1)

    def logical_line(self, first: int) -> LogicalLine | None:
        """The logical line that starts on a physical one, or None if a bracket or string in it is left open."""
        text, depth = self._text, depth_of(self._lines[first])
        start = self._starts[first] + len(indent_of(self._lines[first]))
        last, brackets, hanging, end = first, 0, True, None
        for token in _TOKEN.finditer(text, start):
            match token.lastgroup:
                case "string" if self._has_open_docstring and _ENDS_AT_A_DOCSTRING.search(token.group()):
                    return None  # Otherwise code and text would swap places from here to the end of the file.
                case "string" | "join":
                    last += token.group().count("\n")
                case "quote":
                    return None
                case "open":
                    brackets += 1
                case "close":
                    brackets -= 1
                case "comment" if brackets <= 0:
                    end = token.start()
                case "newline" if brackets <= 0:
                    return LogicalLine(text[start : end or token.start()].rstrip(" \t\f"), last, hanging)
                case "newline":
                    last += 1
                    if (
                        last == len(self._lines)
                        or brackets > _MOST_OPEN_BRACKETS
                        or _NEVER_IN_BRACKETS.match(text, token.end())
                    ):
                        return None
                    hanging = hanging and self._continues(last, depth)
        return None

    def indented_end(self, last: int, depth: int) -> int:
        """The last line of what hangs under a statement that is indented by `depth` and reaches at least `last`."""
        index = last + 1
        while index < len(self._lines) and self._continues(index, depth):
            if not is_blank(self._lines[index]):
                # Jump over whole logical lines, since the inside of a string may be indented in any way.
                line = self.logical_line(index)
                index = last = line.last if line and line.hanging else index
            index += 1
        return last

    def _continues(self, index: int, depth: int) -> bool:
        line = self._lines[index]
        return is_blank(line) or depth_of(line) > depth or (depth_of(line) == depth and line.lstrip()[:1] in ")]}")
