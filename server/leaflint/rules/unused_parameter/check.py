"""The loss does not use a parameter that DistributedDataParallel waits for, or that has a loss of its own."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from leaflint.interpreter.state.frames import Site
from leaflint.model.events import Backward, Distributed, Fault
from leaflint.model.graph.tensors import Tensor
from leaflint.model.nn.distributed import Exchange, in_sampled_containers
from leaflint.model.trace import Power, Trace
from leaflint.rules.diagnosis import Diagnosis, made, name_of, raises
from leaflint.rules.policy import Cost
from leaflint.rules.unused_parameter import spare_losses


def check(trace: Trace) -> Iterator[Diagnosis]:
    yield from list(_awaited(trace)) or spare_losses.faults(trace)


def _awaited(trace: Trace) -> Iterator[Diagnosis]:
    """A forward raises if the backwards since the one before it reached some of the parameters, but not all."""
    for wrapped in trace.of(Distributed):
        for start, end in _rounds(trace, wrapped):
            backwards = [b for b in trace.of(Backward) if b.accumulates and start.time < b.site.time < end.time]
            filled = {contribution.leaf for backward in backwards for contribution in backward.contributions}
            if filled.isdisjoint(wrapped.parameters):
                continue
            excused = filled.union(in_sampled_containers(wrapped.module), *(b.possible for b in backwards))
            unseen = trace.doubted(Power.FILL, 0, end.time)
            unused = next((t for t in wrapped.parameters if t not in excused and t not in unseen), None)
            if unused is not None:
                yield _diagnosis(wrapped, unused, backwards[-1], end)
                break


def _rounds(trace: Trace, wrapped: Distributed) -> Iterator[tuple[Site, Site]]:
    """Where some forwards may skip the sync, it is only known that the whole run holds one that does not."""
    exchanges = [] if wrapped.searches else [each for each in trace.of(Exchange) if each.wrapped is wrapped]
    calls = [exchange.site for exchange in exchanges]
    return pairwise(calls if all(exchange.sure for exchange in exchanges) else [calls[0], calls[-1]])


def _diagnosis(wrapped: Distributed, unused: Tensor, backward: Backward, forward: Site) -> Diagnosis:
    frozen_at = unused.flagged_at if unused.requires_grad is False else None
    return Diagnosis(
        "unused-parameter",
        Cost.RAISES,
        f"{name_of(unused, 'a parameter')} gets no gradient, but DistributedDataParallel waits for one",
        site=wrapped.site,
        label="expects a gradient for every parameter",
        event=Fault(forward),
        outcome=raises("Expected to have finished reduction in the prior iteration before starting a new one"),
        story=[
            (frozen_at, "frozen after the model is wrapped") if frozen_at else made(unused, "not used for the loss"),
            (backward.site, "does not reach it"),
        ],
        advice="remove the unused part or freeze it before wrapping, or pass `find_unused_parameters=True`",
        tensor=unused,
    )
