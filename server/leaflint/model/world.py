"""The state of PyTorch in one run."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Final

from leaflint.interpreter.evaluation import conditions
from leaflint.interpreter.state.frames import Call, Iteration
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import MISSING, Instance, Value
from leaflint.model.events import Backward
from leaflint.model.graph.tensors import Maybe, Mode, Tensor
from leaflint.model.trace import Power, Trace
from leaflint.model.unknown.hindsight import Hindsight

if TYPE_CHECKING:
    from leaflint.model.descriptions import Libraries

ON_A_GPU: Final = "on a GPU"
UNSEEN_CALLER: Final = "the entry point"
"""The doubt about grad mode in a function that nothing is seen to call."""


class World:
    def __init__(self, machine: Machine, libraries: Libraries, known: frozenset[Hashable]) -> None:
        self.m = machine
        self.libraries = libraries
        self.mode = Mode()
        self.trace = Trace()
        self.hindsight = Hindsight(known)
        self.leaves: list[Tensor] = []
        """Every leaf that has required grad."""
        self.running: list[Instance] = []
        """The modules whose `forward` is running."""
        self.last_backward: Backward | None = None
        self.handed_over: set[Tensor] = set()
        """Unknown values that unseen code has had, and may have detached in place."""
        self.asked_for_weights: set[str] = set()
        """The library functions on whose results the program has called `parameters()`."""
        self.held_by_modules: set[str] = set()
        """The library functions whose results were listed with the parameters of a module."""
        self.module_pre_hooks: list[Value] = []
        self.module_hooks: list[Value] = []
        """These run around the `forward` of every module."""
        self.has_backward_hooks = False
        """A module's hook may take gradients that no `.grad` shows being used."""
        self.touched_all: dict[Power, object] = {}
        """How things stood when an unknown gradient was last touched in each way."""
        self.last_recorded = 0
        """When an op last added to a graph."""
        self.last_unseen = 0
        """When code that is not followed last ran."""
        self.has_usual_defaults = True
        """A new tensor is of 32-bit floats and on the CPU, unless it is told otherwise."""
        self.has_cuts = False
        self.computes_with_none: set[ast.stmt] = set()
        """The statements in which `None` met a tensor."""
        self.presumes_graphs = False
        """The entry point's first argument is taken to require grad."""
        self.rewritten: list[Tensor] = []
        """What has been changed in place since then."""
        self.paused: dict[Iteration, list[Value]] = {}
        """The optimizers and schedulers whose wrapper lets no `step` or `zero_grad` through in a turn of a loop."""
        self.listed: list[tuple[Instance, list[Tensor]]] = []
        """What each call of `parameters()` gave."""

    @contextmanager
    def switched(self, mode: Mode) -> Iterator[None]:
        saved, self.mode = self.mode, mode
        try:
            yield
        finally:
            self.mode = saved

    def flag(self, value: Value) -> Maybe:
        """The truth of an argument, without choosing a path for it."""
        return None if value is MISSING else conditions.peek(self.m, self.m.likely(value))

    def integer(self, value: Value) -> int | None:
        value = self.m.likely(value)
        return value if type(value) is int else None

    def has_gpu(self, node: ast.AST) -> bool:
        return self.m.assume(ON_A_GPU, node)

    def try_without_gpu(self) -> None:
        """On a CPU a move makes no copy, and here that would change what autograd sees."""
        if (decision := self.m.path.decisions.get(ON_A_GPU)) is not None:
            decision.worth_flipping = True


Model = Callable[[World, Call], Value]
"""A modelled library function. It returns MISSING for a call that it cannot model."""
