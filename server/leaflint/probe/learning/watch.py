"""Looks at the program's stack when it builds a module or calls torch, until its first training steps are over."""

from __future__ import annotations

import threading
from collections import Counter
from types import FrameType
from typing import Any

import torch

from .. import ledger
from ..record import hooks, mode, modules
from ..record.recorder import tensors_in
from ..record.wrapping import Call, watch
from ..sites import OWNERS, Owner, Spot, frames_from
from . import callees
from .frames import position_of
from .tensors import Facts, Tensors
from .variables import Variables

_PASSED = (Owner.TORCH, Owner.PROBE)
_LOOKS_AT_A_SPOT = 32
_BACKWARDS_AT_A_SPOT = 3
_MOST_NOTES = 20_000
_MOST_OPERATIONS = 50_000
"""Between two backward passes. More are the preparation of data, which is not slowed down."""


class LessonRecorder:
    def __init__(self) -> None:
        self.is_over = False
        self._operations = 0
        self._tensors = Tensors()
        self._looks: Counter[Spot] = Counter()
        self._backwards: Counter[object] = Counter()
        self._met: dict[tuple[Spot, Spot | None], list[callees.Met]] = {}
        """By the call, and the call that it is made within."""
        self._visits: Counter[tuple[Spot, Spot | None]] = Counter()
        self._results: dict[Spot, Facts | None] = {}
        self._in_progress: Spot | None = None
        """A call of a layer may take several operations, of which the last gives its result."""
        self._variables = Variables(self._tensors)

    def built(self, call: Call) -> None:
        if not self.is_over and threading.current_thread() is threading.main_thread():
            self._look(call.caller, {"kind": "class", **callees.name_of(type(call.args[0]))}, is_building=True)

    def computed(self, function: object, result: object, caller: FrameType) -> None:
        self._operations += 1
        if self.is_over or self._operations > _MOST_OPERATIONS or torch._C._are_functorch_transforms_active():
            return
        self._look(caller, callees.torch_function(function), is_building=False)
        frames = frames_from(caller)
        depth = next((at for at, frame in enumerate(frames) if OWNERS[frame.f_code.co_filename] not in _PASSED), 0)
        frame, earlier = frames[depth], self._in_progress
        spot, self._in_progress = (frame.f_code, frame.f_lasti), None
        if earlier and any(earlier == (outer.f_code, outer.f_lasti) for outer in frames[depth + 1 :]):
            del self._results[earlier]  # A container of layers has gone on to one of the program's own.
        is_wanted = spot not in self._results or (depth and spot == earlier)
        is_in_program = OWNERS[frame.f_code.co_filename] is Owner.PROGRAM
        if is_wanted and is_in_program and (not depth or callees.returns_result_of(frames[depth - 1], function)):
            self._results[spot], self._in_progress = self._tensors.facts_of(result), spot

    def before_pass(self, begun: Any, args: tuple[Any, ...], _: object) -> None:
        if not self.is_over and not torch._C._are_functorch_transforms_active():
            self._backwards[begun[0].site] += begun[0].name == "backward"
            self._tensors.before_backward(tensors_in(args[:1]) if begun[0].name == "backward" else [])

    def after_pass(self, _: object) -> None:
        """It saves each time, since an audit may end the program at any step."""
        if not self.is_over and any(self._backwards.values()):
            self._tensors.after_backward()
            self._operations = 0
            self.is_over = max(self._backwards.values()) >= _BACKWARDS_AT_A_SPOT
            ledger.save("learned", self._record())

    def scaled(self, call: Call) -> None:
        if not self.is_over:
            self._tensors.note_scale(call.args[0])

    def _look(self, innermost: FrameType, called: callees.Met | None, *, is_building: bool) -> None:
        """`called` is what the innermost frame calls."""
        nearest: FrameType | None = innermost
        while nearest is not None and OWNERS[nearest.f_code.co_filename] is not Owner.PROGRAM:
            nearest = nearest.f_back
        if nearest is None or len(self._visits) > _MOST_NOTES:
            return
        self._looks[nearest.f_code, nearest.f_lasti] += 1
        if self._looks[nearest.f_code, nearest.f_lasti] > _LOOKS_AT_A_SPOT:
            return
        frames, outer = frames_from(innermost)[::-1], None
        for depth, frame in enumerate(frames):
            if OWNERS[frame.f_code.co_filename] is not Owner.PROGRAM:
                continue
            spot = frame.f_code, frame.f_lasti
            self._visits[spot, outer] += 1
            # Each turn of a loop over layers leads to many operations, so later visits are heeded ever more rarely.
            visits = self._visits[spot, outer]
            if visits <= _LOOKS_AT_A_SPOT or visits % _LOOKS_AT_A_SPOT == 0:
                met = called if frame is innermost else callees.met_in(frames[depth + 1 :], frame)
                if met is not None:
                    callees.add_to(self._met.setdefault((spot, outer), []), met)
                self._variables.read(frame, is_building=is_building)
            outer = spot

    def _record(self) -> dict[str, Any]:
        return {
            "calls": [
                {"at": position_of(*spot), "within": outer and position_of(*outer), "met": met}
                for (spot, outer), met in self._met.items()
                if met
            ],
            "results": [[position_of(*spot), facts] for spot, facts in self._results.items() if facts],
            **self._variables.record(),
        }


def install() -> None:
    lessons = LessonRecorder()
    modules.on_built.append(lessons.built)
    watch(torch.optim.Optimizer, "__init__", before=lessons.built)
    watch(hooks.grad_scaler(), "scale", after=lessons.scaled)
    mode.after_call.append(lessons.computed)
    mode.before_pass.append(lessons.before_pass)
    mode.after_pass.append(lessons.after_pass)
