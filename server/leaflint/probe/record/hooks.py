"""Turns recording on: the mode, the few things that it cannot see, and the places where it has to step aside."""

from __future__ import annotations

import atexit
import functools
import threading
from collections.abc import Callable
from sys import _getframe
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ..guard import harmless
from ..imports import after_import
from ..quiet import pass_on
from ..sites import capture
from . import modules, parallel, recorder
from .grad_mode import grad_switch
from .journal import journal
from .mode import Aside, is_compiling, step_aside, step_in
from .wrapping import Call, replace, watch

_stepping = threading.local()


def install() -> None:
    # Modes belong to a thread, and torch can hang when a thread ends with one left on its stack.
    if threading.current_thread() is not threading.main_thread():
        return
    # If one of these fails, the results would not be safe, and nothing is recorded.
    for layer in (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention):
        layer.forward = _keeping_fast_path(layer.forward)  # type: ignore[method-assign]
    if hasattr(torch.utils, "swap_tensors"):
        torch.utils.swap_tensors = _forgetting_first(torch.utils.swap_tensors)
    for name in ("trace", "trace_module", "_get_trace_graph"):
        # The tracer names its values after the variables of whichever frame calls into torch.
        replace(torch.jit, name, _unrecorded(getattr(torch.jit, name)))
    after_import("torch.utils._device", _make_way_for_default_device)

    modules.install()
    parallel.install()
    watch(torch.inference_mode, "__enter__", after=_note_inference_mode)
    watch(torch.inference_mode, "__exit__", after=lambda call: grad_switch.leave(call.args[0]))
    watch(grad_scaler(), "step", before=lambda call: setattr(journal, "scaler_has_stepped", True))
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
    atexit.register(pause)
    resume()
    after_import("torch._dynamo.eval_frame", _avoid_compiled_code)


def grad_scaler() -> Any:
    return getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler


def resume() -> None:
    journal.recording = True
    step_in()


def pause(reason: str = "recording is off") -> None:
    journal.recording, journal.why_off = False, reason
    grad_switch.off_at = ()
    step_aside()


def _keeping_fast_path(forward: Any) -> Any:
    """Any mode turns off these layers' fast path for evaluation, which gives other values at padded positions."""
    aside, compiling = Aside, is_compiling

    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.training or compiling():
            return forward(self, *args, **kwargs)
        with aside():
            return forward(self, *args, **kwargs)

    # TorchScript reads the source of the wrapped function, but looks its names up in the wrapper's globals.
    disguised = FunctionType(wrapper.__code__, forward.__globals__, closure=wrapper.__closure__)
    return functools.update_wrapper(disguised, forward)


def _unrecorded(function: Callable[..., Any]) -> Any:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return function(*args, **kwargs)
        with Aside():
            return pass_on(function, args, kwargs)

    return wrapper


def _make_way_for_default_device(devices: Any) -> None:
    """`set_default_device` rebuilds the stack of modes, and expects to find its own at the bottom."""
    for name in ("__enter__", "__exit__"):
        setattr(devices.DeviceContext, name, _unrecorded(getattr(devices.DeviceContext, name)))


def _forgetting_first(swap: Callable[..., Any]) -> Any:
    """`swap_tensors` refuses a tensor that has a weak reference."""

    @functools.wraps(swap)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        for tensor in (*args, *kwargs.values()):
            journal.forget(tensor)
        return swap(*args, **kwargs)

    return wrapper


def _avoid_compiled_code(eval_frame: Any) -> None:
    def leave() -> Callable[[], None]:
        if not step_aside():
            return lambda: None
        journal.last_compiled_call = journal.begin("compile", capture(_getframe(1)))
        return step_in

    def on_new_context(context: Any) -> None:
        if hasattr(context, "enter_exit_hooks"):
            context.enter_exit_hooks.append(leave)
        else:
            pause()  # An older torch tells nobody when compiled code starts and ends.

    watch(eval_frame.OptimizeContext, "__init__", after=lambda call: on_new_context(call.args[0]))


def _note_inference_mode(call: Call) -> None:
    grad_switch.enter(call.args[0], not call.args[0].mode, call.caller)


def has_closure(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return any(callable(argument) for argument in (*args[1:], *kwargs.values()))


def _before_step(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """torch's own optimizers make most of a small model's calls, and all that matters is which parameters changed."""
    if is_compiling():
        return
    if not journal.recording:
        if torch._C._len_torch_function_stack():
            step_aside()
        return
    with harmless:
        if type(optimizer).__module__.startswith("torch.optim.") and not has_closure(args, kwargs) and step_aside():
            _stepping.aside = True


def _after_step(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if is_compiling() or not journal.recording:
        return
    with harmless, torch._C.DisableTorchFunction():
        parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
        recorder.note_step(parameters, capture(_getframe(1)))
    # After a step that raised, this is reached at the end of the next one.
    if getattr(_stepping, "aside", False):
        _stepping.aside = False
        step_in()
