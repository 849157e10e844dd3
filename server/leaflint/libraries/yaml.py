"""A project's YAML files, read as data. Like a flag's default, each value in them is likely but can be overridden."""

from __future__ import annotations

import ast
import os
from pathlib import Path
from typing import Final

from leaflint.index import syntax
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.paths import Basis, Setting
from leaflint.interpreter.state.values import MISSING, Extent, Library, Seq, Symbol, Table, Value
from leaflint.libraries import driving
from leaflint.model.descriptions import Description
from leaflint.model.world import World
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile

_SUFFIXES: Final = (".yaml", ".yml")
_MOST_VALUES: Final = 5_000
"""Aliases let a short file stand for any number."""
_DEEPEST: Final = 12
_VAGUE: Final = frozenset({"???", "yes", "no", "on", "off"})
"""A value that is left to the user, and the words that only some readers take for truth values."""
_SAME_PATH: Final = frozenset(
    {"builtins.open", "builtins.str", "io.open", "pathlib.Path", "os.path.join", "os.path.abspath", "os.path.realpath"}
)


def load(w: World, path: Path) -> SourceFile | None:
    w.m.data_files.add(path)
    try:
        return w.m.project.load(path)
    except SourceError:
        return None


@syntax.per_node
def data_of(file: SourceFile) -> object:
    """MISSING if the file is broken, or too large. The result is shared, and must not be changed."""
    from ruamel.yaml import YAML  # Slow to import, and most projects need none.
    from ruamel.yaml.error import YAMLError

    try:
        data = YAML(typ="safe", pure=True).load(file.text)
    except (YAMLError, ValueError, TypeError, RecursionError):
        return MISSING
    pending = [data]
    for part in pending:
        pending += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
        if len(pending) > _MOST_VALUES:
            return MISSING
    return data


def as_value(w: World, data: object, node: ast.AST, name: str = "") -> Value:
    """`name` is the dotted key that it is under."""
    if name.count(".") > _DEEPEST:
        return w.m.unknown(node)
    if isinstance(data, dict):
        table = Table(extent=Extent.OPEN if MISSING in data else Extent.EXACT, born=w.m.clock, is_settings=True)
        for key, item in data.items():
            if isinstance(key, str | int):
                table.entries[key] = key, as_value(w, item, node, f"{name}.{key}".lstrip("."))
        return table
    if isinstance(data, list):
        return Seq("list", [as_value(w, item, node, f"{name}.{i}") for i, item in enumerate(data)], born=w.m.clock)
    if data is MISSING or (isinstance(data, str) and "${" in data):
        return w.m.unknown(node)
    if isinstance(data, str) and name.rpartition(".")[2] == "target" and "." in data:
        return data  # The program takes this apart to find a class.
    symbol = w.m.derive("input", name, (), node)
    symbol.inert = True
    if (data is None or isinstance(data, int | float | str)) and str(data).lower() not in _VAGUE:
        symbol.setting, symbol.likely = Setting(Basis.FLAG, name), data
        symbol.sort = "" if data is None else "text" if isinstance(data, str) else "number"
    return symbol


def path_of(w: World, value: Value, depth: int = 0) -> str | None:
    """The path that a string, a `Path`, an open file or the text read from one stands for."""
    value = w.m.likely(value)
    if isinstance(value, str):
        return value
    if not isinstance(value, Symbol) or depth > _DEEPEST:
        return None
    if value.how == "input":
        return str(value.site.file.path) if value.name == "__file__" else None
    maker, sources = driving.maker_of(value), [s for s in value.sources if not isinstance(s, Library)]
    goes_up = maker == "os.path.dirname" or value.name == "parent"
    joins = maker in ("pathlib.Path", "os.path.join") or value.name in ("truediv", "joinpath")
    keeps = maker in _SAME_PATH or value.name in ("open", "read", "read_text", "resolve", "absolute")
    parts = [
        path_of(w, source, depth + 1) for source in (sources if joins else sources[:1] if goes_up or keeps else ())
    ]
    if not parts or None in parts:
        return None
    path = os.path.join(*filter(None, parts), "").rstrip(os.sep) if any(parts) else ""
    return os.path.dirname(path) if goes_up else path


def _read(w: World, call: Call) -> Value:
    """A relative path is looked for from the script's folder, and then from each one above it in the project."""
    named = path_of(w, next(iter(call.values()), None))
    if named is None or not named.endswith(_SUFFIXES) or "\0" in named:
        return MISSING
    script, root = w.m.file.path, w.m.project.root
    for folder in (folder for folder in script.parents if folder == script.parent or folder.is_relative_to(root)):
        if (file := load(w, Path(os.path.abspath(folder / named)))) is not None:
            return as_value(w, data_of(file), call.node) if isinstance(data_of(file), dict) else MISSING
    return MISSING


DESCRIPTION: Final = Description(
    dict.fromkeys(("yaml.safe_load", "yaml.load", "yaml.full_load", "omegaconf.OmegaConf.load"), _read)
)
