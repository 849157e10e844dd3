"""Counts the training steps that an audit cannot watch, so that `--steps` ends them too."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from .. import stopping
from ..imports import after_import
from ..record.wrapping import watch

COMPILED = "the optimizer's step ran inside `torch.compile`"
OFF_MAIN_THREAD = "training ran outside the main thread"


class UnseenSteps:
    def __init__(self, limit: int | None, stop: Callable[[], None]) -> None:
        self.steps = 0
        self.reason = ""
        self._limit, self._stop = limit, stop
        self._by_optimizer: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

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

    def __init__(self, count: Callable[[Any], None], is_limited: bool) -> None:
        self.has_stepped = False
        self._count, self._is_limited = count, is_limited
        self._count_outside_graph: Callable[[Any], None] | None = None
        after_import("torch._dynamo", self._prepare)

    def _prepare(self, dynamo: Any) -> None:
        if self._is_limited:
            self._count_outside_graph = dynamo.disable(lambda torch_optimizer: self._count(torch_optimizer))
        watch(dynamo.eval_frame.OptimizeContext, "__init__", after=lambda call: self._watch_context(call.args[0]))

    def _watch_context(self, context: Any) -> None:
        getattr(context, "enter_exit_hooks", []).append(lambda: self._after_compiled_call)

    def trace_step(self, torch_optimizer: Any) -> None:
        """The compiler traces this. It replays an assignment at each call, and its graph stays as it was.

        torch's own optimizers break the graph anyway, so there a count can be made even if the loop is compiled too.
        """
        if self._count_outside_graph is not None and type(torch_optimizer).__module__.startswith("torch.optim."):
            self._count_outside_graph(torch_optimizer)
        else:
            self.has_stepped = True

    def _after_compiled_call(self) -> None:
        if self.has_stepped:
            self.has_stepped = False
            self._count(self)
