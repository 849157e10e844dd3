"""Builds and runs the layers and containers of `torch.nn`."""

from __future__ import annotations

from dataclasses import replace
from typing import Final

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.objects import attributes, containers, escape, iteration
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Extent, Instance, Seq, Table, Value, pack
from leaflint.model.events import LayerCall
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import Shape, Tensor
from leaflint.model.nn import distributed, modules, training_modes
from leaflint.model.nn.modules import ModuleState
from leaflint.model.ops import conversions, creation, ops
from leaflint.model.ops.optable import Layer, Slot
from leaflint.model.unknown import shadows, unknown_modules
from leaflint.model.world import World

_NO_LAYERS: Final = frozenset({Tensor, int, bool, float, str, type(None)})


def initialise(w: World, instance: Instance, state: ModuleState, call: Call) -> None:
    first = call.get(0, "modules")
    if state.layer is not None:
        _build(w, instance, state, state.layer, call)
        # A layer that is made of others leaves the setting of values to them.
        if (
            state.layer.parameters
            and not state.hidden
            and (own := attributes.special(w.m, instance, "reset_parameters")) is not MISSING
        ):
            calls.invoke(w.m, own, Call(call.node))
    elif state.kind in modules.WRAPPERS:
        _wrap(w, instance, state, call)
    elif isinstance(state.items, Table):
        if first is not None:
            containers.merge(w.m, state.items, first, call.node)
    elif state.items is None:
        escape.escape(w.m, *call.values())
    elif state.kind != "torch.nn.Sequential":
        if first is not None:
            containers.extend(state.items, iteration.collect(w.m, first, call.node))
    elif isinstance(first, Table):
        state.items = Table(dict(first.entries), first.extent)
    else:
        is_sample = call.more_arguments and call.arguments
        extent = Extent.SAMPLED if is_sample else Extent.OPEN if call.more_arguments else Extent.EXACT
        containers.extend(state.items, Seq("list", call.arguments, extent))


def _wrap(w: World, instance: Instance, state: ModuleState, call: Call) -> None:
    inner = instance.attributes["module"] = call.get(0, "module")
    if state.kind.endswith("DistributedDataParallel"):
        state.distributed = distributed.wrap(w, instance, inner, call)


def _build(w: World, instance: Instance, state: ModuleState, layer: Layer, call: Call) -> None:
    settings = state.settings
    for position, name in enumerate(layer.arguments):
        value = call.get(position, name, layer.defaults.get(name))
        settings[name] = w.m.unknown(call.node) if value is MISSING else value
    for name, value in settings.items():
        if modules.state_of(value):
            escape.escape(w.m, value, thorough=False)  # The layer uses it, or copies of it, in ways not measured.
        if not name.startswith("_"):
            instance.attributes[name] = value
    for slot in (*layer.parameters, *layer.buffers):
        present = {w.flag(settings[name]) for name in slot.needs} if slot.needs else ()
        if False in present:
            tensor = None
        elif slot in layer.buffers:
            tensor = graph.new_tensor("buffer", w.m.site(call.node))
            state.buffers.add(slot.name)
        else:
            tensor = creation.make_parameter(w, call, slot.name, _slot_shape(w, slot, settings))
            tensor.owner = instance
            if None in present or settings.get("_freeze", False) is not False:
                tensor.requires_grad = None
        if "." not in slot.name:
            instance.attributes[slot.name] = tensor
        elif tensor is not None:
            state.hidden[slot.name] = tensor


def _slot_shape(w: World, slot: Slot, settings: dict[str, Value]) -> Shape:
    if slot.shape is None:
        return None
    return tuple(w.integer(settings.get(size)) if isinstance(size, str) else size for size in slot.shape)


def from_pretrained(w: World, embedding: Value, call: Call) -> Value:
    weight = embedding.attributes.get("weight") if isinstance(embedding, Instance) else None
    if isinstance(weight, Tensor):
        frozen = w.flag(call.get(1, "freeze", True))
        weight.requires_grad, weight.flagged_at = None if frozen is None else not frozen, w.m.site(call.node)
    return embedding


def call_module(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    m = w.m
    if state.layer is None or state.layer.parameters:
        w.trace.add(LayerCall(m.site(call.node), instance, tuple(w.running), state.training is False))
    if state.layer is not None and state.layer.parameters and (given := shadows.as_tensor(w, call.get(0))) is not None:
        given.fed_a_layer = True
    for hook in (*w.module_pre_hooks, *state.pre_hooks):
        changed = calls.invoke(m, hook, Call(call.node, [instance, pack(*call.arguments)]))
        if changed is not None:
            call = Call(call.node, changed.items if isinstance(changed, Seq) else [changed], call.keywords)
    if state.backward_hooks:
        call = replace(call, arguments=[_watched(w, state, argument, call) for argument in call.arguments])
    outermost, result = training_modes.begin(w, instance, state, call.node), None
    w.running.append(instance)
    try:
        is_plain = state.compiled_at is None and not state.lowers_precision
        result = (_run_forward if is_plain else _run_in_own_mode)(w, instance, state, call)
    finally:
        w.running.pop()
        if outermost is not None:
            outermost.result, outermost.ended = result, m.clock
    if state.distributed is not None:
        distributed.note_forward(w, instance, state.distributed, result, call)
    for hook in (*w.module_hooks, *state.hooks):
        changed = calls.invoke(m, hook, Call(call.node, [instance, pack(*call.arguments), result]))
        result = result if changed is None else changed
    return _watched(w, state, result, call) if state.backward_hooks else result


def _run_forward(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    is_torchs_own = state.kind and instance.cls.node is None and "forward" not in instance.attributes
    return forward(w, instance, state, call) if is_torchs_own else calls.call_method(w.m, instance, "forward", call)


def _run_in_own_mode(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    hides_saves, compiled_at = w.mode.hides_saves or state.lowers_precision, w.mode.compiled_at or state.compiled_at
    with w.switched(replace(w.mode, hides_saves=hides_saves, compiled_at=compiled_at)):
        result = _run_forward(w, instance, state, call)
    return _in_full_precision(w, result, call) if state.lowers_precision else result


def _in_full_precision(w: World, value: Value, call: Call) -> Value:
    """Which results autocast has lowered, and so are copied, depends on the device."""
    if isinstance(value, Tensor) and not value.is_integral:
        return conversions.convert(w, value, call.node, None, "same", "float")
    if isinstance(value, Seq):
        return replace(value, items=[_in_full_precision(w, item, call) for item in value.items])
    if isinstance(value, Table):
        entries = value.entries.items()
        return replace(value, entries={at: (key, _in_full_precision(w, item, call)) for at, (key, item) in entries})
    return value


def _watched(w: World, state: ModuleState, value: Value, call: Call) -> Value:
    """For a full backward hook, what enters and leaves a module becomes a view that may not be written to."""
    if not isinstance(value, Tensor) or not value.requires_grad or not w.mode.enabled:
        return value
    view = graph.result_of(w, "backward hook", w.m.site(call.node), [value], frees=False).copy_layout(value)
    graph.make_view(view, value)
    view.view_limit, view.view_site = "hook", state.backward_hooks[0]
    return view


def forward(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    """The `forward` that torch supplies."""
    if state.layer is not None and state.settings.keys() >= state.layer.keywords:
        return _run_layer(w, instance, state, state.layer, call)
    if state.kind in modules.WRAPPERS or state.kind == modules.PROXY:
        return calls.invoke(w.m, instance.attributes.get(state.inner), call)
    if state.kind == "torch.nn.Sequential":
        w.m.step(w.m.statement)
        if w.m.exhausted:
            w.m.give_up("the call of a Sequential is out of budget", call.node)
            return calls.opaque(w.m, instance, call)
        value = call.get(0, "input")
        for _, child in modules.members(instance):
            if type(child) not in _NO_LAYERS:
                value = calls.invoke(w.m, child, Call(call.node, [value]))
        if state.items is None or state.items.extent is not Extent.OPEN:
            return value
        call = Call(call.node, [value])
    if state.foreign_parts is None:
        return calls.opaque(w.m, instance, call)
    escape.escape(w.m, instance, thorough=False)
    return unknown_modules.call(w, state.foreign_parts, call)


def _run_layer(w: World, instance: Instance, state: ModuleState, layer: Layer, call: Call) -> Value:
    is_convolution = instance.cls.node is not None and layer.name[:-2] == "torch.nn.Conv"
    if is_convolution and (own := attributes.special(w.m, instance, "_conv_forward")) is not MISSING:
        slots = [instance.attributes.get(name) for name in ("weight", "bias")]
        return calls.invoke(w.m, own, Call(call.node, [call.get(0, "input"), *slots]))
    return _apply_layer(w, instance, state, layer, call, instance.attributes)


def convolve(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    """A convolution's `_conv_forward`, which is given the weight and the bias to use."""
    if state.layer is None:
        return MISSING
    held = instance.attributes | {"weight": call.get(1, "weight"), "bias": call.get(2, "bias")}
    return _apply_layer(w, instance, state, state.layer, Call(call.node, [call.get(0, "input")]), held)


def _apply_layer(
    w: World, instance: Instance, state: ModuleState, layer: Layer, call: Call, held: dict[str, Value]
) -> Value:
    op = layer.forward
    arguments = ops.bind(op, call)
    if not arguments:
        return calls.opaque(w.m, instance, call)
    hidden, gradients = state.hidden, op.gradients
    for name in layer.slots:
        value = hidden[name] if name in hidden else held.get(name)
        if value is not None:
            arguments[name] = value
    for name, value in state.settings.items():
        if name not in arguments and name not in gradients and name != "dtype" and name != "device":
            arguments[name] = held.get(name, value)
    variant = ops.pick_variant(w, op, arguments, state.training) if op.variants else op
    if variant is None:
        return _either_way(w, op.name, call)
    weight = shadows.known_tensor(arguments.get("weight")) if "max_norm" in state.settings else None
    if weight is not None and w.m.likely(state.settings.get("max_norm")) is not None and w.flag(arguments["max_norm"]):
        graph.bump(weight, w.m.site(call.node))
    return ops.apply(w, variant, arguments, call.node)


def _either_way(w: World, name: str, call: Call) -> Value:
    """A layer that may work in place, or do nothing at all."""
    source = shadows.as_tensor(w, call.get(0, "input"))
    if source is None:
        return w.m.unknown(call.node)
    result = graph.result_of(w, name.rpartition(".")[2], w.m.site(call.node), [source], frees=None).copy_layout(source)
    graph.may_alias(result, source)
    result.traced = source.is_leaf is False
    if result.requires_grad is False and source.requires_grad is not False:
        result.requires_grad = None
    return result
