"""The files and notebooks that the editor has open."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from lsprotocol import types
from pygls.uris import to_fs_path

from leaflint.lsp.text import Encoding, Text
from leaflint.project.project import absolute


@dataclass(frozen=True, slots=True)
class Document:
    """One version of an open file, which has one text, or of a notebook, which has one for each code cell."""

    uri: str
    path: Path
    texts: tuple[Text, ...]
    cell_numbers: tuple[int, ...] | None = None

    def is_saved(self) -> bool:
        """Whether it is a file, not a notebook, with the same text on disk."""
        try:
            return self.cell_numbers is None and self.path.read_text("utf-8-sig").split("\n") == self.texts[0].lines
        except (OSError, ValueError):
            return False


def path_of(uri: str) -> Path | None:
    """The path of a `file:` URI."""
    name = to_fs_path(uri)
    return absolute(Path(name)) if name else None


def real_path(path: Path) -> Path:
    """The one name of a file that links give several."""
    return Path(os.path.realpath(path))


def same_uri(one: str, other: str) -> bool:
    return unquote(one) == unquote(other)


class Documents:
    """Each method that follows a notification returns the document as it now is, or None if it was not open."""

    def __init__(self, encoding: Encoding, home: Callable[[], Path]) -> None:
        """`home` gives the folder in which a document without a file is taken to be."""
        self._encoding = encoding
        self._home = home
        # Keys are unquoted, because clients differ in what they quote.
        self._documents: dict[str, Document] = {}
        self._cells: dict[str, list[types.NotebookCell]] = {}
        self._cell_texts: dict[str, Text] = {}

    def holding(self, uri: str) -> Document | None:
        """The document that is, or has the cell that is, at a URI."""
        if document := self._documents.get(unquote(uri)):
            return document
        cell = self._cell_texts.get(unquote(uri))
        notebooks = (self._documents[key] for key in self._cells)
        return next((notebook for notebook in notebooks if cell in notebook.texts), None)

    def open_file(self, item: types.TextDocumentItem) -> Document:
        return self._put(item.uri, (Text(item.uri, item.version, item.text),))

    def change_file(self, params: types.DidChangeTextDocumentParams) -> Document | None:
        old = self._documents.get(unquote(params.text_document.uri))
        if old is None:
            return None
        text = old.texts[0].changed(params.text_document.version, params.content_changes, self._encoding)
        return self._put(old.uri, (text,))

    def open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> Document:
        notebook = params.notebook_document
        self._cells[unquote(notebook.uri)] = list(notebook.cells)
        self._open_cells(params.cell_text_documents)
        return self._put_notebook(notebook.uri)

    def change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> Document | None:
        """Also None if no code changed, as when a cell is run."""
        uri, change = params.notebook_document.uri, params.change.cells
        cells = self._cells.get(unquote(uri))
        if cells is None or change is None:
            return None
        if structure := change.structure:
            start = structure.array.start
            cells[start : start + structure.array.delete_count] = structure.array.cells or ()
            for closed in structure.did_close or ():
                self._cell_texts.pop(unquote(closed.uri), None)
            self._open_cells(structure.did_open or ())
        updated = {cell.document: cell for cell in change.data or ()}
        cells[:] = [updated.get(cell.document, cell) for cell in cells]
        for content in change.text_content or ():
            key = unquote(content.document.uri)
            if text := self._cell_texts.get(key):
                self._cell_texts[key] = text.changed(content.document.version, content.changes, self._encoding)
        old = self._documents[unquote(uri)]
        new = self._put_notebook(uri)
        return None if new == old else new

    def close(self, uri: str) -> Document | None:
        for cell in self._cells.pop(unquote(uri), ()):
            self._cell_texts.pop(unquote(cell.document), None)
        return self._documents.pop(unquote(uri), None)

    def _open_cells(self, items: Iterable[types.TextDocumentItem]) -> None:
        for item in items:
            if item.language_id == "python":
                self._cell_texts[unquote(item.uri)] = Text(item.uri, item.version, item.text)

    def _put_notebook(self, uri: str) -> Document:
        code = {
            number: text
            for number, cell in enumerate(self._cells[unquote(uri)], 1)
            if cell.kind == types.NotebookCellKind.Code and (text := self._cell_texts.get(unquote(cell.document)))
        }
        return self._put(uri, tuple(code.values()), tuple(code))

    def _put(self, uri: str, texts: tuple[Text, ...], cell_numbers: tuple[int, ...] | None = None) -> Document:
        key = unquote(uri)
        old = self._documents.get(key)
        # The made-up name holds the scheme, so it is no real file's, and no import can reach it.
        path = old.path if old else path_of(uri) or self._home() / f"{quote(key, safe='')}.py"
        document = self._documents[key] = Document(uri, path, texts, cell_numbers)
        return document
