"""A tensor that backward needs is changed in place."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from leaflint.model.events import Backward, Overwritten, Step
from leaflint.model.graph.tensors import Node, upstream
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, Note, callers, earlier, name_of, raises, subject
from leaflint.rules.policy import Cost
from leaflint.rules.second_backward.check import bridge_story, carried

CODE = "inplace-saved"
_RAISES = raises("... has been modified by an inplace operation")


def check(trace: Trace) -> Iterator[Diagnosis]:
    for fault in trace.of(Overwritten):
        yield _by_code(fault) if fault.write.step is None else _by_step(fault)
    yield from _by_fused_step(trace)


def _saves(fault: Overwritten) -> Note:
    what = "its result" if fault.saved.is_result else name_of(fault.saved.tensor, "an operand")
    return (
        fault.node.site,
        f"{fault.node.op.strip('_')} saves {what} for backward{earlier(fault.node.site, fault.site)}",
    )


def _by_code(fault: Overwritten) -> Diagnosis:
    write = fault.write
    name = name_of(write.tensor) if write.tensor.is_parameter else subject(write.site, name_of(write.tensor))
    if write.tensor.site.node is write.site.node and isinstance(write.site.node, ast.Call):
        name = "a layer's result"  # It is made and changed inside one call, as of a `Sequential`.
    return Diagnosis(
        CODE,
        Cost.RAISES,
        f"{name} is changed in place, but backward still needs its old value",
        site=write.site,
        label="changed here",
        event=fault,
        outcome=_RAISES,
        story=[_saves(fault), *callers(write.site, fault.node.site)],
        advice="compute a new tensor instead, or change a copy",
        variant="write",
        tensor=fault.saved.tensor,
    )


def _by_step(fault: Overwritten) -> Diagnosis:
    name = name_of(fault.write.tensor, "a parameter")
    story = [_saves(fault)]
    if fault.bridge is not None and fault.user is not None and fault.node.site.loop_between(fault.user.site):
        site, label, _ = carried(fault.bridge, fault.user, fault.backward)
        story += [(site, label), *bridge_story(fault.bridge, fault.user)]
    return Diagnosis(
        CODE,
        Cost.RAISES,
        f"`step()` changes {name} in place, but a later backward still needs the old values",
        site=fault.write.site,
        label="changed here",
        event=fault,
        outcome=_RAISES,
        story=story,
        advice="run every backward that uses a forward before the step, or run the forward again after it",
        variant="step",
        tensor=fault.saved.tensor,
    )


def _by_fused_step(trace: Trace) -> Iterator[Diagnosis]:
    """A fused optimizer does not raise the version of the weights, so backward uses the new ones without an error."""
    steps = [step for step in trace.of(Step) if step.optimizer.fused and step.applied]
    for backward in trace.of(Backward) if steps else ():
        step = next((step for step in reversed(steps) if step.site.time < backward.site.time), None)
        if step is None or backward.failed:
            continue
        changed = {id(contribution.leaf.writes) for contribution in step.applied}
        nodes = (node for node in upstream(backward.edges, sure_only=True) if isinstance(node, Node))
        older = (node for node in nodes if node.site.time < step.site.time)
        node = next((node for node in older if any(id(saved.writes) in changed for saved in node.saved)), None)
        if node is not None:
            yield Diagnosis(
                CODE,
                Cost.HARMS,
                "a fused `step()` changes weights that a later backward still needs",
                site=step.site,
                label="changed here",
                event=backward,
                outcome="uses the new weights, and raises nothing",
                story=[(node.site, "saves the weights for backward")],
                advice="run every backward that uses a forward before the step",
                variant="fused",
            )
