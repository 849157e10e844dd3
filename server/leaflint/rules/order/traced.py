"""Gives the events of a run to the machine. Its parts are leaves, and a place is a node with its callers."""

from __future__ import annotations

import ast
from collections.abc import Hashable

from leaflint.index import syntax
from leaflint.interpreter.state.values import Symbol
from leaflint.model.events import Backward, Clear, Clip, Event, Optimizer, Step
from leaflint.model.graph.tensors import Tensor, upstream
from leaflint.model.optim import groups
from leaflint.model.optim.scalers import Scaler, ScalerCall
from leaflint.model.optim.schedulers import SchedulerStep
from leaflint.model.trace import Power, Trace
from leaflint.probe.order.machine import StepOrder
from leaflint.probe.order.mistakes import Act
from leaflint.probe.order.scaling import FIRST_SCALE
from leaflint.rules.evidence.optimizers import real_steps


@syntax.per_node
def played(trace: Trace) -> StepOrder:
    return _Player(trace).play()


def parts_of(optimizer: Optimizer) -> set[Hashable]:
    return {*groups.held_by(optimizer), optimizer.rest}


class _Player:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._machine = trace, StepOrder()
        self._steps = set(real_steps(trace))
        calls = trace.of(ScalerCall)
        self._scalers = {each.scaler for each in calls} - {each.scaler for each in calls if each.enabled is False}
        self._optimizers_steps = {
            step.site.node
            for step in trace.of(Step)
            if step.optimizer.proved or step.optimizer.cleared or not isinstance(step.optimizer.value, Symbol)
        }
        self._scalings: list[ScalerCall] = []
        self._last_calls: dict[Scaler | Optimizer, int] = {}

    def play(self) -> StepOrder:
        for event in self._trace.events:
            if isinstance(event, Backward) and event.accumulates:
                self._backward(event)
            elif isinstance(event, Clear):
                self._machine.clear(_act(event), set(event.tensors))
            elif isinstance(event, Clip):
                self._clip(event)
            elif isinstance(event, Step):
                self._step(event)
            elif isinstance(event, ScalerCall) and event.scaler in self._scalers:
                self._scaler_call(event)
            elif isinstance(event, SchedulerStep) and event.is_plain:
                self._schedule(event, groups.optimizer_of(event.scheduler.optimizer))
        return self._machine

    def _backward(self, event: Backward) -> None:
        added = event.contributions
        self._machine.forget({each.leaf for each in added if each.is_first})
        may_serve_others = not any(each.presumed for each in added) and any(leaf.traced for leaf in event.possible)
        is_read = may_serve_others or any(each.read for each in added)
        self._machine.backward(_act(event), {each.leaf for each in added}, self._scale_of(event), is_read)

    def _scale_of(self, event: Backward) -> float | None:
        reached = set(upstream(event.edges)) if self._scalings else set()
        if any(not isinstance(each.argument, Tensor) or each.argument.node in reached for each in self._scalings):
            return FIRST_SCALE
        call = event.site.node  # A library that is given the loss may scale it.
        return 1 if isinstance(call, ast.Call) and not call.args and not call.keywords else None

    def _clip(self, event: Clip) -> None:
        optimizers = self._trace.of(Optimizer)
        owners = [each for each in optimizers if not parts_of(each).isdisjoint(event.held)]
        parts: set[Hashable] = {each.rest for each in owners or filter(groups.is_open, optimizers)}
        # An unknown optimizer applies only its stand-in, so the model's own leaves would seem to be still waiting.
        parts |= {*event.held, *(each.leaf for each in event.pending)} if owners or event.pending else set()
        is_measuring = event.limit is None and not event.site.is_whole_statement
        if not is_measuring:
            self._machine.clip(_act(event), parts, event.limit, event.sure and not event.pending)

    def _step(self, event: Step) -> None:
        optimizer, parts = event.optimizer, {*event.held, event.optimizer.rest}
        if event not in self._steps:
            if self._may_be_a_scheduler(event):
                for each in {step.optimizer for step in self._steps if step.optimizer.proved}:
                    self._schedule(event, each)
            return
        self._machine.forget(parts - {each.leaf for each in (*event.applied, *(old for old, _ in event.repeated))})
        since, now = self._last_calls.get(optimizer, 0), event.site.time
        self._last_calls[optimizer] = now
        is_sure = event.sure and (not event.writes or (bool(event.repeated) and not self._may_fill(since, now)))
        self._machine.step(_act(event), optimizer, parts, is_sure)

    def _may_fill(self, start: int, end: int) -> bool:
        doubted = self._trace.doubted(Power.FILL, start, end)
        return bool(self._trace.between(Backward, start, end) or doubted.everything or doubted.some)

    def _may_be_a_scheduler(self, step: Step) -> bool:
        """All that the program does with it, and with whatever else this call steps, is to step it."""
        return step.site.is_whole_statement and step.site.node not in self._optimizers_steps

    def _schedule(self, event: Event, optimizer: Optimizer | None) -> None:
        if optimizer is not None:
            self._machine.schedule(_act(event), optimizer, parts_of(optimizer))

    def _scaler_call(self, event: ScalerCall) -> None:
        scaling, scaler, now = self._machine.scaling, event.scaler, event.site.time
        if not event.method or self._trace.passed_over(self._last_calls.get(scaler, now), now):
            scaling.hide(scaler)
        self._last_calls[scaler] = now
        if event.method == "scale":
            self._scalings.append(event)
            scaling.scale(scaler)
        elif event.method == "update":
            if event.argument is not None:
                scaling.hide(scaler)  # It is told its new scale, and needs no step.
            scaling.update(_act(event), scaler)
        elif event.method:
            optimizer = groups.optimizer_of(event.argument)
            parts = set() if optimizer is None else parts_of(optimizer)
            scaling.unscale(_act(event), scaler, optimizer or id(event.argument), parts, event.method == "step")


def _act(event: Event) -> Act:
    return Act(tuple(site.node for site in event.site.stack()), event)
