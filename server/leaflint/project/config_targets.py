"""Which YAML files name a class as the one to build, under `_target_` or `target`."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Final

from leaflint.project.discovery import find_files
from leaflint.project.settings import Settings

SUFFIXES: Final = (".yaml", ".yml")
_TARGET: Final = re.compile(rb"""^[ -]*(?:_target_|target): *["']?([\w.]+)""", re.MULTILINE)
_MOST_FILES: Final = 2_000
_MOST_BYTES: Final = 100_000


class TargetIndex:
    """The files are read when the first question comes."""

    def __init__(self, root: Path, settings_for: Callable[[Path], Settings]) -> None:
        self._root, self._settings_for = root, settings_for
        self._files: dict[str, list[tuple[str, Path]]] | None = None

    def forget(self, path: Path) -> None:
        if path.suffix not in (".py", ".ipynb"):
            self._files = None

    def naming(self, name: str) -> list[tuple[str, Path]]:
        """Each dotted target that ends in this name, with the first file that has it."""
        if self._files is None:
            self._files = self._read()
        return self._files.get(name, [])

    def _read(self) -> dict[str, list[tuple[str, Path]]]:
        first: dict[str, Path] = {}
        for path in islice(find_files(self._root, self._settings_for, lambda *_: None, SUFFIXES), _MOST_FILES):
            with suppress(OSError):
                text = path.read_bytes() if path.is_file() and path.stat().st_size <= _MOST_BYTES else b""
                for target in _TARGET.findall(text):
                    first.setdefault(target.decode(), path)
        by_name: dict[str, list[tuple[str, Path]]] = {}
        for target, path in first.items():
            by_name.setdefault(target.rpartition(".")[2], []).append((target, path))
        return by_name
