"""An adapter is made afresh from the configuration that was saved with a tuned one."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import Loaded, Step
from leaflint.model.nn.renewals import BlankAdapters
from leaflint.model.trace import Power, Trace
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.policy import Cost


def check(trace: Trace) -> Iterator[Diagnosis]:
    for blank in trace.of(BlankAdapters):
        start, doubted = blank.site.time, trace.doubted(Power.ALL, blank.site.time)
        goes_on = any(event.site.time > start for event in (*trace.of(Loaded), *trace.of(Step)))
        may_change = any(
            each in doubted
            or each.writes
            or each.data_writes
            or each.ever_reached
            or each.lost_at
            or each in trace.returned
            for each in blank.adapters
        )
        if not goes_on and not may_change and not trace.entered:
            yield Diagnosis(
                "lost-state",
                Cost.HARMS,
                "an adapter is made from a saved configuration, but is never given its tuned weights",
                site=blank.site,
                label="makes fresh weights",
                event=blank,
                advice="open it with `PeftModel.from_pretrained(model, path)`",
            )
