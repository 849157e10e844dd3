"""What jedi can be asked."""

from __future__ import annotations

import hashlib
from typing import NamedTuple, TypeAlias


class Expression(NamedTuple):
    """The one that ends at a place in a file of the project."""

    path: str
    text: str
    line: int
    column: int
    """In characters, from 0."""
    root: str

    def __str__(self) -> str:
        """Tells it from any other, also in another version of the file."""
        digest = hashlib.sha256(self.text.encode(errors="replace")).hexdigest()[:12]
        return f"{self.path}:{self.line}:{self.column} ({digest})"


Question: TypeAlias = str | Expression
"""A text is an installed name, and asks what calling it gives."""
