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
    if not training or not places or isinstance(error, KeyboardInterrupt):
        return False
    running = {(place.path, loop.lineno) for place in places for loop in source.loops_around(place)}
    # A site may lack its outermost callers, and with them a loop.
    is_in_loop = bool(running) if len(training) == SITE_DEPTH else not running.isdisjoint(source.loops_of(training))
    # The loop may also be a library's, which calls the program back.
    is_in_call = any(source.same_statement(place, places_of(training)[0]) for place in places)
    return not is_in_loop and not is_in_call
