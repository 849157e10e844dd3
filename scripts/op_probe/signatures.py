"""Parameter names, from Python where torch has a signature and from the operator's schemas where it does not."""

from __future__ import annotations

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch._jit_internal import boolean_dispatched

from scripts.op_probe.sample import Sample, tensors_in


@dataclass(frozen=True, slots=True)
class Signature:
    parameters: tuple[str, ...]
    keyword_only: int = 0
    types: Mapping[str, str] = field(default_factory=dict)
    """The names of the types that each parameter takes in any overload."""
    optional: frozenset[str] = frozenset()
    defaults: Mapping[str, bool | str] = field(default_factory=dict)
    """Of the options that are a flag or a word. A layer's are those of its constructor."""


def _python_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    while function in boolean_dispatched:
        function = boolean_dispatched[function]["if_false"]
    return inspect.signature(function).parameters


def python_parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(
        f"*{name}" if parameter.kind is parameter.VAR_POSITIONAL else name
        for name, parameter in _python_parameters(function).items()
        if parameter.kind is not parameter.VAR_KEYWORD
    )


def signature_of(name: str, function: Callable[..., Any], samples: Sequence[Sample]) -> Signature:
    """Of several overloads, the one that takes most of the samples gives the positions; the others add keywords."""
    is_method = name.startswith("Tensor.")
    if name.endswith("__") or inspect.isgetsetdescriptor(getattr(function, "__self__", None)):
        return Signature(("self", "other")[: len(samples[0].args)], types={"other": "Tensor"})
    if inspect.isfunction(inspect.unwrap(function)):
        return _python_signature(function)
    overloads = _overloads(function.__name__, is_method)
    if not overloads:
        return Signature(())
    best = max(overloads, key=lambda overload: (sum(_takes(overload, s) for s in samples), len(_positional(overload))))
    names = [_keyword(argument, is_method) for argument in best]
    positional = _positional(best)
    if is_method and len(positional) == 2 and str(positional[1].type) == "List[int]" and names[1] != "dim":
        names[1] = f"*{names[1]}"
    keywords = [argument.name for overload in overloads for argument in overload if argument.kwarg_only]
    python_only = ["as_tuple"] if function.__name__ == "nonzero" else []
    parameters = tuple(dict.fromkeys(names + keywords + python_only))
    types: dict[str, str] = defaultdict(str)
    for overload in overloads:
        for at, argument in enumerate(overload):
            # Another overload's argument may come in under this one's name, by its position.
            for key in {_keyword(argument, is_method), *([] if argument.kwarg_only else names[at : at + 1])}:
                types[key] += f" {argument.real_type}"
    optional = frozenset(_keyword(a, is_method) for overload in overloads for a in overload if a.has_default_value())
    defaults = {a.name: a.default_value for a in best if isinstance(a.default_value, bool | str)}
    return Signature(parameters, len(parameters) - len(positional), dict(types), optional, defaults)


def _python_signature(function: Callable[..., Any]) -> Signature:
    names, found = python_parameters(function), _python_parameters(function)
    types = {name: f"{each.annotation} {type(each.default).__name__}" for name, each in found.items()}
    optional = frozenset(name for name, each in found.items() if each.default is not each.empty)
    defaults = {name: each.default for name, each in found.items() if isinstance(each.default, bool | str)}
    return Signature(names, sum(each.kind is each.KEYWORD_ONLY for each in found.values()), types, optional, defaults)


@cache
def _overloads(operator: str, is_method: bool) -> list[list[torch.Argument]]:
    found = []
    for schema in sorted(torch._C._jit_get_schemas_for_operator(f"aten::{operator}"), key=str):
        arguments = schema.arguments
        # TorchScript keeps its operators on lists and numbers under the same names.
        dispatched = torch._C._dispatch_has_kernel(f"{schema.name}.{schema.overload_name}".rstrip("."))
        if dispatched and not any(argument.is_out for argument in arguments):
            found.append(sorted(arguments, key=lambda argument: argument.name != "self") if is_method else arguments)
    return found


def _keyword(argument: torch.Argument, is_method: bool) -> str:
    return "input" if argument.name == "self" and not is_method else argument.name


def _positional(overload: Sequence[torch.Argument]) -> list[torch.Argument]:
    return [argument for argument in overload if not argument.kwarg_only]


def _takes(overload: Sequence[torch.Argument], sample: Sample) -> bool:
    positional = _positional(overload)
    return len(sample.args) <= len(positional) and all(
        value is None or bool(tensors_in(value)) == ("Tensor" in str(argument.type))
        for argument, value in zip(positional, sample.args, strict=False)
    )


def other_overloads(name: str, function: Callable[..., Any], like: Sample) -> Iterator[Sample]:
    """Calls made up from each schema of an operator, by position and by keyword, with and without its options."""
    if inspect.isfunction(inspect.unwrap(function)) or not (tensors := tensors_in(like.args)):
        return
    is_method, tensor = name.startswith("Tensor."), tensors[0]
    values = {
        "Tensor": tensor, "List[Tensor]": [tensor, tensor], "number": 2, "float": 0.5, "int": 1, "bool": True,
        "List[int]": list(tensor.shape), "ScalarType": torch.int32,
    }  # fmt: skip
    for overload in _overloads(function.__name__, is_method):
        made = {a: values.get(re.sub(r"Optional\[(.*)\]", r"\1", str(a.real_type))) for a in overload}
        needed = [a for a in overload if not a.has_default_value()]
        for chosen in (needed, [a for a in overload if a in needed or made[a] is not None]):
            keywords = {_keyword(a, is_method): made[a] for a in chosen if a.kwarg_only}
            positional = _positional(chosen)
            yield Sample(tuple(made[a] for a in positional), keywords)
            named = {_keyword(a, is_method): made[a] for a in positional[1:]}
            yield Sample(tuple(made[a] for a in positional[:1]), named | keywords)
