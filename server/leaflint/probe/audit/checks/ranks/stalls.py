"""A rank that waits for an exchange which another will never join.

A thread of the probe's own looks on. It makes no call into torch, and writes only while the counts stand still.
"""

from __future__ import annotations

import _thread
import multiprocessing.util
import os
import re
import sys
import threading
import time

import torch.distributed as dist

from .... import ending, ledger
from ....explain import stories, telling
from ....explain.failure import Failure
from ....explain.story import Story, Weight
from ....guard import harmless
from ....hosts.errors import tell
from ....record import parallel
from ....record.parallel import WrapperNote
from ....record.wrapping import Call, watch
from ....sites import Place, capture, places_of
from ...findings import hint
from .channel import Channel
from .standings import ENDED, FAILED, WAITING, WORKING, Standing, story_of

_TICK, _SURE_AFTER, _DOUBTFUL_AFTER = 0.5, 3, 15
"""In seconds."""
_WAITING_FILES = ("distributed_c10d.py", os.path.join("parallel", "distributed.py"), "_functional_collectives.py")
_LOST_PEER = re.compile(r"timed? ?out|closed by peer|reset by peer|Broken pipe", re.IGNORECASE)


class Watchdog:
    def __init__(self, wrapper: WrapperNote) -> None:
        self._process, self._ranks = os.getpid(), wrapper.ranks
        self._channel = Channel("stall", time.time())
        self._waits_at_once = dist.get_backend() == "gloo"
        """A GPU's collectives are only queued, and the wait comes at whichever line next needs a value."""
        self._lock = threading.Lock()
        self._has_ended = False
        _thread.start_new_thread(self._look_on, ())  # Unlike a `Thread`, it is not listed among the program's.

    def is_own(self) -> bool:
        """A forked process has a copy of it, with no thread."""
        return self._process == os.getpid()

    def is_running(self) -> bool:
        return self.is_own() and not self._has_ended

    def end(self, at: list[Place]) -> None:
        if self.is_running():
            has_failed = isinstance(sys.exc_info()[1] or getattr(sys, "last_value", None), Exception)
            with self._lock:
                self._has_ended = True
                self._channel.send(self._standing(FAILED if has_failed else ENDED, at)._asdict())

    def _standing(self, state: str, at: list[Place]) -> Standing:
        now = parallel.progress
        counts = now.forwards, now.backwards, now.dropped, list(now.evaluations)
        sites = now.forward_at, now.backward_at, now.dropped_at, now.evaluation_at
        return Standing._make((self._channel.rank, state, *counts, at, *map(places_of, sites)))

    def _look_on(self) -> None:
        last, seconds = None, 0.0
        while not self._has_ended:
            time.sleep(_TICK)
            with harmless:
                mine = self._look()
                last, seconds = mine.counts(), seconds + _TICK if mine.counts() == last else 0
                with self._lock:
                    if seconds >= _SURE_AFTER / 2 and not self._has_ended:
                        self._channel.send(mine._asdict())
                if seconds >= _SURE_AFTER and (mine.state == WAITING or not self._waits_at_once):
                    self._judge(mine, seconds)

    def _look(self) -> Standing:
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        code = frame.f_code
        is_in_exchange = code.co_name == "_engine_run_backward" and parallel.progress.is_exchanging
        is_waiting = is_in_exchange or code.co_filename.endswith(_WAITING_FILES)
        return self._standing(WAITING if is_waiting else WORKING, places_of(capture(frame)))

    def _others(self, seconds: float) -> list[Standing]:
        """Those that have ended, or that stood still as well within so many seconds."""
        records = self._channel.others().values()
        current = (one for one in records if one["state"] in (ENDED, FAILED) or time.time() - one["time"] < seconds)
        return [Standing.received(one) for one in current]

    def _judge(self, mine: Standing, seconds: float) -> None:
        others = self._others(_SURE_AFTER / 2)
        is_sure = all(one.state in (WAITING, ENDED) for one in others)
        if not is_sure:
            # One that is still at work may only be slow, unless it has visibly gone another way.
            others = [one for one in others if one.dropped > mine.dropped or one.evaluations < mine.evaluations]
        if mine.state != WAITING:
            others = [one for one in others if one.backwards < mine.backwards]
        elif is_sure:
            # Two ranks in different collectives of the program's own may be busy with one slow transfer.
            others = [one for one in others if one.state == ENDED or one.counts() != mine.counts()]
        made = self._story(mine, others) if is_sure or seconds >= _DOUBTFUL_AFTER else None
        if made is not None and ledger.claim((self._channel.name, is_sure)):
            made.headline += ", so the job hangs" if is_sure else f": the job has stood still for {seconds:.0f} s"
            made.add(next(iter(mine.at), None), f"rank {mine.rank} waits here", Weight.DETAIL)
            tell(telling.finished(made if is_sure else hint(made)))

    def explain(self, failure: Failure) -> Story | None:
        made = self._story(self._standing(WAITING, failure.places), self._others(_DOUBTFUL_AFTER))
        if made is None or not ledger.claim((self._channel.name, True)):
            return None
        made.silent, made.severity = False, "error"
        made.ending, made.last_words = failure.places, f"rank {self._channel.rank} waits here in vain"
        return made

    def _story(self, mine: Standing, others: list[Standing]) -> Story | None:
        partners = (one for one in others if one.rank in self._ranks and one.state != FAILED)
        found = (story_of(mine, one) for one in partners if not parallel.progress.may_be_uneven)
        return next(filter(None, found), None)


_watchdog: Watchdog | None = None


def install() -> None:
    if dist.is_available():
        parallel.on_wrap.append(_start)
        stories.other_tellers.append(_explain)
        watch(dist, "destroy_process_group", before=_before_leaving)
        ending.duties.append(lambda: _end([]))


def _start(wrapper: WrapperNote) -> None:
    global _watchdog
    if len(wrapper.ranks) > 1 and os.environ.get(ledger.FOLDER) and not (_watchdog and _watchdog.is_running()):
        parallel.progress.restart()
        _watchdog = Watchdog(wrapper)
        multiprocessing.util.Finalize(None, _end, ([],), exitpriority=1)  # A forked worker runs no exit handlers.


def _before_leaving(call: Call) -> None:
    if call.argument(0, "group") is None:
        _end(places_of(capture(call.caller)))


def _end(at: list[Place]) -> None:
    if _watchdog is not None:
        with harmless:
            _watchdog.end(at)


def _explain(failure: Failure) -> Story | None:
    if _watchdog is None or not _watchdog.is_own() or not _LOST_PEER.search(failure.message):
        return None
    with harmless:
        return _watchdog.explain(failure)
    return None
