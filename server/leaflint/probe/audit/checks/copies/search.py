"""Finds the copies of a model that no optimizer trains, by one parameter that stands for all."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from ....explain.families.renamed_weights import PREFIXES
from ....record.journal import Trace, journal
from ....record.recorder import first_sight
from ....sites import OWNERS, Owner, Site
from ... import values
from ...models import Models, note_of
from ...parameters import Roster
from ..base import Step
from .aliases import SCALED, origin

_SMALL = 65536
_MOST_COPIES = 4


class Copy:
    def __init__(self, tensor: Tensor, original: Tensor, site: Site, serial: int) -> None:
        self.trace, self.original = (journal.trace(one) or first_sight(one, ()) for one in (tensor, original))
        self.site, self.serial = site, serial
        self.checksum = values.checksum(tensor)
        self.is_equal = self.checksum == values.checksum(original)
        """Whether it had the model's values when it was found."""
        self.is_a_module = self.is_torchs_average = self.has_changed = False
        self.wrapper: tuple[str, Site] | None = None
        """The prefix that the model's names have and its own lack, and where that comes from."""
        self.statistics: tuple[Trace, Trace] | None = None
        """A running mean of one of its batch norms, and the model's."""

    def look(self) -> None:
        """One that is gone while its model lives was replaced by a newer one."""
        tensor = self.trace.alive()
        if tensor is not None:
            self.has_changed = self.has_changed or values.checksum(tensor) != self.checksum
        elif self.original.alive() is not None:
            self.has_changed = True


class Followed:
    """A copy of a model that trains, and what has been done with it."""

    def __init__(self, copy: Copy, step: Step) -> None:
        self.copy, self.optimizer, self.stepped_at = copy, step.optimizer, step.site
        self.blended_at: Site = ()
        self.blends = 0
        self.used_in_steps: set[int] = set()
        self.start: tuple[Site, float] | None = None
        """The load that left it behind, and how far from the model it then was."""
        self.restart: Site = ()
        """The load after which it is the model's weights again, and no longer their average."""
        self.statistics = [values.checksum(trace.alive()) for trace in copy.statistics or ()]
        self.have_statistics_moved = False


def witness_among(tensors: Iterable[Tensor]) -> Tensor | None:
    """The last that is cheap to read. A matrix is best, since many vectors begin with the same zeros or ones."""
    ranked = sorted(tensors, key=lambda one: (one.numel() <= _SMALL, one.dim() > 1))
    return next((one for one in ranked[-1:] if values.checksum(one) is not None), None)


def copies_of(original: Tensor, roster: Roster, holders: Iterable[tuple[Any, Site]]) -> list[Copy]:
    """The holders are objects of the program that may have kept a `deepcopy`, which leaves no note."""
    models, trace = Models(), journal.trace(original)
    twins = {id(one): one for one in models.twins(original) if one is not original and not _is_trained(one, roster)}
    copies = [_of_module(twin, original, models) for twin in twins.values()]
    clones = [one for one in journal.operations if one.name == "clone" and one.outputs]
    for operation in (one for one in clones if origin(one.inputs[0], SCALED).trace is trace):
        if sum(one.site == operation.site for one in clones) > 1:  # A single tensor is no copy of the model.
            made = operation.outputs[0].trace
            # What is kept may be a detached alias of the clone.
            kept = (use.trace for one in journal.operations for use in one.outputs if origin(use).trace is made)
            tensor = next((tensor for one in kept if (tensor := one.alive()) is not None), None)
            copies += [] if tensor is None else [Copy(tensor, original, operation.site, operation.serial)]
    known, checksum = {id(original), *(id(copy.trace.alive()) for copy in copies)}, values.checksum(original)
    for holder, site in holders:
        tables = (one for one in vars(holder).values() if isinstance(one, dict))
        for tensor in (one for table in tables for one in dict.values(table) if isinstance(one, Tensor)):
            if id(tensor) not in known and journal.trace(tensor) is None and tensor.shape == original.shape:
                copies += [Copy(tensor, original, site, 0)] if values.checksum(tensor) == checksum else []
    for copy in copies:
        copy.wrapper = _wrapper_of(original, copy, models)
    return [copy for copy in copies if copy.site and OWNERS[copy.site[0][0].co_filename] is Owner.PROGRAM][
        :_MOST_COPIES
    ]


def _is_trained(tensor: Tensor, roster: Roster) -> bool:
    trace = journal.trace(tensor)
    parameter = roster.known(trace) if trace is not None and tensor.requires_grad else None
    return parameter is not None and parameter.fills > 0


def _of_module(twin: Tensor, original: Tensor, models: Models) -> Copy:
    pairs = [pair for pair in zip(models.around(twin), models.around(original)) if type(pair[0]) is type(pair[1])]
    own, theirs = [pair for pair in pairs if pair[0] is not pair[1]][-1]
    note = note_of(own)
    copy = Copy(twin, original, note.site if note else (), note.serial if note else 0)
    copy.is_a_module = True
    copy.is_torchs_average = any(type(one).__name__ == "AveragedModel" for one in models.around(twin))
    for layers in zip(own.modules(), theirs.modules()):
        means = [vars(layer)["_buffers"].get("running_mean") for layer in layers]
        if all(mean is not None for mean in means):
            mine, other = (journal.trace(mean) or first_sight(mean, ()) for mean in means)
            copy.statistics = (mine, other)
    return copy


def _wrapper_of(original: Tensor, copy: Copy, models: Models) -> tuple[str, Site] | None:
    own = {type(one) for one in models.around(copy.trace.alive())}
    wrappers: list[nn.Module] = [one for one in models.around(original) if type(one).__name__ in PREFIXES]
    for wrapper in wrappers:
        note = note_of(wrapper)
        if note is not None and type(wrapper) not in own and (copy.is_a_module or note.serial > copy.serial):
            return PREFIXES[type(wrapper).__name__], note.site
    return None
