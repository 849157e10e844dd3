"""What a fault costs and what it rests on decide how it is shown. Nothing else does."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto
from typing import Final

from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.rules.finding import Severity

_MOST_CONDITIONS: Final = 2


class Cost(Enum):
    RAISES = auto()
    """PyTorch raises."""
    HARMS = auto()
    """The program trains or evaluates wrongly, or its memory grows without bound."""
    FREEZES = auto()
    """Something does not learn. Where a flag or a branch brings that about, that is what it is there for."""
    WASTES = auto()
    """It wastes a bounded amount, or is often meant."""


_SEVERITIES: Final[dict[Ground, dict[Cost, Severity | None]]] = {
    Ground.PROVED: {Cost.RAISES: Severity.ERROR, Cost.HARMS: Severity.WARNING, Cost.WASTES: Severity.HINT},
    Ground.OPTION: {Cost.RAISES: Severity.WARNING, Cost.HARMS: Severity.WARNING, Cost.WASTES: Severity.HINT},
    Ground.USUAL: {Cost.RAISES: Severity.WARNING, Cost.HARMS: Severity.WARNING, Cost.WASTES: Severity.HINT},
    Ground.GUESSED: {Cost.RAISES: Severity.HINT, Cost.HARMS: Severity.HINT, Cost.WASTES: None},
}


def severity_of(cost: Cost, ground: Ground) -> Severity | None:
    """None for what is not shown."""
    return _SEVERITIES[ground][Cost.HARMS if cost is Cost.FREEZES else cost]


def with_conditions(message: str, presumptions: Iterable[Presumption]) -> str:
    """Adds the conditions that are least sure, since those are the ones to check."""
    weakest_first = sorted(presumptions, key=lambda each: -list(Ground).index(each.ground))
    conditions = list(dict.fromkeys(each.condition for each in weakest_first if each.condition))
    return f"{message} ({', '.join(conditions[:_MOST_CONDITIONS])})" if conditions else message
