"""Finds the optimizers that were left with a module's old parameters."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import Optimizer, Step
from leaflint.model.nn.renewals import Renewed
from leaflint.model.optim.groups import held_by
from leaflint.model.trace import Trace


def outdated_steps(trace: Trace) -> Iterator[tuple[Renewed, Step]]:
    """For each such optimizer, the first call that left it behind, and its first step after that."""
    renewals = trace.of(Renewed)
    held = {tensor for optimizer in trace.of(Optimizer) for tensor in held_by(optimizer)} if renewals else set()
    done: set[Optimizer] = set()
    for renewal in renewals:
        if not held.isdisjoint(renewal.new) or not any(tensor.requires_grad for tensor in renewal.new):
            continue
        for step in trace.of(Step):
            is_stale = step.site.time > renewal.site.time and not set(step.held).isdisjoint(renewal.old)
            if is_stale and step.optimizer not in done and not _may_be_mended(trace, step.optimizer, renewal):
                done.add(step.optimizer)
                yield renewal, step


def _may_be_mended(trace: Trace, optimizer: Optimizer, renewal: Renewed) -> bool:
    """It was built afterwards, or code that is not followed has had it since."""
    later = (each for each in trace.unseen if each.site.time > renewal.site.time)
    return optimizer.site.time > renewal.site.time or any(optimizer in (each.touched or ()) for each in later)
