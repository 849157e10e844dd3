"""Works out what a fault that was seen on one path rests on.

The tests that only lead to the faulty code cost it nothing. A flag, a presumption, or a branch in which its story plays
is named. Any other test that lets the failing statement pass may be tied to the rest in a way that the code does not
show, so the path may never run, and the fault is dropped.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable
from dataclasses import replace
from itertools import chain, combinations
from typing import Final

from leaflint.explore import selection, settling
from leaflint.explore.neighbours import Confirmation, Need, Neighbours, is_in_the_story
from leaflint.explore.planner import other_side
from leaflint.explore.runs import Explorer, Run
from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.interpreter.state.faults import Contained
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.interpreter.state.paths import Basis, Decision
from leaflint.model.events import Fault, LayerCall
from leaflint.model.trace import catches_faults
from leaflint.rules import registry
from leaflint.rules.consequences import without_consequences
from leaflint.rules.diagnosis import Diagnosis, quoted
from leaflint.rules.policy import Cost

ON_THIS_PATH: Final = Presumption(Ground.USUAL, "on the path that was followed")
_SETTINGS: Final = (Basis.FLAG, Basis.DEFAULT)
_LONG_RUN: Final = 6_000
"""In statements. Once a file has used up its budget, the faults of such a run are not examined."""


class Examiner:
    def __init__(self, explorer: Explorer) -> None:
        self._explorer = explorer
        self._neighbours = Neighbours(explorer, self.diagnoses)
        self._known_to_raise: set[ast.AST] = set()
        """The statements that raise. Their other causes are examined past the budget too, so that all show at once."""
        self._ruled_out: set[tuple[Hashable, Hashable, bool]] = set()
        """Each fault that was dropped for a decision, with that decision."""

    def diagnoses(self, run: Run) -> list[Diagnosis]:
        if not run.trace.events:
            return []
        found: dict[Hashable, Diagnosis] = {}
        guard = Contained(self._explorer.skipped, self._explorer.place(run.entry))
        for rule in registry.checks():
            with guard:
                for diagnosis in rule(run.trace):
                    if not _is_caught(diagnosis):
                        found.setdefault(diagnosis.identity, diagnosis)
        return without_consequences(list(found.values()))

    def grounds_of(self, run: Run, diagnosis: Diagnosis) -> list[Presumption] | None:
        """All that a fault rests on, or None if it does not hold up."""
        failure = diagnosis.event.site
        decisions = [
            d for d in run.decisions.values() if diagnosis.cost is not Cost.RAISES or _is_made_no_later_than(d, failure)
        ]
        doubtful = [d for d in decisions if not (d.basis in (*_SETTINGS, Basis.FINITE) and d.usual)]
        if any(_switches_the_cut(d, diagnosis) for d in decisions if d not in doubtful):
            return None
        is_too_costly = self._explorer.is_spent and run.machine.steps > _LONG_RUN
        grounds = None
        if not is_too_costly or failure.node in self._known_to_raise:
            guards = [d for d in doubtful if _plainly_leads_to(d, run, diagnosis)]
            branches = [d for d in doubtful if d not in guards and _holds_a_silent_cause(d, diagnosis)]
            plain = [*(_as_need(d, diagnosis, failure) for d in guards), *(_as_need(d, diagnosis) for d in branches)]
            others = self._neighbours.needs(run, diagnosis, [d for d in doubtful if d not in (*guards, *branches)])
            grounds = self._weigh(run, diagnosis, chain(plain, others))
        if grounds is None and diagnosis.cost is not Cost.WASTES:
            self._explorer.progress.note_unconfirmed([failure, diagnosis.site])
        elif diagnosis.cost is Cost.RAISES:
            self._known_to_raise.add(failure.node)
        return grounds

    def _weigh(self, run: Run, diagnosis: Diagnosis, needs: Iterable[Need]) -> list[Presumption] | None:
        """Stops at the first need that rules the fault out, since finding each one takes more runs."""
        grounds = [*diagnosis.event.presumes, *diagnosis.presumes]
        tests: list[Need] = []
        for need in needs:
            decision = need.decision
            if decision.basis.is_presumed:
                found = settling.settle_decision(self._explorer, run, decision, diagnosis)
                if found is None and decision.basis is Basis.TYPE and decision.taken:
                    return self._grounds_without(run, diagnosis, decision)
                if found and diagnosis.cost is not Cost.RAISES and diagnosis.event.site.statement in need.skipped:
                    found = [replace(each, condition="") for each in found]  # The program does not run otherwise.
            elif need.confirmation is not Confirmation.DONE:
                is_ruled_out = (diagnosis.identity, decision.key, decision.taken) in self._ruled_out
                found = None if is_ruled_out else _weigh_untried(run, need, diagnosis)
            else:
                if (found := self._weigh_test(run, need, diagnosis)) is None:
                    self._ruled_out.add((diagnosis.identity, decision.key, decision.taken))
                tests.append(need)
            if found is None or _may_exclude_each_other(tests, diagnosis):
                return None
            grounds += found
        if _needs_a_rare_mix(tests, diagnosis):
            grounds.append(Presumption(Ground.GUESSED))
        return settling.settle_claims(self._explorer.project, grounds)

    def _weigh_test(self, run: Run, need: Need, diagnosis: Diagnosis) -> list[Presumption] | None:
        decision, raises = need.decision, diagnosis.cost is Cost.RAISES
        if decision.basis is Basis.FLAG and (raises or _is_guard(need, diagnosis)):
            return [_option(decision)]
        if _is_for_an_older_torch(decision):
            return [replace(_option(decision), ground=Ground.GUESSED)]
        if _is_guard(need, diagnosis):
            if selection.may_pass_over(decision, diagnosis.event, run.trace):
                return None
            return [_option(decision)] if self._may_be_dead(run, decision, diagnosis) else []
        if need.is_only_way and not need.skipped:
            return [_option(decision) if raises else Presumption(Ground.USUAL)]
        if raises and (decision.basis is Basis.DEFAULT or _builds_a_layer_of_the_story(decision, run, diagnosis)):
            return [_option(decision)]
        may_be_meant = diagnosis.cost is Cost.FREEZES if diagnosis.cut is None else diagnosis.cut.may_be_meant
        if may_be_meant or decision.basis is Basis.FINITE:
            return None
        if not is_in_the_story(decision, diagnosis):
            return [_option(decision)] if need.skipped else None  # From afar, it can only pick a part of the story.
        if any(map(decision.encloses, diagnosis.places)) or _only_adds_code(decision, run):
            return [_option(decision)]
        if raises and _ends_a_search(decision, run):
            return [_option(decision)]
        # A branch that is left out may be the remedy, which the author has put under the very test that calls for it.
        return [Presumption(Ground.OPTION)] if need.skipped else None

    def _may_be_dead(self, run: Run, guard: Decision, diagnosis: Diagnosis) -> bool:
        """Code that always raises, in a program that people run, is most likely in a branch that they do not take."""
        if diagnosis.cost is not Cost.RAISES:
            return False
        function = guard.site.frame.function
        if function is not None and function.node is run.entry.function and run.entry in self._explorer.called_in_sight:
            return True
        if is_in_the_story(guard, diagnosis) and run.trace.fails(0, diagnosis.event.site.time - 1):
            return True  # The run has gone on past a fault, in a state that the program never has.
        is_for_another_version = facts_of(guard.site.node).mentions("__version__")
        return (is_for_another_version or is_in_the_story(guard, diagnosis)) and guard.encloses(diagnosis.event.site)

    def _grounds_without(self, run: Run, diagnosis: Diagnosis, unconfirmed: Decision) -> list[Presumption] | None:
        """jedi did not confirm a type that the fault needs. A run that does not presume it may still have the fault."""
        other = self._explorer.run(run.entry, run.machine.path.choices() | {unconfirmed.key: False})
        same = next((each for each in self.diagnoses(other) if each.identity == diagnosis.identity), None)
        return None if same is None else self.grounds_of(other, same)


def _weigh_untried(run: Run, need: Need, diagnosis: Diagnosis) -> list[Presumption] | None:
    """The fault may need this test, but the runs to tell would cost too much."""
    raises = diagnosis.cost is Cost.RAISES
    if raises and need.confirmation is Confirmation.GROUP_PASSES:
        return None
    statement, files = need.decision.site.statement, (each.file for each in run.machine.namespaces.values())
    is_idle = not raises and (not isinstance(statement, ast.If) or signs.only_reports(statement, files))
    if is_in_the_story(need.decision, diagnosis) and not is_idle:
        return None
    return [ON_THIS_PATH if raises else Presumption(Ground.USUAL, "")]


def _is_for_an_older_torch(decision: Decision) -> bool:
    """Only a release before 2 takes this side, and the model does not describe those."""
    test = decision.site.node
    literals = [each.value for each in ast.walk(test) if isinstance(each, ast.Constant)]
    is_old = any(isinstance(each, str) and each.startswith(("0.", "1.")) for each in literals)
    if not is_old or "torch.__version__" not in ast.unparse(test):
        return False
    asks_for_newer = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Gt | ast.GtE | ast.NotEq)
    return decision.taken != asks_for_newer


def _is_guard(need: Need, diagnosis: Diagnosis) -> bool:
    """Whether the test decides only if the faulty code runs at all, as the choice of a model does."""
    if diagnosis.event.site.statement in need.skipped:
        return True
    picks_the_cause = need.still_fails or diagnosis.site.statement in need.skipped
    return picks_the_cause and not is_in_the_story(need.decision, diagnosis)


def _as_need(decision: Decision, diagnosis: Diagnosis, *also_skipped: Site) -> Need:
    inside = filter(decision.encloses, diagnosis.places)
    return Need(decision, frozenset(place.statement for place in (*inside, *also_skipped)))


def _builds_a_layer_of_the_story(decision: Decision, run: Run, diagnosis: Diagnosis) -> bool:
    places = {place.node for place in diagnosis.places}
    return any(call.site.node in places and decision.encloses(call.layer.site) for call in run.trace.of(LayerCall))


def _only_adds_code(decision: Decision, run: Run) -> bool:
    """The run has entered an `if` that has no `else` and no jump, so it has left nothing out."""
    branch = decision.site.statement
    return isinstance(branch, ast.If) and not other_side(decision, run) and not syntax.leaves(branch.body)


def _ends_a_search(decision: Decision, run: Run) -> bool:
    """A function that differentiates has returned a value early, as it does once it has found what it looks for."""
    branch = decision.site.statement
    last = branch.body[-1] if isinstance(branch, ast.If) and decision.site.frame.is_main_line else None
    return isinstance(last, ast.Return) and last.value is not None and last in run.machine.executed


def _may_exclude_each_other(tests: list[Need], diagnosis: Diagnosis) -> bool:
    """Two unknown tests each let another part of the story run, so perhaps no run takes both."""
    unknown = (need for need in tests if need.decision.basis not in _SETTINGS and not _comes_round(need.decision))
    near = [n for n in unknown if is_in_the_story(n.decision, diagnosis) or (n.skipped and not _is_guard(n, diagnosis))]
    return any(
        one.skipped.isdisjoint(other.skipped) and not _are_nested(one.decision, other.decision)
        for one, other in combinations(near, 2)
    )


def _needs_a_rare_mix(tests: list[Need], diagnosis: Diagnosis) -> bool:
    """It raises only if several settings each turn a part off, as when no term of a loss is left."""
    off = (need.decision for need in tests if need.decision.basis in _SETTINGS and not need.decision.taken)
    return diagnosis.cost is Cost.RAISES and len({decision.label for decision in off}) > 1


def _comes_round(test: Decision) -> bool:
    """As `step % period == 0` does, whatever else is the case."""
    match test.site.node:
        case ast.Compare(ast.BinOp(op=ast.Mod()), [ast.Eq()]):
            return test.taken
    return False


def _are_nested(one: Decision, other: Decision) -> bool:
    return one.site.statement is other.site.statement or one.encloses(other.site) or other.encloses(one.site)


def _option(decision: Decision) -> Presumption:
    if decision.basis in _SETTINGS:
        return Presumption(Ground.OPTION, f"when `{decision.label}` is changed from its default")
    test = quoted(decision.site, decision.site.node, "") if isinstance(decision.site.node, ast.expr) else ""
    condition = f"when {test} is {'true' if decision.taken else 'false'}" if test else "when this branch runs"
    return Presumption(Ground.OPTION, condition)


def _switches_the_cut(flag: Decision, diagnosis: Diagnosis) -> bool:
    """A `detach()` or `no_grad` that has a flag of its own is meant, even if that flag is on by default."""
    is_plain_cut = diagnosis.cut is not None and diagnosis.cut.kind in ("detach", "no_grad", "data")
    is_own = flag.site.frame is diagnosis.site.frame and flag.encloses(diagnosis.site)
    return is_plain_cut and is_own and diagnosis.cost is not Cost.RAISES and not flag.encloses(diagnosis.event.site)


def _is_made_no_later_than(decision: Decision, moment: Site) -> bool:
    """Whether the decision was made before the call at `moment`, or during it."""
    site = decision.site
    return site.time <= moment.time or (site.node is moment.node and site.iteration is moment.iteration)


def _plainly_leads_to(decision: Decision, run: Run, diagnosis: Diagnosis) -> bool:
    """Whether the syntax shows that it is a guard, which spares a run."""
    failure = diagnosis.event.site
    if decision.encloses(failure):
        return True
    callers = [step for step in failure.stack() if step.frame is decision.site.frame]
    if callers and syntax.leaves(other_side(decision, run)) and decision.site.iteration is None:
        return decision.site.statement.lineno < callers[0].statement.lineno
    return not is_in_the_story(decision, diagnosis) and decision.encloses(diagnosis.site)


def _holds_a_silent_cause(decision: Decision, diagnosis: Diagnosis) -> bool:
    """The line to change is in its branch, so no run is needed to show that the fault needs it."""
    return diagnosis.cost is Cost.HARMS and diagnosis.cut is None and decision.encloses(diagnosis.site)


def _is_caught(diagnosis: Diagnosis) -> bool:
    can_be_caught = isinstance(diagnosis.event, Fault) or diagnosis.cost is Cost.RAISES
    return can_be_caught and catches_faults(diagnosis.event.site)
