"""Measures `torch.nn` layers: what the constructor makes, and what `forward` does."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from leaflint.model.ops.optable import SWITCHES, Layer, Slot, Variant
from scripts.op_probe.functions import reseed
from scripts.op_probe.layer_samples import recipes
from scripts.op_probe.measure import measure
from scripts.op_probe.sample import Sample
from scripts.op_probe.signatures import Signature, python_parameters

Arguments = Mapping[str, Any]
Slots = Callable[[nn.Module], Iterator[tuple[str, Tensor]]]


def measure_layers() -> Iterator[Layer]:
    reseed()
    by_class: dict[str, list[tuple[Arguments, list[Sample]]]] = defaultdict(list)
    for names, arguments, calls in recipes():
        for name in names.split():
            by_class[name].append((arguments, calls))
    for name, uses in by_class.items():
        reseed()
        yield _measure_layer(f"torch.nn.{name}", getattr(nn, name), uses)


def _measure_layer(name: str, kind: type[nn.Module], uses: Sequence[tuple[Arguments, list[Sample]]]) -> Layer:
    constructor = _constructor(kind)
    defaults = {p.name: p.default for p in constructor if isinstance(p.default, bool | int | float | str | None)}
    flags = {flag: value for flag, value in defaults.items() if isinstance(value, bool)}
    samples = [sample for arguments, calls in uses for sample in _forward_samples(kind, arguments, flags, calls)]
    parameters = python_parameters(kind.forward)[1:]
    # With weights, a flag changes the slots or picks a kernel, and other devices have other kernels.
    options = {} if list(kind(**uses[0][0]).parameters()) else flags
    forward = measure(name, kind.forward, lambda _: Signature(parameters, defaults=options), samples)
    if forward is None:
        raise ValueError(f"no sample of {name} runs")
    arguments = uses[0][0]
    numbers = {key: value for key, value in {**defaults, **arguments}.items() if type(value) is int}
    return Layer(
        name,
        arguments=tuple(parameter.name for parameter in constructor),
        defaults=defaults,
        parameters=_slots(kind, nn.Module.named_parameters, arguments, list(flags), numbers),
        buffers=_slots(kind, nn.Module.named_buffers, arguments, list(flags), numbers),
        forward=forward,
    )


def _constructor(kind: type[nn.Module]) -> list[inspect.Parameter]:
    found = list(inspect.signature(kind.__init__).parameters.values())[1:]
    if issubclass(kind, nn.RNNBase):
        # These take `*args` and hand them to their base class, after its `mode`.
        found = list(inspect.signature(nn.RNNBase.__init__).parameters.values())[2:]
        if kind is nn.RNN:
            found.insert(3, found[3].replace(name="nonlinearity", default="tanh"))
    return [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _build(kind: type[nn.Module], arguments: Arguments) -> nn.Module | None:
    try:
        return kind(**arguments).requires_grad_(False)
    except (ValueError, AssertionError, RuntimeError):
        return None


def _forward_samples(
    kind: type[nn.Module], arguments: Arguments, flags: Mapping[str, bool], calls: Sequence[Sample]
) -> Iterator[Sample]:
    """The calls in both modes, on the plain layer and with each flag turned the other way."""
    for change in [{}, *({flag: not value} for flag, value in flags.items())]:
        for mode in (set(), {Variant.EVAL}):
            if (layer := _build(kind, settings := {**arguments, **change})) is not None:
                variants = frozenset(mode | {switch for switch in SWITCHES if switch in change})
                layer.train(not mode)
                yield from (replace(sample, variants=variants, layer=layer, settings=settings) for sample in calls)


def _slots(
    kind: type[nn.Module], read: Slots, arguments: Arguments, flags: Sequence[str], numbers: Mapping[str, int]
) -> tuple[Slot, ...]:
    full = {**arguments, **dict.fromkeys(flags, True)}

    def shapes(change: Arguments) -> dict[str, tuple[int, ...]] | None:
        layer = _build(kind, {**full, **change})
        return None if layer is None else {name: tuple(tensor.shape) for name, tensor in read(layer)}

    without = {flag: shapes({flag: False}) for flag in flags}
    changes: list[Arguments] = [{}, *({key: value * 2} for key, value in numbers.items())]
    if "normalized_shape" in full:
        changes.append({"normalized_shape": (2, 3)})
    builds = [({**numbers, **full, **change}, found) for change in changes if (found := shapes(change))]
    return tuple(
        Slot(
            name,
            needs=tuple(flag for flag, found in without.items() if found is not None and name not in found),
            shape=_shape([(given, found[name]) for given, found in builds if name in found], list(numbers)),
        )
        for name in shapes({}) or ()
    )


def _shape(
    builds: Sequence[tuple[Arguments, tuple[int, ...]]], numbers: Sequence[str]
) -> tuple[str | int | None, ...] | None:
    if len({len(shape) for _, shape in builds}) > 1:
        return None

    def size(at: int) -> str | int | None:
        named = [key for key in numbers if all(given[key] == shape[at] for given, shape in builds)]
        sizes = {shape[at] for _, shape in builds}
        return named[0] if named else sizes.pop() if len(sizes) == 1 else None

    return tuple(size(at) for at in range(len(builds[0][1])))
