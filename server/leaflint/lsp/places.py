"""Turns spans and edits into the editor's URIs and positions, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from lsprotocol import types

from leaflint.lsp.client import Client
from leaflint.lsp.documents import Document, same_uri
from leaflint.lsp.text import Text
from leaflint.source.file import SourceFile
from leaflint.source.lines import newline_of, with_newline
from leaflint.source.span import Edit, Span

_BOM = "\ufeff"


class Places:
    """Of use until a file changes."""

    def __init__(self, client: Client, documents: Mapping[Path, Document], load: Callable[[Path], SourceFile]) -> None:
        self._client = client
        self._documents = documents
        self._load = load
        self._saved: dict[Path, Text] = {}

    def has_positions(self, path: Path) -> bool:
        """A closed notebook has none: its cells have no URIs, and its file is JSON."""
        return path in self._documents or self._load(path).notebook is None

    def location(self, span: Span) -> types.Location:
        if not self.has_positions(span.path):
            return types.Location(span.path.as_uri(), types.Range(types.Position(0, 0), types.Position(0, 0)))
        text, span = self._within_text(span)
        return types.Location(text.uri, self._range(text, span))

    def point(self, path: Path, uri: str, position: types.Position) -> tuple[int, int] | None:
        """The line and column of a position in an open document, or None if it has no such line."""
        text, first_line = self._open_text(path, uri)
        if text is None or position.line >= len(text.lines):
            return None
        index = self._client.encoding.character_index(text.lines[position.line], position.character)
        return first_line + position.line, index + 1 - _bom_width(text, position.line)

    def lines(self, path: Path, uri: str, selection: types.Range) -> range:
        """The lines of an open document that a range touches. Editors may let it run past the end of a cell."""
        text, first_line = self._open_text(path, uri)
        count = len(text.lines) if text else 0
        return range(first_line, first_line + count)[selection.start.line : selection.end.line + 1]

    def workspace_edit(self, edits: Iterable[Edit]) -> types.WorkspaceEdit:
        by_text: dict[Text, list[types.TextEdit]] = {}
        for edit in sorted(edits, key=lambda edit: edit.span):
            text, text_edit = self._text_edit(edit)
            by_text.setdefault(text, []).append(text_edit)
        if not self._client.versioned_edits:
            return types.WorkspaceEdit(changes={text.uri: own for text, own in by_text.items()})
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(text.uri, text.version), own)
                for text, own in by_text.items()
            ]
        )

    def new_file(self, path: Path, text: str) -> types.WorkspaceEdit | None:
        """None if the editor cannot make a file."""
        if not self._client.creates_files:
            return None
        start, uri = types.Position(0, 0), path.as_uri()
        filling = [types.TextEdit(types.Range(start, start), text)]
        written = types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(uri, None), filling)
        return types.WorkspaceEdit(document_changes=[types.CreateFile(uri), written])

    def name(self, span: Span, seen_from: Path) -> str:
        """A place in words, for a reader who is in the file `seen_from`."""
        if notebook := self._load(span.path).notebook:
            return f"{self.text_name(span, seen_from)}, line {notebook.locate(span.line)[1]}"
        return f"line {span.line}" if span.path == seen_from else f"{span.path.name}:{span.line}"

    def text_name(self, span: Span, seen_from: Path) -> str:
        """The file or cell of a place, in words."""
        notebook = self._load(span.path).notebook
        if notebook is None:
            return span.path.name
        cell = f"cell {notebook.numbers[notebook.locate(span.line)[0]]}"
        return cell if span.path == seen_from else f"{span.path.name}, {cell}"

    def _open_text(self, path: Path, uri: str) -> tuple[Text | None, int]:
        """The text at a URI, and the line of the document on which it starts."""
        notebook = self._load(path).notebook
        for cell, text in enumerate(self._documents[path].texts):
            if same_uri(text.uri, uri):
                return text, notebook.joined_line(cell, 1) if notebook else 1
        return None, 1

    def _text_edit(self, edit: Edit) -> tuple[Text, types.TextEdit]:
        path = edit.span.path
        cell = 0
        if notebook := self._load(path).notebook:
            cell, edit = notebook.cell_edit(edit)
        text = self._text(path, cell)
        new = edit.text
        if new and edit.span.line > len(text.lines) and text.lines[-1]:
            new = "\n" + with_newline(new).removesuffix("\n")
        return text, types.TextEdit(self._range(text, edit.span), with_newline(new, newline_of(text.content)))

    def _within_text(self, span: Span) -> tuple[Text, Span]:
        cell = 0
        if notebook := self._load(span.path).notebook:
            cell, span = notebook.cell_span(span)
        return self._text(span.path, cell), span

    def _text(self, path: Path, cell: int) -> Text:
        if document := self._documents.get(path):
            return document.texts[cell]
        if path not in self._saved:
            self._saved[path] = Text(path.as_uri(), None, self._load(path).text)
        return self._saved[path]

    def _range(self, text: Text, span: Span) -> types.Range:
        start = self._position(text, span.line, span.column)
        return types.Range(start, self._position(text, span.end_line, span.end_column))

    def _position(self, text: Text, line: int, column: int) -> types.Position:
        if line > len(text.lines):
            return types.Position(len(text.lines) - 1, self._client.encoding.units(text.lines[-1]))
        before = text.lines[line - 1][: column - 1 + _bom_width(text, line - 1)]
        return types.Position(line - 1, self._client.encoding.units(before))


def _bom_width(text: Text, line_index: int) -> int:
    """Spans do not count a byte order mark, but an editor that sent one does."""
    return int(line_index == 0 and text.content.startswith(_BOM))
