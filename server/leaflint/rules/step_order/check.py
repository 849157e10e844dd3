"""`zero_grad`, clipping or `step` is in the wrong place, or the step is missing."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import UsedUp
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.evidence.optimizers import real_steps
from leaflint.rules.evidence.used_up import given_nothing
from leaflint.rules.order import weighing
from leaflint.rules.step_order import autocast, clip_bound, missing_step

CODE = "step-order"


def check(trace: Trace) -> Iterator[Diagnosis]:
    yield from weighing.diagnoses(trace, CODE)
    yield from clip_bound.faults(trace, CODE)
    for used in trace.of(UsedUp):
        if used.taker == "clip":
            yield given_nothing(CODE, used, "nothing is clipped", label="gets no parameters")
    if not trace.fails():
        yield from missing_step.faults(trace)
        yield from autocast.faults(trace, real_steps(trace))
