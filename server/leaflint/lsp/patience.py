"""While a person types, nothing is called missing that they may be about to write, and what shows stays steady."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from attrs import evolve
from lsprotocol import types

from leaflint.lsp.cursor import Cursor
from leaflint.lsp.documents import Document, same_uri
from leaflint.lsp.line_map import LineMap
from leaflint.project.codes import SYNTAX_SKIPPED
from leaflint.rules.finding import Lack

_SHORT_PAUSES_IN_A_LONG_ONE = 5

Key = tuple[object, int]
"""A diagnostic's code and line. These stay the same while its line is being rewritten."""


class Candidate(NamedTuple):
    diagnostic: types.Diagnostic
    lacks: Lack | None


class Pause(IntEnum):
    """How long it is since the last edit."""

    NONE = 0
    SHORT = 1
    """Enough to take the line for finished."""
    LONG = 2
    """Enough to take the block for finished. A save counts as this."""


class Patience:
    """Stands between the true diagnostics of each text and those that are published."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        """`on_change` is called when something else may have to be shown."""
        self._on_change = on_change
        self._cursor: Cursor | None = None
        self._pause = Pause.LONG
        self._timers: list[asyncio.TimerHandle] = []
        self._is_line_broken = False
        """The line at the cursor does not parse."""
        self._shown: dict[str, list[types.Diagnostic]] = {}
        self._familiar: dict[str, set[Key]] = {}
        """What has been shown since typing began. If an edit hides it and the next brings it back, it is not new."""

    def edited(self, before: Document, now: Document, short_pause: float) -> None:
        """`short_pause` is in seconds."""
        if [text.content for text in before.texts] == [text.content for text in now.texts]:
            return  # As when a key types over a bracket that the editor has closed.
        old_texts = {text.uri: text for text in before.texts}
        self._cursor = None
        for text in now.texts:
            if (old := old_texts.get(text.uri, text)).content != text.content:
                self._cursor = Cursor(old, text)
                self._follow(text.uri, self._cursor.moves)
        self._cancel_timers()
        self._pause = Pause.NONE if self._cursor and short_pause else Pause.LONG
        if self._pause is Pause.NONE:
            later = asyncio.get_running_loop().call_later
            self._timers = [
                later(short_pause, self.paused, Pause.SHORT),
                later(short_pause * _SHORT_PAUSES_IN_A_LONG_ONE, self.paused, Pause.LONG),
            ]
        self._on_change()

    def paused(self, pause: Pause) -> None:
        self._pause = pause
        if pause is Pause.LONG:
            self._cancel_timers()
            self._familiar.clear()
        self._on_change()

    def forget(self, uri: str) -> None:
        self._shown.pop(uri, None)
        self._familiar.pop(uri, None)

    @property
    def holds_status(self) -> bool:
        return self._pause < (Pause.LONG if self._is_line_broken else Pause.SHORT)

    def to_show(self, uri: str, candidates: list[Candidate]) -> list[types.Diagnostic]:
        shown = true = [candidate.diagnostic for candidate in candidates]
        cursor = self._cursor
        if cursor and self._pause < Pause.LONG:
            if same_uri(uri, cursor.uri):
                self._is_line_broken = any(each.code == SYNTAX_SKIPPED and cursor.is_on(uri, each) for each in true)
            before, present = self._shown.get(uri, []), set(map(_key, true))
            familiar = self._familiar.setdefault(uri, set())
            familiar.update(map(_key, before))
            shown = [
                each
                for each, lack in candidates
                if _key(each) in familiar or not self._may_yet_end(cursor, uri, each, lack)
            ]
            if self._is_mid_line(cursor):
                shown += (each for each in before if _key(each) not in present and each.code != SYNTAX_SKIPPED)
                shown.sort(key=lambda each: each.range.start)
        self._shown[uri] = shown
        if not shown:
            del self._shown[uri]
        return shown

    def _may_yet_end(self, cursor: Cursor, uri: str, diagnostic: types.Diagnostic, lack: Lack | None) -> bool:
        if lack is Lack.REST_OF_LINE:
            return self._pause < Pause.SHORT and cursor.is_on(uri, diagnostic)
        return lack is Lack.STATEMENT and cursor.is_near(uri, diagnostic)

    def _is_mid_line(self, cursor: Cursor) -> bool:
        """Half a line hides the faults around it from the analysis, and mends none of them."""
        return cursor.is_keystroke and (self._is_line_broken or (self._pause < Pause.SHORT and cursor.is_in_word))

    def _follow(self, edited: str, moves: LineMap) -> None:
        for uri, shown in self._shown.items():
            self._shown[uri] = [now for each in shown if (now := _moved(each, uri, edited, moves))]
        keys = ((code, moves.get(line)) for code, line in self._familiar.get(edited, ()))
        self._familiar[edited] = {(code, line) for code, line in keys if line is not None}

    def _cancel_timers(self) -> None:
        while self._timers:
            self._timers.pop().cancel()


def _key(diagnostic: types.Diagnostic) -> Key:
    return diagnostic.code, diagnostic.range.start.line


def _moved(diagnostic: types.Diagnostic, uri: str, edited: str, moves: LineMap) -> types.Diagnostic | None:
    """None if its line is gone."""

    def move(place: types.Location) -> types.Location | None:
        if not same_uri(place.uri, edited):
            return place
        start, end = place.range.start, place.range.end
        if (first := moves.get(start.line)) is None:
            return None
        last = moves.get(end.line) or first
        return types.Location(place.uri, types.Range(evolve(start, line=first), evolve(end, line=last)))

    if (main := move(types.Location(uri, diagnostic.range))) is None:
        return None
    story = diagnostic.related_information
    steps = story and [evolve(step, location=place) for step in story if (place := move(step.location))]
    return evolve(diagnostic, range=main.range, related_information=steps)
