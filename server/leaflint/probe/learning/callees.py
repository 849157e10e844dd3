"""Describes what a call of the program turned out to call. No code of the program is run to find out."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any

import torch
from torch import nn

from ..sites import OWNERS, Owner
from .frames import first_argument

Met = dict[str, Any]

_CALLS_AN_OBJECT = ("_wrapped_call_impl", "_call_impl", "__call__")
_PUBLIC_HOMES = (nn, nn.parallel, nn.functional, torch.optim, torch)
_CONTAINERS = (nn.Sequential, nn.DataParallel, nn.parallel.DistributedDataParallel)
_MOST_KINDS = 8
_MOST_PARTS = 64
_MOST_READ = 500


def met_in(frames: list[FrameType], caller: FrameType) -> Met | None:
    """`frames` are those of the call that `caller` is making, the outermost first."""
    for frame in frames:
        code, owner = frame.f_code, OWNERS[frame.f_code.co_filename]
        if owner is Owner.PROBE or (owner is Owner.TORCH and code.co_name.startswith("decorate_")):
            continue
        subject = first_argument(frame)
        if issubclass(type(subject), torch.Tensor) and owner is Owner.TORCH and code.co_varnames[:1] == ("self",):
            return None
        if code.co_name in _CALLS_AN_OBJECT and subject is not None:
            return describe_object(subject)
        if code.co_name == "__init__" and subject is not None:
            return {"kind": "class", **name_of(type(subject))}
        if code.co_varnames[:1] == ("self",) and subject is not None:
            return {**describe_object(subject), "method": code.co_name, "is_own": subject is first_argument(caller)}
        function = frame.f_globals.get(code.co_name)
        if owner is Owner.PROGRAM and function is not None:
            return {"kind": "function", "path": code.co_filename, "name": code.co_name}
        return torch_function(function)
    return None


def add_to(known: list[Met], met: Met) -> None:
    """Keeps one of each class. If several objects of it were met, it keeps only what they have in common."""
    alike = next((each for each in known if _kind_of(each) == _kind_of(met)), None)
    if alike is None:
        known += [met] if len(known) < _MOST_KINDS else []
        return
    for key in ("id", "options", "parts"):
        if _without_ids(alike.get(key)) != _without_ids(met.get(key)):
            alike.pop(key, None)
    if met.get("trains") is False:
        alike["trains"] = False


def _kind_of(met: Met) -> tuple[object, ...]:
    return met["name"], met.get("path"), met.get("method")


def _without_ids(value: Any) -> Any:
    return [(part["name"], part.get("options")) for part in value] if type(value) is list else value


def torch_function(function: object) -> Met | None:
    name = _public_name(function) if type(function) in (FunctionType, type(torch.add)) else None
    return {"kind": "function", "name": name} if name else None


def returns_result_of(frame: FrameType, function: object) -> bool:
    """Whether a frame of torch's own hands back what an operation gives, if that is the last that it makes."""
    if frame.f_code.co_name in _CALLS_AN_OBJECT:
        kind = type(first_argument(frame))
        return issubclass(kind, nn.Module) and not issubclass(kind, (nn.RNNBase, nn.MultiheadAttention))
    return frame.f_code is getattr(function, "__code__", None)


def describe_object(value: Any) -> Met:
    if is_module(value):
        value = vars(value)["_modules"].get("_orig_mod", value)  # What `torch.compile` was given.
    met = {"kind": "object", "id": id(value), **name_of(type(value))}
    if is_module(value):
        met["trains"] = all(parameter.requires_grad for parameter in itertools.islice(_parameters(value), _MOST_READ))
    if is_module(value) and met["name"].startswith("torch.nn."):
        own = vars(value)
        options = {name: each for name, each in own.items() if type(each) is bool and name[0] != "_"}
        options.update({name: each is not None for name, each in own["_parameters"].items() if name == "bias"})
        met["options"] = {name: each for name, each in options.items() if name != "training"}
        if type(value) in _CONTAINERS and len(own["_modules"]) <= _MOST_PARTS:
            met["parts"] = [describe_object(part) for part in own["_modules"].values()]
    return met


def is_module(value: object) -> bool:
    """One whose construction has begun."""
    return issubclass(type(value), nn.Module) and "_modules" in vars(value)


def _parameters(module: Any) -> Iterator[Any]:
    """Its own `parameters()` may be the program's code."""
    pending, seen = [module], {id(module)}
    while pending and len(seen) < _MOST_READ:
        own = vars(pending.pop())
        yield from (parameter for _, parameter in own["_parameters"].items() if parameter is not None)
        parts = [part for _, part in own["_modules"].items() if is_module(part) and id(part) not in seen]
        seen.update(map(id, parts))
        pending += parts


def name_of(kind: type) -> Met:
    methods = (each for each in vars(kind).values() if type(each) is FunctionType)
    written = (each.__code__.co_filename for each in methods if each.__module__ == kind.__module__)
    path = getattr(sys.modules.get(kind.__module__), "__file__", None) or next(written, None)
    if path and OWNERS[path] is Owner.PROGRAM:
        return {"path": path, "name": kind.__qualname__}
    return {"name": _public_name(kind) or f"{kind.__module__}.{kind.__qualname__}"}


def _public_name(value: Any) -> str | None:
    name = value.__name__
    return next((f"{home.__name__}.{name}" for home in _PUBLIC_HOMES if vars(home).get(name) is value), None)
