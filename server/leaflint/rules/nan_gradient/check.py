"""An op is differentiated at a value that it ordinarily meets, and where its slope is infinite."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.graph.tensors import Node, Tensor
from leaflint.model.ops.slopes import Masked, Steep
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.nan_gradient import ranges
from leaflint.rules.policy import Cost

CODE = "nan-gradient"
_DIVISIONS = frozenset({"div", "truediv", "rtruediv", "divide", "true_divide"})
_PARTIAL = _DIVISIONS | {"sqrt", "rsqrt", "log", "log2", "log10", "acos", "asin"}
"""They give NaN or an infinity for some finite operands."""


def check(trace: Trace) -> Iterator[Diagnosis]:
    for steep in trace.of(Steep):
        if steep.node.walked_by is not None and (diagnosis := _at_the_edge(steep.node)):
            yield diagnosis
    for masked in trace.of(Masked):
        if masked.node.walked_by is not None and (node := _hidden_by(masked)):
            yield Diagnosis(
                CODE,
                Cost.WASTES,
                "the bad values of this are replaced afterwards, which leaves NaN in its gradient",
                site=node.site,
                label="an infinite slope here, times zero, gives NaN",
                event=masked,
                outcome="mends the values only",
                advice="make the operand safe first, with `clamp` or `torch.where`",
                variant="masked",
            )


def _at_the_edge(node: Node) -> Diagnosis | None:
    assert node.walked_by is not None
    operand = node.edges[0].target
    if node.op in ("acos", "arccos", "asin", "arcsin") and ranges.reaches_one(operand):
        where, advice = "1 and -1", "clamp the operand a little inside, as in `clamp(-1 + 1e-6, 1 - 1e-6)`"
    elif ranges.is_root(node) and ranges.reaches_zero(operand):
        where, advice = "0", "add a small number before the root, or use `torch.linalg.vector_norm`"
    else:
        return None
    return Diagnosis(
        CODE,
        Cost.WASTES,
        f"the slope of this is infinite at {where}, which its operand can reach",
        site=node.site,
        label="the value is finite there, but the gradient is not",
        event=node.walked_by,
        outcome="can fill the gradients with NaN",
        advice=advice,
        variant="edge",
    )


def _hidden_by(masked: Masked) -> Node | None:
    """The op whose bad values the mask is there to replace."""
    for edge in masked.node.edges:
        node = edge.target
        if not isinstance(node, Node) or node.op not in _PARTIAL:
            continue
        tested = masked.tested
        if tested is edge.tensor and masked.seeks_nan and _spreads_nan(node):
            return node
        # A mask that is made from a tensor with a graph, for `torch.where`, is `where-nan`.
        is_taken = masked.node.op == "where" and tested is not None and tested.requires_grad is not False
        if tested is not None and not is_taken and node.op in _DIVISIONS and tested is _divisor(node):
            return node
    return None


def _spreads_nan(node: Node) -> bool:
    return node.op not in _DIVISIONS or _divisor(node) is not None


def _divisor(node: Node) -> Tensor | None:
    divisor = node.arguments.get("self" if node.op == "rtruediv" else "other")
    return divisor if isinstance(divisor, Tensor) else None
