"""The part of `missing-zero-grad` about a closure that one step calls several times."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.interpreter.state.frames import Frame
from leaflint.model.events import Backward, Step
from leaflint.model.graph.tensors import Tensor
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.policy import Cost


def never_cleared(trace: Trace) -> Iterator[Diagnosis]:
    for step in trace.of(Step):
        first_calls: dict[Tensor, Frame] = {}
        for contribution in step.applied if step.optimizer.evaluations > 1 else ():
            call = _call_of_closure(contribution.backward, step)
            if call is not None and first_calls.setdefault(contribution.leaf, call) is not call:
                yield Diagnosis(
                    "missing-zero-grad",
                    Cost.HARMS,
                    "the closure does not clear the gradients, although one step of LBFGS calls it many times",
                    site=contribution.backward.site,
                    label="adds to the gradients of the previous call",
                    event=step,
                    outcome="searches along the sum of them all",
                    advice="call `zero_grad()` at the start of the closure",
                    variant="known",
                )
                break


def _call_of_closure(backward: Backward, step: Step) -> Frame | None:
    frames = (site.frame for site in backward.site.stack())
    return next((frame for frame in frames if frame.caller and frame.caller.node is step.site.node), None)
