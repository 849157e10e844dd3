"""Waits for a program so that neither it nor its caller can well tell that there is a process between them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import queue
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_RELAYED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_PR_SET_PDEATHSIG = 1
_SECONDS_FOR_WITNESS, _SECONDS_BETWEEN_LOOKS = 0.25, 0.05


class Supervisor:
    """From its making on, signals are held for the program, so none interrupts the work that follows it."""

    def __init__(self) -> None:
        self.starter = ThreadPoolExecutor(1)
        """The thread that starts the program, which inherits any filter of system calls that is put on it."""
        self.last_signal = 0
        self._received: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._witness = _start_witness() if os.name == "posix" else None
        for name in _RELAYED if os.name == "posix" else _RELAYED[:1]:
            if signal.getsignal(signal.Signals[name]) is not signal.SIG_IGN:
                signal.signal(signal.Signals[name], lambda number, _: self._received.put(number))

    @property
    def own_processes(self) -> list[int]:
        return [os.getpid(), *([self._witness.pid] if self._witness else [])]

    def start(self, command: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
        prepare = _dying_with_parent()
        return self.starter.submit(
            lambda: subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare)
        ).result()

    def relay_until(self, program: subprocess.Popen[bytes], is_over: Callable[[], bool]) -> None:
        while not is_over():
            try:
                self.last_signal = number = self._received.get(timeout=_SECONDS_BETWEEN_LOOKS)
            except queue.Empty:
                continue
            if self._witness is None:
                continue  # On Windows the program gets Ctrl+C too, and decides.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._witness.wait(_SECONDS_FOR_WITNESS)
            if self._witness.returncode != -number:
                program.send_signal(number)
            if self._witness.returncode is not None:
                self._witness = _start_witness()

    def close(self) -> None:
        if self._witness is not None:
            self._witness.communicate()


def end_like(status: int) -> int:
    """Dies by the signal that killed the program, or else gives its status back."""
    if status < 0:
        sys.stderr.flush()
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status


def _start_witness() -> subprocess.Popen[bytes]:
    """A signal that kills this idle process went to the whole group, as Ctrl-C does, so the program has it too."""
    return subprocess.Popen(
        ["cat"], stdin=subprocess.PIPE, env={"PATH": os.pathsep.join([*os.get_exec_path(), os.defpath])}
    )


def _dying_with_parent() -> Callable[[], object] | None:
    """SIGKILL cannot be relayed."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
