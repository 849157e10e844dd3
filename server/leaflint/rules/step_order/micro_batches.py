"""The part of `step-order` about clearing or clipping in the middle of an accumulation window."""

from __future__ import annotations

import math
from collections.abc import Iterator

from leaflint.index import syntax
from leaflint.interpreter.state.frames import Site
from leaflint.model.events import Backward, Clear, Clip, Step
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, earlier
from leaflint.rules.policy import Cost


def cleared_in_a_window(trace: Trace, steps: list[Step]) -> Iterator[tuple[Backward, Site, Step]]:
    """One of several optimizers is cleared before every backward, while they all step only after some."""
    if len({step.optimizer for step in steps}) < 2:
        return
    for step in (step for step in steps if step.applied):
        last, held = step.applied[0].backward, set(step.held)
        earlier_ones = [each for each in trace.between(Backward, 0, last.site.time) if each.site.node is last.site.node]
        if not earlier_ones or trace.between(Step, earlier_ones[-1].site.time, last.site.time):
            continue
        lost = earlier_ones[-1]
        if ends_a_warm_up(step, lost):
            continue
        own = [contribution for contribution in lost.contributions if contribution.leaf in held]
        wipe = own[0].discarded_at if own and not any(contribution.used for contribution in own) else None
        times = sum(clear.site.node is wipe.node for clear in trace.between(Clear, 0, last.site.time)) if wipe else 0
        is_every_turn = times > len(earlier_ones) and lost.site.loop_between(last.site) is not None
        if wipe is not None and is_every_turn and wipe.loop_between(last.site) is None:
            yield lost, wipe, step


def ends_a_warm_up(step: Step, skipped: Backward) -> bool:
    """The loop holds its steps back only until its counter passes some number, so it has no windows."""
    loop = skipped.site.loop_between(step.site)
    if loop is None or loop.periodic:
        return False
    guarded = {inner for test in loop.turning_points for inner in syntax.statements_in([test])}
    return any(site.statement in guarded for site in step.site.stack())


def clipped_too_often(trace: Trace) -> Iterator[Diagnosis]:
    """One call clips a sum of gradients, and clips it again after another backward has added to it."""
    previous: dict[object, Clip] = {}
    for clip in trace.of(Clip):
        first, previous[clip.site.node] = previous.get(clip.site.node), clip
        if first is None or not clip.site.is_whole_statement or not set() < set(first.pending) < set(clip.pending):
            continue
        steps = [step for step in trace.between(Step, first.site.time, math.inf) if step.optimizer.proved]
        if not steps or steps[0].site.time < clip.site.time or clip.site.loop_between(steps[0].site) is not None:
            continue
        if not trace.passed_over(first.site.time, steps[0].site.time):
            backward = first.pending[-1].backward
            yield Diagnosis(
                "step-order",
                Cost.HARMS,
                "the gradients are clipped after every micro-batch, so the earlier ones count for less than the last",
                site=clip.site,
                label="clips a sum that is not yet complete",
                event=steps[0],
                outcome="applies a sum that was clipped several times",
                story=[(backward.site, f"adds to the gradients{earlier(backward.site, clip.site)}")],
                advice="clip once, right before `step()`",
                variant="every-batch",
            )
            return
