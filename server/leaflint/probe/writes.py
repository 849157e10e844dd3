"""Announces each change to a file to `leaflint run --steps` before it is made, where the kernel cannot.

Python's audit events cover the standard library. The native writers of checkpoints are wrapped one by one.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable
from multiprocessing.connection import Client
from typing import Any

from .imports import after_import

ADDRESS = "LEAFLINT_GUARD"

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_ANEW, _IN_PLACE = os.O_CREAT | os.O_TRUNC, os.O_CREAT | os.O_RDWR
_F_GETPATH = 50
# For each event: the action, and which arguments are a path and the descriptor of its folder.
_EVENTS: dict[str, tuple[str, list[tuple[int, int | None]]]] = {
    "os.remove": ("remove", [(0, 1)]),
    "os.rmdir": ("remove", [(0, 1)]),
    "os.mkdir": ("make", [(0, 2)]),
    "os.symlink": ("make", [(1, 2)]),
    "os.rename": ("rename", [(0, 2), (1, 3)]),
    "os.link": ("link", [(0, 2), (1, 3)]),
    "os.truncate": ("open", [(0, None)]),
    "_winapi.CopyFile2": ("open", [(1, None)]),
}
_address = ""


def install() -> None:
    global _address
    _address = os.environ[ADDRESS]
    sys.addaudithook(_hear)
    after_import("torch.serialization", lambda torch: _wrap(torch._open_zipfile_writer_file, "__init__", 1, "name"))
    after_import("torch.jit._script", lambda jit: _wrap(jit.RecursiveScriptModule, "save", 1, "f"))
    after_import("safetensors", lambda safetensors: _wrap(safetensors, "serialize_file", 1, "filename"))
    after_import("h5py._hl.files", lambda files: _wrap(files, "make_fid", 0, "name", _flags_of_h5py))


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        if arguments[2] & _WRITING:
            _announce("open", [(arguments[0], None)], arguments[2])
    elif event == "sqlite3.connect":
        name = os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0]
        if name not in ("", ":memory:"):
            _announce("open", [(name, None)], _IN_PLACE)
    elif event in _EVENTS:
        action, places = _EVENTS[event]
        _announce(action, [(arguments[path], folder and arguments[folder]) for path, folder in places])


def _flags_of_h5py(arguments: tuple[Any, ...]) -> int:
    return {"r": 0, "w": _ANEW}.get(arguments[1], _IN_PLACE)


def _wrap(owner: Any, name: str, index: int, keyword: str, flags_of: Callable[[Any], int] = lambda _: _ANEW) -> None:
    writer = getattr(owner, name)

    @functools.wraps(writer)
    def announcing(*args: Any, **kwargs: Any) -> Any:
        if flags := flags_of(args):
            _announce("open", [(args[index] if len(args) > index else kwargs.get(keyword), None)], flags)
        return writer(*args, **kwargs)

    setattr(owner, name, announcing)


def _announce(action: str, places: list[tuple[Any, int | None]], flags: int = 0) -> None:
    """It raises, and so prevents the change, if leaflint refuses or has gone."""
    if not all(isinstance(path, (str, bytes, os.PathLike)) for path, _ in places):
        return  # It is a file that is open already.
    paths = [_absolute(os.fsdecode(path), folder) for path, folder in places]
    if paths[0].startswith(("/dev/std", "/dev/fd/", "/proc/", "\\\\.\\")):
        return
    refusal = b"1"
    with contextlib.suppress(EOFError), Client(_address) as guard:
        guard.send_bytes(json.dumps([action, paths, flags]).encode())
        refusal = guard.recv_bytes()
    if int(refusal):
        raise OSError(int(refusal), os.strerror(int(refusal)), paths[0])


def _absolute(path: str, folder: int | None) -> str:
    if os.path.isabs(path):
        return path
    if folder is None or folder < 0:
        return os.path.join(os.getcwd(), path)
    if sys.platform == "darwin":
        import fcntl

        return os.path.join(os.fsdecode(fcntl.fcntl(folder, _F_GETPATH, bytes(1024)).partition(b"\0")[0]), path)
    return os.path.join(os.readlink(f"/proc/self/fd/{folder}"), path)
