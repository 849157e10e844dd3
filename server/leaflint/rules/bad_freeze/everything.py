"""A program freezes all that its optimizers hold, and goes on to train."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import Backward, Step
from leaflint.model.optim.groups import is_open
from leaflint.model.trace import Power, Trace
from leaflint.rules.diagnosis import Diagnosis, subject
from leaflint.rules.policy import Cost


def faults(trace: Trace, code: str) -> Iterator[Diagnosis]:
    """Where the loss then has no graph, backward raises, and that is the fault to tell."""
    steps = trace.of(Step)
    if not steps or trace.entered or any(step.applied or step.writes or is_open(step.optimizer) for step in steps):
        return
    first = steps[0]
    held = [tensor for step in steps for tensor in step.held]
    freezes = [tensor.flagged_at for tensor in held if tensor.requires_grad is False and tensor.flagged_at]
    if not held or len(freezes) < len(held) or any(site.time > first.site.time for site in freezes):
        return
    site, doubted = max(freezes, key=lambda each: each.time), trace.doubted(Power.ALL)
    if any(turn.loop is other.loop for turn in site.iterations() for other in first.site.iterations()):
        return  # A freeze in the training loop is one that is never undone.
    if trace.of(Backward) and not any(tensor in doubted for tensor in held):
        yield Diagnosis(
            code,
            Cost.FREEZES,
            f"nothing trains: every parameter that {subject(first.site, 'the optimizer')} holds is frozen",
            site=site,
            label="frozen here",
            event=first,
            outcome="has no gradients to apply",
            advice="unfreeze what should learn",
            variant="everything",
        )
