"""The same batch on every rank, which makes all but one of them idle work."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from ....record.parallel import WrapperNote
from ....record.recorder import tensors_in
from ... import values
from ...findings import When, hint, story
from ..base import Check
from .channel import Channel
from .exchange import CODE

if TYPE_CHECKING:
    from ...session import Session

_BATCHES = 3


class SameBatches(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._since = time.time()
        self._channel: Channel | None = None
        self._wrapper: WrapperNote | None = None
        self._batches: list[list[int | None]] = []

    def wrapper_called(self, wrapper: WrapperNote, given: list[Any]) -> None:
        if len(wrapper.ranks) < 2 or len(self._batches) == _BATCHES or self._wrapper not in (None, wrapper):
            return
        self._wrapper, self._channel = wrapper, self._channel or Channel("batches", self._since)
        tensors = tensors_in(one for value in given for one in (value.values() if type(value) is dict else (value,)))
        self._batches.append(values.checksums(tensors))
        self._channel.send({"batches": self._batches})
        if len(self._batches) == _BATCHES:
            made = hint(story(CODE, "every rank trains on the same batches", wrapper.called_at))
            made.add_site(wrapper.called_at, f"the first {_BATCHES} inputs of this call are the same on all ranks")
            made.advice = "Give each rank its own share of the data: use a `DistributedSampler`, or seed by rank."
            self.findings.suspect("same batches", made, When.SOON).holds = self._are_alike

    def _are_alike(self) -> bool:
        if self._channel is None or self._wrapper is None or not all(one and None not in one for one in self._batches):
            return False
        others = [one["batches"] for rank, one in self._channel.others().items() if rank in self._wrapper.ranks]
        return bool(others) and all(batches == self._batches for batches in others)
