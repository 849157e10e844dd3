"""Connects the protocol's methods to a session."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from lsprotocol import types
from pygls.exceptions import FeatureRequestError, JsonRpcException, JsonRpcInvalidParams, JsonRpcServerNotInitialized
from pygls.lsp.server import LanguageServer

from leaflint.cli.version import version
from leaflint.lsp.actions import APPLY_EDIT, FIX_ALL, QUICK_FIX
from leaflint.lsp.lenses import EXPLAIN
from leaflint.lsp.log import message_of
from leaflint.lsp.protocol import GRAPH, Protocol, lenient_converter
from leaflint.lsp.questions import Questions
from leaflint.lsp.session import Session

LOAD_REPORT = "leaflint.loadReport"

logger = logging.getLogger(__name__)

_NOTIFICATIONS: dict[str, Callable[[Session, Any], None]] = {
    types.INITIALIZED: Session.initialized,
    types.SHUTDOWN: Session.shutdown,
    types.TEXT_DOCUMENT_DID_OPEN: Session.open_file,
    types.TEXT_DOCUMENT_DID_CHANGE: Session.change_file,
    types.TEXT_DOCUMENT_DID_SAVE: Session.save,
    types.TEXT_DOCUMENT_DID_CLOSE: Session.close_file,
    types.NOTEBOOK_DOCUMENT_DID_OPEN: Session.open_notebook,
    types.NOTEBOOK_DOCUMENT_DID_CHANGE: Session.change_notebook,
    types.NOTEBOOK_DOCUMENT_DID_SAVE: Session.save,
    types.NOTEBOOK_DOCUMENT_DID_CLOSE: Session.close_notebook,
    types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS: Session.change_folders,
    types.WORKSPACE_DID_CHANGE_CONFIGURATION: Session.change_settings,
    types.WORKSPACE_DID_CHANGE_WATCHED_FILES: Session.change_disk,
}
_REQUESTS: dict[str, Callable[[Questions, Any], Awaitable[Any]]] = {
    types.TEXT_DOCUMENT_HOVER: Questions.hover,
    types.TEXT_DOCUMENT_INLAY_HINT: Questions.inlay_hints,
    types.TEXT_DOCUMENT_CODE_ACTION: Questions.code_actions,
    types.TEXT_DOCUMENT_CODE_LENS: Questions.code_lenses,
    GRAPH: Questions.graph,
}
_OPTIONS = {types.TEXT_DOCUMENT_CODE_ACTION: types.CodeActionOptions([QUICK_FIX, FIX_ALL])}
# Markdown cells are synced only so that a cell's number is the one that people see.
_CELLS = [types.NotebookCellLanguage("python"), types.NotebookCellLanguage("markdown")]
_NOTEBOOKS = types.NotebookDocumentSyncOptions([types.NotebookDocumentFilterWithNotebook("*", _CELLS)], save=True)


class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__(
            "leaflint",
            version(),
            notebook_document_sync=_NOTEBOOKS,
            protocol_cls=Protocol,
            converter_factory=lenient_converter,
        )
        self._session: Session | None = None
        self.feature(types.INITIALIZE)(lambda params: self._initialize(params))
        for method, question in _REQUESTS.items():
            self.feature(method, _OPTIONS.get(method))(self._request(question))
        for method, handler in _NOTIFICATIONS.items():
            self.feature(method)(self._notification(handler))
            if method.startswith(("textDocument/", "notebookDocument/")):
                # The session keeps the texts, so pygls need not.
                self.protocol.fm.builtin_features.pop(method, None)

        @self.command(EXPLAIN)
        async def explain(*arguments: Any) -> None:
            text, *cause = arguments
            for listed in cause if self._started().client.shows_documents else ():
                place = self.protocol._converter.structure(listed, types.Location)
                shown = types.ShowDocumentParams(place.uri, take_focus=True, selection=place.range)
                await self.window_show_document_async(shown)
            self.window_show_message(message_of(types.MessageType.Info, str(text)))

        @self.command(LOAD_REPORT)
        async def load_report(*arguments: Any) -> dict[str, int]:
            if len(arguments) > 2 or not all(isinstance(argument, str) for argument in arguments):
                raise JsonRpcInvalidParams(f"{LOAD_REPORT} takes a report's path, and the folder that the run was in")
            report, folder, *_ = *arguments, None, None
            return await self._started().load_report(report, folder)

    @property
    def has_shut_down(self) -> bool:
        return self._session is not None and self._session.has_shut_down

    def _initialize(self, params: types.InitializeParams) -> None:
        self._session = Session(self, params)
        if self._session.client.needs_commands:

            @self.command(APPLY_EDIT)
            async def apply_edit(edit: types.WorkspaceEdit) -> None:
                await self.workspace_apply_edit_async(types.ApplyWorkspaceEditParams(edit))

    def report_server_error(self, error: Exception, source: object) -> None:
        """pygls would put it before the user, who can do nothing about a message that the editor got wrong."""
        if source is not FeatureRequestError:
            level = logging.WARNING if source is JsonRpcException else logging.ERROR
            logger.log(level, "a message from the editor was not handled: %s", error)

    def _started(self) -> Session:
        if self._session is None:
            raise JsonRpcServerNotInitialized
        return self._session

    def _notification(self, handler: Callable[[Session, Any], None]) -> Callable[[Any], None]:
        return lambda params: handler(self._started(), params)

    def _request(self, handler: Callable[[Questions, Any], Awaitable[Any]]) -> Callable[[Any], Awaitable[Any]]:
        async def answer(params: Any) -> Any:
            return await handler(self._started().questions, params)

        return answer
