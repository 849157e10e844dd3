"""The `[tool.leaflint]` table of `pyproject.toml`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leaflint.project.codes import CODES, unknown_name
from leaflint.project.patterns import Patterns
from leaflint.source.decoding import decode
from leaflint.source.errors import SourceError
from leaflint.source.statements import without_comment
from leaflint.source.storage import read_bytes

FILE_NAME = "pyproject.toml"
_KEYS = ("select", "ignore", "severity", "exclude", "per-file-ignores")
_SEVERITIES = ("error", "warning", "hint")
_KEYS_OF_OTHER_TOOLS = {"disable": "ignore", "disabled": "ignore", "skip": "ignore", "enable": "select"}
_LINE_IN_TOML_ERROR = re.compile(r"\(at line (\d+), column \d+\)")


class SettingsError(SourceError):
    """The settings are not valid. The message names their file."""

    path: Path
    line: int


class _Mistake(ValueError):
    def __init__(self, message: str, *words: str) -> None:
        """`words` are the keys and the value that lead to the mistake."""
        super().__init__(message)
        self.words = words


@dataclass(frozen=True, slots=True)
class Settings:
    select: frozenset[str] = CODES
    ignore: frozenset[str] = frozenset()
    severity: Mapping[str, str] = field(default_factory=dict)
    exclude: Patterns | None = None
    per_file_ignores: tuple[tuple[Patterns, frozenset[str]], ...] = ()

    def reports(self, code: str, path: Path) -> bool:
        if code not in self.select or code in self.ignore:
            return False
        return not any(code in codes and patterns.verdict(path) for patterns, codes in self.per_file_ignores)

    def excludes(self, path: Path, *, is_folder: bool = False) -> bool:
        return self.exclude is not None and bool(self.exclude.verdict(path, is_folder=is_folder))


def read_settings(path: Path) -> Settings | None:
    """The settings in a `pyproject.toml`, or None if it has no table for leaflint."""
    text = ""
    try:
        data = read_bytes(path)
        # Another tool's broken file is no concern of ours. UTF-16 spells the name with NULs in between.
        if b"leaflint" not in data.replace(b"\0", b""):
            return None
        import tomllib

        text = decode(data).text
        tool = tomllib.loads(text).get("tool")
        table = tool.get("leaflint") if isinstance(tool, dict) else None
        return None if table is None else _settings_from(_table(table, "tool.leaflint"), path.parent)
    except (SourceError, ValueError) as error:
        mistake = SettingsError(f"{path}: {error}")
        mistake.path, mistake.line = path, _line_of(error, text)
        raise mistake from error


def _line_of(error: Exception, text: str) -> int:
    """tomllib keeps no places, so the words of a mistake are looked for in turn, each after the one before."""
    if not isinstance(error, _Mistake):
        place = _LINE_IN_TOML_ERROR.search(str(error))
        return int(place[1]) if place else 1
    code = "\n".join(map(without_comment, text.split("\n")))
    table = re.search(r"tool\W+leaflint|^leaflint\s*[.=]", code, re.MULTILINE)
    at = table.start() if table else 0
    for word in error.words:
        if found := re.compile(rf"(?<![\w-]){re.escape(word)}(?![\w-])").search(code, at):
            at = found.start()
    return code.count("\n", 0, at) + 1


def valid_codes(codes: Iterable[str], where: str, *keys: str) -> frozenset[str]:
    for code in codes:
        if code not in CODES:
            raise _Mistake(f"{where}: {unknown_name('code', code, CODES)}", *keys, code)
    return frozenset(codes)


def _settings_from(table: dict[str, Any], folder: Path) -> Settings:
    for key in table:
        if key not in _KEYS:
            meant = [_KEYS_OF_OTHER_TOOLS[key]] if key in _KEYS_OF_OTHER_TOOLS else _KEYS
            raise _Mistake(f"[tool.leaflint]: {unknown_name('key', key, meant)}", key)
    severity = _table(table.get("severity", {}), "severity")
    valid_codes(severity, "`severity`", "severity")
    for code, level in severity.items():
        if level not in _SEVERITIES:
            raise _Mistake(f"`severity.{code}`: {unknown_name('severity', str(level), _SEVERITIES)}", "severity", code)
    exclude = _strings(table.get("exclude", []), "exclude")
    per_file = _table(table.get("per-file-ignores", {}), "per-file-ignores")
    return Settings(
        select=_codes(table["select"], "select") if "select" in table else CODES,
        ignore=_codes(table.get("ignore", []), "ignore"),
        severity=severity,
        exclude=_patterns(folder, exclude, "exclude") if exclude else None,
        per_file_ignores=tuple(
            (_patterns(folder, [pattern], "per-file-ignores"), _codes(codes, "per-file-ignores", pattern))
            for pattern, codes in per_file.items()
        ),
    )


def _patterns(folder: Path, patterns: list[str], key: str) -> Patterns:
    try:
        return Patterns(folder, [pattern[1:] if pattern.startswith("./") else pattern for pattern in patterns])
    except ValueError as error:
        raise _Mistake(str(error), key) from error


def _codes(value: object, *keys: str) -> frozenset[str]:
    return valid_codes(_strings(value, *keys), f"`{'.'.join(keys)}`", *keys)


def _strings(value: object, *keys: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise _Mistake(f"`{'.'.join(keys)}` must be a list of strings", *keys)
    return value


def _table(value: object, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _Mistake(f"`{key}` must be a table", key)
    return value


class SettingsFinder:
    """A folder obeys the nearest `pyproject.toml`, in it or above it, that has a `[tool.leaflint]` table."""

    def __init__(self, adjust: Callable[[Settings], Settings]) -> None:
        self._adjust = adjust
        self._by_folder: dict[Path, Settings] = {}

    def for_folder(self, folder: Path) -> Settings:
        settings = self._by_folder.get(folder)
        if settings is None:
            own = read_settings(folder / FILE_NAME) if os.path.isfile(folder / FILE_NAME) else None
            if own is None and folder.parent != folder:
                settings = self.for_folder(folder.parent)
            else:
                settings = self._adjust(own or Settings())
            self._by_folder[folder] = settings
        return settings

    def forget(self) -> None:
        self._by_folder = {}
