"""Gradients that are never cleared, or are cleared, clipped or applied at the wrong time."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from ...explain.story import Story, Weight
from ...record.nodes import Walk
from ...record.wrapping import Call
from ...sites import Site, capture
from ..findings import Suspicion, When, story
from ..models import Models
from ..parameters import OptimizerNote, ParameterNote, Pass
from .base import Check, Step

if TYPE_CHECKING:
    from ..session import Session

_WIPES_WITHOUT_A_STEP = 3


class Order(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._wasted: list[Pass] = []
        self._missed: Pass | None = None
        """One that did not reach the optimizer that it was meant for, which is another fault."""
        self._mixed: list[tuple[OptimizerNote, Site, Pass, Pass]] = []
        self._clipped: tuple[Site, Pass] | None = None
        self._idle_clips: list[Site] = []
        self._wipes: dict[OptimizerNote, int] = {}

    def wiped(self, passes: list[Pass]) -> None:
        # Saliency, an attack on the input and SAM all read a gradient and then drop it.
        last = passes[-1]
        if last.is_finite and not last.is_read:
            for optimizer in {
                parameter.optimizer
                for parameter in last.filled
                if parameter.optimizer and not parameter.optimizer.steps
            }:
                self._wipes[optimizer] = self._wipes.get(optimizer, 0) + 1
            is_wasted = last is not self._missed and not last.applied_by
            if is_wasted and not any(last in parameter.pending for parameter in last.filled if parameter.optimizer):
                self._wasted = [*self._wasted[-7:], last]

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        if self._clipped is not None and begun.fills:
            (site, clipped), self._clipped = self._clipped, None
            if clipped.site == begun.site and any(clipped in one.pending for one in clipped.filled if one.optimizer):
                self.findings.suspect(("early clip", site), partial(_clipped_early, site, begun), When.SOON, times=2)

    def after_pass(self, done: Pass, gradients: list[Tensor]) -> None:
        piled = [parameter for parameter in done.filled if parameter.piled_on is not None]
        # A closure, or a program that updates its parameters itself, may never come to a step with this gradient.
        if piled and (self.session.is_in_step or not any(parameter.optimizer for parameter in piled)):
            self._suspect_pile(piled[0], done, None)
        for optimizer in {
            parameter.optimizer for parameter in done.filled if parameter.optimizer and not parameter.optimizer.steps
        }:
            self._suspect_no_step(optimizer, done)

    def before_step(self, step: Step) -> None:
        if not self.session.is_whole:
            return
        piled = next((one for one, _ in step.pairs if one.piled_on is not None and one.pending), None)
        if piled is not None:
            self._suspect_pile(piled, piled.pending[-1], step.site)
        self._judge_wipes(step)
        self._judge_repeat(step)
        if step.served:
            for site in self._idle_clips:
                self.findings.suspect(("idle clip", site), partial(_clips_nothing, site, step), When.AUDITED)
        self._idle_clips, self._clipped = [], None
        own = max(step.passes, key=lambda one: one.serial, default=None)
        for other in step.passes:
            if own is not None and other.applied_by and not own.applied_by and other.site != own.site:
                self._mixed.append((step.optimizer, step.site, other, own))

    def next_round(self) -> None:
        mixed, self._mixed = self._mixed, []
        for optimizer, site, other, own in mixed:
            # A shared trunk collects from losses that each also serve a head's optimizer.
            if own.applied_by == {optimizer} and other.applied_by != {optimizer}:
                build = partial(_mixed, site, other, own)
                self.findings.suspect(("mixed", other.site, own.site), build, When.SOON, times=2, in_a_row=True)

    def gap(self) -> None:
        self._wasted, self._mixed, self._idle_clips, self._clipped = [], [], [], None

    def _suspect_pile(self, parameter: ParameterNote, done: Pass, step: Site | None) -> None:
        def build() -> Story:
            headline = "gradients are not cleared after an update, so the next one applies them again"
            made = story("missing-zero-grad", headline, done.site)
            if step is not None:
                made.add_site(parameter.piled_on, "this step leaves its gradients in `.grad`")
            made.add_site(done.site, "this backward adds to the gradients that were already applied")
            return made

        times = 2 if parameter.clearings else 1
        self.findings.suspect(("pile", done.site), build, When.SOON, times=times)

    def _judge_wipes(self, step: Step) -> None:
        last, wasted, self._wasted = self.session.last_pass, self._wasted, []
        self._missed = None if step.served else last
        if last is None:
            return
        # One that the program has read, or found not to be finite, it has dropped on purpose.
        if last.is_finite and any(parameter.wiped is last for parameter, _ in step.pairs) and not step.served:
            for parameter, _ in step.pairs:
                parameter.is_explained |= parameter.wiped is last
            self.findings.suspect(("wiped", last.wiped_at), partial(_wiped, last, step, early=False), When.SOON)
            return
        for one in wasted:
            if any(parameter.optimizer is step.optimizer for parameter in one.filled):
                build = partial(_wiped, one, step, early=True)
                # What is left of an accumulation is dropped once an epoch, and a warm-up once, not at each step.
                if one.site == last.site or (step.optimizer.steps and not one.is_hooked):
                    found = self.findings.suspect(("wiped", one.wiped_at), build, When.SOON, times=2, in_a_row=True)
                    found.holds = partial(self._recurs, found)
            else:
                self._wasted.append(one)

    def _recurs(self, suspicion: Suspicion) -> bool:
        return suspicion.last_step > 0 or self.session.steps < 2

    def _judge_repeat(self, step: Step) -> None:
        spent = next(
            (one for one, _ in step.pairs if one.spent_at is not None and one.spent_by is step.optimizer), None
        )
        if spent is not None and not step.served:
            made = story("step-order", "the optimizer applies the same gradients twice", step.site)
            made.add_site(spent.spent_at, "this step applies them")
            made.add_site(step.site, "no backward has filled them anew before this step")
            self.findings.suspect(("repeat", step.site), made, When.SOON)

    def _suspect_no_step(self, optimizer: OptimizerNote, done: Pass) -> None:
        parameters = [parameter for parameter in done.filled if parameter.optimizer is optimizer]

        def build() -> Story:
            made = story("step-order", "the optimizer of {} never steps, so its gradients are never applied", done.site)
            made.add_site(optimizer.site, "the optimizer is made here", Weight.DETAIL)
            made.add_site(done.site, "this backward fills the gradients")
            return made

        suspicion = self.findings.suspect(("no step", optimizer), build, When.FINISHED, times=2)
        if suspicion.count == 2:
            models = Models()
            for parameter in parameters:
                suspicion.add(parameter, models.lineage(parameter.trace.alive()))
            # Another optimizer may take over from one that was only made for a warm-up.
            suspicion.concerns = lambda parameter: not (optimizer.steps or parameter.updates or parameter.has_changed)
        # One that is only waiting for its turn does not have its gradients cleared again and again.
        if self._wipes.get(optimizer, 0) >= _WIPES_WITHOUT_A_STEP - 1:
            suspicion.when = When.STOPPED

    def before_clip(self, call: Call) -> None:
        self.session.catch_up()

    def after_clip(self, call: Call) -> None:
        limit = call.argument(1, "max_norm", call.kwargs.get("clip_value"))
        site, last = capture(call.caller), self.session.last_pass
        clipped = [parameter for parameter, tensor in self.roster.alive() if parameter.is_touched(tensor)]
        if not isinstance(limit, (int, float)) or math.isinf(limit) or not self.session.is_whole:
            return  # It only measures.
        if last is not None and any(parameter.is_fresh for parameter in clipped):
            self.findings.acquit(("idle clip", site))
            self._clipped = (site, last)
            self.session.scalers.clipped(site, limit, [parameter for parameter in clipped if parameter.is_fresh])
        elif any(parameter.spent_at is not None for parameter in clipped):
            spent_at = next(parameter.spent_at for parameter in clipped if parameter.spent_at is not None)
            self.findings.suspect(("idle clip", site), partial(_clipped_late, site, spent_at), When.AUDITED)
        elif site not in self._idle_clips:
            self._idle_clips.append(site)


def _wiped(wiped: Pass, step: Step, *, early: bool) -> Story:
    what = "a gradient is cleared before any step has applied it" if early else "the step finds no gradient"
    made = story("step-order", f"{what}: it is cleared between backward and the step", wiped.wiped_at or wiped.site)
    if early:
        made.headline = "gradients are cleared before a step has applied them, so only the last backward counts"
    made.add_site(wiped.site, "backward fills the gradients here")
    made.add_site(wiped.wiped_at, "they are cleared here")
    made.add_site(step.site, "the optimizer steps without them here")
    made.advice = (
        "Clear the gradients once for each step: right after it, or before the first backward that it applies."
    )
    return made


def _mixed(step: Site, other: Pass, own: Pass) -> Story:
    made = story("missing-zero-grad", "a step also applies what another optimizer's loss left in `.grad`", own.site)
    made.add_site(other.site, "this backward is for another optimizer, but reaches these parameters too")
    made.add_site(own.site, "this backward adds to that, since nothing has cleared it")
    made.add_site(step, "this step applies both")
    made.advice = "Clear each optimizer's gradients just before its own backward."
    return made


def _clipped_early(site: Site, following: Pass) -> Story:
    made = story("step-order", "gradients are clipped while they are still being accumulated", site)
    made.add_site(site, "a part of the sum is clipped here")
    made.add_site(following.site, "this backward then adds to it")
    made.advice = "Clip once, after the last backward and just before the step."
    return made


def _clipped_late(site: Site, step: Site | None) -> Story:
    made = story("step-order", "gradients are clipped after the step has applied them", site)
    made.add_site(step, "the optimizer steps here, with gradients that are not clipped")
    made.add_site(site, "they are clipped only here")
    made.advice = "Clip between backward and the step."
    return made


def _clips_nothing(site: Site, step: Step) -> Story:
    made = story("step-order", "clipping finds no gradient, so the updates are not clipped", site)
    made.add_site(site, "none of the parameters that this is given has a gradient at this time")
    for done in step.passes[-1:]:
        made.add_site(done.site, "backward fills the gradients here")
    made.add_site(step.site, "the optimizer steps here", Weight.DETAIL)
    made.advice = "Clip between backward and the step, and give it the parameters that the optimizer trains."
    return made
