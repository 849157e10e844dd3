"""The editor's requests about a document, as jobs for the worker."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol import types
from pygls.exceptions import JsonRpcContentModified

from leaflint.interpreter.state.errors import Cancelled
from leaflint.interpreter.state.faults import record_fault
from leaflint.lsp import actions, inspection
from leaflint.lsp.board import Board
from leaflint.lsp.checker import Checker
from leaflint.lsp.configuration import Configuration
from leaflint.lsp.documents import Documents, same_uri
from leaflint.lsp.inspection import Subject
from leaflint.lsp.lenses import code_lenses
from leaflint.lsp.worker import Urgency, Worker
from leaflint.lsp.workspace import Workspace
from leaflint.source.errors import SourceError

T = TypeVar("T")

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Questions:
    configuration: Configuration
    documents: Documents
    worker: Worker
    workspace: Workspace
    board: Board
    checker: Checker

    async def hover(self, params: types.HoverParams) -> types.Hover | None:
        uri = params.text_document.uri

        async def answer(path: Path) -> types.Hover | None:
            self.checker.expect_hovers(path)
            subject = await self._subject(path, uri)
            job = partial(inspection.hover, subject, params.position, self.board.stories_through(path))
            return await self.worker.run(job, Urgency.ASKED)

        return await self._answer(uri, answer)

    async def graph(self, params: types.TextDocumentPositionParams) -> dict[str, Any] | None:
        uri = params.text_document.uri

        async def answer(path: Path) -> dict[str, Any] | None:
            subject = await self._subject(path, uri)
            stories = await self.checker.stories_through(path, Urgency.ASKED)
            return await self.worker.run(partial(inspection.graph, subject, params.position, stories), Urgency.ASKED)

        return await self._answer(uri, answer)

    async def inlay_hints(self, params: types.InlayHintParams) -> list[types.InlayHint] | None:
        uri = params.text_document.uri

        async def answer(path: Path) -> list[types.InlayHint]:
            if not self.configuration.options_for(path).inlay_hints:
                return []
            # Editors ask after every keystroke, and the diagnostics come first.
            await self.checker.problems(path, Urgency.ROUTINE)
            subject = await self._subject(path, uri)
            return await self.worker.run(partial(inspection.inlay_hints, subject, params.range), Urgency.UNPROMPTED)

        return await self._answer(uri, answer)

    async def code_lenses(self, params: types.CodeLensParams) -> list[types.CodeLens] | None:
        uri = params.text_document.uri

        async def answer(path: Path) -> list[types.CodeLens]:
            await self.checker.problems(path, Urgency.ROUTINE)
            subject = await self._subject(path, uri)
            sites = await self.checker.sites(path, subject.callers)
            stories = await self.checker.stories_through(path, Urgency.ROUTINE)
            return await self.worker.run(lambda _: code_lenses(subject, sites, stories))

        return await self._answer(uri, answer)

    async def code_actions(self, params: types.CodeActionParams) -> Sequence[types.CodeAction | types.Command] | None:
        uri = params.text_document.uri
        wants_quick_fixes, wants_fix_all = actions.wanted(params.context)
        is_unprompted = actions.is_unprompted(params.context)
        urgency = Urgency.UNPROMPTED if is_unprompted else Urgency.ASKED
        # The cursor moves with every keystroke. Unless it is on a finding, the light bulb waits its turn.
        is_idle = is_unprompted and not actions.shows_finding(params.context)

        async def answer(path: Path) -> Sequence[types.CodeAction | types.Command]:
            stories = await self.checker.stories_through(path, Urgency.ROUTINE if is_idle else urgency)
            found = []
            if wants_quick_fixes and (near := actions.on_lines(stories, uri, params.range)):
                job = partial(actions.quick_fixes, self.workspace, near, path, uri, params.range)
                found += await self.worker.run(job, urgency)
            if wants_fix_all and (own := [problem for problem in stories if same_uri(problem.uri, uri)]):
                found += await self.worker.run(partial(actions.fix_all, self.workspace, own), urgency)
            return [actions.as_command(action) for action in found] if self.workspace.client.needs_commands else found

        return await self._answer(uri, answer)

    async def _subject(self, path: Path, uri: str) -> Subject:
        document = self.documents.holding(uri)
        callers = await self.checker.callers(path)
        if self.documents.holding(uri) != document:
            raise Cancelled
        return Subject(self.workspace, path, uri, callers)

    async def _answer(self, uri: str, answer: Callable[[Path], Awaitable[T]]) -> T | None:
        """Tries again when it is cancelled, unless the document has changed and the request's position is void."""
        document = self.documents.holding(uri)
        if document is None:
            return None
        while self.documents.holding(uri) == document:
            try:
                return await answer(document.path)
            except Cancelled:
                continue
            except SourceError:  # Too large, as its check has said.
                return None
            except Exception as error:
                record_fault(error)
                logger.exception("internal error in %s", document.path)
                return None
        raise JsonRpcContentModified
