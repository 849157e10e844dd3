"""Hydra: the configuration that it composes by default, and the objects that it builds from one."""

from __future__ import annotations

import ast
import os
from pathlib import Path
from typing import Any, Final

from leaflint.interpreter.evaluation import calls, namespaces
from leaflint.interpreter.objects import attributes, containers
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Bound, Builtin, Extent, Seq, Table, Value
from leaflint.libraries import yaml
from leaflint.model.descriptions import Description
from leaflint.model.world import World

_MOST_FILES: Final = 100
_PACKAGE: Final = ["#", "@package"]
_UNKNOWN: Final = {MISSING: MISSING}
"""A table that may hold anything else as well."""


class _Composer:
    """Follows the lists of defaults. A group is a folder of options, and a package is where one lands in the result."""

    def __init__(self, w: World, folder: Path) -> None:
        self._w, self._folder = w, folder
        self._overrides: dict[str, object] = {}
        self._files = 0

    def compose(self, name: str, package: list[str], is_placed: bool = False) -> object:
        self._files += 1
        path = Path(os.path.abspath(self._folder / f"{name.removesuffix('.yaml')}.yaml"))
        file = yaml.load(self._w, path) if self._files <= _MOST_FILES and "\0" not in name else None
        data = MISSING if file is None else yaml.data_of(file) or {}
        if file is None or not isinstance(data, dict) or not isinstance(defaults := data.get("defaults", []), list):
            return _placed(_UNKNOWN, package)
        header = next((words[2] for words in map(str.split, file.lines) if words[:2] == _PACKAGE and words[2:]), None)
        if header is not None and header != "_group_" and not is_placed:
            package = _package([], header)
        own = _placed({key: value for key, value in data.items() if key != "defaults"}, package)
        entries = defaults if "_self_" in defaults else [*defaults, "_self_"]
        result: object = {}
        # Later entries come first, since they may override the options of earlier ones.
        for entry in reversed(entries):
            part = own if entry == "_self_" else self._entry(entry, name.rpartition("/")[0], package)
            result = _merged(part, result)
        return result

    def _entry(self, entry: object, home: str, package: list[str]) -> object:
        """`base`, `model: resnet`, `optional /optim@model.optim: adam`, or `override model: vit`."""
        key, option = next(iter(entry.items())) if isinstance(entry, dict) and entry else (entry, MISSING)
        if not isinstance(key, str) or not key.strip():
            return _placed(_UNKNOWN, package)
        *keywords, last = key.split()
        relative, _, target = last.partition("@")
        path = relative[1:] if relative.startswith("/") else f"{home}/{relative}".lstrip("/")
        if "override" in keywords or path.startswith("hydra/"):
            self._overrides.setdefault(f"{path}@{target}", option)
            return {}
        group = relative.rpartition("/")[0] if option is MISSING else relative
        inner = _package(package, target or group.strip("/").replace("/", "."))
        if option is MISSING:
            return self.compose(path, inner, bool(target))
        option = self._overrides.get(f"{path}@{target}", option)
        result: object = {}
        for each in option if isinstance(option, list) else [] if option is None else [option]:
            result = _merged(result, self.compose(f"{path}/{each}", inner, bool(target)))
        return result


def _package(parent: list[str], written: str) -> list[str]:
    keys = [key for key in written.split(".") if key not in ("", "_here_")]
    return keys[1:] if keys[:1] == ["_global_"] else [*parent, *keys]


def _placed(data: object, package: list[str]) -> object:
    return {package[0]: _placed(data, package[1:])} if package else data


def _merged(first: object, second: object) -> object:
    """What a file that could not be read comes after, it may have replaced."""
    if not isinstance(first, dict) or not isinstance(second, dict):
        return second
    merged: dict[Any, object] = {} if MISSING in second else dict(first)
    for key, value in second.items():
        merged[key] = _merged(merged.get(key), value)
    return merged


def _main(w: World, call: Call) -> Value:
    folder, name = yaml.path_of(w, call.get(0, "config_path", ".")), call.get(1, "config_name")
    home = w.m.frame.namespace.file.path.parent

    def decorate(decorated: Call) -> Value:
        def run(started: Call) -> Value:
            if started.arguments or folder is None or not isinstance(name, str):
                config = started.arguments[0] if started.arguments else w.m.unknown(started.node)
            else:
                config = yaml.as_value(w, _Composer(w, home / folder).compose(name, []), started.node)
            return calls.invoke(w.m, decorated.get(0), Call(started.node, [config]))

        return Builtin(run, (decorated.get(0),))

    return Builtin(decorate)


def _locate(w: World, named: Value, node: ast.AST) -> Value:
    named = w.m.likely(named)
    if not isinstance(named, str) or not all(part.isidentifier() for part in named.split(".")):
        return MISSING
    first, *rest = named.split(".")
    found = namespaces.import_module(w.m, first, 0, node)
    for name in rest:
        found = attributes.get(w.m, found, name, node)
    return found


def _build(w: World, config: Value, call: Call) -> Value:
    """A node with a `_target_` becomes a call of it, and so do those inside."""
    m, node = w.m, call.node
    if isinstance(config, Seq):
        return Seq("list", [_build(w, item, Call(node)) for item in config.items], config.extent, m.clock)
    if not isinstance(config, Table):
        return config
    given = {key: value for key, value in config.entries.values() if isinstance(key, str)} | call.keywords
    target, is_partial = given.pop("_target_", None), w.flag(given.pop("_partial_", False))
    positional, is_recursive = given.pop("_args_", Seq("list", [])), w.flag(given.pop("_recursive_", True))
    given.pop("_convert_", None)
    given = {
        key: _build(w, value, Call(node)) if is_recursive and key not in call.keywords else value
        for key, value in given.items()
    }
    if target is None:
        entries = {containers.key_of(key): (key, value) for key, value in given.items()}
        is_known = config.extent is Extent.EXACT
        return Table(dict(entries), born=m.clock, is_settings=True) if is_known else m.unknown(node)
    arguments = call.arguments or containers.parts_of(_build(w, positional, Call(node)))
    inner = Call(node, arguments, given, call.more_arguments, call.more_keywords or config.extent is not Extent.EXACT)
    callee = _locate(w, target, node)
    if callee is MISSING or is_partial is None or is_recursive is None:
        return calls.opaque(m, m.unknown(node), inner)
    return Bound(callee, tuple(arguments), given) if is_partial else calls.invoke(m, callee, inner)


def arguments_of(w: World, config: Table, node: ast.AST) -> dict[str, Value]:
    """What `instantiate` would pass to a node's target."""
    is_recursive = "_recursive_" not in config.entries or w.flag(config.entries["_recursive_"][1])
    given = {key: value for key, value in config.entries.values() if isinstance(key, str) and not key.startswith("_")}
    return {key: _build(w, value, Call(node)) if is_recursive else value for key, value in given.items()}


def _import(w: World, call: Call) -> Value:
    """Programs that build classes from their names without Hydra find the module in this way."""
    name = w.m.likely(call.get(0, "name"))
    is_plain = isinstance(name, str) and all(part.isidentifier() for part in name.split("."))
    return namespaces.import_module(w.m, name, 0, call.node) if isinstance(name, str) and is_plain else MISSING


def _instantiate(w: World, call: Call) -> Value:
    config = call.get(0)
    is_known = isinstance(config, Table) and ("_target_" in config.entries or config.extent is Extent.EXACT)
    return _build(w, config, call.skip(1)) if is_known or isinstance(config, Seq) else MISSING


def _as_settings(w: World, call: Call) -> Value:
    """`OmegaConf.create` and `to_container`."""
    return _copied(call.get(0)) if isinstance(call.get(0), Table) else MISSING


def _copied(value: Value) -> Value:
    if not isinstance(value, Table):
        return value
    entries = {hashed: (key, _copied(item)) for hashed, (key, item) in value.entries.items()}
    return Table(entries, value.extent, value.born, is_settings=True)


DESCRIPTION: Final = Description(
    {
        "hydra.main": _main,
        "importlib.import_module": _import,
        **dict.fromkeys(("hydra.utils.instantiate", "hydra.utils.call"), _instantiate),
        **{
            f"hydra.utils.get_{kind}": lambda w, call: _locate(w, call.get(0, "path"), call.node)
            for kind in ("class", "method", "object")
        },
        **dict.fromkeys(("omegaconf.OmegaConf.create", "omegaconf.OmegaConf.to_container"), _as_settings),
    }
)
