"""Which scripts import a file. A model's faults often show only when the script that trains it is run."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from leaflint.project.discovery import find_files
from leaflint.project.import_lines import has_main_block, imported_names
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile
from leaflint.source.storage import read_source

if TYPE_CHECKING:
    from leaflint.project.project import Project

# A workspace may be a whole home folder.
_MOST_FILES = 10_000


@dataclass(frozen=True, slots=True)
class _Imports:
    modules: frozenset[tuple[str, int]]
    has_main: bool

    @classmethod
    def of(cls, file: SourceFile) -> _Imports:
        return cls(frozenset(imported_names(file)), has_main_block(file))


class ImportIndex:
    def __init__(self) -> None:
        self._files: list[Path] | None = None
        self._imports: dict[Path, _Imports] = {}
        self._words: dict[Path, dict[str, bool]] = {}
        self._graph: tuple[object, dict[Path, list[Path]]] = None, {}

    def forget(self, path: Path) -> None:
        self._files = None
        self._imports.pop(path, None)
        self._words.pop(path, None)

    def scripts_importing(self, path: Path, project: Project, scripts_only: bool) -> list[Path]:
        """A script is a file that nothing imports, or one with a `__main__` block."""
        unsaved = dict(project.overlays)
        files = self._files_of(project)
        imports = {file: _Imports.of(unsaved[file]) if file in unsaved else self._saved(file) for file in files}
        importers = self._importers(imports, project)
        reached, seen = [path], {path}
        for file in reached:
            new = [importer for importer in importers.get(file, ()) if importer not in seen]
            seen.update(new)
            reached += new
        if not scripts_only:
            return reached[1:]
        scripts = (file for file in reached[1:] if imports[file].has_main or file not in importers)
        return [script for script in scripts if script.name != "__init__.py"]

    def mentioning(self, word: str, project: Project) -> list[Path]:
        unsaved = project.overlays
        files = dict.fromkeys((*self._files_of(project), *unsaved))
        return [
            path for path in files if (word in unsaved[path].text if path in unsaved else self._mentions(path, word))
        ]

    def _mentions(self, path: Path, word: str) -> bool:
        known = self._words.setdefault(path, {})
        if word not in known:
            try:
                known[word] = word in read_source(path).text
            except SourceError:
                known[word] = False
        return known[word]

    def _files_of(self, project: Project) -> list[Path]:
        if self._files is None:
            found = find_files(project.root, project.settings_for, on_error=lambda *_: None)
            self._files = list(islice(found, _MOST_FILES))
        return self._files

    def _importers(self, imports: dict[Path, _Imports], project: Project) -> dict[Path, list[Path]]:
        made_from, importers = self._graph
        if made_from != (imports, project.layout_version):
            importers = {}
            for file, own in imports.items():
                for target in {project.resolve(file, module, level) for module, level in own.modules}:
                    if target is not None and target != file:
                        importers.setdefault(target, []).append(file)
            self._graph = (imports, project.layout_version), importers
        return importers

    def _saved(self, path: Path) -> _Imports:
        imports = self._imports.get(path)
        if imports is None:
            try:
                imports = _Imports.of(read_source(path))
            except SourceError:
                imports = _Imports(frozenset(), has_main=False)
            self._imports[path] = imports
        return imports
