"""The edit that turns a rule off in `pyproject.toml`, for one file or for all. The rest of the text stays as it is."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from leaflint.lsp.line_map import shared_start
from leaflint.project.settings import FILE_NAME, read_settings
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile
from leaflint.source.lines import with_newline
from leaflint.source.span import Edit, Span
from leaflint.source.storage import read_source


def ignoring_edit(code: str, file: Path, root: Path, *, everywhere: bool) -> Edit | None:
    """`root` is the file's workspace folder. The edit's file may not exist yet. None while the settings are broken."""
    with suppress(SourceError, ValueError, TypeError, tomlkit.exceptions.TOMLKitError):
        path = _settings_file(file, root)
        before = read_source(path) if path.exists() else SourceFile(path, "")
        keys = ["ignore"] if everywhere else ["per-file-ignores", _pattern(file, path)]
        # Below an inline table or dotted keys, a table with a header of its own would not be valid.
        for new_table in (tomlkit.table, tomlkit.inline_table):
            with suppress(ValueError):
                return _difference(before, _with_code(before.text, ["tool", "leaflint", *keys], code, new_table))
    return None


def _settings_file(file: Path, root: Path) -> Path:
    """The one that the file obeys, or else the nearest in its workspace folder, or else a new one there."""
    present = [folder / FILE_NAME for folder in file.parents if (folder / FILE_NAME).is_file()]
    obeyed = next((path for path in present if read_settings(path) is not None), None)
    return obeyed or next((path for path in present if path.is_relative_to(root)), root / FILE_NAME)


def _pattern(file: Path, settings: Path) -> str:
    """It matches that file alone."""
    return "/" + re.sub(r"[][*?\\]", r"\\\g<0>", file.relative_to(settings.parent).as_posix())


def _with_code(text: str, keys: list[str], code: str, new_table: Callable[[], object]) -> str:
    """Adds a code to the list that the keys lead to. Raises `ValueError` if the result would not be read so."""
    document = tomlkit.parse(with_newline(text))
    holder: Any = document
    for key in keys:
        if key not in holder:
            holder[key] = [] if key is keys[-1] else new_table()
        holder = holder[key]
    if code not in holder:
        holder.append(code)
    if tomllib.loads(changed := document.as_string()) != document.unwrap():
        raise ValueError("the text does not hold the settings")
    return changed


def _difference(before: SourceFile, text: str) -> Edit:
    old, new = (re.findall(r".*\n|.+", each) for each in (with_newline(before.text), text))
    head = shared_start(old, new)
    tail = shared_start(old[head:][::-1], new[head:][::-1])
    # A last line without a line end has no line after it to end on.
    is_open_ended = head < len(old) and not tail and not old[-1].endswith("\n")
    end = (len(old), len(old[-1]) + 1) if is_open_ended else (len(old) - tail + 1, 1)
    return Edit(Span(before.path, head + 1, 1, *end), "".join(new[head : len(new) - tail]))
