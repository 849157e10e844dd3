"""A term is added to a sum that has it already."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Final, NamedTuple

from leaflint.model.graph.tensors import Edge, Node
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.evidence.losses import losses, nodes_behind, only_weighs
from leaflint.rules.policy import Cost

_MOST_TERMS: Final = 32
_SCORES: Final = frozenset({"mean", "sum", "norm"})


class Term(NamedTuple):
    edge: Edge
    added_by: Node | None


def check(trace: Trace) -> Iterator[Diagnosis]:
    for end, roots in losses(trace):
        for total in nodes_behind(roots, only_weighs):
            if not _adds(total) or len(total.edges) != 2:
                continue
            fewer, more = sorted((list(islice(_terms(edge), _MOST_TERMS)) for edge in total.edges), key=len)
            again = [next((other for other in more if _is_same(term, other)), None) for term in fewer]
            first = again[0]
            # A loop may add one penalty for each of its turns.
            if all(again) and first and first.added_by and first.added_by.site.node is not total.site.node:
                yield Diagnosis(
                    "loss-term",
                    Cost.HARMS,
                    "a term is added to the loss twice",
                    site=total.site,
                    label="adds it to a sum that has it already",
                    event=end,
                    outcome="counts both",
                    story=[
                        (first.edge.tensor.site, "the term is computed here"),
                        (first.added_by.site, "it is added here"),
                    ],
                    advice="add each term in one place",
                )


def _adds(node: Node) -> bool:
    return node.entry is not None and node.entry.adds and "alpha" not in node.arguments


def _terms(edge: Edge, added_by: Node | None = None, depth: int = _MOST_TERMS) -> Iterator[Term]:
    """A weighted term is one of its own, so that only equal weights are compared."""
    node = edge.target
    if isinstance(node, Node) and _adds(node) and depth:
        for inner in node.edges:
            yield from _terms(inner, node, depth - 1)
    else:
        yield Term(edge, added_by)


def _is_same(one: Term, other: Term) -> bool:
    """The results of one unknown call share a node, and a layer's output may well be added twice."""
    if one.edge.target is not other.edge.target or one.edge.tensor is not other.edge.tensor:
        return False
    return any(map(_is_a_score, nodes_behind([one.edge], lambda node: only_weighs(node) and not _adds(node))))


def _is_a_score(node: Node) -> bool:
    return node.op in _SCORES or (node.entry is not None and "reduction" in node.entry.keywords)
