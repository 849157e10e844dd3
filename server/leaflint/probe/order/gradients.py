"""What each backward has left in `.grad`, and what has become of it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Set
from dataclasses import dataclass, field

from .mistakes import Act

Parts = Set[Hashable]
"""Parameters, or whatever a source tells apart in their place."""

_KEPT = 32
"""Of gradients that are never cleared, or cleared and never missed."""


@dataclass(eq=False)
class Gradient:
    """What one backward added."""

    backward: Act
    parts: set[Hashable]
    """Where it still is."""
    unapplied: set[Hashable]
    scale: float | None
    """What the loss was multiplied by: 1 for surely nothing, and None if that is not known."""
    is_read: bool
    """The program may have used it, as an attack on the input or a sharpness-aware step does."""
    steps: dict[Hashable, Act] = field(default_factory=dict)
    """By their optimizers."""
    clips: list[tuple[Act, Parts]] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    schedules: list[Act] = field(default_factory=list)
    """The steps of schedulers that came while it was the newest, and not yet applied."""
    is_foreign: bool = False
    """An optimizer had applied it when a later backward ran."""

    @property
    def is_scaled(self) -> bool:
        return self.scale not in (None, 1)

    def is_clipped(self, parts: Parts) -> bool:
        return any(not parts.isdisjoint(clipped) for _, clipped in self.clips)


@dataclass(eq=False)
class Loss:
    """A gradient was cleared from parts that no step had updated with it."""

    gradient: Gradient
    clear: Act
    parts: set[Hashable]


class Gradients:
    def __init__(self) -> None:
        self.present: list[Gradient] = []
        self.lost: list[Loss] = []
        self.last: Gradient | None = None

    def add(self, gradient: Gradient) -> None:
        for earlier in [*self.present, self.last] if self.last else ():
            earlier.is_foreign = bool(earlier.steps)
        self.present = [*self.present[-_KEPT:], gradient]
        self.last = gradient

    def in_(self, parts: Parts) -> list[Gradient]:
        return [each for each in self.present if not each.parts.isdisjoint(parts)]

    def waiting_in(self, parts: Parts) -> list[Gradient]:
        """Those that no step has applied there."""
        return [each for each in self.present if not each.unapplied.isdisjoint(parts)]

    def remove(self, parts: Parts, clear: Act | None) -> None:
        for gradient in self.in_(parts):
            wasted = gradient.unapplied & parts
            if wasted and clear is not None:
                gradient.losses.append(Loss(gradient, clear, wasted))
                self.lost = [*self.lost[-_KEPT:], gradient.losses[-1]]
            gradient.parts -= parts
            gradient.unapplied -= parts
        self.present = [each for each in self.present if each.parts]

    def take_lost(self, parts: Parts) -> list[Loss]:
        taken = [each for each in self.lost if not each.parts.isdisjoint(parts)]
        self.lost = [each for each in self.lost if each not in taken]
        return taken


def places_of(gradients: Iterable[Gradient]) -> list[Hashable]:
    return [each.backward.place for each in gradients]
