"""Runs an entry point along all its paths, or as many as a budget allows.

The rules need only reach each statement. A fact must also hold on the sides of a branch that have no code, and without
the assumptions that a warning may name.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator
from typing import Final

from leaflint.explore.runs import Explorer, Run
from leaflint.ide.facts import IsCancelled
from leaflint.ide.recording import Origin, Recording
from leaflint.interpreter.state.machine import Observer
from leaflint.interpreter.state.paths import Basis, Decision
from leaflint.model.unknown.lessons import AS_IN_THE_AUDIT

_MOST_PATHS: Final = 16
_MOST_STEPS: Final = 8_000

_Plan = dict[Hashable, bool]


class Paths:
    """Gives one recording at a time, so that each can be let go before the next is made."""

    def __init__(self, origin: Origin, cancelled: IsCancelled) -> None:
        self._origin = origin
        self._explorer = Explorer(origin.script, origin.project, cancelled, self._watch)
        self._latest: Recording
        self.steps = 0
        self.is_sample = False
        """Paths were left untried. This and the next hold once the last recording has been given."""
        self.is_covered = True
        """Some run took each side of each choice."""

    def __iter__(self) -> Iterator[Recording]:
        """First takes each side of each choice once, then walks the tree of paths from its root."""
        sides: set[tuple[Hashable, bool]] = set()
        asked: set[tuple[Hashable, bool]] = set()
        covering: deque[_Plan] = deque()
        tree: deque[_Plan] = deque([{}])
        for count in range(_MOST_PATHS):
            if not (covering or tree) or (count >= 2 and self.steps >= _MOST_STEPS):
                break
            is_covering = bool(covering)
            plan = (covering or tree).popleft()
            choices = self._choices(self._explorer.run(self._origin.entry, plan))
            self.steps += self._latest.world.m.steps
            yield self._latest
            sides.update((choice.key, choice.taken) for choice in choices)
            if not is_covering:
                tree += _branches(plan, choices)
            untried = {(choice.key, not choice.taken) for choice in choices} - sides - asked
            if len(untried) > 1 or (untried and is_covering):
                asked |= untried
                covering.append({choice.key: choice.taken for choice in choices} | dict(untried))
        self.is_sample = bool(tree)
        self.is_covered = all((key, not taken) in sides for key, taken in sides)

    def _watch(self, run: Run) -> Observer:
        self._latest = Recording(run.world, self._origin)
        return self._latest.observe

    def _choices(self, run: Run) -> list[Decision]:
        """A library's result that jedi knows to be a module is no choice, nor is what an audit has met."""
        return [
            decision
            for decision in run.decisions.values()
            if decision.label != AS_IN_THE_AUDIT
            if decision.basis is not Basis.TYPE or not self._origin.project.types.is_module(decision.label)
        ]


def _branches(plan: _Plan, choices: list[Decision]) -> list[_Plan]:
    """The paths that first leave this one at each of the choices that its plan left open."""
    fixed = dict(plan)
    branches: list[_Plan] = []
    for choice in choices:
        if choice.key not in plan and len(branches) < _MOST_PATHS:
            branches.append(fixed | {choice.key: not choice.taken})
            fixed[choice.key] = choice.taken
    return branches
