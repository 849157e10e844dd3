"""Connects the interpreter to the model of PyTorch."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from typing import Final

from leaflint.index import syntax
from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.objects import attributes, containers, escape
from leaflint.interpreter.state.frames import Call, Iteration, Loop
from leaflint.interpreter.state.values import (
    MISSING,
    Access,
    Class,
    Instance,
    Items,
    Library,
    Method,
    Seq,
    Stream,
    Symbol,
    Table,
    Value,
)
from leaflint.model import introspection, library
from leaflint.model.descriptions import Described, Effect
from leaflint.model.events import Kept, LayerCall, ReadOut, Stored, UnknownCall, UsedAsIndex
from leaflint.model.graph import custom_functions, grads, modes
from leaflint.model.graph.graph import edge_to
from leaflint.model.graph.tensors import Mode, Tensor, mode_at
from leaflint.model.nn import freezing, layers, module_api, modules, proxies
from leaflint.model.nn.training_modes import Forward
from leaflint.model.ops import arrays, distributions, indexing, ops, tensor_api
from leaflint.model.ops.opdata import optimizer_names
from leaflint.model.optim import optimizers, scalers, schedulers
from leaflint.model.unknown import (
    doubts,
    lessons,
    outputs,
    parcels,
    presumed_graphs,
    shadows,
    unknown_modules,
    unknowns,
)
from leaflint.model.world import World
from leaflint.source.file import SourceFile

SETS_GLOBAL_STATE: Final = frozenset(
    {"set_grad_enabled", "set_default_dtype", "set_default_device", "set_default_tensor_type"}
)

_EVALUATING: Final = (Forward, Kept, LayerCall, ReadOut, Stored, UnknownCall, UsedAsIndex)
"""With grad mode off, these are all that an evaluation does."""


class TorchDomain(World):
    """See `flow.domain.Domain` for what each method is asked."""

    @property
    def may_record(self) -> bool:
        return self.mode.enabled is not False

    @property
    def last_active(self) -> int:
        for event in reversed(self.trace.events):
            if event.site.time < self.last_recorded:
                break
            if not isinstance(event, _EVALUATING) or mode_at(event.site).enabled is not False:
                return event.site.time
        return max(self.last_recorded, self.leaves[-1].site.time if self.leaves else 0)

    def exports(self, name: str) -> bool:
        return library.exports(name) or self.libraries.model_of(name) is not None

    def lists_members(self, name: str) -> bool:
        return library.exports(name) and self.libraries.model_of(name) is None

    def is_inert(self, name: str) -> bool:
        return self.libraries.effect_of(name) is Effect.READS

    def call_library(self, name: str, call: Call) -> Value:
        return library.call_library(self, name, call)

    def create(self, instance: Instance) -> None:
        bases = library.bases_of(instance.cls)
        if any(base == optimizers.BASE or base in optimizer_names() for base in bases):
            optimizers.create(self, instance)
        elif any(base.startswith(schedulers.PACKAGE) for base in bases):
            schedulers.create(instance)
        elif (kind := modules.module_kind(self, instance.cls, bases)) is not None:
            modules.create(self, instance, kind)

    def call_object(self, callee: Value, call: Call) -> Value:
        if type(callee) is Instance:
            if library.is_autograd_function(callee.cls):
                return custom_functions.call_instance(self, callee, call)
            if type(callee.meaning) is modules.ModuleState and not self.libraries.bases_of(callee.cls):
                return layers.call_module(self, callee, callee.meaning, call)
        elif isinstance(callee, Symbol):
            return unknowns.call(self, callee, call)
        return self.call_method(callee, "__call__", call)

    def call_method(self, receiver: Value, name: str, call: Call) -> Value:
        if name == "backward":
            escape.wake(self.m)  # Hooks run.
        if self.paused and name in ("step", "zero_grad") and self._is_paused(receiver, call):
            return None
        if isinstance(receiver, Tensor):
            return tensor_api.call_method(self, receiver, name, call)
        if isinstance(receiver, Symbol):
            return unknowns.call_method(self, receiver, name, call)
        if isinstance(receiver, (Instance, Class)):
            return self._call_inherited(receiver, name, call)
        if isinstance(receiver, modes.Switch):
            return modes.call_switch(self, receiver, name, call)
        if isinstance(receiver, distributions.Distribution):
            return distributions.call_method(self, receiver, name, call)
        if isinstance(receiver, scalers.Scaler):
            return scalers.call_method(self, receiver, name, call)
        if isinstance(receiver, Described):
            return receiver.call_method(self, name, call)
        return MISSING

    def _is_paused(self, receiver: Value, call: Call) -> bool:
        is_wrapped = any(receiver in self.paused.get(turn, ()) for turn in self.m.site(call.node).iterations())
        return is_wrapped and not unknown_modules.is_used_as_module(receiver)

    def _call_inherited(self, receiver: Instance | Class, name: str, call: Call) -> Value:
        cls = receiver if isinstance(receiver, Class) else receiver.cls
        if name == "apply" and library.is_autograd_function(cls):
            return custom_functions.apply(self, cls, call)
        for base in self.libraries.bases_of(cls):
            if isinstance(receiver, Class) and name in base.class_methods:
                return base.class_methods[name](self, receiver, call)
            if isinstance(receiver, Instance) and name in base.methods:
                result = base.methods[name](self, receiver, call)
                if result is not MISSING:
                    return result
        if isinstance(receiver, Class):
            return MISSING
        if (state := modules.state_of(receiver)) is not None:
            return module_api.call_method(self, receiver, state, name, call)
        if (scheduler := schedulers.scheduler_of(receiver)) is not None:
            return schedulers.call_method(self, scheduler, name, call)
        optimizer = optimizers.optimizer_of(receiver)
        return MISSING if optimizer is None else optimizers.call_method(self, optimizer, name, call)

    def attribute(self, receiver: Value, name: str, node: ast.AST) -> Value:
        if isinstance(receiver, Tensor):
            return tensor_api.attribute(self, receiver, name, node)
        if isinstance(receiver, Symbol):
            return unknowns.attribute(self, receiver, name, node)
        if isinstance(receiver, Instance):
            return self._inherited(receiver, name, node)
        if isinstance(receiver, distributions.Distribution):
            return distributions.attribute(self, receiver, name, node)
        if isinstance(receiver, Described):
            return receiver.attribute(self, name, node)
        if isinstance(receiver, (Items, Stream)):
            return self.m.unknown(node, sort="text")  # A loader's or a progress bar's own attribute.
        return MISSING

    def _inherited(self, instance: Instance, name: str, node: ast.AST) -> Value:
        for base in self.libraries.bases_of(instance.cls):
            if name in base.methods:
                return Method(instance, name)
            if (found := base.attribute(self, instance, name, node)) is not MISSING:
                return found
        if (state := modules.state_of(instance)) is not None:
            return module_api.attribute(self, instance, state, name, node)
        if (optimizer := optimizers.optimizer_of(instance)) is not None:
            return optimizers.attribute(instance, optimizer, name)
        if (scheduler := schedulers.scheduler_of(instance)) is not None:
            return schedulers.attribute(instance, scheduler, name)
        return Method(instance, name) if name == "apply" and library.is_autograd_function(instance.cls) else MISSING

    def store_attribute(self, receiver: Value, name: str, value: Value, node: ast.AST) -> bool:
        for part in value.items if isinstance(value, Seq) and value.kind == "tuple" else (value,):
            if (tensor := shadows.known_tensor(part)) is not None and name != "grad":
                tensor.stored_at = self.m.site(node)
        freezing.note_assignment(self, receiver, name, value, node)
        if isinstance(receiver, Tensor):
            tensor_api.store_attribute(self, receiver, name, value, node)
            return True
        if isinstance(receiver, Symbol):
            return unknowns.store_attribute(self, receiver, name, value, node)
        state = modules.state_of(receiver)
        if state is None or not isinstance(receiver, Instance):
            return False
        if name == "training":
            state.training, state.switch = self.flag(value), None
        elif state.kind == modules.PROXY and state.inner == proxies.COMPILED_PART and name != state.inner:
            attributes.store(self.m, modules.proxied(receiver), name, value, node)
        else:
            modules.store(self, receiver, name, value, node)
        return True

    def item(self, receiver: Value, index: Value, node: ast.AST) -> Value:
        if ops.note_absent(self, receiver, node):
            return self.m.unknown(node)
        if (tensor := shadows.indexed_tensor(receiver, index)) is not None:
            return indexing.read(self, tensor, index, node)
        if (output := outputs.field(self, receiver, index)) is not MISSING:
            return output
        if isinstance(receiver, Items):
            return _nth(self, receiver, index, node)
        state = modules.state_of(receiver)
        if state is None or not isinstance(receiver, Instance):
            return MISSING
        return module_api.item(self, receiver, state, index, node)

    def store_item(self, receiver: Value, index: Value, value: Value, node: ast.AST) -> bool:
        if ops.note_absent(self, receiver, node):
            return True
        if (tensor := shadows.indexed_tensor(receiver, index)) is not None:
            grads.note_overwritten(self, tensor.base or tensor, self.m.site(node), erased=False)
            indexing.write(self, tensor, index, value, node)
            if self.m.iteration is not None and tensor.node is not None and tensor.requires_grad:
                self.trace.add(Kept(self.m.site(node), tensor, None, edge_to(self, tensor)))
            return True
        arrays.note_stored(self, receiver, value, node)
        state = modules.state_of(receiver)
        if state is None or state.items is None:
            return False
        module_api.store_item(self, receiver, state.items, index, value, node)
        return True

    def operate(self, operator: str, operands: tuple[Value, ...], node: ast.AST, in_place: bool) -> Value:
        has_a_tensor = False
        for operand in operands:
            if type(operand) is Tensor:
                has_a_tensor = True
            elif isinstance(operand, Symbol) and operand.meaning is not None:
                if operator not in ("eq", "ne") and ops.note_absent(self, operand, node):
                    return self.m.unknown(node)
                has_a_tensor = has_a_tensor or shadows.tensor_with_known_flag(operand) is not None
        left = operands[0]
        if has_a_tensor or (in_place and (target := shadows.known_tensor(left)) is not None and target.fed_a_layer):
            return tensor_api.operate(self, operator, operands, node, in_place)
        if in_place and self.mode.enabled is not False:
            self.hindsight.note_update(operator, left, operands[-1])
        if in_place and (state := modules.state_of(left)) is not None and state.items is not None:
            return calls.call_modelled(self.m, left, "extend", Call(node, [operands[1]]))
        if operator == "add" and self.m.iteration is not None and _has_computed(operands):
            return tensor_api.operate_on_unknowns(self, operands, node)
        return MISSING

    def typical(self, values: list[Value], node: ast.AST) -> Value:
        return presumed_graphs.unknown_pick(self, values, node) if self.presumes_graphs else MISSING

    def contents(self, value: Value, node: ast.AST) -> Value:
        if (tensor := shadows.single_tensor(value)) is not None:
            return indexing.rows(self, tensor, node)
        state = modules.state_of(value)
        return module_api.contents(value, state) if state and isinstance(value, Instance) else MISSING

    def is_instance(self, value: Value, name: str) -> bool | None:
        return introspection.is_instance(value, name)

    def has_attribute(self, value: Value, name: str) -> bool | None:
        found, inner = introspection.has_attribute(value, name), modules.proxied(value)
        return found if found or inner is MISSING else attributes.exists(self.m, inner, name)

    def is_truthy(self, value: Value) -> bool | None:
        return introspection.is_truthy(value)

    def are_same(self, left: Library, right: Library) -> bool | None:
        return introspection.are_same(left, right)

    def within(self, context: Value, body: Callable[[Value], None], node: ast.AST) -> None:
        if isinstance(context, (Items, Stream)):
            body(context)
        else:
            modes.within(self, context, body, node)

    def keep(self, holder: Value, value: Value, node: ast.AST) -> None:
        for part in containers.parts_of(value):
            tensor = shadows.known_tensor(part)
            if tensor is None and isinstance(part, Symbol) and shadows.follows_from_a_result(part):
                tensor = shadows.as_tensor(self, part)
            if tensor is not None and tensor.node is not None and isinstance(holder, (Seq, Table)):
                tensor.stored_at = self.m.site(node)
                self.trace.add(Kept(tensor.stored_at, tensor, holder, edge_to(self, tensor)))

    def annotated(self, name: str, annotation: Callable[[], Value], node: ast.AST) -> Value:
        if name not in self.libraries.annotated_names:
            return MISSING
        make = self.libraries.annotation_of(named.name) if isinstance(named := annotation(), Library) else None
        return MISSING if make is None else make(self, node)

    def packed(self, value: Value) -> Value:
        return parcels.packed(value)

    def recall_callee(self, callee: Symbol, node: ast.Call) -> Value:
        return lessons.callee(self, callee, node)

    def recall_member(self, receiver: Symbol, node: ast.Call) -> Value:
        return lessons.member(self, receiver, node)

    def recall_value(self, target: ast.expr | ast.arg, value: Symbol) -> Value:
        return lessons.bound(self, target, value)

    def parts(self, value: Value) -> Iterable[Value]:
        return () if type(value) is Tensor else doubts.parts(value)

    def doubt(self, values: list[Value], access: Access, node: ast.AST) -> tuple[Value, ...]:
        return doubts.doubt(self, values, access, node)

    def pass_over(self, code: ast.AST | None, node: ast.AST) -> None:
        doubts.pass_over(self, code, node)

    def is_lasting(self, value: Value) -> bool:
        return doubts.is_lasting(value)

    def has_lasting_effects(self, file: SourceFile) -> bool:
        statements = file.tree.body if file.may_mention(*SETS_GLOBAL_STATE) else ()
        return any(
            isinstance(s, ast.Expr) and syntax.original_name(file.tree, s.value) in SETS_GLOBAL_STATE
            for s in statements
        )

    def at_top_level(self, run: Callable[[], None]) -> None:
        with self.switched(Mode()):
            run()


def _has_computed(values: tuple[Value, ...]) -> bool:
    return any((tensor := shadows.known_tensor(value)) is not None and tensor.computed for value in values)


def _nth(w: World, items: Items, index: Value, node: ast.AST) -> Value:
    position = getattr(index, "value", index)
    if type(position) is not int or position < 0 or (items.visits is not None and position >= items.visits):
        return w.m.unknown(node, *items.holds)
    return items.get(position, Iteration(Loop(node, w.m.clock, False), position, False, w.m.iteration))
