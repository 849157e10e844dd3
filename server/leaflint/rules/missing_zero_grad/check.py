"""Gradients pile up because nothing clears them between steps."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from leaflint.interpreter.state.values import Instance, Symbol
from leaflint.model.events import Backward, Clear, Step
from leaflint.model.optim.groups import is_open
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, Note, earlier, name_of, subject
from leaflint.rules.evidence.optimizers import real_steps
from leaflint.rules.missing_zero_grad import closures
from leaflint.rules.policy import Cost

CODE = "missing-zero-grad"
_ADVICE = "call `zero_grad()` once for each step, before the backward"


def check(trace: Trace) -> Iterator[Diagnosis]:
    for step in real_steps(trace):
        first = _step_that_is_repeated(step)
        if first is not None and not _may_be_cleared(trace, first, step):
            story: list[Note] = [(first.site, f"applies the gradients{earlier(first.site, step.site)}")]
            yield _diagnosis(step.applied[0].backward, step, story)
        elif (stray := _left_by_another_phase(step)) is not None and not trace.fails():
            yield _contaminated(stray, step)
    if not trace.fails():
        yield from _updated_by_hand(trace)
        yield from closures.never_cleared(trace)


def _step_that_is_repeated(step: Step) -> Step | None:
    """The one whose gradients have been added to. What a backward was only presumed to reach, its next run may show."""
    leaves, places = {new.leaf for new in step.applied}, {new.backward.site.node for new in step.applied}
    again = (
        first
        for old, first in step.repeated
        if old.leaf in leaves or (old.presumed and old.backward.site.node in places)
    )
    return next(again, None)


def _may_be_cleared(trace: Trace, first: Step, second: Step) -> bool:
    """An unknown object that only ever gets `zero_grad()` may be the model, or the same optimizer by another name."""
    clears = trace.between(Clear, first.site.time, second.site.time)
    is_unknown = isinstance(second.optimizer.value, Symbol) and not second.optimizer.cleared
    return trace.fails(0, second.site.time) or any(
        (is_unknown or is_open(each)) and not each.stepped if (each := clear.optimizer) else is_unknown
        for clear in clears
    )


def _left_by_another_phase(step: Step) -> Backward | None:
    """A backward of the previous turn that was for another optimizer, and whose gradients here were never cleared."""
    own = step.applied[-1].backward if step.applied else None
    for backward in dict.fromkeys(c.backward for c in step.applied if not c.presumed):
        if own is None or backward.site.node is own.site.node or not backward.site.loop_between(own.site):
            continue
        steps = {contribution.stepped_by for contribution in backward.contributions if not contribution.presumed}
        if any(other and other.optimizer is not step.optimizer and other.site.time < own.site.time for other in steps):
            return backward
    return None


def _contaminated(stray: Backward, step: Step) -> Diagnosis:
    own = step.applied[-1].backward
    return Diagnosis(
        CODE,
        Cost.HARMS,
        "these gradients are added to ones that another optimizer's backward left behind",
        site=own.site,
        label="adds to the old gradients",
        event=step,
        outcome="applies both",
        story=[(stray.site, "also fills these gradients, in the previous iteration")],
        advice="clear each optimizer's gradients just before its own backward",
        variant="known",
    )


def _updated_by_hand(trace: Trace) -> Iterator[Diagnosis]:
    """A leaf that is moved along its own `.grad` in a loop, where the gradients of all turns are still added up."""
    for leaf in dict.fromkeys(c.leaf for backward in trace.of(Backward) for c in backward.contributions):
        for old, new in pairwise(leaf.contributions):
            before, after = old.backward.site, new.backward.site
            if old.stepped_by or not (old.surely_read and new.surely_read) or before.node is not after.node:
                continue
            writes = (*(write.site for write in leaf.writes if write.step is None), *leaf.data_writes)
            write = next((site for site in writes if before.time < site.time < after.time), None)
            if write is not None and before.loop_between(after) is not None:
                yield Diagnosis(
                    CODE,
                    Cost.HARMS,
                    f"the `.grad` of {name_of(leaf)} is never cleared, so each update applies the earlier ones again",
                    site=after,
                    label="adds to the old gradients",
                    event=new.backward,
                    story=[(write, "updates it in the previous iteration")],
                    advice="set its `.grad` to None after each update",
                    variant="by-hand",
                    tensor=leaf,
                )


def _diagnosis(backward: Backward, step: Step, story: list[Note]) -> Diagnosis:
    is_known = isinstance(step.optimizer.value, Instance)
    doubt = "" if is_known else f" (unless {subject(step.site, 'the optimizer')} clears them itself)"
    return Diagnosis(
        CODE,
        Cost.HARMS,
        f"the gradients are not cleared between steps, so each step applies the earlier ones again{doubt}",
        site=backward.site,
        label="adds to the old gradients",
        event=step,
        outcome="applies the sum of old and new",
        story=story,
        advice=_ADVICE,
        variant="known" if is_known else "unknown",
    )
