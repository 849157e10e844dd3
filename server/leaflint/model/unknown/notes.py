"""What the model has learned of an unknown value."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from itertools import islice

from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import MISSING, Instance, Missing, Symbol
from leaflint.model.events import ModeSwitch, Optimizer
from leaflint.model.graph.tensors import Cut, Tensor


@dataclass(eq=False, slots=True)
class Notes:
    cut: Cut | Missing | None = MISSING
    """Where a number or an array lost its graph. MISSING until that is worked out."""
    weights: Tensor | None = None
    """One leaf that stands for all its parameters, if it is a module."""
    may_be_no_module: bool = False
    """It was given `weights` on a use that other objects have too, so only its type can show that it is a module."""
    presumed_instance: Instance | Missing | None = MISSING
    """An instance of the class that it is presumed to have."""
    optimizer: Optimizer | None = None
    first_pick: Symbol | None = None
    """For the one that represents a container's members: the first of them that was taken by an unknown key."""
    has_no_dropout: bool = False
    """The program has set the rate of its dropout layers to zero."""
    switch: ModeSwitch | None = None
    """What last set its training mode."""
    own_call: ast.AST | None = None
    """The latest call of one of its methods for a result. Such a call leaves its training mode alone."""
    halved_at: Site | None = None
    """Where it was cast to float16, before it was known to be a module."""
    is_engine: bool = False
    """It runs backward for the program, and may see to the gradients in its own way."""
    is_called: bool = False
    has_other_methods: bool = False
    """The program calls a method on it that no optimizer has, so it is none."""
    parts: list[Symbol] = field(default_factory=list)
    """Its attributes and items, at any depth, that have a role."""

    @property
    def has_role(self) -> bool:
        return self.weights is not None or self.optimizer is not None or self.is_engine or bool(self.parts)


def register_with_owners(part: Symbol) -> None:
    """A symbol has gained a role, which code that reaches its owner can reach too."""
    for whole in islice(part.lineage(), 1, None):
        notes_of(whole).parts.append(part)


def notes_of(symbol: Symbol) -> Notes:
    if not isinstance(symbol.notes, Notes):
        symbol.notes = Notes()
    return symbol.notes
