"""A `state_dict()` is kept for later, though its tensors are the model's own and go on changing."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.interpreter.state.frames import Site
from leaflint.model.events import Step
from leaflint.model.nn.states import StateTaken
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.policy import Cost
from leaflint.rules.stale_copy.best import use_as_the_best


def check(trace: Trace) -> Iterator[Diagnosis]:
    for taken in trace.of(StateTaken):
        for load in taken.restored_at:
            steps = trace.between(Step, taken.site.time, load.time)
            if step := next((step for step in steps if not set(taken.parameters).isdisjoint(step.held)), None):
                yield _diagnosis(taken, step, load)
        loops = {turn.loop for turn in taken.site.iterations()}
        step = next((one for one in trace.of(Step) if any(turn.loop in loops for turn in one.site.iterations())), None)
        if step is not None and (use := use_as_the_best(taken.site)) is not None:
            yield _diagnosis(taken, step, taken.site.at(use))


def _diagnosis(taken: StateTaken, step: Step, use: Site) -> Diagnosis:
    return Diagnosis(
        "stale-copy",
        Cost.HARMS,
        "this `state_dict()` is kept for later, but goes on changing with the model",
        site=taken.site,
        label="gives the model's own tensors, not their values",
        event=taken,
        story=[(step.site, "later steps change them"), (use, "so this gets the latest weights")],
        advice="keep a `copy.deepcopy` of it",
    )
