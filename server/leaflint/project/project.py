"""A folder of code: its files as they are now, saved or not, and its settings, imports and environment."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from leaflint.project.config_targets import TargetIndex
from leaflint.project.discovery import is_left_out
from leaflint.project.file_cache import FileCache
from leaflint.project.footprint import Answer, Footprint, Question
from leaflint.project.importers import ImportIndex
from leaflint.project.imports import Resolver
from leaflint.project.lessons import FileLessons, Lessons
from leaflint.project.settings import FILE_NAME, Settings, SettingsFinder
from leaflint.project.types.oracle import Types
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile
from leaflint.source.moves import content_of
from leaflint.source.notebook import Notebook
from leaflint.source.storage import within_limit

__all__ = ["Project", "SourceError"]


def absolute(path: Path) -> Path:
    """The spelling by which a project knows a path. Links are kept, since an editor knows the file by that name."""
    return path if path.is_absolute() and ".." not in path.parts else Path(os.path.abspath(path))


class Project:
    """The analysis learns all that it knows through these methods, which is what makes a `Footprint` whole."""

    def __init__(
        self,
        root: Path,
        *,
        python: Path | None = None,
        cache: bool = True,
        select: frozenset[str] | None = None,
        ignore: frozenset[str] = frozenset(),
    ) -> None:
        """`select` replaces the settings' choice of rules, and `ignore` adds to theirs."""
        self.root = absolute(root)
        self.types = Types(self.root, python, cache=cache)
        self._select, self._ignore = select, ignore
        self.footprint: Footprint | None = None
        self.lessons = Lessons()
        """What audits have taught. An analysis asks through `taught`."""
        self._saved = FileCache()
        self._overlays: dict[Path, SourceFile] = {}
        self._settings = SettingsFinder(self._with_chosen_rules)
        self._importers = ImportIndex()
        self._targets = TargetIndex(self.root, self.settings_for)
        self._resolver = Resolver(self.root, self._file_or_nothing, lambda: list(self._overlays))

    def load(self, path: Path) -> SourceFile:
        """A file as it is now: unsaved text wins. Raises `SourceError`."""
        path = absolute(path)
        overlay = self._overlays.get(path)
        file = None
        try:
            file = within_limit(overlay) if overlay else self._saved.load(path)
        finally:
            if self.footprint is not None:
                self.footprint.contents.setdefault(path, content_of(file) if file else None)
        return file

    def recording_in(self, footprint: Footprint | None) -> Project:
        """The same project, which notes there what it is asked."""
        recording = copy.copy(self)
        recording.footprint = footprint
        return recording

    @property
    def overlays(self) -> Mapping[Path, SourceFile]:
        return self._overlays

    def set_overlay(self, path: Path, text: str) -> None:
        self.set_file(SourceFile(absolute(path), text))

    def set_notebook_overlay(self, path: Path, cells: Sequence[str], numbers: Sequence[int] | None = None) -> None:
        """`cells` are the texts of the code cells, in order."""
        self.set_file(SourceFile.of_notebook(absolute(path), Notebook(cells, numbers)))

    def set_file(self, file: SourceFile) -> None:
        is_new = file.path not in self._overlays
        self._overlays[file.path] = file
        if is_new:
            self._resolver.forget()
        else:
            self._resolver.forget_importer(file.path)

    def clear_overlay(self, path: Path) -> None:
        self._overlays.pop(absolute(path), None)
        self.invalidate(path)

    def invalidate(self, path: Path) -> None:
        """Call when a file or folder is created, changed or deleted on disk."""
        self._saved.forget(absolute(path))
        self._importers.forget(absolute(path))
        self._targets.forget(path)
        self._resolver.forget()
        if path.name == FILE_NAME or path.suffix not in (".py", ".ipynb"):
            self._settings.forget()

    def with_files(self, files: Iterable[SourceFile]) -> Project:
        """The project as it would be with other text in some of its files. This one does not change."""
        trial = copy.copy(self)
        trial._overlays = self._overlays | {file.path: file for file in files}
        return trial

    def settings_for(self, path: Path) -> Settings:
        """The settings that a file obeys. Raises `SettingsError`."""
        return self._settings.for_folder(absolute(path).parent)

    def excludes(self, path: Path) -> bool:
        return self._noted(("excludes", path), self.settings_for(path).excludes(path))

    def is_left_out(self, path: Path) -> bool:
        """Whether `exclude` or git passes over a file."""
        return self._noted(("is_left_out", path), is_left_out(path, self.root, self.settings_for))

    def severity_of(self, code: str, path: Path, usual: str) -> str | None:
        """As the settings of a file have it. None if the rule is off there."""
        settings = self.settings_for(path)
        severity = settings.severity.get(code, usual) if settings.reports(code, path) else None
        return self._noted(("severity_of", code, path, usual), severity)

    def ask_types(self, question: Literal["ancestry", "is_module", "may_be_weightless"], dotted: str) -> bool:
        """Whether a method of `Types` gives something true for an installed name."""
        return self._noted(("ask_types", question, dotted), bool(getattr(self.types, question)(dotted)))

    def classes_at(self, path: Path, line: int, column: int) -> tuple[str, ...]:
        """The class and the bases of the expression that ends there, as far as jedi can tell."""
        classes = self.types.ancestry_at(self._file_or_nothing(path), line, column)
        return self._noted(("classes_at", path, line, column), classes)

    def taught(self) -> Mapping[Path, FileLessons]:
        self.lessons_digest()
        return self.lessons.files

    def lessons_digest(self) -> str:
        return self._noted(("lessons_digest",), self.lessons.digest)

    def resolve(self, importer: Path, module: str, level: int = 0) -> Path | None:
        """One of the project's own modules: a file, a package's `__init__.py`, or a namespace package's folder."""
        found = self._resolver.resolve(absolute(importer), module, level)
        return self._noted(("resolve", importer, module, level), found)

    @property
    def layout_version(self) -> int:
        """While this is the same, imports lead to the same files."""
        return self._resolver.version

    def submodule(self, package: Path, name: str) -> Path | None:
        """A module inside a package that `resolve` returned."""
        return self._noted(("submodule", package, name), self._resolver.submodule(package, name))

    def importers_of(self, path: Path, scripts_only: bool = True) -> list[Path]:
        """The project's scripts and notebooks that import a file, directly or through others; the nearest first."""
        found = self._importers.scripts_importing(absolute(path), self.recording_in(None), scripts_only)
        return self._noted(("importers_of", path, scripts_only), found)

    def files_mentioning(self, text: str) -> list[Path]:
        return self._noted(("files_mentioning", text), self._importers.mentioning(text, self.recording_in(None)))

    def configs_naming(self, name: str) -> list[tuple[str, Path]]:
        """The targets of the project's YAML files that end in a class's name, each with a file that has it."""
        return self._noted(("configs_naming", name), self._targets.naming(name))

    def _noted(self, question: Question, answer: Answer) -> Answer:
        if self.footprint is not None:
            self.footprint.answers.setdefault(question, answer)
        return answer

    def _with_chosen_rules(self, settings: Settings) -> Settings:
        if self._select is not None:
            return replace(settings, select=self._select, ignore=self._ignore)
        return replace(settings, ignore=settings.ignore | self._ignore)

    def _file_or_nothing(self, path: Path) -> SourceFile:
        try:
            return self.load(path)
        except SourceError:
            return SourceFile(path, "")
