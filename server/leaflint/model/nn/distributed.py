"""DistributedDataParallel, and the collectives of `torch.distributed`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Final

from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Context, Extent, Instance, Seq, Value
from leaflint.model.events import Distributed, Event
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import Edge, Node, Tensor
from leaflint.model.nn import modules
from leaflint.model.unknown import shadows
from leaflint.model.world import Model, World

_IGNORED: Final = "_ddp_params_and_buffers_to_ignore"
_SYNCS: Final = "require_backward_grad_sync"


@dataclass(eq=False, slots=True)
class Exchange(Event):
    """A forward after which DistributedDataParallel waits for each parameter's gradient, once."""

    wrapped: Distributed
    outputs: list[Edge]
    sure: bool
    """False if the exchange may be turned off for this forward."""


@dataclass(eq=False, slots=True)
class Collective(Event):
    """A tensor with a graph is overwritten by an exchange between processes, of which autograd knows nothing."""

    node: Node


def wrap(w: World, instance: Instance, inner: Value, call: Call) -> Distributed | None:
    """None if it is not known what the wrapper expects."""
    instance.attributes[_SYNCS] = True
    searches = w.flag(call.get(None, "find_unused_parameters", False))
    if not isinstance(inner, Instance) or searches is None or w.flag(call.get(None, "static_graph")) is not False:
        return None
    ignored = inner.attributes.get(_IGNORED, Seq("list", []))
    if not isinstance(ignored, Seq) or ignored.extent is not Extent.EXACT:
        return None
    if not all(isinstance(name, str) for name in ignored.items):
        return None
    named = modules.named_tensors(w, inner)
    wanted = [tensor for name, tensor in named.items() if tensor.requires_grad and name not in ignored.items]
    return w.trace.add(Distributed(w.m.site(call.node), inner, wanted, searches))


def note_forward(w: World, instance: Instance, wrapped: Distributed, result: Value, call: Call) -> None:
    syncs = w.flag(instance.attributes.get(_SYNCS))
    if w.mode.enabled and syncs is not False:
        outputs = graph.edges_to(w, shadows.tensors_in(w, result)) if wrapped.searches else []
        w.trace.add(Exchange(w.m.site(call.node), wrapped, outputs, syncs is True))


def in_sampled_containers(module: Instance) -> Iterator[Tensor]:
    """A loop that is run short need not visit, once each, the layers that another such loop has built."""
    for _, part in modules.descendants(module):
        state = modules.state_of(part)
        if isinstance(part, Instance) and state and state.items and state.items.extent is not Extent.EXACT:
            yield from modules.tensors_below(part)


def no_sync(instance: Instance) -> Context:
    def run(body: Callable[[Value], None]) -> None:
        before, instance.attributes[_SYNCS] = instance.attributes.get(_SYNCS), False
        try:
            body(None)
        finally:
            instance.attributes[_SYNCS] = before

    return Context(run)


def _ignore(w: World, call: Call) -> Value:
    module = call.get(0, "module")
    if not isinstance(module, Instance):
        return MISSING
    module.attributes[_IGNORED] = call.get(1, "params_and_buffers_to_ignore")
    return None


def _overwrite(name: str, w: World, call: Call) -> Value:
    """Backward passes through as if nothing had happened. No version is counted."""
    tensor = shadows.known_tensor(call.get(0, "tensor"))
    if tensor is None or tensor.node is None or tensor.base is not None or not w.mode.enabled:
        return MISSING
    site = w.m.site(call.node)
    node = Node(name, site, graph.edges_to(w, [tensor]), frees=False, linear=True)
    graph.rewrite_history(w, tensor, node, tensor.requires_grad)
    w.trace.add(Collective(site, node))
    return w.m.unknown(call.node, sort="text")


def _gather(into: str, sent: str, w: World, call: Call) -> Value:
    """What arrives has no graph, not even the part that this process sent."""
    targets, source = call.get(0, into), shadows.as_tensor(w, call.get(1, sent))
    parts = targets.items if isinstance(targets, Seq) else [targets]
    w.last_unseen = w.m.clock  # The other processes have a part in the result.
    if source is None or not all(isinstance(part, Tensor) and part.requires_grad is False for part in parts):
        return MISSING
    cut = graph.cut_behind(w, "collective", w.m.site(call.node), [source])
    for part in shadows.tensors_in(w, targets):
        part.cut = cut
    return w.m.unknown(call.node, sort="text")


MODELS: Final[dict[str, Model]] = {
    "torch.nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model": _ignore,
    **{f"torch.distributed.{name}": partial(_overwrite, name) for name in ("all_reduce", "reduce", "broadcast")},
    "torch.distributed.all_gather": partial(_gather, "tensor_list", "tensor"),
    **{
        f"torch.distributed.{name}": partial(_gather, "output_tensor", "input_tensor")
        for name in ("all_gather_single", "all_gather_into_tensor", "_all_gather_base")
    },
}
