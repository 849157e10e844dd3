"""A scheduler that never steps, or steps for the wrong optimizer. The machine of `order/` judges when it steps."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from torch.optim import lr_scheduler

from ...explain.story import Story, Weight
from ...order.mistakes import Act
from ...record.journal import Operation
from ...record.recorder import LOSSES
from ...record.wrapping import Call
from ...sites import Site, capture
from ..findings import When, story
from ..parameters import OptimizerNote, tensors_of
from .base import Check, Step

if TYPE_CHECKING:
    from ..session import Session


class Schedule:
    """What all the schedulers of one optimizer have done."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.stepped_at: Site = ()
        self.steps = 0
        self.has_evaluated = False
        self.unwatched: weakref.ref[Any] | None = None
        """A scheduler with a `step` of its own, which shows only in its numbers."""
        self.numbers: list[object] | None = None
        self.never: Story | None = None
        """What is told if it is never stepped."""
        self.last = (-1, -1)
        """The optimizer's steps and the backward calls so far, when it last stepped."""

    def has_moved(self) -> bool:
        scheduler = self.unwatched() if self.unwatched and not self.steps else None
        if scheduler is not None:
            rates = [group.get("lr") for group in scheduler.optimizer.param_groups]
            numbers: list[object] = [one for one in (*vars(scheduler).values(), *rates) if type(one) in (int, float)]
            self.steps, self.numbers = int(self.numbers not in (None, numbers)), numbers
        is_gone = self.unwatched is not None and scheduler is None  # It may have stepped after the last look.
        return bool(self.steps) or is_gone


class Schedulers(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._schedules: weakref.WeakKeyDictionary[OptimizerNote, Schedule] = weakref.WeakKeyDictionary()

    def scheduler_made(self, call: Call, optimizer: OptimizerNote) -> None:
        scheduler, site = call.args[0], capture(call.caller)
        schedule = self._schedules.setdefault(optimizer, Schedule(site))
        if type(scheduler).step.__module__ != lr_scheduler.__name__:
            schedule.unwatched = weakref.ref(scheduler)
        never = story("scheduler-order", "the scheduler is never stepped, so the learning rate stays as it began", site)
        never.add_site(site, f"it is made here, and sets the learning rate to {_rate(scheduler.optimizer):g}")
        never.advice = "Call `scheduler.step()` after `optimizer.step()`, once for each step or epoch of its schedule."
        start, schedule.never = optimizer.steps, never
        suspicion = self.findings.suspect(("never", site), never, When.FINISHED)
        # One that goes by a score waits for an evaluation, to which a short run may not come.
        waits = isinstance(scheduler, lr_scheduler.ReduceLROnPlateau)
        suspicion.holds = lambda: (
            not schedule.has_moved() and optimizer.steps > start + 1 and (schedule.has_evaluated or not waits)
        )

    def operations(self, recent: list[Operation]) -> None:
        waiting = [one for optimizer, one in self._schedules.items() if optimizer.steps and not one.steps]
        if waiting and any(one.name in LOSSES and one.grad_off is not None for one in recent):
            for schedule in waiting:
                schedule.has_evaluated = True

    def unaudited_step(self, torch_optimizer: Any, optimizer: OptimizerNote) -> None:
        if optimizer in self._schedules:
            self._schedules[optimizer].has_moved()

    def after_step(self, step: Step) -> None:
        self.unaudited_step(step.torch_optimizer, step.optimizer)
        schedule = self._schedules.get(step.optimizer)
        if schedule is not None and schedule.never is not None:
            schedule.never.add_site(step.site, "the optimizer steps here", Weight.DETAIL)
            schedule.never = None

    def made_at(self, optimizer: OptimizerNote) -> Site:
        return self._schedules[optimizer].site if optimizer in self._schedules else ()

    def scheduler_stepped(self, call: Call, optimizer: OptimizerNote) -> None:
        scheduler, site = call.args[0], capture(call.caller)
        schedule = self._schedules.setdefault(optimizer, Schedule(()))
        (steps, passes), schedule.last = schedule.last, (optimizer.steps, self.session.passes)
        schedule.steps, schedule.stepped_at = schedule.steps + 1, site
        if self.session.is_watching and not self.session.scalers.skipped:
            parameters = {self.roster.of(tensor) for tensor in tensors_of(scheduler.optimizer)}
            self.session.order.machine.schedule(Act(site, None), optimizer, parameters)
        if steps == optimizer.steps and passes < self.session.passes and not self.session.scalers.skipped:
            self._judge_idle_optimizer(scheduler, optimizer, schedule)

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


def _rate(torch_optimizer: Any) -> float:
    """One that is a tensor would have to be fetched from its device."""
    return max(
        group["lr"] if isinstance(group.get("lr"), (int, float)) else 1.0 for group in torch_optimizer.param_groups
    )
