"""A `GradScaler` is not used in its order: scale, backward, unscale, step, update."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import pairwise
from typing import Final

from leaflint.index import signs
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.interpreter.state.values import MISSING
from leaflint.model.events import Backward, Step
from leaflint.model.graph.tensors import Tensor, upstream
from leaflint.model.optim.scalers import Scaler, ScalerCall
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, Note, earlier, name_of, raises
from leaflint.rules.policy import Cost

CODE = "scaler-misuse"
_UPDATE = "call `update()` once after the steps of each iteration"
# By what was last done for an optimizer and what is done now: the message, PyTorch's words, and the advice.
_REPEATS: Final = {
    ("step", "step"): (
        "the scaler steps again with no `update()` in between",
        "step() has already been called since the last update()",
        _UPDATE,
    ),
    ("step", "unscale_"): (
        "the gradients are unscaled after the step, with no `update()` in between",
        "unscale_() is being called after step()",
        "keep the order `unscale_`, clip, `step`, `update`",
    ),
    ("unscale_", "unscale_"): (
        "the gradients are unscaled twice, with no `update()` in between",
        "unscale_() has already been called on this optimizer since the last update()",
        "unscale once for each step, when all its gradients are there, and call `update()` after the step",
    ),
}


def check(trace: Trace) -> Iterator[Diagnosis]:
    by_scaler: dict[Scaler, list[ScalerCall]] = {}
    for call in trace.of(ScalerCall):
        by_scaler.setdefault(call.scaler, []).append(call)
    for calls in by_scaler.values():
        if all(call.enabled is not False for call in calls):
            # The first fault ends the program, and the others may only follow from it.
            faults = (*_repeated(trace, calls), *_idle_updates(trace, calls), *_bad_gradients(trace, calls))
            found = sorted(faults, key=lambda each: each.event.site.time) or list(_bypassed(trace, calls))
            yield from found[:1]


def _repeated(trace: Trace, calls: list[ScalerCall]) -> Iterator[Diagnosis]:
    last: dict[int, ScalerCall] = {}
    for call in calls:
        if call.method in ("update", ""):
            last.clear()
        elif call.method != "scale":
            before, last[id(call.argument)] = last.get(id(call.argument)), call
            fault = None if before is None else _REPEATS.get((before.method, call.method))
            if before and fault and not _may_update_unseen(trace, before.site, call.site):
                story = [(before.site, f"`{before.method}` is called here{earlier(before.site, call.site)}")]
                yield _raising(call, *fault, story, variant=f"{before.method}-{call.method}")


def _may_update_unseen(trace: Trace, first: Site, second: Site) -> bool:
    """Between two calls of an entry point, so may any function of its file that calls a plain `update()`."""
    loop = first.loop_between(second)
    if loop is not None and isinstance(loop.node, ast.FunctionDef):
        functions = signs.of(second.file).functions.facts.values()
        if any(not call.args and not call.keywords for facts in functions for call in facts.calls.get("update", ())):
            return True
    return trace.passed_over(first.time, second.time)


def _idle_updates(trace: Trace, calls: list[ScalerCall]) -> Iterator[Diagnosis]:
    """`update()` needs a step or an unscaling since the last one."""
    for position, (before, call) in enumerate(pairwise(calls)):
        if call.method != "update" or call.argument is not None or before.method not in ("scale", "update"):
            continue
        others = [each for each in calls[: position + 1] if each.method != "scale"]
        start = others[-1] if others else calls[0]
        if start.method in ("scale", "update") and not trace.passed_over(start.site.time, call.site.time):
            steps = (s for s in trace.between(Step, start.site.time, call.site.time) if s.optimizer.proved)
            yield _raising(
                call,
                "`update()` runs although the scaler has not stepped",
                "No inf checks were recorded prior to update",
                "step with the scaler's `step(optimizer)`, and call `update()` only where you step",
                [(step.site, "steps without the scaler") for step in steps],
                variant="idle-update",
            )


def _bad_gradients(trace: Trace, calls: list[ScalerCall]) -> Iterator[Diagnosis]:
    for position, call in enumerate(calls):
        if call.half is not None:
            yield _half(call, call.half)
        if call.step is None or any(each.method == "" for each in calls[:position]):
            continue
        backwards = list(dict.fromkeys(contribution.backward for contribution in call.step.applied))
        if backwards and all(_is_plain(backward, calls) for backward in backwards):
            yield _never_scaled(trace, calls, call, backwards[-1])


def _is_plain(backward: Backward, calls: list[ScalerCall]) -> bool:
    """The program itself calls it, on a loss that has not been through the scaler."""
    node = backward.site.node
    return isinstance(node, ast.Call) and not node.args and not node.keywords and _scaling(backward, calls) is None


def _scaling(backward: Backward, calls: list[ScalerCall]) -> ScalerCall | None:
    scalings = [each for each in calls if each.method == "scale" and each.site.time < backward.site.time]
    reached = set(upstream(backward.edges)) if scalings else set()
    return next(
        (each for each in reversed(scalings) if not isinstance(each.argument, Tensor) or each.argument.node in reached),
        None,
    )


def _never_scaled(trace: Trace, calls: list[ScalerCall], call: ScalerCall, backward: Backward) -> Diagnosis:
    diagnosis = _raising(
        call,
        "the scaler steps with the gradients of a loss that it has not scaled",
        "Attempted step but _scale is None",
        "call `backward()` on the scaler's `scale(loss)`",
        [],
        variant="not-scaled",
    )
    diagnosis.site, diagnosis.label = backward.site, "this loss is not scaled"
    if trace.entered or any(each.method == "scale" and each.site.time < call.site.time for each in calls):
        diagnosis.cost, diagnosis.outcome = Cost.HARMS, "divides them by the scale all the same"
    return diagnosis


def _half(call: ScalerCall, parameter: Tensor) -> Diagnosis:
    diagnosis = _raising(
        call,
        f"{name_of(parameter, 'a parameter')} is trained in float16, whose gradients a scaler refuses",
        "Attempting to unscale FP16 gradients",
        "keep what is trained in float32, and let `autocast` choose the lower precision",
        [],
        variant="half",
    )
    diagnosis.site, diagnosis.label = parameter.cast_at or parameter.site, "cast to float16 here"
    if parameter.stands_for is not None:
        diagnosis.message = diagnosis.message.replace(" is trained", " are trained")
        diagnosis.presumes.append(Presumption(Ground.USUAL))
    return diagnosis


def _bypassed(trace: Trace, calls: list[ScalerCall]) -> Iterator[Diagnosis]:
    """An optimizer steps by itself on gradients that are still scaled, and nothing ever unscales any."""
    if any(call.method != "scale" for call in calls):
        return
    for step in trace.of(Step):
        scalings = (
            _scaling(contribution.backward, calls) for contribution in step.applied[:1] if not contribution.read
        )
        if step.optimizer.proved and (scaling := next(scalings, None)) is not None:
            yield Diagnosis(
                CODE,
                Cost.HARMS,
                "the optimizer steps with gradients that are still scaled",
                site=step.site,
                label="does not go through the scaler",
                event=step,
                story=[(scaling.site, "multiplies the gradients by the scale, 65,536 at first")],
                advice="call the scaler's `step(optimizer)`, and then its `update()`",
                variant="bypassed",
                presumes=_doubt(scaling),
            )


def _doubt(call: ScalerCall) -> list[Presumption]:
    """Without a GPU, a scaler that is meant for one turns itself off."""
    if call.enabled is None or call.scaler.enabled is MISSING:
        return [Presumption(Ground.OPTION, "when the scaler is enabled")]
    return [] if call.scaler.device == "cpu" else [Presumption(Ground.USUAL, "on a GPU")]


def _raising(call: ScalerCall, message: str, words: str, advice: str, story: list[Note], variant: str) -> Diagnosis:
    return Diagnosis(
        CODE, Cost.RAISES, message, call.site, "", call, raises(words), story, advice, variant, presumes=_doubt(call)
    )
