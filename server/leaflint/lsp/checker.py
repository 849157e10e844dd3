"""Decides what the worker does next, so that the diagnostics follow every change."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial
from pathlib import Path

from leaflint.explore.sites import TrainingSite
from leaflint.interpreter.state.errors import Cancelled
from leaflint.interpreter.state.faults import INTERNAL_ERROR, record_fault
from leaflint.lsp.board import Board
from leaflint.lsp.diagnostics import Problem
from leaflint.lsp.documents import Document
from leaflint.lsp.observed import Observations
from leaflint.lsp.quick_answers import Answer
from leaflint.lsp.scripts import Scripts
from leaflint.lsp.status import Status
from leaflint.lsp.worker import IsCancelled, Urgency, Worker
from leaflint.lsp.workspace import REPORT, Run, Workspace
from leaflint.source.errors import SourceError

# Work that nobody is waiting for starts after so many seconds without a change.
_QUIET = 0.15
# A pause in typing runs so many of the scripts that import a file. The others wait until it is saved.
_SCRIPTS_WHILE_TYPING = 3

logger = logging.getLogger(__name__)


class Checker:
    """In order: a quick answer to the edit; open documents; the scripts that import them; their sites and facts."""

    def __init__(self, worker: Worker, workspace: Workspace, board: Board, on_settled: Callable[[], None]) -> None:
        """`on_settled` is called when the work that a change set off has ended."""
        self._worker = worker
        self._workspace = workspace
        self._board = board
        self._on_settled = on_settled
        self._changed = asyncio.Event()
        self._scripts = Scripts(on_found=self._changed.set)
        self._is_typing = False
        self._just_edited: Path | None = None
        self._unsurveyed: set[Path] = set()
        """The files whose status lacks their training sites."""
        self._being_read: Path | None = None
        """The file that was opened or hovered over since facts were last prepared."""

    def put(self, document: Document) -> None:
        was_open = document.path in self._board.open
        self._board.put(document)
        self._change(partial(self._workspace.put, document), everything=not (was_open or os.path.exists(document.path)))
        self._is_typing = was_open
        self._just_edited = document.path
        if self._workspace.client.shows_status:
            self._unsurveyed.add(document.path)
        if not was_open:
            self.expect_hovers(document.path)

    def close(self, path: Path) -> None:
        self._board.close(path)
        self._change(partial(self._workspace.close, path), everything=not os.path.exists(path))

    def disk_changed(self, paths: Collection[Path], *, came_or_went: bool = False) -> None:
        self._board.outdate(paths)
        self._scripts.disk_changed(paths)
        everything = came_or_went or any(path.suffix != ".py" for path in paths)
        self._change(partial(self._workspace.invalidate, paths), everything=everything)

    def configure(self, pythons: dict[Path, Path | None], default_python: Path | None) -> None:
        self._scripts.configure(pythons)
        self._change(partial(self._workspace.configure, pythons, default_python), everything=True)

    def types_arrived(self) -> None:
        self._change(self._workspace.forget_results, everything=True)

    def expect_hovers(self, path: Path) -> None:
        self._being_read = path

    async def observe(self, observations: Observations | None) -> None:
        """Shows a report's findings in place of the last one's."""
        self._board.outdate_entry(REPORT)
        self._change(partial(self._workspace.observe, observations), everything=True)
        if self._workspace.client.shows_status:
            self._unsurveyed.update(self._board.open)
        while not self._board.is_fresh(REPORT):
            with contextlib.suppress(Cancelled):
                await self._check(REPORT, Urgency.ASKED)
        self._scripts.audits_changed()
        self._changed.set()

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            await self._drain(self._next_urgent)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _QUIET)
            if not self._changed.is_set():
                await self._drain(self._next_leisurely)
            if not self._changed.is_set():
                self._on_settled()

    async def problems(self, path: Path, urgency: Urgency) -> list[Problem]:
        """A document's problems as it is now, without waiting for other documents. Raises `Cancelled`."""
        while awaited := self._board.awaited_by(path):
            await self._check(awaited[0], urgency)
        return self._board.problems(path)

    async def stories_through(self, path: Path, urgency: Urgency) -> list[Problem]:
        """The same, with those that have any step of their story in the document."""
        while awaited := self._board.awaited_for_stories(path):
            await self._check(awaited[0], urgency)
        return self._board.stories_through(path)

    async def callers(self, path: Path) -> tuple[Path, ...]:
        """The files whose runs may tell what a file's functions are called with: open ones, then saved scripts."""
        return self._callers(path, await self._scripts.found_soon(path))

    async def sites(self, path: Path, callers: tuple[Path, ...]) -> list[TrainingSite]:
        """A document's training sites as it is now. Raises `Cancelled`."""

        def job(cancelled: IsCancelled) -> list[TrainingSite]:
            with _faults_logged(path):
                return self._workspace.sites(path, callers, cancelled)
            return []

        sites = await self._worker.run(job)
        self._board.record_sites(path, sites)
        self._unsurveyed.discard(path)
        return sites

    def _callers(self, path: Path, scripts: list[Path]) -> tuple[Path, ...]:
        return tuple(dict.fromkeys([*self._board.readers_of(path), *scripts]))

    def _change(self, apply: Callable[[], None], *, everything: bool) -> None:
        self._worker.change(apply)
        if everything:
            self._board.outdate_all()
        self._is_typing = False
        self._changed.set()

    async def _drain(self, next_step: Callable[[], Awaitable[object] | None]) -> None:
        while step := next_step():
            with contextlib.suppress(Cancelled):
                await step

    def _next_urgent(self) -> Awaitable[object] | None:
        edited, self._just_edited = self._just_edited, None
        if edited and (last := self._board.last_answer(edited)) and (awaited := self._board.awaited_by(edited)):
            return self._answer_quickly(edited, last, awaited)
        for path in reversed(self._board.open):
            if awaited := self._board.awaited_by(path):
                return self._check(awaited[0])
        return self._check(REPORT) if self._board.has_run(REPORT) and not self._board.is_fresh(REPORT) else None

    def _next_leisurely(self) -> Awaitable[object] | None:
        if self._changed.is_set():
            return None
        found = {path: self._scripts.importing(path) for path in reversed(self._board.open)}
        for scripts in found.values():
            for rank, script in enumerate(scripts or ()):
                can_wait = self._is_typing and rank >= _SCRIPTS_WHILE_TYPING and self._board.has_run(script)
                if not can_wait and not self._board.is_fresh(script):
                    return self._check(script)
        if None not in found.values():
            self._board.keep_only([*self._board.open, *(script for own in found.values() for script in own or ())])
        for path, scripts in found.items():
            if path in self._unsurveyed and scripts is not None:
                return self.sites(path, self._callers(path, scripts))
        if self._being_read and (scripts := found.get(self._being_read)) is not None:
            return self._prepare(self._being_read, self._callers(self._being_read, scripts))
        return None

    async def _check(self, entry: Path, urgency: Urgency = Urgency.ROUTINE) -> None:
        run = await self._worker.run(partial(self._run_safely, entry), urgency)
        if self._board.is_fresh(entry):
            return  # Another question was waiting for the same run.
        for skipped in run.skipped:
            if INTERNAL_ERROR in skipped:
                logger.error(skipped)
            elif entry in self._board.open:
                logger.info(skipped)
        self._board.record(entry, run)

    async def _answer_quickly(self, path: Path, last: Answer, awaited: list[Path]) -> None:
        def job(cancelled: IsCancelled) -> Answer | None:
            with _faults_logged(path):
                return self._workspace.quick_answer(path, last, awaited, cancelled)
            return None

        if answer := await self._worker.run(job):
            self._board.record_quick_answer(path, answer)

    async def _prepare(self, path: Path, callers: tuple[Path, ...]) -> None:
        """Works out some of what hovers will ask for. An edit ends it for good: who types does not hover."""
        self._being_read = None

        def prepare(cancelled: IsCancelled) -> None:
            with _faults_logged(path):
                self._workspace.facts(path, callers).prepare(cancelled)

        await self._worker.run(prepare)

    def _run_safely(self, entry: Path, cancelled: IsCancelled) -> Run:
        with _faults_logged(entry) as reasons:
            return self._workspace.check(entry, cancelled)
        return Run(frozenset({entry}), status=Status("skipped", tuple(reasons)))


@contextlib.contextmanager
def _faults_logged(path: Path) -> Iterator[list[str]]:
    """A fault costs one job, never the server. What it was is put into the list."""
    reasons: list[str] = []
    try:
        yield reasons
    except Cancelled:
        raise
    except SourceError as error:
        reasons.append(f"{path}: {error}")
        logger.warning(reasons[0])
    except Exception as error:
        reasons.append(record_fault(error))
        logger.exception("internal error in %s", path)
