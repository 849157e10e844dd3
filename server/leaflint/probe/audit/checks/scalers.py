"""The protocol of a `GradScaler`: scale, backward, unscale, clip, step."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ...explain.story import Story
from ...record import hooks
from ...record.journal import journal
from ...record.nodes import Walk
from ...record.wrapping import Call
from ...sites import Site, capture
from ..findings import When, story
from ..parameters import ParameterNote, Pass, tensors_of
from .base import Check, Step

if TYPE_CHECKING:
    from ..session import Session


class Scalers(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.is_stepping = False
        self.has_overflowed = False
        """Whether a fused optimizer is stepping only to leave the step out."""
        self.skipped = 0
        """How many steps in a row a scaler has left out."""
        self._scalings: list[tuple[int, float]] = []
        """The serial of each recent scaled loss, with the factor."""
        self._unscaled: dict[ParameterNote, Site] = {}
        self._steps_before = 0

    def scaled(self, call: Call) -> None:
        if _is_plain(call.args[0]):
            self._scalings = [*self._scalings[-7:], (journal.serial, call.args[0].get_scale())]

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        last = self.session.last_pass
        for serial, scale in self._scalings:
            # The scaled loss may be worked on further, or be used for a second backward.
            if last is None or serial > last.serial or any(root.serial == serial for root in begun.roots):
                begun.scale = scale

    def after_pass(self, done: Pass, gradients: list[Tensor]) -> None:
        for parameter in done.filled if self._unscaled else ():
            site = self._unscaled.pop(parameter, None)
            if site is not None and len(parameter.pending) > 1 and done.scale is not None:
                made = story("scaler-misuse", "scaled gradients are added to ones that were already unscaled", site)
                made.add_site(site, "the gradients are unscaled here")
                made.add_site(done.site, "this backward then adds scaled ones")
                made.advice = "Call `unscale_` once, after the last backward of an accumulation."
                self.findings.suspect(("unscaled early", site), made, When.SOON)

    def unscaled(self, call: Call) -> None:
        if _is_plain(call.args[0]):
            self._judge_unscaling(call.argument(1, "optimizer"), capture(call.caller))

    def _judge_unscaling(self, torch_optimizer: Any, site: Site) -> None:
        parameters = [self.roster.of(tensor) for tensor in tensors_of(torch_optimizer)]
        self._unscaled.update(dict.fromkeys(parameters, site))
        # A loss that came without the scaler's knowledge, in a library's own way, is no ground for a finding.
        plain = next((done for parameter in parameters for done in parameter.pending if done.scale is None), None)
        if plain is not None and self._scalings and self.session.is_whole:
            made = story(
                "scaler-misuse", "a loss that was not scaled has its gradients unscaled to almost nothing", plain.site
            )
            made.add_site(plain.site, "this backward starts from a loss that was not scaled")
            made.add_site(site, "the scaler divides its gradients by the scale here")
            made.advice = "Call backward on `scaler.scale(loss)` for every loss."
            self.findings.suspect(("not scaled", plain.site), made, When.SOON)

    def clipped(self, site: Site, limit: float, parameters: list[ParameterNote]) -> None:
        scaled = self._still_scaled(parameters)
        # A limit near the scale has been multiplied by it.
        if scaled is not None and limit < (scaled.scale or 0) / 16:
            made = story(
                "step-order", f"gradients are clipped while they are {scaled.scale:,.0f} times too large", site
            )
            made.add_site(scaled.site, "this backward starts from a scaled loss")
            made.add_site(site, "they are clipped here, and later divided by the scale")
            made.advice = "Call `scaler.unscale_(optimizer)` before clipping."
            self.findings.suspect(("scaled clip", site), made, When.SOON)

    def _still_scaled(self, parameters: list[ParameterNote]) -> Pass | None:
        passes = (done for parameter in parameters if parameter not in self._unscaled for done in parameter.pending)
        return next((done for done in passes if done.scale not in (None, 1.0) and not done.is_read), None)

    def before_scaler_step(self, call: Call) -> None:
        self.is_stepping = True
        torch_optimizer = call.argument(1, "optimizer")
        self._steps_before = sum(optimizer.steps for optimizer in self.session.optimizers.values())
        # A fused optimizer unscales by itself.
        if (
            self.session.is_watching
            and _is_plain(call.args[0])
            and getattr(torch_optimizer, "_step_supports_amp_scaling", False)
        ):
            self._judge_unscaling(torch_optimizer, capture(call.caller))

    def after_scaler_step(self, call: Call) -> None:
        self.is_stepping = False
        has_stepped = sum(optimizer.steps for optimizer in self.session.optimizers.values()) > self._steps_before
        has_stepped, self.has_overflowed = has_stepped and not self.has_overflowed, False
        self.skipped = 0 if has_stepped else self.skipped + 1
        if not has_stepped:
            self.session.step_skipped(call.argument(1, "optimizer"))

    def before_step(self, step: Step) -> None:
        self.has_overflowed = self.is_stepping and not all(done.is_finite for done in step.passes)
        scaled = None if self.is_stepping else self._still_scaled([parameter for parameter, _ in step.pairs])
        if scaled is not None:
            self.findings.suspect(("direct", step.site), partial(_stepped_directly, scaled, step), When.SOON)

    def after_step(self, step: Step) -> None:
        for parameter, _ in step.pairs if self._unscaled else ():
            self._unscaled.pop(parameter, None)

    def gap(self) -> None:
        self._scalings, self._unscaled = [], {}


def _is_plain(scaler: Any) -> bool:
    """A subclass can scale and unscale out of sight."""
    kind, base = type(scaler), hooks.grad_scaler()
    return bool(kind.scale is base.scale and kind.unscale_ is base.unscale_ and scaler.is_enabled())


def _stepped_directly(scaled: Pass, step: Step) -> Story:
    made = story(
        "scaler-misuse", f"the optimizer applies gradients that are {scaled.scale:,.0f} times too large", step.site
    )
    made.add_site(scaled.site, "this backward starts from a scaled loss")
    made.add_site(step.site, "the optimizer steps here, without the scaler")
    made.advice = "Call `scaler.step(optimizer)` and then `scaler.update()`."
    return made
