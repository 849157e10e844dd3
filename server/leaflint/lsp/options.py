"""The editor's own settings for leaflint. Those about rules are in `pyproject.toml`."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

SECTION = "leaflint"
_PYTHON_NAME = re.compile(r"(?:python|pypy|py)[\d.]*[a-z]?(?:\.exe|\.bat)?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Options:
    python: Path | None = None
    inlay_hints: bool = False
    typing_pause: float = 2.0
    """Seconds without an edit, after which a line counts as finished."""


def read_options(layers: Iterable[object], folder: Path | None, complain: Callable[[str], None]) -> Options:
    """A later layer wins. A bad value is left out, and keys that only the editor uses are passed over."""
    values: dict[str, object] = {}
    for layer in layers:
        if isinstance(layer, dict):
            values |= layer
        elif layer not in (None, []):  # Lua cannot tell an empty table from an empty list.
            complain(f"the `{SECTION}` settings must be an object")
    options = Options()
    hints, python = values.get("inlayHints"), values.get("python")
    if isinstance(hints, bool):
        options = replace(options, inlay_hints=hints)
    elif hints is not None:
        complain(f"the setting `{SECTION}.inlayHints` must be true or false")
    pause = values.get("typingPause")
    if isinstance(pause, int | float) and not isinstance(pause, bool) and pause >= 0:
        options = replace(options, typing_pause=pause)
    elif pause is not None:
        complain(f"the setting `{SECTION}.typingPause` must be a number of seconds, 0 or more")
    if python is None or python == "":
        return options
    if not isinstance(python, str):
        complain(f"the setting `{SECTION}.python` must be a path")
    elif (found := _find(python, folder)) and _is_python(found):
        options = replace(options, python=found)
    elif found:
        complain(f"the setting `{SECTION}.python` names {python}, which is neither a Python nor the folder of one")
    elif folder is not None or os.path.isabs(python):
        complain(f"the setting `{SECTION}.python` names {python}, which does not exist")
    return options


def _is_python(path: Path) -> bool:
    """By its looks, since the server runs no program that the settings name."""
    if os.path.isdir(path):
        return any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "bin/python", "python.exe")) or any(
            path.glob("lib/python*/site-packages")
        )
    names = path.name, os.path.basename(os.path.realpath(path))
    return os.access(path, os.X_OK) and any(map(_PYTHON_NAME.fullmatch, names))


def _find(name: str, folder: Path | None) -> Path | None:
    path = (folder or Path()) / os.path.expanduser(name)
    if path.is_absolute() and os.path.exists(path):
        return path
    command = shutil.which(name)
    return Path(command) if command else None
