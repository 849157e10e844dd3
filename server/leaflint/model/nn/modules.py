"""What an `nn.Module` holds: its parameters, buffers and children."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Final

from leaflint.index.facts import facts_of
from leaflint.interpreter.objects import attributes, classes
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import (
    CONSTANT_TYPES,
    MISSING,
    Class,
    Extent,
    Instance,
    Seq,
    Symbol,
    Table,
    Value,
)
from leaflint.model.descriptions import Body
from leaflint.model.events import BufferTracked, Distributed, ModeSwitch, Refused, Stored
from leaflint.model.graph.tensors import Maybe, Tensor
from leaflint.model.ops.opdata import find_layer
from leaflint.model.ops.optable import Layer
from leaflint.model.unknown import shadows, unknown_modules
from leaflint.model.unknown.notes import notes_of
from leaflint.model.world import World

LISTS: Final = frozenset({"torch.nn.Sequential", "torch.nn.ModuleList", "torch.nn.ParameterList"})
DICTS: Final = frozenset({"torch.nn.ModuleDict", "torch.nn.ParameterDict"})
WRAPPERS: Final = frozenset({"torch.nn.DataParallel", "torch.nn.parallel.DistributedDataParallel"})
BASES: Final = frozenset({"torch.nn.Module", "torch.jit.ScriptModule"}) | LISTS | DICTS | WRAPPERS
PROXY: Final = "proxy"
"""The kind of a library's wrapper that hands on calls, and the attributes that it lacks, to the module inside."""
_PLAIN: Final = CONSTANT_TYPES | {Tensor, Seq}
ORIGINAL_WEIGHT: Final = "?"
"""The hidden parameter of a layer whose `weight` is computed. Its real name depends on how."""


@dataclass(eq=False, slots=True)
class ModuleState:
    kind: str
    """The dotted name of the torch class that it is or derives from; empty for another library's."""
    layer: Layer | None = None
    settings: dict[str, Value] = field(default_factory=dict)
    items: Seq | Table | None = None
    """The contents of a container."""
    buffers: set[str] = field(default_factory=set)
    hidden: dict[str, Tensor] = field(default_factory=dict)
    """Parameters of a layer's own children, by dotted name."""
    training: Maybe = True
    switch: ModeSwitch | None = None
    """What last set `training`."""
    hooks: list[Value] = field(default_factory=list)
    pre_hooks: list[Value] = field(default_factory=list)
    backward_hooks: list[Site] = field(default_factory=list)
    """Where each of its full backward hooks was registered."""
    distributed: Distributed | None = None
    inner: str = "module"
    """The attribute in which a wrapper keeps its module."""
    wrapped_as: str = ""
    """The class of a library's wrapper that is taken for the module itself, such as `PeftModel`."""
    compiled_at: Site | None = None
    lowers_precision: bool = False
    """A library runs its `forward` under autocast, and gives back copies of the results in full precision."""
    extended: bool = False
    """Code that is not followed may have given it more attributes."""
    foreign_parts: Symbol | None = None
    """Stands for whatever an unknown base class adds."""
    parcel: Value = None
    """It and its parts, as they were when unseen code last had them."""


def state_of(value: Value) -> ModuleState | None:
    return value.meaning if type(value) is Instance and type(value.meaning) is ModuleState else None


def proxied(value: Value) -> Value:
    """What a proxy wraps. MISSING for any other value."""
    state = state_of(value)
    if state is None or state.kind != PROXY or not isinstance(value, Instance):
        return MISSING
    return value.attributes.get(state.inner, MISSING)


def unwrapped(value: Value) -> Value:
    return value if (inner := proxied(value)) is MISSING else unwrapped(inner)


def module_kind(w: World, cls: Class, canonical: tuple[str, ...]) -> str | None:
    """Which torch module a class derives from: "" if only its `forward` suggests one, None if none."""
    known = next((base for base in canonical if base in BASES or find_layer(base) is not None), None)
    if known is not None:
        return known
    if any(base.startswith("torch.nn.") for base in canonical) or any(b.is_module for b in w.libraries.bases_of(cls)):
        return ""
    if any(base.startswith("torch.") for base in canonical):
        return None
    return "" if attributes.member(w.m, cls.lineage, "forward") is not MISSING else None


def create(w: World, instance: Instance, kind: str) -> None:
    state = instance.meaning = ModuleState(kind, find_layer(kind))
    if kind in LISTS:
        state.items = Seq("list", [], born=w.m.clock)
    elif kind in DICTS:
        state.items = Table(born=w.m.clock)
    elif not kind:
        is_described = any(base.is_module for base in w.libraries.bases_of(instance.cls))
        state.foreign_parts = (Body if is_described else Symbol)("unknown", "", (), w.m.site(instance.site.node))
    if kind == "" or len(instance.cls.foreign) > 1:
        instance.open = True


def members(instance: Instance) -> Iterable[tuple[str, Value]]:
    state = state_of(instance)
    return instance.attributes.items() if state is None or state.items is None else _items_first(instance, state)


def _items_first(instance: Instance, state: ModuleState) -> Iterator[tuple[str, Value]]:
    if isinstance(state.items, Seq):
        is_exact = state.items.extent is Extent.EXACT
        yield from ((str(at) if is_exact or not at else "#" * at, item) for at, item in enumerate(state.items.items))
    elif isinstance(state.items, Table):
        yield from ((key if isinstance(key, str) else "?", item) for key, item in state.items.entries.values())
    yield from instance.attributes.items()


def may_be_module(value: Value) -> bool:
    if not isinstance(value, Symbol) or value.sort or value.inert or value.meaning is not None:
        return False
    is_opaque_result = value.how in ("call", "method") or (value.how == "unknown" and not value.name)
    return is_opaque_result or unknown_modules.weights_known(value)


def children(instance: Instance) -> list[tuple[str, Value]]:
    found: list[tuple[str, Value]] = []
    for name, value in members(instance):
        if isinstance(value, Symbol):
            value = unknown_modules.instance_presumed_so_far(value) or value
        if type(value) is Instance:
            if type(value.meaning) is ModuleState:
                found.append((name, value))
        elif type(value) not in _PLAIN and (may_be_module(value) or _is_handed_in(instance, name, value)):
            found.append((name, value))
    return found


def _is_handed_in(holder: Instance, name: str, value: Value) -> bool:
    """An unknown argument, or the result of an unknown call, that a module keeps and calls as it would a layer."""
    if not isinstance(value, Symbol) or value.sort or value.inert or value.setting:
        return False
    # What an unknown callable gives for plain data is first taken for a tensor, though it may be a factory's model.
    if not (value.how == "call" and shadows.known_tensor(value)) and (value.how != "input" or value.meaning):
        return False
    if (state := state_of(holder)) is None:
        return False
    is_entry = state.items is not None and name not in holder.attributes
    methods = (method for _, method in classes.methods_of(holder.cls))
    return is_entry or name == "module" or any(name in facts_of(m).calls for m in methods)


def holds_unknowns(instance: Instance) -> bool:
    """Whether it keeps, at any depth, a value that could be a layer or a parameter."""
    parts = (part for _, part in descendants(instance) if isinstance(part, Instance))
    held = (value for part in parts for _, value in members(part))
    return any(isinstance(value, Symbol) and not (value.sort or value.setting) for value in held)


def descendants(instance: Instance, prefix: str = "", seen: set[Instance] | None = None) -> Iterator[tuple[str, Value]]:
    """The module itself and all below it, with dotted names."""
    seen = set() if seen is None else seen
    seen.add(instance)
    yield prefix, instance
    for name, child in children(instance):
        path = f"{prefix}.{name}" if prefix else name
        if not isinstance(child, Instance):
            yield path, child
        elif child not in seen:
            yield from descendants(child, path, seen)


def tensors_below(instance: Instance) -> list[Tensor]:
    """The tensors that a module, and the known modules below it, hold directly."""
    parts = [part for _, part in descendants(instance) if isinstance(part, Instance)]
    bodies = (state.foreign_parts for part in parts if part.cls.node is None and (state := state_of(part)))
    stand_ins = (notes_of(body).weights for body in bodies if body is not None)
    return [held for part in parts for _, held in members(part) if isinstance(held, Tensor)] + [
        *filter(None, stand_ins)
    ]


def extent_of(instance: Instance) -> Extent:
    """How fully the known parts of a module stand for all of them."""
    for _, part in descendants(instance):
        state = state_of(part)
        if state is None or state.foreign_parts or (isinstance(part, Instance) and part.open):
            return Extent.SAMPLED
        if state.items is not None and state.items.extent is not Extent.EXACT:
            return Extent.SAMPLED
        if state.hidden or state.settings.get("num_layers", 1) != 1:
            return Extent.SAMPLED
    return Extent.EXACT


def named_tensors(w: World, instance: Instance, buffers: bool = False, recurse: bool = True) -> dict[str, Tensor]:
    found: dict[Tensor, str] = {}
    for prefix, part in descendants(instance) if recurse else [("", instance)]:
        dot = f"{prefix}." if prefix else ""
        state = state_of(part)
        unknown = part if isinstance(part, Symbol) else state and state.foreign_parts
        if isinstance(unknown, Symbol) and not buffers:
            found.setdefault(unknown_modules.weights_of_part(w, unknown), f"{dot}?")
        if state is None or not isinstance(part, Instance):
            continue
        for name, value in (*members(part), *state.hidden.items()):
            if type(value) is Tensor and (
                name in state.buffers if buffers else value.is_parameter and name not in state.buffers
            ):
                found.setdefault(value, dot + name)
    return {name: tensor for tensor, name in found.items()}


def parameters(w: World, instance: Instance) -> list[Tensor]:
    return list(named_tensors(w, instance).values())


def store(w: World, instance: Instance, name: str, value: Value, node: ast.AST) -> None:
    site, previous = w.m.site(node), instance.attributes.get(name)
    tensor, state = shadows.known_tensor(value), state_of(instance)
    is_registered = isinstance(previous, Tensor) and previous.is_parameter and state and name not in state.buffers
    if state is not None and tensor is not None and tensor.is_parameter:
        state.buffers.discard(name)
    elif isinstance(value, Tensor) and value.traced and is_registered and state is not None and not state.extended:
        w.trace.add(Refused(site, "non-leaf-parameter", value))
        return
    if tensor is not None and tensor.is_parameter and tensor.owner is None:
        tensor.owner, tensor.name = instance, name
    if tensor is not None or isinstance(value, (Instance, Seq, Table)):
        w.trace.add(Stored(site, instance, name, value))
    if state is not None and name in state.buffers:
        note_buffer(w, instance, name, value, site)
    instance.attributes[name] = value


def note_buffer(w: World, instance: Instance, name: str, value: Value, site: Site) -> None:
    if (tensor := shadows.known_tensor(value)) is not None:
        tensor.buffer_of = instance, name
        if tensor.node is not None and tensor.requires_grad:
            w.trace.add(BufferTracked(site, instance, name, tensor, tensor.node))
