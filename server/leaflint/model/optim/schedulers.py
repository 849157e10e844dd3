"""Learning-rate schedulers. They change only the rates, so their optimizers stay known."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from leaflint.interpreter.objects import escape
from leaflint.interpreter.state.frames import Call, Site
from leaflint.interpreter.state.values import MISSING, Instance, Method, Symbol, Value
from leaflint.model.events import Event
from leaflint.model.optim.groups import optimizer_of
from leaflint.model.world import World

PACKAGE: Final = "torch.optim.lr_scheduler."
METHODS: Final = frozenset({"__init__", "step", "get_last_lr", "state_dict", "load_state_dict"})


@dataclass(eq=False, slots=True)
class Scheduler:
    site: Site
    optimizer: Value = None


@dataclass(eq=False, slots=True)
class SchedulerStep(Event):
    scheduler: Scheduler
    is_plain: bool
    """It moves on by one. With an argument, it is told the epoch or a metric."""


def scheduler_of(value: Value) -> Scheduler | None:
    meaning = value.meaning if isinstance(value, Symbol | Instance) else None
    return meaning if isinstance(meaning, Scheduler) else None


def make(w: World, call: Call) -> Symbol:
    symbol = w.m.unknown(call.node, sort="text")
    scheduler = symbol.meaning = Scheduler(symbol.site)
    call_method(w, scheduler, "__init__", call)
    return symbol


def create(instance: Instance) -> None:
    """For a class that derives from one of PyTorch's."""
    instance.meaning, instance.open = Scheduler(instance.site), True


def attribute(instance: Instance, scheduler: Scheduler, name: str) -> Value:
    if name == "optimizer" and scheduler.optimizer is not None:
        return scheduler.optimizer
    return Method(instance, name) if name in METHODS else MISSING


def call_method(w: World, scheduler: Scheduler, name: str, call: Call) -> Value:
    if name == "__init__":
        given = call.values()
        scheduler.optimizer = next(filter(optimizer_of, given), call.get(0, "optimizer"))
        escape.escape(w.m, *(each for each in given if optimizer_of(each) is None and not isinstance(each, Symbol)))
        return None
    if name == "step":
        w.trace.add(SchedulerStep(w.m.site(call.node), scheduler, not call.values()))
        return None
    return w.m.unknown(call.node, sort="text") if name in METHODS else MISSING
