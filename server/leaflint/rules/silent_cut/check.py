"""The graph is cut, and part of the model silently learns nothing, or learns from the wrong gradient."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from leaflint.model.events import Backward, Event, FlagSet, Returned, Step
from leaflint.model.graph.tensors import Cut, Node, Tensor, leaves_behind, mode_at, upstream
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, cut_label, cut_notes, name_of
from leaflint.rules.evidence.starved import Starved, starved_by_cuts
from leaflint.rules.policy import Cost
from leaflint.rules.silent_cut import meant, uncalled
from leaflint.rules.silent_cut.derivatives import derivatives_without_graph, is_one_of_two_choices

CODE = "silent-cut"
_DEAD_TERM = "a term of the loss is computed from this, but has no graph, so it trains nothing"
_LONGEST_SUM = 64
_ADVICE = {
    "detach": "remove `detach()`, or freeze those parameters if they are not meant to learn",
    "data": "use the tensor itself, not its `.data`",
    "item": "keep the tensor in the loss, and call `.item()` only for logging",
    "numpy": "do this computation with torch functions",
    "copy": "combine the tensors with `torch.stack` or `torch.cat`",
    "no_grad": "compute this with grad mode on, or freeze those parameters if they are not meant to learn",
    "no_grad_view": "compute this with grad mode on",
    "discrete": "use a differentiable stand-in, such as softmax or a straight-through estimator",
    "flat": "use a differentiable stand-in, or a straight-through estimator",
    "sample": "use `rsample()`, or put `log_prob` of the sample in the loss",
    "grad": "pass `create_graph=True`",
    "checkpoint": "pass `use_reentrant=False`",
    "collective": "use `torch.distributed.nn.functional.all_gather`, or put this process's own tensor back in the list",
}


def check(trace: Trace) -> Iterator[Diagnosis]:
    for starved in starved_by_cuts(trace):
        if starved.cut.kind != "no_grad_view":  # That is `view-misuse`.
            yield _never_reached(trace, starved)
    for backward in trace.of(Backward):
        if backward.accumulates and not backward.failed:
            yield from _constant_terms(backward)
            yield from _loss_is_a_new_leaf(trace, backward)
    for cut, end in derivatives_without_graph(trace):
        message = "the loss is computed from this derivative, which has no graph, so it trains nothing through it"
        diagnosis = _diagnosis(message, cut, end, "gets no gradient through the derivative", "term")
        yield replace(diagnosis, cost=Cost.WASTES) if is_one_of_two_choices(cut) else diagnosis
    for flag in trace.of(FlagSet):
        if (partial := _partial_gradient(trace, flag)) is not None:
            yield partial
    for end in trace.of(Returned):
        yield from _with_no_caller(trace, end)


def _with_no_caller(trace: Trace, end: Returned) -> Iterator[Diagnosis]:
    found = [(cut, "no gradient goes back through this sample") for cut in uncalled.samples_computed_with(trace, end)]
    if (cut := uncalled.cut_before_the_loss(end)) is not None:
        found.append((cut, "the loss is computed only from values without a graph, so it trains nothing"))
    for cut, message in found:
        diagnosis = _diagnosis(message, cut, end, "gives a result with no graph through the cut", "starved")
        switch = mode_at(cut.site).site if cut.kind.startswith("no_grad") else None
        yield replace(diagnosis, cost=Cost.HARMS, site=switch or cut.site)


def _never_reached(trace: Trace, starved: Starved) -> Diagnosis:
    cut, backward = starved.cut, starved.backward
    fate = "never get a gradient: their" if starved.parameters[0].stands_for else "never gets a gradient: its"
    message = f"{starved.names} {fate} only way to the loss is cut here"
    diagnosis = _diagnosis(message, cut, backward, "stops at the cut, and raises nothing", "starved")
    if meant.may_be_meant(trace, starved):
        return replace(diagnosis, cost=Cost.WASTES)
    if isinstance(backward, Returned) or any(leaf.traced for leaf in leaves_behind(backward.edges, sure_only=False)):
        return diagnosis
    # Only unknown arguments could give this loss a graph, and they are most likely plain data.
    switch = mode_at(cut.site).site if cut.kind == "no_grad" else None
    return replace(
        diagnosis, code="no-graph", variant="no-graph", outcome="reaches no parameter", site=switch or cut.site
    )


def _diagnosis(message: str, cut: Cut, backward: Event, outcome: str, variant: str) -> Diagnosis:
    return Diagnosis(
        CODE,
        Cost.FREEZES,
        message,
        site=cut.site,
        label=cut_label(cut),
        event=backward,
        outcome=outcome,
        story=cut_notes(cut),
        advice=_ADVICE[cut.kind],
        variant=variant,
        cut=cut,
    )


def _loss_is_a_new_leaf(trace: Trace, backward: Backward) -> Iterator[Diagnosis]:
    """The loss is a new leaf that holds the value of the real one."""
    reached = list(upstream(backward.edges))
    leaf = reached[-1] if reached else None
    if not isinstance(leaf, Tensor) or leaf.cut is None or leaf.is_parameter or not leaf.has_own_flag:
        return
    if not all(isinstance(node, Node) and node.linear and node.callee is None for node in reached[:-1]):
        return
    if any(c.used for c in backward.contributions if c.leaf is leaf) and leaf not in backward.roots:
        return
    cut = next(leaf.cut.history(past_cuts=False), None)
    if cut is None or all(edge.tensor.is_leaf for edge in cut.edges) or _is_a_copy_of_an_input(cut):
        return
    if cut.kind not in ("", "no_grad_view") and not any(leaf in step.held for step in trace.of(Step)):
        message = "the loss is a new tensor with no history, so backward reaches no parameter"
        yield _diagnosis(message, cut, backward, "stops at the cut, and raises nothing", "starved")


def _is_a_copy_of_an_input(cut: Cut) -> bool:
    """Only a clone or a move lies between it and a leaf that is no parameter."""
    return all(
        each.op in ("clone", "to", "cuda") if isinstance(each, Node) else each.traced and not each.is_parameter
        for each in upstream(cut.edges)
    )


def _constant_terms(backward: Backward) -> Iterator[Diagnosis]:
    """Terms that are added to the loss, and were computed from its parameters, but have no graph."""
    sums = _linear_part(backward)
    # `value + soft - soft.detach()` sets a value on purpose.
    is_straight_through = any(node.op in ("sub", "isub") and len(node.edges) == 1 for node in sums)
    for node in sums:
        cuts = [cut for term in node.constant_terms for cut in term.history(past_cuts=False)]
        live = [edge.tensor.cut for edge in node.edges if edge.tensor.cut and edge.tensor.node is edge.target]
        # A constant that also enters the live side is a shift, as in a stable logsumexp.
        if not cuts or any(cut in side.history() for side in live for cut in cuts):
            continue
        current = sorted((c for c in cuts if c.site.loop_between(backward.site) is None), key=lambda c: c.site.time)
        blamed = [cut for cut in current if _drops_a_term(cut, backward)]
        if not blamed and current == sorted(cuts, key=lambda c: c.site.time) and not is_straight_through:
            blamed = current[:1] if _is_reduced_from_detached(node, current) else []
        for cut in blamed:
            yield _diagnosis(_DEAD_TERM, cut, backward, "gets no gradient from that term", "term")


def _linear_part(backward: Backward) -> list[Node]:
    nodes = [edge.target for edge in backward.edges if isinstance(edge.target, Node) and edge.target.linear]
    for node in nodes:
        if len(nodes) < _LONGEST_SUM:
            nodes += [edge.target for edge in node.edges if isinstance(edge.target, Node) and edge.target.linear]
    return nodes


def _drops_a_term(cut: Cut, backward: Backward) -> bool:
    if cut.kind not in ("item", "grad", "copy") or not any(edge.sure or edge.tensor.computed for edge in cut.edges):
        return False
    is_trained_anyway = any(isinstance(e.target, Node) and _walked_before(e.target, backward) for e in cut.edges)
    return cut.kind == "grad" or not is_trained_anyway


def _is_reduced_from_detached(node: Node, cuts: list[Cut]) -> bool:
    """Whether a penalty is computed from detached values. Adding a detached scalar as it is counts as meant."""
    if not all(edge.tensor.shape == () for edge in node.edges) or any(c.kind not in ("detach", "data") for c in cuts):
        return False
    return all(edge.sure and (edge.tensor.shape or edge.tensor.is_parameter) for edge in cuts[0].edges)


def _walked_before(node: Node, backward: Backward) -> bool:
    return node.walked_by is not None and node.walked_by.site.time <= backward.site.time


def _partial_gradient(trace: Trace, flag: FlagSet) -> Diagnosis | None:
    """After `x.detach().requires_grad_()`, part of the gradient of `x` ends in the new leaf, and the rest is used."""
    leaf, cut = flag.tensor, flag.tensor.cut
    if flag.source is None or cut is None or cut.kind != "detach" or leaf.exposed_at or leaf.is_parameter:
        return None
    if trace.fails() or not any(leaf in (b.inputs or ()) for b in trace.of(Backward) if not b.accumulates):
        return None
    if not leaf.contributions or any(contribution.used for contribution in leaf.contributions):
        return None
    behind = set(leaves_behind(cut.edges))
    backward = leaf.contributions[0].backward
    partial = next((c for c in backward.contributions if c.leaf in behind and c.used), None)
    if partial is None:
        return None
    name = name_of(partial.leaf, "the tensor behind it")
    message = f"part of the gradient of {name} ends in this new leaf, so the rest is wrong"
    diagnosis = _diagnosis(
        message, cut, backward, "leaves gradient in the new leaf, which nothing passes on", "partial"
    )
    diagnosis.site, diagnosis.tensor = flag.site, leaf
    diagnosis.story, diagnosis.advice = [], "detach only when grad mode was off on entry"
    return diagnosis
