"""Tells what became of the files."""

from __future__ import annotations

import os

from leaflint.debug.protection.exempt import is_within
from leaflint.debug.protection.undo import Undone
from leaflint.debug.protection.vault import DAYS_KEPT
from leaflint.probe.wording import listed


def short_names(paths: list[str]) -> list[str]:
    """Those in the working folder come first, and are relative to it."""
    here = os.getcwd()
    inside = [os.path.relpath(path, here) for path in paths if is_within(path, here)]
    return inside + [path for path in paths if not is_within(path, here)]


def describe(undone: Undone) -> list[str]:
    lines = [f"note: {problem}" for problem in undone.problems]
    if undone.protected:
        lines.append(f"protected: {listed(short_names(undone.protected))}")
    if undone.created:
        lines.append(f"created: {listed(short_names(undone.created))}")
    if undone.kept_in:
        lines.append(f"what the program wrote was moved, for {DAYS_KEPT} days, to {listed(undone.kept_in)}")
    return lines
