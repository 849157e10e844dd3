"""Which tensors an optimizer holds, or may hold."""

from __future__ import annotations

from collections.abc import Iterable

from leaflint.interpreter.state.values import Extent, Instance, Seq, Symbol, Table, Value
from leaflint.model.events import Optimizer
from leaflint.model.graph.tensors import Tensor
from leaflint.model.unknown import shadows
from leaflint.model.unknown.notes import notes_of
from leaflint.model.world import World


def optimizer_of(value: Value) -> Optimizer | None:
    if isinstance(value, Symbol):
        return None if value.notes is None else notes_of(value).optimizer
    return value.meaning if isinstance(value, Instance) and isinstance(value.meaning, Optimizer) else None


def held_by(optimizer: Optimizer) -> list[Tensor]:
    groups = [
        group.entries.get("params", (None, None))[1] for group in optimizer.groups.items if isinstance(group, Table)
    ]
    values = [value for group in groups if isinstance(group, Seq) for value in group.items]
    return list(dict.fromkeys(tensor for value in values if (tensor := shadows.known_tensor(value)) is not None))


def is_open(optimizer: Optimizer) -> bool:
    """Whether it may hold tensors that are not listed."""
    return optimizer.groups.extent is Extent.OPEN


def unclaimed(w: World) -> list[Tensor]:
    """The leaves that an unknown optimizer may hold. Two optimizers are presumed to share none."""
    claimed = {tensor for optimizer in w.trace.of(Optimizer) for tensor in held_by(optimizer)}
    return [leaf for leaf in w.leaves if leaf not in claimed or leaf.lost_at is not None]


def rests_around(w: World, tensors: Iterable[Tensor]) -> list[Tensor]:
    """The stand-ins of the optimizers that hold one of these leaves, or may. What is done to those, is to them."""
    filled = [optimizer for optimizer in w.trace.of(Optimizer) if optimizer.rest.contributions]
    leaves = {tensor for tensor in tensors if tensor.node is None} if filled else set()
    return [each.rest for each in filled if leaves and (is_open(each) or not leaves.isdisjoint(held_by(each)))]


def substitute(w: World, stand_in: Tensor, parameters: list[Value]) -> None:
    """The parameters that a stand-in represents have become known."""
    for group in (group for optimizer in w.trace.of(Optimizer) for group in optimizer.groups.items):
        members = group.entries.get("params", (None, None))[1] if isinstance(group, Table) else None
        if isinstance(members, Seq) and stand_in in members.items:
            members.items = [*(member for member in members.items if member is not stand_in), *parameters]
