"""The graph behind a tensor, as it stands at one moment of a run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal

from leaflint.ide.facts import Graph, GraphEdge, GraphNode
from leaflint.ide.grouping import Part, grouped
from leaflint.ide.recording import Recording, Snapshot
from leaflint.ide.wording import cut_name
from leaflint.model.events import Backward
from leaflint.model.graph.tensors import Cut, Edge, Node, Tensor

_State = Literal["live", "cut", "freed", "overwritten"]


def draw_tensor(recording: Recording, snapshot: Snapshot, most_nodes: int) -> Graph:
    drawing = _Drawing(recording, snapshot.time, most_nodes)
    cuts = _nearest(snapshot.cut)
    if snapshot.node is not None:
        drawing.add(snapshot.node)
    elif snapshot.requires_grad is False and len(cuts) == 1 and cuts[0].site is snapshot.tensor.site:
        drawing.add(cuts[0])
    else:
        drawing.begin(drawing.leaf(snapshot.tensor, snapshot.requires_grad), [(cut, "cut") for cut in cuts])
    return drawing.finish()


def draw_backward(recording: Recording, backward: Backward, most_nodes: int) -> Graph:
    drawing = _Drawing(recording, backward.site.time, most_nodes)
    inputs: list[tuple[Part, _State]] = [(edge.target, "live") for edge in backward.edges]
    inputs = inputs or [(cut, "cut") for joined in backward.cuts for cut in _nearest(joined)]
    drawing.begin(GraphNode("backward()", "operation", backward.site.span), inputs)
    return drawing.finish()


class _Drawing:
    """Breadth first, so that what is left out of a large graph is its oldest part."""

    def __init__(self, recording: Recording, time: int, most_nodes: int) -> None:
        self._most_nodes = most_nodes
        self._recording = recording
        self._time = time
        self._nodes: list[GraphNode] = []
        self._edges: dict[GraphEdge, None] = {}
        self._indices: dict[Part, int] = {}
        self._pending: list[tuple[int, Iterable[tuple[Part, _State]]]] = []
        self._truncated = False

    def begin(self, node: GraphNode, inputs: Iterable[tuple[Part, _State]]) -> int:
        self._pending.append((len(self._nodes), inputs))
        self._nodes.append(node)
        return len(self._nodes) - 1

    def add(self, part: Part) -> None:
        if isinstance(part, Cut):
            node = GraphNode(cut_name(part), "constant", part.site.span)
            self._indices[part] = self.begin(node, [(edge.target, "cut") for edge in part.edges])
        elif isinstance(part, Tensor):
            # A leaf that is written in place later gains a history, so the engine's present view of it may not do.
            node = self.leaf(part, self._recording.required_grad(part))
            self._indices[part] = self.begin(node, [(cut, "cut") for cut in self._cuts_of(part)])
        else:
            node = GraphNode(part.op, "operation" if part.callee is None else "unknown", part.site.span)
            self._indices[part] = self.begin(node, self._inputs(part))

    def leaf(self, tensor: Tensor, requires_grad: bool | None) -> GraphNode:
        name = self._recording.names.of(tensor)
        if requires_grad is False:
            return GraphNode(name, "constant", tensor.site.span)
        return GraphNode(name, "leaf" if requires_grad and tensor.traced else "unknown", tensor.site.span)

    def finish(self) -> Graph:
        for target, inputs in self._pending:
            for part, state in inputs:
                if part not in self._indices:
                    if len(self._nodes) == self._most_nodes:
                        self._truncated = True
                        continue
                    self.add(part)
                self._edges[GraphEdge(self._indices[part], target, state)] = None
        graph = Graph(tuple(self._nodes), tuple(self._edges), self._truncated)
        return grouped(graph, {index: part for part, index in self._indices.items()}, self._recording)

    def _inputs(self, node: Node) -> Iterator[tuple[Part, _State]]:
        is_freed = bool(node.frees) and node.freed_by is not None and node.freed_by.site.time < self._time
        spoiled = [
            saved
            for saved in node.saved
            if len(saved.writes) > saved.version and saved.writes[saved.version].site.time <= self._time
        ]

        def state(edge: Edge) -> _State:
            if is_freed:
                return "freed"
            if any(saved.is_result or saved.tensor is edge.tensor for saved in spoiled):
                return "overwritten"
            return "cut" if edge.flat else "live"

        yield from ((edge.target, state(edge)) for edge in node.edges)
        operands = {edge.tensor for edge in node.edges}
        constants = [saved.tensor for saved in spoiled if not saved.is_result and saved.tensor not in operands]
        yield from ((constant, "overwritten") for constant in constants if not is_freed)
        yield from ((cut, "cut") for cut in self._joining_at(node))

    def _joining_at(self, node: Node) -> list[Cut]:
        """The cuts behind an op's result that are behind none of its operands with a graph."""
        own = self._cuts_of(node)
        pending, seen = [edge.target for edge in node.edges], set()
        while own and pending:
            target = pending.pop()
            if target not in seen:
                seen.add(target)
                inherited = self._cuts_of(target)
                own = [cut for cut in own if cut not in inherited]
                if isinstance(target, Node) and target not in self._recording.cuts:
                    pending += (edge.target for edge in target.edges)
        return own

    def _cuts_of(self, target: Node | Tensor) -> list[Cut]:
        return [cut for cut in _nearest(self._recording.cuts.get(target)) if cut.kind != "flat"]


def _nearest(cut: Cut | None) -> list[Cut]:
    return [] if cut is None else list(cut.history(past_cuts=False))
