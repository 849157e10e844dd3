"""The shapes of the lines with which a run ends."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

_MOST_LISTED = 6


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(names: Sequence[str]) -> str:
    shown = names if len(names) <= _MOST_LISTED + 1 else names[:_MOST_LISTED]
    return ", ".join(shown) + (f" and {len(names) - len(shown):,} more" if len(shown) < len(names) else "")


def printable(text: str) -> str:
    """The program's text must not steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def block(headline: str, lines: Iterable[str]) -> str:
    return "".join(printable(line) + "\n" for line in [f"leaflint: {headline}", *(f"  {line}" for line in lines)])
