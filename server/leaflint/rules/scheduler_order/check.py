"""A scheduler steps before its optimizer has."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Symbol
from leaflint.model.events import Event, Step
from leaflint.model.optim.groups import optimizer_of
from leaflint.model.optim.optimizers import may_wrap
from leaflint.model.optim.schedulers import Scheduler, SchedulerStep
from leaflint.model.trace import Power, Trace
from leaflint.rules.diagnosis import Diagnosis, subject
from leaflint.rules.policy import Cost

_WARNS = 'warns "Detected call of `lr_scheduler.step()` before `optimizer.step()`"'


def check(trace: Trace) -> Iterator[Diagnosis]:
    if not trace.of(Step):
        return
    first_steps = {step.optimizer: step for step in reversed(trace.of(Step))}
    advances: dict[Scheduler, SchedulerStep] = {each.scheduler: each for each in reversed(trace.of(SchedulerStep))}
    for scheduler, advance in advances.items():
        optimizer = optimizer_of(scheduler.optimizer)
        step = None if optimizer is None else first_steps.get(optimizer)
        if step and advance.is_plain and _is_early(trace, advance.site, step):
            yield _diagnosis(advance, step, doubt="")
    for unknown, early in first_steps.items():
        if _may_be_scheduler(trace, early):
            others = [step for optimizer, step in first_steps.items() if optimizer.proved]
            if others and all(_is_early(trace, early.site, s) and not _is_written_after(early, s) for s in others):
                is_made_from_it = may_wrap(unknown.value, others[-1].optimizer.value)
                doubt = "" if is_made_from_it else f" (if {subject(early.site, 'it')} is a learning-rate scheduler)"
                yield _diagnosis(early, others[-1], doubt)


def _may_be_scheduler(trace: Trace, step: Step) -> bool:
    """All that the program does with it, and with whatever else this call steps, is to step it."""
    stepped = (each.optimizer for each in trace.of(Step) if each.site.node is step.site.node)
    return step.site.is_whole_statement and all(
        isinstance(each.value, Symbol) and not (each.proved or each.cleared) for each in stepped
    )


def _is_written_after(unknown: Step, step: Step) -> bool:
    """It came first only because the optimizer sat out a turn, as while gradients are accumulated."""
    return unknown.site.frame is step.site.frame and unknown.site.statement.lineno > step.site.statement.lineno


def _is_early(trace: Trace, advance: Site, first: Step) -> bool:
    """A loop that only steps the scheduler winds it forward on purpose, as when a run is resumed."""
    turn = advance.iteration
    if advance.time > first.site.time or turn is None:
        return False
    if all(other.loop is not turn.loop for other in first.site.iterations()):
        return False
    stepped_unseen = trace.doubted(Power.USE, turn.loop.started, advance.time)
    others = (step for step in trace.between(Step, 0, advance.time) if not _may_be_scheduler(trace, step))
    return first.optimizer not in stepped_unseen and not any(
        may_wrap(step.optimizer.value, first.optimizer.value) or not step.optimizer.sources for step in others
    )


def _diagnosis(advance: Event, step: Step, doubt: str) -> Diagnosis:
    return Diagnosis(
        "scheduler-order",
        Cost.HARMS,
        f"the scheduler steps before the optimizer has, so the first learning rate is skipped{doubt}",
        site=advance.site,
        label="",
        event=advance,
        outcome=_WARNS,
        story=[(step.site, "the optimizer's first step comes only here")],
        advice="step the scheduler after the optimizer",
    )
