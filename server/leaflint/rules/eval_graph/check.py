"""A loop that evaluates a model records graphs that nothing uses."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from leaflint.interpreter.objects.containers import parts_of
from leaflint.interpreter.state.frames import Loop
from leaflint.interpreter.state.values import Instance, Seq, Table, Value
from leaflint.model.events import Backward, Kept, ModeSwitch, Optimizer
from leaflint.model.graph.tensors import Edge, Node, Tensor, mode_at, upstream
from leaflint.model.nn.training_modes import Forward
from leaflint.model.trace import Trace
from leaflint.model.unknown.shadows import known_tensor
from leaflint.rules.diagnosis import Diagnosis, quoted
from leaflint.rules.evidence.kept import nodes_held, stores
from leaflint.rules.evidence.passes import Passes, call_of, name_of_model, origin_of, weights_of, written_loops
from leaflint.rules.policy import Cost

_DEEPEST = 3


def check(trace: Trace) -> Iterator[Diagnosis]:
    by_loop: dict[Loop, list[Forward]] = {}
    for forward in trace.of(Forward):
        if _records_in_evaluation_mode(forward) and (loops := written_loops(forward.site)):
            by_loop.setdefault(loops[0], []).append(forward)
    if not by_loop:
        return
    passes = Passes(trace)
    returned = upstream(Edge(tensor.node, tensor, False) for tensor in trace.returned if tensor.node)
    needed = {*passes.differentiated, *(passes.around(node.site) for node in returned if isinstance(node, Node))}
    for loop, forwards in by_loop.items():
        first = forwards[0]
        is_repeated = any(each.module is first.module and each.site.node is first.site.node for each in forwards[1:])
        if not is_repeated or not needed.isdisjoint(forwards):
            continue
        if _only_evaluates(trace, loop) or _validates_each_epoch(trace, passes, first):
            yield _diagnosis(first, _piled_up(trace, passes, forwards))


def _records_in_evaluation_mode(forward: Forward) -> bool:
    if forward.training is not False or forward.switch is None or not mode_at(forward.site).enabled:
        return False
    if not any(weights.requires_grad is not False for weights in weights_of(forward)):
        return False  # A criterion only goes on with the model's graph.
    return any(tensor.requires_grad and tensor.node for tensor in _tensors(forward.result))


def _tensors(value: Value, depth: int = 0) -> list[Tensor]:
    if isinstance(value, Seq | Table | Instance) and depth < _DEEPEST:
        parts = value.attributes.values() if isinstance(value, Instance) else parts_of(value)
        return [tensor for part in parts for tensor in _tensors(part, depth + 1)]
    return [] if (tensor := known_tensor(value)) is None else [tensor]


def _only_evaluates(trace: Trace, loop: Loop) -> bool:
    """Nothing in the loop trains, seen or unseen, or raises for a graph that another rule reports."""
    times = [event.site.time for event in trace.events if loop in written_loops(event.site)]
    start, end = loop.started, max(times)
    unseen = (each.touched or () for each in trace.unseen if start < each.site.time < end)
    return not (
        trace.between(Backward, start, end + 1)
        or any(switch.training for switch in trace.between(ModeSwitch, start, end + 1))
        or trace.passed_over(start, end)
        or trace.fails(start, end)
        or any(isinstance(thing, Optimizer) for touched in unseen for thing in touched)
    )


def _validates_each_epoch(trace: Trace, passes: Passes, forward: Forward) -> bool:
    """Whether each turn trains the model and then evaluates it in one pass, as is usual where all data is one batch."""
    switch, loop = forward.switch, written_loops(forward.site)[0]
    if switch is None or switch.site.iteration is not forward.site.iteration or trace.fails():
        return False
    before = (each for each in passes.all if each.site.iteration is forward.site.iteration)
    is_trained = any(
        e.module is forward.module and e.ended < switch.site.time and passes.training_of(e) for e in before
    )
    return is_trained and forward not in passes.feeding_a_loss and not trace.passed_over(loop.started)


def _piled_up(trace: Trace, passes: Passes, forwards: list[Forward]) -> Kept | None:
    """Where the loop keeps a result of each pass, and with it that pass's graph."""
    for store in stores(trace):
        if (pair := store.two_turns()) is None or pair[0].site.loop_between(pair[1].site) not in written_loops(
            forwards[0].site
        ):
            continue
        kept = pair[1]
        held = nodes_held(kept.edge)
        # Any result of the model itself counts, since it is known to record.
        ends = (kept.edge.target, *(edge.target for node in held if node.callee is None for edge in node.edges))
        if any(isinstance(node, Node) and passes.around(node.site) in forwards for node in (*held, *ends)):
            return kept
    return None


def _diagnosis(forward: Forward, kept: Kept | None) -> Diagnosis:
    assert forward.switch is not None
    site, story = call_of(forward), [(origin_of(forward.switch), "evaluation mode does not turn grad mode off")]
    if kept is None:
        cost, fate = Cost.WASTES, "each batch stores a graph that nothing uses"
    else:
        cost, fate = Cost.HARMS, "the graphs of all batches pile up with the results that are kept"
        story.append((kept.site, "kept here with its graph"))
    # A method such as `encode` makes passes of its layers, but the finding is about the whole.
    method = site.node.func if site is not forward.site and isinstance(site.node, ast.Call) else None
    name = quoted(site, method.value, "the model") if isinstance(method, ast.Attribute) else name_of_model(forward)
    return Diagnosis(
        "eval-graph",
        cost,
        f"{name} is evaluated with grad mode on, so {fate}",
        site=site,
        label="keeps its activations for a backward that never comes",
        event=forward,
        story=story,
        advice="evaluate under `torch.no_grad()`",
    )
