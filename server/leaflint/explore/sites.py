"""A training site, and how far the analysis saw there. The cache imports this, so it imports nothing of the engine."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from leaflint.source.span import Label, Span


@dataclass(frozen=True, slots=True)
class Reach:
    """How many of its models' parameters a backward reaches."""

    total: int | None
    """None if the parameters in sight only stand for the real ones, as do two layers for twelve."""
    missed: tuple[Label, ...]
    """The parameters that get no gradient, each labelled with its name."""


class Status(StrEnum):
    FOLLOWED = "followed"
    PARTLY = "partly"
    UNREACHED = "unreached"


@dataclass(frozen=True, slots=True)
class Reason:
    span: Span
    message: str
    advice: str = ""
    """What would let the analysis see more."""
    awaits_caller: bool = False
    """It only says that a function was run by itself. What stops a run that comes from its caller says more."""


@dataclass(frozen=True, slots=True)
class TrainingSite:
    span: Span
    status: Status
    unknown: tuple[Reason, ...] = ()
    """What stopped the analysis, and where."""
    reach: Reach | None = None

    def is_better_than(self, other: TrainingSite) -> bool:
        return self._blindness() < other._blindness()

    def _blindness(self) -> tuple[int, bool, int]:
        return list(Status).index(self.status), any(each.awaits_caller for each in self.unknown), len(self.unknown)


def best_sites(sites: Iterable[TrainingSite]) -> list[TrainingSite]:
    """Each site once, as the file that saw most of it tells it."""
    best: dict[Span, TrainingSite] = {}
    for site in sites:
        if site.span not in best or site.is_better_than(best[site.span]):
            best[site.span] = site
    return sorted(best.values(), key=lambda site: site.span)
