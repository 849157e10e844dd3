"""A folder of values, one to a file, so that processes need no lock. What is missing or damaged reads as None."""

from __future__ import annotations

import io
import os
import pickle
import time
import zlib
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any, Final

from leaflint.project.types.store import cache_folder

_DAY: Final = 24 * 60 * 60
_LIFETIME: Final = 30 * _DAY
_SWEPT: Final = "swept"
_SUFFIX: Final = ".leaflint"
_PLAIN_DATA: Final = {
    "pathlib": {"PosixPath", "WindowsPath"},
    "pathlib._local": {"PosixPath", "WindowsPath"},
    "leaflint.cli.outcome": {"Outcome"},
    "leaflint.explore.sites": {"Reach", "Reason", "Status", "TrainingSite"},
    "leaflint.interpreter.state.grounds": {"Ground"},
    "leaflint.rules.finding": {"Finding", "Fix", "Safety", "Severity"},
    "leaflint.source.span": {"Edit", "Label", "Span"},
}


def results_folder() -> Path:
    return cache_folder() / "results"


class _Reader(pickle.Unpickler):
    """It builds nothing but plain data, so a file in the cache cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if name not in _PLAIN_DATA.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} is not kept")
        return super().find_class(module, name)


class _Writer(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Some Pythons write a member as a call of `getattr`, which the reader must refuse."""
        return (type(value), (value.value,)) if isinstance(value, Enum) else NotImplemented


class Store:
    def __init__(self) -> None:
        self._folder = results_folder()
        self._is_prepared = False

    def has(self, name: str) -> bool:
        return os.path.exists(self._path(name))

    def read(self, name: str) -> Any:
        try:
            with open(self._path(name), "rb") as stream:
                # zlib's checksum tells a damaged file, and the name one that was copied over another.
                own_name, value = _Reader(io.BytesIO(zlib.decompress(stream.read()))).load()
        except Exception:
            return None
        return value if own_name == name else None

    def write(self, name: str, value: object) -> None:
        """A full or read-only disk only costs time."""
        _Writer(pickled := io.BytesIO()).dump((name, value))
        data = zlib.compress(pickled.getvalue(), level=1)
        draft = self._path(f"{name}.{os.urandom(8).hex()}")
        with suppress(OSError):
            self._prepare()
            # It holds the user's code, so no other user may read it.
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
                stream.write(data)
            os.replace(draft, self._path(name))

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name + _SUFFIX)

    def _prepare(self) -> None:
        """Makes the folder, and once a day deletes what is old."""
        if self._is_prepared:
            return
        self._is_prepared = True
        self._folder.mkdir(parents=True, exist_ok=True)
        mark, now = self._folder / _SWEPT, time.time()
        if mark.exists() and now - mark.stat().st_mtime < _DAY:
            return
        mark.touch()
        (self._folder / ".gitignore").write_text("*\n")
        for path in self._folder.glob(f"*{_SUFFIX}"):
            with suppress(OSError):
                if now - path.stat().st_mtime > _LIFETIME:
                    path.unlink()
