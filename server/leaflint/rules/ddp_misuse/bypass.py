"""A model is wrapped for several processes, and then trained without the wrapper."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import Distributed, LayerCall, Step
from leaflint.model.graph.tensors import mode_at
from leaflint.model.nn import modules
from leaflint.model.trace import Power, Trace
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.policy import Cost


def faults(trace: Trace, code: str) -> Iterator[Diagnosis]:
    for wrapped in trace.of(Distributed):
        calls = [call for call in trace.of(LayerCall) if call.site.time > wrapped.site.time]
        if any(_is_through_a_wrapper(call, wrapped) for call in calls):
            continue
        step = next((step for step in trace.of(Step) if _applies_own_gradients(trace, step, wrapped)), None)
        if step is None:
            continue
        backward = next(each.backward for each in step.applied if each.leaf in wrapped.parameters)
        parts = {wrapped.module, *(part for _, part in modules.descendants(wrapped.module))}
        outermost = [call for call in calls if call.layer in parts and parts.isdisjoint(call.callers)]
        call = next((call for call in reversed(outermost) if call.site.time < backward.site.time), None)
        if call is not None:
            outside = next((site for site in call.site.stack() if site.frame.receiver not in parts), call.site)
            yield Diagnosis(
                code,
                Cost.HARMS,
                "this forward bypasses the DistributedDataParallel wrapper, so each process trains its own copy",
                site=outside,
                label="runs the model inside the wrapper",
                event=step,
                outcome="applies gradients that were never averaged",
                story=[(wrapped.site, "the model is wrapped here")],
                advice="call the wrapper itself in training, and move other methods that train into `forward`",
                variant="bypass",
            )


def _is_through_a_wrapper(call: LayerCall, wrapped: Distributed) -> bool:
    state = modules.state_of(call.layer)
    other = state.distributed if state else None
    is_same = other is not None and not set(other.parameters).isdisjoint(wrapped.parameters)
    return is_same and mode_at(call.site).enabled is not False


def _applies_own_gradients(trace: Trace, step: Step, wrapped: Distributed) -> bool:
    """A program that reads the gradients, or hands the weights to other code, may average them by itself."""
    own = [each for each in step.applied if each.leaf in wrapped.parameters]
    if not own or any(each.read or each.presumed or each.backward.site.time < wrapped.site.time for each in own):
        return False
    doubted = trace.doubted(Power.ALL, wrapped.site.time)
    return not any(each.leaf in doubted or each.leaf.data_writes for each in own)
