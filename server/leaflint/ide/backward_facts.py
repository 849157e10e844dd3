"""Which parameters each call of `backward()` reaches, over every time that it was seen."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from leaflint.explore.coverage import reasons_for
from leaflint.ide.drawing import draw_backward
from leaflint.ide.facts import FEW_NODES, BackwardFact, Graph, IsCancelled, Remark
from leaflint.ide.paths import Paths
from leaflint.ide.recording import Origin, Recording
from leaflint.ide.wording import SAMPLED, cut_name, focus_of
from leaflint.model.events import Backward
from leaflint.model.graph.tensors import Cut, Maybe, Tensor, leaves_behind
from leaflint.source.file import SourceFile

_OUTSIDE = "not in its graph"


@dataclass(slots=True)
class Call:
    origin: Origin
    reached: list[str]
    possible: list[str]
    missed: dict[str, Remark]
    complete: bool
    fails: bool
    is_sample: bool
    doubts: list[Remark]
    classes: dict[str, str]
    """Of the models that it reaches, by their names."""
    is_covered: bool = True
    """Some run of its entry point took each side of each choice."""


def calls_in(recording: Recording) -> Iterator[tuple[ast.Call, Call]]:
    """Of a run that has ended, the last first."""
    for backward, parameters in reversed(recording.backwards.items()):
        if isinstance(backward.site.node, ast.Call):
            yield backward.site.node, _call(recording, backward, parameters)


def backward_fact(file: SourceFile, node: ast.Call, calls: list[Call]) -> BackwardFact:
    calls, conditions = _of_the_same_models(calls)
    caveats = (*conditions, *([SAMPLED] if any(call.is_sample for call in calls) else ()))
    failing = [call for call in calls if call.fails]
    if failing:
        caveats = ("it raises" if len(failing) == len(calls) else "at times it raises", *caveats)
    at_times = dict.fromkeys(name for call in calls for name in (*call.reached, *call.possible))
    # As for the lens, a path that was followed counts for more than one that gets lost.
    is_followed = any(call.complete for call in calls)
    sure = (call.reached if call.complete or not is_followed else call.reached + call.possible for call in calls)
    always = set(at_times).intersection(*sure)
    reasons: dict[str, set[Remark]] = {}
    for call in calls:
        for name, reason in call.missed.items():
            reasons.setdefault(name, set()).add(reason)
            if reason.text == _OUTSIDE and not call.is_covered:
                at_times[name] = None  # A branch that no run took may use it.
    return BackwardFact(
        span=file.span(node),
        focus=focus_of(file, node),
        reached=tuple(name for name in at_times if name in always),
        possible=tuple(name for name in at_times if name not in always),
        missed=tuple(
            (name, own.pop() if len(own) == 1 else Remark("the reason varies"))
            for name, own in reasons.items()
            if name not in at_times
        ),
        complete=all(call.complete for call in calls),
        caveats=caveats,
        draw=partial(_draw, node, (failing or calls)[0]),
        doubts=tuple(dict.fromkeys(doubt for call in calls for doubt in call.doubts)),
        is_followed_at_times=is_followed,
    )


def _of_the_same_models(calls: list[Call]) -> tuple[list[Call], list[str]]:
    """Where a name stands for one class or another, the first that was followed is told of, and the hover says so."""
    classes: dict[str, str] = {}
    for call in sorted(calls, key=lambda call: not call.complete):
        if all(classes.get(name, own) == own for name, own in call.classes.items()):
            classes |= call.classes
    varying = {name for call in calls for name, own in call.classes.items() if classes.get(name, own) != own}
    kept = [call for call in calls if all(call.classes.get(name, classes[name]) == classes[name] for name in varying)]
    return kept, [f"this holds where `{name}` is a `{classes[name]}`" for name in sorted(varying)]


def _draw(node: ast.Call, like: Call, cancelled: IsCancelled = None, most_nodes: int = FEW_NODES) -> Graph:
    for recording in Paths(like.origin, cancelled):
        for backward in reversed(recording.backwards):
            if backward.site.node is node and backward.failed == like.fails:
                return draw_backward(recording, backward, most_nodes)
    raise LookupError("the second run differs from the first")


def _call(recording: Recording, backward: Backward, parameters: dict[Tensor, Maybe]) -> Call:
    name = recording.names.of
    filled = {added.leaf for added in backward.contributions}
    behind_cuts = _behind_cuts(backward)
    in_use = recording.names.in_use(filled | backward.possible | behind_cuts.keys())
    doubts = [Remark(reason.message, reason.span) for reason in reasons_for(backward)] if backward.open else []
    reached, possible, missed = [], [], {}
    for tensor, requires_grad in parameters.items():
        if tensor in filled:
            reached.append(name(tensor))
        elif tensor not in in_use and tensor not in backward.possible and tensor not in behind_cuts:
            continue
        elif requires_grad is False:
            if tensor.is_parameter:
                missed[name(tensor)] = Remark("frozen")
        elif tensor in backward.possible or (doubts and tensor.exposed_at):
            possible.append(name(tensor))
        elif cut := behind_cuts.get(tensor):
            missed[name(tensor)] = Remark(f"the graph is cut by `{cut_name(cut)}`", cut.site.span)
        elif tensor.is_parameter and not doubts and not backward.failed:
            outside = _OUTSIDE if backward.inputs is None else f"{_OUTSIDE}, or not among its `inputs`"
            missed[name(tensor)] = Remark(outside)
    is_sample = backward.site.time >= recording.first_choice
    classes = {name: model.cls.name for name, model in recording.names.models_of(filled | backward.possible).items()}
    return Call(recording.origin, reached, possible, missed, not doubts, backward.failed, is_sample, doubts, classes)


def _behind_cuts(backward: Backward) -> dict[Tensor, Cut]:
    """Each leaf that lies behind a cut, with the cut that was made last."""
    cuts = {cut for joined in backward.cuts for cut in joined.history()}
    return {leaf: cut for cut in sorted(cuts, key=lambda cut: cut.site.time) for leaf in leaves_behind(cut.edges)}
