"""Where a person is typing, as far as two versions of a text show. Half-typed code has no tree, so this reads lines."""

from __future__ import annotations

import keyword
import re
from functools import cached_property

from lsprotocol import types

from leaflint.lsp.documents import same_uri
from leaflint.lsp.line_map import LineMap, shared_start
from leaflint.lsp.text import Text
from leaflint.source.statements import depth_of, is_blank

_LOOP = re.compile(r"\s*(?:async\s+)?(?:for|while)\b")
_DEFINITION = re.compile(r"\s*(?:async\s+)?(?:def|class)\b")
_LAST_WORD = re.compile(r"\b[^\W\d]\w*$")
# With the bracket or the quote that the editor closes by itself.
_CHARACTERS_OF_A_KEY = 2
_NEARBY_LINES = 3


class Cursor:
    def __init__(self, before: Text, now: Text) -> None:
        self.uri = now.uri
        self.moves = LineMap(before.lines, now.lines)
        self._before, self._lines = before.lines, now.lines
        self._line = min(self.moves.last_touched, len(now.lines) - 1)
        above = next((line for line in reversed(range(self._line)) if not is_blank(now.lines[line])), self._line)
        # After Enter, or the deletion of a block's last line, the next statement may still belong to the one above.
        follows_gap = self._line not in self.moves.added and depth_of(now.lines[above]) > self._depth(self._line)
        self._statement = above if follows_gap or not now.lines[self._line].strip() else self._line

    @cached_property
    def is_keystroke(self) -> bool:
        """Not a paste, a quick fix or the deletion of a selection."""
        old = "".join("".join(self._before[line] for line in self.moves.removed).split())
        new = "".join("".join(self._lines[line] for line in self.moves.added).split())
        start = shared_start(old, new)
        end = shared_start(old[start:][::-1], new[start:][::-1])
        return max(len(old), len(new)) - start - end <= _CHARACTERS_OF_A_KEY

    @cached_property
    def is_in_word(self) -> bool:
        """It stands at the end of a name that may be only the start of another."""
        old, new = "".join(self._before[line] for line in self.moves.removed[-1:]), self._lines[self._line]
        start = shared_start(old, new)
        column = len(new) - shared_start(old[start:][::-1], new[start:][::-1])
        word = _LAST_WORD.search(new[:column])
        is_code = "#" not in new[:column]
        return is_code and word is not None and not keyword.iskeyword(word[0]) and not new.startswith("(", column)

    def is_on(self, uri: str, diagnostic: types.Diagnostic) -> bool:
        lines = range(diagnostic.range.start.line, diagnostic.range.end.line + 1)
        return same_uri(uri, self.uri) and (self._line in lines or self._statement in lines)

    def is_near(self, uri: str, diagnostic: types.Diagnostic) -> bool:
        """Whether it is in the loop that a finding is in. For one in no loop here, any step of its story will do."""
        own = self._block_of(self._statement)
        if same_uri(uri, self.uri):
            block = self._block_of(diagnostic.range.start.line)
            if block is not None and _LOOP.match(self._lines[block]):
                return block == own
        steps = (step.location for step in diagnostic.related_information or ())
        places = (types.Location(uri, diagnostic.range), *steps)
        lines = (place.range.start.line for place in places if same_uri(place.uri, self.uri))
        return any(
            self._block_of(line) == own and (own is not None or abs(line - self._statement) <= _NEARBY_LINES)
            for line in lines
        )

    def _block_of(self, line: int) -> int | None:
        """The first line of the outermost loop in a line's scope, or else of its function. None at the top level."""
        loop, depth = None, None
        for above in reversed(range(min(line + 1, len(self._lines)))):
            text = self._lines[above]
            if depth is not None and (is_blank(text) or depth_of(text) >= depth or text.lstrip()[0] in ")]}"):
                continue
            if _DEFINITION.match(text):
                return above if loop is None else loop
            loop, depth = above if _LOOP.match(text) else loop, depth_of(text)
            if depth == 0:
                break
        return loop

    def _depth(self, line: int) -> int:
        return depth_of(self._lines[line])
