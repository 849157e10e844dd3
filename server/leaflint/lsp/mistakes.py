"""Mistakes in the settings. Each is told once, and taken back when it is mended, as far as the editor can."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from leaflint.lsp.client import Client
from leaflint.lsp.diagnostics import SOURCE
from leaflint.lsp.log import message_of
from leaflint.project.settings import SettingsError, read_settings

MISTAKES = "leaflint/mistakes"


@dataclass(frozen=True, slots=True)
class Mistake:
    message: str
    location: types.Location | None = None
    """None for one in the editor's own settings."""


class Mistakes:
    def __init__(self, server: LanguageServer, client: Client) -> None:
        self._server = server
        self._client = client
        self._in_options: list[Mistake] = []
        self._in_files: dict[Path, Mistake] = {}
        self._told: list[Mistake] = []

    def set_for_options(self, messages: Iterable[str]) -> None:
        self._in_options = [Mistake(message) for message in dict.fromkeys(messages)]
        self._tell()

    def suspect(self, path: Path) -> None:
        """The file is read anew, since it may have been mended while the analysis read it."""
        if path not in self._in_files:
            self._examine(path)

    def disk_changed(self) -> None:
        for path in list(self._in_files):
            self._examine(path)

    def _examine(self, path: Path) -> None:
        mistake = _mistake_in(path)
        if mistake == self._in_files.get(path):
            return
        diagnostics = []
        if mistake and mistake.location:
            self._in_files[path] = mistake
            text = mistake.message.removeprefix(f"{path}: ")
            severity = types.DiagnosticSeverity.Error
            diagnostics.append(types.Diagnostic(mistake.location.range, text, severity, source=SOURCE))
        else:
            del self._in_files[path]
        self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(path.as_uri(), diagnostics))
        self._tell()

    def _tell(self) -> None:
        before, self._told = self._told, [*self._in_options, *self._in_files.values()]
        if not self._client.shows_status:
            for mistake in self._told:
                if mistake not in before:
                    self._server.window_show_message(message_of(types.MessageType.Error, mistake.message))
        elif self._told != before:
            listed = [{"message": mistake.message, "location": mistake.location} for mistake in self._told]
            self._server.protocol.notify(MISTAKES, {"mistakes": listed})


def _mistake_in(path: Path) -> Mistake | None:
    try:
        if os.path.isfile(path):
            read_settings(path)
    except SettingsError as error:
        whole_line = types.Range(types.Position(error.line - 1, 0), types.Position(error.line, 0))
        message = f"{error} (the default settings apply until this is mended)"
        return Mistake(message, types.Location(path.as_uri(), whole_line))
    return None
