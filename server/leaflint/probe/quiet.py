"""Keeps the probe out of the way of the program's warning filters."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def no_warnings() -> Iterator[None]:
    """`catch_warnings` would make Python forget what it has shown, and the program's warnings would come again."""
    filters: Any = warnings.filters
    ignore = ("ignore", None, Warning, None, 0)
    filters.insert(0, ignore)
    try:
        yield
    finally:
        filters.remove(ignore)


LET_THROUGH = ("always", None, Warning, re.compile(rf"{re.escape(__package__ or '')}\..*"), 0)
"""A warning that lands in a frame of the probe has to get past the filters. They judge it once it has been moved."""


def pass_on(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Makes a call of the program's, from a frame of the probe."""
    __tracebackhide__ = True
    filters: Any = warnings.filters
    try:
        filters.insert(0, LET_THROUGH)
        return function(*args, **kwargs)
    finally:
        if LET_THROUGH in filters:
            filters.remove(LET_THROUGH)
