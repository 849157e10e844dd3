"""The registries of mmengine, mmcv and fvcore, which build the classes that are registered in them by name."""

from __future__ import annotations

from typing import Final

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.objects import containers, registries
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Builtin, Class, Extent, Function, Seq, Table, Value
from leaflint.model.descriptions import Described, Description
from leaflint.model.world import World

_CLASSES: Final = (
    *("mmengine.Registry", "mmengine.registry.Registry", "mmcv.Registry", "mmcv.utils.Registry"),
    "fvcore.common.registry.Registry",
)
_PACKAGES: Final = ("mmengine", "mmdet", "mmdet3d", "mmseg", "mmpose", "mmpretrain", "mmagic", "mmocr", "mmaction")
"""Each keeps registries of its own in `registry`."""


class Registry(Described):
    def __init__(self, w: World, has_own_builder: bool = False) -> None:
        self._table = Table(born=w.m.clock, home=w.m.frame.namespace)
        self._has_own_builder = has_own_builder

    def call_method(self, w: World, name: str, call: Call) -> Value:
        if name == "register_module":
            return self._register(w, call.get(0, "name"), call.get(2, "module"))
        if name == "register":
            return self._register(w, None, call.get(0, "obj"))
        if name == "get":
            return self._find(w, call.get(0, "key", call.keywords.get("name")))
        return self.build(w, call) if name == "build" and not self._has_own_builder else MISSING

    def _register(self, w: World, names: Value, member: Value) -> Value:
        """With no member, it gives a decorator."""
        if member is None:
            return Builtin(lambda applied: self._register(w, names, applied.get(0)))
        if isinstance(member, Class | Function):
            for name in names.items if isinstance(names, Seq) else [names or member.name]:
                containers.put(w.m, self._table, name, member)
        return member

    def _find(self, w: World, key: Value) -> Value:
        key = w.m.likely(key)
        if not isinstance(key, str):
            return key if isinstance(key, Class | Function) else MISSING
        name = registries.fill(w.m, self._table, key.rpartition(".")[2])  # It may begin with a scope.
        return self._table.entries.get(containers.key_of(name), (None, MISSING))[1]

    def build(self, w: World, call: Call) -> Value:
        """The configuration names the class under `type`, and its other items are the arguments."""
        config, defaults = call.get(0, "cfg"), call.get(1, "default_args")
        if not isinstance(config, Table) or not (defaults is None or isinstance(defaults, Table)):
            return MISSING
        tables = (config,) if defaults is None else (defaults, config)
        given = {key: value for table in tables for key, value in table.entries.values() if isinstance(key, str)}
        given.pop("_scope_", None)
        if (member := self._find(w, given.pop("type", None))) is MISSING:
            return MISSING
        is_open = any(table.extent is not Extent.EXACT for table in tables)
        return calls.invoke(w.m, member, Call(call.node, [], given, more_keywords=is_open))


def _of_a_package(name: str, w: World, call: Call) -> Value:
    """Such as `mmdet.registry.MODELS.build`. They all have mmengine's for a parent, so they are one here."""
    *_, kind, method = name.split(".")
    registry = w.m.shared.setdefault((Registry, kind), Registry(w))
    return registry.call_method(w, method, call) if isinstance(registry, Registry) else MISSING


def _build_from_cfg(w: World, call: Call) -> Value:
    registry = call.get(1, "registry")
    given = Call(call.node, [call.get(0, "cfg"), call.get(2, "default_args")])
    return registry.build(w, given) if isinstance(registry, Registry) else MISSING


DESCRIPTION: Final = Description(
    dict.fromkeys(_CLASSES, lambda w, call: Registry(w, call.get(1, "build_func") is not None))
    | dict.fromkeys(("mmengine.*build_from_cfg", "mmcv.*build_from_cfg"), _build_from_cfg),
    families={
        f"{package}.registry.*.{method}": _of_a_package
        for package in _PACKAGES
        for method in ("register_module", "build", "get")
    },
)
