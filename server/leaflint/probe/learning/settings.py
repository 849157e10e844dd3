"""The flags and configurations among a frame's variables, as plain data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

NOTHING = object()

_DEEPEST = 4
_MOST_ENTRIES = 300
_MOST_VISITS = 1000
_LONGEST_TEXT = 60


def setting_in(value: Any) -> Any:
    """A constant, a dictionary of settings, or NOTHING."""
    return _setting(value, 0, itertools.count())


def _setting(value: Any, depth: int, visits: Iterator[int]) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int) or (kind is float and math.isfinite(value)):
        return value
    if kind is str:
        return value if len(value) <= _LONGEST_TEXT else NOTHING
    if depth > _DEEPEST or next(visits) > _MOST_VISITS:
        return NOTHING
    if str(kind.__module__).startswith("omegaconf."):
        own = vars(value)
        return _setting(own.get("_content", own.get("_val", NOTHING)), depth, visits)
    found = ((key, _setting(each, depth + 1, visits)) for key, each in (_entries_of(value) or {}).items())
    return {key: each for key, each in found if type(key) is str and each is not NOTHING} or NOTHING


def _entries_of(value: Any) -> dict[Any, Any] | None:
    kind = type(value)
    if issubclass(kind, dict):
        return dict(dict.items(value)) if dict.__len__(value) <= _MOST_ENTRIES else None
    is_record = any("__dataclass_fields__" in vars(base) or base.__module__ == "argparse" for base in kind.__mro__)
    if (is_record or kind is SimpleNamespace) and kind.__dictoffset__:
        entries: dict[Any, Any] = object.__getattribute__(value, "__dict__")
        return entries
    return None
