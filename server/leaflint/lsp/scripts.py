"""Finds the saved scripts that import an open file. Reading a large tree takes seconds, so it has its own thread."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from leaflint.interpreter.state.errors import Cancelled
from leaflint.lsp.folder import Folder
from leaflint.lsp.worker import Worker

# A helper module may be imported by hundreds of scripts.
_MOST_SCRIPTS = 24
_PATIENCE = 2.0

logger = logging.getLogger(__name__)


class Scripts:
    def __init__(self, on_found: Callable[[], None]) -> None:
        self._on_found = on_found
        self._worker = Worker()
        self._projects: dict[Path, Folder] = {}
        self._searches: dict[Path, asyncio.Task[list[Path]]] = {}

    def configure(self, roots: Iterable[Path]) -> None:
        # A check reports bad settings.
        self._projects = {root: self._projects.get(root) or Folder(root, None, lambda _: None) for root in roots}
        self.disk_changed(())

    def disk_changed(self, paths: Collection[Path]) -> None:
        projects = list(self._projects.values())

        def invalidate() -> None:
            for project in projects:
                for path in paths:
                    project.invalidate(path)

        self._worker.change(invalidate)
        self._searches.clear()

    def audits_changed(self) -> None:
        for project in self._projects.values():
            self._worker.change(project.reread_audits)
        self._searches.clear()

    def importing(self, path: Path) -> list[Path] | None:
        """None while the search is under way; `on_found` is called when it ends."""
        search = self._started(path)
        return search.result() if search.done() else None

    async def found_soon(self, path: Path) -> list[Path]:
        """For a question that a person waits for: none if the search takes long."""
        search = self._started(path)
        if not search.done():
            await asyncio.wait([search], timeout=_PATIENCE)
        return self.importing(path) or []

    def _started(self, path: Path) -> asyncio.Task[list[Path]]:
        if path not in self._searches:
            self._searches[path] = asyncio.create_task(self._search(path))
            self._searches[path].add_done_callback(lambda _: self._on_found())
        return self._searches[path]

    async def _search(self, path: Path) -> list[Path]:
        project = next((self._projects[root] for root in path.parents if root in self._projects), None)
        if project is None:
            return []
        try:
            scripts = await self._worker.run(lambda _: project.scripts_using(path))
        except Cancelled:  # It is asked again.
            return []
        except Exception:
            logger.exception("internal error while looking for the scripts that import %s", path)
            return []
        if len(scripts) > _MOST_SCRIPTS:
            logger.info("%d scripts import %s; only the nearest %d are run", len(scripts), path.name, _MOST_SCRIPTS)
        return scripts[:_MOST_SCRIPTS]
