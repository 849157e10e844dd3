"""Gradients and the exchange between processes do not fit together."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.interpreter.state.frames import Site
from leaflint.model.events import Backward, Fault
from leaflint.model.graph.checkpoints import Recomputed, reached_without_reentry
from leaflint.model.graph.tensors import Node, Tensor, upstream
from leaflint.model.nn.distributed import Collective, Exchange, in_sampled_containers
from leaflint.model.trace import Trace
from leaflint.rules.ddp_misuse import bypass
from leaflint.rules.diagnosis import Diagnosis, Note, name_of, raises
from leaflint.rules.policy import Cost

CODE = "ddp-misuse"
_NOT_REENTRANT = "pass `use_reentrant=False`"


def check(trace: Trace) -> Iterator[Diagnosis]:
    exchanges = trace.of(Exchange)
    for position, exchange in enumerate(exchanges):
        later = (each.site.time for each in exchanges[position + 1 :] if each.wrapped is exchange.wrapped)
        end = next(later, float("inf"))
        backwards = [b for b in trace.of(Backward) if b.accumulates and exchange.site.time < b.site.time < end]
        if backwards and not backwards[0].failed and (diagnosis := _ready_twice(trace, exchange, backwards)):
            yield diagnosis
    yield from bypass.faults(trace, CODE)
    for collective in trace.of(Collective):
        if collective.node.walked_by is not None:
            yield _passed_unchanged(collective, collective.node.walked_by)


def _ready_twice(trace: Trace, exchange: Exchange, backwards: list[Backward]) -> Diagnosis | None:
    first, wrapped = backwards[0], exchange.wrapped
    watched = [tensor for tensor in wrapped.parameters if tensor.stands_for is None]
    reentries = [each for each in trace.of(Recomputed) if each.backward is first]
    direct = set(reached_without_reentry(trace, first.edges))
    inside = {tensor: [each.checkpoint.site for each in reentries if tensor in each.leaves] for tensor in watched}
    if wrapped.searches and _is_known(exchange):
        seen = set(reached_without_reentry(trace, exchange.outputs, sure=False))
        for tensor in (tensor for tensor in watched if tensor not in seen):
            story = [(wrapped.site, "`find_unused_parameters` takes it for unused, and marks it as ready")]
            if inside[tensor]:
                return _twice(tensor, first, inside[tensor][0], "hidden by this reentrant checkpoint", story, True)
            if tensor in direct:
                return _twice(tensor, first, first.site, "reaches it by a way outside the model's `forward`", story)
    sampled = set(in_sampled_containers(wrapped.module))
    for tensor, sites in inside.items():
        if sites and len(sites) + (tensor in direct) > 1 and tensor not in sampled:
            story = [(site, "and so does this one") for site in sites[1:2] if site.node is not sites[0].node]
            label = "this reentrant checkpoint runs a backward of its own to it, and it is used again"
            return _twice(tensor, first, sites[0], label, story, True)
    if wrapped.searches or not exchange.sure or len(backwards) < 2 or first.open or backwards[1].failed:
        return None
    return _in_two_backwards([tensor for tensor in watched if tensor not in sampled], first, backwards[1])


def _is_known(exchange: Exchange) -> bool:
    behind = upstream(exchange.outputs)
    return all(target.callee is None if isinstance(target, Node) else target.traced for target in behind)


def _in_two_backwards(watched: list[Tensor], first: Backward, second: Backward) -> Diagnosis | None:
    """The exchange ends once every gradient has come, so only a first backward that leaves some out does harm."""
    filled, again = ({each.leaf for each in backward.contributions} for backward in (first, second))
    both = next((tensor for tensor in watched if tensor in filled and tensor in again), None)
    if both is None or all(tensor in filled or tensor in first.possible for tensor in watched):
        return None
    story = [(first.site, "reaches it first, and leaves the exchange open for other parameters")]
    diagnosis = _twice(both, second, second.site, "reaches it again", story)
    diagnosis.advice = "add the losses, and call `backward()` once"
    return diagnosis


def _twice(
    tensor: Tensor, backward: Backward, site: Site, label: str, story: list[Note], is_reentrant: bool = False
) -> Diagnosis:
    return Diagnosis(
        CODE,
        Cost.RAISES,
        f"DistributedDataParallel marks {name_of(tensor, 'a parameter')} as ready twice",
        site=site,
        label=label,
        event=Fault(backward.site),
        outcome=raises("Expected to mark a variable ready only once"),
        story=story,
        advice=_NOT_REENTRANT if is_reentrant else "compute that part of the loss in `forward`, and return it",
        variant="reentrant" if is_reentrant else "twice",
        tensor=tensor,
    )


def _passed_unchanged(collective: Collective, backward: Backward) -> Diagnosis:
    name = collective.node.op
    return Diagnosis(
        CODE,
        Cost.HARMS,
        f"`{name}` changes a tensor that is then differentiated, but autograd does not see the change",
        site=collective.site,
        label="has no derivative",
        event=backward,
        outcome="passes the gradient on as if no other process had a part in the value",
        advice=f"use `torch.distributed.nn.functional.{name}`, or exchange a detached copy if it is only for a log",
        variant="collective",
    )
