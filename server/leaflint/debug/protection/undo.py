"""Works back through a vault's log. It deletes nothing that the program wrote: that is moved into the vault."""

from __future__ import annotations

import contextlib
import errno
import filecmp
import os
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from leaflint.debug.protection import exempt
from leaflint.debug.protection.vault import WRITTEN, Change, Vault, Was, lstat, name_in_vault, stamp_of

_SECONDS_OF_DOUBT = 2
_SECONDS_FOR_OTHER_AUDITS = 30
# No job resumes from a notebook, and an executed one is how its runner shows what happened.
_STAYS = ".ipynb"


@dataclass
class Undone:
    protected: list[str] = field(default_factory=list)
    """What the program changed, renamed or removed, and is now as it was."""
    created: list[str] = field(default_factory=list)
    kept_in: list[str] = field(default_factory=list)
    """The folders that hold what the program wrote."""
    problems: list[str] = field(default_factory=list)


def undo(vault: Vault, *, is_late: bool = False) -> Undone:
    """It is late if the audit was killed some time ago. What has been written since then is another job's."""
    undone = _Undoing(vault, vault.last_alive + _SECONDS_OF_DOUBT if is_late else float("inf")).run()
    vault.close()
    undone.kept_in = [str(folder / WRITTEN) for folder in vault.folders if (folder / WRITTEN).exists()]
    return undone


class _Undoing:
    def __init__(self, vault: Vault, ended: float) -> None:
        self._vault, self._ended = vault, ended
        self._moves = [change for change in vault.changes if change.was == Was.MOVED_FOLDER]
        self._shared = {change.path for log in vault.others() for change in log.changes}
        self._deadline = time.monotonic() + _SECONDS_FOR_OTHER_AUDITS
        self._anothers: set[str] = set()
        self._restored: set[str] = set()
        self._written: set[str] = set()
        self._staying: set[str] = set()
        self._problems: list[str] = []

    def run(self) -> Undone:
        for change in reversed(self._vault.changes):
            if change.is_undone:
                continue
            try:
                self._undo(change)
            except OSError as error:
                original = f"; its original is {change.kept}" if change.kept else ""
                self._problems.append(f"{change.path} could not be put back: {error.strerror}{original}")
            with contextlib.suppress(OSError):
                self._vault.amend(change, is_undone=True)
        created = {path for path in self._written if not os.path.lexists(path)} | self._staying
        return Undone(sorted(filter(os.path.lexists, self._restored)), sorted(created), problems=self._problems)

    def _undo(self, change: Change) -> None:
        is_shared = self._wait_for_other_audits(change)
        if change.was == Was.MOVED_FOLDER:
            self._move_back(change)
        elif not is_shared and self._is_anothers(change):
            self._leave(change)
        elif change.was == Was.FILE:
            self._restore_file(change)
        elif change.was == Was.FOLDER:
            self._restore_folder(change)
        elif change.path.endswith(_STAYS) and os.path.isfile(change.path) and self._is_first(change):
            self._staying.add(change.path)
        else:
            self._clear(change)

    def _wait_for_other_audits(self, change: Change) -> bool:
        """One that came to a path later holds this one's file as its original, so it has to go first."""
        has_waited = False
        while change.path in self._shared and time.monotonic() < self._deadline:
            theirs = [one for log in self._vault.others() for one in log.changes if one.path == change.path]
            if not any(one.time > change.time and not one.is_undone for one in theirs):
                return has_waited
            has_waited = True
            self._vault.show_life()
            time.sleep(0.1)
        return False

    def _is_first(self, change: Change) -> bool:
        return not self._moves and all(one.path != change.path for one in self._vault.changes[: change.number])

    def _is_anothers(self, change: Change) -> bool:
        status = lstat(change.path)
        if status is None or _is_folder(change.path):
            return False
        if change.path in self._anothers:
            return True
        return status.st_mtime > self._ended if change.left is None else change.left != stamp_of(change.path)

    def _leave(self, change: Change) -> None:
        self._anothers.add(change.path)
        if change.was == Was.FILE:
            self._problems.append(
                f"{change.path} was written by another job after the program, and is left so; "
                f"its original is {change.kept}"
            )

    def _restore_file(self, change: Change) -> None:
        path, kept = change.path, change.kept
        now, original = lstat(path), lstat(kept)
        if original is None:
            raise FileNotFoundError(errno.ENOENT, "its original has been removed from the vault")
        if now is not None and os.path.samestat(now, original):
            os.unlink(kept)
            return
        is_same = now is not None and (now.st_size, now.st_mtime_ns) == (original.st_size, original.st_mtime_ns)
        is_in_place = now is not None and now.st_ino == change.inode and not any(map(os.path.islink, (path, kept)))
        if is_in_place and os.path.isfile(path):
            is_same = filecmp.cmp(path, kept, shallow=False)
            if not is_same:
                shutil.copyfile(kept, path)
            with contextlib.suppress(PermissionError):  # Only its owner may set a file's time.
                shutil.copystat(kept, path)
            os.unlink(kept)
        else:
            if not is_same or os.path.islink(path):
                self._clear(change)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            _move(kept, path)
        if not is_same:
            self._restored.add(self._first_name(change))

    def _restore_folder(self, change: Change) -> None:
        if not _is_folder(change.path):
            self._clear(change)
            os.makedirs(change.path)
            os.chmod(change.path, change.mode)

    def _move_back(self, change: Change) -> None:
        if _is_folder(change.kept):
            _merge(change.kept, change.path)
            self._restored.add(self._first_name(change))
        self._anothers = {_renamed(path, change.kept, change.path) for path in self._anothers}

    def _clear(self, change: Change) -> None:
        """A folder stays if another job has put something into it."""
        path = change.path
        if _is_folder(path):
            with contextlib.suppress(OSError):
                os.rmdir(path)
        elif os.path.lexists(path) and exempt.is_scratch(path) and change.was == Was.NOTHING:
            os.unlink(path)
        elif os.path.lexists(path):
            self._set_aside(path, name_in_vault(WRITTEN, change.number, path))
            self._written.add(self._last_name(change))

    def _set_aside(self, path: str, name: Path) -> None:
        try:
            self._vault.take_in(path, name, os.rename)
        except OSError:
            (self._vault.folder / WRITTEN).mkdir(exist_ok=True)
            _move(path, str(self._vault.folder / name))

    def _first_name(self, change: Change) -> str:
        path = change.path
        for move in reversed(self._moves):
            path = _renamed(path, move.kept, move.path) if move.number < change.number else path
        return path

    def _last_name(self, change: Change) -> str:
        path = change.path
        for move in self._moves:
            path = _renamed(path, move.path, move.kept) if move.number > change.number else path
        return path


def _renamed(path: str, folder: str, new_name: str) -> str:
    return new_name + path[len(folder) :] if exempt.is_within(path, folder) else path


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _move(source: str, target: str) -> None:
    if os.path.isdir(target):  # `shutil.move` would put the file into it.
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    shutil.move(source, target)


def _merge(source: str, target: str) -> None:
    """Renames, and replaces nothing: another job may have made the target again."""
    if not os.path.lexists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.rename(source, target)
    elif _is_folder(source) and _is_folder(target):
        for name in os.listdir(source):
            _merge(os.path.join(source, name), os.path.join(target, name))
        os.rmdir(source)
