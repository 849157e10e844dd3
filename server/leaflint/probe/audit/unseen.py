"""Counts the training steps that an audit cannot watch, so that `--steps` ends them too."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .. import stopping
from ..guard import harmless
from ..imports import after_import
from ..record.wrapping import Call, watch

COMPILED = "the optimizer's step ran inside `torch.compile`"
OFF_MAIN_THREAD = "training ran outside the main thread"


class UnseenSteps:
    def __init__(self, limit: int | None, stop: Callable[[], None]) -> None:
        self.steps = 0
        self.reason = ""
        self._limit, self._stop = limit, stop
        self._by_optimizer: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def stop_at_limit(self) -> None:
        if self._limit and self.reason == COMPILED and self.steps >= self._limit:
            self._stop()

    def before_step(self, torch_optimizer: Any, reason: str) -> None:
        made = self._by_optimizer.get(torch_optimizer, 0)
        if self._limit and made >= self._limit:
            self._stop()
        elif self._limit:
            stopping.note_step()
        self._by_optimizer[torch_optimizer] = made + 1
        self.steps, self.reason = max(self.steps, made + 1), reason


class CompiledSteps:
    """Notices an optimizer's step in compiled code, which runs no hook once it has been traced."""

    def __init__(self, unseen: Callable[[], UnseenSteps], is_limited: bool) -> None:
        self.has_stepped = False
        """The traced hook sets it. The compiler replays an assignment at each call, and its graph stays as it was."""
        self._unseen, self._must_watch_backward = unseen, is_limited
        after_import("torch._dynamo.eval_frame", self._watch_compiler)

    def _watch_compiler(self, eval_frame: Any) -> None:
        def on_new_context(call: Call) -> None:
            getattr(call.args[0], "enter_exit_hooks", []).append(lambda: self._count)
            if self._must_watch_backward:
                self._must_watch_backward = False
                self._watch_backward(eval_frame)

        watch(eval_frame.OptimizeContext, "__init__", after=on_new_context)

    def _watch_backward(self, eval_frame: Any) -> None:
        """Even if the loop is compiled too, each backward leaves the compiled code."""
        run = vars(torch.autograd)["_engine_run_backward"]
        check = torch._dynamo.disable(self._stop_at_limit)  # type: ignore[no-untyped-call]

        def checking(*args: Any, **kwargs: Any) -> Any:
            check()
            return run(*args, **kwargs)

        eval_frame.skip_code(checking.__code__)
        vars(torch.autograd)["_engine_run_backward"] = functools.wraps(run)(checking)

    def _stop_at_limit(self) -> None:
        self._count()
        self._unseen().stop_at_limit()

    def _count(self) -> None:
        if self.has_stepped:
            self.has_stepped = False
            with harmless:
                self._unseen().before_step(self, COMPILED)
