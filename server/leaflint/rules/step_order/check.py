"""`zero_grad`, clipping or `step` is in the wrong place, or the step is missing."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from leaflint.interpreter.state.frames import Site
from leaflint.model.events import Backward, Clear, LayerCall, Paused, Step, UnknownCall
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, earlier
from leaflint.rules.evidence.optimizers import real_steps
from leaflint.rules.policy import Cost
from leaflint.rules.step_order import autocast, clipping, micro_batches, missing_step

CODE = "step-order"
_WIPED = (
    "the gradients are cleared between backward and `step()`, so the step changes nothing",
    "has no gradients to apply",
    "clear the gradients, then call backward, then step",
)
# For each way to clear too much: the message, what the step then does, and the advice.
_WIPES = {
    "wiped": _WIPED,
    "early-step": _WIPED,
    "accumulation": (
        "the gradients are cleared before every backward, so only the last one counts towards a step",
        "applies only the last",
        "clear the gradients only after a step",
    ),
    "every-turn": (
        "the gradients are cleared after every backward, so only the last one counts towards a step",
        "applies only the last",
        "clear the gradients only after a step",
    ),
    "past-the-wrapper": (
        "the gradients are cleared while they are being accumulated, so only the last batch counts towards a step",
        "applies only the last",
        "clear them through the prepared optimizer, which waits for the step",
    ),
    "first-lost": (
        "the gradients of this step's first backward are cleared before anything uses them",
        "applies only the later ones",
        "clear the gradients once, before the first backward of a step",
    ),
}


def check(trace: Trace) -> Iterator[Diagnosis]:
    if trace.fails():
        return
    steps = real_steps(trace)
    backwards = [backward for backward in trace.of(Backward) if backward.contributions]
    useful = [backward for backward in backwards if any(contribution.used for contribution in backward.contributions)]
    yield from _wiped(trace, steps, backwards)
    for backward in filter(_is_wasted, backwards):
        if (diagnosis := _partly_wiped(trace, backward, useful)) is not None:
            yield diagnosis
    yield from (_misplaced_wipe("accumulation", *each) for each in micro_batches.cleared_in_a_window(trace, steps))
    yield from missing_step.faults(trace, backwards)
    yield from _never_differentiated(trace, steps)
    yield from clipping.faults(trace)
    yield from micro_batches.clipped_too_often(trace)
    yield from autocast.faults(trace, steps)


def _is_wasted(backward: Backward) -> bool:
    contributions = backward.contributions
    return (
        not any(c.used for c in contributions)
        and any(c.discarded_at for c in contributions)
        and (any(c.presumed for c in contributions) or not any(leaf.traced for leaf in backward.possible))
    )


def _wiped(trace: Trace, steps: list[Step], backwards: list[Backward]) -> Iterator[Diagnosis]:
    """A step has nothing to apply, because what the last backward gave it has been cleared."""
    for step in steps:
        if not step.sure or step.writes:
            continue
        backward = next((each for each in reversed(backwards) if each.site.time < step.site.time), None)
        held = {*step.held, step.optimizer.rest}
        own = [c for c in backward.contributions if c.leaf in held] if backward else []
        if backward and own and not any(c.stepped_by for c in own) and (wipe := own[0].discarded_at) is not None:
            variant = "wiped" if backward.site.loop_between(wipe) is None else "early-step"
            yield _misplaced_wipe(variant, backward, wipe, step)
        elif backward and not own and not any(c.used for c in backward.contributions):
            clears = trace.between(Clear, backward.site.time, step.site.time)
            if clears and clears[-1].optimizer is step.optimizer and backward.site.iteration is step.site.iteration:
                yield _misplaced_wipe("wiped", backward, clears[-1].site, step)


def _partly_wiped(trace: Trace, backward: Backward, useful: list[Backward]) -> Diagnosis | None:
    """None if the gradients may be discarded on purpose."""
    wipe = next(c.discarded_at for c in backward.contributions if c.discarded_at is not None)
    leaves = {contribution.leaf for contribution in backward.contributions if contribution.discarded_at is wipe}
    later = trace.between(Step, wipe.time, math.inf)
    step = next((s for s in later if s.optimizer.rest in leaves or leaves.intersection(s.held)), None)
    if step is None or not step.applied or micro_batches.ends_a_warm_up(step, backward):
        return None
    if any(_same_callers(other, backward) and _follows_wipe(trace, other, wipe) for other in useful):
        return _misplaced_wipe("accumulation", backward, wipe, step)
    if trace.between(Paused, backward.site.time, step.site.time):
        return _misplaced_wipe("past-the-wrapper", backward, wipe, step)
    loop = backward.site.loop_between(step.site)
    is_window = loop is not None and loop.periodic and backward.site.loop_between(wipe) is None
    if is_window and _also_follows(trace, step, wipe) and any(_same_callers(other, backward) for other in useful):
        return _misplaced_wipe("every-turn", backward, wipe, step)
    is_repeated = sum(other.site.node is backward.site.node for other in trace.of(Backward)) > 1
    shares_turn = backward.site.iteration is not None and backward.site.loop_between(step.site) is None
    return _misplaced_wipe("first-lost", backward, wipe, step) if is_repeated and shares_turn else None


def _misplaced_wipe(variant: str, backward: Backward, wipe: Site, step: Step) -> Diagnosis:
    message, outcome, advice = _WIPES[variant]
    return Diagnosis(
        CODE,
        Cost.FREEZES,
        message,
        site=wipe,
        label="cleared here",
        event=step,
        outcome=outcome,
        story=[(backward.site, f"computes gradients{earlier(backward.site, wipe)}")],
        advice=advice,
        variant=variant,
    )


def _follows_wipe(trace: Trace, backward: Backward, wipe: Site) -> bool:
    """Whether the same clearing runs in this backward's own turn, before it. If not, it discards on purpose."""
    return any(
        clear.site.node is wipe.node
        and clear.site.time < backward.site.time
        and not clear.site.loop_between(backward.site)
        for clear in trace.of(Clear)
    )


def _also_follows(trace: Trace, step: Step, wipe: Site) -> bool:
    """Whether the same clearing runs after this step, in its turn."""
    later = trace.between(Clear, step.site.time, math.inf)
    return any(clear.site.node is wipe.node and not step.site.loop_between(clear.site) for clear in later)


def _same_callers(first: Backward, second: Backward) -> bool:
    return [site.node for site in first.site.stack()] == [site.node for site in second.site.stack()]


def _never_differentiated(trace: Trace, steps: list[Step]) -> Iterator[Diagnosis]:
    """A loop runs the model and steps, but no backward runs for that optimizer."""
    for optimizer in dict.fromkeys(step.optimizer for step in steps):
        own = [step for step in steps if step.optimizer is optimizer]
        if len(own) < 2 or any(step.writes or not step.sure for step in own[1:]) or own[0].writes:
            continue
        first, second = own[:2]
        start, end = first.site.time, second.site.time
        if any(tensor.ever_reached for tensor in (*second.held, optimizer.rest)) or trace.between(Backward, start, end):
            continue
        runs_model = bool(trace.between(LayerCall, start, end)) or bool(trace.between(UnknownCall, start, end))
        if runs_model and first.site.loop_between(second.site) is not None and not trace.passed_over(start, end):
            message = "no backward runs before this `step()`, so it changes nothing"
            advice = "call `backward()` on the loss before the step"
            if isinstance(second.site.node, ast.stmt):  # A trainer's step is shown where its hook ends.
                message, advice = "the training step ends here with no loss, so nothing is trained", "return the loss"
            yield Diagnosis(
                CODE,
                Cost.FREEZES,
                message,
                site=second.site,
                label="has no gradients to apply",
                event=second,
                advice=advice,
                variant="no-backward",
            )
