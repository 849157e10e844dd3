"""One example call of an op, and running it on fresh copies of its tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from leaflint.model.ops.optable import Variant

Place = tuple[str, int]
"""A parameter's name, and the position among the tensors that were passed for it."""
Convert = Callable[[Place, Tensor], Tensor]


@dataclass(frozen=True, slots=True)
class Sample:
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    variants: frozenset[Variant] = frozenset()
    layer: nn.Module | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What the layer was built with."""

    def names(self, parameters: Sequence[str]) -> list[str]:
        """The parameter that each positional argument goes to."""
        star = next((at for at, name in enumerate(parameters) if name.startswith("*")), len(self.args))
        return [parameters[min(at, star)].lstrip("*") for at in range(len(self.args))]

    def bind(self, parameters: Sequence[str]) -> dict[str, Any]:
        return dict(zip(self.names(parameters), self.args, strict=True)) | dict(self.kwargs)


def call(*args: Any, **kwargs: Any) -> Sample:
    return Sample(args, kwargs)


def floats(*shape: int) -> Tensor:
    return torch.randn(shape)


def fractions(*shape: int) -> Tensor:
    return torch.rand(shape) * 0.8 + 0.1


def indices(*shape: int, below: int = 3) -> Tensor:
    return torch.randint(below, shape)


def mask(*shape: int) -> Tensor:
    return torch.arange(torch.Size(shape).numel()).reshape(shape) % 2 == 0


def signs(*shape: int) -> Tensor:
    return mask(*shape) * 2.0 - 1.0


def leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    """What nested tuples and lists hold, each with its dotted position."""
    if isinstance(value, tuple | list):
        for at, item in enumerate(value):
            yield from leaves(item, f"{path}.{at}" if path else str(at))
    else:
        yield path, value


def tensors_in(value: object) -> list[Tensor]:
    return [item for _, item in leaves(value) if isinstance(item, Tensor)]


def copy(place: Place, tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def strided(tensor: Tensor) -> Tensor:
    """A copy with the same values, and its dimensions laid out in another order."""
    return copy(("", 0), tensor.transpose(0, -1)).transpose(0, -1).detach()


class Run:
    """A finished call: its operands by name, how they were before, and its results."""

    def __init__(
        self, function: Callable[..., Any], parameters: Sequence[str], sample: Sample, convert: Convert = copy
    ) -> None:
        self.sample = sample
        self.arguments = sample.bind(parameters)
        self.operands: dict[Place, Tensor] = {}
        self._convert = convert
        args = [self._replace(name, value) for name, value in zip(sample.names(parameters), sample.args, strict=True)]
        kwargs = {name: self._replace(name, value) for name, value in sample.kwargs.items()}
        self.passed = list(self.operands.values())
        self.shapes = [tensor.shape for tensor in self.passed]
        if sample.layer is not None:
            slots = [*sample.layer.named_parameters(), *sample.layer.named_buffers()]
            self.operands |= {(name, 0): tensor for name, tensor in slots}
            function = sample.layer
        before = {place: tensor._version for place, tensor in self.operands.items()}
        self.returned = function(*args, **kwargs)
        self.results = tensors_in(self.returned)
        self.written = {name for (name, at), tensor in self.operands.items() if tensor._version != before[name, at]}

    def _replace(self, name: str, value: object) -> object:
        if isinstance(value, Tensor):
            place = (name, sum(other == name for other, _ in self.operands))
            self.operands[place] = self._convert(place, value)
            return self.operands[place]
        if isinstance(value, tuple | list) and tensors_in(value):
            return type(value)(self._replace(name, item) for item in value)
        return value


def attempt(
    function: Callable[..., Any], parameters: Sequence[str], sample: Sample, convert: Convert = copy
) -> Run | None:
    """The run, or None if torch refuses the call or gives anything but dense tensors."""
    try:
        run = Run(function, parameters, sample, convert)
    except (RuntimeError, TypeError, ValueError, IndexError, AssertionError, AttributeError):
        return None
    dense = all(isinstance(item, Tensor) and item.layout == torch.strided for _, item in leaves(run.returned))
    return run if dense and run.results and run.passed else None
