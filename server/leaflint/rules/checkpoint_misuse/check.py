"""A checkpoint cannot run its function again in the way that the program needs."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.graph.checkpoints import CaptureRebound, ReentryRefused
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, raises
from leaflint.rules.policy import Cost

CODE = "checkpoint-misuse"


def check(trace: Trace) -> Iterator[Diagnosis]:
    yield from map(_refused, trace.of(ReentryRefused))
    yield from map(_rebound, trace.of(CaptureRebound))


def _refused(refused: ReentryRefused) -> Diagnosis:
    if refused.backward is None:
        message, quote = "a reentrant checkpoint passes on no keywords", "Unexpected keyword arguments"
    else:
        asker = "`backward(inputs=...)`" if refused.backward.accumulates else "`autograd.grad`"
        message = f"{asker} cannot go through a reentrant checkpoint"
        quote = "torch.utils.checkpoint is incompatible with .grad()"
    return Diagnosis(
        CODE,
        Cost.RAISES,
        message,
        site=refused.checkpoint,
        label="this checkpoint is reentrant",
        event=refused,
        outcome=raises(quote),
        advice="pass `use_reentrant=False`",
        variant="reentrant",
    )


def _rebound(rebound: CaptureRebound) -> Diagnosis:
    name = rebound.names[0]
    return Diagnosis(
        CODE,
        Cost.HARMS,
        f"the checkpointed function reads `{name}`, which holds something else when backward runs it again",
        site=rebound.checkpoint.site,
        label=f"`{name}` is looked up at each run",
        event=rebound,
        outcome=f"differentiates the function with the last value of `{name}`",
        advice=f"pass `{name}` as an argument, or bind it with `functools.partial`",
        variant="rebound",
    )
