"""Assignments that look like freezing or unfreezing, but change no flag."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache
from typing import Final, Literal

from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Instance, Symbol, Value
from leaflint.model.events import Event
from leaflint.model.graph.tensors import Tensor
from leaflint.model.nn import modules
from leaflint.model.world import World

FLAG: Final = "requires_grad"
_LIKENESS: Final = 0.87


@dataclass(eq=False, slots=True)
class IdleFlag(Event):
    """An attribute that is, or nearly is, `requires_grad` is set on something that may pay it no heed."""

    receiver: Instance | Symbol | Tensor
    name: str
    wanted: bool
    parameters: list[Tensor]
    """Those that it seems meant for, and whose flags differ from what it wants."""


@dataclass(eq=False, slots=True)
class Refrozen(Event):
    """A library freezes parameters that the program has just made trainable, before anything has used them."""

    unfrozen_at: Site
    victims: Literal["model", "adapters"]
    leaves: list[Tensor]
    """All those of the run, also the ones that are made later."""

    @property
    def is_undone(self) -> bool:
        flags = (leaf.flagged_at for leaf in self.leaves if leaf.is_parameter and leaf.requires_grad is not False)
        return any(site is not None and site.time > self.site.time for site in flags)


def note_assignment(w: World, receiver: Value, name: str, value: Value, node: ast.AST) -> None:
    if not is_like_flag(name) or not isinstance(receiver, Instance | Symbol | Tensor):
        return
    if (wanted := w.flag(value)) is None:
        return
    parameters = [tensor for tensor in _meant(w, receiver, name, node) if differs(tensor, wanted)]
    if parameters or isinstance(receiver, Symbol):
        w.trace.add(IdleFlag(w.m.site(node), receiver, name, wanted, parameters))


@cache
def is_like_flag(name: str) -> bool:
    return name.startswith("re") and (name == FLAG or SequenceMatcher(None, name, FLAG).ratio() >= _LIKENESS)


def differs(parameter: Tensor, wanted: bool) -> bool:
    """One that nothing has been seen to freeze requires grad."""
    is_untouched = parameter.requires_grad is None and parameter.flagged_at is None
    return (is_untouched or parameter.requires_grad) is (not wanted)


def _meant(w: World, receiver: Instance | Symbol | Tensor, name: str, node: ast.AST) -> list[Tensor]:
    if isinstance(receiver, Instance):
        return modules.parameters(w, receiver) if modules.state_of(receiver) else []
    if isinstance(receiver, Symbol):
        return []
    if name != FLAG:
        return [receiver] if receiver.is_parameter else []
    # `p.data` and the values of a `state_dict()` are other tensors than the parameter.
    source = receiver.detached_from
    is_copy = receiver.site.node is getattr(node, "value", None) if receiver.op == "data" else receiver.cut is None
    return [source] if source is not None and source.is_parameter and receiver.op != "grad" and is_copy else []
