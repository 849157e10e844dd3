"""Watches calls of torch's functions that the mode cannot see."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from sys import _getframe
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import torch
from torch._C import DisableTorchFunction

from ..guard import harmless
from ..quiet import pass_on
from .mode import is_compiling

# An older torch has it only as an attribute.
set_eval_frame: Callable[[Any], Any] = vars(torch._C)["_dynamo"].eval_frame.set_eval_frame


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    caller: FrameType
    result: Any = None

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)


Note = Callable[[Call], None]


def watch(owner: Any, name: str, *, before: Note | None = None, after: Note | None = None) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if is_compiling():
            return original(*args, **kwargs)
        # Where a compiled function falls back on Python, the compiler takes up each frame, and would take the probe's.
        compiler = set_eval_frame(None)
        try:
            if before is not None:
                with harmless, DisableTorchFunction():
                    before(Call(args, kwargs, _getframe(1)))
            set_eval_frame(compiler)
            result = original(*args, **kwargs) if compiler else pass_on(original, args, kwargs)
            set_eval_frame(None)
            if after is not None:
                with harmless, DisableTorchFunction():
                    after(Call(args, kwargs, _getframe(1), result))
            return result
        finally:
            set_eval_frame(compiler)

    replace(owner, name, wrapper)


def replace(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """A function is pickled by the module that defines it, so that one has to hold the wrapper too."""
    home = sys.modules.get(wrapper.__module__)
    if isinstance(owner, ModuleType) and getattr(home, name, None) is getattr(owner, name):
        setattr(home, name, wrapper)
    setattr(owner, name, wrapper)
