"""One editor's session: it puts the parts together, and turns the editor's notifications into changes."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams
from pygls.lsp.server import LanguageServer

from leaflint.lsp import watching
from leaflint.lsp.board import Board
from leaflint.lsp.checker import Checker
from leaflint.lsp.client import Client
from leaflint.lsp.configuration import Configuration
from leaflint.lsp.documents import Document, Documents, path_of
from leaflint.lsp.log import EditorLog, message_of
from leaflint.lsp.mistakes import Mistakes
from leaflint.lsp.observed import Observations, ReportError
from leaflint.lsp.options import Options
from leaflint.lsp.patience import Pause
from leaflint.lsp.polling import poll_files, poll_folders
from leaflint.lsp.questions import Questions
from leaflint.lsp.status import STATUS, Status
from leaflint.lsp.worker import Worker
from leaflint.lsp.workspace import Workspace
from leaflint.project.project import absolute

logger = logging.getLogger(__name__)


class Session:
    def __init__(self, server: LanguageServer, params: types.InitializeParams) -> None:
        self._server = server
        self._loop = asyncio.get_running_loop()
        self.client = Client.of(params.capabilities)
        logging.getLogger("leaflint").addHandler(EditorLog(server))
        self._mistakes = Mistakes(server, self.client)
        self._configuration = Configuration(params)
        self._documents = Documents(self.client.encoding, self._configuration.home)
        worker = Worker()
        workspace = Workspace(
            self.client,
            on_bad_settings=lambda path: self._from_thread(self._mistakes.suspect, path),
            on_types=lambda: self._from_thread(self._checker.types_arrived),
        )
        self._board = Board(server.text_document_publish_diagnostics, self._send_status)
        self._checker: Checker = Checker(worker, workspace, self._board, self._settled)
        self.questions = Questions(self._configuration, self._documents, worker, workspace, self._board, self._checker)
        self._tasks: set[asyncio.Task[None]] = set()
        self._applied: tuple[dict[Path, Options], Options] | None = None
        self._shows_hints = False
        self.has_shut_down = False
        self._apply_configuration()
        self._start(self._checker.run())

    def initialized(self, _: types.InitializedParams) -> None:
        self._start(self._watch_files())
        if self.client.registers_configuration:
            self._start(watching.watch_settings(self._server))
        self._configuration_changed()

    def shutdown(self, _: None) -> None:
        self.has_shut_down = True
        for task in self._tasks:
            task.cancel()

    def open_file(self, params: types.DidOpenTextDocumentParams) -> None:
        self._put(self._documents.open_file(params.text_document))

    def change_file(self, params: types.DidChangeTextDocumentParams) -> None:
        self._put(self._documents.change_file(params))

    def close_file(self, params: types.DidCloseTextDocumentParams) -> None:
        self._close(params.text_document.uri)

    def save(self, _: object) -> None:
        self._board.patience.paused(Pause.LONG)

    def open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        self._put(self._documents.open_notebook(params))

    def change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        self._put(self._documents.change_notebook(params))

    def close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        self._close(params.notebook_document.uri)

    def change_folders(self, params: types.DidChangeWorkspaceFoldersParams) -> None:
        self._configuration.change_folders(params.event)
        self._configuration_changed()

    def change_settings(self, params: types.DidChangeConfigurationParams) -> None:
        self._configuration.receive(params.settings)
        self._configuration_changed()

    def change_disk(self, params: types.DidChangeWatchedFilesParams) -> None:
        paths, came_or_went = watching.relevant_changes(params.changes)
        if paths:
            self._disk_changed(paths, came_or_went=came_or_went)

    async def load_report(self, report: str | None, folder: str | None) -> dict[str, int]:
        """Each is a path or a `file:` URI. With no report, the last one's findings go."""
        observations = None
        if report is not None:
            path = self._path_named(report)
            root = self._path_named(folder) if folder else self._configuration.root_for(path)
            try:
                observations = await asyncio.to_thread(Observations, path, root)
            except ReportError as error:
                raise JsonRpcInvalidParams(str(error)) from error
        await self._checker.observe(observations)
        if observations is None:
            return {"shown": 0, "outdated": 0}
        if observations.summary.get("verdict") == "inconclusive":
            saw = "saw no training step" if observations.summary.get("steps") == 0 else "is inconclusive"
            self._tell(types.MessageType.Warning, f"the audit {saw}: {observations.summary.get('reason')}")
        return {"shown": len(observations.findings), "outdated": observations.listed - len(observations.findings)}

    def _tell(self, kind: types.MessageType, text: str) -> None:
        self._server.window_show_message(message_of(kind, text))

    def _path_named(self, name: str) -> Path:
        return (name.startswith("file:") and path_of(name)) or absolute(self._configuration.home() / name)

    def _put(self, document: Document | None) -> None:
        if document is None:
            return
        before = self._board.open.get(document.path)
        self._checker.put(document)
        if before:
            # A text that the editor has read again from disk, as after a checkout, was not typed.
            pause = 0 if document.is_saved() else self._configuration.options_for(document.path).typing_pause
            self._board.patience.edited(before, document, pause)

    def _close(self, uri: str) -> None:
        if document := self._documents.close(uri):
            self._checker.close(document.path)

    def _disk_changed(self, paths: list[Path], *, came_or_went: bool = False) -> None:
        self._mistakes.disk_changed()
        self._checker.disk_changed(paths, came_or_went=came_or_went)

    async def _watch_files(self) -> None:
        if self.client.watches_files and await watching.watch_files(self._server):
            await poll_files(self._board.files_read, self._disk_changed, watched=lambda: self._configuration.folders)
        else:
            self._start(poll_folders(lambda: self._configuration.folders, self._disk_changed))
            await poll_files(self._board.files_read, self._disk_changed)

    def _configuration_changed(self) -> None:
        self._apply_configuration()
        if self.client.answers_configuration:
            # Until it answers, its old answers stand, and a mistake in those may be the one just mended.
            self._start(self._ask_configuration())
        else:
            self._mistakes.set_for_options(self._configuration.mistakes)

    async def _ask_configuration(self) -> None:
        if await self._configuration.ask(self._server):
            self._apply_configuration()
            self._mistakes.set_for_options(self._configuration.mistakes)

    def _apply_configuration(self) -> None:
        folders, elsewhere = self._configuration.folders, self._configuration.elsewhere
        if self._applied == (folders, elsewhere):
            return
        self._applied = folders, elsewhere
        self._checker.configure({root: options.python for root, options in folders.items()}, elsewhere.python)
        # Hints that were turned off go now. Those that were turned on come when the checks have settled.
        self._refresh_hints()
        self._shows_hints = any(options.inlay_hints for options in (elsewhere, *folders.values()))

    def _from_thread(self, callback: Callable[..., None], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # The session has ended.
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _send_status(self, uri: str, status: Status) -> None:
        if self.client.shows_status:
            self._server.protocol.notify(STATUS, {"uri": uri, "state": status.state, "details": status.details})

    def _settled(self) -> None:
        """Hints and lenses may have changed with another file, for which the editor would not ask again."""
        self._refresh_hints()
        if self.client.refreshes_lenses:
            self._server.workspace_code_lens_refresh(None)

    def _refresh_hints(self) -> None:
        if self._shows_hints and self.client.refreshes_hints:
            self._server.workspace_inlay_hint_refresh(None)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("internal error", exc_info=error)
