"""The `TorchFunctionMode` through which the probe sees every call into torch."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain, repeat, starmap
from sys import _getframe
from types import FrameType
from typing import Any

import torch
from torch._C import (
    DisableTorchFunction,
    _get_function_stack_at,
    _len_torch_function_stack,
    _pop_torch_function_stack,
    _push_on_torch_function_stack,
)
from torch.overrides import TorchFunctionMode

from ..guard import drop_fault, harmless
from ..quiet import pass_on
from ..sites import OWNERS, Owner
from . import recorder
from .grad_mode import grad_switch
from .journal import journal

# The first is true only in code that torch.compile is tracing; older versions have only the second.
is_compiling: Callable[[], bool] = (
    getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None) or torch._utils.is_compiling
)

_QUESTIONS = frozenset(
    {"dim", "size", "numel", "stride", "is_floating_point", "is_complex", "is_contiguous", "data_ptr", "element_size"}
    | {"__len__", "__bool__", "__repr__", "__format__", "__dir__", "__deepcopy__", "__reduce_ex__", "device"}
    | {"_has_compatible_shallow_copy_type", "_record_function_enter_new", "_record_function_exit", "_RecordFunction"}
)
_TENSOR_ATTRIBUTES = frozenset({"grad", "data", "T", "mT", "H", "mH", "real", "imag"})
_TORCH = Owner.TORCH
_FLAG_CHANGES = frozenset({"requires_grad_", "detach_", "requires_grad="})

before_pass: list[Callable[..., None]] = []
after_pass: list[Callable[..., None]] = []
"""Who wants to know of each `backward` and `autograd.grad`."""
after_call: list[Callable[..., None]] = []
"""And of each operation, with its result and the frame that called it."""


class RecordingMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        if is_compiling():
            return func(*args, **kwargs)
        if not journal.recording:
            return pass_on(func, args, kwargs)  # It was told to rest during one of its own calls, and could not leave.
        name = getattr(func, "__name__", "?")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "?")
            # torch reads `.grad` of every parameter at every step, and only the program's reads are of interest.
            if name not in _TENSOR_ATTRIBUTES or (name == "grad" and OWNERS[_caller(1).f_code.co_filename] is _TORCH):
                return pass_on(func, args, kwargs)
            name = "." + name
        elif name == "__set__":
            name = getattr(func.__self__, "__name__", "?") + "="
        elif name in _QUESTIONS:
            return pass_on(func, args, kwargs)

        # Torch functions are off while notes are taken, or a tensor subclass would see the probe's questions.
        begun = None
        if name not in (".grad", "grad=", "_set_grad_enabled"):
            try:
                with DisableTorchFunction():
                    begun = recorder.begin(name, args, kwargs, _caller(1))
            except Exception as fault:
                drop_fault(fault)
        is_pass = name in ("backward", "grad") and begun is not None
        if is_pass:
            _tell(before_pass, begun, args, kwargs)
        result = pass_on(func, args, kwargs)
        try:
            with DisableTorchFunction():
                if begun is None:
                    _note_state(name, args, result)
                elif name in _FLAG_CHANGES:
                    recorder.finish_flag(*begun, result)
                elif name in ("backward", "grad"):
                    recorder.finish_backward(begun[0], args[0], kwargs, result)
                else:
                    recorder.finish(*begun, result)
        except Exception as fault:
            drop_fault(fault)
        if after_call and begun is not None:
            _tell(after_call, func, result, _caller(1))
        if is_pass:
            _tell(after_pass, result)
        return result


def _caller(depth: int) -> FrameType:
    """As `_getframe`, but past the modes above this one, such as the default device's."""
    frame = _getframe(depth + 1)
    while frame.f_code.co_name == "__torch_function__" and frame.f_back is not None:
        frame = frame.f_back
    return frame


def _tell(listeners: list[Callable[..., None]], *details: Any) -> None:
    for listener in listeners:
        with harmless, DisableTorchFunction():
            listener(*details)


def _note_state(name: str, args: Any, result: Any) -> None:
    caller = _caller(2)
    if name == ".grad":
        recorder.note_gradient_read(args[0], result, caller)
    elif name == "grad=":
        recorder.note_gradient_set(args[0], args[1], caller)
    elif name == "_set_grad_enabled":
        grad_switch.switched(args[0], caller)


_mode = RecordingMode()


def step_in() -> None:
    """Puts the mode under the program's own, which are popped in order."""
    if journal.recording:
        _restack([_mode, *_others()])


def step_aside() -> bool:
    """Takes the mode off this thread's stack, and tells whether it was there."""
    depth, others = _len_torch_function_stack(), _others()
    _restack(others)
    return len(others) < depth


def _others() -> list[Any]:
    modes = map(_get_function_stack_at, range(_len_torch_function_stack()))
    return [mode for mode in modes if mode is not _mode]


def _restack(modes: list[Any]) -> None:
    """In one call that runs no Python code, so that no signal handler can find the stack half built."""
    pops = starmap(_pop_torch_function_stack, repeat((), _len_torch_function_stack()))
    list(chain(pops, map(_push_on_torch_function_stack, modes)))


class Aside:
    """A `with` block that is not recorded."""

    def __enter__(self) -> None:
        self._was_in = step_aside()

    def __exit__(self, *error: object) -> None:
        if self._was_in:
            step_in()
