"""Takes the calls of training steps in the order in which they run, and notes each slip."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial

from . import mistakes
from .gradients import Gradient, Gradients, Loss, Parts, places_of
from .mistakes import Act, Slip
from .scaling import Scaling

_LARGEST_REAL_LIMIT = 1e5
"""Clipping to more than this only measures the norm."""


@dataclass(eq=False)
class _Optimizer:
    last_step: Act | None = None
    unclipped: Parts = frozenset()
    """Its parts, if the last step applied gradients that nothing had clipped."""
    summed: set[Hashable] = field(default_factory=set)
    """The places of backward of which one step has applied several runs."""
    piled: set[Hashable] = field(default_factory=set)
    """The places of steps that found old gradients the last time that they ran."""
    was_served: bool = False
    last_backward: Gradient | None = None
    """The latest of all, at the time of its last step."""
    waiting_schedules: list[Act] = field(default_factory=list)
    """Its schedulers' steps since its own last one."""


class StepOrder:
    """An optimizer or a scaler is any hashable thing. `is_sure=False` says that unseen code may have filled `.grad`."""

    def __init__(self) -> None:
        self.slips: list[Slip] = []
        self._gradients = Gradients()
        self.scaling = Scaling(self._gradients, self.slips)
        self._optimizers: defaultdict[Hashable, _Optimizer] = defaultdict(_Optimizer)
        self._has_cleared = False
        self._clears: Counter[Hashable] = Counter()
        """How often each place has run since the last step."""
        self._idle_clips: dict[Hashable, tuple[Act, Parts]] = {}
        self._useful_clips: set[Hashable] = set()
        self._runs: defaultdict[Hashable, list[Gradient]] = defaultdict(list)
        """The first two of each place of backward."""
        self._applied: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        """The parts that each place of backward has ever served."""

    def backward(self, act: Act, parts: Parts, scale: float | None = None, is_read: bool = False) -> None:
        gradient = Gradient(act, set(parts), set(parts), scale, is_read)
        self._gradients.add(gradient)
        self._runs[act.place] = [*self._runs[act.place], gradient][:2]

    def clear(self, act: Act, parts: Parts) -> None:
        self._has_cleared = True
        self._clears[act.place] += 1
        self._gradients.remove(parts, act)

    def read(self, parts: Parts) -> None:
        for gradient in self._gradients.in_(parts):
            gradient.is_read = True

    def forget(self, parts: Parts) -> None:
        """Something has cleared these, or may have, and nothing was lost by it."""
        self._has_cleared |= bool(self._gradients.in_(parts))
        self._gradients.remove(parts, None)

    def forget_applied(self, parts: Parts) -> None:
        """The same, but nobody clears what still waits for a step without having applied it."""
        self._gradients.present = [each for each in self._gradients.present if each.unapplied or each.parts - parts]

    def clip(self, act: Act, parts: Parts, limit: float | None = None, is_sure: bool = True) -> None:
        if limit is not None and limit > _LARGEST_REAL_LIMIT:
            return
        waiting = self._gradients.waiting_in(parts)
        for gradient in waiting:
            gradient.clips.append((act, parts))
            self._useful_clips.add(act.place)
        if waiting or not is_sure:
            self.scaling.clip(act, parts, limit)
        elif act.place not in self._idle_clips:
            self._idle_clips[act.place] = act, parts
            for key, optimizer in self._optimizers.items():
                if optimizer.last_step and not optimizer.unclipped.isdisjoint(parts):
                    self._idle_clip(mistakes.LATE_CLIP, act, optimizer.last_step, key)

    def schedule(self, act: Act, optimizer: Hashable, parts: Parts) -> None:
        state = self._optimizers[optimizer]
        state.waiting_schedules = [*state.waiting_schedules[-3:], act]
        waiting = self._gradients.waiting_in(parts)
        if waiting and not waiting[-1].steps:
            waiting[-1].schedules.append(act)

    def step(self, act: Act, optimizer: Hashable, parts: Parts, is_sure: bool = True) -> None:
        state, present = self._optimizers[optimizer], self._gradients.in_(parts)
        new = [each for each in present if optimizer not in each.steps]
        old = [each for each in present if optimizer in each.steps]
        lost = self._gradients.take_lost(parts)
        self.scaling.optimizer_steps(act, optimizer, parts, new)
        if new:
            self._judge_old(act, optimizer, parts, new, old)
            self._judge_lost(act, optimizer, new, lost)
            self._judge_clips(act, optimizer, parts, new)
        elif is_sure:
            self._judge_empty(act, optimizer, old, lost)
        self._judge_schedules(act, optimizer, new)
        places = places_of(new)
        state.summed.update(place for place in places if places.count(place) > 1)
        for gradient in new:
            gradient.steps[optimizer] = act
            gradient.unapplied -= parts
            self._applied[gradient.backward.place] |= gradient.parts & parts
        self._clears.clear()
        # A doubt about the first step alone comes from the setup, and says nothing about the loop.
        state.was_served |= bool(present) or _were_its_own(lost) or (not is_sure and state.last_step is not None)
        state.last_step, state.last_backward, state.waiting_schedules = act, self._gradients.last, []
        state.unclipped = parts if new and not any(each.is_clipped(parts) for each in new) else frozenset()

    def never_applied(self, optimizer: Hashable, parts: Parts) -> Iterator[Slip]:
        """Each backward that ran again after its gradients for these parts were cleared, and never served them."""
        for place, runs in self._runs.items():
            clears = [loss.clear for loss in runs[0].losses if not loss.parts.isdisjoint(parts)]
            if len(runs) > 1 and clears and self._applied[place].isdisjoint(parts):
                story = [
                    (runs[0].backward, "computes gradients"),
                    (clears[0], "its gradients are cleared here, unused"),
                ]
                yield Slip(mistakes.NO_STEP, runs[1].backward, runs[1].backward, story, optimizer)

    def _judge_empty(self, step: Act, optimizer: Hashable, old: list[Gradient], lost: list[Loss]) -> None:
        state, last = self._optimizers[optimizer], self._gradients.last
        if old:
            story = [(old[-1].steps[optimizer], "applies them first")]
            self.slips.append(Slip(mistakes.STEPPED_TWICE, step, step, story, optimizer))
        elif lost and lost[-1].gradient is last:
            story = [(last.backward, "computes gradients")]
            self.slips.append(Slip(mistakes.WIPED, lost[-1].clear, step, story, optimizer))
        elif not _were_its_own(lost) and state.last_step is not None and state.last_step.place == step.place:
            has_run = last is not state.last_backward
            story = [(last.backward, "reaches only other parameters")] if last and has_run else []
            mistake = mistakes.UNREACHED if has_run else mistakes.NO_BACKWARD
            self.slips.append(Slip(mistake, step, step, story, optimizer, lambda: not state.was_served))

    def _judge_old(
        self, step: Act, optimizer: Hashable, parts: Parts, new: list[Gradient], old: list[Gradient]
    ) -> None:
        state, own = self._optimizers[optimizer], new[-1]
        under = [each for each in old if any(each.parts & parts & other.parts for other in new)]
        if under:
            first = under[-1].steps[optimizer]
            # One stale batch, where a loop that clears last follows one that clears first, is not worth a word.
            if first.place == step.place or step.place in state.piled or not self._has_cleared:
                story = [(first, "applies the gradients")]
                blamed = next((each for each in new if not each.is_foreign), own)
                self.slips.append(Slip(mistakes.PILED, blamed.backward, step, story, optimizer))
            state.piled.add(step.place)
            return
        state.piled.discard(step.place)
        for stray in new:
            if stray.is_foreign and stray.backward.place != own.backward.place:
                story = [(stray.backward, "also fills these gradients")]
                # A shared trunk collects from losses that each serve a head's optimizer too.
                self.slips.append(
                    Slip(mistakes.MIXED, own.backward, step, story, optimizer, lambda: len(own.steps) < 2)
                )

    def _judge_lost(self, step: Act, optimizer: Hashable, new: list[Gradient], lost: list[Loss]) -> None:
        for loss in lost:
            gradient = loss.gradient
            story = [(gradient.backward, "computes gradients")]
            if gradient.backward.place in places_of(new):
                # A loop that does add up its windows may drop what is left at the end of an epoch.
                summed = self._optimizers[optimizer].summed if self._clears[loss.clear.place] < 2 else set()
                holds = partial(_is_lost_from_its_window, gradient, summed)
                self.slips.append(Slip(mistakes.WINDOW_WIPED, loss.clear, step, story, optimizer, holds))
            elif self._optimizers[optimizer].last_step is not None:  # Before the first, it may warm the kernels up.
                holds = partial(_is_of_no_use, gradient)
                self.slips.append(Slip(mistakes.FIRST_LOST, loss.clear, step, story, optimizer, holds))

    def _judge_clips(self, step: Act, optimizer: Hashable, parts: Parts, new: list[Gradient]) -> None:
        for gradient, later in zip(new, new[1:]):
            if gradient.backward.place == later.backward.place and not gradient.steps:
                for clip, clipped in gradient.clips[:1]:
                    if clip.time < later.backward.time and not parts.isdisjoint(clipped):
                        story = [(later.backward, "adds to what was clipped")]
                        self.slips.append(Slip(mistakes.WINDOW_CLIPPED, clip, step, story, optimizer))
        if not any(each.is_clipped(parts) for each in new):
            for clip, clipped in self._idle_clips.values():
                if not parts.isdisjoint(clipped):
                    self._idle_clip(mistakes.EARLY_CLIP, clip, step, optimizer)

    def _idle_clip(self, mistake: mistakes.Mistake, clip: Act, step: Act, optimizer: Hashable) -> None:
        if all(slip.blamed is not clip for slip in self.slips):
            story = [(step, "applies the gradients unclipped")]
            shows_at = clip if mistake is mistakes.LATE_CLIP else step
            self.slips.append(
                Slip(mistake, clip, shows_at, story, optimizer, lambda: clip.place not in self._useful_clips)
            )

    def _judge_schedules(self, step: Act, optimizer: Hashable, new: list[Gradient]) -> None:
        state = self._optimizers[optimizer]
        places = places_of(new)
        # The gradient that it followed was then added to by the same backward, so it came in mid-window.
        inside = [
            act
            for index, each in enumerate(new)
            for act in each.schedules
            if act in state.waiting_schedules and each.backward.place in places[index + 1 :]
        ]
        for act in inside[:1]:
            story = [(step, "the optimizer steps only here")]
            self.slips.append(Slip(mistakes.WINDOW_SCHEDULED, act, act, story, optimizer))
        for act in state.waiting_schedules[:1] if state.last_step is None and not inside else ():
            story = [(step, "the optimizer's first step comes only here")]
            self.slips.append(Slip(mistakes.EARLY_SCHEDULE, act, act, story, optimizer))


def _is_lost_from_its_window(gradient: Gradient, summed: set[Hashable]) -> bool:
    return not (gradient.is_foreign or gradient.is_read or gradient.backward.place in summed)


def _is_of_no_use(gradient: Gradient) -> bool:
    return not (gradient.steps or gradient.is_read)


def _were_its_own(lost: list[Loss]) -> bool:
    """What another optimizer has applied, as a generator's does, only passed through these parts."""
    return not all(each.gradient.steps for each in lost)
