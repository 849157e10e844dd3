"""The record of one run: what happened, and what code that was not followed could have done."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum
from typing import Final, TypeVar

from leaflint.interpreter.evaluation.contexts import ANY_EXCEPTION
from leaflint.interpreter.state.frames import Site
from leaflint.model.events import Event, Fault, Optimizer, Refused
from leaflint.model.graph.tensors import Tensor

Kind = TypeVar("Kind", bound=Event)
_CATCHES_FAULTS: Final = frozenset({ANY_EXCEPTION, "RuntimeError", "AttributeError", "TypeError", "ValueError"})


def catches_faults(site: Site) -> bool:
    return not _CATCHES_FAULTS.isdisjoint(site.catching)


def _is_only_tried(fault: Fault) -> bool:
    """The program expects that it may be refused, and no `.grad` depends on it."""
    backward = getattr(fault, "backward", None)
    return catches_faults(fault.site) and not (backward is not None and backward.accumulates)


class Power(Enum):
    """What unseen code could do about a leaf's gradient: fill it, use it (read it or apply it), and clear it."""

    NONE = (False, False, False)
    FILL = (True, False, False)
    USE = (False, True, False)
    CLEAR = (False, False, True)
    FILL_AND_USE = (True, True, False)
    ALL = (True, True, True)

    def __init__(self, fills: bool, uses: bool, clears: bool) -> None:
        self.fills, self.uses, self.clears = fills, uses, clears

    def overlaps(self, other: Power) -> bool:
        return (self.fills and other.fills) or (self.uses and other.uses) or (self.clears and other.clears)


@dataclass(eq=False, slots=True)
class Unseen:
    """Code that is not followed runs here."""

    site: Site
    powers: Power
    touched: Collection[Tensor | Optimizer] | None
    """None for code that was passed over, which may reach anything."""


@dataclass(frozen=True, slots=True)
class Doubted:
    """The leaves and optimizers that something could have been done to."""

    everything: bool
    some: set[Tensor | Optimizer]

    def __contains__(self, thing: Tensor | Optimizer) -> bool:
        return self.everything or thing in self.some


class Trace:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self._by_kind: dict[type, list[Event]] = {}
        self.unseen: list[Unseen] = []
        self._failures: list[int] = []
        self._gaps: list[int] = []
        self.entered = 0
        """When the entry function began, after its object was built; 0 for a program."""
        self.returned: list[Tensor] = []
        """What the entry function gave to its unseen caller."""

    def add(self, happened: Kind) -> Kind:
        self.events.append(happened)
        if isinstance(happened, Fault) and not _is_only_tried(happened):
            self._failures.append(happened.site.time)
        self._by_kind.setdefault(type(happened), []).append(happened)
        return happened

    def add_gap(self, site: Site, powers: Power) -> None:
        self.unseen.append(Unseen(site, powers, None))
        self._gaps.append(site.time)

    def of(self, kind: type[Kind]) -> list[Kind]:
        return self._by_kind.get(kind, [])  # type: ignore[return-value]

    def between(self, kind: type[Kind], start: float, end: float) -> list[Kind]:
        return [event for event in self.of(kind) if start < event.site.time < end]

    def refusals(self, *reasons: str) -> list[Refused]:
        return [refused for refused in self.of(Refused) if refused.why in reasons]

    def fails(self, start: float = 0, end: float = math.inf) -> bool:
        """Whether PyTorch raises in this time. The run goes on, but without what the refused call would have done."""
        return any(start <= time <= end for time in self._failures)

    def passed_over(self, start: float = 0, end: float = math.inf) -> bool:
        """Whether the real program runs code in this time that the run has left out."""
        return any(start < time < end for time in self._gaps)

    def doubted(self, powers: Power, start: float = 0, end: float = math.inf) -> Doubted:
        """What unseen code could have done one of these things to, between two times."""
        able = [each for each in self.unseen if start < each.site.time < end and each.powers.overlaps(powers)]
        everything = self.fails(start, end) or any(each.touched is None for each in able)
        return Doubted(everything, {thing for each in able for thing in each.touched or ()})
