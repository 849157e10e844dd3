"""On Linux, the kernel holds each call that would change a file until the guard has seen it.

This is seccomp's user notification. It needs no privilege and no compiler, and holds for native code and for every
descendant. If leaflint dies, such calls fail, so the program cannot go on unguarded.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import platform
import queue
import re
import struct
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from leaflint.debug.protection.guard import Guard


class _Call(NamedTuple):
    numbers: tuple[int | None, int | None]
    """On x86-64 and on 64-bit Arm."""
    action: str
    arguments: str
    """A letter for each: a `d`irectory, a `p`ath, open's `f`lags, a pointer to `F`lags, `r`ename's flags, or `-`."""
    flags: int = 0


_CALLS = {
    "open": _Call((2, None), "open", "pf"),
    "openat": _Call((257, 56), "open", "dpf"),
    "openat2": _Call((437, 437), "open", "dpF"),
    "creat": _Call((85, None), "open", "p", os.O_CREAT | os.O_TRUNC),
    "truncate": _Call((76, 45), "open", "p"),
    "unlink": _Call((87, None), "remove", "p"),
    "unlinkat": _Call((263, 35), "remove", "dp"),
    "rmdir": _Call((84, None), "remove", "p"),
    "rename": _Call((82, None), "rename", "pp"),
    "renameat": _Call((264, 38), "rename", "dpdp"),
    "renameat2": _Call((316, 276), "rename", "dpdpr"),
    "link": _Call((86, None), "link", "pp"),
    "linkat": _Call((265, 37), "link", "dpdp"),
    "mkdir": _Call((83, None), "make", "p"),
    "mkdirat": _Call((258, 34), "make", "dp"),
    "symlink": _Call((88, None), "make", "-p"),
    "symlinkat": _Call((266, 36), "make", "-dp"),
    "utime": _Call((132, None), "touch", "p"),
    "utimes": _Call((235, None), "touch", "p"),
    "utimensat": _Call((280, 88), "touch", "dp"),
}


class _Machine(NamedTuple):
    column: int
    architecture: int
    seccomp: int


MACHINES = {"x86_64": _Machine(0, 0xC000003E, 317), "aarch64": _Machine(1, 0xC00000B7, 277)}

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _PR_SET_NO_NEW_PRIVS = 1, 38
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 4, 8, 32
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTICE, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_AT_FDCWD, _RENAME_EXCHANGE, _LONGEST_PATH = -100, 2, 4096
_OWN_PROCESS = re.compile(r"^/proc/(self|thread-self)(?=/)|^/dev(?=/fd/)")


def hold_this_thread(guard: Guard) -> bool:
    """Filters the calling thread and the processes that it starts, if this system can."""
    machine = MACHINES.get(platform.machine())
    if sys.platform != "linux" or machine is None or _kernel() < (5, 5) or not _may_read_children():
        return False
    calls = {number: call for call in _CALLS.values() if (number := call.numbers[machine.column]) is not None}
    listeners: queue.SimpleQueue[int] = queue.SimpleQueue()
    notices: queue.SimpleQueue[tuple[int, bytes]] = queue.SimpleQueue()
    # They are started first, since a thread inherits the filter and these would wait for themselves.
    threading.Thread(target=_receive, args=(listeners, notices), daemon=True).start()
    threading.Thread(target=_answer, args=(notices, calls, guard), daemon=True).start()
    listener = _install(machine, _filter(machine, calls))
    listeners.put(listener)
    return listener >= 0


def _kernel() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", platform.release())[:2]))


def _may_read_children() -> bool:
    rule = Path("/proc/sys/kernel/yama/ptrace_scope")
    return os.path.exists("/proc/self/mem") and (not rule.exists() or int(rule.read_text()) < 2)


def _filter(machine: _Machine, calls: dict[int, _Call]) -> bytes:
    """A BPF program. An `open` for reading does not leave the kernel."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    program = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, machine.architecture), allow]
    program.append((_LOAD, 0, 0, _NUMBER_AT))
    for number, call in calls.items():
        body = [notify]
        if "f" in call.arguments:
            flags_at = _ARGUMENTS_AT + 8 * call.arguments.index("f")
            body = [(_LOAD, 0, 0, flags_at), (_IF_ANY_BIT, 0, 1, _WRITING), notify, allow]
        program += [(_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*program, allow])


def _install(machine: _Machine, instructions: bytes) -> int:
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong
    buffer = ctypes.create_string_buffer(instructions, len(instructions))
    program = struct.pack("HP", len(instructions) // 8, ctypes.addressof(buffer))
    flags = _SPEC_ALLOW | _NEW_LISTENER | (_WAIT_KILLABLE_RECV if _kernel() >= (5, 19) else 0)
    arguments = (word(machine.seccomp), word(_SET_FILTER), word(flags), program)
    listener: int = libc.syscall(*arguments)
    if listener < 0 and ctypes.get_errno() == errno.EACCES:  # Without privileges, a filter must rule out gaining any.
        libc.prctl(_PR_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0))
        listener = libc.syscall(*arguments)
    return listener


def _receive(listeners: queue.SimpleQueue[int], notices: queue.SimpleQueue[tuple[int, bytes]]) -> None:
    """It does nothing else, because a signal can interrupt the program's call until the call has been received."""
    import fcntl

    listener = listeners.get()
    while listener >= 0:
        with contextlib.suppress(FileNotFoundError, InterruptedError):  # The caller has gone.
            notices.put((listener, fcntl.ioctl(listener, _RECEIVE, bytes(_NOTICE.size))))


def _answer(notices: queue.SimpleQueue[tuple[int, bytes]], calls: dict[int, _Call], guard: Guard) -> None:
    import fcntl

    while True:
        listener, notice = notices.get()
        identity, thread, _, number, _, _, *arguments = _NOTICE.unpack(notice)
        answer = _ANSWER.pack(identity, 0, 0, _CONTINUE)
        try:
            _show(guard, calls[number], thread, arguments)
        except Exception as error:  # Whatever went wrong, the program must get an answer.
            answer = _ANSWER.pack(identity, 0, -(getattr(error, "errno", None) or errno.EIO), 0)
        with contextlib.suppress(OSError):
            fcntl.ioctl(listener, _SEND, answer)


def _show(guard: Guard, call: _Call, thread: int, arguments: list[int]) -> None:
    paths, flags, directory = [], call.flags, _AT_FDCWD
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        for letter, value in zip(call.arguments, arguments, strict=False):
            if letter == "d":
                directory = ctypes.c_int(value).value
            elif letter == "p":
                text = os.pread(memory.fileno(), _LONGEST_PATH, value).partition(b"\0")[0] if value else b""
                paths.append(_absolute(os.fsdecode(text), thread, directory))
            elif letter == "f":
                flags = value
            elif letter == "F":
                flags = int.from_bytes(os.pread(memory.fileno(), 8, value), sys.byteorder)
            elif letter == "r" and value & _RENAME_EXCHANGE:
                raise OSError(errno.EINVAL, "as on a file system that cannot exchange two names")
    is_reading = "F" in call.arguments and not flags & _WRITING
    if not is_reading and not paths[0].startswith("/dev/std"):
        guard.before(call.action, paths, flags)


def _absolute(path: str, thread: int, directory: int) -> str:
    """In leaflint's own terms. The links in `/proc` lead to the thread's working folder and open files."""
    if os.path.isabs(path):
        return _OWN_PROCESS.sub(f"/proc/{thread}", path)
    base = f"/proc/{thread}/cwd" if directory == _AT_FDCWD else f"/proc/{thread}/fd/{directory}"
    return os.path.join(base, path) if path else base
