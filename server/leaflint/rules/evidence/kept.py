"""What a loop keeps from turn to turn in a list, a dict or a running total, and the graphs that this holds alive."""

from __future__ import annotations

import ast
from collections.abc import Set
from dataclasses import dataclass, field
from itertools import combinations, islice
from typing import Final

from leaflint.interpreter.objects.containers import parts_of
from leaflint.interpreter.state.values import Extent, Seq, Table
from leaflint.model.events import Kept
from leaflint.model.graph.tensors import Edge, Node
from leaflint.model.graph.walks import Target
from leaflint.model.trace import Trace
from leaflint.model.unknown.shadows import known_tensor

_MOST_STORES: Final = 400
_MOST_ADDITIONS: Final = 16
_LONGEST_CHAIN: Final = 64


@dataclass(eq=False, slots=True)
class Store:
    """One container, or one running total, as one place in the code adds to it."""

    container: Seq | Table | None
    """None for a total."""
    additions: list[Kept] = field(default_factory=list)

    def still_held(self) -> list[Kept]:
        """The first additions that the container has not let go of."""
        held = (kept for kept in self.additions if kept.holder is None or _is_still_held(kept, kept.holder, self))
        return list(islice(held, _MOST_ADDITIONS))

    def two_turns(self) -> tuple[Kept, Kept] | None:
        """Two additions in different turns of a loop, of which the second does not replace the first."""
        for first, second in combinations(self.still_held(), 2):
            node = second.edge.target
            is_chained = isinstance(node, Node) and any(edge.target is first.edge.target for edge in node.edges)
            if (self.container is not None or is_chained) and first.site.loop_between(second.site) is not None:
                return first, second
        return None


def _is_still_held(kept: Kept, container: Seq | Table, store: Store) -> bool:
    if isinstance(container, Seq) and container.bounded:
        return False
    items = parts_of(container)
    if isinstance(container, Seq) and (seen := container.last_seen) is not None:
        added = (each.site.time for each in store.additions if each.holder is container)
        if seen[0] >= max(added):
            items = seen[1]  # What becomes of it after the loop does not matter.
    return kept.lasts_an_epoch or any(known_tensor(part) is kept.tensor for item in items for part in parts_of(item))


def stores(trace: Trace) -> list[Store]:
    found: dict[tuple[ast.AST, object], Store] = {}
    for kept in trace.of(Kept):
        if kept.site.iteration is not None:
            # A `defaultdict` that the run has lost track of gives a new container each time, in place of the real one.
            is_made_up = (
                kept.holder is not None
                and kept.holder.extent is Extent.OPEN
                and isinstance(kept.holder.node, ast.Subscript)
            )
            found.setdefault(
                (kept.site.node, Extent.OPEN if is_made_up else kept.holder), Store(kept.holder)
            ).additions.append(kept)
    return list(found.values())[:_MOST_STORES]


def nodes_held(edge: Edge, stops: Set[Target] = frozenset()) -> list[Node]:
    """The nodes that an edge keeps alive, up to and including any stop, and any call that is not followed."""
    nodes = _with_a_graph([edge])
    for node in nodes:
        if node not in stops and node.callee is None and len(nodes) < _LONGEST_CHAIN:
            nodes += [target for target in _with_a_graph(node.edges) if target not in nodes]
    return nodes


def _with_a_graph(edges: list[Edge]) -> list[Node]:
    """Of the results of an unknown call, only those that are known to require grad hold its graph."""
    return [
        e.target for e in edges if isinstance(e.target, Node) and (e.target.callee is None or e.tensor.requires_grad)
    ]
