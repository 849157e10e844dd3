"""Gradients pile up because nothing clears them between steps."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from leaflint.model.events import Backward
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, name_of
from leaflint.rules.missing_zero_grad import closures
from leaflint.rules.order import weighing
from leaflint.rules.policy import Cost

CODE = "missing-zero-grad"


def check(trace: Trace) -> Iterator[Diagnosis]:
    yield from weighing.diagnoses(trace, CODE)
    if not trace.fails():
        yield from _updated_by_hand(trace)
        yield from closures.never_cleared(trace)


def _updated_by_hand(trace: Trace) -> Iterator[Diagnosis]:
    """A leaf that is moved along its own `.grad` in a loop, where the gradients of all turns are still added up."""
    for leaf in dict.fromkeys(c.leaf for backward in trace.of(Backward) for c in backward.contributions):
        for old, new in pairwise(leaf.contributions):
            before, after = old.backward.site, new.backward.site
            if old.stepped_by or not (old.surely_read and new.surely_read) or before.node is not after.node:
                continue
            writes = (*(write.site for write in leaf.writes if write.step is None), *leaf.data_writes)
            write = next((site for site in writes if before.time < site.time < after.time), None)
            if write is not None and before.loop_between(after) is not None:
                yield Diagnosis(
                    CODE,
                    Cost.HARMS,
                    f"the `.grad` of {name_of(leaf)} is never cleared, so each update applies the earlier ones again",
                    site=after,
                    label="adds to the old gradients",
                    event=new.backward,
                    story=[(write, "updates it in the previous iteration")],
                    advice="set its `.grad` to None after each update",
                    variant="by-hand",
                    tensor=leaf,
                )
