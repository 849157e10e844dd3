"""Tells the machine of `order/` what really happened to the gradients, and turns its slips into suspicions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from ...explain.story import Story, Weight
from ...order import mistakes
from ...order.machine import StepOrder
from ...order.mistakes import Act, Mistake, Slip
from ...record.wrapping import Call
from ...sites import Site, capture
from ..findings import Suspicion, When, story
from ..models import Models
from ..parameters import OptimizerNote, ParameterNote, Pass
from .base import Check, Step

if TYPE_CHECKING:
    from ..session import Session

# torch warns of the first, and the check of starved parameters says more about the others.
_TOLD_ELSEWHERE = (mistakes.EARLY_SCHEDULE, mistakes.NO_BACKWARD, mistakes.UNREACHED)
_ANY_PARAMETER = object()
"""A part that every optimizer holds, for a clipping that has touched nothing, whose parameters cannot be told."""


class Order(Check):
    """The machine's parts are parameters. The place of an act is its site, and a backward's origin is its pass."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.machine = StepOrder()

    def wiped(self, passes: list[Pass]) -> None:
        clearings: defaultdict[Site, set[ParameterNote]] = defaultdict(set)
        for done in passes:
            cleared = {one for one in done.filled if not one.pending and one.spent_at is None}
            # Saliency, an attack on the input and SAM all read a gradient and then drop it.
            if done.is_read or not done.is_finite:
                self.machine.read(cleared)
            clearings[done.wiped_at or done.site] |= cleared
        for site, cleared in clearings.items():  # One call can wipe several passes.
            self.machine.clear(Act(site, None), cleared)

    def after_pass(self, done: Pass, gradients: list[Tensor]) -> None:
        if not done.fills:
            return
        self.machine.forget({one for one in done.filled if one.piled_on is None and one.pending in ([], [done])})
        filled = {one for one in done.filled if done in one.pending}
        self.machine.backward(Act(done.site, done), filled, self.session.scalers.scale_of(done))
        piled = [one for one in done.filled if one.piled_on is not None]
        # A closure, or a program that updates its parameters itself, may never come to a step with this gradient.
        if piled and (self.session.is_in_step or not any(one.optimizer for one in piled)):
            act = Act(done.site, done)
            self._suspect(Slip(mistakes.PILED, act, act, []))
        for optimizer in {one.optimizer for one in done.filled if one.optimizer and not one.optimizer.steps}:
            self._suspect_no_step(optimizer, done)

    def before_clip(self, call: Call) -> None:
        self._catch_up(parameter for parameter, _ in self.session.catch_up())

    def after_clip(self, call: Call) -> None:
        limit = call.argument(1, "max_norm", call.kwargs.get("clip_value"))
        site, pairs = capture(call.caller), self.roster.alive()
        clipped = {parameter for parameter, tensor in pairs if parameter.is_touched(tensor)}
        if isinstance(limit, (int, float)):
            is_astray = not clipped and any(parameter.pending for parameter, _ in pairs)
            act = Act(site, mistakes.STRAY_CLIP if is_astray else None)
            self.machine.clip(act, clipped or {_ANY_PARAMETER}, limit, is_sure=not any(one.is_fresh for one in clipped))

    def before_step(self, step: Step) -> None:
        parameters, last = [parameter for parameter, _ in step.pairs], self.session.last_pass
        self._catch_up(parameters)
        if last is not None and not step.served:
            self.machine.read(set(last.filled))  # It has missed the optimizer that it was for, which is another fault.
            for parameter in parameters:
                parameter.is_explained |= last.is_finite and parameter.wiped is last
        is_sure = not step.served and (last is None or last.is_finite)
        self.machine.step(Act(step.site, None), step.optimizer, {*parameters, _ANY_PARAMETER}, is_sure)

    def _catch_up(self, parameters: Iterable[ParameterNote]) -> None:
        """With the clearings that lost nothing, and with a program that has divided by the scale itself."""
        self.machine.forget({one for one in parameters if not one.pending and one.spent_at is None})
        last = self.session.last_pass
        if last is not None and last.is_read:
            self.machine.scaling.allow_for_the_scale()

    def next_round(self) -> None:
        for slip in self.machine.slips if self.session.is_whole else ():
            is_hooked = slip.mistake is mistakes.FIRST_LOST and slip.story[0][0].origin.is_hooked
            if slip.holds() and not (slip.mistake.raises or slip.mistake in _TOLD_ELSEWHERE or is_hooked):
                self._suspect(slip)
        self.machine.slips.clear()

    def gap(self) -> None:
        self.machine = StepOrder()

    def _suspect(self, slip: Slip) -> None:
        mistake, origin = slip.mistake, slip.blamed.origin
        was_cleared = mistake is mistakes.PILED and any(one.clearings for one in origin.filled)
        is_idle_clip = mistake in (mistakes.LATE_CLIP, mistakes.EARLY_CLIP)
        suspicion = self.findings.suspect(
            (mistake.variant, slip.blamed.place),
            partial(_story, origin if isinstance(origin, Mistake) else mistake, slip),
            When.AUDITED if is_idle_clip else When.SOON,  # In a later step, it may find gradients.
            times=2 if mistake.may_be_meant_once or was_cleared else 1,
            in_a_row=mistake.may_be_meant_once,
        )
        suspicion.holds = lambda: slip.holds() and (not mistake.may_be_meant_once or self._recurs(suspicion))

    def _recurs(self, suspicion: Suspicion) -> bool:
        return suspicion.last_step > 0 or self.session.steps < 2

    def _suspect_no_step(self, optimizer: OptimizerNote, done: Pass) -> None:
        parameters = {parameter for parameter in done.filled if parameter.optimizer is optimizer}
        build = partial(_never_steps, optimizer, done.site)
        suspicion = self.findings.suspect(("no step", optimizer), build, When.FINISHED, times=2)
        if suspicion.count == 2:
            models = Models()
            for parameter in (one for one in done.filled if one in parameters):
                suspicion.add(parameter, models.lineage(parameter.trace.alive()))
            # Another optimizer may take over from one that was only made for a warm-up.
            suspicion.concerns = lambda parameter: not (optimizer.steps or parameter.updates or parameter.has_changed)
        # One that is only waiting for its turn does not have its gradients cleared again and again.
        lost: list[Pass] = [slip.story[0][0].origin for slip in self.machine.never_applied(optimizer, parameters)]
        if suspicion.count > 2 and any(one.is_finite and not one.is_read for one in lost):
            suspicion.when = When.STOPPED


def _story(mistake: Mistake, slip: Slip) -> Story:
    made = story(mistake.code, mistake.message, _site(slip.blamed.place))
    notes = [*slip.story, (slip.blamed, mistake.label)]
    notes += [(slip.shows_at, mistake.outcome)] if mistake.outcome and slip.shows_at is not slip.blamed else []
    for act, text in sorted(notes, key=lambda note: note[0].time):
        made.add_site(_site(act.place), text)
    made.advice = _sentence(mistake.advice)
    return made


def _never_steps(optimizer: OptimizerNote, backward: Site) -> Story:
    mistake = mistakes.NO_STEP
    made = story(mistake.code, mistake.message.replace("{}", "the optimizer of {}"), backward)
    made.add_site(optimizer.site, "the optimizer is made here", Weight.DETAIL)
    made.add_site(backward, mistake.label)
    made.advice = _sentence(mistake.advice)
    return made


def _site(place: Hashable) -> Site:
    assert isinstance(place, tuple)
    return place


def _sentence(advice: str) -> str:
    return f"{advice[0].upper()}{advice[1:]}."
