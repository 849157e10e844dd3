"""The program's modules as an audit asks about them. An instance holds them, and so lasts for one event only."""

from __future__ import annotations

import sys
from collections import Counter
from typing import NamedTuple

from torch import Tensor, nn

from ..explain.names import Owners, live_modules
from ..record.journal import ModuleNote, Switch, Trace, journal
from ..record.recorder import DRAWS, LOADS
from ..sites import OWNERS, Owner, Site, frames_from

_MOST_NAMES = 4


class Part(NamedTuple):
    name: str
    identity: int
    size: int
    """How many parameters in it are as frozen, or as trainable, as the one that is being named."""


Lineage = tuple[Part, ...]
"""The modules around a parameter, the outermost first, and then the parameter."""


def collapse(lineages: list[Lineage]) -> str:
    """Names parameters by the largest modules that hold no others."""
    counts = Counter(part for lineage in lineages for part in lineage)
    wholes = (next(part for part in lineage if counts[part] >= part.size) for lineage in lineages)
    *names, last = list(dict.fromkeys(f"`{part.name}`" for part in wholes)) or [""]
    if len(names) >= _MOST_NAMES:
        names, last = names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 2} more"
    return f"{', '.join(names)} and {last}" if names else last


def _variable(tensor: Tensor) -> str:
    """Of a tensor that no module holds."""
    variables = vars(sys.modules["__main__"]).copy()
    for frame in frames_from(sys._getframe()):
        variables.update(frame.f_globals if OWNERS[frame.f_code.co_filename] is Owner.PROGRAM else {})
    names = (name for name, value in variables.items() if value is tensor)
    return next(names, f"{type(tensor).__name__}{list(tensor.shape)}")


def note_of(module: object) -> ModuleNote | None:
    return journal.modules.get(id(module))


def is_random(tensor: Tensor) -> bool:
    """Whether it was seen to be filled with random numbers, and has been neither loaded nor trained since."""
    trace = journal.trace(tensor)
    return trace is not None and trace.filled is not None and trace.filled.name in DRAWS and not _was_stepped(trace)


def _was_stepped(trace: Trace) -> bool:
    return any(write.operation.name == "step" for write in trace.writes)


def _is_in_constructor(site: Site, module: object) -> bool:
    constructors = (getattr(vars(kind).get("__init__"), "__code__", None) for kind in type(module).__mro__)
    return bool(site) and site[0][0] in constructors


def resting_modules() -> list[tuple[nn.Module, Switch]]:
    """Those on which `eval()` itself was called, and which are still in that mode."""
    switched = [(note.module(), note.switch) for note in list(journal.modules.values()) if note.switch]
    return [(one, switch) for one, switch in switched if one is not None and not one.training and not switch.training]


class Models(Owners):
    def __init__(self) -> None:
        super().__init__()
        self._parts: dict[tuple[int, bool], Part] = {}

    def lineage(self, tensor: Tensor) -> Lineage:
        own = Part(self.name(tensor) or _variable(tensor), id(tensor), 1)
        return (*(self.part(module, tensor.requires_grad) for module in reversed(self.around(tensor))), own)

    def part(self, module: nn.Module, requires_grad: bool = True) -> Part:
        key = (id(module), requires_grad)
        if key not in self._parts:
            size = sum(tensor.requires_grad == requires_grad for tensor in module.parameters())
            # A module with none is named by what it holds, which is then a plain tensor.
            self._parts[key] = Part(self.name(module) or self.root_name(module), id(module), size or 2**30)
        return self._parts[key]

    def made_at(self, tensor: Tensor) -> Site:
        trace = journal.trace(tensor)
        if trace is None:
            return self.built_at(tensor)
        # A parameter is first seen when its layer fills it.
        holder = next(iter(self.around(tensor)), None)
        is_seen_made = trace.made.name or _is_in_constructor(trace.made.site, holder)
        return trace.made.site if is_seen_made else self.built_at(tensor) or trace.made.site

    def filled_at(self, tensor: Tensor) -> Site:
        trace = journal.trace(tensor)
        return trace.filled.site if trace is not None and trace.filled is not None else ()

    def has_learnt(self, tensor: Tensor) -> bool:
        """Whether it was loaded or trained. A library's loader puts in tensors that were never filled in sight."""
        trace = journal.trace(tensor)
        if trace is None or trace.filled is None:
            return not self.is_programs_own(tensor)
        return trace.filled.name in LOADS or _was_stepped(trace)

    def all_parameters(self) -> list[Tensor]:
        return [one for module in live_modules() for one in module.parameters(recurse=False)]

    def is_programs_own(self, tensor: Tensor | nn.Module) -> bool:
        """As opposed to a part of a model that came whole from a library or a file."""
        for note in filter(None, map(note_of, self.around(tensor))):
            if note.loaded or note.builder is not Owner.TORCH:
                return note.builder is Owner.PROGRAM and not note.loaded
        return True

    def last_switch(self, module: nn.Module) -> Switch | None:
        """The call of `train()` or `eval()` that last reached a module."""
        switches = (note.switch for note in map(note_of, (module, *self.around(module))) if note and note.switch)
        return max(switches, key=lambda switch: switch.operation.serial, default=None)

    def twins(self, tensor: Tensor) -> list[Tensor]:
        """The same parameter in other modules of the same build, as a model is to its teacher or target."""
        found: list[Tensor] = []
        for module in self.around(tensor)[1:] or self.around(tensor):
            build = [(name, one.shape) for name, one in module.named_parameters()]
            index = next((index for index, one in enumerate(module.parameters()) if one is tensor), None)
            for other in live_modules() if index is not None else ():
                if type(other) is type(module) and other is not module and not self.are_listed_together(module, other):
                    theirs = list(other.named_parameters())
                    if [(name, one.shape) for name, one in theirs] == build:
                        found.append(theirs[index or 0][1])
        return found

    def are_listed_together(self, one: nn.Module, other: nn.Module) -> bool:
        lists = [id(outer) for outer in self.around(one) if isinstance(outer, (nn.ModuleList, nn.Sequential))]
        return any(id(outer) in lists for outer in self.around(other))
