"""The parts of the yardstick. Each turns a row of a table into measurements, for the old version and the new."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from scripts.yardstick.checker import Check, Checker
from scripts.yardstick.history import HISTORIES, Bug, check_around
from scripts.yardstick.judging import verdicts_in
from scripts.yardstick.report import Comparison, Measurement, Verdict
from scripts.yardstick.seeding import planted_in
from scripts.yardstick.store import Store
from scripts.yardstick.trees import Row, package_tree, repository_tree

TABLES = {
    "seeded": "projects",
    "unseen": "unseen",
    "history": "history",
    "mined": "mined",
    "wild": "wild",
    "fresh": "fresh",
    "projects": "projects",
    "scripts": "scripts",
    "packages": "packages",
}


@dataclass(frozen=True)
class Yardstick:
    store: Store
    clones: Path
    old: Checker
    new: Checker
    judged: Sequence[Row]
    kinds: frozenset[str] = frozenset()
    """Kinds of seeded mistake and families of historical bug. Without any, all are measured."""
    each: int = 1
    leave: Path | None = None

    def measure(self, part: str, row: Row) -> Iterator[Measurement]:
        if part in ("seeded", "unseen"):
            yield from self._seeded(part, row)
        elif part in HISTORIES:
            yield from self._history(part, row)
        else:
            check = Check(self._tree(row), fixes=True)
            verdicts = verdicts_in(name_of(row), self.judged)
            yield Comparison(part, name_of(row), self.old.run(check), self.new.run(check), verdicts)

    def _seeded(self, part: str, row: Row) -> Iterator[Verdict]:
        tree = self._tree(row)
        for seed in planted_in(self.store, tree, self.each):
            if not self.kinds or seed.kind in self.kinds:
                place = f"{row['repo']} {seed.path}:{seed.line}"
                command = self._left(seed.check(tree), f"{seed.kind}-{Path(seed.path).stem}-{seed.line}")
                found = seed.is_found(tree, self.old), seed.is_found(tree, self.new)
                yield Verdict(part, seed.kind, place, *found, command)

    def _history(self, part: str, row: Row) -> Iterator[Verdict]:
        if not self.kinds or row["family"] in self.kinds:
            trees = [self._tree(row, column) for column in ("buggy_commit", "fix_commit")]
            buggy, fixed = (check_around(self.store, tree, row["path"]) for tree in trees)
            bug = Bug(row["path"], frozenset(map(int, row["lines"].split(","))), buggy, fixed)
            place = f"{row['repo']}@{row['buggy_commit'][:8]} {row['path']}:{row['lines']}"
            found = bug.is_found(self.old), bug.is_found(self.new)
            yield Verdict(part, row["family"], place, *found, self._left(buggy, row["family"]))

    def _tree(self, row: Row, commit_column: str = "commit") -> Path:
        if "package" in row:
            return package_tree(self.store, row["package"], row["version"])
        return repository_tree(self.store, self.clones, row["repo"], row[commit_column])

    def _left(self, check: Check, name: str) -> str:
        """Leaves a copy of what is checked, if that was asked for, and gives the command that checks it."""
        if self.leave is None:
            return ""
        folder = self.leave / check.tree.name / name
        if not folder.exists():  # One from an earlier run may have been edited since.
            check.write(folder)
        return f"cd {shlex.quote(str(folder))} && leaflint check {shlex.join(check.paths)}"


def name_of(row: Row) -> str:
    return row.get("repo") or row["package"]
