"""Finds and ends all the processes of a program, whichever group or session they have moved to."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Collection
from pathlib import Path

from leaflint.debug.environment import BOOT
from leaflint.probe import ledger

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_TO_DIE = 30
_ISOLATING = re.compile(rb"-[bBdiOPqsuvx]*[EIS]")


def adopt_orphans() -> None:
    """A process whose parent ends then stays a descendant of this one."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)


def reap_orphans(spared: Collection[int]) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(ChildProcessError):
            while (dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and dead.si_pid not in spared:
                os.waitpid(dead.si_pid, 0)


def descendants(roots: Collection[int]) -> list[int]:
    """The roots that are alive and all below them, each parent before its children."""
    parents = _parents()
    found = dict.fromkeys(root for root in roots if root in parents)
    while children := [child for child, parent in parents.items() if parent in found and child not in found]:
        found |= dict.fromkeys(children)
    return list(found)


def of_run(folder: str) -> list[int]:
    """The processes that have inherited a run's variable. Only Linux tells."""
    mark = os.fsencode(f"{ledger.FOLDER}={folder}")
    return [process for process in _parents() if mark in _read(process, "environ").split(b"\0")]


def has_torch(process: int) -> bool:
    return b"libtorch" in _read(process, "maps")


def loads_probe(process: int) -> bool:
    """Whether a Python has the probe on its path, and no option that makes it pass that over."""
    paths = [entry for entry in _read(process, "environ").split(b"\0") if entry.startswith(b"PYTHONPATH=")]
    options = itertools.takewhile(lambda word: word.startswith(b"-"), _read(process, "cmdline").split(b"\0")[1:])
    return any(os.fsencode(BOOT) in path for path in paths) and not any(map(_ISOLATING.match, options))


def end_all(roots: Collection[int], spared: Collection[int] = ()) -> None:
    """All are frozen before any is killed, so none sees another end, runs a handler, or starts a new one."""
    if sys.platform == "win32":
        for root in set(roots).difference(spared):
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(root)], capture_output=True, check=False)
        return
    frozen: list[int] = []
    while new := [one for one in descendants([*roots, *frozen]) if one not in frozen and one not in spared]:
        _send(new, signal.SIGSTOP)
        frozen += new
    _send(frozen, signal.SIGKILL)
    deadline = time.monotonic() + _SECONDS_TO_DIE
    while descendants(frozen) and time.monotonic() < deadline:  # One may be in the middle of a write.
        time.sleep(0.01)


def _send(processes: list[int], number: int) -> None:
    for process in processes:
        with contextlib.suppress(OSError):
            os.kill(process, number)


def _parents() -> dict[int, int]:
    """Of each living process."""
    if sys.platform == "win32":
        return {}
    if sys.platform == "linux":
        states = {name.encode(): _read(int(name), "stat") for name in os.listdir("/proc") if name.isdecimal()}
        rows = [[process, *state.rpartition(b")")[2].split()[:2]] for process, state in states.items() if state]
    else:
        with subprocess.Popen(["ps", "-A", "-o", "pid=", "-o", "stat=", "-o", "ppid="], stdout=subprocess.PIPE) as ps:
            rows = [row for row in map(bytes.split, ps.communicate()[0].splitlines()) if int(row[0]) != ps.pid]
    return {int(process): int(parent) for process, state, parent in rows if not state.startswith(b"Z")}


def _read(process: int, name: str) -> bytes:
    try:
        return Path(f"/proc/{process}/{name}").read_bytes()
    except OSError:
        return b""
