"""The results of `state_dict()`, which share their tensors with the module."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Instance, Symbol, Value
from leaflint.model.events import Event
from leaflint.model.graph.tensors import Tensor
from leaflint.model.world import World


@dataclass(eq=False, slots=True)
class StateTaken(Event):
    module: Instance | Symbol
    state: Value = None
    parameters: Sequence[Tensor] = ()
    restored_at: list[Site] = field(default_factory=list)
    """Where it is loaded back into the same module."""


def note_load(w: World, module: Instance, state: Value, site: Site) -> None:
    for taken in w.trace.of(StateTaken):
        if taken.state is state and taken.module is module:
            taken.restored_at.append(site)
