"""Connects an audit to torch, and ends it with the program, a test or a cell."""

from __future__ import annotations

import multiprocessing.util
import os
import sys
import threading
from collections.abc import Callable
from sys import _getframe
from types import FrameType
from typing import Any

import torch
from torch._C import DisableTorchFunction
from torch.optim import lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .. import ending, ledger, stopping
from ..guard import harmless
from ..imports import after_import
from ..output import output
from ..record import hooks, mode, modules, parallel
from ..record.journal import journal
from ..record.mode import is_compiling
from ..record.wrapping import Call, Note, watch
from ..sites import capture
from . import failures
from .checks.ranks import stalls
from .findings import When
from .session import Session
from .unseen import OFF_MAIN_THREAD, CompiledSteps, ReplayedSteps, UnseenSteps

AUDITED_STEPS = 100
_CLIPS = ("clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_")


class Auditor:
    def __init__(self) -> None:
        self._steps_by_last_cell = 0
        self._has_finished = False
        self._process = os.getpid()
        self._earlier: list[dict[str, Any]] = []
        self.session = self._new_session()

    def _new_session(self) -> Session:
        audited, limit = (os.environ.get(name, "") for name in ("LEAFLINT_AUDIT", "LEAFLINT_STEPS"))
        is_interactive = any(name in sys.modules for name in ("pydevd", "ipykernel")) or sys.gettrace() is not None
        rests = os.environ.get("LEAFLINT_RECORD") != "1" and not is_interactive
        steps = int(audited) if audited.isdecimal() else AUDITED_STEPS
        return Session(steps, int(limit) if limit.isdecimal() else None, rests, self._stop)

    def _stop(self) -> None:
        if output.stop is not None:
            output.stop()
        self.finish(is_stopped=True)
        stopping.stop()

    def end_cell(self) -> None:
        """The next cell may carry on from this one, and is audited from its start."""
        if self._has_finished:
            return
        with harmless, DisableTorchFunction():
            if self.session.steps > self._steps_by_last_cell + 1:
                self.session.conclude(When.STOPPED)
            else:
                self.session.conclude(When.SOON)
            self._steps_by_last_cell = self.session.steps
            self.session.wake(AUDITED_STEPS)

    def restart(self) -> None:
        """At the end of a test, which has a model of its own and stops when it has seen enough."""
        with harmless, DisableTorchFunction():
            self.session.conclude(When.STOPPED)
            self.session.wake()
            self._earlier = [max([*self._earlier, self.session.watched()], key=ledger.progress)]
            self.session = self._new_session()

    def finish(self, *, is_stopped: bool = False) -> None:
        if self._process != os.getpid() or self._has_finished:
            return
        self._has_finished = True
        error = getattr(sys, "last_value", None)
        with harmless, DisableTorchFunction():
            has_failed = error is not None and not failures.came_after(error, self.session.trained_at)
            self.session.conclude(When.STOPPED if is_stopped or has_failed else When.FINISHED)
        with harmless, DisableTorchFunction():
            watched = [*self._earlier, self.session.watched()]
            is_keeper = os.environ.get(ledger.KEEPER) == str(os.getpid())
            if is_keeper or any(one["passes"] or one["steps"] for one in watched):
                ledger.save("watched", watched)

    def current(self) -> Session | None:
        """The session, for an event of the thread that is recorded."""
        if self._process != os.getpid():
            # A forked worker that trains has an audit of its own, and ends without running exit handlers.
            self._process, self._earlier, self.session = os.getpid(), [], self._new_session()
            multiprocessing.util.Finalize(None, self.finish, exitpriority=0)
        return self.session if threading.current_thread() is threading.main_thread() else None

    def unseen(self) -> UnseenSteps:
        return (self.current() or self.session).unseen


auditor: Auditor
_compiled: CompiledSteps
_replayed: ReplayedSteps


def install() -> None:
    global auditor, _compiled, _replayed
    auditor = Auditor()
    ending.duties.append(auditor.finish)
    is_able = auditor.session.is_watching
    if is_able or os.environ.get("LEAFLINT_STEPS") or os.environ.get(ledger.FOLDER):
        _compiled = CompiledSteps(auditor.unseen, bool(os.environ.get("LEAFLINT_STEPS")))
        _replayed = ReplayedSteps(auditor.unseen)
        register_optimizer_step_pre_hook(_before_step)
        register_optimizer_step_post_hook(_after_step)
        mode.before_pass.append(
            lambda begun, args, _: (auditor.current() or auditor.session).before_pass(begun[0], args)
        )
        mode.after_pass.append(lambda result: auditor.session.after_pass(result))
    if is_able:
        _watch_torch()


def _watch_torch() -> None:
    new_phase = _to_session(lambda session, call: session.new_phase(capture(call.caller)))
    watch(torch.utils.data.DataLoader, "__iter__", before=new_phase, after=_to_session(_announcing("loader_started")))
    modules.on_switch.append(new_phase)
    watch(torch.nn.Module, "requires_grad_", before=new_phase)
    watch(torch.optim.Optimizer, "add_param_group", after=_to_session(_note_group))

    clipping, clipped = _while_watching(_before_clip), _while_watching(lambda one, call: one.order.after_clip(call))
    for name in _CLIPS:
        if hasattr(torch.nn.utils, name):
            watch(torch.nn.utils, name, before=clipping, after=clipped)

    scaler = hooks.grad_scaler()
    watch(scaler, "scale", after=_while_watching(lambda session, call: session.scalers.scaled(call)))
    watch(scaler, "unscale_", after=_while_watching(lambda session, call: session.scalers.unscaled(call)))
    before = _to_session(lambda session, call: session.scalers.before_scaler_step(call))
    watch(scaler, "step", before=before, after=_to_session(lambda one, call: one.scalers.after_scaler_step(call)))

    for name in ("LRScheduler", "SequentialLR", "ChainedScheduler", "ReduceLROnPlateau"):  # The others call the first.
        watch(getattr(lr_scheduler, name), "__init__", after=_of_scheduler("scheduler_made"))
    for kind in list(vars(lr_scheduler).values()):
        if isinstance(kind, type) and kind.__module__ == lr_scheduler.__name__ and "step" in vars(kind):
            watch(kind, "step", after=_of_scheduler("scheduler_stepped"))
    watch(torch.distributions.Distribution, "sample", after=_while_watching(_announcing("sampled")))
    _watch_states()
    parallel.on_forward.append(_note_forward)
    stalls.install()


def _watch_states() -> None:
    def told(event: str) -> Note:
        return _to_session(_announcing(event))

    def taken(call: Call) -> None:
        if len(call.args) == 1 and "destination" not in call.kwargs:  # Each submodule is asked for its part.
            told("state_taken")(call)

    def of_optimizer(event: str) -> Note:
        return _to_session(lambda session, call: session.announce(event, call, session.optimizer_of(call.args[0])))

    def watch_adapters(tuners: Any) -> None:
        watch(tuners.BaseTuner, "inject_adapter", before=told("before_adapter"), after=told("after_adapter"))

    watch(torch.nn.Module, "state_dict", after=taken)
    watch(torch.nn.Module, "load_state_dict", before=told("before_load"), after=told("after_load"))
    watch(torch, "save", before=told("before_save"))
    watch(torch.optim.Optimizer, "state_dict", after=of_optimizer("optimizer_saved"))
    loading, loaded = of_optimizer("before_optimizer_load"), of_optimizer("optimizer_loaded")
    watch(torch.optim.Optimizer, "load_state_dict", before=loading, after=loaded)
    after_import("peft.tuners.tuners_utils", watch_adapters)
    watch(torch.nn.Module, "to_empty", after=_while_watching(_announcing("emptied")))


def _before_clip(session: Session, call: Call) -> None:
    session.order.before_clip(call)
    session.announce("clipping", call)


def _note_forward(wrapper: parallel.WrapperNote, given: list[Any]) -> None:
    session = auditor.current()
    if session is not None and session.is_watching:
        session.announce("wrapper_called", wrapper, given)


def _announcing(event: str) -> Callable[[Session, Call], None]:
    return lambda session, call: session.announce(event, call)


def _of_scheduler(event: str) -> Note:
    def note(session: Session, call: Call) -> None:
        if event == "scheduler_stepped" and call.caller.f_globals is vars(lr_scheduler):
            return  # It is being made, or is stepped by one that holds it.
        torch_optimizer = call.args[0].optimizer
        while torch_optimizer not in session.optimizers and hasattr(torch_optimizer, "optimizer"):
            torch_optimizer = torch_optimizer.optimizer  # A library's wrapper.
        session.announce(event, call, session.optimizer_of(torch_optimizer))

    return _to_session(note)


def _to_session(note: Callable[[Session, Call], None]) -> Note:
    def deliver(call: Call) -> None:
        session = auditor.current()
        if session is not None:
            note(session, call)

    return deliver


def _while_watching(note: Callable[[Session, Call], None]) -> Note:
    return _to_session(lambda session, call: note(session, call) if session.is_watching else None)


def _note_group(session: Session, call: Call) -> None:
    torch_optimizer, site = call.args[0], capture(call.caller)
    session.new_phase(site)
    optimizer, group = session.optimizer_of(torch_optimizer, site), torch_optimizer.param_groups[-1]
    optimizer.first_rates.append(group.get("lr"))
    for tensor in group["params"]:
        if tensor.is_leaf and journal.recording:
            session.roster.of(tensor).optimizer = optimizer


def _before_step(torch_optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if is_compiling():
        _compiled.has_stepped = True
        return
    _replayed.has_stepped = True
    with harmless, DisableTorchFunction():
        frame, session = _getframe(1), auditor.current()
        if _is_nested(frame):
            return
        if session is None:
            auditor.unseen().before_step(torch_optimizer, OFF_MAIN_THREAD)
        else:
            session.before_step(torch_optimizer, lambda: capture(frame), hooks.has_closure(args, kwargs))


def _after_step(torch_optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if is_compiling():
        return
    with harmless, DisableTorchFunction():
        frame, session = _getframe(1), auditor.current()
        if session is not None and _is_nested(frame):
            session.optimizer_of(torch_optimizer).steps += 1
        elif session is not None:
            session.after_step(torch_optimizer, lambda: capture(frame))


def _is_nested(step: FrameType) -> bool:
    """An optimizer can hand on to its base class, or to another that it wraps."""
    frame = step.f_back
    for _ in range(8):
        if frame is None or frame.f_code is step.f_code:
            return frame is not None
        frame = frame.f_back
    return False
