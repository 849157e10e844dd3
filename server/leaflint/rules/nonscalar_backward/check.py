"""`backward()` on a tensor of several elements, with no `gradient`."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, made, raises, subject
from leaflint.rules.policy import Cost


def check(trace: Trace) -> Iterator[Diagnosis]:
    for refused in trace.refusals("non-scalar"):
        tensor = refused.tensor
        yield Diagnosis(
            "nonscalar-backward",
            Cost.RAISES,
            f"{subject(refused.site, 'the output')} has more than one element, so it needs reducing or a gradient",
            site=refused.site,
            label="",
            event=refused,
            outcome=raises("grad can be implicitly created only for scalar outputs"),
            story=[made(tensor, "this is not reduced to one number")],
            advice="reduce it with `mean()` or `sum()`, or pass the gradient to start from",
            tensor=tensor,
        )
