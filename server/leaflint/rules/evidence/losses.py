"""The part of a graph that makes a loss out of a model's outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Final

from leaflint.model.events import Backward, Event, Returned
from leaflint.model.graph.tensors import Edge, Node
from leaflint.model.trace import Trace

WEIGHTINGS: Final = frozenset({"mul", "rmul", "imul", "div", "truediv", "itruediv"})
_MOST_NODES: Final = 64


def losses(trace: Trace) -> Iterator[tuple[Event, list[Edge]]]:
    """What each backward starts from, and what code that is written to be differentiated returns."""
    for backward in trace.of(Backward):
        if backward.accumulates and not backward.failed:
            yield backward, backward.edges
    for end in trace.of(Returned):
        yield end, [Edge(result.node, result, False) for result in end.results[:1] if result.node]


def nodes_behind(roots: list[Edge], passes: Callable[[Node], bool]) -> list[Node]:
    """The nodes that are reached through those that pass the test, nearest first."""
    nodes = [edge.target for edge in roots if isinstance(edge.target, Node)]
    for node in nodes:
        if len(nodes) < _MOST_NODES and passes(node):
            nodes += [edge.target for edge in node.edges if isinstance(edge.target, Node) and edge.target not in nodes]
    return nodes


def only_weighs(node: Node) -> bool:
    return node.linear or node.op in WEIGHTINGS
