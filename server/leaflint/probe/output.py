"""Where explanations go."""

from __future__ import annotations

import sys
from collections.abc import Callable


def to_stderr(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()


class Output:
    def __init__(self) -> None:
        self.send: Callable[[str], None] = to_stderr
        self.show_path: Callable[[str], str] = str
        """IPython replaces the made-up file names of its cells."""
        self.lines_above: dict[str, int] = {}
        """How many empty lines IPython has taken off the top of a cell, by its file name."""
        self.muted = False
        self.under_pytest = False
        """It collects all warnings, and shows them at the end."""
        self.stop: Callable[[], object] | None = None
        """How a host ends the code that is running, if not by an exit."""
        self.test = ""
        """The test that is running."""


output = Output()
