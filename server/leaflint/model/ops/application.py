"""One use of an op of the table, and the node that it leaves in the graph."""

from __future__ import annotations

from typing import Final

from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import CONSTANT_TYPES, Symbol, Value
from leaflint.model.events import Kept, LossComputed
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import Cut, Edge, Maybe, Node, Tensor
from leaflint.model.ops import slopes
from leaflint.model.ops.optable import Op, Trait
from leaflint.model.unknown import shadows
from leaflint.model.world import World

_REORDERED: Final = frozenset({"transpose", "permute", "expand", "movedim", "mT", "t", "T"})
_NO_SYMBOLS: Final = CONSTANT_TYPES | {Tensor}
_SLICED: Final = frozenset({"index", "narrow", "chunk", "split"})


class Application:
    __slots__ = ("arguments", "name", "node", "op", "operands", "requires_grad", "saves", "site", "tensors")

    def __init__(
        self, op: Op, site: Site, arguments: dict[str, Value], operands: dict[str, list[Tensor]], tensors: list[Tensor]
    ) -> None:
        self.op, self.name, self.site, self.arguments = op, op.label, site, arguments
        self.operands, self.tensors = operands, tensors
        self.saves: tuple[str, ...] = ()
        """The operands and results that its node keeps, as the table names them."""
        self.requires_grad: Maybe = False
        self.node: Node | None = None


def is_number(value: Value) -> bool:
    return isinstance(value, (int, float)) or (isinstance(value, Symbol) and value.sort == "number")


def record(w: World, use: Application) -> None:
    """Makes the op's node, with what it saves of its operands."""
    op = use.op
    if op.is_discrete:
        return
    used_at = None if op.may_do_nothing else use.site
    edges, records = [], w.mode.enabled is not False
    for name, group in use.operands.items():
        if name not in op.constants:
            for tensor in group:
                if tensor.base is not None or tensor.possible_base is not None:
                    graph.refresh(w, tensor, used_at)
                if records and (requires_grad := tensor.requires_grad) is not False:
                    sure = requires_grad is True and name in op.gradients and not tensor.inference
                    edges.append(Edge(tensor.node or tensor, tensor, sure, False, name))
    if not edges:
        return
    use.requires_grad = graph.tracked(use.site, edges)
    node = use.node = Node(use.name, use.site, edges, linear=op.is_linear, entry=op, arguments=use.arguments)
    w.last_recorded = use.site.time
    if "reduction" in op.keywords or "reduction" in use.arguments:
        w.trace.add(LossComputed(use.site, node))
    _choose_saves(use, node)
    for name in use.saves:
        for tensor in use.operands.get(name, ()):
            if name not in op.copies or not _may_be_strided(tensor, op.copies[name]):
                graph.save(w, node, tensor)
    if op.adds:
        node.constant_terms = _constant_terms(w, use)
    elif use.name in ("sub", "isub", "sub_"):
        # A detached tensor is often taken away on purpose, to set a value, but a number is a lost term here too.
        terms = _constant_terms(w, use)
        node.constant_terms = tuple(t for t in terms if all(cut.kind == "item" for cut in t.history(past_cuts=False)))
    elif use.name in slopes.WATCHED:
        slopes.note(w, node, use.tensors)


def _choose_saves(use: Application, node: Node) -> None:
    """Each operand that needs a gradient has its own needs. The node frees something if any of them does."""
    op, surely_frees, is_hollow = use.op, False, False
    answers: set[Maybe] = set()
    for edge in node.edges:
        tensor, gradient = edge.tensor, op.gradients.get(edge.operand)
        if gradient is None:
            answers.add(None)
            continue
        answers.add(gradient.frees)
        edge.flat = gradient.zero
        if tensor.base is not None and tensor.node is None and not tensor.has_own_flag:
            is_hollow = is_hollow or tensor.is_hollow
            if len(use.tensors) > 1 or Trait.SCALES in op.traits:
                continue  # A product saves nothing for an operand that has nowhere to send its gradient.
        if edge.sure:
            surely_frees = surely_frees or bool(gradient.frees)
            is_first = not use.saves or use.saves == gradient.saves
            use.saves = gradient.saves if is_first else tuple(sorted({*use.saves, *gradient.saves}))
    node.frees = True if surely_frees else None if is_hollow or len(answers) > 1 else answers.pop()


def _may_be_strided(tensor: Tensor, lowest_rank: int) -> bool:
    """Whether it is likely to be laid out so that the op makes a copy."""
    if tensor.contiguous:
        return False
    rank = 2 if tensor.op in ("t", "T") else None if tensor.shape is None else len(tensor.shape)
    if rank is None:
        return tensor.op in _REORDERED
    return rank >= min(lowest_rank, 3) and (tensor.op in _REORDERED or (tensor.op in _SLICED and bool(tensor.base)))


def _constant_terms(w: World, use: Application) -> tuple[Cut, ...]:
    if not w.has_cuts:
        return ()
    terms = []
    for value in list(use.arguments.values())[:2]:
        tensor = shadows.known_tensor(value)
        if (tensor is None or tensor.requires_grad is False) and (cut := shadows.cut_of(w, value)) is not None:
            terms.append(cut)
    return tuple(terms)


def history(w: World, use: Application) -> Cut | None:
    """The cuts behind the operands."""
    if not w.has_cuts:
        return None
    cuts = []
    for tensor in use.tensors:
        cuts.append(tensor.cut)
    for value in use.arguments.values():
        if type(value) not in _NO_SYMBOLS and isinstance(value, Symbol):
            cuts.append(shadows.cut_of(w, value))
    return graph.join(use.site, cuts)


def note_total(w: World, use: Application, result: Tensor) -> None:
    """A sum in a loop may be a running total."""
    if use.op.gathers and use.site.iteration is not None and use.node is not None:
        w.trace.add(Kept(use.site, result, None, Edge(use.node, result, use.requires_grad is True)))
