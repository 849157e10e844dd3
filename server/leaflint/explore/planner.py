"""Picks the paths of an entry point: first to reach all that trains, then other code while that is cheap.

One more path turns on the features that change how it trains, such as clipping, freezing and adapters.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Set
from typing import Final, TypeAlias

from leaflint.explore.entry_points import calls, risks
from leaflint.explore.entry_points.outlining import outline_of
from leaflint.explore.run import Run
from leaflint.index import signs, syntax
from leaflint.index.branches import branches_testing
from leaflint.index.facts import facts_of
from leaflint.index.functions import functions_of
from leaflint.interpreter.evaluation.annotations import Parameter
from leaflint.interpreter.state.paths import Basis, Decision
from leaflint.model.events import Returned, Step
from leaflint.source.file import SourceFile

Plan: TypeAlias = dict[Hashable, bool]
_OPEN: Final = (Basis.UNKNOWN, Basis.FINITE)
_MOST_PATHS_TO_TRAINING: Final = 10
_STEPS_TO_TRAINING: Final = 15_000
_STEPS_FOR_FEATURES: Final = 6_000
_MOST_PATHS: Final = 5
_STEPS_FOR_OTHER_CODE: Final = 2_500


class Planner:
    def __init__(self, file: SourceFile, executed: Set[ast.stmt]) -> None:
        """`executed` grows with the runs of all the file's entry points."""
        self._file, self._executed = file, executed
        self._runs: list[Run] = []
        self._tried: set[tuple[Hashable, bool]] = set()
        self._has_tried_features = False

    def after(self, run: Run) -> Plan | None:
        self._runs.append(run)
        self._tried.update((key, decision.taken) for key, decision in run.decisions.items())
        count, steps = len(self._runs), sum(each.machine.steps for each in self._runs)
        plan = None
        if count < _MOST_PATHS_TO_TRAINING and steps < _STEPS_TO_TRAINING:
            plan = self._past_a_raise(run) or self._plan_turning(self._hides_training)
        if plan is None and count < _MOST_PATHS and steps < _STEPS_FOR_OTHER_CODE:
            is_finished = not self._has_more_to_show(run)
            plan = self._past_a_safe_write(run) if is_finished else self._plan_turning(self._hides_code)
        if plan is None and steps < _STEPS_FOR_FEATURES and not self._has_tried_features and not run.trace.of(Returned):
            self._has_tried_features, plan = True, self._plan_turning(self._hides_a_feature)
        return plan

    def _past_a_raise(self, run: Run) -> Plan | None:
        """The program raised before it got to train, or by a mistake. The last guess that led there is turned."""
        site, refused = run.machine.raised_at, run.machine.refused
        if site is None or (run.trace.of(Step) and not run.machine.mistakes):
            return None
        for key, decision in reversed(run.decisions.items()):
            is_to_blame = decision.encloses(site) or any(value is refused for value in decision.tested)
            if is_to_blame and (key, not decision.taken) not in self._tried:
                return run.machine.path.choices() | {key: not decision.taken}
        return None

    def _has_more_to_show(self, run: Run) -> bool:
        """A `forward` that is judged alone is done once each of its risky statements has run."""
        if not run.trace.of(Returned) or run.entry.function is None:
            return True
        functions = (each.function for each in functions_of(self._file.tree) if each.function in run.machine.reached)
        own = signs.of(self._file)
        return any(not risks.risky_statements(own, each) <= self._executed for each in functions if each)

    def _past_a_safe_write(self, run: Run) -> Plan | None:
        """A write in a `forward` did no harm. It may once the True or False options of an imported layer are turned."""
        function = run.entry.function
        if function is None or outline_of(signs.of(self._file), function).writes.isdisjoint(run.machine.executed):
            return None
        switches = (d for d in run.decisions.values() if d.site.file is not self._file and _tests_a_switch(d))
        changes = {each.key: not each.taken for each in switches if (each.key, not each.taken) not in self._tried}
        self._tried.update(changes.items())
        return run.machine.path.choices() | changes if changes else None

    def _plan_turning(self, is_wanted: Callable[[Decision, Run], bool]) -> Plan | None:
        """An earlier path, with the wanted decisions taken the other way, as many as do not hide each other."""
        for run in self._runs:
            untried = (d for key, d in run.decisions.items() if (key, not d.taken) not in self._tried)
            # Of the operands of one test, the last has decided it.
            wanted = list(
                {(d.key if d.basis.is_presumed else d.site.statement): d for d in untried if is_wanted(d, run)}.values()
            )
            # A branch that leaves the function would hide all the others, so those go first.
            turned = [each for each in wanted if not syntax.leaves(other_side(each, run))] or wanted[-1:]
            outermost = [each for each in turned if not any(o.encloses(each.site) for o in turned if o is not each)]
            if outermost:
                changes = {decision.key: not decision.taken for decision in outermost}
                self._tried.update(changes.items())
                return run.machine.path.choices() | changes
        return None

    def _hides_training(self, decision: Decision, run: Run) -> bool:
        branch, site = decision.site.statement, decision.site
        if decision.basis.is_presumed or not site.frame.is_main_line:
            return False
        own, hidden = signs.of(site.file), other_side(decision, run)
        if not isinstance(branch, ast.If):
            hidden = [each for block in _left_out_later(decision, run) for each in block]
        elif syntax.leaves(branch.orelse if hidden is branch.body else branch.body):
            scope = site.file.tree if site.frame.function is None else site.frame.function.node
            body = scope.body if isinstance(scope.body, list) else []
            hidden = [*hidden, *(each for each in syntax.statements_in(body) if each.lineno > (branch.end_lineno or 0))]
        unmet = (each for each in syntax.statements_in(hidden) if each not in self._executed)
        return any(not isinstance(each, syntax.DEFINITIONS) and own.may_train(each) for each in unmet)

    def _hides_a_feature(self, decision: Decision, run: Run) -> bool:
        site = decision.site
        if site.file is not self._file and not site.frame.is_main_line:
            return False
        blocks = (other_side(decision, run), *_left_out_later(decision, run))
        hidden = (each for block in blocks for each in syntax.statements_in(block) if not hasattr(each, "body"))
        own = signs.of(site.file)
        return any(each not in self._executed and calls.changes_training(own, facts_of(each)) for each in hidden)

    def _hides_code(self, decision: Decision, run: Run) -> bool:
        if decision.basis.is_presumed:
            return decision.worth_flipping
        branch = decision.site.statement
        if decision.site.file is not self._file:
            # A function that differentiates may give its caller something else when it returns early.
            hidden = other_side(decision, run)
            return decision.site.frame.is_main_line and bool(hidden) and isinstance(hidden[-1], ast.Return)
        if not isinstance(branch, ast.If):
            return True
        if not other_side(decision, run) and decision.basis in _OPEN and not syntax.leaves(branch.body):
            return any(map(_sets_an_option, branch.body))
        assigns = any(
            isinstance(each, ast.Assign) and not isinstance(each.value, ast.Constant | ast.JoinedStr)
            for each in syntax.statements_in([branch])
        )
        return assigns or not signs.only_reports(branch, (each.file for each in run.machine.namespaces.values()))


def _tests_a_switch(decision: Decision) -> bool:
    """An argument of the entry point whose default is True or False."""
    tested = decision.tested[0] if decision.basis is Basis.DEFAULT and decision.tested else None
    return isinstance(tested, Parameter) and isinstance(tested.likely, bool)


def _sets_an_option(statement: ast.stmt) -> bool:
    """A fallback such as `args.method = "sgd"` settles later tests, whose other sides then never run."""
    match statement:
        case ast.Assign([ast.Attribute()], ast.Constant(str())):
            return True
    return False


def other_side(decision: Decision, run: Run) -> list[ast.stmt]:
    """The branch of an `if` that the run did not take."""
    branch = decision.site.statement
    if decision.basis.is_presumed or not isinstance(branch, ast.If):
        return []
    return _side_left_out(branch, run)


def _left_out_later(decision: Decision, run: Run) -> list[list[ast.stmt]]:
    """A flag is decided where it is first tested, and so are the later tests of a variable that gets the answer."""
    site, statement = decision.site, decision.site.statement
    if decision.basis.is_presumed:
        return []
    names = list(syntax.names_bound_by(statement)) if isinstance(statement, ast.Assign) else []
    if decision.basis is Basis.FLAG:
        names.append(syntax.last_name(site.node.left if isinstance(site.node, ast.Compare) else site.node))
    branches = (each for name in names for each in branches_testing(site.file).get(name, ()))
    return [_side_left_out(each, run) for each in branches if each is not statement and each in run.machine.executed]


def _side_left_out(branch: ast.If, run: Run) -> list[ast.stmt]:
    return branch.orelse if branch.body[0] in run.machine.executed else branch.body
