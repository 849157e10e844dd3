"""The part of `step-order` about gradient clipping that does nothing, or far too much."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import Clip, ScaledClip, Step, UsedUp
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.evidence.used_up import given_nothing
from leaflint.rules.policy import Cost

CODE = "step-order"


def faults(trace: Trace) -> Iterator[Diagnosis]:
    for clip in trace.of(Clip):
        if (diagnosis := _idle(trace, clip)) is not None:
            yield diagnosis
    yield from (_still_scaled(step) for step in trace.of(ScaledClip) if step.clip.site.is_whole_statement)
    for used in trace.of(UsedUp):
        if used.taker == "clip":
            yield given_nothing(CODE, used, "nothing is clipped", label="gets no parameters")


def _idle(trace: Trace, clip: Clip) -> Diagnosis | None:
    if clip.pending or not clip.sure or not clip.site.is_whole_statement:
        return None
    held = set(clip.held)
    steps = [
        step for step in trace.of(Step) if any((c.leaf in held or c.presumed) and not c.clipped for c in step.applied)
    ]
    step = next((s for s in steps if s.site.loop_between(clip.site) is None), None)
    if step is None or any(other.pending for other in trace.of(Clip) if other.site.node is clip.site.node):
        return None
    is_in_place = all(c.backward.site.time < clip.site.time < step.site.time for c in step.applied)
    return None if is_in_place else misplaced(clip, step)


def misplaced(clip: Clip, step: Step) -> Diagnosis:
    is_late = step.site.time < clip.site.time
    return Diagnosis(
        CODE,
        Cost.HARMS,
        f"the gradients are clipped {'after `step()`' if is_late else 'before backward'}, so the update is not clipped",
        site=clip.site,
        label="has no effect on the update",
        event=clip if is_late else step,
        story=[(step.site, "applies the gradients unclipped")],
        advice="clip between backward and `step()`",
        variant="late-clip" if is_late else "early-clip",
    )


def _still_scaled(step: ScaledClip) -> Diagnosis:
    return Diagnosis(
        CODE,
        Cost.HARMS,
        "the gradients are clipped while they are still scaled, so the update is far too small",
        site=step.clip.site,
        label="compares scaled gradients with its limit",
        event=step,
        outcome="divides the clipped gradients by the scale",
        story=[(step.scaled_at, "multiplies the gradients by the scale, 65,536 at first")],
        advice="call the scaler's `unscale_(optimizer)` before clipping",
        variant="scaled-clip",
    )
