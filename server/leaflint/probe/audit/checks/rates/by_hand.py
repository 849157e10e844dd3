"""A learning rate that the program writes itself: one that compounds or collapses, or is written to no effect."""

from __future__ import annotations

import ast
import math
import sys
import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ....explain import source
from ....explain.story import Story, Weight
from ....record.wrapping import Call
from ....sites import Place, Site, capture
from ...findings import When, story
from ...parameters import OptimizerNote
from ..base import Check, NotChecked, Step
from .curves import NOTHING, Curve, rates_of
from .plans import planned_turns

if TYPE_CHECKING:
    from ...session import Session

_FAST, _FAR = 0.87, 1e-3
"""A fall by this factor at each step, to this share of the peak, is no schedule that anyone means."""
_CHANGES = 3
_RATE = r"""\[["']lr["']\]"""


class Group:
    """The changes to one group's rate that no scheduler of torch made."""

    def __init__(self, rate: float) -> None:
        self.rate = self.peak = rate
        self.factors: list[float] = []
        """The latest different ones, oldest first."""
        self.fast_falls = 0
        """In a row, at every step."""

    def take(self, rate: float) -> None:
        factor = rate / self.rate if self.rate else math.inf
        self.fast_falls = self.fast_falls + 1 if 0 < factor < _FAST else 0
        if rate != self.rate and not (self.factors and math.isclose(factor, self.factors[-1], rel_tol=1e-6)):
            self.factors = [*self.factors[1 - _CHANGES :], factor]
        self.rate, self.peak = rate, max(self.peak, rate)

    def follows_a_schedule(self) -> bool:
        """Whether the factors are themselves a decay or a warm-up, which was meant for the first rate."""
        factors = self.factors
        is_steady = factors in (sorted(factors), sorted(factors, reverse=True))
        return len(factors) == _CHANGES and is_steady and all(0 < factor < 1 for factor in factors)


class History:
    def __init__(self, rates: list[float]) -> None:
        self.groups, self.curve = [Group(rate) for rate in rates], Curve()
        self.rates = rates
        self.is_scheduled = self.had_changed = self.is_told = False
        self.has_looked_ahead = False
        self.site: Site = ()

    @cached_property
    def writes(self) -> list[tuple[Place, bool]]:
        return writes_of_rates(self.site)


class RatesByHand(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._histories: weakref.WeakKeyDictionary[OptimizerNote, History] = weakref.WeakKeyDictionary()
        self._has_tensor_rate = False

    def scheduler_stepped(self, call: Call, optimizer: OptimizerNote) -> None:
        history = self._histories.get(optimizer)
        if history is not None:
            history.is_scheduled, history.rates = True, rates_of(call.args[0].optimizer)
            for group, rate in zip(history.groups, history.rates):
                group.rate = rate

    def before_step(self, step: Step) -> None:
        self.unaudited_step(step.torch_optimizer, step.optimizer)

    def unaudited_step(self, torch_optimizer: Any, optimizer: OptimizerNote) -> None:
        rates, history = rates_of(torch_optimizer), self._histories.get(optimizer)
        if history is None or len(rates) != len(history.groups):
            history = self._histories[optimizer] = History(rates)
        if not rates:
            self._has_tensor_rate = True
            return
        history.curve.add(max(rates))
        has_changed = rates != history.rates
        # The step after a change ends a row of falls.
        if (has_changed or history.had_changed) and not history.is_told:
            history.had_changed, history.rates = has_changed, rates
            history.site = history.site or capture(sys._getframe())
            for index, (group, rate) in enumerate(zip(history.groups, rates)):
                group.take(rate)
                if not history.is_told:
                    self._judge_compounding(history, index, optimizer)
        if not history.is_told and (history.curve.has_run_out() or history.curve.is_negative()):
            self._judge_collapse(history, optimizer)

    def _judge_compounding(self, history: History, index: int, optimizer: OptimizerNote) -> None:
        group = history.groups[index]
        has_fallen = group.fast_falls > _CHANGES and group.rate < group.peak * _FAR
        if group.fast_falls >= 2 and not history.has_looked_ahead and not has_fallen:
            history.has_looked_ahead = True
            ahead = math.prod(planned_turns(optimizer.site)) - history.curve.steps
            is_each_step = group.fast_falls + 1 == history.curve.steps
            has_fallen = is_each_step and ahead > 0 and group.factors[-1] ** ahead < NOTHING
        if has_fallen or group.follows_a_schedule():
            places = [place for place, reads_rate in history.writes if reads_rate]
            # Any decay that is computed afresh has such factors too, so the source has to rule that out.
            if places and (has_fallen or len(places) == len(history.writes)):
                history.is_told = True
                name = f"the learning rate of group {index}" if len(history.groups) > 1 else "the learning rate"
                headline = f"{name} has fallen to {group.rate:.3g} by step {history.curve.steps}, from {group.peak:.3g}"
                self.findings.suspect(("compounds", places[0]), _compounds(headline, places, history.site), When.SOON)

    def _judge_collapse(self, history: History, optimizer: OptimizerNote) -> None:
        """A rate that is set to 0 at one stroke freezes a part on purpose."""
        curve = history.curve
        if curve.falls > 1 and not history.is_scheduled:
            history.is_told = True
            headline = f"the learning rate has fallen to {curve.rate:.3g} by step {curve.steps}, and training goes on"
            made = story("learning-rate", headline, history.site)
            made.add_site(optimizer.site, "the optimizer is made here", Weight.DETAIL)
            for place, _ in history.writes[:2]:
                made.add(place, "the rate is set here")
                made.blame = place
            made.add_site(history.site, "the optimizer steps here", Weight.DETAIL)
            made.advice = "Compute the rate in the unit that its schedule counts, and for the length of this run."
            self.findings.suspect(("collapse", made.blame), made, When.SOON)

    def conclude(self, reached: When) -> None:
        for optimizer, history in list(self._histories.items()) if reached >= When.STOPPED else ():
            if not history.is_told and history.curve.is_mostly_spent():
                self._judge_collapse(history, optimizer)

    def not_checked(self) -> list[NotChecked]:
        return [NotChecked("learning-rate", "a learning rate is a tensor")] if self._has_tensor_rate else []


def _is_rate(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and node.slice.value == "lr"


def writes_of_rates(site: Site) -> list[tuple[Place, bool]]:
    """The statements that assign to `group["lr"]`, each with whether it builds on the last rate.

    A group is a plain dictionary, so a write to it cannot be watched.
    """
    found = []
    for path in source.files_with(_RATE, site):
        for statement in ast.walk(source.module_of(path)):
            if isinstance(statement, (ast.Assign, ast.AugAssign)):
                place = Place(path, statement.lineno)
                for target in filter(_is_rate, source.targets(statement)):
                    if source.loops_around(place) or "param_groups" in ast.unparse(target):
                        found.append((place, _builds_on_rate(statement, target, place)))
    return found


def _builds_on_rate(statement: ast.Assign | ast.AugAssign, target: ast.expr, place: Place) -> bool:
    if isinstance(statement, ast.AugAssign):
        return True
    read = {ast.unparse(node) for node in ast.walk(statement.value) if isinstance(node, ast.expr)}
    scope = source.scope_at(place)
    loops = source.loops_around(place)
    # At the top level, what comes before the outermost loop runs only once.
    repeated = loops[-1] if loops and (isinstance(scope, ast.Module) or len(loops) > 1) else scope
    for earlier in source.statements_in(repeated):
        if isinstance(earlier, (ast.Assign, ast.AugAssign)) and earlier.lineno < place.line:
            names = {ast.unparse(one) for one in source.targets(earlier)} & read
            rates = [ast.unparse(node) for node in ast.walk(earlier.value) if _is_rate(node)]
            if names and any("param_groups" in rate or rate == ast.unparse(target) for rate in rates):
                return True
    return ast.unparse(target) in read


def _compounds(headline: str, places: list[Place], step: Site) -> Story:
    made = story("learning-rate", f"{headline}: each factor is applied to the last rate, not to the first")
    made.blame = places[0]
    for place in places[:2]:
        made.add(place, "this multiplies what it left the last time")
    made.add_site(step, "the optimizer steps here", Weight.DETAIL)
    made.advice = "Keep the first rate of each group, and set the rate to that times the factor."
    return made
