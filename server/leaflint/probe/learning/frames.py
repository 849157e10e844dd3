"""Reads the program's frames without leaving a trace in them."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import CO_OPTIMIZED, CO_VARARGS
from types import CodeType, FrameType
from typing import Any

from ..sites import place_of

_HAS_SNAPSHOTS = sys.version_info < (3, 13)
"""Reading a function's variables then fills a dictionary that the frame keeps, and that `locals()` gives too."""


@contextmanager
def variables_of(frame: FrameType) -> Iterator[dict[str, Any]]:
    code = frame.f_code
    if not (_HAS_SNAPSHOTS and code.co_flags & CO_OPTIMIZED):
        yield dict(frame.f_locals)
    elif "locals" in code.co_names or "vars" in code.co_names or frame.f_trace is not None:
        yield {}  # The program or a debugger may hold that dictionary, and would see it change.
    else:
        snapshot = frame.f_locals
        try:
            yield dict(snapshot)
        finally:
            # It would keep tensors alive that the function has let go.
            for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                snapshot.pop(name, None)


def first_argument(frame: FrameType) -> Any:
    code = frame.f_code
    with variables_of(frame) as variables:
        if code.co_argcount:
            return variables.get(code.co_varnames[0])
        # As a decorator's wrapper has it.
        rest = variables.get(code.co_varnames[code.co_kwonlyargcount]) if code.co_flags & CO_VARARGS else None
        return rest[0] if type(rest) is tuple and rest else None


def position_of(code: CodeType, offset: int) -> list[Any]:
    """The file and the line and, from Python 3.11 on, the last line and the two columns of an instruction."""
    if sys.version_info >= (3, 11):
        return [code.co_filename, *next(itertools.islice(code.co_positions(), offset // 2, None))]
    return [*place_of((code, offset)), None, None, None]
