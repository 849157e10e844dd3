"""A schedule that begins again in the middle of training, and one whose rates are overwritten before they are used."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

from ....explain import source
from ....explain.story import Story, Weight
from ....record.wrapping import Call
from ....sites import Site, capture
from ...findings import When, story
from ...parameters import OptimizerNote, ParameterNote
from ..base import Check, Step
from .by_hand import writes_of_rates
from .curves import rates_of, stated_length

if TYPE_CHECKING:
    from ...session import Session

_PROGRESS = frozenset({"last_epoch", "_step_count", "best", "num_bad_epochs", "cooldown_counter", "T_cur"})
_SPENT = 0.05


class Course:
    """What one scheduler has done."""

    def __init__(self, site: Site, optimizer: OptimizerNote) -> None:
        self.site, self.optimizer = site, optimizer
        self.stepped_at: Site = ()
        self.steps = 0
        self.settings: Hashable = None
        self.has_ended = self.is_heeded = False


class ScheduleRestarts(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._courses: weakref.WeakKeyDictionary[Any, Course] = weakref.WeakKeyDictionary()
        self._last: weakref.WeakKeyDictionary[ParameterNote, Course] = weakref.WeakKeyDictionary()
        self._used: weakref.WeakKeyDictionary[OptimizerNote, list[float]] = weakref.WeakKeyDictionary()
        self._lowered: dict[OptimizerNote, tuple[Course, list[float]]] = {}
        """The schedulers that have lowered a rate since its optimizer last stepped, with the rates before that."""

    def scheduler_made(self, call: Call, optimizer: OptimizerNote) -> None:
        self._courses[call.args[0]] = Course(capture(call.caller), optimizer)

    def scheduler_stepped(self, call: Call, optimizer: OptimizerNote) -> None:
        scheduler = call.args[0]
        course = self._courses.get(scheduler)
        if course is None:
            return
        rates, own = rates_of(scheduler.optimizer), vars(scheduler)
        course.steps += 1
        if course.steps == 1:
            course.stepped_at, course.settings = capture(call.caller), _settings(scheduler, rates)
            self._judge_restart(course, scheduler)
        length = stated_length(scheduler)
        is_spent = "lr_lambdas" in own and max(rates, default=0) < _SPENT * max(own["base_lrs"])
        course.has_ended = own.get("last_epoch", 0) >= length - 1 if length else is_spent
        used = self._used.get(optimizer)
        if not course.is_heeded and self.session.is_watching and used and rates and max(rates) < max(used):
            self._lowered.setdefault(optimizer, (course, used))

    def _judge_restart(self, course: Course, scheduler: Any) -> None:
        tensors = (one for group in scheduler.optimizer.param_groups for one in group["params"] if one.is_leaf)
        parameters = [self.roster.of(tensor) for tensor in tensors]
        earlier = next((self._last[one] for one in parameters if one in self._last), None)
        self._last.update(dict.fromkeys(parameters, course))
        if earlier is None or earlier.settings != course.settings or earlier.has_ended:
            return
        if vars(scheduler).get("last_epoch") != 1 or not earlier.optimizer.steps:
            return
        around, stepping = source.loops_of(course.site), source.loops_of(earlier.stepped_at)
        # With an optimizer and a loop of its own, it is a new stage of training.
        if set(around) & set(stepping if earlier.optimizer is course.optimizer else stepping[:1]):
            self.findings.suspect(("restart", course.site), partial(_restart, earlier, course), When.SOON)

    def before_step(self, step: Step) -> None:
        rates = self._used[step.optimizer] = rates_of(step.torch_optimizer)
        if step.optimizer in self._lowered:
            course, before = self._lowered.pop(step.optimizer)
            course.is_heeded |= rates != before
            if not course.is_heeded:
                build = partial(_overwritten, course, step.site)
                suspicion = self.findings.suspect(("overwritten rate", course.site), build, When.STOPPED)
                suspicion.holds = lambda: not course.is_heeded

    def gap(self) -> None:
        self._used.clear()
        self._lowered = {}


def _settings(scheduler: Any, rates: list[float]) -> Hashable:
    """A function's settings show only in the rates that it gives."""
    own = vars(scheduler)
    numbers = {name: value for name, value in own.items() if type(value) in (int, float) and name not in _PROGRESS}
    given = rates if "lr_lambdas" in own else own.get("base_lrs", ())
    settings: tuple[object, ...] = (type(scheduler), *numbers.items(), *own.get("milestones", ()), frozenset(given))
    return settings


def _restart(earlier: Course, course: Course) -> Story:
    headline = f"the schedule is made again after {earlier.steps} of its steps, and starts from its beginning"
    made = story("learning-rate", headline, course.site)
    if earlier.site != course.site:
        made.add_site(earlier.site, "the first scheduler is made here", Weight.DETAIL)
    made.add_site(course.site, "one with the same settings takes its place here, in the loop that steps it")
    made.add_site(course.stepped_at, "it is stepped here", Weight.DETAIL)
    made.advice = "Keep the scheduler, or give the new one the old one's `state_dict()`."
    return made


def _overwritten(course: Course, step: Site) -> Story:
    made = story("learning-rate", "a scheduler's rate is set back before the optimizer uses it", course.site)
    made.add_site(course.site, "the scheduler is made here")
    made.add_site(course.stepped_at, "it lowers the rate here")
    for place, _ in writes_of_rates(step)[:2]:
        made.add(place, "this sets the rate too")
    made.add_site(step, "the optimizer steps here at the rate from before")
    made.advice = "Let one thing set the rate at a time. `SequentialLR` joins a warm-up and a decay."
    return made
