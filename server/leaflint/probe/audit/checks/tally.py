"""Gathers the numbers of each module for the table, the summary and the page. It suspects nothing."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from ...explain.names import live_modules
from ...record.journal import journal
from .. import values
from ..models import Models
from ..parameters import ParameterNote, Pass
from .base import Check, Step

if TYPE_CHECKING:
    from ..session import Session

_MOST_STEPS = 100
_SAMPLE, _RUN = 8192, 32
"""An update is measured on so many values of a tensor, since a copy of all weights might not fit.

They are taken in short runs, because to fetch each from a place of its own costs as much as to read them all.
"""
_LAZY = nn.UninitializedParameter
_WRAPPERS = {"DistributedDataParallel", "DataParallel", "OptimizedModule"}
_WRAPPED_NAMES = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


class _Member(NamedTuple):
    note: ParameterNote | None
    size: int
    is_trainable: bool
    dtype: str
    has_changed: bool
    """Without an optimizer, as an average of weights does."""


class _Reading(NamedTuple):
    rate: float | None
    gradient: float | None
    update: float | None = None
    weight: float | None = None


class Tally(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._layout: dict[str, list[_Member]] = {}
        self._laid_out: set[ParameterNote] = set()
        self._laid_out_at = 0
        self._is_from_closure = False
        self._first_values: dict[tuple[str, int], int | None] = {}
        self._readings: dict[int, dict[ParameterNote, _Reading]] = {}
        self._open: tuple[int, dict[ParameterNote, Tensor]] | None = None
        """The step whose update is awaited, with samples of the weights from before it."""

    def after_pass(self, done: Pass, gradients: list[Tensor]) -> None:
        """An update by hand, or one with a closure, gives no later notice."""
        is_by_hand = not any(optimizer.steps for optimizer in self.session.optimizers.values())
        if done.fills and (self._open is None if self.session.is_in_step else is_by_hand):
            self._begin(self.roster.alive(), {})
            self._is_from_closure = self.session.is_in_step

    def before_step(self, step: Step) -> None:
        groups = step.torch_optimizer.param_groups
        rates = {id(tensor): rate for group in groups for rate in [_rate(group)] for tensor in group["params"]}
        self._begin(step.pairs, rates, has_moved=self._is_from_closure and self._open is not None)

    def after_step(self, step: Step) -> None:
        self._finish()

    def next_round(self) -> None:
        self._finish()

    def _begin(self, pairs: list[tuple[ParameterNote, Tensor]], rates: dict[int, Any], has_moved: bool = False) -> None:
        step = self.session.step_under_way
        if step not in self._readings and len(self._readings) >= _MOST_STEPS:
            return
        is_due = step != self._laid_out_at and (step <= 4 or step >= 2 * self._laid_out_at)
        if is_due or any(note not in self._laid_out for note, _ in pairs):
            self._lay_out(pairs)
            self._laid_out_at = step
        readings = self._readings.setdefault(step, {})
        for note, tensor in pairs:
            is_read = tensor.grad is not None and (note.norm != values.UNREAD or values.floats(tensor.grad) is not None)
            readings[note] = _Reading(rates.get(id(tensor)), note.norm if is_read else None)
        if not has_moved:
            samples = {note: _sample(tensor) for note, tensor in pairs if tensor.grad is not None}
            self._open = step, {note: one.clone() for note, one in samples.items() if one is not None}

    def _finish(self) -> None:
        if self._open is None:
            return
        (step, before), self._open = self._open, None
        pairs = []
        for note, earlier in before.items():
            tensor = note.trace.alive()
            if tensor is not None and (sample := _sample(tensor)) is not None and sample.shape == earlier.shape:
                pairs.append((note, tensor, sample))
        norms = values.norms_of([part for note, _, one in pairs for part in (one - before[note], before[note])])
        for (note, tensor, one), update, weight in zip(pairs, norms[::2], norms[1::2]):
            scale = math.sqrt(values.local_part(tensor).numel() / one.numel())
            reading = self._readings[step][note]
            self._readings[step][note] = reading._replace(update=update * scale, weight=weight * scale)

    def _lay_out(self, pairs: list[tuple[ParameterNote, Tensor]]) -> None:
        models, seen = Models(), set()
        layout: dict[str, list[Tensor]] = {}
        roots = [module for module in live_modules() if not models.around(module) and any(map(id, module.parameters()))]
        names = _distinct([models.root_name(_unwrapped(root)) for root in roots])
        for root, root_name in zip(roots, names):
            for path, module in _unwrapped(root).named_modules():
                parts = [root_name] * (len(roots) > 1) + [one for one in path.split(".") if one not in _WRAPPED_NAMES]
                name = ".".join(filter(None, parts)) or root_name
                for tensor in vars(module)["_parameters"].values():
                    if isinstance(tensor, Tensor) and id(tensor) not in seen and type(tensor) is not _LAZY:
                        seen.add(id(tensor))
                        layout.setdefault(name, []).append(tensor)
        for _, tensor in pairs:
            if id(tensor) not in seen:
                layout.setdefault(models.lineage(tensor)[-1].name, []).append(tensor)
        self._layout = {
            name: [self._member(tensor, (name, index)) for index, tensor in enumerate(tensors)]
            for name, tensors in layout.items()
        }
        self._laid_out.update(note for note, _ in pairs)

    def _member(self, tensor: Tensor, key: tuple[str, int]) -> _Member:
        trace = journal.trace(tensor)
        note, has_changed = self.roster.known(trace) if trace else None, False
        if (note is None or not note.fills) and (sample := _sample(tensor)) is not None:
            checksum = values.checksum(sample)
            has_changed = self._first_values.setdefault(key, checksum) != checksum
        return _Member(note, tensor.numel(), tensor.requires_grad, str(tensor.dtype).rpartition(".")[2], has_changed)

    def recorded_steps(self) -> list[int]:
        return [step for step in sorted(self._readings) if step <= self.session.steps]

    def modules(self) -> list[dict[str, Any]]:
        steps = self.recorded_steps()
        return [self._module(name, members, steps) for name, members in self._layout.items()] if steps else []

    def _module(self, name: str, members: list[_Member], steps: list[int]) -> dict[str, Any]:
        by_step = [
            [self._readings[step][one.note] for one in members if one.note in self._readings[step]] for step in steps
        ]
        rates = [max((one.rate for one in found if one.rate is not None), default=None) for found in by_step]
        gradients, updates, weights = (
            [_norm([getattr(one, field) for one in found]) for found in by_step]
            for field in ("gradient", "update", "weight")
        )
        ratios = [
            update / weight if update is not None and weight else None for update, weight in zip(updates, weights)
        ]
        return {
            "name": name,
            "parameters": sum(one.size for one in members),
            "trainable": sum(one.size for one in members if one.is_trainable),
            "changed": sum(one.size for one in members if one.has_changed or (one.note and one.note.has_changed)),
            "dtype": max(members, key=lambda one: one.size).dtype,
            "learning_rate": next((_finite(rate) for rate in reversed(rates) if rate is not None), None),
            "learning_rates": list(map(_finite, rates)),
            "gradient_norm": list(map(_finite, gradients)),
            "update_ratio": list(map(_finite, ratios)),
            "weight_norm": next((weight for weight in map(_finite, reversed(weights)) if weight), 0.0),
            "not_finite_steps": [step for step, norm in zip(steps, gradients) if norm and not math.isfinite(norm)],
        }


def _sample(tensor: Tensor) -> Tensor | None:
    found = values.floats(tensor)
    if found is None or (0 in found.stride() and found.numel() > 1):
        return None
    size = found.numel()
    if size <= _SAMPLE:
        return found.as_strided((size,), (1,))
    stride = size * _RUN // _SAMPLE
    while math.gcd(stride, size) > 1:  # It would pick the same few columns of each row.
        stride += 1
    return found.as_strided(((size - _RUN) // stride + 1, _RUN), (stride, 1))


def _rate(group: dict[str, Any]) -> float | None:
    rate = group.get("lr")
    if isinstance(rate, Tensor):
        found = values.floats(rate)
        return None if found is None else values.read([found.reshape(-1)[0]])[0]
    return float(rate) if isinstance(rate, (int, float)) else None


def _unwrapped(module: nn.Module) -> nn.Module:
    while type(module).__name__ in _WRAPPERS:
        module = next(module.children())
    return module


def _distinct(names: list[str]) -> list[str]:
    counts = [names[:index].count(name) for index, name in enumerate(names)]
    return [f"{name}#{count + 1}" if count else name for name, count in zip(names, counts)]


def _norm(parts: list[float | None]) -> float | None:
    known = [part for part in parts if part is not None]
    return math.hypot(*known) if known else None


def _finite(value: float | None) -> float | None:
    """JSON has no other numbers."""
    return float(f"{value:.6g}") if value is not None and math.isfinite(value) else None
