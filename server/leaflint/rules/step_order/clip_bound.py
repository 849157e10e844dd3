"""A bound of 0 or less, which is often meant to turn clipping off."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import Clip
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.policy import Cost


def faults(trace: Trace, code: str) -> Iterator[Diagnosis]:
    for clip in trace.of(Clip):
        if clip.limit is not None and clip.limit <= 0:
            effect = "turns every gradient into zeros" if clip.limit == 0 else "reverses the gradients"
            yield Diagnosis(
                code,
                Cost.HARMS,
                f"clipping to a bound of {clip.limit:g} {effect}, so the loss trains nothing",
                site=clip.site,
                label=f"the bound is {clip.limit:g}",
                event=clip,
                advice='to turn clipping off, skip the call or pass `float("inf")`',
                variant="clip-bound",
            )
