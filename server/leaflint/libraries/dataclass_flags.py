"""Parsers that make a flag of each field of a dataclass: `HfArgumentParser`, TRL's, tyro and the like."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.interpreter.objects import attributes, classes
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Class, Extent, Instance, Library, Seq, Value, is_constant
from leaflint.libraries import driving, yaml
from leaflint.model.descriptions import Described, Description
from leaflint.model.world import World


def _filled(w: World, cls: Value, node: ast.AST) -> Value:
    """Each field is a flag, whose default is likely."""
    if isinstance(cls, Library):
        return driving.bystander(w, node)
    if not isinstance(cls, Class) or not any(each.is_record for each in cls.lineage):
        return w.m.unknown(node)
    flags: dict[str, Value] = {}
    for body in (ancestor.node.body for ancestor in cls.lineage if ancestor.node is not None):
        for field in body:
            if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name):
                name = field.target.id
                default = attributes.member(w.m, cls.lineage, name)
                flags[name] = yaml.as_value(w, default if is_constant(default) else ..., node, f"--{name}")
    made = classes.instantiate(w.m, cls, Call(node, [], flags))
    if isinstance(made, Instance) and cls.foreign:
        made.open = True  # It has the fields of a library's class too.
    return made


class _Parser(Described):
    def __init__(self, kinds: list[Value]) -> None:
        self._kinds = kinds
        self._has_own_flags = False

    def call_method(self, w: World, name: str, call: Call) -> Value:
        self._has_own_flags |= name == "add_argument"
        if not name.startswith("parse_") or name in ("parse_args", "parse_known_args"):
            return driving.bystander(w, call.node)
        parsed = [_filled(w, kind, call.node) for kind in self._kinds]
        more = self._has_own_flags + (w.flag(call.get(None, "return_remaining_strings", False)) is True)
        return Seq("tuple", [*parsed, *(driving.bystander(w, call.node) for _ in range(more))])


def _parser(w: World, call: Call) -> Value:
    given = call.get(0, "dataclass_types")
    if isinstance(given, Seq):
        return _Parser(given.items) if given.extent is Extent.EXACT else MISSING
    return _Parser([given]) if isinstance(given, Class | Library) else MISSING


def _parse(w: World, call: Call) -> Value:
    cls = call.get(0, "config_class")
    is_plain = isinstance(cls, Class) and cls.is_record and "default" not in call.keywords
    return _filled(w, cls, call.node) if is_plain else MISSING


DESCRIPTION: Final = Description(
    dict.fromkeys(("transformers.*HfArgumentParser", "trl.*TrlParser"), _parser)
    | dict.fromkeys(("tyro.cli", "simple_parsing.parse", "draccus.parse", "pyrallis.parse"), _parse)
)
