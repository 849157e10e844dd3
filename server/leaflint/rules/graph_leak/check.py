"""Graphs are kept alive from one step to the next."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import permutations
from typing import Final

from leaflint.interpreter.state.frames import Site
from leaflint.model.events import Backward, Clear, Kept, LayerCall, Returned, Step
from leaflint.model.graph.tensors import Edge, Node, leaves_behind, mode_at, upstream
from leaflint.model.graph.walks import Target
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, Note, callers, made, quoted
from leaflint.rules.evidence.kept import Store, nodes_held, stores
from leaflint.rules.evidence.optimizers import real_steps
from leaflint.rules.evidence.stacks import runs_under
from leaflint.rules.graph_leak import averages, lifetimes
from leaflint.rules.policy import Cost

_NODES: Final = (
    "the graph nodes of every step alive: backward frees the activations, so memory grows a little with each step"
)
_NODES_OF_AN_EPOCH: Final = (
    "the graph nodes of the latest steps alive, which costs a little memory until it starts anew"
)
_UNFREED: Final = (
    "the graph of every step alive, with activations that no backward frees, so memory grows with the loop"
)
_ACTIVATIONS: Final = "the graph of every batch alive, with all its activations, so memory grows with the loop"
_SUMS: Final = ("add", "sum")
_WEIGHTINGS: Final = ("mul", "truediv", "div", "clone")
"""A scaler's `scale` is recorded as a clone."""
_MOST_NODES: Final = 8
_MOST_TERMS: Final = 64


def check(trace: Trace) -> Iterator[Diagnosis]:
    yield from averages.of_weights(trace)
    yield from averages.in_buffers(trace)
    found = stores(trace)
    if not found or trace.of(Returned) or any(backward.failed for backward in trace.of(Backward)):
        return
    graphs = _Graphs(trace)
    reported: set[Target] = set()
    for store in found:
        spent = _spent_total(store, graphs) if store.container is None else _spent_items(trace, store, graphs)
        if spent is None:
            yield from _never_differentiated(trace, store, graphs)
        elif _spans_steps(trace, spent[1]) and reported.isdisjoint(nodes_held(spent[0].edge, graphs.needed)):
            reported.update(each.edge.target for each in store.additions if each.edge.target not in graphs.needed)
            yield _after_backward(store, *spent, graphs)


class _Graphs:
    """Which nodes some backward of the run needs, and which are spent: a backward has been through them."""

    def __init__(self, trace: Trace) -> None:
        backwards = trace.of(Backward)
        self.needed = set(upstream(edge for backward in backwards for edge in backward.edges))
        self.returned = set(upstream(Edge(tensor.node, tensor, False) for tensor in trace.returned if tensor.node))
        self._terms = {term: backward for backward in backwards if backward.accumulates for term in _terms(backward)}
        self.code_of_losses = {term.site.node for term in self._terms}

    def spent_by(self, node: Node) -> Backward | None:
        """The backward that has gone through it. A term of a loss has a graph, even one that is out of sight."""
        backward = node.walked_by or self._terms.get(node)
        return backward if backward is not None and backward.accumulates else None


def _terms(backward: Backward) -> list[Node]:
    """The node of the loss, and those of the terms whose weighted sum it is."""
    terms = [edge.target for edge in backward.edges if isinstance(edge.target, Node)]
    for term in terms:
        parts = [e.target for e in term.edges if isinstance(e.target, Node) and e.tensor.likely_has_graph]
        op = term.op.lstrip("ir")
        if len(terms) < _MOST_TERMS and (op in _SUMS or (op in _WEIGHTINGS and len(parts) == 1)):
            terms += parts
    return terms


def _spent_total(store: Store, graphs: _Graphs) -> tuple[Kept, Backward] | None:
    """A sum that no backward needs, and that holds the same part of the graphs of two steps."""
    for kept in store.still_held():
        is_builtin_sum = isinstance(kept.site.node, ast.Call) and isinstance(kept.site.node.func, ast.Name)
        if kept.edge.target in graphs.needed or is_builtin_sum:
            continue
        spent = [(node, by) for node in nodes_held(kept.edge, graphs.needed) if (by := graphs.spent_by(node))]
        loops = {iteration.loop for iteration in kept.site.iterations()}
        for (first, earlier), (second, later) in permutations(spent[:_MOST_NODES], 2):
            is_repeat = first.site.node is second.site.node and earlier is not later
            if is_repeat and first.site.time < second.site.time and first.site.loop_between(second.site) in loops:
                return kept, later
    return None


def _spent_items(trace: Trace, store: Store, graphs: _Graphs) -> tuple[Kept, Backward] | None:
    """A container that gains, in each turn of a loop, something from the graph of that turn's own backward."""
    spent = [
        (kept, backward)
        for kept in store.still_held()
        for node in nodes_held(kept.edge, graphs.needed)
        if (backward := graphs.spent_by(node)) and backward.site.loop_between(kept.site) is None
    ]
    for kept, backward in spent:
        first, earliest = spent[0]
        loop = first.site.loop_between(kept.site)
        is_repeat = loop is not None and earliest.site.loop_between(backward.site) is loop
        if is_repeat and not _serve_one_step(trace, earliest, backward):
            return kept, backward
    return None


def _serve_one_step(trace: Trace, first: Backward, second: Backward) -> bool:
    """Whether no step lies between them. A list that lasts only while gradients accumulate stays small."""
    steps = real_steps(trace)
    return bool(steps) and not any(first.site.time < step.site.time < second.site.time for step in steps)


def _spans_steps(trace: Trace, backward: Backward) -> bool:
    """Whether the loop trains. One that only gathers the parts of a single step keeps a bounded amount."""
    same = [other for other in trace.of(Backward) if other.site.node is backward.site.node]
    previous = next((other for other in reversed(same) if other.site.time < backward.site.time), None)
    loop = None if previous is None else previous.site.loop_between(backward.site)
    if loop is None or isinstance(loop.node, ast.FunctionDef):
        return True
    updates = (*trace.of(Step), *trace.of(Clear))
    return not updates or any(turn.loop.node is loop.node for update in updates for turn in update.site.iterations())


def _after_backward(store: Store, kept: Kept, backward: Backward, graphs: _Graphs) -> Diagnosis:
    if _keeps_activations(kept, graphs.needed):
        cost, what = Cost.HARMS, _UNFREED
    elif lifetimes.lasts_one_epoch(store, kept):
        cost, what = Cost.WASTES, _NODES_OF_AN_EPOCH
    else:
        cost, what = Cost.HARMS, _NODES
    return _diagnosis(kept, cost, what, (backward.site, "this step's graph is no longer needed"), "trained")


def _keeps_activations(kept: Kept, needed: set[Target]) -> bool:
    """Whether its graph has saved tensors, other than scalars, that no backward frees."""
    nodes = (node for node in upstream([kept.edge], sure_only=True) if isinstance(node, Node) and not node.freed_by)
    return any(
        any(saved.tensor.shape != () for saved in node.saved) or (node.callee is not None and node.frees)
        for node in nodes
        if node not in needed or (node.walked_by and node.walked_by.retain)
    )


def _never_differentiated(trace: Trace, store: Store, graphs: _Graphs) -> Iterator[Diagnosis]:
    pair = None if trace.fails() else store.two_turns()
    if pair is None:
        return
    first, second = pair
    node = second.edge.target
    if not isinstance(node, Node) or node in graphs.needed or node.exposed or runs_under(second.site, "forward"):
        return
    if trace.passed_over(first.site.time):
        return
    origin = made(second.tensor, "computed with grad mode on")
    if second.edge.sure and node not in graphs.returned and _evaluates_between(trace, first.site, second.site):
        yield _diagnosis(second, Cost.HARMS, _ACTIVATIONS, origin, "evaluation")
    elif _is_outdated(trace, first, second, graphs):
        yield _diagnosis(second, Cost.HARMS, _UNFREED, origin, "outdated")


def _evaluates_between(trace: Trace, first: Site, second: Site) -> bool:
    """With a model that has run before. A loop that goes once through the layers has no batches."""
    used = {call.layer for call in trace.between(LayerCall, 0, first.time)}
    calls = trace.between(LayerCall, first.time, second.time)
    return any(call.evaluating and not call.callers and call.layer in used for call in calls)


def _is_outdated(trace: Trace, first: Kept, second: Kept, graphs: _Graphs) -> bool:
    """A step has changed the weights that the first was computed from, so no backward can ever want its graph."""
    is_computed_like_a_loss = first.tensor.site.node in graphs.code_of_losses and mode_at(first.tensor.site).enabled
    if first.edge.target in graphs.needed or not (first.edge.sure or is_computed_like_a_loss):
        return False
    weights = set(leaves_behind([first.edge], sure_only=not is_computed_like_a_loss))
    steps = trace.between(Step, first.site.time, second.site.time)
    return any(held in weights and held.is_parameter for step in steps if step.applied for held in step.held)


def _diagnosis(kept: Kept, cost: Cost, what: str, note: Note, variant: str) -> Diagnosis:
    site = kept.site
    unnamed = "the trainer's list of outputs" if isinstance(site.node, ast.Return) else "this list"
    name = quoted(site, lifetimes.expression_of(site), "this total" if kept.holder is None else unnamed)
    is_evaluation = variant == "evaluation"
    return Diagnosis(
        "graph-leak",
        cost,
        f"{name} keeps {what}",
        site=site,
        label="kept here with its graph",
        event=kept,
        story=[note, *callers(site, note[0])],
        advice="evaluate under `torch.no_grad()`" if is_evaluation else "keep `.item()` or `.detach()` of it instead",
        variant=variant,
        tensor=kept.tensor,
    )
