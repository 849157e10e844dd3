"""A tensor from inference mode is saved for backward or changed outside that mode."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.graph.tensors import mode_at
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, made, mode_note, name_of, raises
from leaflint.rules.policy import Cost

_TEXTS = {
    "inference-write": ("changed in place", "Inplace update to inference tensor outside InferenceMode is not allowed"),
    "inference-saved": ("saved for backward", "Inference tensors cannot be saved for backward"),
    "inference-flag": ("made to require grad", "Setting requires_grad=True on inference tensor outside InferenceMode"),
}


def check(trace: Trace) -> Iterator[Diagnosis]:
    for refused in trace.refusals(*_TEXTS):
        what, quote = _TEXTS[refused.why]
        origin = refused.tensor
        while not mode_at(origin.site).inference and (source := origin.base or origin.detached_from) is not None:
            origin = source
        yield Diagnosis(
            "inference-tensor",
            Cost.RAISES,
            f"{name_of(origin)} was made in inference mode, so outside it, it cannot be {what}",
            refused.site,
            "",
            refused,
            raises(quote),
            [*mode_note(origin.site), made(origin, "made here, as an inference tensor")],
            "use `torch.no_grad()` in place of `inference_mode()`, or clone the tensor outside it",
            variant=refused.why,
            tensor=origin,
        )
