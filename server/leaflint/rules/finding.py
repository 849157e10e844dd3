"""What the rules hand to the front ends."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from leaflint.interpreter.state.grounds import Ground
from leaflint.source.span import Edit, Label, Span


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    HINT = "hint"


class Lack(StrEnum):
    """What code that is still being written could yet supply, and so end a finding. An editor waits for it."""

    REST_OF_LINE = "rest of line"
    STATEMENT = "statement"


class Safety(StrEnum):
    SAFE = "safe"
    UNSAFE = "unsafe"


@dataclass(frozen=True, slots=True)
class Fix:
    title: str
    safety: Safety
    edits: tuple[Edit, ...]
    # False for a repair that changes what trains: it is offered, but `--fix` never picks it.
    automatic: bool = True
    stops_a_gradient: bool = False
    """It means to keep a term from reaching some parameters, which still learn from other terms or turns."""


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    severity: Severity
    message: str
    span: Span
    """The line to change."""
    label: str = ""
    """A few words to print under the main span."""
    related: tuple[Label, ...] = ()
    """The rest of the story, in the order it happens."""
    fixes: tuple[Fix, ...] = ()
    """The preferred one first."""
    advice: str = ""
    """What to do, in words, for when no fix is offered."""
    failure: Span | None = None
    """The step of the story at which the fault shows, if that is not the main span."""
    ground: Ground = Ground.PROVED
    """The weakest thing that it rests on."""
    variant: str = ""
    """Which of its rule's mistakes it is."""
