"""A parameter that gets gradients at every step and still never changes, and a frozen one that does."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ....explain.story import Story, Weight
from ... import values
from ...findings import When, story
from ...parameters import OptimizerNote, ParameterNote
from ..base import Check, Step

if TYPE_CHECKING:
    from ...session import Session

_LOOK = 2
"""How many updates a parameter has had before it is judged."""


class Idle(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._rates: dict[ParameterNote, float] = {}
        """The learning rate of each suspect, when it first came under suspicion."""

    def after_step(self, step: Step) -> None:
        if self.session.scalers.has_overflowed:
            return
        for parameter, tensor in step.served:
            group = step.groups[id(tensor)]
            rate = group.get("lr")
            if parameter.has_changed or parameter.is_explained or not isinstance(rate, (int, float)):
                continue
            if rate > self._rates.setdefault(parameter, rate):
                parameter.is_explained = True  # It is warming up.
            elif parameter.updates == _LOOK and (rate == 0 or parameter.was_nonzero):
                self._suspect_still(parameter, tensor, group, step)
        self._judge_frozen(step)

    def unaudited_step(self, torch_optimizer: Any, optimizer: OptimizerNote) -> None:
        if self._rates and any(rate == 0 for rate in self._rates.values()):
            for group in torch_optimizer.param_groups:
                for tensor in group["params"] if isinstance(group.get("lr"), float) and group["lr"] > 0 else ():
                    if self._rates.pop(parameter := self.roster.of(tensor), None) is not None:
                        parameter.is_explained = True

    def gap(self) -> None:
        self._rates = {one: rate for one, rate in self._rates.items() if not one.has_changed and not one.is_explained}

    def _suspect_still(self, parameter: ParameterNote, tensor: Tensor, group: dict[str, Any], step: Step) -> None:
        optimizer, rate = step.optimizer, group["lr"]
        when, code, blame = When.STOPPED, "unoptimized-parameter", optimizer.site
        advice = "Give it a learning rate that moves it, in a type that can hold the change, or else freeze it."
        if rate == 0:
            reason = "its learning rate is 0"
            # One that was set to 0 later is a warm-up, which may last an epoch.
            index = next(index for index, one in enumerate(step.torch_optimizer.param_groups) if one is group)
            when = When.STOPPED if optimizer.first_rates[index : index + 1] == [0] else When.FINISHED
            if when is When.FINISHED and "initial_lr" in group:
                code, blame = "scheduler-order", self.session.schedulers.made_at(optimizer) or blame
        elif tensor.element_size() == 2 and step.is_by_torch:
            return  # `rounding.py` looks at single values.
        elif any(one.has_changed for one, _ in step.pairs) or self.session.counts["changed"]:
            return
        elif _rounds_away(parameter, tensor, group):
            reason = f"at a learning rate of {rate:g}, its updates are too small for {tensor.dtype}"
            when = When.FINISHED if rate < group.get("initial_lr", 0) else when
        else:
            reason = "it has a gradient and a learning rate, and the cause is not known"
            advice = "Look at what the optimizer's `step()` does with it, and for code that puts the old values back."
            when = When.STOPPED if step.is_by_torch else When.FINISHED  # Another may gather several steps into one.

        def build() -> Story:
            made = story(code, f"{{}} never changes: {reason}", blame)
            made.add_site(optimizer.site, "the optimizer is made here")
            made.add_site(step.site, "it steps here, to no effect", Weight.DETAIL)
            made.advice = advice
            return made

        suspicion = self.findings.suspect(("still", optimizer, reason), build, when)
        suspicion.add(parameter, step.models.lineage(tensor))
        suspicion.concerns = lambda one: not one.has_changed and not one.is_explained

    def _judge_frozen(self, step: Step) -> None:
        """An optimizer goes by `.grad`, not by the flag, and its momentum and decay work on a gradient of zeros."""
        for parameter, tensor in step.pairs:
            flagged = parameter.trace.flagged
            if flagged is None or tensor.requires_grad or parameter.is_fresh or tensor.grad is None:
                continue
            if parameter.has_moved(tensor) and parameter.missed > 1:
                made = story(
                    "bad-freeze", "{} is frozen, and its optimizer goes on changing it", flagged.operation.site
                )
                made.add_site(flagged.operation.site, "it is frozen here, but keeps its `.grad`")
                made.add_site(step.site, "this step changes it")
                made.advice = "Set its `.grad` to None when you freeze it."
                key = ("moving", flagged.operation.site)
                self.findings.suspect(key, made, When.SOON).add(parameter, step.models.lineage(tensor))


def _rounds_away(parameter: ParameterNote, tensor: Tensor, group: dict[str, Any]) -> bool:
    """An optimizer with an `eps` divides by the size of the gradient, or by that `eps` if it is larger."""
    size, epsilon = parameter.norm or 0, group.get("eps")
    if isinstance(epsilon, float) and epsilon > 0:
        size = min(math.sqrt(tensor.numel()), size / epsilon)
    return bool(group["lr"] * size < torch.finfo(tensor.dtype).eps * (values.norms([tensor])[0] or 0))
