"""Which values a tensor plainly takes, told from the ops that made it."""

from __future__ import annotations

from leaflint.model.graph.tensors import Node, Tensor
from leaflint.model.ops import traits

_PRODUCTS = frozenset({"matmul", "mm", "bmm", "linear", "dot", "mul"})
_CLAMPS = frozenset({"clamp", "clip", "clamp_min"})
_DEEPEST = 6


def is_root(node: Node) -> bool:
    return node.op == "sqrt" or (node.op == "pow" and _exponent(node) == 0.5)


def reaches_one(target: Node | Tensor) -> bool:
    """A cosine, which is 1 for parallel vectors, or what is clamped to exactly that range."""
    node = _maker(target)
    if node is None:
        return False
    if node.op in _CLAMPS:
        return node.arguments.get("max") == 1 or node.arguments.get("min") == -1
    if node.op == "sum":
        return reaches_one(node.edges[0].target)
    factors = [_maker(edge.target) for edge in node.edges] if node.op in _PRODUCTS else []
    is_of_unit_vectors = len(factors) == 2 and all(factor and factor.op == "normalize" for factor in factors)
    return is_of_unit_vectors or node.op in ("cosine_similarity", "CosineSimilarity")


def reaches_zero(target: Node | Tensor, depth: int = 0) -> bool:
    """A variance, a squared distance, two or three squares added up, or what is clamped at zero."""
    node = _maker(target)
    if node is None or depth == _DEEPEST:
        return False
    if node.op in _CLAMPS:
        return node.arguments.get("min") == 0
    if node.op in ("sum", "mean", "var"):
        # Many terms are all zero only for equal points. Over a whole batch, even that is rare.
        base = _squared(node.edges[0].target)
        is_distance = base is not None and (maker := _maker(base)) is not None and maker.op == "sub"
        return node.arguments.get("dim") is not None and (node.op == "var" or is_distance)
    if node.op == "add":
        return len(node.edges) == 2 and all(reaches_zero(edge.target, depth + 1) for edge in node.edges)
    return node.op == "abs" or _squared(node) is not None


def _squared(target: Node | Tensor) -> Node | Tensor | None:
    """What it is the square of."""
    node = _maker(target)
    if node is None:
        return None
    is_product = node.op == "mul" and len(node.edges) == 2 and node.edges[0].target is node.edges[1].target
    is_square = is_product or node.op == "square" or (node.op == "pow" and _exponent(node) == 2)
    return node.edges[0].target if is_square else None


def _exponent(node: Node) -> object:
    return node.arguments.get("exponent", node.arguments.get("other"))


def _maker(target: Node | Tensor) -> Node | None:
    while isinstance(target, Node) and (target.op == "index" or traits.rearranges(target.op)) and target.edges:
        target = target.edges[0].target
    return target if isinstance(target, Node) and target.edges else None
