"""HTML in which every string is text unless this module made it."""

from __future__ import annotations

import html
from collections.abc import Iterable

from leaflint.cli.terminal import escaped


class Markup(str):
    __slots__ = ()


def tag(name: str, *children: str | Iterable[str], **attributes: object) -> Markup:
    """In an attribute's name, `_` stands for `-`, and one at its end is dropped. `None` leaves it out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_text(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    flat = (one for child in children for one in ([child] if isinstance(child, str) else child))
    return Markup(f"<{name}{written}>{''.join(map(_text, flat))}</{name}>")


def prose(text: str) -> list[str]:
    """A message, in which backticks mark code."""
    parts = text.split("`")
    return [tag("code", part) if index % 2 else part for index, part in enumerate(parts)] if len(parts) % 2 else [text]


def _text(value: str) -> str:
    return value if isinstance(value, Markup) else html.escape(escaped(value))
