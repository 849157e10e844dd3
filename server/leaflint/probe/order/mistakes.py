"""The ways to get the order of a step wrong, and the words for each."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any


@dataclass(frozen=True)
class Mistake:
    code: str
    variant: str
    message: str
    """`{}` stands for the optimizer."""
    label: str
    """For the line to change."""
    outcome: str
    """What happens where the damage shows."""
    advice: str
    raises: str = ""
    """PyTorch's words, if it refuses."""
    is_slight: bool = False
    """It changes training too little to deserve a warning."""
    may_be_meant_once: bool = False
    """A warm-up or the end of an epoch looks the same, so a real run must show it in two steps in a row."""
    blames_an_extra: bool = False
    """The blamed call is one that a step can do without, so it is a mistake even in a branch of its own."""


@dataclass(eq=False)
class Act:
    """One call, as the machine's source saw it."""

    place: Any
    """The same each time that one call in the code runs."""
    origin: Any
    """Whatever the source needs to point at it."""
    time: int = field(default_factory=count().__next__)


@dataclass(eq=False)
class Slip:
    """One occurrence of a mistake."""

    mistake: Mistake
    blamed: Act
    shows_at: Act
    story: list[tuple[Act, str]]
    optimizer: Hashable = None
    holds: Callable[[], bool] = lambda: True
    """Later calls can still show that it was none."""

    @property
    def acts(self) -> list[Act]:
        return [self.blamed, self.shows_at, *(act for act, _ in self.story)]


WIPED = Mistake(
    "step-order",
    "wiped",
    "the gradients are cleared between backward and `step()`, so the step changes nothing",
    "cleared here",
    "has no gradients to apply",
    "clear the gradients, then call backward, then step",
)
WINDOW_WIPED = Mistake(
    "step-order",
    "accumulation",
    "the gradients are cleared while they are being accumulated, so only the last backward counts towards a step",
    "cleared here",
    "applies only the last",
    "clear the gradients only right after a step, and through the optimizer",
    may_be_meant_once=True,
)
FIRST_LOST = Mistake(
    "step-order",
    "first-lost",
    "the gradients of this step's first backward are cleared before anything uses them",
    "cleared here",
    "applies only the later ones",
    "clear the gradients once, before the first backward of a step",
    may_be_meant_once=True,
)
STEPPED_TWICE = Mistake(
    "step-order",
    "repeat",
    "the optimizer applies the same gradients twice",
    "no backward has run since the last step",
    "",
    "step once for each backward",
)
NO_BACKWARD = Mistake(
    "step-order",
    "no-backward",
    "no backward runs before this `step()`, so it changes nothing",
    "has no gradients to apply",
    "",
    "call `backward()` on the loss before the step",
)
UNREACHED = Mistake(
    "step-order",
    "unreached",
    "no backward reaches the parameters of {}, so its steps change nothing",
    "has no gradients to apply",
    "",
    "compute the loss with the module that the optimizer was given, or give it the module that the loss uses",
)
NO_STEP = Mistake(
    "step-order",
    "no-step",
    "{} never steps, so its parameters never change",
    "these gradients are never applied",
    "",
    "call `step()` after backward",
)
NO_STEP_HERE = replace(NO_STEP, message="{} does not step in this loop, so its parameters do not change")

LATE_CLIP = Mistake(
    "step-order",
    "late-clip",
    "the gradients are clipped after `step()`, so the update is not clipped",
    "has no effect on the update",
    "",
    "clip between backward and `step()`",
    blames_an_extra=True,
)
EARLY_CLIP = replace(
    LATE_CLIP, variant="early-clip", message="the gradients are clipped before backward, so the update is not clipped"
)
STRAY_CLIP = replace(
    EARLY_CLIP,
    message="clipping finds no gradient, so the update is not clipped",
    advice="give it the parameters that the optimizer trains, in a list if they are used twice",
)
WINDOW_CLIPPED = Mistake(
    "step-order",
    "every-batch",
    "the gradients are clipped while they are still being accumulated, so earlier micro-batches count for less",
    "clips a sum that is not yet complete",
    "applies a sum whose parts were scaled unequally",
    "clip once, right before `step()`",
    may_be_meant_once=True,
    blames_an_extra=True,
)
SCALED_CLIP = Mistake(
    "step-order",
    "scaled-clip",
    "the gradients are clipped while they are still scaled, so the update is far too small",
    "compares scaled gradients with its limit",
    "divides the clipped gradients by the scale",
    "call the scaler's `unscale_(optimizer)` before clipping",
    blames_an_extra=True,
)

PILED = Mistake(
    "missing-zero-grad",
    "piled",
    "the gradients are not cleared between steps, so each step applies the earlier ones again",
    "adds to the old gradients",
    "applies the sum of old and new",
    "call `zero_grad()` once for each step, before the backward",
)
MIXED = Mistake(
    "missing-zero-grad",
    "mixed",
    "these gradients are added to ones that another optimizer's backward left behind",
    "adds to the old gradients",
    "applies both",
    "clear each optimizer's gradients just before its own backward",
    may_be_meant_once=True,
)

NO_UPDATE = Mistake(
    "scaler-misuse",
    "step-step",
    "the scaler steps again with no `update()` in between",
    "",
    "",
    "call `update()` once after the steps of each iteration",
    raises="step() has already been called since the last update()",
)
UNSCALED_LATE = Mistake(
    "scaler-misuse",
    "step-unscale_",
    "the gradients are unscaled after the step, with no `update()` in between",
    "",
    "",
    "keep the order `unscale_`, clip, `step`, `update`",
    raises="unscale_() is being called after step()",
    blames_an_extra=True,
)
UNSCALED_TWICE = Mistake(
    "scaler-misuse",
    "unscale_-unscale_",
    "the gradients are unscaled twice, with no `update()` in between",
    "",
    "",
    "unscale once for each step, when all its gradients are there, and call `update()` after the step",
    raises="unscale_() has already been called on this optimizer since the last update()",
    blames_an_extra=True,
)
IDLE_UPDATE = Mistake(
    "scaler-misuse",
    "idle-update",
    "`update()` runs although the scaler has not stepped",
    "",
    "",
    "step with the scaler's `step(optimizer)`, and call `update()` only where you step",
    raises="No inf checks were recorded prior to update",
)
NOT_SCALED = Mistake(
    "scaler-misuse",
    "not-scaled",
    "the scaler steps with the gradients of a loss that it has not scaled",
    "this loss is not scaled",
    "divides them by the scale all the same",
    "call `backward()` on the scaler's `scale(loss)`",
)
NOTHING_SCALED = replace(NOT_SCALED, outcome="", raises="Attempted step but _scale is None")
UNSCALED_EARLY = Mistake(
    "scaler-misuse",
    "unscaled-early",
    "scaled gradients are added to ones that were already unscaled",
    "unscales a sum that is not yet complete",
    "applies the later ones still scaled",
    "call `unscale_` once, after the last backward of a step",
    blames_an_extra=True,
)
BYPASSED = Mistake(
    "scaler-misuse",
    "bypassed",
    "the optimizer steps with gradients that are still scaled",
    "does not go through the scaler",
    "",
    "call the scaler's `step(optimizer)`, and then its `update()`",
)

EARLY_SCHEDULE = Mistake(
    "scheduler-order",
    "early",
    "the scheduler steps before the optimizer has, so the first learning rate is skipped",
    "",
    'warns "Detected call of `lr_scheduler.step()` before `optimizer.step()`"',
    "step the scheduler after the optimizer",
    is_slight=True,
    blames_an_extra=True,
)
WINDOW_SCHEDULED = Mistake(
    "scheduler-order",
    "every-batch",
    "the scheduler steps with every micro-batch, and so runs ahead of its optimizer",
    "also runs when the optimizer does not step",
    "",
    "step the scheduler under the same condition as the optimizer, unless its schedule counts micro-batches",
    may_be_meant_once=True,
    blames_an_extra=True,
)
