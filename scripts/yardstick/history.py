"""Bugs from public histories: is one reported at its commit, and gone at the fix?"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from scripts.yardstick.checker import Check, Checker, Finding
from scripts.yardstick.importers import with_users
from scripts.yardstick.store import Store, digest

HISTORIES = ("history", "mined")
"""The parts whose rows are such bugs."""
_MOST_LINES_CHECKED_WHOLE = 25_000
_LONGEST_SPAN = 5


@dataclass(frozen=True)
class Bug:
    path: str
    lines: frozenset[int]
    buggy: Check
    fixed: Check

    def is_found(self, checker: Checker) -> bool:
        """Whether an error or warning touches one of its lines, and the fixed file has fewer of that code."""
        before = self._in_file(checker.run(self.buggy).alarms)
        codes = {code for code, lines in before if lines & self.lines}
        after = self._in_file(checker.run(self.fixed).alarms) if codes else []
        return sum(code in codes for code, _ in after) < sum(code in codes for code, _ in before)

    def _in_file(self, findings: list[Finding]) -> list[tuple[str, set[int]]]:
        touched = [(finding["code"], self._lines_of(finding)) for finding in findings]
        return [(code, lines) for code, lines in touched if lines]

    def _lines_of(self, finding: Finding) -> set[int]:
        """A long span counts by its first line."""
        spans = [span for span in (finding, *finding["related"]) if span["path"] == self.path]
        ranges = [range(span["line"], span["end_line"] + 1) for span in spans]
        return {line for lines in ranges for line in (lines if len(lines) <= _LONGEST_SPAN else lines[:1])}


def check_around(store: Store, tree: Path, path: str) -> Check:
    """A small project whole; of a large one, the file and the scripts that use it."""

    def choose() -> list[str]:
        files = sorted(filter(Path.is_file, tree.rglob("*.py")))
        texts = {file.relative_to(tree).as_posix(): file.read_text("utf-8", "replace") for file in files}
        is_small = sum(text.count("\n") for text in texts.values()) <= _MOST_LINES_CHECKED_WHOLE
        return ["."] if is_small else with_users(path, texts)

    return Check(tree, tuple(store.remembered(f"paths/{digest(tree.name, path)}", choose)))
