"""A module with all that it holds, packed once, so that handing it to unseen code again needs no new walk.

Nothing tells a parcel of a change. It compares what it packed with what is there now, in a few calls that run in C.
"""

from __future__ import annotations

from collections.abc import Hashable
from operator import attrgetter
from typing import Final

from leaflint.interpreter.objects import escape
from leaflint.interpreter.objects.containers import parts_of
from leaflint.interpreter.state.values import CONSTANT_TYPES, Instance, Seq, Table, Value
from leaflint.model.graph.tensors import Packed, Tensor
from leaflint.model.nn.modules import ModuleState, state_of

_TENSOR_FACTS: Final = attrgetter("requires_grad", "grad", "grad_known", "contributions", "retains", "dtype", "node")
_MODULE_FACTS: Final = attrgetter("training", "switch")
_BACKWARD_HOOKS: Final = attrgetter("backward_hooks")
_CONTENTS: Final = attrgetter("items")


class Parcel(Packed):
    def __init__(self, root: Instance) -> None:
        self.root = root
        self.modules: list[Instance] = [root]
        self.tensors = []
        self.loose: list[Value] = []
        """What else the modules hold. It may change by itself, so it is walked each time."""
        self._states: list[ModuleState] = []
        self._pack()
        self._containers = [state for state in self._states if state.items is not None]
        self._attributes = [module.attributes for module in self.modules]
        self._packed = [*map(dict, self._attributes)], self._contents()
        self._after: dict[Hashable, object] = {}

    @property
    def is_current(self) -> bool:
        return (self._attributes, self._contents()) == self._packed

    def has_had(self, doubt: Hashable) -> bool:
        """Whether everything is as this kind of doubt last left it, so that it would change nothing."""
        return doubt in self._after and self._after[doubt] == self._facts()

    def note_had(self, doubt: Hashable) -> None:
        self._after[doubt] = self._facts()

    def _pack(self) -> None:
        seen = {id(self.root)}
        for module in self.modules:
            state = state_of(module)
            assert state is not None
            self._states.append(state)
            for value in (*module.attributes.values(), *hidden_parts(state)):
                if type(value) in CONSTANT_TYPES or id(value) in seen:
                    continue
                seen.add(id(value))
                if type(value) is Tensor and value.node is None:
                    self.tensors.append(value)
                elif type(value) is Instance and can_be_packed(value):
                    self.modules.append(value)
                elif not (
                    type(value) is Seq and value.kind == "tuple" and CONSTANT_TYPES.issuperset(map(type, value.items))
                ):
                    self.loose.append(value)

    def _contents(self) -> list[object]:
        containers = map(_CONTENTS, self._containers)
        return [dict(each.entries) if type(each) is Table else list(each.items) for each in containers]

    def _facts(self) -> object:
        states = self._states
        return [*map(_TENSOR_FACTS, self.tensors)], [*map(_MODULE_FACTS, states)], any(map(_BACKWARD_HOOKS, states))


def hidden_parts(state: ModuleState) -> list[Value]:
    """What a module holds besides its attributes."""
    return [*(() if state.items is None else parts_of(state.items)), *state.hidden.values(), state.foreign_parts]


def can_be_packed(instance: Instance) -> bool:
    """Unseen code may call the methods of a module. One whose methods change its attributes has to forget those."""
    if type(instance.meaning) is not ModuleState or instance.changed:
        return False
    writes = escape.writes_outside(instance.cls, ())
    return not (writes.assigned or writes.filled)


def packed(value: Value) -> Value:
    """The current parcel of a module, or of an earlier parcel's module. Any other value stays as it is."""
    instance = value.root if type(value) is Parcel else value
    if type(instance) is not Instance or (state := state_of(instance)) is None or not can_be_packed(instance):
        return instance
    if not isinstance(state.parcel, Parcel) or state.parcel.root is not instance or not state.parcel.is_current:
        state.parcel = Parcel(instance)
    return state.parcel
