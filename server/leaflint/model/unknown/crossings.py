"""What a backward presumes where its way leads through a call that is not followed."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final

from leaflint.interpreter.evaluation.calls import owner_of
from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.interpreter.state.values import PARTS
from leaflint.model.events import Backward, Step
from leaflint.model.graph.tensors import Edge, Node, Tensor, upstream
from leaflint.model.graph.walks import Walk

_MOST_PLAIN_ARGUMENTS: Final = 2
"""A model takes a batch and perhaps labels. A call that takes more is often a loss that detaches some of them."""


def on_the_way_to(node: Node, walk: Walk) -> tuple[Presumption, ...]:
    return tuple(_passes_gradients_back(user) for user, _ in walk.route(node) if user and user.callee is not None)


def on_walking_again(node: Node, walk: Walk, earlier: Backward) -> tuple[Presumption, ...]:
    """For a second backward through an unknown call. Its results have one node here, but may really share none."""
    user = walk.sure[node][0]
    if node.callee is None or (user is not None and user.callee is node.callee):
        return ()  # A state that a model is given back is what its result was computed from.
    now = {edge.tensor for edge in _edges_into(node, [walk.route(node)[0][1]])}
    before = {edge.tensor for edge in _edges_into(node, earlier.edges)}
    if now.isdisjoint(before) and all(map(_is_one_of_several, now | before)):
        return (Presumption(Ground.GUESSED, f"if the results of `{_name_of(node)}` share a part of their graph"),)
    return ()


def on_needing(weights: Tensor, node: Node, walk: Walk, step: Step | None) -> tuple[Presumption, ...]:
    """A single layer saves its weight only for an input that needs a gradient, as every later layer's does."""
    if weights.stands_for is None or any(edge.sure and not edge.tensor.is_parameter for edge in node.edges):
        return ()
    name, into = _name_of(node), _edges_into(node, [walk.route(node)[0][1]])
    if step is None or any(_is_one_of_several(edge.tensor) for edge in into):
        return (Presumption(Ground.GUESSED, f"if that result of `{name}` needs the weights that were changed"),)
    return (Presumption(Ground.USUAL, f"if `{name}` has more than one layer"),)


def _passes_gradients_back(call: Node) -> Presumption:
    written = call.site.node
    count = len(written.args) + len(written.keywords) if isinstance(written, ast.Call) else 0
    is_part_of_a_layer = owner_of(call.callee) is not None  # As `self.propagate` is, from a library's base class.
    if count <= _MOST_PLAIN_ARGUMENTS or is_part_of_a_layer:
        return Presumption(Ground.USUAL, f"if `{_name_of(call)}` keeps the graph")
    return Presumption(Ground.GUESSED, f"unless `{_name_of(call)}` detaches what it is given")


def _edges_into(node: Node, roots: list[Edge]) -> Iterator[Edge]:
    inner = (edge for each in upstream(roots) if isinstance(each, Node) for edge in each.edges)
    return (edge for edge in (*roots, *inner) if edge.target is node)


def _is_one_of_several(result: Tensor) -> bool:
    return result.op in PARTS


def _name_of(call: Node) -> str:
    return ast.unparse(call.site.node.func) if isinstance(call.site.node, ast.Call) else call.op
