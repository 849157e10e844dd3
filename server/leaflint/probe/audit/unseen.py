"""Counts the training steps that an audit cannot watch, so that `--steps` ends them too."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

import torch

from .. import stopping
from ..guard import harmless
from ..imports import after_import
from ..record.wrapping import Call, watch

COMPILED = "the optimizer's step ran inside `torch.compile`"
REPLAYED = "the optimizer's step was replayed in a CUDA graph"
OFF_MAIN_THREAD = "training ran outside the main thread"
PASSES_WITHOUT_A_STEP = 1024


class UnseenSteps:
    def __init__(self, limit: int | None, stop: Callable[[], None]) -> None:
        self.steps = 0
        self.reason = ""
        self.idle_passes = 0
        """The backward calls since the last step, or since the last that the audit saw."""
        self._limit, self._stop = limit, stop
        self._by_optimizer: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def before_pass(self) -> None:
        self.idle_passes += 1
        is_done = self.reason == COMPILED and self.steps >= (self._limit or 0)
        if self._limit and (is_done or self.idle_passes > PASSES_WITHOUT_A_STEP):
            self._stop()

    def before_step(self, torch_optimizer: Any, reason: str) -> None:
        made = self._by_optimizer.get(torch_optimizer, 0)
        if self._limit and made >= self._limit:
            self._stop()
        elif self._limit:
            stopping.note_step()
        self._by_optimizer[torch_optimizer] = made + 1
        self.steps, self.reason, self.idle_passes = max(self.steps, made + 1), reason, 0


class CompiledSteps:
    """Notices an optimizer's step in compiled code, which runs no hook once it has been traced."""

    def __init__(self, unseen: Callable[[], UnseenSteps], is_limited: bool) -> None:
        self.has_stepped = False
        """The traced hook sets it. The compiler replays an assignment at each call, and its graph stays as it was."""
        self._unseen, self._check = unseen, self._stop_at_limit
        self._checking = self._watch_backward() if is_limited else None
        after_import("torch._dynamo.eval_frame", self._watch_compiler)

    def _watch_backward(self) -> CodeType | None:
        """Every backward comes by here: in any thread, and even if the whole loop is compiled."""
        run = vars(torch.autograd).get("_engine_run_backward")
        if run is None:
            return None

        def checking(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            self._check()
            return run(*args, **kwargs)

        vars(torch.autograd)["_engine_run_backward"] = functools.wraps(run)(checking)
        return checking.__code__

    def _watch_compiler(self, eval_frame: Any) -> None:
        def on_new_context(call: Call) -> None:
            getattr(call.args[0], "enter_exit_hooks", []).append(lambda: self._count)
            checking, self._checking = self._checking, None
            if checking is not None:
                self._check = torch._dynamo.disable(self._stop_at_limit)  # type: ignore[no-untyped-call]
                eval_frame.skip_code(checking)

        watch(eval_frame.OptimizeContext, "__init__", after=on_new_context)

    def _stop_at_limit(self) -> None:
        self._count()
        self._unseen().before_pass()

    def _count(self) -> None:
        if self.has_stepped:
            self.has_stepped = False
            with harmless:
                self._unseen().before_step(self, COMPILED)


class ReplayedSteps:
    """Notices the CUDA graphs that hold an optimizer's step, whose replay runs no Python code."""

    def __init__(self, unseen: Callable[[], UnseenSteps]) -> None:
        self.has_stepped = False
        self._unseen = unseen
        self._stepping: weakref.WeakSet[Any] = weakref.WeakSet()
        watch(torch.cuda.CUDAGraph, "capture_begin", before=lambda _: setattr(self, "has_stepped", False))
        watch(torch.cuda.CUDAGraph, "capture_end", after=self._note_capture)
        watch(torch.cuda.CUDAGraph, "replay", before=self._count)

    def _note_capture(self, call: Call) -> None:
        if self.has_stepped:
            self._stepping.add(call.args[0])

    def _count(self, call: Call) -> None:
        if call.args[0] in self._stepping:
            self._unseen().before_step(call.args[0], REPLAYED)
