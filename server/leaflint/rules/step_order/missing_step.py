"""The part of `step-order` about an optimizer that never steps."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice, pairwise

from leaflint.index import signs
from leaflint.index.facts import facts_of
from leaflint.index.syntax import last_name
from leaflint.interpreter.state.frames import Loop, Site
from leaflint.model.events import Backward, Event, Optimizer, Step
from leaflint.model.graph.tensors import Contribution, Tensor
from leaflint.model.optim import optimizers
from leaflint.model.optim.scalers import ScalerCall
from leaflint.model.optim.schedulers import SchedulerStep
from leaflint.model.trace import Power, Trace
from leaflint.rules.diagnosis import Diagnosis, assigned_to, quoted
from leaflint.rules.evidence.optimizers import may_be_a_module
from leaflint.rules.policy import Cost

CODE = "step-order"


def faults(trace: Trace, backwards: list[Backward]) -> Iterator[Diagnosis]:
    """In turn after turn of a loop, an optimizer's gradients are cleared before anything has used them."""
    for optimizer in trace.of(Optimizer):
        if not optimizer.proved and may_be_a_module(optimizer):
            continue
        held = _leaves_of(optimizer)
        own = {b: found for b in backwards if (found := [c for c in b.contributions if c.leaf in held])}
        for first, last in _in_two_turns(own):
            loop, wipe = first.site.loop_between(last.site), own[first][0].discarded_at
            if (
                loop is None
                or wipe is None
                or trace.doubted(Power.USE, first.site.time).everything
                or (not optimizer.proved and _another_steps_in(loop, trace))
                or _steps_in_another_branch(loop, wipe, trace)
                or not _is_idle_in(loop, trace, optimizer, own, last)
            ):
                continue
            name = quoted(optimizer.site, assigned_to(optimizer.site), "")
            fate = (
                "does not step in this loop, so its parameters do not"
                if optimizer.stepped
                else "never steps, so its parameters never"
            )
            yield Diagnosis(
                CODE,
                Cost.FREEZES,
                f"{name or quoted(wipe, _receiver(wipe), 'the optimizer')} {fate} change",
                site=last.site,
                label="these gradients are never applied",
                event=last,
                story=[
                    *([(optimizer.site, "made here")] if name else []),
                    (wipe, "its gradients are cleared here, unused"),
                ],
                advice="call `step()` after backward",
                variant="no-step",
                concerns=optimizer.site.node,
            )
            break


def _leaves_of(optimizer: Optimizer) -> set[Tensor]:
    return {*optimizers.held_by(optimizer), optimizer.rest}


def _steps_in_another_branch(loop: Loop, wipe: Site, trace: Trace) -> bool:
    """A run takes one side of a test in all turns, but the real loop may take each in its time."""
    name, taken = last_name(_receiver(wipe)), {step.site.node for step in trace.of(Step)}
    called = facts_of(loop.node).calls
    helpers = (facts for entry, facts in signs.of(wipe.file).functions.facts.items() if entry.called_as in called)
    steps = (call for facts in (facts_of(loop.node), *helpers) for call in facts.calls.get("step", ()))
    return any(call not in taken and facts_of(call).mentions(name) for call in steps)


def _in_two_turns(own: dict[Backward, list[Contribution]]) -> Iterator[tuple[Backward, Backward]]:
    """Consecutive runs of one call of backward. Those that no other optimizer applies come first."""
    places: dict[ast.AST, list[Backward]] = {}
    for backward in own:
        places.setdefault(backward.site.node, []).append(backward)
    for runs in sorted(places.values(), key=lambda runs: any(c.stepped_by for c in runs[0].contributions)):
        yield from islice(pairwise(runs), 1)


def _is_idle_in(
    loop: Loop, trace: Trace, optimizer: Optimizer, own: dict[Backward, list[Contribution]], last: Backward
) -> bool:
    """Whether nothing uses the optimizer's gradients, in the loop or in one around it."""
    reads_count = not _is_readied(trace, optimizer)
    if any(
        c.stepped_by or (c.read and reads_count)
        for backward, found in own.items()
        if backward.site.time < last.site.time
        for c in found
        if _is_in(loop, backward)
    ):
        return False
    steps = [step for step in trace.of(Step) if step.optimizer is optimizer]
    if not steps:
        return not any(c.stepped_by for found in own.values() for c in found) and not any(
            c.read and reads_count for c in own[last] if c.discarded_at
        )
    is_for_another = any(c.stepped_by for c in last.contributions)
    return not is_for_another and not any(
        step.site.frame.function is last.site.frame.function or _is_in(loop, step) for step in steps
    )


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
