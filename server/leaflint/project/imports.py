"""Finds the project's own modules by path, as Python would when the importing file is run."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from leaflint.project.added_folders import added_folders
from leaflint.project.import_lines import imported_names
from leaflint.source.file import SourceFile

# Projects often have a folder or file of such a name that is not the library.
_LIBRARIES = frozenset(
    {"torch", "numpy", "torchvision", "torchdiffeq", "einops", "tqdm", "accelerate", "lightning", "pytorch_lightning"}
    | {"transformers", "diffusers", "peft"}
)
_PROJECT_MARKERS = frozenset({".git", "pyproject.toml", "setup.py", "setup.cfg"})
_INSTALL_FOLDERS = ("site-packages", "dist-packages")
_INIT = "__init__.py"


@dataclass(frozen=True, slots=True)
class _Listing:
    files: frozenset[str]
    folders: frozenset[str]


@dataclass(frozen=True, slots=True)
class _SearchPath:
    folders: tuple[Path, ...]
    script_folder: Path | None
    """The one folder that comes before the standard library, unless the importer is part of a package."""


class Resolver:
    def __init__(self, root: Path, load: Callable[[Path], SourceFile], unsaved: Callable[[], Iterable[Path]]) -> None:
        self._root = root
        self._load = load
        self._unsaved = unsaved
        self.version = 0
        """Grows whenever an answer may have changed."""
        self._listings: dict[Path, _Listing] = {}
        self._search_paths: dict[Path, _SearchPath] = {}
        self._answers: dict[tuple[Path, str, int], Path | None] = {}

    def forget(self) -> None:
        """Call when files come or go."""
        self._listings, self._search_paths, self._answers = {}, {}, {}
        self.version += 1

    def forget_importer(self, importer: Path) -> None:
        """Call when a file's text changes, which may change whether it is a script."""
        old = self._search_paths.pop(importer, None)
        if old is not None and old != self._search_path(importer):
            self._answers = {}
            self.version += 1

    def resolve(self, importer: Path, module: str, level: int = 0) -> Path | None:
        key = (importer, module, level)
        try:
            return self._answers[key]
        except KeyError:
            parts = module.split(".") if module else []
            found = self._relative(importer, parts, level) if level else self._absolute(importer, parts)
            self._answers[key] = found
            return found

    def submodule(self, package: Path, name: str) -> Path | None:
        if package.name == _INIT:
            return self._child(package.parent, name)
        return None if package.suffix == ".py" else self._child(package, name)

    def _relative(self, importer: Path, parts: list[str], level: int) -> Path | None:
        if level > len(importer.parents):
            return None
        folder = importer.parents[level - 1]
        return self._descend(folder / _INIT if self._is_package(folder) else folder, parts)

    def _absolute(self, importer: Path, parts: list[str]) -> Path | None:
        if not parts:
            return None
        name, rest = parts[0], parts[1:]
        search = self._search_path(importer)
        if name in _LIBRARIES or name in sys.stdlib_module_names:
            top = search.script_folder and self._child(search.script_folder, name)
            return self._descend(top, rest) if top and top != importer and _shadows(top, name) else None
        # Of what is installed, only the package that is being checked counts as the project's own.
        folders = (
            each for each in search.folders if each.name not in _INSTALL_FOLDERS or each / name in importer.parents
        )
        tops = [top for folder in folders if (top := self._child(folder, name))]
        # A namespace package yields to a real module anywhere on the path.
        for top in sorted(tops, key=lambda top: top.suffix != ".py"):
            imports_itself = top == importer and top.name != _INIT
            if not imports_itself and (found := self._descend(top, rest)):
                return found
        return None

    def _descend(self, package: Path, parts: list[str]) -> Path | None:
        found: Path | None = package
        for part in parts:
            found = found and self.submodule(found, part)
        return found

    def _child(self, folder: Path, name: str) -> Path | None:
        listing = self._list(folder)
        if name in listing.folders and self._is_package(folder / name):
            return folder / name / _INIT
        if f"{name}.py" in listing.files:
            return folder / f"{name}.py"
        return folder / name if name in listing.folders and self._holds_code(folder / name, depth=3) else None

    def _search_path(self, importer: Path) -> _SearchPath:
        known = self._search_paths.get(importer)
        if known is None:
            known = self._search_paths[importer] = self._find_search_path(importer)
        return known

    def _find_search_path(self, importer: Path) -> _SearchPath:
        ancestors = self._ancestors(importer)
        packages = [folder for folder in ancestors if self._is_package(folder)]
        is_member = bool(packages) and self._imports_as_member(importer, packages[-1].name)
        folders = []
        for folder in ancestors:
            # Programs are run from the top of a project even if it has a stray `__init__.py`.
            if not is_member or folder not in packages or folder.name == "src" or self._is_marked(folder):
                folders.append(folder)
                if "src" in self._list(folder).folders:
                    folders.append(folder / "src")
        if (file := self._load(importer)).may_mention("sys.path"):
            folders += (folder / added for added in added_folders(file.tree) for folder in ancestors)
        return _SearchPath(tuple(folders), None if is_member or importer.parent in packages else importer.parent)

    def _ancestors(self, importer: Path) -> list[Path]:
        """The folders from the importer's own up to the top of its project, or the one that holds its package."""
        parents = list(importer.parents)
        marked = next((index for index, folder in enumerate(parents) if self._is_marked(folder)), 0)
        root = parents.index(self._root) if self._root in parents else 0
        installed = (index for index, folder in enumerate(parents) if folder.name in _INSTALL_FOLDERS)
        top = next(installed, max(marked, root))
        while top + 1 < len(parents) and self._is_package(parents[top]):
            top += 1
        return parents[: top + 1]

    def _imports_as_member(self, importer: Path, package: str) -> bool:
        """Whether a file is written to be imported with its package, and so cannot see its siblings by bare name."""
        if importer.name == _INIT:
            return True
        names = imported_names(self._load(importer))
        return any(level or name.partition(".")[0] == package for name, level in names)

    def _is_marked(self, folder: Path) -> bool:
        listing = self._list(folder)
        return not (_PROJECT_MARKERS.isdisjoint(listing.files) and _PROJECT_MARKERS.isdisjoint(listing.folders))

    def _is_package(self, folder: Path) -> bool:
        return _INIT in self._list(folder).files

    def _holds_code(self, folder: Path, depth: int) -> bool:
        listing = self._list(folder)
        if any(name.endswith(".py") for name in listing.files):
            return True
        inner = (folder / name for name in listing.folders if name.isidentifier())
        return depth > 1 and any(self._holds_code(child, depth - 1) for child in inner)

    def _list(self, folder: Path) -> _Listing:
        listing = self._listings.get(folder)
        if listing is None:
            files = {path.name for path in self._unsaved() if path.parent == folder}
            folders = set()
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if entry.name.endswith((".py", ".toml", ".cfg", ".git")):
                            files.add(entry.name)
                        elif os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                            folders.add(entry.name)
            except OSError:
                pass  # What cannot be listed cannot be imported from.
            listing = self._listings[folder] = _Listing(frozenset(files), frozenset(folders))
        return listing


def _shadows(found: Path, name: str) -> bool:
    if name in _LIBRARIES:
        return found.name == _INIT
    return found.suffix == ".py" and name not in sys.builtin_module_names
