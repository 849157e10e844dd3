"""Calls things by the program's own names."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from ..record.journal import Operation, Trace, journal
from ..sites import Owner, Site, place_of
from . import source
from .failure import Failure

_OPERATIONS = {
    "__getitem__": "indexing",
    "__setitem__": "item assignment",
    "__float__": "`float()`",
    "__int__": "`int()`",
    "__array__": "NumPy",
    "step": "the optimizer's `step()`",
    "grad": "`autograd.grad`",
    "tensor": "`torch.tensor`",
    "": "code that was not recorded",
}
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
"""The attributes in which torch's wrappers keep a module. The program reaches its members without them."""


def operation_name(operation: Operation) -> str:
    return (
        _OPERATIONS.get(operation.name)
        or f"`{operation.name.strip('_') if '__' in operation.name else operation.name}`"
    )


def live_modules() -> list[nn.Module]:
    modules = (note.module() for note in list(journal.modules.values()))
    return [module for module in modules if module is not None and "_modules" in vars(module)]


def members(module: nn.Module) -> Iterator[tuple[str, Any]]:
    own = vars(module)
    for table in (own["_parameters"], own["_buffers"], own):
        yield from list(table.items())


def _is_held_by_result(module: object) -> bool:
    """As in `trainer = SFTTrainer("name")`, where a library's class builds the model and the variable is not it."""
    note = journal.modules.get(id(module))
    if note is None or note.builder is not Owner.LIBRARY or not note.site:
        return False
    value = getattr(source.statement_at(place_of(note.site[0])), "value", None)
    return isinstance(value, ast.Call) and source.called(value)[:1].isupper()


class Owners:
    """Finds the module that holds a tensor."""

    def __init__(self) -> None:
        self._holders: dict[int, tuple[nn.Module, str]] = {}
        self._roots: dict[int, str] = {}
        for module in live_modules():
            for name, value in (*vars(module)["_modules"].items(), *members(module)):
                if isinstance(value, (Tensor, nn.Module)):
                    self._holders.setdefault(id(value), (module, name))

    def name(self, member: object) -> str | None:
        """Such as `model.head.weight`."""
        parts: list[str] = []
        seen = set()
        while id(member) in self._holders and id(member) not in seen:
            seen.add(id(member))
            member, name = self._holders[id(member)]
            parts.insert(0, name)
        if not parts:
            return None
        return ".".join([self.root_name(member), *(part for part in parts if part not in _WRAPPED)])

    def root_name(self, module: object) -> str:
        if id(module) not in self._roots:
            name = None if _is_held_by_result(module) else source.built_name(journal.built_at(module))
            self._roots[id(module)] = name or type(module).__name__
        return self._roots[id(module)]

    def around(self, member: object) -> list[nn.Module]:
        """The modules that hold something, the nearest first."""
        chain: dict[int, nn.Module] = {}
        while id(member) in self._holders and id(self._holders[id(member)][0]) not in chain:
            member = self._holders[id(member)][0]
            chain[id(member)] = member
        return list(chain.values())

    def built_at(self, member: object) -> Site:
        holder = self._holders.get(id(member))
        return journal.built_at(holder[0]) if holder else ()


def tensor_name(tensor: Tensor | None, failure: Failure | None = None, trace: Trace | None = None) -> str:
    """A phrase for a tensor, which may be gone by now."""
    trace = trace or journal.trace(tensor)
    if tensor is None and trace is not None:
        tensor = trace.alive()
    name = _variable(tensor, failure) if tensor is not None else None
    if name is None and trace is not None and trace.made.site and trace.made.name:
        name = source.assigned_name(trace.made.site[0])
    if name is not None:
        return f"`{name}`"
    return f"the result of {operation_name(trace.made)}" if trace is not None and trace.made.name else "the tensor"


def _variable(tensor: Tensor, failure: Failure | None) -> str | None:
    if isinstance(tensor, nn.Parameter) and (name := Owners().name(tensor)):
        return name
    if failure is not None:
        for node, value in failure.expressions():
            if value is tensor:
                return ast.unparse(node)
    if name := Owners().name(tensor):
        return name
    for frame, _ in failure.program if failure is not None else ():
        for name, value in list(frame.f_globals.items()):
            if value is tensor and not name.startswith("_"):
                return name
    return None
