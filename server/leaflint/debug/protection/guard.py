"""Keeps what a change to a file would destroy, just before the program makes it.

An original is kept by a hard link, which costs neither time nor space. Before it is written to, a new file takes its
place. So its own bytes never change, under any of its names, and a job that has it open is not disturbed.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import signal
import stat
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from leaflint.debug.protection import exempt
from leaflint.debug.protection.vault import ORIGINALS, Change, Stamp, Vault, Was, lstat, name_in_vault, stamp_of

_SECONDS_TO_SETTLE = 0.5
_DESCRIPTOR = re.compile(r"/proc/\d+/fd/\d+")


class _Request(NamedTuple):
    time: float
    stamp: Stamp
    """Of the file before the program's call was let through."""


class Guard:
    """An `OSError` from one of its methods means that the program's call must fail, since something would be lost."""

    def __init__(self, vault: Vault, own_folder: str) -> None:
        self.refusals: dict[str, str] = {}
        self._vault, self._own_folder = vault, os.path.realpath(own_folder)
        self._caches, self._cached = exempt.cache_folders(), set[str]()
        self._latest: dict[str, Change] = {}
        self._unsettled: dict[str, _Request] = {}
        self._linked: set[tuple[int, int]] = set()
        self._outputs: set[tuple[int, int]] = set()
        for descriptor in (1, 2):
            with contextlib.suppress(OSError):
                self._outputs.add(_identity(os.fstat(descriptor)))
        self._lock, self._is_closed = threading.Lock(), False

    def before(self, action: str, paths: list[str], flags: int = 0) -> None:
        """The paths are absolute, and the flags are those of `open`."""
        follows = action in ("open", "touch")
        path, *others = (os.path.realpath(one) if follows else _without_following(one) for one in paths)
        with self._lock, self._noting_refusal(path):
            if self._is_closed:
                raise PermissionError(errno.EPERM, "the audit is over")
            status = lstat(path)
            if action == "open":
                self._before_open(path, status, flags)
                self._refuse_original(paths[0])
            elif action == "make" and status is None:
                self._note(path, afresh=True)
            elif action == "remove" and status is not None:
                self._note(path, afresh=stat.S_ISDIR(status.st_mode))
            elif action == "touch" and path in self._latest:
                self._note(path)
            elif action == "rename" and status is not None and stat.S_ISDIR(status.st_mode):
                self._before_folder_moves(path, others[0])
            elif action in ("rename", "link"):
                if status is not None:
                    self._note(path)
                self._note(others[0])

    @contextlib.contextmanager
    def _noting_refusal(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.refusals[path] = error.strerror or str(error)
            raise

    def _before_open(self, path: str, status: os.stat_result | None, flags: int) -> None:
        if status is None:
            if flags & os.O_CREAT:
                self._note(path)
            return
        would_fail = (flags & os.O_CREAT and flags & os.O_EXCL) or not os.access(path, os.W_OK)
        if would_fail or not stat.S_ISREG(status.st_mode):
            return
        self._note(path)
        if _identity(status) in self._linked:
            self._replace_with_copy(path, is_emptied=bool(flags & os.O_TRUNC))
            self._await_change(path)

    def _refuse_original(self, path: str) -> None:
        """A path such as `/dev/fd/3` leads to a file whatever has taken its name."""
        if _DESCRIPTOR.fullmatch(path) and _identity(os.stat(path)) in self._linked:
            raise PermissionError(errno.EPERM, "it was opened again through a descriptor")

    def _replace_with_copy(self, path: str, *, is_emptied: bool) -> None:
        copy = self._vault.take_in(path, Path("copy"), os.link)  # This finds a place from which a rename works.
        copy.unlink()
        try:
            if is_emptied:
                copy.touch()
                shutil.copymode(path, copy)
            else:
                _copy(path, copy)
            os.replace(copy, path)
        finally:
            copy.unlink(missing_ok=True)

    def _before_folder_moves(self, source: str, target: str) -> None:
        if any(exempt.is_within(str(folder), source) for folder in self._vault.folders):
            raise PermissionError(errno.EPERM, "it holds the originals that leaflint is keeping")
        if self._is_exempt(source, lstat(source)) and self._is_exempt(target, lstat(target)):
            self._cached |= {target + one[len(source) :] for one in self._cached if exempt.is_within(one, source)}
            return
        # Undoing a move that failed would take away what has always been at the target.
        is_taken = os.path.lexists(target) and (os.path.islink(target) or not _is_empty_folder(target))
        if is_taken or exempt.is_within(target, source):
            return
        self._note(target, afresh=True)
        self._vault.add(source, Was.MOVED_FOLDER, kept=target)
        for path in [one for one in self._latest if exempt.is_within(one, source) or exempt.is_within(one, target)]:
            del self._latest[path]
            self._unsettled.pop(path, None)

    def _note(self, path: str, *, afresh: bool = False) -> None:
        """Only the first change at a path needs a record, unless a folder comes or goes there."""
        if any(exempt.is_within(path, str(folder)) for folder in self._vault.folders):
            raise PermissionError(errno.EPERM, "leaflint is keeping originals there")
        change, status = self._latest.get(path), lstat(path)
        if change is None and self._is_exempt(path, status):
            return
        is_anothers = change is not None and change.left not in (None, stamp_of(path))
        if change is not None and change.left is not None and not is_anothers:
            self._vault.amend(change, left=None)
        if change is None or is_anothers or afresh:
            self._latest[path] = self._keep(path, status)
        self._await_change(path)

    def _await_change(self, path: str) -> None:
        if path in self._latest:
            self._unsettled[path] = _Request(time.monotonic(), stamp_of(path))

    def _is_exempt(self, path: str, status: os.stat_result | None) -> bool:
        if exempt.is_device(path) or exempt.is_within(path, self._own_folder):
            return True
        if status is None:
            if is_cached := exempt.is_cached(path, self._caches):
                self._cached.add(path)
            return is_cached
        is_plain = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) or stat.S_ISDIR(status.st_mode)
        is_shared = _identity(status) in self._outputs or exempt.is_scratch(path)
        return not is_plain or is_shared or path in self._cached or path.endswith(".pyc")

    def _keep(self, path: str, status: os.stat_result | None) -> Change:
        if status is None:
            return self._vault.add(path, Was.NOTHING)
        if stat.S_ISDIR(status.st_mode):
            return self._vault.add(path, Was.FOLDER, mode=stat.S_IMODE(status.st_mode))
        name = name_in_vault(ORIGINALS, len(self._vault.changes), path)
        # An empty file is often a lock that other jobs share, so it has to stay the same file.
        if status.st_size and os.access(os.path.dirname(path), os.W_OK):
            with contextlib.suppress(OSError):  # Not every file system has hard links.
                kept = self._vault.take_in(path, name, _link)
                change = self._vault.add(path, Was.FILE, kept=str(kept))
                self._linked.add(_identity(status))
                return change
        kept = self._vault.folder / name
        kept.parent.mkdir(exist_ok=True)
        kept.unlink(missing_ok=True)
        try:
            _copy(path, kept)
            return self._vault.add(path, Was.FILE, kept=str(kept), inode=status.st_ino)
        except OSError:
            kept.unlink(missing_ok=True)
            raise

    def settle(self) -> None:
        """Notes the files that the program has finished with, so that a later change is known to be another job's."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            for path, request in list(self._unsettled.items()):
                if time.monotonic() - request.time < _SECONDS_TO_SETTLE or stamp_of(path) == request.stamp:
                    continue
                if not _may_still_be_written(path):
                    del self._unsettled[path]
                    with contextlib.suppress(OSError):
                        self._vault.amend(self._latest[path], left=stamp_of(path))
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True


def _without_following(path: str) -> str:
    """A link at the end of a path is itself what gets renamed or removed."""
    folder, name = os.path.split(path.rstrip(os.sep) or path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _link(path: str, link: Path) -> None:
    os.link(path, link, follow_symlinks=not os.path.islink(path))


def _copy(path: str, copy: Path) -> None:
    """Filling the disk on the way to failing would harm other jobs."""
    if os.lstat(path).st_size > shutil.disk_usage(copy.parent).free:
        raise OSError(errno.ENOSPC, "there is no room for the copy that a change in place needs")
    shutil.copy2(path, copy, follow_symlinks=False)


def _is_empty_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.listdir(path)


def _may_still_be_written(path: str) -> bool:
    """Linux grants a read lease only while no process can write to the file, by a descriptor or a mapping."""
    if sys.platform != "linux":
        return True
    import fcntl

    if os.path.islink(path) or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The usual signal for a broken lease would kill us.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            return os.fstat(file.fileno()).st_nlink > 1  # The program could come back to it under another name.
    except OSError:
        return True
