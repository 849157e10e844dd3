"""Notes which parts of a job the run came to, so that silence on the others is not taken for a pass."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from ...record.journal import Operation, journal
from ..findings import When
from ..models import resting_modules
from ..parameters import Pass
from .base import Check, NotChecked, Step

if TYPE_CHECKING:
    from ..session import Session

_LAYERS = frozenset({"linear", "embedding", "conv1d", "conv2d", "conv3d", "matmul", "__matmul__", "addmm"})
_STEPS_TO_COMPARE = 3


class Chances(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._has_evaluated = self._has_scaled = self._has_schedule = self._has_finished = False

    def operations(self, recent: list[Operation]) -> None:
        """An evaluation runs trained layers with grad off, or puts them into evaluation mode."""
        if self._has_evaluated:
            return
        unrecorded = (one for one in recent if one.grad_off is not None and one.name in _LAYERS)
        resting = (journal.trace(one) for module, _ in resting_modules() for one in module.parameters())
        traces = [*(use.trace for one in unrecorded for use in one.inputs), *filter(None, resting)]
        self._has_evaluated = any(known.updates for known in map(self.roster.known, traces) if known)

    def after_pass(self, done: Pass, gradients: list[Tensor]) -> None:
        self._has_scaled |= done.scale is not None

    def before_step(self, step: Step) -> None:
        self._has_schedule |= any("initial_lr" in group for group in step.torch_optimizer.param_groups)

    def conclude(self, reached: When) -> None:
        self._has_finished = reached is When.FINISHED

    def not_checked(self) -> list[NotChecked]:
        steps = self.session.audited_steps
        gaps = [
            (bool(self.session.unseen.steps), ("step-order", "missing-zero-grad"), self.session.unseen.reason),
            (not self._has_evaluated, ("wrong-mode", "eval-graph"), "no evaluation ran"),
            (not self._has_scaled, ("scaler-misuse",), "no loss was scaled"),
            (
                self._has_schedule and not self._has_finished,
                ("scheduler-order",),
                "the schedule was cut short",
            ),
            (steps < 2, ("missing-zero-grad",), "fewer than 2 steps were audited"),
            (steps < _STEPS_TO_COMPARE, ("graph-leak",), f"fewer than {_STEPS_TO_COMPARE} steps were audited"),
        ]
        return [NotChecked(code, reason) for is_gap, codes, reason in gaps if is_gap for code in codes]
