"""Dicts whose items are attributes too: Munch, EasyDict, addict, Box and `ConfigDict`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Final

from leaflint.interpreter.objects import containers
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Extent, Seq, Table, Value
from leaflint.model.descriptions import Description
from leaflint.model.world import World

_DEEPEST: Final = 8
_DEEP: Final = ("munch.munchify", "munch.Munch.fromDict", "easydict.EasyDict", "attrdict.AttrDict")
_OPEN: Final = (
    *("addict.Dict", "box.Box", "ml_collections.ConfigDict", "ml_collections.config_dict.ConfigDict"),
    *(f"{package}.{name}" for package in ("mmcv", "mmengine", "mmengine.config") for name in ("Config", "ConfigDict")),
)
"""These answer to more names than their keys."""


def _make(depth: int, extent: Extent, w: World, call: Call) -> Value:
    given = call.get(0)
    if given is not None and not isinstance(given, Table):
        return MISSING
    table = Table(extent=Extent.OPEN if call.more_keywords else extent, born=w.m.clock)
    if given is not None:
        containers.merge(w.m, table, given, call.node)
    for name, value in call.keywords.items():
        containers.put(w.m, table, name, value)
    return _converted(table, depth)


def _converted(value: Value, depth: int) -> Value:
    if isinstance(value, Table) and depth and not value.is_settings:
        entries = {at: (key, _converted(item, depth - 1)) for at, (key, item) in value.entries.items()}
        return replace(value, entries=entries, is_settings=True)
    if isinstance(value, Seq) and depth and any(isinstance(item, Table) for item in value.items):
        return replace(value, items=[_converted(item, depth - 1) for item in value.items])
    return value


DESCRIPTION: Final = Description(
    {"munch.Munch": partial(_make, 1, Extent.EXACT)}
    | dict.fromkeys(_DEEP, partial(_make, _DEEPEST, Extent.EXACT))
    | dict.fromkeys(_OPEN, partial(_make, _DEEPEST, Extent.OPEN))
)
