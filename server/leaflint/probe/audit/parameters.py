"""Follows the gradient of each parameter: which backward filled it, and whether it was applied or cleared.

Throughout the audit, `parameter` and `optimizer` are its own notes. torch's objects are `tensor` and `torch_optimizer`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ..explain.names import live_modules
from ..record.journal import Operation, Trace, journal
from ..record.recorder import first_sight
from ..sites import Site
from .values import checksum, local_part, norms

_PASSES_KEPT = 4


class Pass:
    """One `backward` or `autograd.grad`."""

    def __init__(self, operation: Operation, roots: list[Operation]) -> None:
        self.site, self.serial = operation.site, operation.serial
        self.fills = operation.name == "backward"
        self.roots = roots
        """What made the losses."""
        self.filled: list[ParameterNote] = []
        self.applied_by: set[OptimizerNote] = set()
        self.is_read = False
        """Whether the program computed with gradients after it."""
        self.is_hooked = False
        """Whether a hook of the program saw one of its gradients."""
        self.is_finite = True
        self.scale: float | None = None
        """By how much a `GradScaler` had multiplied the loss."""
        self.wiped_at: Site | None = None


class OptimizerNote:
    """What the audit knows of an optimizer, which may be gone by the time that its story is told."""

    def __init__(self, site: Site) -> None:
        self.site, self.serial = site, journal.serial
        self.steps = 0
        self.first_rates: list[float] = []
        """The learning rate with which each group was added."""


class ParameterNote:
    """What the audit knows of a leaf that can get a gradient."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.optimizer: OptimizerNote | None = None
        """The last optimizer that was given it."""
        self.fills = self.updates = self.clearings = 0
        self.missed = 0
        """For how many steps in a row its optimizer has found no new gradient."""
        self.is_driven = False
        """Whether it changes without a gradient, as an average of weights does."""
        self.pending: list[Pass] = []
        """The latest passes whose gradient is in `.grad`, and has not been applied."""
        self.is_fresh = False
        """Whether it got a gradient, if only of zeros, since it was last updated or cleared."""
        self.is_handed = False
        """Whether it has had a gradient that no backward in sight put there."""
        self.spent_at: Site | None = None
        """The update that applied what is still in `.grad`."""
        self.spent_by: OptimizerNote | None = None
        self.piled_on: Site | None = None
        """Such an update, if a backward has since added to what it left."""
        self.wiped: Pass | None = None
        """The last pass whose gradient was cleared before it was applied."""
        self.norm: float | None = None
        self.was_nonzero = self.has_changed = self.is_judged = False
        self.is_explained = False
        """Whether another finding, or a known use, accounts for what it lacks."""
        self.version = 0
        self._stamp: tuple[int, int, int] | None = None
        self._checksum: Any = None

    def _stamp_of(self, tensor: Tensor) -> tuple[int, int, int] | None:
        gradient = tensor.grad
        if gradient is None:
            return None
        trace = journal.trace(gradient)
        # FSDP2 adds to the local part of a gradient, which has a version of its own.
        writes = gradient._version + local_part(gradient)._version + (trace.unversioned if trace else 0)
        return id(gradient), writes, self.trace.given

    def is_touched(self, tensor: Tensor) -> bool:
        """Whether `.grad` was written or replaced since this was last asked."""
        before, self._stamp = self._stamp, self._stamp_of(tensor)
        return self._stamp is not None and self._stamp != before

    def has_moved(self, tensor: Tensor) -> bool:
        """Whether its value differs from when this was last asked. The version counter misses writes to `.data`."""
        before, self._checksum = self._checksum, checksum(tensor)
        moved = before is not None and (self._checksum is None or before != self._checksum)
        self.has_changed |= moved or self._checksum is None
        return moved

    def apply(self, site: Site, optimizer: OptimizerNote | None) -> None:
        for one in self.pending if optimizer else ():
            one.applied_by.add(optimizer)  # type: ignore[arg-type]
        self.updates += self.is_fresh
        self.pending, self.is_fresh, self.piled_on, self.wiped = [], False, None, None
        self.spent_at, self.spent_by = site if self.norm else None, optimizer

    def start_afresh(self) -> None:
        self.pending, self.is_fresh, self.norm = [], False, None
        self.spent_at = self.piled_on = self.wiped = self.spent_by = None


class Roster:
    def __init__(self) -> None:
        self._parameters: dict[Trace, ParameterNote] = {}

    def of(self, tensor: Tensor) -> ParameterNote:
        trace = journal.trace(tensor) or first_sight(tensor, ())
        if trace not in self._parameters:
            self._parameters[trace] = ParameterNote(trace)
        return self._parameters[trace]

    def known(self, trace: Trace) -> ParameterNote | None:
        return self._parameters.get(trace)

    def enrol(self, leaves: Iterable[Tensor]) -> None:
        """A graph does not show the parameters inside a reentrant checkpoint, so all modules are asked as well."""
        held = (tensor for module in live_modules() for tensor in vars(module)["_parameters"].values())
        for tensor in (*leaves, *held):
            is_new = tensor is not None and journal.trace(tensor) not in self._parameters
            if is_new and tensor.requires_grad and tensor.is_leaf:
                self.of(tensor).is_touched(tensor)  # A gradient from before the audit is not this backward's.

    def alive(self) -> list[tuple[ParameterNote, Tensor]]:
        pairs = [(parameter, trace.alive()) for trace, parameter in self._parameters.items()]
        living = [(parameter, tensor) for parameter, tensor in pairs if tensor is not None and tensor.is_leaf]
        if len(living) < len(pairs):
            self._parameters = {parameter.trace: parameter for parameter, _ in living}
        return living


def note_clearing(pairs: list[tuple[ParameterNote, Tensor]], *, were_read: bool) -> list[Pass]:
    """Catches up with what happened to the gradients outside a backward. Gives the passes that were wiped.

    If the program has read gradients, it may have written to their `.data`, which no version counter shows.
    """
    wiped: dict[Pass, None] = {}
    touched = [parameter.is_touched(tensor) for parameter, tensor in pairs]
    # Reading all gradients is the costliest part of an audit, and one that nothing has written is as it was.
    stale = [is_touched or were_read or one.norm is None for (one, _), is_touched in zip(pairs, touched)]
    found = norms([tensor.grad if is_stale else None for (_, tensor), is_stale in zip(pairs, stale)])
    for (parameter, tensor), norm, is_touched, is_stale in zip(pairs, found, touched, stale):
        if not is_stale and tensor.grad is not None:
            continue
        if norm is None or (norm == 0 and parameter.norm != 0):
            passes, parameter.clearings = parameter.pending, parameter.clearings + (parameter.norm is not None)
            earlier = parameter.wiped
            parameter.start_afresh()
            parameter.wiped = passes[-1] if passes else earlier
            for one in passes if parameter.optimizer else ():
                if one not in wiped:
                    wiped[one], one.wiped_at = None, _clearing_site(parameter, one)
        elif is_touched and norm and not parameter.is_fresh:
            parameter.is_fresh = parameter.is_handed = parameter.was_nonzero = True
            parameter.fills += 1
            parameter.spent_at = None
        parameter.norm = norm
    return list(wiped)


def _clearing_site(parameter: ParameterNote, wiped: Pass) -> Site:
    cleared = parameter.trace.cleared
    if cleared is not None and cleared.serial > wiped.serial:
        return cleared.site
    zeroing = (one for one in reversed(journal.operations) if "zero_" in one.name or one.serial < wiped.serial)
    latest = next(zeroing, None)
    return latest.site if latest is not None and latest.serial > wiped.serial else ()


def note_filling(pairs: list[tuple[ParameterNote, Tensor]], done: Pass) -> None:
    filled = [(parameter, tensor) for parameter, tensor in pairs if parameter.is_touched(tensor)]
    for (parameter, tensor), norm in zip(filled, norms([tensor.grad for _, tensor in filled])):
        if not parameter.fills and not parameter.has_changed:
            parameter.has_moved(tensor)
        parameter.fills += 1
        parameter.is_fresh, parameter.norm, parameter.version = True, norm, tensor._version
        parameter.piled_on, parameter.spent_at = parameter.piled_on or parameter.spent_at, None
        done.filled.append(parameter)
        done.is_hooked |= bool(tensor._backward_hooks)
        if norm:
            parameter.was_nonzero = True
            parameter.pending = [*parameter.pending[-_PASSES_KEPT:], done]
            done.is_finite &= math.isfinite(norm)


def tensors_of(torch_optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [one for group in torch_optimizer.param_groups for one in group["params"] if one.is_leaf]
