"""The side of `torch.where` that is not chosen can still make the gradient NaN."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import Where
from leaflint.model.graph.tensors import Node, Tensor
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.policy import Cost

# Their derivative is infinite or undefined somewhere.
_SINGULAR = frozenset({"sqrt", "rsqrt", "log", "log2", "log10", "log1p", "reciprocal", "acos", "asin", "rtruediv"})
_DIVISIONS = frozenset({"div", "truediv"})
_MOST_NODES = 8


def check(trace: Trace) -> Iterator[Diagnosis]:
    for where in trace.of(Where):
        cut, node = where.condition.cut, where.result.node
        if cut is None or cut.kind != "discrete" or node is None or node.walked_by is None:
            continue
        tested = {edge.tensor for edge in cut.edges}
        tested |= {e.tensor for t in list(tested) if t.op == "abs" and t.node for e in t.node.edges}
        singular = next((found for side in where.sides if (found := _singular_op(side, tested))), None)
        if singular is not None:
            yield Diagnosis(
                "where-nan",
                Cost.WASTES,
                "this is still differentiated where `torch.where` does not choose it, which can make the gradient NaN",
                site=singular.site,
                label="an infinite slope here, times zero, gives NaN",
                event=where,
                outcome="chooses afterwards",
                advice="make the operand safe first, with an inner `torch.where` or `clamp`",
            )


def _singular_op(side: Tensor, tested: set[Tensor]) -> Node | None:
    """An op on the way from what the condition tests to one side, whose slope can be infinite at those values."""
    pending = [side.node] if side.node is not None else []
    for node in pending:
        if _is_singular_in(node, tested):
            return node
        if len(pending) < _MOST_NODES:
            pending += [e.target for e in node.edges if isinstance(e.target, Node) and e.tensor not in tested]
    return None


def _is_singular_in(node: Node, tested: set[Tensor]) -> bool:
    operands = [edge.tensor for edge in node.edges]
    if node.op not in _DIVISIONS:
        return node.op in _SINGULAR and not tested.isdisjoint(operands)
    # The last operand with a graph is the divisor only if the node saved it.
    return any(last in tested and saved.tensor is last for last in operands[-1:] for saved in node.saved)
