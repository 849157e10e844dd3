"""Calls that give a module new parameters in place of those that it has."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable
from dataclasses import dataclass

from leaflint.interpreter.state.values import Instance, Symbol
from leaflint.model.events import Event
from leaflint.model.graph.tensors import Tensor, mode_at
from leaflint.model.nn import modules
from leaflint.model.unknown.notes import notes_of
from leaflint.model.world import World


@dataclass(eq=False, slots=True)
class Renewed(Event):
    """An optimizer that was built before holds the old parameters, and none of the new."""

    old: list[Tensor]
    new: list[Tensor]


@dataclass(eq=False, slots=True)
class BlankAdapters(Event):
    """New adapters are made from the configuration that was saved with trained ones."""

    adapters: list[Tensor]


@dataclass(eq=False, slots=True)
class SkippedOptimizer(Event):
    """The program builds an optimizer in a method that its trainer never calls, and so gets the trainer's own."""

    method: str


def renew(w: World, module: Instance, node: ast.AST, is_affected: Callable[[Tensor], bool] = lambda _: True) -> None:
    site = w.m.site(node)
    new: dict[Tensor, Tensor] = {}

    def successor(old: Tensor) -> Tensor:
        if old not in new and is_affected(old):
            made = new[old] = copy.copy(old)
            made.site, made.writes, made.grad, made.contributions = site, [], None, ()
            w.leaves.append(made)
        return new.get(old, old)

    for _, part in modules.descendants(module):
        state = modules.state_of(part)
        unknown = part if state is None else state.foreign_parts
        if isinstance(unknown, Symbol) and (weights := notes_of(unknown).weights) is not None:
            notes_of(unknown).weights = successor(weights)
        if isinstance(part, Instance) and state is not None:
            for holder in (part.attributes, state.hidden):
                own = {n: t for n, t in holder.items() if isinstance(t, Tensor) and t.is_parameter}
                holder.update({name: successor(tensor) for name, tensor in own.items() if name not in state.buffers})
    w.trace.add(Renewed(site, list(new), list(new.values())))


def is_on_meta(parameter: Tensor) -> bool:
    """Whether it was made there, and has not been renewed since."""
    owner = parameter.owner
    state = modules.state_of(owner)
    if owner is not None and state is not None and state.settings.get("device") is not None:
        return state.settings["device"] == "meta" and parameter.site.node is owner.site.node
    return mode_at(parameter.site).on_meta
