"""A scheduler that steps too often, too rarely, or for the wrong optimizer. torch itself warns of one that is early."""

from __future__ import annotations

import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

from torch.optim import lr_scheduler

from ...explain.story import Story, Weight
from ...record.wrapping import Call
from ...sites import Site, capture
from ..findings import When, story
from ..parameters import OptimizerNote, tensors_of
from .base import Check, Step

if TYPE_CHECKING:
    from ..session import Session

_NOTHING = 1e-7
"""The share of its peak below which a learning rate trains nothing."""
_STEPS_AT_NOTHING = 3


class Schedule:
    """What all the schedulers of one optimizer have done."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.stepped_at: Site = ()
        self.steps = 0
        self.last = (-1, -1)
        """The optimizer's steps and the backward calls so far, when it last stepped."""
        self.peak = 0.0
        self.steps_at_nothing = 0


class Schedulers(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._schedules: weakref.WeakKeyDictionary[OptimizerNote, Schedule] = weakref.WeakKeyDictionary()

    def made(self, call: Call) -> None:
        scheduler, site = call.args[0], capture(call.caller)
        optimizer = self._optimizer(scheduler)
        schedule = self._schedules.setdefault(optimizer, Schedule(site))
        if type(scheduler).step.__module__ != lr_scheduler.__name__:
            return  # Its steps cannot be seen.
        never = story("scheduler-order", "the scheduler is never stepped, so the learning rate stays as it began", site)
        never.add_site(site, f"it is made here, and sets the learning rate to {_rate(scheduler.optimizer):g}")
        never.advice = "Call `scheduler.step()` after `optimizer.step()`, once for each step or epoch of its schedule."
        start = optimizer.steps
        suspicion = self.findings.suspect(("never", site), never, When.FINISHED)
        suspicion.holds = lambda: not schedule.steps and optimizer.steps > start + 1
        if isinstance(scheduler, lr_scheduler.OneCycleLR):
            total = scheduler.total_steps
            rarely = story("scheduler-order", f"a schedule of {total} steps is stepped only once in many", site)
            rarely.add_site(site, "it is made here, to be stepped after every step of the optimizer")
            rarely.advice = "Call `scheduler.step()` after every `optimizer.step()`."
            suspicion = self.findings.suspect(("rarely", site), rarely, When.STOPPED)
            suspicion.holds = lambda: 0 < 2 * schedule.steps <= optimizer.steps - start and 2 * schedule.steps <= total

    def made_at(self, optimizer: OptimizerNote) -> Site:
        return self._schedules[optimizer].site if optimizer in self._schedules else ()

    def _optimizer(self, scheduler: Any) -> OptimizerNote:
        torch_optimizer = scheduler.optimizer
        while torch_optimizer not in self.session.optimizers and hasattr(torch_optimizer, "optimizer"):
            torch_optimizer = torch_optimizer.optimizer  # A library's wrapper.
        return self.session.optimizer_of(torch_optimizer)

    def stepped(self, call: Call) -> None:
        if call.caller.f_globals is vars(lr_scheduler):
            return  # It is being made, or is stepped by one that holds it.
        scheduler, site = call.args[0], capture(call.caller)
        optimizer = self._optimizer(scheduler)
        schedule = self._schedules.setdefault(optimizer, Schedule(()))
        (steps, passes), schedule.last = schedule.last, (optimizer.steps, self.session.passes)
        schedule.steps, schedule.stepped_at = schedule.steps + 1, site
        if steps == optimizer.steps and passes < self.session.passes and not self.session.scalers.skipped:
            self._judge_idle_optimizer(scheduler, optimizer, schedule)
        is_over = type(scheduler) is lr_scheduler.CosineAnnealingLR and scheduler.last_epoch > scheduler.T_max + 1
        # Its length is as a rule given in epochs, and then it is stepped with every batch.
        if is_over and schedule.steps >= optimizer.steps:
            headline = f"the schedule ended after {scheduler.T_max} steps, and the learning rate is rising again"
            self.findings.suspect(("end", site), partial(_too_often, headline, schedule), When.SOON)

    def _judge_idle_optimizer(self, scheduler: Any, optimizer: OptimizerNote, schedule: Schedule) -> None:
        parameters = [self.roster.of(tensor) for tensor in tensors_of(scheduler.optimizer)]
        site = schedule.stepped_at
        other = next(
            (one.spent_by or one.optimizer for one in parameters if one.optimizer not in (None, optimizer)), None
        )
        if other is not None and other.steps:
            made = story("scheduler-order", "the scheduler belongs to an optimizer that no longer steps", schedule.site)
            made.add_site(schedule.site, "it is made here")
            made.add_site(other.site, "the optimizer that trains is made here")
            made.add_site(site, "the scheduler steps here")
            made.advice = "Make the scheduler again whenever the optimizer is made again."
            self.findings.suspect(("other", site), made, When.SOON)
        elif any(len(parameter.pending) > 1 or (parameter.pending and optimizer.steps) for parameter in parameters):
            headline = "the scheduler steps with every micro-batch, and so runs ahead of its optimizer"
            last = self.session.last_pass
            if last is not None and not last.applied_by and self.session.is_watching:
                self.findings.suspect(
                    ("ahead", site), partial(_too_often, headline, schedule), When.SOON, times=2, in_a_row=True
                )

    def before_step(self, step: Step) -> None:
        self.unaudited_step(step.torch_optimizer, step.optimizer)

    def unaudited_step(self, torch_optimizer: Any, optimizer: OptimizerNote) -> None:
        schedule = self._schedules.get(optimizer)
        if schedule is None or not schedule.steps:
            return
        rate = _rate(torch_optimizer)
        schedule.peak = max(schedule.peak, rate)
        schedule.steps_at_nothing = schedule.steps_at_nothing + 1 if rate < schedule.peak * _NOTHING else 0
        # The tail of a long schedule may be nothing; more than a tenth of the run is a schedule that ran out.
        if (
            schedule.steps_at_nothing == max(_STEPS_AT_NOTHING, optimizer.steps // 10)
            and 2 * schedule.steps > optimizer.steps
        ):
            headline = f"the learning rate has fallen to {rate:g} by step {optimizer.steps}, and training goes on"
            self.findings.suspect(("end", schedule.stepped_at), partial(_too_often, headline, schedule), When.SOON)


def _rate(torch_optimizer: Any) -> float:
    """One that is a tensor would have to be fetched from its device."""
    return max(
        group["lr"] if isinstance(group.get("lr"), (int, float)) else 1.0 for group in torch_optimizer.param_groups
    )


def _too_often(headline: str, schedule: Schedule) -> Story:
    made = story("scheduler-order", headline, schedule.stepped_at)
    made.add_site(schedule.site, "the schedule is set here", Weight.DETAIL)
    made.add_site(schedule.stepped_at, "it is stepped here")
    made.advice = "Step the scheduler in the unit that its schedule counts: once an epoch, or once an optimizer's step."
    return made
