"""The rule codes that settings, flags and ignore comments may name."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

SYNTAX_SKIPPED = "syntax-skipped"
UNUSED_IGNORE = "unused-ignore"

RULE_FOLDERS = {
    page.parent.name.replace("_", "-"): page.parent
    for page in sorted(Path(__file__).parents[1].glob("rules/*/page.md"))
}
"""A rule is a folder with a page. Only their names are read here, since their code lies in a later layer."""
CODES = frozenset(RULE_FOLDERS)


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> str:
    """The message for a name that is not valid, with the nearest that is."""
    from difflib import get_close_matches

    (nearest,) = get_close_matches(name.lower().replace("_", "-"), sorted(valid), n=1, cutoff=0)
    return f"unknown {kind} `{name}`; the nearest valid one is `{nearest}`"
