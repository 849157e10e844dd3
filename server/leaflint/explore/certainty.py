"""Decides whether a fault seen on one path is real, by running the paths next to it.

A fault is kept if it shows whenever its failing statement is reached. If some choice lets that statement pass, the
choice may be tied to the others in a way that the code does not show, so the fault is dropped, unless the choice is a
flag or an assumption that a warning can name.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Iterator, Set
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Final

from leaflint.explore import callers, selection, uncalled_evaluation, uncalled_modules
from leaflint.explore.planner import other_side
from leaflint.explore.runs import Explorer, Run
from leaflint.index import signs, syntax
from leaflint.index.facts import Facts
from leaflint.index.functions import Entry
from leaflint.interpreter.evaluation.annotations import Parameter
from leaflint.interpreter.state.faults import Contained
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.interpreter.state.paths import ASSUMES_MORE, Basis, Decision
from leaflint.interpreter.state.values import Value
from leaflint.model.events import Fault, LayerCall, Optimizer
from leaflint.model.trace import catches_faults
from leaflint.model.world import ON_A_GPU
from leaflint.rules import registry
from leaflint.rules.consequences import without_consequences
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.policy import Cost

_MOST_RERUNS: Final = 28
_STEPS_FOR_RERUNS: Final = 6_000
_FEW: Final = 3
_SEVERAL: Final = 8
_FAULTS_OF_A_WRITE: Final = frozenset({"inplace-saved", "view-misuse"})


@dataclass(eq=False, slots=True)
class Verdict:
    presumes: list[Presumption] = field(default_factory=list)


@dataclass(eq=False, frozen=True, slots=True)
class _Outcome:
    found: frozenset[Hashable]
    executed: set[ast.stmt]
    asked: Set[Hashable] = frozenset()
    """The keys of the run's decisions."""


Need = tuple[Decision, _Outcome | None]
"""A choice that a fault needs, and what happens without it. None if the fault is in the branch that it picks."""


_UNTRIED: Final = _Outcome(frozenset(), set())
"""The fault needs one of a group of choices, but the runs to tell which would cost too much."""
_UNREFUTED: Final = _Outcome(frozenset(), set())
"""The same, but the runs that turned the group did not get to the failing statement, so none has seen it pass."""
_TOO_COSTLY: Final = (_UNTRIED, _UNREFUTED)


def identity(diagnosis: Diagnosis) -> Hashable:
    return diagnosis.code, diagnosis.site.node, diagnosis.concerns


class Examiner:
    def __init__(self, explorer: Explorer) -> None:
        self._explorer = explorer
        self._steps_left = 0
        self._outcomes: dict[Hashable, _Outcome] = {}
        self._confirmed: set[ast.AST] = set()
        """Known to fail. Their other causes are examined past the budget, or each would show once the last is fixed."""

    def diagnoses(self, run: Run) -> list[Diagnosis]:
        if not run.trace.events:
            return []
        found: dict[Hashable, Diagnosis] = {}
        guard = Contained(self._explorer.skipped, self._explorer.place(run.entry))
        for rule in registry.checks():
            with guard:
                for diagnosis in rule(run.trace):
                    if not _is_caught(diagnosis):
                        found.setdefault(identity(diagnosis), diagnosis)
        return without_consequences(list(found.values()))

    def cross_examine(self, run: Run, diagnosis: Diagnosis) -> Verdict | None:
        failure, is_fault = diagnosis.event.site, diagnosis.cost is Cost.RAISES
        decisions = [
            d for d in run.decisions.values() if not (is_fault or diagnosis.is_settled) or _is_made_by(d, failure)
        ]
        doubtful = [d for d in decisions if not (d.basis in (Basis.FLAG, Basis.DEFAULT, Basis.FINITE) and d.usual)]
        if any(_is_an_option(d, diagnosis) for d in decisions if d not in doubtful):
            return None
        guards = [d for d in doubtful if _leads_to(d, run, diagnosis)]
        if self._explorer.is_spent and run.machine.steps > _STEPS_FOR_RERUNS and failure.node not in self._confirmed:
            self._explorer.progress.lose([failure, diagnosis.site])
            return None
        if self._other_turns_make_up_for(run, diagnosis, guards):
            return None
        self._steps_left = _STEPS_FOR_RERUNS
        needed = self._needed(run, diagnosis, [d for d in doubtful if d not in guards])
        verdict = self._judge(run, diagnosis, chain(((guard, None) for guard in guards), needed))
        if verdict is None:
            self._explorer.progress.lose([failure, diagnosis.site])
        elif is_fault:
            self._confirmed.add(failure.node)
        return verdict

    def _other_turns_make_up_for(self, run: Run, diagnosis: Diagnosis, guards: list[Decision]) -> bool:
        """A run takes one side of a test in all turns, but the real loop may take each in its time."""
        if diagnosis.made_up_for is None:
            return False
        loops = {turn.loop.node for turn in diagnosis.event.site.iterations()}
        inside = [guard for guard in guards if any(turn.loop.node in loops for turn in guard.site.iterations())]
        plans = (run.machine.path.choices() | {guard.key: not guard.taken} for guard in inside[-_FEW:])
        return any(diagnosis.made_up_for(self._explorer.run(run.entry, plan).trace) for plan in plans)

    def _judge(self, run: Run, diagnosis: Diagnosis, needs: Iterable[Need]) -> Verdict | None:
        """Stops at the first need that rules the fault out, since finding each one takes more runs."""
        failure, verdict = diagnosis.event.site, Verdict()
        is_fault = diagnosis.cost is Cost.RAISES
        for decision, outcome in needs:
            if outcome in _TOO_COSTLY and not decision.basis.is_presumed:
                if (is_fault and outcome is _UNTRIED) or _is_near(decision, diagnosis):
                    return None
                if is_fault:
                    verdict.presumes.append(Presumption(Ground.USUAL, "on the path that was followed"))
                continue
            is_guard = outcome is None or failure.statement not in outcome.executed
            if outcome is not None and not _is_near(decision, diagnosis):
                # A choice elsewhere, as of the model, decides only whether the faulty code is used at all.
                is_guard = is_guard or diagnosis.site.statement not in outcome.executed
                is_guard = is_guard or self._is_beside_the_point(run, diagnosis, decision)
            if outcome is not None and diagnosis.origin is not None:
                is_guard = is_guard or diagnosis.origin.statement not in outcome.executed
            if decision.basis is Basis.TYPE:
                if (conditions := self._doubts_about(run, decision.label)) is None:
                    return self._judge_without(run, diagnosis, decision) if decision.taken else None
                verdict.presumes += [Presumption(Ground.USUAL, each) for each in conditions]
            elif decision.basis.is_presumed:
                if not self._may_presume(run, decision, diagnosis):
                    return None
                ground = Ground.GUESSED if decision.basis is Basis.GUESS else Ground.USUAL
                verdict.presumes.append(Presumption(ground, _condition(decision)))
            elif decision.basis is Basis.FLAG and (is_fault or is_guard):
                verdict.presumes.append(
                    Presumption(Ground.OPTION, f"when `{decision.label}` is changed from its default")
                )
            elif is_guard and selection.may_pass_over(decision, diagnosis.event, run.trace):
                return None
            elif not is_guard and outcome is not None:
                if diagnosis.deliberate_if_guarded or diagnosis.site.statement in outcome.executed:
                    return None
                verdict.presumes.append(Presumption(Ground.OPTION, "when this branch runs"))
        return verdict

    def _is_beside_the_point(self, run: Run, diagnosis: Diagnosis, decision: Decision) -> bool:
        if diagnosis.is_refuted_by is None or decision.basis.is_presumed:
            return False
        other = self._explorer.run(run.entry, run.machine.path.choices() | {decision.key: not decision.taken})
        return not diagnosis.is_refuted_by(other.trace)

    def _judge_without(self, run: Run, diagnosis: Diagnosis, unconfirmed: Decision) -> Verdict | None:
        """A type that is not confirmed may only have taken the place of a presumption that would do as well."""
        other = self._explorer.run(run.entry, run.machine.path.choices() | {unconfirmed.key: False})
        same = next((each for each in self.diagnoses(other) if identity(each) == identity(diagnosis)), None)
        return None if same is None else self.cross_examine(other, same)

    def _may_presume(self, run: Run, decision: Decision, diagnosis: Diagnosis) -> bool:
        if decision.basis is Basis.CALLER:
            around = list(callers.callers_of(self._explorer, run.entry))
            if not around and any(_is_argument(each.value, run) for each in run.trace.of(Optimizer)):
                return False  # Who passes an optimizer in may well use it too, and is out of sight.
            if decision.label == uncalled_evaluation.CALLER_RECORDS:
                return uncalled_evaluation.callers_record(around)
            return not any(
                signs.clears(facts) if diagnosis.code == "missing-zero-grad" else _uses_gradients(facts, run.entry)
                for facts in around
            )
        name = run.entry.function.name if run.entry.function else ""
        if decision.label == uncalled_modules.is_differentiated(name):
            return diagnosis.code in _FAULTS_OF_A_WRITE and callers.may_be_given_a_graph(self._explorer, name)
        if decision.basis is not Basis.ARGUMENT:
            return True
        if diagnosis.code not in _FAULTS_OF_A_WRITE:
            return diagnosis.may_presume_argument
        return not (_comes_before_the_layers(run, diagnosis) and callers.is_given_data(self._explorer, run.entry))

    def _doubts_about(self, run: Run, maker: str) -> list[str] | None:
        """None if neither its type nor its use shows that what a library function gives is a trainable module."""
        ask = self._explorer.project.ask_types
        if maker in run.world.asked_for_weights or (maker in run.world.held_by_modules and not ask("ancestry", maker)):
            return [] if ask("is_module", maker) else [f"if what `{maker}` gives has parameters that require grad"]
        return [] if ask("is_module", maker) and not ask("may_be_weightless", maker) else None

    def _needed(self, run: Run, diagnosis: Diagnosis, suspects: list[Decision]) -> Iterator[Need]:
        """The choices without which the fault is gone, found by turning them in groups."""
        named = [d for d in suspects if d.basis.is_presumed and (d.taken or d.basis is not Basis.TYPE)]
        others = [d for d in suspects if not d.basis.is_presumed]
        near = [d for d in others if _is_near(d, diagnosis)]
        far = [d for d in others if d not in near]
        reruns = count()
        unasked: list[list[Decision]] = []

        def among(group: list[Decision], also_turned: list[Decision], so_far: _Outcome | None = None) -> Iterator[Need]:
            if not group:
                return
            if next(reruns) >= _MOST_RERUNS or (self._steps_left < 0 and group not in (near, far, named)):
                yield from ((decision, so_far or _UNTRIED) for decision in group)
                return
            outcome = self._outcome(run, also_turned + group)
            if identity(diagnosis) in outcome.found:
                hidden = [d for d in group if d.key not in outcome.asked]
                if diagnosis.cost is Cost.RAISES and len(hidden) < len(group):
                    unasked.append(hidden)
                return
            if len(group) == 1:
                yield group[0], outcome
                return
            first, second = group[: len(group) // 2], group[len(group) // 2 :]
            has_passed = so_far is _UNTRIED or diagnosis.event.site.statement in outcome.executed
            so_far = _UNTRIED if has_passed else _UNREFUTED
            halves = chain(among(second, also_turned, so_far), among(first, also_turned, so_far))
            # If either half is enough for the fault, one is turned to find what it needs of the other.
            yield from _or_else(halves, among(first, also_turned + second))

        # Two turned choices can undo each other, so a few are first turned one by one.
        alone = (need for one in reversed(others) if len(others) <= _FEW for need in among([one], []))
        together = among(others, []) if len(others) <= _SEVERAL else chain(among(near, []), among(far, []))
        # Turning a choice hides those in its branch, and like guesses in the other may bring the fault back.
        behind = (need for group in unasked for need in among(group, []) if need[1] not in _TOO_COSTLY)
        return chain(_or_else(alone, together), among(named, []), behind)

    def _outcome(self, run: Run, turned: list[Decision]) -> _Outcome:
        plan = run.machine.path.choices() | {decision.key: not decision.taken for decision in turned}
        if any(decision.basis.is_presumed for decision in turned):
            plan[ASSUMES_MORE] = False  # Another might take its place, and the fault would seem to need neither.
        key = run.entry, frozenset(plan.items())
        if key not in self._outcomes:
            other = self._explorer.run(run.entry, plan)
            self._steps_left -= other.machine.steps
            found = frozenset(map(identity, self.diagnoses(other)))
            self._outcomes[key] = _Outcome(found, other.machine.executed, frozenset(other.decisions))
        return self._outcomes[key]


def _is_an_option(flag: Decision, diagnosis: Diagnosis) -> bool:
    """A `detach()` or `no_grad` that has a flag of its own is meant, even if that flag is on by default."""
    is_plain_cut = diagnosis.cut is not None and diagnosis.cut.kind in ("detach", "no_grad", "data")
    is_own = flag.site.frame is diagnosis.site.frame and flag.encloses(diagnosis.site)
    return is_plain_cut and is_own and diagnosis.cost is not Cost.RAISES and not flag.encloses(diagnosis.event.site)


def _is_made_by(decision: Decision, moment: Site) -> bool:
    """Before that call, or during it."""
    site = decision.site
    return site.time <= moment.time or (site.node is moment.node and site.iteration is moment.iteration)


def _leads_to(decision: Decision, run: Run, diagnosis: Diagnosis) -> bool:
    """Whether its other side plainly does not get to the fault, so that no run need show that."""
    failure = diagnosis.event.site
    if decision.encloses(failure):
        return True
    callers = [step for step in failure.stack() if step.frame is decision.site.frame]
    if callers and syntax.leaves(other_side(decision, run)) and decision.site.iteration is None:
        return decision.site.statement.lineno < callers[0].statement.lineno
    return not _is_near(decision, diagnosis) and decision.encloses(diagnosis.site)


def _is_near(decision: Decision, diagnosis: Diagnosis) -> bool:
    """Whether it is made in one of the functions in which the story plays."""
    sites = (diagnosis.site, diagnosis.event.site, *(site for site, _ in diagnosis.story))
    return any(
        decision.site.frame.function is site.frame.function and decision.site.file is site.file for site in sites
    )


def _or_else(needs: Iterator[Need], fallback: Iterator[Need]) -> Iterator[Need]:
    first = next(needs, None)
    yield from fallback if first is None else chain([first], needs)


def _comes_before_the_layers(run: Run, diagnosis: Diagnosis) -> bool:
    calls = run.trace.of(LayerCall)
    return bool(calls) and diagnosis.site.time < calls[0].site.time


def _is_argument(value: Value, run: Run) -> bool:
    return isinstance(value, Parameter) and value.function.node is run.entry.function


def _uses_gradients(caller: Facts, entry: Entry) -> bool:
    given = (node for call in caller.calls.get("step", ()) for argument in call.args for node in ast.walk(argument))
    names = {node.id if isinstance(node, ast.Name) else getattr(node, "attr", None) for node in given}
    is_closure = entry.function is not None and entry.function.name in names
    return is_closure or bool(signs.steps(caller)) or "grad" in caller.attributes or "backward" in caller.calls


def _condition(decision: Decision) -> str:
    return "with no GPU" if decision.label == ON_A_GPU and not decision.taken else decision.label


def _is_caught(diagnosis: Diagnosis) -> bool:
    can_be_caught = isinstance(diagnosis.event, Fault) or diagnosis.cost is Cost.RAISES
    return can_be_caught and catches_faults(diagnosis.event.site)
