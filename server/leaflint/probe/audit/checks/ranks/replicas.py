"""Reads the weights of which other ranks hold a copy, and pairs each reading with theirs."""

from __future__ import annotations

import math
import time
from collections import Counter
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor

from ....record import parallel
from ....sites import Place, place_of
from ... import values
from ...models import Lineage
from ...parameters import ParameterNote
from ..base import Step
from . import exchange
from .channel import Channel
from .exchange import Lapse

_FIRST_KEPT, _LAST_KEPT = 2, 16


class Reading(NamedTuple):
    """One parameter, just before a step."""

    checksum: int
    gradient_norm: float | None
    rate: float | None
    backwards: int
    """How many exchanges this rank had made by then."""
    written_at: Place | None
    """Where the program itself has changed it since the last step."""


class Pairing(NamedTuple):
    """The readings that two ranks took of a parameter at the same steps, in order."""

    ranks: tuple[int, int]
    steps: list[int]
    readings: list[tuple[Reading, Reading]]
    scheduled_at: Place | None
    """Where either rank last stepped a scheduler."""

    def agreements(self) -> list[bool]:
        return [mine.checksum == theirs.checksum for mine, theirs in self.readings]

    def has_drifted(self) -> bool:
        return not self.agreements()[-1] and not self.has_rejoined()

    def has_rejoined(self) -> bool:
        """As ranks do whose weights are averaged now and then."""
        agreements = self.agreements()
        return any(later > earlier for earlier, later in zip(agreements, agreements[1:]))

    def has_same_gradients(self) -> bool:
        norms = [(mine.gradient_norm, theirs.gradient_norm) for mine, theirs in self.readings]
        return all(one and other and are_close(one, other) for one, other in norms)


def are_close(one: float | None, other: float | None) -> bool:
    return math.isclose(one or 0, other or 0, rel_tol=1e-6)


class Replica(NamedTuple):
    """A parameter of which other ranks should hold the same values."""

    key: str
    """Its name on each of those ranks, and on no other."""
    lineage: Lineage
    is_wrapped: bool
    """Whether it trains under a wrapper, or beside one."""
    lapse: Lapse | None
    readings: dict[int, Reading]


class Replicas:
    def __init__(self) -> None:
        self.known: dict[ParameterNote, Replica | None] = {}
        self.seen_ranks: set[int] = set()
        self.written_at: dict[ParameterNote, Place] = {}
        self.scheduled_at: Place | None = None
        self._since = time.time()
        self._channel: Channel | None = None
        self._names: Counter[str] = Counter()

    def of(self, parameter: ParameterNote, tensor: Tensor, step: Step) -> Replica | None:
        if parameter not in self.known:
            ranks, lapse = _copies_of(parameter, tensor, step)
            lineage = step.models.lineage(tensor)
            name = f"{lineage[-1].name} {list(tensor.shape)} on {ranks[:2]}"
            self._names[name] += 1
            is_wrapped = bool(parallel.wrappers) or hasattr(tensor, "placements")
            replica = Replica(f"{name} {self._names[name]}", lineage, is_wrapped, lapse, {})
            filled = parameter.trace.filled
            if filled is not None and filled.site and filled.serial > parallel.first_wrapping():
                self.written_at.setdefault(parameter, place_of(filled.site[0]))
            self.known[parameter] = replica if ranks else None
        return self.known[parameter]

    def read(self, step: Step) -> None:
        self._channel = self._channel or Channel("weights", self._since)
        shared = [(one, tensor, replica) for one, tensor in step.pairs if (replica := self.known.get(one))]
        for (parameter, tensor, replica), checksum in zip(shared, values.checksums([one[1] for one in shared])):
            rate, written_at = step.groups[id(tensor)].get("lr"), self.written_at.pop(parameter, None)
            if checksum is not None:
                rate = rate if type(rate) is float else None
                reading = Reading(checksum, parameter.norm, rate, parallel.progress.backwards, written_at)
                replica.readings[step.optimizer.steps + 1] = reading

    def compare(self) -> dict[ParameterNote, Pairing]:
        """Sends this rank's readings, and gives for each parameter the pairing that tells most."""
        if self._channel is None:
            return {}
        replicas = {parameter: replica for parameter, replica in self.known.items() if replica is not None}
        readings = {replica.key: _thinned(replica.readings) for replica in replicas.values()}
        self._channel.send({"readings": readings, "scheduled_at": self.scheduled_at})
        others = self._channel.others()
        self.seen_ranks.update(others)
        pairings = {}
        for parameter, replica in replicas.items():
            found = [one for record in others.values() if (one := self._pair(replica, self._channel.rank, record))]
            if found:
                pairings[parameter] = max(found, key=lambda one: (one.has_drifted(), one.steps[-1]))
        return pairings

    def _pair(self, replica: Replica, rank: int, record: dict[str, Any]) -> Pairing | None:
        theirs = {int(step): one for step, one in record["readings"].get(replica.key, {}).items()}
        steps = sorted(theirs.keys() & replica.readings.keys())
        readings = [
            (replica.readings[step], Reading._make([*theirs[step][:-1], _place(theirs[step][-1])])) for step in steps
        ]
        scheduled_at = self.scheduled_at or _place(record["scheduled_at"])
        return Pairing((rank, record["rank"]), steps, readings, scheduled_at) if steps else None


def _place(sent: list[Any] | None) -> Place | None:
    return Place(*sent) if sent else None


def _thinned(readings: dict[int, Reading]) -> dict[int, Reading]:
    for step in list(readings)[_FIRST_KEPT:-_LAST_KEPT]:
        del readings[step]
    return readings


def _copies_of(parameter: ParameterNote, tensor: Tensor, step: Step) -> tuple[list[int], Lapse | None]:
    """The ranks that should hold the same values, and what stands in the way of that from the start."""
    if hasattr(tensor, "placements"):
        replicated = [index for index, placement in enumerate(tensor.placements) if placement.is_replicate()]
        return dist.get_process_group_ranks(tensor.device_mesh.get_group(replicated[0])) if replicated else [], None  # type: ignore[attr-defined]
    wrappers, around = exchange.current_wrappers(), step.models.around(tensor)
    holder = next((one for one in wrappers if one.module() in around), None)
    if any(parameter.trace in one.ignored for one in wrappers) or (holder is not None and holder.is_sharded):
        return [], None
    if wrapper := next((one for one in wrappers if parameter.trace in one.averaged), None):
        return wrapper.ranks, None
    if wrappers:
        wrapper = holder or wrappers[0]
        return wrapper.ranks, exchange.left_out(wrapper, parameter.trace, tensor, step)
    return [] if parallel.wrappers else list(range(dist.get_world_size())), None
