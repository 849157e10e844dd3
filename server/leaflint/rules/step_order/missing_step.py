"""The part of `step-order` about an optimizer that never steps: whether anything else may use its gradients."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from leaflint.index import signs
from leaflint.index.facts import facts_of
from leaflint.index.syntax import last_name
from leaflint.interpreter.state.frames import Loop, Site
from leaflint.model.events import Backward, Event, Optimizer, Step
from leaflint.model.optim import optimizers
from leaflint.model.optim.scalers import ScalerCall
from leaflint.model.optim.schedulers import SchedulerStep
from leaflint.model.trace import Power, Trace
from leaflint.model.unknown import claims
from leaflint.probe.order import mistakes
from leaflint.rules.diagnosis import Diagnosis, assigned_to, quoted
from leaflint.rules.evidence.optimizers import may_be_a_module
from leaflint.rules.order import telling, traced


def faults(trace: Trace) -> Iterator[Diagnosis]:
    for optimizer in trace.of(Optimizer):
        if not optimizer.proved and may_be_a_module(optimizer):
            continue
        slips = traced.played(trace).never_applied(optimizer, traced.parts_of(optimizer))
        # A backward that no other optimizer applies is the one that was meant for this one.
        for slip in sorted(slips, key=lambda each: _is_applied(each.blamed.origin)):
            last, first, wipe = slip.blamed.origin, slip.story[0][0].origin, slip.story[1][0].origin.site
            loop = first.site.loop_between(last.site)
            if loop is None or _may_be_used(trace, optimizer, first) or _may_step(trace, optimizer, loop, wipe, last):
                continue
            name = quoted(optimizer.site, assigned_to(optimizer.site), "")
            slip.mistake = mistakes.NO_STEP_HERE if optimizer.stepped else slip.mistake
            told = telling.diagnosis(slip, optimizer=name or quoted(wipe, _receiver(wipe), "the optimizer"))
            told.story = [*([(optimizer.site, "made here")] if name else []), (wipe, slip.story[1][1])]
            told.concerns = optimizer.site.node
            if not optimizer.proved and _is_applied(last):
                told.presumes.append(claims.is_an_optimizer(wipe))  # It may be a part of the model that does step.
            yield told
            break


def _is_applied(backward: Backward) -> bool:
    return any(each.stepped_by and each.stepped_by.optimizer.proved for each in backward.contributions)


def _may_be_used(trace: Trace, optimizer: Optimizer, backward: Backward) -> bool:
    """By an update that is written by hand, or because the backward is for an input, as in an attack."""
    parts = traced.parts_of(optimizer)
    is_for_an_input = any(each.surely_read and not each.leaf.is_parameter for each in backward.contributions)
    is_for_an_input |= backward.open and _reads_a_grad_in_its_loop(backward)
    is_read = any(each.read for each in backward.contributions if each.leaf in parts)
    is_open_to_all = trace.doubted(Power.USE, backward.site.time).everything
    return is_open_to_all or (is_for_an_input and optimizer.stepped) or (is_read and not _is_readied(trace, optimizer))


def _reads_a_grad_in_its_loop(backward: Backward) -> bool:
    """The way from an input may lead through code that is out of sight."""
    turn = backward.site.iteration
    return turn is not None and "grad" in facts_of(turn.loop.node).attributes


def _may_step(trace: Trace, optimizer: Optimizer, loop: Loop, wipe: Site, last: Backward) -> bool:
    steps = [step for step in trace.of(Step) if step.optimizer is optimizer]
    if steps and _is_applied(last):
        return True
    if any(step.site.frame.function is last.site.frame.function or _is_in(loop, step) for step in steps):
        return True
    parts = traced.parts_of(optimizer)
    own = (each for backward in trace.of(Backward) for each in backward.contributions if each.leaf in parts)
    if not steps and any(each.stepped_by or (each.surely_read and each.leaf.data_writes) for each in own):
        return True  # Another optimizer holds the same parameters, or they are updated by hand.
    return (not optimizer.proved and _another_steps_in(loop, trace)) or _is_written_to_step(loop, wipe, trace)


def _is_written_to_step(loop: Loop, wipe: Site, trace: Trace) -> bool:
    """In a branch that this run has left out in all turns, or after another optimizer has taken its name."""
    name, called = last_name(_receiver(wipe)), facts_of(loop.node).calls
    taken = {step.site.node for step in trace.of(Step) if step.site.frame is not wipe.frame}
    helpers = (facts for entry, facts in signs.of(wipe.file).functions.facts.items() if entry.called_as in called)
    steps = (call for facts in (facts_of(loop.node), *helpers) for call in facts.calls.get("step", ()))
    return any(call not in taken and facts_of(call).mentions(name) for call in steps)


def _another_steps_in(loop: Loop, trace: Trace) -> bool:
    """What only gets `zero_grad()` may be the model, if something unknown only gets `step()`."""
    steps = (step for step in trace.of(Step) if _is_in(loop, step))
    return any(optimizers.is_open(step.optimizer) and not step.optimizer.cleared for step in steps)


def _is_readied(trace: Trace, optimizer: Optimizer) -> bool:
    """Who unscales for an optimizer, or moves its rate on, means it to step, whatever else reads the gradients."""
    readied = [
        *(each.argument for each in trace.of(ScalerCall) if each.method == "unscale_"),
        *(each.scheduler.optimizer for each in trace.of(SchedulerStep)),
    ]
    is_wrapped = any(optimizers.may_wrap(step.optimizer.value, optimizer.value) for step in trace.of(Step))
    return (
        any(optimizers.optimizer_of(each) is optimizer for each in readied)
        and not is_wrapped
        and optimizer not in trace.doubted(Power.USE)
    )


def _is_in(loop: Loop, event: Event) -> bool:
    return any(turn.loop.node is loop.node for turn in event.site.iterations())


def _receiver(call: Site) -> ast.expr | None:
    node = call.node
    return node.func.value if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None
