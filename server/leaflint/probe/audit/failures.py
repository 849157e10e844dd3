"""Tells a program that failed in its training from one that failed after it, as in a last evaluation or a test."""

from __future__ import annotations

import traceback

from ..explain import source
from ..sites import OWNERS, SITE_DEPTH, Owner, Place, Site, places_of


def came_after(error: BaseException, training: Site) -> bool:
    """Whether the loops and the calls around the training were all over."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [Place(frame.f_code.co_filename, line) for frame, line in frames]
    places = [place for place in places if OWNERS[place.path] is Owner.PROGRAM]
    # A site may lack its outermost callers. Then only the top level is surely outside them.
    if not training or not places or (len(training) == SITE_DEPTH and len(places) > 1):
        return False
    running = {(place.path, loop.lineno) for place in places for loop in source.loops_around(place)}
    if len(training) == SITE_DEPTH and running:
        return False
    is_in_call = source.same_statement(places[-1], places_of(training)[0])
    return not is_in_call and running.isdisjoint(source.loops_of(training)) and not isinstance(error, KeyboardInterrupt)
