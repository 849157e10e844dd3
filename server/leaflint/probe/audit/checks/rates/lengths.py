"""A schedule that is sized for another run than this one, so that it ends early or is never got through."""

from __future__ import annotations

import math
import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.optim import lr_scheduler

from ....explain import branches, source
from ....explain.story import Story, Weight
from ....record.wrapping import Call
from ....sites import OWNERS, Owner, Site, capture, place_of, places_of
from ...findings import When, hint, story
from ...parameters import OptimizerNote
from ..base import Check, NotChecked, Step
from . import curves
from .curves import Curve, rates_of
from .plans import planned_turns

if TYPE_CHECKING:
    from ...session import Session

_MOST_FORECASTS = 8
_SMALL = 0.011
_UNITS = "Step the scheduler in the unit that its schedule counts: once an epoch, or once an optimizer's step."


class Schedule:
    """One scheduler, which may be gone by the time that its story is told."""

    def __init__(self, site: Site, optimizer: OptimizerNote, passes: int, first_rate: float) -> None:
        self.site, self.optimizer, self.first_rate = site, optimizer, first_rate
        self.stepped_at: Site = ()
        self.steps = self.position = 0
        self._first_update = optimizer.steps
        self.first_pass = self.last_pass = passes
        self.curve = Curve()
        self.stated_length: int | None = None
        self.counts_updates = self.is_resumed = self.is_stepped_by_library = False
        self.forecast: list[float] = []
        """The rate after each of its steps, from the first on."""

    @property
    def updates(self) -> int:
        return self.optimizer.steps - self._first_update

    @property
    def warm_up(self) -> int:
        """For how many steps its rate rises at first."""
        rates = [self.first_rate, *self.forecast]
        return next((step for step in range(len(rates) - 1) if rates[step + 1] <= rates[step]), len(rates) - 1)

    @property
    def length(self) -> int | None:
        """What it states, or else the end of a smooth fall."""
        rates = [self.first_rate, *self.forecast][self.warm_up :]
        end = next((step for step in range(len(rates) - 1) if not 0 < rates[step] > rates[step + 1]), 0)
        is_smooth = end > 1 and rates[end] <= max(min(rates), 0)
        return self.stated_length or (self.warm_up + end if is_smooth else None)

    def story(self, headline: str, advice: str = _UNITS) -> Story:
        made = story("scheduler-order", headline, self.stepped_at)
        for place in places_of(self.site[:1]):
            for count in reversed(branches.counts_behind(place)[:2]):
                made.add(count, "a number for the schedule is worked out here", Weight.CONTEXT)
        made.add_site(self.site, "the schedule is set here", Weight.DETAIL)
        for place in places_of(self.site[:1]) if self.is_stepped_by_library else ():
            made.add(source.returner(place), "it is handed to the library that steps it here", Weight.DETAIL)
        made.add_site(self.stepped_at, "it is stepped here")
        made.advice = advice
        return made


class ScheduleLengths(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._schedules: weakref.WeakKeyDictionary[Any, Schedule] = weakref.WeakKeyDictionary()
        self._latest: dict[OptimizerNote, Schedule] = {}
        self._forecasts = 0
        self._batch_sizes: set[int] = set()
        self._is_unforeseen = False

    def scheduler_made(self, call: Call, optimizer: OptimizerNote) -> None:
        rate = max(rates_of(call.args[0].optimizer), default=0)
        self._schedules[call.args[0]] = Schedule(capture(call.caller), optimizer, self.session.passes, rate)

    def loader_started(self, call: Call) -> None:
        self._batch_sizes.add(call.args[0].batch_size or 1)

    def scheduler_stepped(self, call: Call, optimizer: OptimizerNote) -> None:
        scheduler = call.args[0]
        schedule = self._schedules.get(scheduler)
        if schedule is None or isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
            return
        schedule.steps, schedule.position = schedule.steps + 1, vars(scheduler).get("last_epoch", schedule.steps + 1)
        schedule.last_pass = self.session.passes
        if schedule.steps == 1:
            self._begin(schedule, scheduler, call)
        if schedule.steps == 2 and not schedule.is_stepped_by_library and not schedule.is_resumed:
            self._look_ahead(schedule, scheduler, planned_turns(schedule.site))
        length = schedule.stated_length
        is_rising = type(scheduler) is lr_scheduler.CosineAnnealingLR and length and schedule.position == length + 2
        # Its length is as a rule given in epochs, and then it is stepped with every batch.
        if is_rising and schedule.steps >= schedule.updates:
            self._suspect(schedule, f"the schedule ended after {length} steps, and the learning rate is rising again")

    def _begin(self, schedule: Schedule, scheduler: Any, call: Call) -> None:
        schedule.stepped_at = capture(call.caller)
        schedule.is_stepped_by_library = OWNERS[call.caller.f_code.co_filename] is not Owner.PROGRAM
        schedule.stated_length = curves.stated_length(scheduler)
        schedule.counts_updates = curves.counts_updates(scheduler)
        schedule.is_resumed = schedule.position != 1 or len(call.args) + len(call.kwargs) > 1
        self._latest = {**dict(list(self._latest.items())[-_MOST_FORECASTS:]), schedule.optimizer: schedule}
        if self._forecasts < _MOST_FORECASTS and not schedule.is_resumed:
            self._forecasts += 1
            ahead = curves.forecast(scheduler)
            schedule.forecast = [max(rates_of(scheduler.optimizer)), *ahead] if ahead else []
            self._is_unforeseen |= not ahead
        if type(scheduler) is lr_scheduler.LambdaLR and schedule.warm_up < len(schedule.forecast):
            self._judge_factor(schedule, float(max(scheduler.base_lrs)))

    def _judge_factor(self, schedule: Schedule, base: float) -> None:
        """With a rate of 1 or so in the optimizer, the function is meant to give the rate."""
        peak = max(*schedule.forecast, schedule.first_rate)
        if base <= 0.1 and 0 < peak < base * max(_SMALL, base * 1.01):
            headline = f"the learning rate never gets above {peak:.3g}, though it is set to {base:g}"
            advice = "Let the function of a `LambdaLR` give a factor for the rate, not the rate."
            self.findings.suspect(("squared", schedule.site), schedule.story(headline, advice), When.SOON)

    def _look_ahead(self, schedule: Schedule, scheduler: Any, turns: list[int]) -> None:
        planned, length = math.prod(turns), schedule.stated_length
        if schedule.updates < schedule.steps:
            return  # It runs ahead of its optimizer, which is another fault.
        raises_at_its_end = isinstance(scheduler, lr_scheduler.OneCycleLR)
        if length and (planned > length if raises_at_its_end else _overruns(planned, length)):
            self._suspect(schedule, f"the schedule ends after {length} steps, and these loops step it {planned} times")
        elif schedule.forecast and schedule.updates == schedule.steps:
            curve = Curve()
            for rate in schedule.forecast[: planned - 1]:
                curve.add(rate)
                if curve.is_negative() or (curve.has_run_out() and 10 * curve.steps < 9 * planned):
                    when = f"by step {curve.steps + 1} of {planned}"
                    self._suspect(schedule, f"the learning rate will have fallen to {rate:.3g} {when}")
                    return
            if len(turns) > 1 and planned > 2 * turns[-1] and _fits_epochs(schedule, turns[-1], planned):
                self._suspect(schedule, f"the schedule fits the {turns[-1]} epochs, but is stepped {planned} times")

    def before_step(self, step: Step) -> None:
        self.unaudited_step(step.torch_optimizer, step.optimizer)

    def unaudited_step(self, torch_optimizer: Any, optimizer: OptimizerNote) -> None:
        schedule = self._latest.get(optimizer)
        rates = rates_of(torch_optimizer) if schedule is not None else ()
        if schedule is not None and rates:
            schedule.curve.add(max(rates))
            if schedule.curve.is_negative() or (schedule.curve.has_run_out() and 2 * schedule.steps > schedule.updates):
                self._suspect_collapse(schedule)

    def _suspect_collapse(self, schedule: Schedule) -> None:
        rate, step = schedule.curve.rate, schedule.optimizer.steps
        self._suspect(schedule, f"the learning rate has fallen to {rate:.3g} by step {step}, and training goes on")
        del self._latest[schedule.optimizer]

    def _suspect(self, schedule: Schedule, headline: str) -> None:
        self.findings.suspect(("end", schedule.stepped_at), partial(schedule.story, headline), When.SOON)

    def conclude(self, reached: When) -> None:
        for schedule in list(self._latest.values()) if reached >= When.STOPPED else ():
            length, position = schedule.stated_length, schedule.position
            if schedule.curve.is_mostly_spent():
                self._suspect_collapse(schedule)
            elif length and _overruns(position, length):
                self._suspect(schedule, f"the schedule ends after {length} steps, and was stepped {position} times")
            elif not schedule.is_resumed and (made := self._unfinished(schedule, reached is When.FINISHED)):
                made.blame = place_of(schedule.site[0]) if schedule.site else made.blame
                self.findings.suspect(("unfinished", schedule.site), made, When.STOPPED)

    def _unfinished(self, schedule: Schedule, has_finished: bool) -> Story | None:
        """A trial run is often cut short on purpose. So the length has to match another count of this very run."""
        steps, updates, length, warm_up = schedule.steps, schedule.updates, schedule.length or 0, schedule.warm_up
        if 2 * steps <= updates:
            if 2 * steps <= length and (schedule.counts_updates or (has_finished and _is_near(length, updates))):
                return schedule.story(f"a schedule of {length} steps is stepped only once in many")
            if steps > 1 and 2 * steps < warm_up and (schedule.counts_updates or (has_finished and warm_up <= updates)):
                return schedule.story(f"a warm-up of {warm_up} steps is stepped only once in many")
        if not has_finished or not _is_near(steps, updates):
            return None
        counts = {"micro-batches": schedule.last_pass - schedule.first_pass}
        counts.update({f"samples, in batches of {size}": updates * size for size in self._batch_sizes})
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            counts["batches of all processes together"] = updates * torch.distributed.get_world_size()
        for unit, count in counts.items():
            if _overruns(length, steps) and _is_near(length, count):
                headline = f"the run ends after {steps} of the schedule's {length} steps, which count {unit}"
                return schedule.story(headline, "Give the schedule the number of the optimizer's steps.")
        if steps < warm_up:
            return hint(schedule.story(f"the run ends in its warm-up, after {steps} steps", "Shorten the warm-up."))
        return None

    def not_checked(self) -> list[NotChecked]:
        reason = "a schedule was not looked ahead in, since that would run the program's code"
        return [NotChecked("scheduler-order", reason)] if self._is_unforeseen else []


def _overruns(steps: int, length: int) -> bool:
    return steps > length + max(1, length // 4)


def _is_near(count: int, other: int) -> bool:
    return abs(count - other) <= max(1, other // 20)


def _fits_epochs(schedule: Schedule, epochs: int, planned: int) -> bool:
    """Whether it would fall gently if it were stepped once an epoch, and as it is, is spent for most of the run."""
    rates, peak = schedule.forecast, max(schedule.forecast)
    if len(rates) < epochs or not peak * 1e-3 * 0.99 < rates[epochs - 1] < peak:
        return _is_near(schedule.length or -2, epochs)
    halfway = rates[min(planned // 2, len(rates) - 1)]
    return halfway < peak * _SMALL or (halfway == rates[epochs - 1] == rates[-1])
