"""Finds the decisions that a fault needs, by running the paths on which some of them go the other way."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Set
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain, count
from typing import Final

from leaflint.explore.runs import Explorer, Run
from leaflint.interpreter.state.paths import ASSUMES_MORE, Basis, Decision
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.policy import Cost

_STEPS_FOR_RERUNS: Final = 10_000
"""The statements that the reruns for one fault may run, before decisions are only turned in large groups."""
_STEPS_FOR_A_HINT: Final = 1_500
_MOST_RERUNS: Final = 28
_MOST_TURNED_SINGLY: Final = 3
_MOST_IN_ONE_GROUP: Final = 8


class Confirmation(Enum):
    """How well the reruns have confirmed that a fault needs a decision. To turn one is to take its other side."""

    DONE = auto()
    """The fault is gone when it alone is turned."""
    GROUP_AVOIDS = auto()
    """The budget ended. Turning a group that holds it kept the run away from the failing statement."""
    GROUP_PASSES = auto()
    """The budget ended. Turning a group that holds it let the failing statement pass, or was never tried."""


@dataclass(eq=False, frozen=True, slots=True)
class Need:
    """A decision without which the fault is gone, or may be."""

    decision: Decision
    skipped: frozenset[ast.stmt] = frozenset()
    """The statements of the story that do not run when it goes the other way."""
    still_fails: bool = False
    """When it goes the other way, the same statement still fails, for another cause."""
    confirmation: Confirmation = Confirmation.DONE
    is_only_way: bool = False
    """Python, or a check of the program's own, refuses what follows from the other way."""


@dataclass(eq=False, frozen=True, slots=True)
class _Rerun:
    faults: frozenset[Hashable]
    failures: frozenset[tuple[str, ast.AST]]
    executed: Set[ast.stmt]
    decided: frozenset[Hashable]
    is_impossible: bool
    """Unlike the faulty run, it meets a `raise` or computes with `None`, so the real program would end."""


class Neighbours:
    def __init__(self, explorer: Explorer, diagnose: Callable[[Run], list[Diagnosis]]) -> None:
        self._explorer, self._diagnose = explorer, diagnose
        self._steps_left = 0
        self._reruns: dict[Hashable, _Rerun] = {}

    def needs(self, run: Run, diagnosis: Diagnosis, suspects: list[Decision]) -> Iterator[Need]:
        """Turns the suspects in groups, and halves each group that ends the fault. It reruns only as it is read."""
        is_hint = diagnosis.cost is Cost.WASTES
        budget = self._steps_left = _STEPS_FOR_A_HINT - run.machine.steps if is_hint else _STEPS_FOR_RERUNS
        presumed = [d for d in suspects if d.basis.is_presumed and (d.taken or d.basis is not Basis.TYPE)]
        # What an `assert` tests is so in every run that goes on.
        tests = [d for d in suspects if not d.basis.is_presumed and not isinstance(d.site.statement, ast.Assert)]
        near = [d for d in tests if is_in_the_story(d, diagnosis)]
        far = [d for d in tests if d not in near]
        always_tried = [presumed] if is_hint else [near, far, presumed]
        reruns = count()
        hidden_groups: list[list[Decision]] = []

        def among(
            group: list[Decision], also_turned: list[Decision], so_far: Confirmation | None = None
        ) -> Iterator[Need]:
            if not group:
                return
            if next(reruns) >= _MOST_RERUNS or (self._steps_left < 0 and group not in always_tried):
                yield from (Need(decision, confirmation=so_far or Confirmation.GROUP_PASSES) for decision in group)
                return
            rerun = self._rerun(run, also_turned + group)
            if diagnosis.identity in rerun.faults:
                hidden = [d for d in group if d.key not in rerun.decided]
                if diagnosis.cost is Cost.RAISES and len(hidden) < len(group):
                    hidden_groups.append(hidden)
                return
            if len(group) == 1:
                skipped = frozenset(place.statement for place in diagnosis.places) - rerun.executed
                still_fails = (diagnosis.code, diagnosis.event.site.node) in rerun.failures
                yield Need(group[0], skipped, still_fails, is_only_way=rerun.is_impossible)
                return
            first, second = group[: len(group) // 2], group[len(group) // 2 :]
            has_passed = so_far is Confirmation.GROUP_PASSES or diagnosis.event.site.statement in rerun.executed
            so_far = Confirmation.GROUP_PASSES if has_passed else Confirmation.GROUP_AVOIDS
            halves = chain(among(second, also_turned, so_far), among(first, also_turned, so_far))
            # If either half is enough for the fault, one is turned to find what it needs of the other.
            yield from _or_else(halves, among(first, also_turned + second))

        # Two turned tests can undo each other, so a few are first turned one by one.
        singly = (need for one in reversed(tests) if len(tests) <= _MOST_TURNED_SINGLY for need in among([one], []))
        grouped = among(tests, []) if len(tests) <= _MOST_IN_ONE_GROUP else chain(among(near, []), among(far, []))
        # A turned test hides the tests inside its branch, and its other branch may have the same fault.
        nested = (
            need for group in hidden_groups for need in among(group, []) if need.confirmation is Confirmation.DONE
        )
        yield from self._clearing_the_untried(run, diagnosis, chain(_or_else(singly, grouped), nested))
        # The presumptions get a budget of their own, since a message names every one that is not cleared.
        self._steps_left = budget
        yield from among(presumed, [])

    def _clearing_the_untried(self, run: Run, diagnosis: Diagnosis, needs: Iterator[Need]) -> Iterator[Need]:
        """Once the budget has ended, one more run shows if the fault needs none of the tests that are left."""
        untried, has_found_one = [], False
        for need in needs:
            if need.confirmation is Confirmation.DONE:
                has_found_one = True
                yield need
            else:
                untried.append(need)
        left = [need.decision for need in untried]
        if not (left and has_found_one and diagnosis.identity in self._rerun(run, left).faults):
            yield from untried

    def _rerun(self, run: Run, turned: list[Decision]) -> _Rerun:
        plan = run.machine.path.choices() | {decision.key: not decision.taken for decision in turned}
        if any(decision.basis.is_presumed for decision in turned):
            plan[ASSUMES_MORE] = False  # A new presumption could stand in for the turned one, and hide the need.
        key = run.entry, frozenset(plan.items())
        if key not in self._reruns:
            other = self._explorer.run(run.entry, plan)
            self._steps_left -= other.machine.steps
            found = self._diagnose(other)
            faults = frozenset(each.identity for each in found)
            failures = frozenset((each.code, each.event.site.node) for each in found)
            executed = other.machine.executed
            raises = any(type(each) is ast.Raise for each in executed - run.machine.executed)
            is_impossible = raises or not other.world.computes_with_none <= run.world.computes_with_none
            self._reruns[key] = _Rerun(faults, failures, executed, frozenset(other.decisions), is_impossible)
        return self._reruns[key]


def is_in_the_story(decision: Decision, diagnosis: Diagnosis) -> bool:
    """Whether it is made in one of the functions that the story's places are in."""
    made_at = decision.site
    return any(made_at.frame.function is site.frame.function and made_at.file is site.file for site in diagnosis.places)


def _or_else(needs: Iterator[Need], fallback: Iterator[Need]) -> Iterator[Need]:
    first = next(needs, None)
    yield from fallback if first is None else chain([first], needs)
