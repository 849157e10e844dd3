"""`copy.deepcopy`."""

from __future__ import annotations

import copy

from leaflint.interpreter.objects import attributes
from leaflint.interpreter.state.frames import Call, Site
from leaflint.interpreter.state.values import MISSING, Bound, Foreign, Instance, Seq, Symbol, Table, Value
from leaflint.model.descriptions import Body
from leaflint.model.events import Refused
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import Tensor
from leaflint.model.nn import modules, training_modes
from leaflint.model.unknown import unknown_modules
from leaflint.model.world import World

_HOOKS = ("__deepcopy__", "__getstate__", "__reduce__", "__reduce_ex__")


class _Copier:
    def __init__(self, w: World, site: Site) -> None:
        self.w, self.site = w, site
        self.done: dict[int, Value] = {}

    def copy(self, value: Value) -> Value:
        if id(value) in self.done:
            return self.done[id(value)]
        result = self.done[id(value)] = self._shell(value)
        if isinstance(result, Seq):
            result.items = [self.copy(item) for item in result.items]
        elif isinstance(result, Table):
            result.entries = {hashed: (key, self.copy(item)) for hashed, (key, item) in result.entries.items()}
        elif isinstance(result, Bound):
            result.arguments = tuple(self.copy(argument) for argument in result.arguments)
        elif isinstance(result, Instance):
            self._fill(result)
        return result

    def _shell(self, value: Value) -> Value:
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, Instance):
            is_plain = value.meaning is None or modules.state_of(value) is not None
            if not is_plain or any(attributes.special(self.w.m, value, name) is not MISSING for name in _HOOKS):
                return self.w.m.unknown(self.site.node)
        if isinstance(value, Symbol) and not value.sort and value.setting is None:
            return unknown_modules.copy_of(self.w, value, self.site.node)
        if isinstance(value, Foreign):
            return self.w.m.unknown(self.site.node)
        return copy.copy(value) if isinstance(value, (Seq, Table, Instance, Bound)) else value

    def _fill(self, instance: Instance) -> None:
        instance.site, instance.changed = self.site, set(instance.changed)
        instance.attributes = {name: self.copy(value) for name, value in instance.attributes.items()}
        state = modules.state_of(instance)
        if state is None:
            return
        state = instance.meaning = copy.copy(state)
        items = self.copy(state.items)
        state.items = items if isinstance(items, (Seq, Table)) else None
        state.hidden = {name: self._tensor(tensor) for name, tensor in state.hidden.items()}
        state.buffers, state.hooks, state.pre_hooks = set(state.buffers), list(state.hooks), list(state.pre_hooks)
        state.backward_hooks = list(state.backward_hooks)
        state.foreign_parts = state.foreign_parts and self._foreign_parts(state.foreign_parts)
        if state.switch is not None:
            training_modes.adopt(state.foreign_parts, state.switch)
        for value in (*instance.attributes.values(), *state.hidden.values()):
            if isinstance(value, Tensor) and value.is_parameter:
                value.owner = instance

    def _foreign_parts(self, source: Symbol) -> Symbol:
        if not isinstance(source, Body):
            return unknown_modules.copy_of(self.w, source, self.site.node)
        body = Body(source.how, source.name, source.sources, self.site)
        original, weights = (unknown_modules.weights_of(self.w, each) for each in (source, body))
        weights.requires_grad, weights.flagged_at = original.requires_grad, original.flagged_at
        return body

    def _tensor(self, source: Tensor) -> Tensor:
        graph.refresh(self.w, source)
        if source.is_leaf is False and not source.is_parameter:
            self.w.trace.add(Refused(self.site, "non-leaf-copy", source))
        if not source.is_leaf:
            return graph.unknown_tensor("deepcopy", self.site)
        result = graph.new_tensor(source.op if source.is_parameter else "deepcopy", self.site, source.requires_grad)
        result.copy_layout(source)
        result.is_parameter, result.name, result.flagged_at = source.is_parameter, source.name, source.flagged_at
        result.grad_known = source.is_parameter or (source.grad is None and source.grad_known)
        self.w.leaves.append(result)
        return result


def deepcopy(w: World, call: Call) -> Value:
    return _Copier(w, w.m.site(call.node)).copy(call.get(0, "x"))
