"""Holds each suspicion until there is enough evidence for it, and no more can come against it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from enum import IntEnum
from typing import Any

from ..explain import telling
from ..explain.story import Story
from ..hosts.errors import tell
from ..sites import Site, place_of
from .models import Lineage, collapse
from .parameters import ParameterNote

_MOST_SUSPICIONS = 200
_MOST_MEMBERS = 4096


class When(IntEnum):
    """How much of the program must have run before a suspicion is told."""

    SOON = 0
    """Its first few steps."""
    AUDITED = 1
    """The audited steps."""
    STOPPED = 2
    """All that it is going to, because a later step could still clear the suspicion."""
    FINISHED = 3
    """All of it, to its own end."""


def story(code: str, headline: str, blame: Site | None = None) -> Story:
    """In the headline, `{}` stands for the modules concerned."""
    made = Story(code, headline)
    made.silent, made.severity, made.last_words = True, "warning", ""
    made.blame = place_of(blame[0]) if blame else None
    return made


def hint(made: Story) -> Story:
    """For what is often meant."""
    made.severity = "hint"
    return made


class Suspicion:
    def __init__(self, when: When, times: int) -> None:
        self.when, self.times = when, times
        self.count, self.last_step = 0, 0
        self.story: Story | None = None
        self.headline = ""
        self.members: dict[ParameterNote, Lineage] = {}
        self.concerns: Callable[[ParameterNote], bool] = lambda parameter: True
        """Whether a member is still under suspicion."""
        self.holds: Callable[[], bool] = lambda: True

    def add(self, parameter: ParameterNote, lineage: Lineage) -> None:
        if len(self.members) < _MOST_MEMBERS:
            self.members[parameter] = lineage

    def ripe_story(self) -> Story | None:
        members = [lineage for parameter, lineage in self.members.items() if self.concerns(parameter)]
        if self.story is None or self.count < self.times or (self.members and not members) or not self.holds():
            return None
        self.story.headline = self.headline.replace("{}", collapse(members))
        return self.story


class Findings:
    def __init__(self) -> None:
        self.step = 0
        self._open: dict[Hashable, Suspicion] = {}
        self._closed: set[Hashable] = set()
        self._blamed: set[object] = set()

    def suspect(
        self, key: Hashable, made: Story | Callable[[], Story], when: When, *, times: int = 1, in_a_row: bool = False
    ) -> Suspicion:
        """Counts one more occurrence. A story can wait to be made until there are enough of them."""
        suspicion = self._open.get(key) or Suspicion(when, times)
        if key in self._closed or (key not in self._open and len(self._open) >= _MOST_SUSPICIONS):
            return suspicion
        self._open[key] = suspicion
        if in_a_row and self.step > suspicion.last_step + 1 and suspicion.count < times:
            suspicion.count = 0
        suspicion.count, suspicion.last_step = suspicion.count + 1, self.step
        if suspicion.count >= times and suspicion.story is None:
            suspicion.story = made if isinstance(made, Story) else made()
            suspicion.headline = suspicion.story.headline
        return suspicion

    def withdraw(self, key: Hashable) -> None:
        self._open.pop(key, None)

    def acquit(self, key: Hashable) -> None:
        self.withdraw(key)
        self._closed.add(key)

    def tell(self, reached: When) -> None:
        for key, suspicion in sorted(self._open.items(), key=lambda item: -item[1].when):
            ripe = suspicion.ripe_story() if suspicion.when <= reached else None
            if ripe is not None:
                self.acquit(key)
                # One wrong line can show in several ways.
                if ripe.blamed() not in self._blamed:
                    self._blamed.update([ripe.blamed()] if ripe.severity != "hint" else ())
                    tell(telling.finished(ripe))

    def held(self) -> list[dict[str, Any]]:
        """What would be told if the program stopped now."""
        stories = (one.ripe_story() for one in self._open.values() if one.when <= When.STOPPED)
        held = [one for one in stories if one and one.blamed() not in self._blamed and not telling.is_ignored(one)]
        return [{**telling.record(one), "text": one.render()} for one in held]
