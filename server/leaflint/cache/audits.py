"""What a folder's latest audits have taught, kept so that an editor still knows it after a restart."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import Any, Final

from leaflint.cache.store import Store
from leaflint.project.lessons import FORMAT, Lessons, LessonsError

_MOST_AUDITS: Final = 4


class KeptAudits:
    def __init__(self, root: Path) -> None:
        self._store = Store()
        self._name = f"audits-{FORMAT}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:32]}"
        self._audits: list[tuple[Path, Any]] = self._store.read(self._name) or []

    def lessons(self) -> Lessons:
        try:
            return Lessons.of(self._audits)
        except LessonsError:
            return Lessons()

    def add(self, folder: Path, learned: Any) -> None:
        """`folder` is where the run was started. An audit of the same files takes the place of the last one."""
        others = [(at, own) for at, own in self._audits if (at, [*own["files"]]) != (folder, [*learned["files"]])]
        self._keep([*others, (folder, learned)][-_MOST_AUDITS:])

    def clear(self) -> None:
        if self._audits:
            self._keep([])

    def _keep(self, audits: list[tuple[Path, Any]]) -> None:
        self._audits = audits
        self._store.write(self._name, audits)
