"""Updates that a type of 16 bits cannot hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ....explain.story import Story, Weight
from ... import values
from ...findings import When, hint, story
from ...parameters import OptimizerNote, ParameterNote
from ..base import Check, NotChecked, Step

if TYPE_CHECKING:
    from ...session import Session

CODE = "unoptimized-parameter"
_SAMPLE, _STEPS = 1024, 3
"""So many values of each parameter are followed, over so many steps at a steady rate."""
_FAULT_BELOW, _HINT_BELOW = 0.25, 0.5
"""Shares of the values that moved, among those that had a gradient."""
_ADVICE = "Keep the weights that train in float32, and compute in 16 bits under `autocast`."


class Sample:
    def __init__(self, start: Tensor, rate: float) -> None:
        self.start, self.rate, self.steps = start.clone(), rate, 0
        self.had_gradient = torch.zeros_like(start, dtype=torch.bool)


def _first_values(tensor: Tensor | None) -> Tensor | None:
    plain = None if tensor is None or tensor.is_sparse else values.floats(tensor)
    while plain is not None and plain.dim() > 1 and plain[0].numel() >= _SAMPLE:
        plain = plain[0]  # Flattening all of it could copy it.
    return None if plain is None else (plain[:_SAMPLE] if plain.dim() else plain).flatten()[:_SAMPLE]


class Rounding(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._samples: dict[ParameterNote, Sample] = {}
        self._judged: set[ParameterNote] = set()
        self._warming: set[OptimizerNote] = set()

    def _followed(self, step: Step) -> list[tuple[ParameterNote, Tensor, dict[str, Any]]]:
        """Another optimizer may keep what is rounded away, or round at random."""
        if not step.is_by_torch or self.session.scalers.has_overflowed:
            return []
        narrow = [
            (one, tensor) for one, tensor in step.served if tensor.element_size() == 2 and one not in self._judged
        ]
        return [(one, tensor, step.groups[id(tensor)]) for one, tensor in narrow if not one.is_explained]

    def before_step(self, step: Step) -> None:
        for parameter, tensor, group in self._followed(step):
            rate, start, gradient = group.get("lr"), _first_values(tensor), _first_values(tensor.grad)
            if not isinstance(rate, float) or start is None or gradient is None:
                continue
            sample = self._samples.get(parameter)
            if sample is None or rate > sample.rate:
                sample = self._samples[parameter] = Sample(start, rate)
            sample.had_gradient |= gradient != 0
            if rate > 0 and (sample.steps or 2 * rate > group.get("initial_lr", 0)):
                sample.steps += 1
                self._warming.discard(step.optimizer)
            else:
                self._warming.add(step.optimizer)

    def after_step(self, step: Step) -> None:
        followed = [(one, tensor, group) for one, tensor, group in self._followed(step) if one in self._samples]
        for parameter, tensor, group in followed:
            if not parameter.updates and tensor.dtype is torch.float16:
                self._judge_epsilon(parameter, tensor, group, step)
        ripe = [(one, tensor) for one, tensor, _ in followed if self._samples[one].steps == _STEPS]
        if ripe:
            self._judge(ripe, step)

    def not_checked(self) -> list[NotChecked]:
        return [NotChecked(CODE, "weights of 16 bits were only seen while the rate warmed up")] if self._warming else []

    def _judge(self, ripe: list[tuple[ParameterNote, Tensor]], step: Step) -> None:
        samples = [self._samples.pop(parameter) for parameter, _ in ripe]
        self._judged.update(parameter for parameter, _ in ripe)
        due = values.read([sample.had_gradient.sum() for sample in samples])
        changes = [(_first_values(tensor) != one.start) & one.had_gradient for (_, tensor), one in zip(ripe, samples)]
        moved = values.read([change.sum() for change in changes])
        share = sum(moved) / sum(due) if any(due) else 1
        stuck = [pair for pair, count in zip(ripe, due) if count and not pair[0].has_changed]
        rate, dtype = max(sample.rate for sample in samples), ripe[0][1].dtype
        reason = f"at a learning rate of {rate:g}, the updates are too small for {dtype}"
        if share < _FAULT_BELOW or (share < _HINT_BELOW and not stuck):
            headline = f"{1 - share:.0%} of the weights of {{}} did not move in {_STEPS} steps: {reason}"
            self._suspect(ripe, headline, share < _FAULT_BELOW, step, lasts=True)
        elif stuck:
            # Ready-made models are often tuned in 16 bits, and their gains then stay as they are.
            is_fault = any(tensor.dim() > 1 or step.models.is_programs_own(tensor) for _, tensor in stuck)
            self._suspect(stuck, f"{{}} never changes: {reason}", is_fault, step, lasts=False)

    def _suspect(
        self, pairs: list[tuple[ParameterNote, Tensor]], headline: str, is_fault: bool, step: Step, lasts: bool
    ) -> None:
        made = _story(CODE, headline, *pairs[0], step)
        made.add_site(step.site, "the step rounds each weight back to what it was", Weight.DETAIL)
        suspicion = self.findings.suspect(("rounded", step.optimizer), made if is_fault else hint(made), When.AUDITED)
        for parameter, tensor in pairs:
            suspicion.add(parameter, step.models.lineage(tensor))
        suspicion.concerns = lambda one: lasts or not one.has_changed

    def _judge_epsilon(self, parameter: ParameterNote, tensor: Tensor, group: dict[str, Any], step: Step) -> None:
        epsilon = group.get("eps")
        is_lost = isinstance(epsilon, float) and epsilon < 2**-25
        if is_lost and values.is_finite(tensor.grad) and not values.is_finite(tensor):
            headline = f"the step turns {{}} into NaN or infinity: its `eps` of {epsilon:g} is 0 in {tensor.dtype}"
            made = _story("nan-gradient", headline, parameter, tensor, step)
            made.add_site(step.site, "the step divides by zero here")
            self.findings.suspect("applied", made, When.SOON).add(parameter, step.models.lineage(tensor))


def _story(code: str, headline: str, parameter: ParameterNote, tensor: Tensor, step: Step) -> Story:
    converted = parameter.trace.converted
    made = story(code, headline, step.optimizer.site)
    made.add_site(converted.site if converted else step.models.made_at(tensor)[:2], f"it becomes {tensor.dtype} here")
    made.add_site(step.optimizer.site, "the optimizer is made here")
    made.advice = _ADVICE
    return made
