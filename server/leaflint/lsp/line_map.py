"""Where each line of a text has gone after an edit, which may be in several places."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence
from difflib import SequenceMatcher

from leaflint.source.file import SourceFile
from leaflint.source.statements import depth_of


class LineMap:
    """Lines count from 0. A line that was rewritten is still that line; one that was deleted is gone."""

    def __init__(self, before: Sequence[str], now: Sequence[str]) -> None:
        # Most edits are in one place, and matching takes time by the square of what it is given.
        self._head = shared_start(before, now)
        tail = shared_start(before[self._head :][::-1], now[self._head :][::-1])
        self._tail_start, self._growth = len(before) - tail, len(now) - len(before)
        self._between: dict[int, int] = {}
        self.removed: list[int] = []
        """The old numbers of the lines that were rewritten or deleted."""
        self.added: list[int] = []
        """The new numbers of those that were rewritten or inserted."""
        self.last_touched = self._head
        """The new number of the last of these, or of the line that follows a deletion."""
        matcher = SequenceMatcher(None, before[self._head : self._tail_start], now[self._head : len(now) - tail])
        for kind, *bounds in matcher.get_opcodes():
            old_start, old_stop, new_start, new_stop = (self._head + bound for bound in bounds)
            old, new = range(old_start, old_stop), range(new_start, new_stop)
            self._between.update(zip(old, new, strict=False))
            if kind != "equal":
                self.removed += old
                self.added += new
                self.last_touched = max(new_start, new_stop - 1)

    def get(self, line: int) -> int | None:
        if line < self._head:
            return line
        return line + self._growth if line >= self._tail_start else self._between.get(line)


class CodeChange:
    """The same for two versions of a file, in which comments and blank lines do not count. Lines count from 1."""

    def __init__(self, old: SourceFile, new: SourceFile) -> None:
        self._old, self._new = old, new
        before, now = list(old.code), list(new.code)
        moves = LineMap(list(old.code.values()), list(new.code.values()))
        self.lines = {line: now[at] for index, line in enumerate(before) if (at := moves.get(index)) is not None}
        """The new number of each line of code that is still there, perhaps rewritten."""
        self.removed = [before[index] for index in moves.removed]
        self.added = [now[index] for index in moves.added]

    def texts(self) -> list[str]:
        """The code that went, and the code that came."""
        return [*(self._old.code[line] for line in self.removed), *(self._new.code[line] for line in self.added)]

    def touched_lines(self) -> list[int]:
        """The lines of new code and, for each deleted one, the more indented of the lines around its gap."""
        kept, touched = list(self.lines), set(self.added)
        for gone in (line for line in self.removed if line not in self.lines):
            after = bisect(kept, gone)
            around = [self.lines[line] for line in kept[max(0, after - 1) : after + 1]]
            touched.update(sorted(around, key=lambda line: -depth_of(self._new.code[line]))[:1])
        return sorted(touched)


def shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
