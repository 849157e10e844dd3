"""Answers kept on disk between runs, for as long as the files that they came from stay the same."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from leaflint.source.storage import write_atomically

# Raise it when the same files would give another answer.
_FORMAT = 1


def cache_folder() -> Path:
    if chosen := os.environ.get("LEAFLINT_CACHE_DIR"):
        return Path(chosen)
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache"), "leaflint")


class AnswerStore:
    """One small file an answer, so that processes need no lock. With no folder, it keeps nothing."""

    def __init__(self, folder: Path | None, import_path: Sequence[Path]) -> None:
        self._folder = folder
        self._import_path = [str(entry) for entry in import_path]

    def read(self, question: str) -> tuple[str, ...] | None:
        if self._folder is None:
            return None
        try:
            entry = json.loads((self._folder / self._name(question)).read_bytes())
            return tuple(map(str, entry["ancestry"])) if entry["stamps"] == _stamps(entry["stamps"]) else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def write(self, question: str, ancestry: Sequence[str], files: Iterable[str]) -> None:
        if self._folder is None:
            return
        # The folders count too: a package installed since may change the answer.
        entry = {"ancestry": ancestry, "stamps": _stamps([*self._import_path, *files])}
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._folder / self._name(question), json.dumps(entry).encode())

    def _name(self, question: str) -> str:
        return hashlib.sha256(json.dumps([_FORMAT, self._import_path, question]).encode()).hexdigest()[:32] + ".json"


def _stamps(paths: Iterable[str]) -> dict[str, list[int]]:
    return {path: _stamp(path) for path in paths}


def _stamp(path: str) -> list[int]:
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_mtime_ns, status.st_size]
