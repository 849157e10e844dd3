"""Tells from how far two ranks have come which of them has gone its own way, and where."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from ....explain import branches, source
from ....explain.story import Story, Weight
from ....sites import Place
from ...findings import story
from .exchange import CODE

WORKING, WAITING, ENDED, FAILED = "working", "waiting", "ended", "failed"
_OF_RANK = re.compile("rank|master|main|primary|zero|process_index", re.IGNORECASE)
"""In a test. It only picks among the stories of a job that is known to hang."""
_MAY_DIFFER = "this can go another way on each rank"


class Standing(NamedTuple):
    """How far one rank has come: see `Progress`. Each list of places is a statement and those that called it."""

    rank: int
    state: str
    forwards: int
    backwards: int
    dropped: int
    evaluations: list[int]
    at: list[Place]
    forward_at: list[Place]
    backward_at: list[Place]
    dropped_at: list[Place]
    evaluation_at: list[Place]

    @classmethod
    def received(cls, record: dict[str, Any]) -> Standing:
        places = {name: [Place(*one) for one in record[name]] for name in cls._fields if name.endswith("at")}
        return cls._make(places.get(name, record[name]) for name in cls._fields)

    def counts(self) -> tuple[object, ...]:
        return self.state, self.forwards, self.backwards, self.evaluations


def story_of(mine: Standing, other: Standing) -> Story | None:
    """For a rank that waits."""
    caller, absent = sorted((mine, other), key=lambda one: one.evaluations, reverse=True)
    if caller.evaluations > absent.evaluations and caller.evaluations[0] >= caller.backwards:
        return _called_alone(caller, absent)
    if (mine.backwards, mine.forwards) > (other.backwards, other.forwards):
        if other.state == WAITING and _tests_of_rank(other) and not _has_run_forward(other, mine):
            return _collective_alone(other, mine)
        return _skipped(mine, other)
    is_level = (mine.backwards, mine.forwards) == (other.backwards, other.forwards)
    return _collective_alone(mine, other) if is_level and _tests_of_rank(mine) and mine.at != other.at else None


def _tests_of_rank(standing: Standing) -> list[Place]:
    tests = (one for place in standing.at for one in branches.ways_past(place))
    return [one for one in tests if _OF_RANK.search(branches.test_at(one))]


def _has_run_forward(behind: Standing, ahead: Standing) -> bool:
    return behind.forwards - behind.backwards > ahead.forwards - ahead.backwards


def _add_whereabouts(made: Story, other: Standing) -> None:
    verb = {WAITING: "waits", ENDED: "has left the job"}.get(other.state, "is")
    made.add(next(iter(other.at), None), f"rank {other.rank} {verb} here", Weight.DETAIL)


def _called_alone(caller: Standing, other: Standing) -> Story:
    made = story(CODE, f"rank {caller.rank} calls the wrapper, which needs all ranks, and rank {other.rank} does not")
    for branch in [branch for place in caller.evaluation_at for branch in branches.ways_past(place)[-1:]][:2]:
        made.add(branch, _MAY_DIFFER)
    made.add(next(iter(caller.evaluation_at), None), "the wrapper exchanges buffers or weights in this forward")
    _add_whereabouts(made, other)
    made.advice = "Make the call on every rank, equally often. Under DDP, one rank can call `.module` by itself."
    return made


def _collective_alone(caller: Standing, other: Standing) -> Story:
    made = story(CODE, f"rank {caller.rank} starts a collective that rank {other.rank} does not join")
    made.add(_tests_of_rank(caller)[0], _MAY_DIFFER)
    made.add(caller.at[0], "this needs every rank")
    _add_whereabouts(made, other)
    made.advice = "Make the call on every rank, and let only one of them use the result."
    return made


def _skipped(ahead: Standing, behind: Standing) -> Story:
    """A rank either ran a forward and not its backward, or had fewer batches."""
    has_run_forward = _has_run_forward(behind, ahead)
    what = "skips a backward" if has_run_forward else "trains on fewer batches"
    made = story(CODE, f"rank {behind.rank} {what}, and rank {ahead.rank} waits for it")
    forward = (behind.dropped_at if behind.dropped > ahead.dropped else behind.forward_at) if has_run_forward else []
    made.add(next(iter(forward), None), f"rank {behind.rank} starts this forward, and no backward follows")
    for place in ahead.backward_at or ahead.forward_at:
        after = next((one.line for one in forward if one.path == place.path and one.line < place.line), 0)
        loops = source.loops_around(place)
        if loops and not has_run_forward:
            made.add(Place(place.path, loops[0].lineno), "each rank must go round this loop equally often")
        for branch in [one for one in branches.ways_past(place) if one.line > after][-2:]:
            made.add(branch, _MAY_DIFFER)
        if loops:
            break
    made.add(next(iter(ahead.backward_at), None), "this backward needs every rank", Weight.DETAIL)
    _add_whereabouts(made, behind)
    made.advice = "Let all ranks skip together, as with an `all_reduce` of the condition, or use DDP's `join()`."
    return made
