"""A run follows one path. These are the choices that pick it."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Final

from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Value

ASSUMES_MORE: Final = "assumes more"
"""A key of a plan. If False, the run makes no assumption that the plan does not name."""


class Basis(Enum):
    """Why a choice had to be made."""

    UNKNOWN = auto()
    FLAG = auto()
    """A command-line flag, which has a default."""
    DEFAULT = auto()
    """A parameter of an entry point, which has a default."""
    FINITE = auto()
    """Whether a number is finite, as nearly all are."""
    ASSUMPTION = auto()
    """Something likely, which a message can name: "on a GPU"."""
    GUESS = auto()
    """Something that use alone suggests. A finding that needs it is a hint at most."""
    ARGUMENT = auto()
    """That an entry point's argument requires grad. Few kinds of finding may rest on it."""
    CALLER = auto()
    """What an entry point's callers do between two calls, to be looked up only if a finding rests on it."""
    TYPE = auto()
    """The type of a library's result, to be confirmed only if a finding rests on it."""

    @property
    def is_presumed(self) -> bool:
        """The choice is no test in the program."""
        return self in (Basis.ASSUMPTION, Basis.GUESS, Basis.ARGUMENT, Basis.CALLER, Basis.TYPE)


@dataclass(eq=False, slots=True)
class Setting:
    """A flag or parameter whose default is likely, but not the only value."""

    basis: Basis
    name: str
    left_default: bool = False
    pinned: bool = False
    """The default has been relied on, so the rest of the run must agree with it."""
    is_observed: bool = False
    """Its likely value is the one that an audit saw."""


@dataclass(eq=False, slots=True)
class Decision:
    key: Hashable
    taken: bool
    basis: Basis
    site: Site
    label: str = ""
    usual: bool = True
    """The default takes this side, or a finite number does."""
    worth_flipping: bool = False
    """For a presumption: the other side deserves a run too."""
    tested: list[Value] = field(default_factory=list)
    """The values for which it has stood so far."""

    def encloses(self, site: Site) -> bool:
        """Whether this decision picked the branch that the site, or a call leading to it, is in."""
        branch = self.site.statement
        if self.basis.is_presumed:
            return False
        if not isinstance(branch, ast.If):
            return any(step.statement is branch and self._picks_side_with(step.node) for step in site.stack())
        return any(
            step.file is self.site.file and branch.lineno < step.statement.lineno <= (branch.end_lineno or 0)
            for step in site.stack()
        )

    def _picks_side_with(self, node: ast.AST) -> bool:
        choices = (choice for choice in ast.walk(self.site.statement) if isinstance(choice, ast.IfExp))
        return any(
            self.site.node in ast.walk(choice.test)
            and any(node in ast.walk(side) for side in (choice.body, choice.orelse))
            for choice in choices
        )


@dataclass(eq=False, slots=True)
class Path:
    """A test takes the same side every time that a run leaves it open."""

    plan: Mapping[Hashable, bool]
    decisions: dict[Hashable, Decision] = field(default_factory=dict)

    def choices(self) -> dict[Hashable, bool]:
        return {key: decision.taken for key, decision in self.decisions.items()}
