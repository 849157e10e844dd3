"""A small editor on pytest-lsp's client. It keeps its own buffers, and applies edits as a real one would."""

import asyncio
import re
import sys
from pathlib import Path

from lsprotocol import types
from pygls.protocol import default_converter
from pygls.uris import to_fs_path
from pytest_lsp import LanguageClient
from pytest_lsp.client import DEFAULT_CLIENT_FEATURES, register_lsp_features

PATIENCE = 60
CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
CAPABLE = {
    "textDocument": {
        "publishDiagnostics": {"relatedInformation": True, "codeDescriptionSupport": True, "versionSupport": True},
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "codeAction": {"codeActionLiteralSupport": {"codeActionKind": {"valueSet": ["quickfix", "source"]}}},
    },
    "window": {"showDocument": {"support": True}},
    "notebookDocument": {"synchronization": {}},
    "workspace": {
        "applyEdit": True,
        "configuration": True,
        "workspaceFolders": True,
        "workspaceEdit": {"documentChanges": True, "resourceOperations": ["create"]},
        "didChangeConfiguration": {"dynamicRegistration": True},
        "didChangeWatchedFiles": {"dynamicRegistration": True},
        "inlayHint": {"refreshSupport": True},
    },
}
WITH_STATUS = CAPABLE | {"experimental": {"leaflintStatus": True}}


class Editor:
    def __init__(self):
        self.client = LanguageClient(converter_factory=default_converter)
        self.buffers = {}
        self.versions = {}
        self.notebook_of = {}
        self.history = []
        self.registered = []
        self.hint_refreshes = 0
        self.statuses = {}
        self.status_history = []
        self.mistakes = []

    async def start(self, folders, capabilities=CAPABLE, options=None, env=None):
        def published(params):
            self.history.append(params)

        def registered(params):
            self.registered += [registration.method for registration in params.registrations]

        def status(params):
            self.statuses[params.uri] = params
            self.status_history.append(params.state)

        def refreshed(_):
            self.hint_refreshes += 1

        def apply_edit(params):
            self.apply(params.edit)
            return types.ApplyWorkspaceEditResult(applied=True)

        own = {
            "leaflint/status": status,
            "leaflint/mistakes": lambda params: self.mistakes.append(params.mistakes),
            types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS: published,
            types.CLIENT_REGISTER_CAPABILITY: registered,
            types.WORKSPACE_INLAY_HINT_REFRESH: refreshed,
            types.WORKSPACE_APPLY_EDIT: apply_edit,
        }
        register_lsp_features(self.client, DEFAULT_CLIENT_FEATURES | own)
        await self.client.start_io(sys.executable, "-m", "leaflint", "server", env=env)
        params = types.InitializeParams(
            capabilities=default_converter().structure(capabilities, types.ClientCapabilities),
            workspace_folders=[types.WorkspaceFolder(folder.as_uri(), folder.name) for folder in folders],
            initialization_options={"typingPause": 0} | (options or {}),
        )
        self.server = (await self.client.initialize_session(params)).capabilities
        self.codec, self.width = CODECS[self.server.position_encoding]

    async def stop(self):
        await asyncio.wait_for(self.client.shutdown_session(), PATIENCE)
        await self.client.stop()

    def open(self, where, text=None):
        """Opens a path or a URI. A path is saved first if there is no such file."""
        if isinstance(where, Path):
            if not where.exists():
                where.parent.mkdir(parents=True, exist_ok=True)
                where.write_bytes(text.encode())
            text = where.read_bytes().decode() if text is None else text
        uri = where.as_uri() if isinstance(where, Path) else where
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(self._item(uri, text)))
        return uri

    def open_notebook(self, uri, cells):
        """A cell that starts with `# ` is Markdown."""
        items = [self.new_cell(uri, text) for text in cells]
        notebook = types.NotebookDocument(uri, "jupyter-notebook", 1, [cell_of(item) for item in items])
        self.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, items))
        return [item.uri for item in items]

    def new_cell(self, notebook, text):
        uri = f"vscode-notebook-cell:{notebook.partition(':')[2]}#c{len(self.notebook_of)}"
        self.notebook_of[uri] = notebook
        return self._item(uri, text, "markdown" if text.startswith("# ") else "python")

    def change_cells(self, notebook, **changes):
        event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**changes))
        identifier = types.VersionedNotebookDocumentIdentifier(sum(self.versions.values()), notebook)
        self.client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(identifier, event))

    def close(self, uri):
        del self.buffers[uri], self.versions[uri]
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri)))

    def splice(self, uri, start, end, new):
        text = self.buffers[uri]
        change = types.TextDocumentContentChangePartial(
            types.Range(self.position(text, start), self.position(text, end)), new
        )
        self.buffers[uri] = text[:start] + new + text[end:]
        self.versions[uri] += 1
        identifier = types.VersionedTextDocumentIdentifier(self.versions[uri], uri)
        if notebook := self.notebook_of.get(uri):
            self.change_cells(notebook, text_content=[types.NotebookDocumentCellContentChanges(identifier, [change])])
        else:
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(identifier, [change]))

    def replace(self, uri, old, new):
        start = self.buffers[uri].index(old)
        self.splice(uri, start, start + len(old), new)

    async def type(self, uri, marked, text, settle=True):
        """Types key by key at the `|`. With `settle`, each version gets its whole answer before the next key."""
        start = self.buffers[uri].index(marked.replace("|", "")) + marked.index("|")
        for offset, key in enumerate(text, start):
            self.splice(uri, offset, offset, key)
            if settle:
                await self.settled(uri)

    async def settled(self, uri):
        """What shows once the whole answer has come, which a code action waits for."""
        await self.actions(uri, only=["refactor"])
        return [diagnostic.code for diagnostic in await self.diagnostics(uri)]

    def save(self, uri):
        Path(to_fs_path(uri)).write_text(self.buffers[uri])
        self.client.text_document_did_save(types.DidSaveTextDocumentParams(types.TextDocumentIdentifier(uri)))

    def codes_shown(self, uri):
        """Of each publication."""
        return [[found.code for found in params.diagnostics] for params in self.history if params.uri == uri]

    def apply(self, edit):
        changes = dict(edit.changes or {})
        for change in edit.document_changes or ():
            assert change.text_document.version == self.versions.get(change.text_document.uri)
            changes[change.text_document.uri] = change.edits
        for uri, edits in changes.items():
            if uri not in self.buffers:
                self.open(Path(to_fs_path(uri)))
            text = self.buffers[uri]
            spans = [(self.offset(text, e.range.start), self.offset(text, e.range.end), e.new_text) for e in edits]
            for span in sorted(spans, key=lambda span: span[0])[::-1]:
                self.splice(uri, *span)

    def apply_on_disk(self, edit):
        """For a file that is not Python, which an editor does not tell the server of until it is saved."""
        *created, change = edit.document_changes
        path = Path(to_fs_path(change.text_document.uri))
        assert bool(created) != path.exists()
        (own,), text = change.edits, "" if created else path.read_text()
        start, end = self.offset(text, own.range.start), self.offset(text, own.range.end)
        path.write_text(text[:start] + own.new_text + text[end:])
        self.report_disk(path)

    def report_disk(self, path, kind=types.FileChangeType.Changed):
        event = types.FileEvent(path.as_uri(), kind)
        self.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))

    def configure(self, settings, folder=None):
        self.client.set_configuration(settings, section="leaflint", scope_uri=folder and folder.as_uri())
        self.client.workspace_did_change_configuration(types.DidChangeConfigurationParams(None))

    async def until(self, condition, describe=lambda: ""):
        try:
            async with asyncio.timeout(PATIENCE):
                while not condition():
                    assert self.faults() == []
                    await asyncio.sleep(0.005)
        except TimeoutError:
            raise AssertionError(f"gave up waiting: {describe()}") from None

    def faults(self):
        return [log.message for log in self.client.log_messages if log.type == types.MessageType.Error]

    def latest(self, uri):
        """The diagnostics of a buffer's present version, or None if there are none yet."""
        last = next((params for params in reversed(self.history) if params.uri == uri), None)
        return list(last.diagnostics) if last and last.version == self.versions.get(uri) else None

    async def diagnostics(self, uri):
        await self.until(lambda: self.latest(uri) is not None, lambda: self.history[-3:])
        return self.latest(uri)

    async def shows(self, uri, *codes):
        """Waits until a buffer has just these codes."""

        def shown():
            return None if self.latest(uri) is None else tuple(diagnostic.code for diagnostic in self.latest(uri))

        await self.until(lambda: shown() == codes, lambda: f"{shown()} for {codes}")
        return self.latest(uri)

    async def actions(self, uri, diagnostic=None, **context):
        start = types.Position(0, 0)
        return await self.client.text_document_code_action_async(
            types.CodeActionParams(
                types.TextDocumentIdentifier(uri),
                diagnostic.range if diagnostic else types.Range(start, start),
                types.CodeActionContext([diagnostic] if diagnostic else [], **context),
            )
        )

    async def actions_at(self, uri, marked):
        """The quick fixes for a cursor that has just moved to a place with no diagnostic."""
        document, position = self.at(uri, marked)
        context = types.CodeActionContext([], trigger_kind=types.CodeActionTriggerKind.Automatic)
        params = types.CodeActionParams(document, types.Range(position, position), context)
        return await self.client.text_document_code_action_async(params)

    async def lenses(self, uri):
        """Each one's command, by its line."""
        params = types.CodeLensParams(types.TextDocumentIdentifier(uri))
        lenses = await self.client.text_document_code_lens_async(params)
        return {self.buffers[uri].split("\n")[lens.range.start.line].strip(): lens.command for lens in lenses}

    async def all_lenses(self, uri):
        params = types.CodeLensParams(types.TextDocumentIdentifier(uri))
        return [lens.command for lens in await self.client.text_document_code_lens_async(params)]

    async def command(self, name, *arguments):
        return await self.client.workspace_execute_command_async(types.ExecuteCommandParams(name, list(arguments)))

    async def hover(self, uri, marked):
        return await self.client.text_document_hover_async(types.HoverParams(*self.at(uri, marked)))

    async def graph(self, uri, marked):
        _, position = self.at(uri, marked)
        params = {"textDocument": {"uri": uri}, "position": {"line": position.line, "character": position.character}}
        return await self.client.protocol.send_request_async("leaflint/graph", params)

    async def hints(self, uri):
        """Each hint, with the word before it."""
        text = self.buffers[uri]
        everything = types.Range(types.Position(0, 0), self.position(text, len(text)))
        params = types.InlayHintParams(types.TextDocumentIdentifier(uri), everything)
        hints = await self.client.text_document_inlay_hint_async(params)
        return [(text[: self.offset(text, hint.position)].split()[-1], hint.label) for hint in hints]

    def at(self, uri, marked):
        """The place of `|` in some text of a buffer."""
        text = self.buffers[uri]
        offset = text.index(marked.replace("|", "")) + marked.index("|")
        return types.TextDocumentIdentifier(uri), self.position(text, offset)

    def text_at(self, uri, span):
        text = self.buffers[uri] if uri in self.buffers else Path(to_fs_path(uri)).read_text(encoding="utf-8")
        return text[self.offset(text, span.start) : self.offset(text, span.end)]

    def position(self, text, offset):
        lines = re.split(r"\r\n|\r|\n", text[:offset])
        return types.Position(len(lines) - 1, len(lines[-1].encode(self.codec)) // self.width)

    def offset(self, text, position):
        start = [0, *(found.end() for found in re.finditer(r"\r\n|\r|\n", text))][position.line]
        return start + len(text[start:].encode(self.codec)[: position.character * self.width].decode(self.codec))

    def _item(self, uri, text, language="python"):
        self.buffers[uri], self.versions[uri] = text, 1
        return types.TextDocumentItem(uri, language, 1, text)


async def audit(folder, script="train.py", *arguments):
    """Runs a script on real torch, and gives the path of the summary."""
    summary = str(folder / "summary.json")
    options = ["--python", sys.executable, "--steps", "3", "--summary", summary]
    command = [sys.executable, "-m", "leaflint", "run", *options, script, *arguments]
    await (await asyncio.create_subprocess_exec(*command, cwd=folder)).wait()
    return summary


def cell_of(item):
    kind = types.NotebookCellKind.Markup if item.language_id == "markdown" else types.NotebookCellKind.Code
    return types.NotebookCell(kind, item.uri)
