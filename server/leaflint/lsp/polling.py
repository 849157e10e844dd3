"""Notices the changes on disk that the editor does not report."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

from leaflint.lsp.documents import real_path
from leaflint.lsp.worker import IsCancelled, Worker
from leaflint.project.discovery import find_files
from leaflint.project.settings import FILE_NAME, Settings

_INTERVAL = 1.0
# Walking the folders may take this share of the time. In a large workspace it is done less often.
_SHARE_OF_TIME = 0.02
_MOST_FILES = 10_000


async def poll_files(
    files_read: Callable[[], set[Path]],
    on_change: Callable[[list[Path]], None],
    watched: Callable[[], Iterable[Path]] = tuple,
) -> None:
    """Watches the files that were read, their settings, and their folders, where files come and go.

    The editor sees to the `watched` folders, but not to what links lead to from there.
    """
    before: dict[Path, float | None] = {}
    while True:
        # A file system's clock may lag behind ours.
        since = time.time() - _INTERVAL
        await asyncio.sleep(_INTERVAL)
        now = await asyncio.to_thread(_survey, files_read(), tuple(watched()))
        changed = [
            path
            for path, moment in now.items()
            if (before[path] != moment if path in before else since < (moment or 0))
        ]
        before = now
        if changed:
            on_change(changed)


async def poll_folders(roots: Callable[[], Iterable[Path]], on_change: Callable[[list[Path]], None]) -> None:
    """Watches all the code of the workspace, since any file may come to import an open one."""
    worker = Worker()

    def survey(folders: list[Path], _: IsCancelled) -> dict[Path, float | None]:
        found = (path for root in folders for path in find_files(root, lambda _: Settings(), lambda *_: None))
        return _modified(islice(found, _MOST_FILES))

    before: dict[Path, float | None] | None = None
    since = time.time() - _INTERVAL
    while True:
        started = time.monotonic()
        now = await worker.run(partial(survey, list(roots())))
        if before is None:
            before = {path: moment for path, moment in now.items() if (moment or 0) < since}
        changed = [path for path in before.keys() | now.keys() if before.get(path) != now.get(path)]
        before = now
        if changed:
            on_change(changed)
        await asyncio.sleep(max(_INTERVAL, (time.monotonic() - started) / _SHARE_OF_TIME))


def _survey(files: set[Path], watched: tuple[Path, ...]) -> dict[Path, float | None]:
    folders = {path.parent for path in files}
    settings = {above / FILE_NAME for folder in folders for above in (folder, *folder.parents)}
    return _modified(path for path in files | folders | settings if not _lies_in(watched, path))


@lru_cache(maxsize=_MOST_FILES)
def _lies_in(roots: tuple[Path, ...], path: Path) -> bool:
    """Really, and not by way of a link."""
    above = (root for root in roots if path.is_relative_to(root))
    return any(real_path(path) == real_path(root) / path.relative_to(root) for root in above)


def _modified(paths: Iterable[Path]) -> dict[Path, float | None]:
    moments: dict[Path, float | None] = {}
    for path in paths:
        try:
            moments[path] = os.stat(path).st_mtime
        except OSError:
            moments[path] = None
    return moments
