"""A term of the loss is computed from what is trained, but gives no gradient."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final

from leaflint.interpreter.state.values import Symbol, Value
from leaflint.model.events import Backward, Event, Returned
from leaflint.model.graph.tensors import Cut, Edge, Node, Tensor, upstream
from leaflint.model.graph.walks import Target, flowing
from leaflint.model.ops.optable import Trait
from leaflint.model.trace import Trace
from leaflint.model.unknown.notes import notes_of
from leaflint.model.unknown.shadows import known_tensor
from leaflint.rules.diagnosis import Diagnosis, cut_label, cut_notes
from leaflint.rules.policy import Cost

_DIFFERENCES: Final = frozenset({"sub", "isub", "rsub", "sub_"})
_QUOTIENTS: Final = frozenset({"div", "truediv", "itruediv"})
_WEIGHTINGS: Final = _QUOTIENTS | {"mul", "rmul", "imul"}
_LONGEST_SUM: Final = 64
_STAND_IN = "use a differentiable stand-in, such as softmax or a sigmoid"
_ADVICE: Final = {
    "discrete": _STAND_IN,
    "flat": _STAND_IN,
    "numpy": "compute this term with torch functions",
    "no_grad": "compute this term with grad mode on",
    "grad": "pass `create_graph=True`",
    "detach": "compute this term from the tensor itself",
    "data": "compute this term from the tensor itself",
}


def check(trace: Trace) -> Iterator[Diagnosis]:
    for backward in trace.of(Backward):
        if backward.cuts and backward.accumulates and not backward.failed:
            yield from _in_loss(backward, backward.edges)
    for end in trace.of(Returned):
        yield from _in_loss(end, [Edge(t.node, t, False) for t in end.results[:1] if t.node and t.cut])


def _in_loss(end: Event, roots: list[Edge]) -> Iterator[Diagnosis]:
    sums = list(_sums(roots))
    if any(map(_is_straight_through, sums)):
        return
    for node in sums:
        operands = list(node.arguments.values())[:2]
        for term, other in zip(operands, reversed(operands), strict=True):
            live = known_tensor(other)
            edges = [edge for edge in node.edges if edge.tensor is live]
            if live is None or not edges or not _is_scalar(term, live):
                continue
            own = [edge for edge in node.edges if edge.tensor is not live]
            if (cut := _blamed(node, _cut_of(term), own, edges, end)) is not None:
                yield _diagnosis(cut, node, end)


def _sums(roots: list[Edge]) -> Iterator[Node]:
    """The additions that make up a loss, through any weights."""
    nodes = [edge.target for edge in roots if isinstance(edge.target, Node)]
    for node in nodes:
        if (node.entry and Trait.ADDS in node.entry.traits) or node.op in _DIFFERENCES:
            yield node
        if len(nodes) < _LONGEST_SUM and (node.linear or node.op in _WEIGHTINGS):
            edges = (edge for edge in node.edges if node.op not in _QUOTIENTS or edge.operand != "other")
            nodes += [edge.target for edge in edges if isinstance(edge.target, Node) and edge.target not in nodes]


def _is_straight_through(node: Node) -> bool:
    """`value + soft - soft.detach()` gives a value the gradient of another on purpose."""
    operands = (known_tensor(value) for value in node.arguments.values())
    return node.op in _DIFFERENCES and any(each and each.op in ("detach", "data") for each in operands)


def _is_scalar(term: Value, live: Tensor) -> bool:
    """Only a single number is a term of the loss. A constant that is added element by element is often a mask."""
    tensor = known_tensor(term)
    if tensor is None or tensor.shape is not None:
        return tensor is None or tensor.shape == ()
    factors = tensor.node.arguments.values() if tensor.node and tensor.node.op in _WEIGHTINGS else ()
    return live.shape == () or any(isinstance(each, Tensor) and each.shape == () and each.cut for each in factors)


def _cut_of(term: Value) -> Cut | None:
    if (tensor := known_tensor(term)) is not None:
        return tensor.cut
    cut = notes_of(term).cut if isinstance(term, Symbol) else None
    return cut if isinstance(cut, Cut) else None


def _blamed(node: Node, history: Cut | None, own: list[Edge], live: list[Edge], end: Event) -> Cut | None:
    """The cut that keeps a term from the parameters that the other, live side of the sum trains."""
    if history is None or any(map(_may_learn, flowing(own))):
        return None
    reached, passed_on = set(upstream(live)), flowing(own)
    # After `+=`, a tensor's history holds the term's too.
    sides = (edge.tensor.cut for edge in live if edge.tensor.node is edge.target)
    in_live_side = {cut for side in sides if side for cut in side.history()}
    cuts = sorted(_last_cuts(history), key=lambda cut: cut.site.time)
    # A constant that also enters the live side is a shift, as in a stable logsumexp.
    if any(cut in in_live_side or cut.site.loop_between(end.site) for cut in cuts):
        return None
    for cut in cuts:
        behind = set(upstream(cut.edges)) - passed_on
        shared = [target for target in behind & reached if _may_learn(target) or isinstance(end, Returned)]
        if cut.kind in _ADVICE and shared and not _is_meant(cut, node) and not _may_be_a_target(cut, own, end):
            return cut
    return None


def _last_cuts(history: Cut) -> list[Cut]:
    """The cuts nearest to the term. One that cut no graph, as a comparison of labels, gives way to those before it."""
    cuts = list(history.history(past_cuts=False))
    for cut in cuts:
        if len(cuts) < _LONGEST_SUM and not any(edge.tensor.likely_has_graph for edge in cut.edges):
            cuts += [each for before in cut.earlier for each in before.history(past_cuts=False) if each not in cuts]
    return cuts


def _may_learn(target: Target) -> bool:
    """Whether parameters may lie there: it is an unknown call, or a leaf that is likely to require grad."""
    return target.callee is not None if isinstance(target, Node) else target.likely_has_graph


def _is_meant(cut: Cut, node: Node) -> bool:
    """A scalar that is detached as it is, or a detached value that is subtracted, only sets the value of the loss."""
    if cut.kind not in ("detach", "data", "no_grad"):
        return False
    is_subtracted = node.op in _DIFFERENCES
    if is_subtracted or any(edge.tensor.loss_of for edge in cut.edges):
        return True
    is_trained_apart = any(isinstance(edge.target, Node) and edge.target.walked_by for edge in cut.edges)
    return any(edge.tensor.shape == () for edge in cut.edges) and (is_trained_apart or not _is_weighted(cut))


def _is_weighted(cut: Cut) -> bool:
    """Nobody weighs a term that is only there to be shown."""
    products = (each for each in ast.walk(cut.site.statement) if isinstance(each, ast.BinOp))
    return any(isinstance(each.op, ast.Mult) and cut.site.node in (each.left, each.right) for each in products)


def _may_be_a_target(cut: Cut, own: list[Edge], end: Event) -> bool:
    """Whether the cut value may be a target, and an unknown argument the prediction that is compared with it."""
    if not isinstance(end, Returned) or cut.kind not in ("detach", "no_grad"):
        return False
    return any(isinstance(each, Tensor) and each.requires_grad is None for each in flowing(own))


def _diagnosis(cut: Cut, node: Node, end: Event) -> Diagnosis:
    return Diagnosis(
        "silent-cut" if cut.kind in ("detach", "data", "grad") else "constant-term",
        Cost.FREEZES,
        "a term of the loss is computed from this, which passes no gradient back, so the term trains nothing",
        site=cut.site,
        label=cut_label(cut),
        event=end,
        outcome="gets no gradient from that term",
        story=[*cut_notes(cut), (node.site, "adds it to terms that have a graph")],
        advice=_ADVICE[cut.kind],
        variant="term",
        cut=cut,
    )
