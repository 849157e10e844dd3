"""Finds the parameters that never get a gradient because of a cut."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from leaflint.index.facts import facts_of
from leaflint.interpreter.objects import classes
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Instance, Value
from leaflint.model.events import AbsentGradUsed, Backward, GradRead, LayerCall, Optimizer, Returned, Step
from leaflint.model.graph.tensors import Cut, Edge, Tensor, leaves_behind, mode_at
from leaflint.model.graph.walks import flowing
from leaflint.model.nn import modules
from leaflint.model.optim.groups import is_open
from leaflint.model.trace import Power, Trace
from leaflint.rules.diagnosis import name_of
from leaflint.rules.evidence.stacks import runs_under

_SETS_WEIGHTS: Final = frozenset({"load_state_dict", "copy_", "from_pretrained", "eval"})


@dataclass(frozen=True, slots=True)
class Starved:
    cut: Cut
    backward: Backward | Returned
    parameters: list[Tensor]

    @property
    def names(self) -> str:
        return name_of(self.parameters[0], "a parameter")


def starved_by_cuts(trace: Trace) -> list[Starved]:
    """Each cut that is the only way from trained parameters to a loss."""
    backwards = [backward for backward in trace.of(Backward) if backward.accumulates and backward.cuts]
    if (not backwards and not trace.of(Returned)) or trace.fails():
        return []
    found: dict[ast.AST, Starved] = {}
    blamed = _frozen_on_purpose(trace)
    for end, hungry, is_known in (*_meant_to_train(trace, backwards), *_presumed_to_train(trace, backwards)):
        roots = end.cuts if isinstance(end, Backward) else [result.cut for result in end.results if result.cut]
        cuts = [cut for root in roots for cut in root.history()] if hungry - blamed else []
        # Mending a cut changes nothing while a later one still stops the same gradients.
        masked = {
            earlier
            for cut in cuts
            if not hungry.isdisjoint(leaves_behind(cut.edges))
            for earlier in cut.history()
            if earlier is not cut
        }
        for cut in sorted(cuts, key=lambda cut: (cut in masked, cut.site.time)):
            behind = [
                leaf for leaf in leaves_behind(cut.edges, sure_only=False) if leaf in hungry and leaf not in blamed
            ]
            cause = _cause_of(cut).node
            if (
                behind
                and cause not in found
                and (is_known or not cut.may_be_meant or _cuts_off_a_new_layer(trace, cut, behind, end))
            ):
                found[cause] = Starved(cut, end, sorted(behind, key=lambda leaf: leaf.site.time))
            blamed.update(behind)
    return list(found.values())


def _cause_of(cut: Cut) -> Site:
    """All that runs in one `no_grad` block has one cause."""
    return (mode_at(cut.site).site if cut.kind == "no_grad" else None) or cut.site


def _cuts_off_a_new_layer(trace: Trace, cut: Cut, starved: list[Tensor], end: Backward | Returned) -> bool:
    """A module's own layer keeps its random weights, and its class shows no sign of meaning that."""
    frames = (step.frame for step in _cause_of(cut).stack())
    module = next((each.receiver for each in frames if modules.state_of(each.receiver)), None)
    if not isinstance(module, Instance) or not _is_a_mistake_to_cut(trace, cut, end):
        return False
    owners = {leaf.owner for leaf in starved}
    names = [name for name, part in module.attributes.items() if not owners.isdisjoint(_layers_of_torch(part))]
    methods = [method for _, method in classes.methods_of(module.cls)]
    if not names or any(map(_may_load_or_freeze, methods)):
        return False
    # Another method that calls the layer may be the one that trains it.
    frames = (step.frame for call in trace.of(LayerCall) for step in call.site.stack())
    ran = {frame.function.node for frame in frames if frame.function is not None}
    return not any(name in facts_of(method).calls for method in methods if method not in ran for name in names)


def _may_load_or_freeze(method: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    facts = facts_of(method)
    flags = [flag for call in facts.calls.get("requires_grad_", ()) for flag in (*call.args, *call.keywords)]
    freezes = "requires_grad" in facts.assigned or any(not ast.unparse(flag).endswith("True") for flag in flags)
    return freezes or not _SETS_WEIGHTS.isdisjoint(facts.attributes)


def _is_a_mistake_to_cut(trace: Trace, cut: Cut, end: Backward | Returned) -> bool:
    """A prediction is often rounded, or made with grad mode off. That is a mistake if a layer after it is to learn."""
    if cut.kind in ("detach", "data"):
        return True
    if cut.kind not in ("no_grad", "discrete", "flat", "sample") or cut.is_scored or isinstance(end, Backward):
        return False
    later = {call.layer for call in trace.of(LayerCall) if call.site.time > cut.site.time}
    result = end.results[0]
    is_on_the_way = result.cut is not None and cut in result.cut.history()
    return is_on_the_way and any(leaf.owner in later for leaf in leaves_behind(_edges_to([result]), sure_only=False))


def _layers_of_torch(part: Value) -> list[Instance]:
    """A layer, or those in a container. The project's own modules are more often loaded from a checkpoint."""
    if not isinstance(part, Instance) or part.cls.node is not None or not modules.state_of(part):
        return []
    return [part, *(layer for _, child in modules.children(part) for layer in _layers_of_torch(child))]


def _edges_to(results: list[Tensor]) -> list[Edge]:
    return [Edge(result.node or result, result, False) for result in results]


def _frozen_on_purpose(trace: Trace) -> set[Tensor]:
    """The parameters of layers that are only ever run in evaluation mode, while others train."""
    training = {call.layer for call in trace.of(LayerCall) if not call.evaluating}
    resting = {call.layer for call in trace.of(LayerCall)} - training if training else set()
    return {value for layer in resting for value in layer.attributes.values() if isinstance(value, Tensor)}


def _is_hungry(tensor: Tensor) -> bool:
    # A write in a loop, outside any constructor, is an update by hand, as of a moving average.
    writes = (*(write.site for write in tensor.writes if write.step is None), *tensor.data_writes)
    is_set_by_hand = any(site.iteration is not None and not runs_under(site, "__init__") for site in writes)
    return bool(tensor.requires_grad) and not (tensor.ever_reached or is_set_by_hand)


def _meant_to_train(trace: Trace, backwards: list[Backward]) -> Iterator[tuple[Backward, set[Tensor], bool]]:
    """Each backward with the parameters that the next step holds but that no backward ever reaches."""
    steps: dict[Optimizer, list[Step]] = {}
    for step in trace.of(Step) if backwards else ():
        steps.setdefault(step.optimizer, []).append(step)
    for first, last in ((own[0], own[-1]) for own in steps.values()):
        before = [backward for backward in reversed(backwards) if backward.site.time < first.site.time]
        if before and (hungry := set(filter(_is_hungry, first.held))):
            filled = trace.doubted(Power.FILL, before[0].site.time, last.site.time)
            yield from ((backward, {leaf for leaf in hungry if leaf not in filled}, True) for backward in before)
    reads = (read for read in trace.of(GradRead) if read.absent == "unreached" and not _is_meant_to_be_none(read))
    absent = {read.tensor for read in reads if _is_hungry(read.tensor)}
    if absent and not trace.of(Optimizer):
        used = {use.read.tensor for use in trace.of(AbsentGradUsed)}
        yield from ((backward, absent - used, True) for backward in backwards)


def _presumed_to_train(
    trace: Trace, backwards: list[Backward]
) -> Iterator[tuple[Backward | Returned, set[Tensor], bool]]:
    """With no optimizer in sight, or an unknown one, the layers that a training step runs are there to learn."""
    for end in trace.of(Returned):
        reached = flowing(_edges_to(end.results))
        yield end, {leaf for leaf in end.parameters if leaf not in reached and _is_hungry(leaf)}, False
    if backwards and not trace.of(Returned) and all(is_open(step.optimizer) for step in trace.of(Step)):
        trained = (b for b in backwards if trace.of(Step) or isinstance(b.site.node, ast.Return))
        weights = {
            leaf for call in trace.of(LayerCall) for leaf in call.layer.attributes.values() if isinstance(leaf, Tensor)
        }
        hungry = {leaf for leaf in weights if leaf.is_parameter and _is_hungry(leaf)}
        yield from ((backward, hungry, False) for backward in trained)


def _is_meant_to_be_none(read: GradRead) -> bool:
    match read.site.statement:
        case ast.Assert(ast.Compare(left, [ast.Is()], [ast.Constant(None)])):
            return left is read.site.node
    return False
