"""What a run proves too late to use. The run is then repeated with that known from the start."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Final

from leaflint.interpreter.state.frames import Iteration, Site
from leaflint.interpreter.state.values import Symbol, Value
from leaflint.model.events import Backward
from leaflint.model.graph.tensors import Edge, Node, Tensor
from leaflint.model.trace import Trace

_MOST_OPS: Final = 16


@dataclass(eq=False, slots=True)
class Hindsight:
    known: frozenset[Hashable]
    """What earlier runs of the entry point found for `recording` and `differentiated`."""
    recording: set[Hashable] = field(default_factory=set)
    """Unknown contexts that leave grad mode on, as a backward through what they computed has shown."""
    differentiated: set[Hashable] = field(default_factory=set)
    """Calls of unknown objects whose results require grad, as a backward from them has shown."""
    wrote_to_unknown: bool = False
    """There was a write in place to a computed tensor that may require grad."""

    def note_differentiated(self, root: Tensor, turn: Iteration | None) -> None:
        """A loss requires grad. So does each call behind it, as long as that call is the only possible source."""
        pending = [Edge(root.node, root, False)] if root.node and root.requires_grad is None else []
        seen: set[Node] = set()
        while pending:
            edge = pending.pop()
            node = edge.target
            # A call from before the loop may well give a constant, against which an argument is trained.
            if not isinstance(node, Node) or node in seen or (turn and turn not in node.site.iterations()):
                continue
            seen.add(node)
            if node.callee is not None and edge.tensor.op == "call":
                self.differentiated.add(_call_stack(node.site))
            sources = _origins(node)
            places = {e.target.site.node for e in sources}
            if len(places) == 1 and not any(e.sure for e in sources) and (node.callee is None or len(node.edges) > 1):
                pending += sources

    def note_update(self, operator: str, left: Value, right: Value) -> None:
        """Notes an update such as `left /= right` on unknown values, unless it is a sum or a scaling by a setting."""
        if isinstance(left, Symbol) and _follows_a_call(left):
            self.wrote_to_unknown |= left.how == "method" or (operator not in ("add", "sub") and _follows_a_call(right))

    def is_differentiated(self, call: Site) -> bool:
        return bool(self.known) and _call_stack(call) in self.known

    def learned(self, trace: Trace) -> set[Hashable]:
        """The facts that are worth another run. A call's graph matters only to a write or a second backward."""
        places = {backward.site.node for backward in trace.of(Backward)}
        return self.recording | self.differentiated if self.wrote_to_unknown or len(places) > 1 else self.recording


def _origins(node: Node) -> list[Edge]:
    """What may have given a node its graph: the nearest unknown calls and sure edges, past any known op."""
    nodes, found = [node], []
    for each in nodes:
        for edge in each.edges:
            if edge.sure:
                found.append(edge)
            elif isinstance(edge.target, Node) and edge.tensor.computed and edge.target not in nodes:
                if edge.target.callee is None and len(nodes) < _MOST_OPS:
                    nodes.append(edge.target)
                else:
                    found.append(edge)
    return found


def _follows_a_call(value: Value) -> bool:
    """Whether it is what an unknown call gave, or what a chain of methods made of that."""
    while isinstance(value, Symbol) and value.how == "method" and value.meaning is None:
        value = value.sources[0]
    return isinstance(value, Symbol) and isinstance(value.meaning, Tensor) and value.meaning.computed


def _call_stack(call: Site) -> Hashable:
    """Tells a call from any other, and is the same in every run."""
    return tuple(site.node for site in call.stack())
