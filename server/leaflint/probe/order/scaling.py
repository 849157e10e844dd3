"""The part of the machine that follows a `GradScaler`: scale, unscale, step, update."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from . import mistakes
from .gradients import Gradient, Gradients, Parts
from .mistakes import Act, Slip

FIRST_SCALE = 65536.0
_LARGEST_PLAIN_LIMIT, _PLAIN_SHARE_OF_SCALE = 100, 1 / 16
"""A larger limit for clipping may allow for the scale."""
_SCALES = "multiplies the gradients by the scale, 65,536 at first"
# By whether the scaler has stepped already, and whether it steps now.
_REPEATS = {
    (True, True): mistakes.NO_UPDATE,
    (True, False): mistakes.UNSCALED_LATE,
    (False, False): mistakes.UNSCALED_TWICE,
}


@dataclass(eq=False)
class _Scaler:
    has_scaled: bool = False
    is_known: bool = False
    """All its calls since the last update were seen."""
    is_hidden: bool = False
    """Unseen code has had it since it last scaled or updated."""
    calls: dict[Hashable, tuple[Act, bool]] = field(default_factory=dict)
    """For each optimizer, the last call since the update, and whether that was a step."""


class Scaling:
    def __init__(self, gradients: Gradients, slips: list[Slip]) -> None:
        self._gradients, self._slips = gradients, slips
        self._scalers: defaultdict[Hashable, _Scaler] = defaultdict(_Scaler)
        self._unscaled: dict[Hashable, tuple[Act, Parts, list[Gradient]]] = {}
        """For each optimizer that is yet to step: the call, its parts, and the gradients that it divided."""
        self._clips: list[tuple[Act, Parts, Gradient | None]] = []
        """Of gradients that may still have been scaled."""
        self._direct_steps: list[Act] = []

    def scale(self, scaler: Hashable) -> None:
        state = self._scalers[scaler]
        state.is_known |= not (state.has_scaled or state.is_hidden)
        state.has_scaled, state.is_hidden = True, False

    def hide(self, scaler: Hashable) -> None:
        """Unseen code may call it, or the program looks at its scale and may allow for that."""
        self._scalers[scaler] = _Scaler(has_scaled=True, is_hidden=True)
        self._clips = []
        self.allow_for_the_scale()

    def allow_for_the_scale(self) -> None:
        """The gradients that are there may have been divided by hand."""
        for gradient in self._gradients.present:
            gradient.scale = gradient.scale if gradient.scale == 1 else None

    def may_update(self, scaler: Hashable) -> None:
        """Unseen code may end its round."""
        self._scalers[scaler].is_known, self._scalers[scaler].calls = False, {}

    def clip(self, act: Act, parts: Parts, limit: float | None) -> None:
        if any(not parts.isdisjoint(unscaled) for _, unscaled, _ in self._unscaled.values()):
            return
        waiting = self._gradients.waiting_in(parts)
        scaled = next((each for each in reversed(waiting) if each.is_scaled), None)
        largest = min(_LARGEST_PLAIN_LIMIT, ((scaled and scaled.scale) or FIRST_SCALE) * _PLAIN_SHARE_OF_SCALE)
        if (scaled or not self._gradients.last) and (limit or 0) <= largest:
            self._clips = [*self._clips[-7:], (act, parts, scaled)]

    def unscale(self, act: Act, scaler: Hashable, optimizer: Hashable, parts: Parts, steps: bool = False) -> None:
        """The scaler's `unscale_`, or its `step`, which unscales unless that is done."""
        state = self._scalers[scaler]
        before, state.calls[optimizer] = state.calls.get(optimizer), (act, steps)
        if before is not None and (before[1], steps) in _REPEATS:
            story = [(before[0], f"`{'step' if before[1] else 'unscale_'}` is called here")]
            self._slips.append(Slip(_REPEATS[before[1], steps], act, act, story, optimizer))
        if before is not None and not before[1]:
            return
        waiting = self._gradients.waiting_in(parts)
        self._unscaled[optimizer] = act, parts, waiting
        for clip, clipped, scaled in self._clips if not state.is_hidden else ():
            if not parts.isdisjoint(clipped):
                story = [(scaled.backward, _SCALES)] if scaled else []
                self._slips.append(Slip(mistakes.SCALED_CLIP, clip, act, story, optimizer))
        self._clips = [each for each in self._clips if parts.isdisjoint(each[1])]
        plain = [each for each in waiting if each.scale == 1 and not each.steps]
        if plain and not state.is_hidden:
            mistake = mistakes.NOT_SCALED if state.has_scaled else mistakes.NOTHING_SCALED
            self._slips.append(Slip(mistake, plain[-1].backward, act, [], optimizer))

    def optimizer_steps(self, act: Act, optimizer: Hashable, parts: Parts, new: list[Gradient]) -> None:
        unscaling, _, divided = self._unscaled.pop(optimizer, (None, None, []))
        scaled = [each for each in new if each.is_scaled and each not in divided and each.unapplied & parts]
        if unscaling is None:
            self._direct_steps = [*self._direct_steps[-3:], act]
            if scaled and not scaled[0].is_read:
                self._slips.append(Slip(mistakes.BYPASSED, act, act, [(scaled[0].backward, _SCALES)], optimizer))
        elif scaled:
            story = [(scaled[0].backward, "adds scaled gradients after that")]
            self._slips.append(Slip(mistakes.UNSCALED_EARLY, unscaling, act, story, optimizer))

    def skip(self, optimizer: Hashable) -> None:
        """The scaler leaves a step out, after an overflow."""
        _, parts, _ = self._unscaled.pop(optimizer, (None, frozenset(), None))
        self._gradients.remove(parts, None)

    def update(self, act: Act, scaler: Hashable) -> None:
        state = self._scalers[scaler]
        if state.is_known and not state.calls:
            story = [(step, "steps without the scaler") for step in self._direct_steps]
            self._slips.append(Slip(mistakes.IDLE_UPDATE, act, act, story))
        self._scalers[scaler] = _Scaler(state.has_scaled, is_known=True)
        self._direct_steps = []
