"""What a fact rests on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from leaflint.interpreter.state.frames import Site


class Ground(StrEnum):
    """From the firmest to the weakest."""

    PROVED = "proved"
    """Every link was seen."""
    OPTION = "option"
    """It needs a flag, a setting, an argument, or a branch of the story's own function."""
    USUAL = "usual"
    """Any reader presumes it: a loss has a graph, and what gets `zero_grad()` and `step()` is an optimizer."""
    GUESSED = "guessed"
    """Use alone suggests it: that this `step()` is a scheduler's, or that two members of a list are one."""

    def is_weaker_than(self, other: Ground) -> bool:
        return list(Ground).index(self) > list(Ground).index(other)


@dataclass(frozen=True, slots=True)
class TypeClaim:
    """That an expression is an instance of one of some classes."""

    site: Site
    classes: frozenset[str]
    """Each by the module that defines it, as in `torch.optim.optimizer.Optimizer`."""


@dataclass(frozen=True, slots=True)
class PlainStepClaim:
    """That an unknown optimizer's `step` leaves the gradients in place, as those of torch do."""


@dataclass(frozen=True, slots=True)
class Presumption:
    """Something that the analysis takes for true without having seen it."""

    ground: Ground
    condition: str = ""
    """Words that a user can check, such as "if `sched` is a scheduler". Empty if it goes without saying."""
    claim: TypeClaim | PlainStepClaim | None = None
    """Set if a look-up could settle it. That is made only when a finding rests on it."""


def weakest(presumptions: Iterable[Presumption]) -> Ground:
    return max((each.ground for each in presumptions), key=list(Ground).index, default=Ground.PROVED)
