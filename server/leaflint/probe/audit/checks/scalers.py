"""Follows a `GradScaler`: which losses it has scaled, when it unscales, and which steps it leaves out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor

from ...order.mistakes import Act
from ...record import hooks
from ...record.journal import journal
from ...record.nodes import Walk
from ...record.wrapping import Call
from ...sites import Site, capture
from ..parameters import Pass, tensors_of
from .base import Check, Step

if TYPE_CHECKING:
    from ..session import Session

_SCALER = "any scaler"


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
        self._steps_before = 0

    def scaled(self, call: Call) -> None:
        if _is_plain(call.args[0]):
            self._scalings = [*self._scalings[-7:], (journal.serial, call.args[0].get_scale())]
            self.session.order.machine.scaling.scale(_SCALER)

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        last = self.session.last_pass
        for serial, scale in self._scalings:
            # The scaled loss may be worked on further, or be used for a second backward.
            if last is None or serial > last.serial or any(root.serial == serial for root in begun.roots):
                begun.scale = scale

    def scale_of(self, done: Pass) -> float | None:
        """For the machine, to which 1 is a loss that should have been scaled and was not."""
        if done.scale is None:
            return 1 if self._scalings else None
        return None if done.scale == 1 else done.scale

    def unscaled(self, call: Call) -> None:
        if _is_plain(call.args[0]):
            self._unscale(call.argument(1, "optimizer"), capture(call.caller))

    def _unscale(self, torch_optimizer: Any, site: Site) -> None:
        parameters, order = {self.roster.of(tensor) for tensor in tensors_of(torch_optimizer)}, self.session.order
        order.machine.forget({one for one in parameters if not one.pending and one.spent_at is None})
        order.machine.scaling.may_update(_SCALER)  # torch itself refuses calls that come out of turn.
        order.machine.scaling.unscale(Act(site, None), _SCALER, self.session.optimizer_of(torch_optimizer), parameters)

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
            self._unscale(torch_optimizer, capture(call.caller))

    def after_scaler_step(self, call: Call) -> None:
        self.is_stepping = False
        has_stepped = sum(optimizer.steps for optimizer in self.session.optimizers.values()) > self._steps_before
        has_stepped, self.has_overflowed = has_stepped and not self.has_overflowed, False
        self.skipped = 0 if has_stepped else self.skipped + 1
        if not has_stepped:
            self.session.step_skipped(call.argument(1, "optimizer"))
            self.session.order.machine.scaling.skip(self.session.optimizer_of(call.argument(1, "optimizer")))

    def before_step(self, step: Step) -> None:
        self.has_overflowed = self.is_stepping and not all(done.is_finite for done in step.passes)

    def gap(self) -> None:
        self._scalings = []


def _is_plain(scaler: Any) -> bool:
    """A subclass can scale and unscale out of sight."""
    kind, base = type(scaler), hooks.grad_scaler()
    return bool(kind.scale is base.scale and kind.unscale_ is base.unscale_ and scaler.is_enabled())
