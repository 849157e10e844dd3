"""A derivative with respect to an input is part of a loss, as in a gradient penalty or a physics-informed network."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import permutations

from leaflint.index import syntax
from leaflint.index.assignments import may_be_true
from leaflint.index.facts import facts_of
from leaflint.model.events import Backward, Event
from leaflint.model.graph.tensors import Cut, Edge, Node, Tensor, upstream
from leaflint.model.trace import Trace


def derivatives_without_graph(trace: Trace) -> Iterator[tuple[Cut, Event]]:
    """Each with the backward that it stops, or the derivative itself where no caller is in sight."""
    derivatives = {each.site: each for each in trace.of(Backward) if not each.accumulates and each.create is False}
    if not derivatives:
        return
    for backward in trace.of(Backward):
        if backward.accumulates and not backward.failed:
            cuts = (cut for root in backward.cuts for cut in _of_a_model(root))
            current = (cut for cut in cuts if cut.site.loop_between(backward.site) is None)
            yield from ((cut, backward) for cut in current if not _perturbs_an_input(cut, backward))
    for result in trace.returned:
        if result.shape == () and result.requires_grad is False and result.cut is not None:
            yield from ((cut, derivatives[cut.site]) for cut in _of_a_model(result.cut) if cut.site in derivatives)
        elif result.cut is not None and _is_made_to_be_differentiated(trace, result):
            cuts = (cut for cut in result.cut.history(past_cuts=False) if cut.kind == "grad")
            yield from ((cut, derivatives[cut.site]) for cut in cuts if cut.site in derivatives)


def is_one_of_two_choices(cut: Cut) -> bool:
    """It says `create_graph=False` in one arm of an `if`, whose other arm asks for the graph."""
    function = cut.site.frame.function
    scope = function.node if function else cut.site.file.tree
    if isinstance(scope, ast.Lambda) or not _graph_flags([cut.site.statement]):
        return False
    branches = (each for each in syntax.statements_in(scope.body) if isinstance(each, ast.If))
    arms = (pair for each in branches for pair in permutations((each.body, each.orelse)))
    return any(cut.site.statement in own and any(map(may_be_true, _graph_flags(other))) for own, other in arms)


def _graph_flags(block: list[ast.stmt]) -> list[ast.expr]:
    return [flag for statement in block for flag in facts_of(statement).keywords.get("create_graph", ())]


def _is_made_to_be_differentiated(trace: Trace, result: Tensor) -> bool:
    """It holds another derivative, whose `create_graph=True` nothing in sight has needed."""
    needed = set(upstream(edge for each in trace.of(Backward) for edge in each.edges))
    behind = upstream([Edge(result.node or result, result, True)])
    kept = {each.site for each in behind if isinstance(each, Node) and each.op == "grad"}
    return bool(kept - {each.site for each in needed})


def _of_a_model(root: Cut) -> Iterator[Cut]:
    """The derivatives of something trainable that reach a value with no other cut, such as `detach` or `sign`."""
    for cut in root.history(past_cuts=False):
        if cut.kind == "grad" and cut.op == "input" and any(map(_is_model, upstream(cut.edges))):
            yield cut


def _is_model(target: Node | Tensor) -> bool:
    return target.callee is not None if isinstance(target, Node) else target.is_parameter


def _perturbs_an_input(cut: Cut, backward: Backward) -> bool:
    """An adversarial example or a sampler's step goes through the model again, and is meant to be a constant."""
    nodes = (node for node in upstream(backward.edges) if isinstance(node, Node))
    for edge in (*backward.edges, *(edge for node in nodes for edge in node.edges)):
        node, behind = edge.target, edge.tensor.cut
        is_later_layer = isinstance(node, Node) and node.site.time > cut.site.time and _is_layer(node)
        if is_later_layer and behind is not None and cut in behind.history(past_cuts=False):
            return True
    return False


def _is_layer(node: Node) -> bool:
    """A learned coefficient of an equation is no layer, and an unknown criterion has no weights."""
    weights = (edge.tensor for edge in node.edges if edge.tensor.is_parameter)
    return any(
        each.stands_for is not None or len(each.shape or ()) > 1 or (each.owner and each.owner.cls.node is None)
        for each in weights
    )
