"""What the model has learned of a symbol: its role, and the state that goes with that role."""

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
    """The stand-in for all its parameters, if it is a module."""
    may_be_no_module: bool = False
    """It got `weights` only for being called or held by a module, as a transform is too. Its type must confirm that."""
    presumed_instance: Instance | Missing | None = MISSING
    """An instance of the class that it is presumed to have."""
    optimizer: Optimizer | None = None
    first_pick: Symbol | None = None
    """If it stands for all the members of a container: the first member that was looked up by an unknown key."""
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
    keeps_graphs: bool = False
    """It is a library's transform that gives a tensor with the graph of the one that it is given."""
    is_called: bool = False
    has_other_methods: bool = False
    """The program calls a method on it that optimizers lack, so it is no optimizer."""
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
