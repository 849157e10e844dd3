"""A tensor from inference mode is saved for backward or changed outside that mode."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import CacheSaved
from leaflint.model.graph.tensors import mode_at
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, made, mode_note, name_of, quoted, raises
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
    for saved in trace.of(CacheSaved):
        site = saved.filled.site
        yield Diagnosis(
            "inference-tensor",
            Cost.RAISES,
            f"{quoted(site, site.node)} is kept between calls, so one in inference mode makes training raise",
            site,
            "an inference tensor, if this runs in inference mode",
            saved,
            raises(_TEXTS["inference-saved"][1]),
            advice="fill it under `torch.inference_mode(False)`, or fill it again when it `is_inference()`",
            variant="cached",
        )
