"""The probe's own way between ranks: files in the run's folder. No rank ever waits for another."""

from __future__ import annotations

import os
import time
import zlib
from typing import Any

import torch.distributed as dist

from .... import ledger


class Channel:
    """Once made, it makes no call into torch, so it serves any thread and outlasts the process group."""

    def __init__(self, topic: str, since: float) -> None:
        """What was written before `since` is left from an earlier job that met at the same place."""
        store = dist.distributed_c10d._get_default_store()
        while isinstance(store, dist.PrefixStore):  # type: ignore[attr-defined]
            store = store.underlying_store
        meeting = getattr(store, "path", None) or getattr(store, "port", None)
        self.name = f"{topic}-{zlib.crc32(ascii(meeting).encode()):x}"
        self.rank, self.size, self._since = dist.get_rank(), dist.get_world_size(), since

    def send(self, record: dict[str, Any]) -> None:
        ledger.save(self.name, {**record, "rank": self.rank, "time": time.time()})

    def others(self) -> dict[int, dict[str, Any]]:
        """The last record of each other rank that has sent one."""
        records = ledger.read(os.environ.get(ledger.FOLDER, ""), self.name).values()
        current = sorted((one for one in records if one["time"] >= self._since), key=lambda one: one["time"])
        return {one["rank"]: one for one in current if one["rank"] != self.rank}


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()
