"""Room on Python's own stack for runs, which recurse deeply."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Final, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_SLOTS: Final = 1 << 16


def with_stack_room(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """CPython keeps frames in blocks of 16 kB, and maps and unmaps one each time that a call crosses an edge.

    That takes up to a fifth of a check. One huge frame gets a block of twice its size, in which the calls below it fit.
    """

    def roomy(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        return function(*arguments, **keywords)

    roomy.__code__ = roomy.__code__.replace(co_stacksize=_SLOTS)
    return wraps(function)(roomy)
