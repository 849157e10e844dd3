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
from typing import Any, NamedTuple

import torch.distributed as dist

from .... import ending, ledger
from ....explain import branches, source, stories, telling
from ....explain.failure import Failure
from ....explain.story import Story, Weight
from ....guard import harmless
from ....hosts.errors import tell
from ....record import parallel
from ....record.parallel import WrapperNote
from ....record.wrapping import watch
from ....sites import Place, capture, places_of
from ...findings import hint, story
from .channel import Channel
from .exchange import CODE

_TICK, _SURE_AFTER, _DOUBTFUL_AFTER = 0.5, 3, 15
"""In seconds."""
_WAITING_FILES = ("distributed_c10d.py", os.path.join("parallel", "distributed.py"), "_functional_collectives.py")
_LOST_PEER = re.compile(r"timed? ?out|closed by peer|reset by peer|Broken pipe", re.IGNORECASE)


class Standing(NamedTuple):
    """How far one rank has come. Each list of places is a statement and those that called it."""

    rank: int
    forwards: int
    backwards: int
    dropped: int
    evaluations: list[int]
    forward_at: list[Any]
    backward_at: list[Any]
    dropped_at: list[Any]
    evaluation_at: list[Any]
    at: list[Any]
    state: str
    """One of working, waiting, ended and failed."""


class Watchdog:
    def __init__(self, wrapper: WrapperNote) -> None:
        self.process, self._ranks = os.getpid(), wrapper.ranks
        self._channel = Channel("stall", time.time())
        self._waits_at_once = dist.get_backend() == "gloo"
        """A GPU's collectives are only queued, and the wait comes at whichever line next needs a value."""
        self._lock = threading.Lock()
        self.has_ended = False
        _thread.start_new_thread(self._look_on, ())  # Unlike a `Thread`, it is not listed among the program's.

    def end(self, places: list[Place]) -> None:
        with self._lock:
            if not self.has_ended and self.process == os.getpid():
                self.has_ended = True
                error = sys.exc_info()[1] or getattr(sys, "last_value", None)
                self._channel.send(
                    self._standing(places, "failed" if isinstance(error, Exception) else "ended")._asdict()
                )

    def _standing(self, at: list[Place], state: str) -> Standing:
        now = parallel.progress
        sites = now.forward_at, now.backward_at, now.dropped_at, now.evaluation_at
        counts = self._channel.rank, now.forwards, now.backwards, now.dropped, list(now.evaluations)
        return Standing._make((*counts, *map(places_of, sites), at, state))

    def _look_on(self) -> None:
        last, ticks = None, 0
        while not self.has_ended:
            time.sleep(_TICK)
            with harmless:
                mine = self._look()
                last, ticks = (
                    mine,
                    ticks + 1 if last is not None and last[:5] == mine[:5] and last.state == mine.state else 0,
                )
                with self._lock:
                    if ticks * _TICK >= _SURE_AFTER / 2 and not self.has_ended:
                        self._channel.send(mine._asdict())
                if ticks * _TICK >= _SURE_AFTER and (mine.state == "waiting" or not self._waits_at_once):
                    self._judge(mine, ticks * _TICK)

    def _look(self) -> Standing:
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        code = frame.f_code
        is_in_exchange = code.co_name == "_engine_run_backward" and parallel.progress.is_exchanging
        is_waiting = is_in_exchange or code.co_filename.endswith(_WAITING_FILES)
        return self._standing(places_of(capture(frame)), "waiting" if is_waiting else "working")

    def _others(self) -> list[Standing]:
        """Those that have ended, or that stand still as well."""
        records = self._channel.others().values()
        current = [
            one for one in records if one["state"] in ("ended", "failed") or time.time() - one["time"] < 4 * _TICK
        ]
        return [Standing._make(one[name] for name in Standing._fields) for one in current]

    def _judge(self, mine: Standing, seconds: float) -> None:
        others = self._others()
        is_sure = all(one.state in ("waiting", "ended") for one in others)
        if not is_sure:
            # One that is still at work may only be slow, unless it has visibly gone another way.
            others = [one for one in others if one.dropped > mine.dropped or one.evaluations < mine.evaluations]
        made = self._story(mine, others) if is_sure or seconds >= _DOUBTFUL_AFTER else None
        if made is not None and ledger.claim((self._channel.name, is_sure)):
            made.headline += ", so the job hangs" if is_sure else f", and the job has waited for {seconds:.0f} s"
            made.add(_place(mine.at), f"rank {mine.rank} waits here", Weight.DETAIL)
            tell(telling.finished(made if is_sure else hint(made)))

    def explain(self, failure: Failure) -> Story | None:
        made = self._story(self._standing(failure.places, "failed"), self._others())
        if made is None or not ledger.claim((self._channel.name, True)):
            return None
        made.silent, made.severity = False, "error"
        made.ending, made.last_words = failure.places, f"rank {self._channel.rank} waits here in vain"
        return made

    def _story(self, mine: Standing, others: list[Standing]) -> Story | None:
        for other in others if not parallel.progress.may_be_uneven else ():
            if other.rank not in self._ranks or other.state == "failed":
                continue
            ahead, behind = sorted((mine, other), key=lambda one: one.evaluations, reverse=True)
            if ahead.evaluations > behind.evaluations and ahead.evaluations[0] >= ahead.backwards:
                return _called_alone(ahead, behind)
            if mine.backwards > other.backwards or (
                mine.backwards == other.backwards and mine.forwards > other.forwards
            ):
                return _skipped(mine, other)
        return None


def _place(sent: list[Any]) -> Place | None:
    return Place(*sent[0]) if sent else None


def _add_whereabouts(made: Story, other: Standing) -> None:
    verb = {"working": "is", "waiting": "waits", "ended": "has left"}.get(other.state, "is")
    made.add(_place(other.at), f"rank {other.rank} {verb} here", Weight.DETAIL)


def _called_alone(caller: Standing, other: Standing) -> Story:
    made = story(CODE, f"rank {caller.rank} calls the wrapper, which needs all ranks, and rank {other.rank} does not")
    places = [Place(*one) for one in caller.evaluation_at]
    for branch in [branch for place in places for branch in branches.ways_past(place)[-1:]][:2]:
        made.add(branch, "this can go another way on each rank")
    made.blame = _place(places)
    made.add(made.blame, "the wrapper exchanges buffers or weights in this forward")
    _add_whereabouts(made, other)
    made.advice = "Make the call on every rank, equally often. Under DDP, one rank can call `.module` by itself."
    return made


def _skipped(ahead: Standing, behind: Standing) -> Story:
    """A rank either ran a forward and not its backward, or had fewer batches."""
    has_run_forward = behind.forwards - behind.backwards > ahead.forwards - ahead.backwards
    what = "skips a backward" if has_run_forward else "trains on fewer batches"
    made = story(
        CODE, f"rank {behind.rank} {what}: it has made {behind.backwards} exchanges, and rank {ahead.rank} needs more"
    )
    forward = (behind.dropped_at if behind.dropped > ahead.dropped else behind.forward_at) if has_run_forward else []
    made.add(_place(forward), f"rank {behind.rank} starts this forward, and no backward follows")
    for place in [Place(*one) for one in ahead.backward_at or ahead.forward_at]:
        after = next((line for path, line in forward if path == place.path and line < place.line), 0)
        for branch in [one for one in branches.ways_past(place) if one.line > after][-2:]:
            made.add(branch, "this can go another way on each rank")
        if loops := source.loops_around(place):
            if not has_run_forward:
                made.add(Place(place.path, loops[0].lineno), "each rank must go round this loop equally often")
            break
    made.blame = made.blamed()
    made.add(_place(ahead.backward_at), "this backward needs every rank", Weight.DETAIL)
    _add_whereabouts(made, behind)
    made.advice = "Let all ranks skip together, as with an `all_reduce` of the condition, or use DDP's `join()`."
    return made


_watchdog: Watchdog | None = None


def install() -> None:
    if dist.is_available():
        parallel.on_wrap.append(_start)
        stories.other_tellers.append(_explain)
        watch(
            dist,
            "destroy_process_group",
            before=lambda call: _end(places_of(capture(call.caller))) if call.argument(0, "group") is None else None,
        )
        ending.duties.append(lambda: _end([]))


def _start(wrapper: WrapperNote) -> None:
    global _watchdog
    is_running = _watchdog is not None and _watchdog.process == os.getpid() and not _watchdog.has_ended
    if len(wrapper.ranks) > 1 and not is_running and os.environ.get(ledger.FOLDER):
        parallel.progress.restart()
        _watchdog = Watchdog(wrapper)
        multiprocessing.util.Finalize(None, _end, ([],), exitpriority=1)  # A forked worker runs no exit handlers.


def _end(places: list[Place]) -> None:
    if _watchdog is not None:
        with harmless:
            _watchdog.end(places)


def _explain(failure: Failure) -> Story | None:
    is_mine = _watchdog is not None and _watchdog.process == os.getpid() and _LOST_PEER.search(failure.message)
    return _watchdog.explain(failure) if _watchdog is not None and is_mine else None
