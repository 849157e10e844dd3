"""A workspace folder as a project."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from leaflint.analysis import Analysis
from leaflint.cache.audits import KeptAudits
from leaflint.lsp.documents import Document, real_path
from leaflint.project.project import Project, absolute
from leaflint.project.settings import Settings, SettingsError
from leaflint.source.file import SourceFile
from leaflint.source.storage import within_limit


class Folder(Project):
    """A project whose bad settings cost a message, and not the diagnostics."""

    def __init__(self, root: Path, python: Path | None, on_bad_settings: Callable[[Path], None]) -> None:
        super().__init__(root, python=python)
        self.python = python
        self.analysis = Analysis(self)
        self._on_bad_settings = on_bad_settings
        self._audits = KeptAudits(root)
        self.lessons = self._audits.lessons()
        self._open_as: dict[Path, Path] = {}
        """For the real path of each open document, the one by which the editor knows it."""
        self._real_paths: dict[Path, Path] = {}
        self._by_other_names: dict[Path, SourceFile] = {}

    def load(self, path: Path) -> SourceFile:
        """Unsaved text also counts where a file is imported by another name, through a link."""
        path = absolute(path)
        twin = None if path in self.overlays else self._open_as.get(self.real_path(path))
        if twin is None or twin not in self.overlays:
            return super().load(path)
        text = self.overlays[twin].text
        if path not in self._by_other_names or self._by_other_names[path].text != text:
            self._by_other_names[path] = SourceFile(path, text)
        if self.footprint is not None:
            self.footprint.contents.setdefault(path, text)
        return within_limit(self._by_other_names[path])

    def learn(self, started_in: Path, learned: object) -> None:
        self._audits.add(started_in, learned)
        self.lessons = self._audits.lessons()

    def forget_audits(self) -> None:
        self._audits.clear()
        self.lessons = self._audits.lessons()

    def reread_audits(self) -> None:
        self._audits = KeptAudits(self.root)
        self.lessons = self._audits.lessons()

    def scripts_using(self, path: Path) -> list[Path]:
        """The one that an audit ran through the file, and then those that import it."""
        audited = self.lessons.scripts.get(path)
        return list(dict.fromkeys([*([audited] if audited and audited.is_file() else ()), *self.importers_of(path)]))

    def real_path(self, path: Path) -> Path:
        if path not in self._real_paths:
            self._real_paths[path] = real_path(path)
        return self._real_paths[path]

    def invalidate(self, path: Path) -> None:
        real = real_path(path)
        for name in {path, *(name for name, target in self._real_paths.items() if target == real)}:
            super().invalidate(name)
        self._real_paths = {name: target for name, target in self._real_paths.items() if not name.is_relative_to(path)}
        self._by_other_names.clear()

    def settings_for(self, path: Path) -> Settings:
        try:
            return super().settings_for(path)
        except SettingsError as error:
            self._on_bad_settings(error.path)
            return Settings()

    def put(self, document: Document) -> None:
        contents = [text.content for text in document.texts]
        if document.cell_numbers is None:
            self._open_as[self.real_path(document.path)] = document.path
            self.set_overlay(document.path, contents[0])
        else:
            self.set_notebook_overlay(document.path, contents, document.cell_numbers)
