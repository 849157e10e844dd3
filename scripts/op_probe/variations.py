"""Calls that differ from an op's samples in one optional argument, with a value of each type that it takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from scripts.op_probe.sample import Sample, fractions, tensors_in
from scripts.op_probe.signatures import Signature

WORDS = (
    *("none", "sum", "mean", "batchmean", "max", "add", "multiply", "tanh", "constant", "reflect", "replicate"),
    *("circular", "nearest", "linear", "bilinear", "bicubic", "trilinear", "area", "border"),
)
_BY_TYPE: dict[str, list[Any]] = {
    "bool": [False, True],
    "float": [2.0],
    "number": [2.0],
    "str": list(WORDS),
    "ScalarType": [torch.float64],
    "dtype": [torch.float64],
    "MemoryFormat": [torch.channels_last],
}
_NO_OPTIONS = frozenset({"out", "pin_memory"})


def variations(
    signature: Signature, samples: Sequence[Sample], taken: set[str]
) -> Iterator[tuple[str, Any, list[Sample]]]:
    """Each argument and value, with a few samples that have it. `taken` has the arguments that pick a variant."""
    bases = list({id(sample): sample for sample in (samples[0], samples[-1])}.values())
    for name in signature.parameters:
        if name not in signature.optional or name in taken or name in _NO_OPTIONS:
            continue
        types = signature.types[name]
        values = [value for kind, some in _BY_TYPE.items() if kind in types for value in some]
        values += [0] if name == "dim" else [torch.float64] if name == "dtype" else []
        for value in {repr(value): value for value in values}.values():
            yield name, value, [given(signature, sample, name, value) for sample in bases]
        if "Tensor" in types:
            shape = tensors_in([bases[0].args, list(bases[0].kwargs.values())])[0].shape
            shapes = dict.fromkeys([shape, shape[-1:], shape[1:2], (*shape[:-1], *shape[-2:-1])])
            yield name, None, [given(signature, bases[0], name, fractions(*each)) for each in shapes if each]


def given(signature: Signature, sample: Sample, name: str, value: Any) -> Sample:
    names = sample.names(signature.parameters)
    if name not in names:
        return replace(sample, kwargs={**sample.kwargs, name: value})
    return replace(sample, args=tuple(value if at == name else old for at, old in zip(names, sample.args, strict=True)))
