"""Ends a process at the limit of `--steps`.

A process that exited would let its parent go on as if training had finished, and would break its fellow ranks. So it
cleans up, says that it has stopped, and waits. `leaflint run` kills the whole program when all that train have.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from . import ending, ledger
from .guard import harmless

_WAIT_MARK = "wait"
_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class Stage(NamedTuple):
    steps: int = 0
    ranks: int = 1
    """How many processes its launcher has started on this machine."""
    is_at_limit: bool = False
    has_stopped: bool = False


class Stop(SystemExit):
    """Runs the program's `finally` blocks, as `sys.exit(0)` would."""

    def __del__(self) -> None:
        # It has either left the program, or been caught by code that is about to carry on.
        _leave()


_stage = Stage()
is_stopping = False
stop_cell: Callable[[], None] | None = None
"""How a notebook's kernel skips the rest, so that its runner ends by itself."""


def ask_to_wait(folder: str) -> None:
    open(os.path.join(folder, _WAIT_MARK), "w").close()


def stages(folder: str) -> dict[int, Stage]:
    return {process: Stage(*fields) for process, fields in ledger.read(folder, "stage").items()}


def note_step() -> None:
    _report(steps=_stage.steps + 1)


def _report(**news: Any) -> None:
    global _stage
    with harmless:
        _stage = _stage._replace(ranks=int(os.environ.get("LOCAL_WORLD_SIZE", 1)), **news)
        ledger.save("stage", _stage)


def stop() -> NoReturn:
    global is_stopping
    was_stopping, is_stopping = is_stopping, True
    if stop_cell is not None and not was_stopping:
        stop_cell()
    _report(is_at_limit=True)
    if was_stopping or not _may_raise():
        ending.run_duties()
        wait()
    ending.last_duty = wait
    raise Stop(0)


def _may_raise() -> bool:
    """A worker's exception is handed to whoever waits for it, and a shell shows it and runs the next cell."""
    processes, shells = sys.modules.get("multiprocessing.process"), sys.modules.get("IPython.core.interactiveshell")
    is_worker = os.getpid() != ending.FIRST_PROCESS or (processes is not None and processes.parent_process())
    is_cell = shells is not None and shells.InteractiveShell.initialized()
    return threading.current_thread() is threading.main_thread() and not is_worker and not is_cell


def _leave() -> None:
    """Python itself would first wait for the program's threads and workers, which wait for more training."""
    try:
        if workers := sys.modules.get("multiprocessing.util"):
            atexit.unregister(workers._exit_function)
        atexit._run_exitfuncs()
    finally:
        wait()


def wait() -> NoReturn:
    try:
        for one in gc.get_objects():
            if issubclass(type(one), _FILES):
                with contextlib.suppress(Exception):
                    one.flush()
        _report(has_stopped=True)
        folder = os.environ.get(ledger.FOLDER)
        while folder and os.path.exists(os.path.join(folder, _WAIT_MARK)):
            with contextlib.suppress(Exception):  # The program's signal handlers still run.
                time.sleep(0.1)
    finally:
        os._exit(0)
