"""A plain number that a module counts on in training and computes with, and that loading does not bring back."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from torch import nn

from ....explain import source
from ....explain.story import Story
from ....record.wrapping import Call
from ....sites import OWNERS, Owner, Place, Site, capture
from ...findings import When, story
from ..base import Check

if TYPE_CHECKING:
    from ...session import Session

_MOST_LOADS = 8
_MOST_KEPT = 256


class UnsavedCounters(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._saved: dict[tuple[type, str], float] = {}
        """What each was when a state was last taken."""
        self._loads = 0

    def state_taken(self, call: Call) -> None:
        if self.session.steps and self.session.is_watching and len(self._saved) < _MOST_KEPT:
            self._saved.update(_numbers(call.args[0]))

    def before_load(self, call: Call) -> None:
        module = call.args[0]
        if not self._saved or self._loads >= _MOST_LOADS:
            return
        self._loads += 1
        if any(self.roster.of(one).updates for one in module.parameters() if one.is_leaf):
            return
        site = capture(call.caller)
        for (kind, name), value in _numbers(module).items():
            saved = self._saved.get((kind, name), value)
            places = _counted_and_used(kind, name) if saved != value else None
            if places is not None:
                self.findings.suspect(("unsaved", kind, name), _story(kind, name, *places, site), When.SOON)


def _file_of(kind: type) -> str:
    return getattr(getattr(vars(kind).get("__init__"), "__code__", None), "co_filename", "<string>")


def _numbers(module: nn.Module) -> dict[tuple[type, str], float]:
    own = (part for part in module.modules() if OWNERS[_file_of(type(part))] is Owner.PROGRAM)
    plain = (part for part in own if type(part).get_extra_state is nn.Module.get_extra_state)
    return {(type(part), name): one for part in plain for name, one in vars(part).items() if type(one) in (int, float)}


def _counted_and_used(kind: type, name: str) -> tuple[Place, Place, Place] | None:
    """Where it is made, changed and computed with. Any other assignment may restore it, or reset it for a log."""
    path = _file_of(kind)
    bindings = source.attribute_bindings(name, path)
    later = bindings[1:]
    counted = [place for place in later if _reads(place, name) or isinstance(source.statement_at(place), ast.AugAssign)]
    if not counted or counted != later:
        return None
    for node in ast.walk(source.module_of(path)):
        if not isinstance(node, ast.BinOp) or isinstance(node.op, ast.Mod):
            continue
        if any(getattr(one, "attr", "") == name for one in (node.left, node.right)):
            place = Place(path, node.lineno)
            is_own = getattr(source.scope_at(place), "name", "") in vars(kind)
            if is_own and not any(source.same_statement(place, one) for one in counted):
                return bindings[0], counted[0], place
    return None


def _reads(place: Place, name: str) -> bool:
    nodes = (node for node in source.nodes_at(place) if isinstance(node, ast.Attribute))
    return any(node.attr == name and isinstance(node.ctx, ast.Load) for node in nodes)


def _story(kind: type, name: str, made_at: Place, counted: Place, used: Place, load: Site) -> Story:
    made = story("lost-state", f"`{kind.__name__}.{name}` changes in training, but loading does not bring it back")
    made.blame = made_at
    made.add(made_at, "it is made here, and is no part of the `state_dict()`")
    made.add(counted, "training changes it here")
    made.add(used, "it is computed with here")
    made.add_site(load, "this leaves it as it began")
    made.advice = "Keep it in a persistent buffer, with `register_buffer`."
    return made
