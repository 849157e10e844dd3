"""Results that outlast the process. Each is kept with its footprint, and each text that was read is kept once."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Final, Generic

from leaflint.cache.moving import Result, moved
from leaflint.cache.store import Store
from leaflint.project.footprint import Footprint, content_now, move_since
from leaflint.project.ignores import may_have_directives
from leaflint.project.project import Project
from leaflint.source.moves import Content, Move, file_of

# Raise it when the same name would hold another kind of value.
_FORMAT: Final = 1
_PACKAGE: Final = Path(__file__).parents[1]
_TAKES_NO_PART: Final = frozenset({"__pycache__", "probe", "debug", "lsp"})


class Disk(Generic[Result]):
    """`purpose` tells apart the results of one file that are made with different options."""

    def __init__(self, project: Project, purpose: str) -> None:
        self._project, self._purpose = project, purpose
        self._store = Store()
        self._digests: dict[Path, tuple[int, str]] = {}
        self._moves: dict[tuple[Path, str, str], Move | None] = {}
        """A thousand files may depend on the one that has changed, and comparing its versions takes a parse."""

    def recall(self, path: Path, may_move: Callable[[Result], bool]) -> Result | None:
        """The result as it is true of the files now, if no more than spans have changed."""
        kept = self._store.read(self._name(path))
        if kept is None or kept[0] != own_version():
            return None
        _, digests, answers, result = kept
        moves = {}
        for read, digest in digests.items():
            if digest != (current := self._digest(read, content_now(self._project, read))):
                if not may_move(result):
                    return None
                if (read, digest, current) not in self._moves:
                    self._moves[read, digest, current] = self._move(read, digest)
                if (move := self._moves[read, digest, current]) is None:
                    return None
                moves[read] = move
        if not Footprint({}, answers).has_same_answers(self._project):
            return None
        now: Result | None = moved(result, moves)
        if moves and now is not None:
            self.keep(path, now, Footprint({read: content_now(self._project, read) for read in digests}, answers))
        return now

    def keep(self, path: Path, result: Result, footprint: Footprint) -> None:
        digests = {read: self._digest(read, content) for read, content in footprint.contents.items()}
        for read, content in footprint.contents.items():
            # Only code can move. A file of settings may hold secrets, and its digest is enough.
            if content is not None and read.suffix in (".py", ".ipynb") and not self._store.has(digests[read]):
                self._store.write(digests[read], content)
        self._store.write(self._name(path), (own_version(), digests, footprint.answers, result))

    def _move(self, path: Path, digest: str) -> Move | None:
        """What is kept has been through the ignore comments, so a file with one is checked afresh."""
        before = self._store.read(digest)
        move = move_since(before, self._project, path)
        if move is None or any(map(may_have_directives, (file_of(path, before), self._project.load(path)))):
            return None
        return move

    def _name(self, path: Path) -> str:
        return _hashed(repr((_FORMAT, str(_PACKAGE), self._purpose, str(self._project.root), str(path))))

    def _digest(self, path: Path, content: Content | None) -> str:
        """Many files import the same one. Python remembers a text's `hash`, which tells that it is the same."""
        known = self._digests.get(path)
        if known is None or known[0] != hash(content):
            text = f"text {content}" if isinstance(content, str) else repr(content)
            known = self._digests[path] = hash(content), _hashed(text)
        return known[1]


@cache
def own_version() -> str:
    """Changes with Python and with any file of the analysis, as in an upgrade or in a checkout that is worked on."""
    return _hashed(repr((sys.version, sorted(_stamps(str(_PACKAGE))))))


def _stamps(folder: str) -> Iterator[tuple[str, int, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file():
                status = entry.stat()
                yield entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            elif entry.is_dir() and entry.name not in _TAKES_NO_PART:
                yield from _stamps(entry.path)


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
