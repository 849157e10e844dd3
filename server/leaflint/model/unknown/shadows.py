"""Unknown values as tensors. A symbol gets such a tensor, its shadow, only once the program uses it as one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from leaflint.interpreter.objects.containers import parts_of
from leaflint.interpreter.state.values import (
    MISSING,
    Extent,
    Foreign,
    Instance,
    Items,
    Library,
    Seq,
    Stream,
    Symbol,
    Table,
    Value,
)
from leaflint.model.events import GradRead
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import Cut, Edge, Node, Packed, Tensor, mode_at
from leaflint.model.ops.opdata import find_op
from leaflint.model.unknown.notes import notes_of
from leaflint.model.world import World

_DEEPEST: Final = 24
_MOST_STEPS: Final = 4
_LINEAR: Final = frozenset({"add", "sub", "neg", "sum", "mean"})
_COMPARISONS: Final = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "and", "or", "invert"})


@dataclass(frozen=True, slots=True)
class AbsentGrad:
    """The `None` that a read of `.grad` gave."""

    read: GradRead


def known_tensor(value: Value) -> Tensor | None:
    """The tensor that a value is already known to be."""
    meant = value.meaning if isinstance(value, Symbol) else value
    return meant if isinstance(meant, Tensor) else None


def tensor_with_known_flag(value: Value) -> Tensor | None:
    """The tensor behind a value, if it is known whether it requires grad."""
    tensor = known_tensor(value)
    return tensor if tensor is not None and tensor.requires_grad is not None else None


def single_tensor(value: Value) -> Tensor | None:
    """The tensor that a value surely is. The result of an unknown call may be a container of them instead."""
    tensor = known_tensor(value)
    if tensor is None or not isinstance(value, Symbol):
        return tensor
    may_be_container = tensor.node is not None and tensor.node.callee is not None
    return tensor if tensor.traced and not may_be_container else None


def indexed_tensor(value: Value, index: Value) -> Tensor | None:
    """The tensor that an indexed value surely is. An index such as `[:, 0]` shows that it is no container."""
    parts = index.items if isinstance(index, Seq) and index.kind == "tuple" else ()
    tensor = tensor_with_known_flag(value) if any(part is ... or isinstance(part, slice) for part in parts) else None
    return tensor or single_tensor(value)


def follows_from_a_result(symbol: Symbol, depth: int = 0) -> bool:
    """Whether it is worked out, in a few steps, from what a model or the like gave."""
    if any(tensor.computed for tensor in map(known_tensor, symbol.sources) if tensor is not None):
        return True
    unknown = (each for each in symbol.sources if isinstance(each, Symbol) and each.meaning is None and not each.sort)
    return symbol.how != "call" and depth < _MOST_STEPS and any(follows_from_a_result(s, depth + 1) for s in unknown)


def as_tensor(w: World, value: Value, depth: int = 0) -> Tensor | None:
    """The value as a tensor, for which a symbol gets its shadow now. None for what cannot be one."""
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, Symbol) or value.sort:
        return None
    if value.meaning is None:
        value.meaning = _shadow(w, value, depth)
    return value.meaning if isinstance(value.meaning, Tensor) else None


def tensors_in(w: World, value: Value, depth: int = 0) -> list[Tensor]:
    """The tensors in a value or in its nested containers, taking unknown values for tensors."""
    if isinstance(value, (Seq, Table)):
        if depth > _DEEPEST:
            return []
        found = [tensor for item in parts_of(value) for tensor in tensors_in(w, item, depth + 6)]
        if value.extent is Extent.OPEN:
            found.append(graph.unknown_tensor("item", w.m.site(w.m.statement)))
        return found
    if isinstance(value, Items) and depth <= _DEEPEST:
        return [_made_from(w, [tensor for held in value.holds for tensor in tensors_in(w, held, depth + 6)])]
    if isinstance(value, (Instance, Items, Stream)) or (isinstance(value, Foreign) and not isinstance(value, Tensor)):
        return [graph.unknown_tensor("object", w.m.site(w.m.statement))]  # It may hold tensors, or be one.
    tensor = as_tensor(w, value, depth)
    return [] if tensor is None else [tensor]


def _made_from(w: World, sources: list[Tensor]) -> Tensor:
    """One tensor that stands for any number of pieces of the sources, such as those that `chunk` gives."""
    site = w.m.site(w.m.statement)
    piece = graph.unknown_tensor("object", site)
    piece.cut = graph.join(site, [source.cut for source in sources])
    if edges := graph.edges_to(w, sources, sure=False):
        piece.node = Node("index", site, edges, frees=False)
        piece.computed = any(source.likely_has_graph for source in sources)
    return piece


def _shadow(w: World, symbol: Symbol, depth: int) -> Tensor:
    """Builds the graph that the symbol may have, from how it was derived. No edge of it is sure."""
    site, name = symbol.site, symbol.name
    tensor = graph.unknown_tensor(name or symbol.how, site)
    if depth > _DEEPEST or not symbol.sources:
        return tensor
    operands = symbol.sources[1:] if symbol.how == "call" else symbol.sources
    if symbol.how in ("attribute", "item", "element"):
        operands = operands[:1]
    sources = [source for operand in operands for source in tensors_in(w, operand, depth + 1)]
    tensor.cut = graph.join(site, [source.cut for source in sources] + [cut_of(w, operand) for operand in operands])
    if symbol.how in ("attribute", "item", "element") and sources:
        return _part_of(tensor, sources[0], symbol.how == "item" and isinstance(symbol.sources[1], Seq))
    is_operator = symbol.how == "operator"
    op = find_op(f"Tensor.{name}") if symbol.how == "method" else None
    if (is_operator and name in _COMPARISONS) or (op is not None and op.outputs[0].differentiable is False):
        tensor.requires_grad, tensor.dtype = False, "bool" if is_operator else None
        return tensor
    joins_lists = is_operator and any(isinstance(operand, Seq) for operand in operands)
    is_math = (is_operator and not joins_lists) or (op is not None and op.outputs[0].alias == "fresh")
    if is_math and (mode_at(site).enabled is False or all(source.requires_grad is False for source in sources)):
        tensor.requires_grad = False if sources else None
        return tensor
    edges = graph.edges_to(w, [*sources, *leaves_held_by(symbol)], sure=False)
    tensor.node = Node(name or "call", site, edges, linear=name in _LINEAR)
    if not is_operator and op is None:
        tensor.node.callee = symbol.sources[0] if symbol.how == "call" else symbol
        tensor.computed = not isinstance(symbol.sources[0], Library) or not symbol.inert
    else:
        tensor.computed = any(source.computed for source in sources)
        if op is not None and op.outputs[0].dtype == "first" and sources:
            tensor.dtype = sources[0].dtype
    return tensor


def leaves_held_by(symbol: Symbol) -> list[Tensor]:
    """The parameters that the code which made an unknown value was given."""
    held = (each for whole in symbol.lineage() for held in whole.holds for each in _unpacked(held))
    found = (notes_of(each).weights if isinstance(each, Symbol) and each.notes else each for each in held)
    return list(dict.fromkeys(each for each in found if isinstance(each, Tensor)))


def _unpacked(held: Value) -> Iterable[Value]:
    return (tensor for tensor in held.tensors if tensor.is_parameter) if isinstance(held, Packed) else (held,)


def _part_of(part: Tensor, whole: Tensor, has_axes: bool) -> Tensor:
    """An item of an unknown call's result shares that call's node. One that is indexed by axes is a slice."""
    part.computed = whole.computed
    if whole.node is not None and whole.node.callee is not None and not has_axes:
        part.node = whole.node
    elif whole.requires_grad is not False and whole.computed:
        part.node = Node("index", part.site, [Edge(whole.node or whole, whole, False)], frees=False)
    elif whole.requires_grad is False and whole.computed:
        part.requires_grad = False
    return part


def cut_of(w: World, value: Value, depth: int = 0) -> Cut | None:
    """Where a number, an array or a list lost the graph that it was computed from."""
    if not w.has_cuts or depth > _DEEPEST:
        return None
    if isinstance(value, Tensor):
        return value.cut
    if isinstance(value, Seq):
        return graph.join(w.m.site(w.m.statement), [cut_of(w, item, depth + 6) for item in value.items])
    if not isinstance(value, Symbol):
        return None
    if isinstance(value.meaning, Tensor):
        return value.meaning.cut
    if not value.sources and value.notes is None:
        return None
    notes = notes_of(value)
    if notes.cut is MISSING:
        notes.cut = graph.join(value.site, [cut_of(w, source, depth + 1) for source in value.sources])
    return notes.cut


def learn_requires_grad(w: World, tensor: Tensor) -> None:
    """A tensor that the program differentiates requires grad. So does its operand, if only one of them can."""
    pending = [tensor]
    while pending:
        tensor = pending.pop()
        node = tensor.node
        if tensor.requires_grad is None:
            tensor.requires_grad = True
        if node is None:
            continue
        w.hindsight.recording.update(mode_at(node.site).doubts)
        if any(edge.sure for edge in node.edges):
            pending += [e.tensor for e in node.edges if e.sure and e.tensor.requires_grad is None]
            continue
        candidates = [edge for edge in node.edges if edge.tensor.computed]
        if not candidates and node.callee is None:
            candidates = node.edges
        if len(candidates) == 1 and (node.callee is None or len(node.edges) > 1 or node.op != "call"):
            candidates[0].sure = True
            if candidates[0].tensor.node is candidates[0].target or candidates[0].tensor is candidates[0].target:
                pending.append(candidates[0].tensor)
