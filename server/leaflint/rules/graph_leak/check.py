"""Graphs are kept alive from one step to the next."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import combinations, permutations

from leaflint.interpreter.objects.containers import parts_of
from leaflint.interpreter.state.values import Seq, Table
from leaflint.model.events import Backward, Clear, Kept, LayerCall, Returned, Step
from leaflint.model.graph.tensors import Edge, Node, Tensor, upstream
from leaflint.model.trace import Trace
from leaflint.model.unknown.shadows import known_tensor
from leaflint.rules.diagnosis import Diagnosis, Note, assigned_to, callers, made, quoted
from leaflint.rules.evidence.stacks import runs_under
from leaflint.rules.graph_leak import averages
from leaflint.rules.policy import Cost

_MOST_CHECKED = 400
_LONGEST_CHAIN = 64
_NODES = "the graph nodes of every step alive: backward frees the activations, so memory grows a little with each step"
_UNFREED = "the graph of every step alive, with activations that no backward frees, so memory grows with the loop"
_ACTIVATIONS = "the graph of every batch alive, with all its activations, so memory grows with the loop"

Target = Node | Tensor


def check(trace: Trace) -> Iterator[Diagnosis]:
    yield from averages.recorded(trace)
    by_place: dict[tuple[ast.AST, object], list[Kept]] = {}
    for kept in trace.of(Kept):
        if kept.site.iteration is not None:
            by_place.setdefault((kept.site.node, kept.holder), []).append(kept)
    if not by_place or any(backward.failed for backward in trace.of(Backward)):
        return
    needed = set(upstream(edge for backward in trace.of(Backward) for edge in backward.edges))
    returned = set(upstream(Edge(tensor.node, tensor, False) for tensor in trace.returned if tensor.node))
    reported: set[Target] = set()
    for (_, holder), times in list(by_place.items())[:_MOST_CHECKED]:
        found = _trained_total(times, needed) if holder is None else _trained_collection(times, holder, needed)
        if found is not None and not _spans_steps(trace, found[1]):
            continue
        if found is not None and reported.isdisjoint(_unneeded(found[0].edge, needed)):
            kept, backward = found
            reported.update(each.edge.target for each in times if each.edge.target not in needed)
            story = [(backward.site, "this step's graph is no longer needed")]
            yield _diagnosis(kept, holder, story, "trained", _UNFREED if _keeps_activations(kept, needed) else _NODES)
        elif found is None and not trace.fails() and not trace.of(Returned):
            pair = _two_turns(times, holder)
            if pair is not None and _is_evaluation(trace, *pair, needed | returned):
                yield _diagnosis(pair[1], holder, [], "evaluation", _ACTIVATIONS)


def _spans_steps(trace: Trace, backward: Backward) -> bool:
    """Whether the loop trains. One that only gathers the parts of a single step keeps a bounded amount."""
    same = [other for other in trace.of(Backward) if other.site.node is backward.site.node]
    previous = next((other for other in reversed(same) if other.site.time < backward.site.time), None)
    loop = None if previous is None else previous.site.loop_between(backward.site)
    if loop is None or isinstance(loop.node, ast.FunctionDef):
        return True
    updates = (*trace.of(Step), *trace.of(Clear))
    return not updates or any(turn.loop.node is loop.node for update in updates for turn in update.site.iterations())


def _unneeded(edge: Edge, needed: set[Target]) -> list[Node]:
    """The nodes behind an edge that no backward uses, and the first ones past them that some backward does."""
    nodes = _followed([edge])
    for node in nodes:
        if node not in needed and node.callee is None and len(nodes) < _LONGEST_CHAIN:
            nodes += [target for target in _followed(node.edges) if target not in nodes]
    return nodes


def _followed(edges: list[Edge]) -> list[Node]:
    """Of the results of an unknown call, only those that are known to require grad hold its graph."""
    return [
        e.target for e in edges if isinstance(e.target, Node) and (e.target.callee is None or e.tensor.requires_grad)
    ]


def _trained_total(times: list[Kept], needed: set[Target]) -> tuple[Kept, Backward] | None:
    """A sum that no backward needs, and that holds the same part of the graphs of two steps."""
    for kept in times[:16]:
        if kept.edge.target in needed or (isinstance(kept.site.node, ast.Call) and _is_builtin_sum(kept.site.node)):
            continue
        spent = [node for node in _unneeded(kept.edge, needed) if node.walked_by and node.walked_by.accumulates]
        loops = {iteration.loop for iteration in kept.site.iterations()}
        for first, second in permutations(spent[:8], 2):
            is_repeat = first.site.node is second.site.node and first.walked_by is not second.walked_by
            is_repeat = is_repeat and first.site.time < second.site.time
            if is_repeat and second.walked_by and first.site.loop_between(second.site) in loops:
                return kept, second.walked_by
    return None


def _is_builtin_sum(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Name)


def _still_held(times: list[Kept], holder: object) -> list[Kept]:
    if not isinstance(holder, Seq | Table) or (isinstance(holder, Seq) and holder.bounded):
        return []
    items = parts_of(holder)
    if isinstance(holder, Seq) and holder.last_seen is not None and holder.last_seen[0] >= times[-1].site.time:
        items = holder.last_seen[1]  # What becomes of it after the loop does not matter.
    held = {id(known_tensor(part)) for item in items for part in parts_of(item)}
    return [kept for kept in times if kept.lasts_an_epoch or id(kept.tensor) in held]


def _trained_collection(times: list[Kept], holder: object, needed: set[Target]) -> tuple[Kept, Backward] | None:
    """A list that gains, in each turn of a loop, something from the graph of that turn's own backward."""
    spent = [
        (kept, node.walked_by)
        for kept in _still_held(times, holder)[:16]
        for node in _unneeded(kept.edge, needed)
        if node.walked_by and node.walked_by.accumulates and node.walked_by.site.loop_between(kept.site) is None
    ]
    for kept, backward in spent:
        first, earliest = spent[0]
        loop = first.site.loop_between(kept.site)
        if loop is not None and earliest.site.loop_between(backward.site) is loop:
            return kept, backward
    return None


def _two_turns(times: list[Kept], holder: object) -> tuple[Kept, Kept] | None:
    """Two turns of a loop that add to one list, or to one running total."""
    alive = times[:16] if holder is None else _still_held(times, holder)
    for first, second in combinations(alive[:16], 2):
        node = second.edge.target
        is_chained = isinstance(node, Node) and any(edge.target is first.edge.target for edge in node.edges)
        if (holder is not None or is_chained) and first.site.loop_between(second.site) is not None:
            return first, second
    return None


def _is_evaluation(trace: Trace, first: Kept, second: Kept, needed: set[Target]) -> bool:
    """A loop runs a model in evaluation mode with grad mode on, and nothing ever differentiates what it keeps."""
    node = second.edge.target
    if (
        not isinstance(node, Node)
        or node in needed
        or node.exposed
        or not second.edge.sure
        or trace.passed_over(first.site.time)
    ):
        return False
    calls = [c for c in trace.of(LayerCall) if first.site.time < c.site.time < second.site.time and not c.callers]
    return any(call.evaluating for call in calls) and not runs_under(second.site, "forward")


def _keeps_activations(kept: Kept, needed: set[Target]) -> bool:
    """Whether more than scalars are saved in a part of its graph that every backward passes by, or retains."""
    nodes = (node for node in upstream([kept.edge], sure_only=True) if isinstance(node, Node) and not node.freed_by)
    return any(
        any(saved.tensor.shape != () for saved in node.saved) or (node.callee is not None and node.frees)
        for node in nodes
        if node not in needed or (node.walked_by and node.walked_by.retain)
    )


def _diagnosis(kept: Kept, holder: object, story: list[Note], variant: str, cost: str) -> Diagnosis:
    site = kept.site
    target = assigned_to(site) or (
        site.node.func.value if isinstance(site.node, ast.Call) and isinstance(site.node.func, ast.Attribute) else None
    )
    if isinstance(site.node, ast.Subscript):
        target = site.node.value
    unnamed = "the trainer's list of outputs" if isinstance(site.node, ast.Return) else "this list"
    name = quoted(site, target, "this total" if holder is None else unnamed)
    is_evaluation = variant == "evaluation"
    return Diagnosis(
        "graph-leak",
        Cost.HARMS,
        f"{name} keeps {cost}",
        site=site,
        label="kept here with its graph",
        event=kept,
        story=[
            *story,
            *([made(kept.tensor, "computed with grad mode on")] if is_evaluation else []),
            *callers(site, story[0][0] if story else kept.tensor.site),
        ],
        advice="evaluate under `torch.no_grad()`" if is_evaluation else "keep `.item()` or `.detach()` of it instead",
        variant=variant,
        tensor=kept.tensor,
    )
