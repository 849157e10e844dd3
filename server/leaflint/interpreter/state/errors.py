"""The ways in which a run ends early."""

from __future__ import annotations

from leaflint.interpreter.state.frames import Site


class Cancelled(Exception):
    """The caller no longer wants the answer."""


class Raised(Exception):
    """The analysed program raises."""

    def __init__(self, kind: str, site: Site | None = None) -> None:
        self.kind, self.site = kind, site


class PythonRefuses(Raised):
    """It raises by a mistake: an undefined name, a missing attribute, or a call that does not fit."""

    def __init__(self, kind: str, site: Site, reason: str) -> None:
        super().__init__(kind, site)
        self.reason = reason


class Overdue(Exception):
    """Code that was given only a few steps calls on after it has used them."""
