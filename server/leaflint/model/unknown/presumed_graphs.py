"""In code that is presumed to be differentiated, a graph goes on through the calls that are not followed."""

from __future__ import annotations

import ast

from leaflint.interpreter.state.paths import Basis
from leaflint.interpreter.state.values import MISSING, Value
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import Edge, Node, Saved, Tensor, upstream
from leaflint.model.world import World


def passes_on(w: World, inputs: list[Tensor], name: str, node: ast.AST) -> bool:
    """Whether a call with these operands is taken to give a result that requires grad."""
    if not (w.presumes_graphs and w.mode.enabled and inputs and inputs[0].likely_has_graph):
        return False
    return inputs[0].requires_grad is not False and w.m.assume(f"if `{name}` keeps the graph", node, Basis.ARGUMENT)


def unknown_pick(w: World, values: list[Value], node: ast.AST) -> Value:
    """An unknown pick from a list whose items all come from one op that saves its result, such as `relu`.

    The pick is a new tensor, so that a write to it spoils only its own node and none of the known items.
    """
    tensors = [value for value in values if isinstance(value, Tensor) and value.requires_grad]
    nodes = [
        t.node for t in tensors if t.node and any(s.is_result and s.version == len(t.writes) for s in t.node.saved)
    ]
    if not nodes or len(nodes) != len(values) or len({each.site.node for each in nodes}) != 1:
        return MISSING
    if not w.m.assume("if the items of the list are alike", node, Basis.ARGUMENT):
        return MISSING
    like = Tensor(nodes[0].op, nodes[0].site, True)
    like.node = Node(like.op, like.site, graph.edges_to(w, tensors, sure=False), frees=True)
    like.node.saved.append(Saved(like, like.writes, 0, True))
    like.computed, like.stored_at = True, like.site
    like.cut = graph.join(like.site, [tensor.cut for tensor in tensors])
    return like


def rewritten_on_the_way(w: World, result: Tensor, node: ast.AST) -> list[Tensor]:
    """Tensors that were changed in place, and that reach the result, if at all, by a way that is out of sight."""
    if not w.rewritten or result.node is None:
        return []
    start = [Edge(result.node, result, True)]
    sure, possible = set(upstream(start, sure_only=True)), set(upstream(start))
    has_gap = any(not each.traced for each in possible if not isinstance(each, Node))
    found = [
        tensor
        for tensor in dict.fromkeys(w.rewritten)
        if tensor.requires_grad and tensor.node not in sure
        if tensor.node in possible or (has_gap and tensor.stored_at is not None and tensor.exposed_at is not None)
    ]
    return found if found and w.m.assume("if the result depends on it", node, Basis.ARGUMENT) else []
