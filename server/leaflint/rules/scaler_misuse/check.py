"""A `GradScaler` is not used in its order, or is given parameters in float16."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.model.graph.tensors import Tensor
from leaflint.model.optim.scalers import ScalerCall
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, name_of, raises
from leaflint.rules.order import weighing
from leaflint.rules.policy import Cost

CODE = "scaler-misuse"


def check(trace: Trace) -> Iterator[Diagnosis]:
    """The first call that raises ends the program, and the other faults may only follow from it."""
    calls = trace.of(ScalerCall)
    turned_off = {call.scaler for call in calls if call.enabled is False}
    halves = (_half(call, call.half) for call in calls if call.half is not None and call.scaler not in turned_off)
    found = [*weighing.diagnoses(trace, CODE), *halves]
    yield from sorted(found, key=lambda each: (each.cost is not Cost.RAISES, each.event.site.time))[:1]


def _half(call: ScalerCall, parameter: Tensor) -> Diagnosis:
    is_a_stand_in = parameter.stands_for is not None
    return Diagnosis(
        CODE,
        Cost.RAISES,
        f"{name_of(parameter, 'a parameter')} {'are' if is_a_stand_in else 'is'} trained in float16, "
        "whose gradients a scaler refuses",
        site=parameter.cast_at or parameter.site,
        label="cast to float16 here",
        event=call,
        outcome=raises("Attempting to unscale FP16 gradients"),
        advice="keep what is trained in float32, and let `autocast` choose the lower precision",
        variant="half",
        presumes=[*weighing.about_the_scaler(call), *([Presumption(Ground.USUAL)] if is_a_stand_in else [])],
    )
