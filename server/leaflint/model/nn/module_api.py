"""The methods that a module inherits from `nn.Module`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import Final

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.objects import attributes, container_methods, containers, escape, iteration
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Extent, Instance, Method, Seq, Table, Value, pack
from leaflint.model.events import Loaded, ModeSwitch, Stored
from leaflint.model.graph import grads, graph
from leaflint.model.graph.tensors import Tensor
from leaflint.model.nn import distributed, hooks, layers, modules, proxies, renewals, training_modes
from leaflint.model.nn.modules import ModuleState
from leaflint.model.nn.states import StateTaken, note_load
from leaflint.model.ops import conversions, creation, shapes
from leaflint.model.unknown import shadows, unknown_modules
from leaflint.model.world import World

Handler = Callable[[World, Instance, ModuleState, Call], Value]

RETURN_SELF: Final = frozenset(
    {"to", "cuda", "cpu", "float", "double", "half", "bfloat16", "type", "share_memory", "to_empty", "train", "eval"}
)
_MOVES: Final = ("to", "cuda", "cpu", "to_empty")
# What frameworks add to a module, none of which touches a graph.
_HARMLESS: Final = frozenset(
    {"flatten_parameters", "reset_parameters", "reset_running_stats", "extra_repr"}
    | {"log", "log_dict", "save_hyperparameters", "print"}
)
REGISTRIES: Final = frozenset(
    {"_modules", "_parameters", "_buffers", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_apply"}
)
_CONTAINER_METHODS: Final = frozenset(
    {"append", "extend", "insert", "pop", "update", "items", "keys", "values", "clear"}
)


def _label(w: World, name: str, node: ast.AST) -> Value:
    if "?" not in name:
        return container_methods.patterned(w.m, name, node)
    names = unknown_modules.parameter_names(w, node)
    names.start = name.partition("?")[0].partition("#")[0]
    return names


def _listing(w: World, instance: Instance, named: list[tuple[str, Value]], with_names: bool, node: ast.AST) -> Seq:
    extent = modules.extent_of(instance)
    if not named and extent is Extent.SAMPLED:
        extent = Extent.OPEN  # A loop over an empty sample would not run at all.
    return Seq("iterator", [pack(_label(w, name, node), part) if with_names else part for name, part in named], extent)


def _tensors(with_names: bool, buffers: bool, w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    recurse = w.flag(call.get(1 if with_names else 0, "recurse", True)) is not False
    named = modules.named_tensors(w, instance, buffers, recurse)
    if not buffers:
        w.listed.append((instance, list(named.values())))
    return _listing(w, instance, list(named.items()), with_names, call.node)


def _modules(with_names: bool, deep: bool, w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    named = list(modules.descendants(instance)) if deep else modules.children(instance)
    return _listing(w, instance, named, with_names, call.node)


def _set_training(w: World, instance: Instance, mode: Value, switch: ModeSwitch, seen: set[Instance]) -> None:
    """Each part is told through its own `train`, which the program may have overridden."""
    seen.add(instance)
    training_modes.adopt(instance, switch)
    for _, part in modules.children(instance):
        if not isinstance(part, Instance):
            training_modes.adopt(part, switch)
        elif part in seen:
            continue
        elif (own := part.attributes.get("train", attributes.special(w.m, part, "train"))) is MISSING:
            _set_training(w, part, mode, switch, seen)
        else:
            calls.invoke(w.m, own, Call(switch.site.node, [mode]))


def _train(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    mode = call.get(0, "mode", True)
    switch = training_modes.switch(w, instance, w.flag(mode), call.node)
    _set_training(w, instance, w.m.unknown(call.node) if mode is MISSING else mode, switch, set())
    return instance


def _eval(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    calls.call_method(w.m, instance, "train", Call(call.node, [False]))
    return instance


def _parameters(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    if (own := attributes.special(w.m, instance, "named_parameters")) is MISSING:
        return _tensors(False, False, w, instance, state, call)
    named = iteration.collect(w.m, calls.invoke(w.m, own, Call(call.node, [], call.keywords)), call.node)
    return Seq("iterator", [iteration.take(w.m, pair, 2, call.node)[1] for pair in named.items], named.extent)


def _move(name: str, w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    """Parameters are changed where they are, so they stay leaves."""
    target = call.get(0, "device")
    is_cast = name not in _MOVES or shapes.dtype_named(target) is not None
    device = None if is_cast else conversions.device_of(w, name if name in ("cuda", "cpu") else target, call.node)
    if name == "to_empty":
        renewals.renew(w, instance, call.node, renewals.is_on_meta)
    elif name != "share_memory":
        _convert_buffers(name, w, instance, call)
    tensors = [*modules.parameters(w, instance), *modules.named_tensors(w, instance, buffers=True).values()]
    for tensor in () if is_cast else tensors:
        tensor.device = device
    cast(w, tensors, name, call)
    return instance


def _convert_buffers(method: str, w: World, instance: Instance, call: Call) -> None:
    """A buffer is replaced by its converted copy, which is no leaf if it requires grad."""
    for _, part in modules.descendants(instance):
        if isinstance(part, Instance) and (state := modules.state_of(part)) is not None:
            for name in sorted(state.buffers):
                if isinstance(buffer := part.attributes.get(name), Tensor) and buffer.requires_grad:
                    part.attributes[name] = calls.call_method(w.m, buffer, method, call)


def may_cast(method: str, call: Call) -> bool:
    names_a_dtype = "dtype" in call.keywords or any(map(shapes.dtype_named, call.values()))
    return method not in _MOVES or names_a_dtype or len(call.values()) > 1


def halves(method: str, call: Call) -> bool:
    return method == "half" or "float16" in map(shapes.dtype_named, call.values())


def cast(w: World, tensors: list[Tensor], method: str, call: Call) -> None:
    """What a module's `to`, `half` and the like do to the dtypes of its tensors."""
    if not may_cast(method, call):
        return
    is_half, site = halves(method, call), w.m.site(call.node)
    for tensor in tensors:
        if not tensor.is_integral:
            tensor.dtype = "float16" if is_half and tensor.is_parameter else tensor.dtype and shapes.SOME_FLOAT
            tensor.cast_at = site


def _requires_grad_(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    for parameter in modules.parameters(w, instance):
        graph.set_requires_grad(w, parameter, w.flag(call.get(0, "requires_grad", True)), w.m.site(call.node))
    return instance


def _zero_grad(w: World, instance: Instance, state: ModuleState, call: Call) -> None:
    grads.clear(w, modules.parameters(w, instance), w.m.site(call.node), w.flag(call.get(0, "set_to_none", True)))


def _register(is_buffer: bool, w: World, instance: Instance, state: ModuleState, call: Call) -> None:
    name = w.m.likely(call.get(0, "name"))
    value = call.get(1, "tensor", call.keywords.get("param", call.keywords.get("module")))
    if not isinstance(name, str):
        name, instance.open = f"?{w.m.clock}", True
    if is_buffer:
        value = shadows.as_tensor(w, value) or value
    instance.attributes.pop(name, None)
    attributes.store_plainly(w.m, instance, name, value, call.node)
    if is_buffer:
        state.buffers.add(name)
        modules.note_buffer(w, instance, name, value, w.m.site(call.node))


def _add_module(w: World, instance: Instance, state: ModuleState, call: Call) -> None:
    if state.kind == "torch.nn.ModuleDict" and state.items is not None:
        store_item(w, instance, state.items, call.get(0, "name"), call.get(1, "module"), call.node)
    else:
        _register(False, w, instance, state, call)


def _apply(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    for _, part in reversed(list(modules.descendants(instance))):
        calls.invoke(w.m, call.get(0, "fn"), Call(call.node, [part]))
    return instance


def _state_dict(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    site, table = w.m.site(call.node), Table(extent=modules.extent_of(instance), born=w.m.clock)
    keeps = w.flag(call.get(None, "keep_vars", False)) is not False
    for name, tensor in (modules.named_tensors(w, instance) | modules.named_tensors(w, instance, buffers=True)).items():
        copy = tensor if keeps else graph.detach(w, tensor, site)
        if not keeps:
            copy.cut = None
        containers.put(w.m, table, _label(w, name, call.node), copy)
    w.trace.add(StateTaken(site, instance, table, modules.parameters(w, instance)))
    return table


def _load_state_dict(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    is_whole = w.flag(call.get(1, "strict", True)) and w.flag(call.get(2, "assign", False)) is False
    site = w.trace.add(Loaded(w.m.site(call.node), instance)).site
    note_load(w, instance, call.get(0, "state_dict"), site)
    for tensor in modules.parameters(w, instance) if is_whole else ():
        graph.bump(tensor, site)
    if w.flag(call.get(2, "assign", False)):
        renewals.renew(w, instance, call.node)
    return w.m.unknown(call.node, sort="text")


def _compile(w: World, instance: Instance, state: ModuleState, call: Call) -> None:
    state.compiled_at = proxies.compiled_at(w, call)


def _get_submodule(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    found = dict(modules.descendants(instance)) | modules.named_tensors(w, instance)
    name = call.get(0, "target")
    return found[name] if isinstance(name, str) and name in found else calls.opaque(w.m, instance, call)


_METHODS: Final[dict[str, Handler]] = {
    "no_sync": lambda w, instance, state, call: distributed.no_sync(instance),
    "__init__": layers.initialise,
    "__call__": layers.call_module,
    "forward": layers.forward,
    "_conv_forward": layers.convolve,
    "compile": _compile,
    "parameters": _parameters,
    "named_parameters": partial(_tensors, True, False),
    "buffers": partial(_tensors, False, True),
    "named_buffers": partial(_tensors, True, True),
    "modules": partial(_modules, False, True),
    "named_modules": partial(_modules, True, True),
    "children": partial(_modules, False, False),
    "named_children": partial(_modules, True, False),
    "train": _train,
    "eval": _eval,
    **{name: partial(_move, name) for name in RETURN_SELF - {"train", "eval"}},
    "requires_grad_": _requires_grad_,
    "zero_grad": _zero_grad,
    "register_buffer": partial(_register, True),
    "register_parameter": partial(_register, False),
    "add_module": _add_module,
    "register_module": _add_module,
    "apply": _apply,
    "state_dict": _state_dict,
    "load_state_dict": _load_state_dict,
    **hooks.METHODS,
    "get_submodule": _get_submodule,
    "get_parameter": _get_submodule,
}


def has_method(state: ModuleState, name: str) -> bool:
    return name in _METHODS or name in _HARMLESS or (state.items is not None and name in _CONTAINER_METHODS)


def attribute(w: World, instance: Instance, state: ModuleState, name: str, node: ast.AST) -> Value:
    if name == "training":
        if state.training is None:
            state.training = w.m.decide("training", True, node).taken
        training_modes.note_test(w, instance, state, node)
        return state.training
    if has_method(state, name) or (name.startswith("__") and name != "__name__"):
        return Method(instance, name)
    if (inner := modules.proxied(instance)) is not MISSING:
        is_the_wrappers = state.inner != proxies.COMPILED_PART and attributes.exists(w.m, inner, name) is False
        return (
            w.m.derive("attribute", name, (instance,), node)
            if is_the_wrappers
            else attributes.get(w.m, inner, name, node)
        )
    if isinstance(state.items, Table) and name in state.items.entries:
        return state.items.entries[name][1]
    if state.layer is not None or name in REGISTRIES:
        # Reached round the side, the parts may be changed unseen.
        escape.escape(w.m, instance, thorough=name in REGISTRIES or modules.ORIGINAL_WEIGHT in state.hidden)
    return MISSING


def call_method(w: World, instance: Instance, state: ModuleState, name: str, call: Call) -> Value:
    if (method := _METHODS.get(name)) is not None:
        return method(w, instance, state, call)
    if name in _HARMLESS:
        return w.m.unknown(call.node, sort="text")
    if state.items is not None and name in _CONTAINER_METHODS:
        result = calls.call_modelled(w.m, state.items, name, call)
        return instance if name in ("append", "extend") else result
    return MISSING


def contents(instance: Instance, state: ModuleState) -> Value:
    """A list of modules goes over all its children, however they were added."""
    has_named_parts = state.kind == "torch.nn.ModuleList" and any(map(modules.state_of, instance.attributes.values()))
    if has_named_parts or (
        state.kind == "torch.nn.Sequential" and (instance.attributes or isinstance(state.items, Table))
    ):
        return Seq("list", [child for _, child in modules.children(instance)], modules.extent_of(instance))
    return MISSING if state.items is None else state.items


def item(w: World, instance: Instance, state: ModuleState, index: Value, node: ast.AST) -> Value:
    holder = contents(instance, state)
    if holder is MISSING:
        return MISSING
    found = containers.item(w.m, holder, index, node)
    if not isinstance(found, Seq):
        return found
    part = Instance(instance.cls, w.m.site(node), built=True)
    part.meaning = ModuleState(state.kind, items=found)
    return part


def store_item(w: World, module: Value, items: Seq | Table, index: Value, value: Value, node: ast.AST) -> None:
    state = modules.state_of(module)
    if state and "Parameter" in state.kind and isinstance(value, Tensor) and not value.is_parameter:
        value = creation.MODELS["torch.nn.Parameter"](w, Call(node, [value]))  # These containers wrap what they get.
    if isinstance(module, Instance):
        w.trace.add(Stored(w.m.site(node), module, str(index), value))
    containers.store_item(w.m, items, index, value, node)
