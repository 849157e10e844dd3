"""The folder that holds an audit's originals, what its program wrote, and the log from which both are put right."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import IO, Any

ORIGINALS, WRITTEN = "originals", "written"
DAYS_KEPT = 7
_OPEN_LOG, _CLOSED_LOG = "changes.jsonl", "undone.jsonl"
_LONGEST_NAME = 50
_SECONDS_OF_SILENCE = 60

Stamp = list[int]
"""A file's inode, size and time of change. It is empty where there is no file."""


class Was(StrEnum):
    NOTHING = "nothing"
    FILE = "file"
    FOLDER = "folder"
    MOVED_FOLDER = "moved folder"


@dataclass(slots=True)
class Change:
    """What was at a path before the program first touched it."""

    number: int
    time: float
    path: str
    was: Was
    kept: str = ""
    """Where the original of a file is, or where a folder was moved to."""
    mode: int = 0
    inode: int = 0
    """Of a file that is changed in place, because its original is only a copy."""
    left: Stamp | None = None
    """What the program left there, once it had finished writing. Anything else is another job's."""
    is_undone: bool = False


def lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def stamp_of(path: str) -> Stamp:
    status = lstat(path)
    return [] if status is None else [status.st_ino, status.st_size, status.st_mtime_ns]


def name_in_vault(part: str, number: int, path: str) -> Path:
    """With another suffix, a job that searches all folders for checkpoints does not take it for one."""
    return Path(part, f"{number}-{os.path.basename(path)[-_LONGEST_NAME:]}.kept")


def vaults_folder() -> Path:
    """It is not in the cache, which is safe to delete, nor in the project, where a job looks for checkpoints."""
    home = os.path.expanduser("~")
    state = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA")
    if not state and not os.access(home, os.W_OK):  # As in a container that is run under a bare user id.
        return Path(tempfile.gettempdir(), f"leaflint-audits-{os.getuid()}").resolve()
    return Path(state or os.path.join(home, ".local", "state"), "leaflint", "audits").resolve()


class Log:
    """A file of JSON lines. Each is a new change, some fields of an earlier one, or an annex."""

    def __init__(self, path: Path) -> None:
        self.changes: list[Change] = []
        self.annexes: list[Path] = []
        """The vault's folders on other file systems, since neither a link nor a rename can cross to one."""
        for line in path.read_text(encoding="utf-8").split("\n")[:-1]:
            with contextlib.suppress(ValueError):  # A full disk can cut a line short.
                self._take(json.loads(line))

    def _take(self, fields: dict[str, Any]) -> None:
        if "annex" in fields:
            self.annexes.append(Path(fields["annex"]))
        elif "path" in fields:
            self.changes.append(Change(**fields))
        else:
            for name, value in fields.items():
                setattr(self.changes[fields["number"]], name, value)


class Vault(Log):
    """It is locked for as long as it is open, so one that can be opened has lost its owner."""

    def __init__(self, folder: Path) -> None:
        """Raises `OSError` if another process has it."""
        self.folder = folder
        self.last_alive = (folder / _OPEN_LOG).stat().st_mtime
        self._file = (folder / _OPEN_LOG).open("r+b", buffering=0)
        try:
            _lock(self._file)
            super().__init__(folder / _OPEN_LOG)
        except OSError:
            self._file.close()
            raise
        self._file.seek(0, os.SEEK_END)

    @classmethod
    def create(cls) -> Vault:
        root = vaults_folder()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_own(root):
            raise PermissionError(errno.EPERM, "it belongs to another user", str(root))
        folder = Path(tempfile.mkdtemp(f"@{platform.node()}", time.strftime("%Y%m%d-%H%M%S-"), root))
        (folder / _OPEN_LOG).touch()
        return cls(folder)

    @classmethod
    def abandoned(cls) -> Iterator[Vault]:
        """Those of this machine, the newest first. Another machine's paths may mean other files here."""
        root = vaults_folder()
        for log in sorted(root.glob(f"*/{_OPEN_LOG}"), reverse=True) if _is_own(root) else ():
            with contextlib.suppress(OSError):
                # An empty log may be one that its owner is about to lock.
                if log.parent.name.endswith(f"@{platform.node()}") and log.stat().st_size:
                    yield cls(log.parent)

    def others(self) -> list[Log]:
        """The logs of the audits that are under way beside this one."""
        logs = []
        for path in self.folder.parent.glob(f"*/{_OPEN_LOG}"):
            with contextlib.suppress(OSError):
                if path.parent != self.folder and time.time() - path.stat().st_mtime < _SECONDS_OF_SILENCE:
                    logs.append(Log(path))
        return logs

    def add(self, path: str, was: Was, **details: Any) -> Change:
        self._write({"number": len(self.changes), "time": time.time(), "path": path, "was": was, **details})
        return self.changes[-1]

    def amend(self, change: Change, **fields: Any) -> None:
        self._write({"number": change.number, **fields})

    def _write(self, fields: dict[str, Any]) -> None:
        line = f"\n{json.dumps(fields)}\n".encode()
        if self._file.write(line) < len(line):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._take(fields)

    def show_life(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.folder / _OPEN_LOG)

    @property
    def folders(self) -> list[Path]:
        return [self.folder, *self.annexes]

    def take_in(self, path: str, name: Path, operation: Callable[[str, Path], object]) -> Path:
        """Links or renames a file to a name in the vault, on the file's own file system."""
        for folder in self._folders_for(path):
            try:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                operation(path, folder / name)
                return folder / name
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV), path)

    def _folders_for(self, path: str) -> Iterator[Path]:
        """A new annex goes as far up as it can, where the program is least likely to come across it."""
        device = os.stat(os.path.dirname(path)).st_dev
        yield from (folder for folder in self.folders if folder.exists() and folder.stat().st_dev == device)
        for parent in reversed(Path(path).parents):
            annex = parent / f".leaflint-{self.folder.name}"
            if annex not in self.annexes and parent.stat().st_dev == device and os.access(parent, os.W_OK):
                self._write({"annex": str(annex)})
                annex.mkdir(mode=0o700)
                yield annex

    def close(self) -> None:
        """Nothing that is still in it will be put back by leaflint."""
        if sys.platform == "win32":
            self._file.close()  # An open file cannot be renamed there.
        (self.folder / _OPEN_LOG).rename(self.folder / _CLOSED_LOG)
        self._file.close()
        for folder in self.folders:
            _remove_empty_folders(folder)
        if not any((folder / part).exists() for folder in self.folders for part in (ORIGINALS, WRITTEN)):
            shutil.rmtree(self.folder, ignore_errors=True)


def remove_old_vaults() -> None:
    """One that still holds an original stays for ever."""
    root = vaults_folder()
    for log in root.glob(f"*/{_CLOSED_LOG}") if _is_own(root) else ():
        with contextlib.suppress(OSError):
            if time.time() - log.stat().st_mtime > DAYS_KEPT * 24 * 3600:
                folders = [*Log(log).annexes, log.parent]
                if not any((folder / ORIGINALS).exists() for folder in folders):
                    for folder in folders:
                        shutil.rmtree(folder, ignore_errors=True)


def _remove_empty_folders(top: Path) -> None:
    for folder, _, _ in os.walk(top, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def _is_own(folder: Path) -> bool:
    status = lstat(str(folder))
    return status is not None and (sys.platform == "win32" or status.st_uid == os.getuid())


def _lock(file: IO[bytes]) -> None:
    if sys.platform == "win32":
        import msvcrt

        file.seek(2**30)  # A lock there keeps others from reading the bytes that it covers.
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
