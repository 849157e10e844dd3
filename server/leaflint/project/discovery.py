"""Finds the files to check in a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from leaflint.project.patterns import Patterns
from leaflint.project.settings import Settings

SUFFIXES = (".py", ".pyw", ".ipynb")
_NEVER_THE_USERS = frozenset(
    {
        *(".git", ".hg", ".svn", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__"),
        *(".venv", "venv", ".tox", ".nox", ".pixi", ".eggs", "site-packages", "dist-packages", "__pypackages__"),
        *("node_modules", "__MACOSX"),
    }
)
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


def find_files(
    folder: Path,
    settings_for: Callable[[Path], Settings],
    on_error: Callable[[Path, OSError], None],
    suffixes: tuple[str, ...] = SUFFIXES,
) -> Iterator[Path]:
    """The Python files and notebooks under a folder, folder by folder. Links to folders are not followed.

    The folder itself was asked for, so a pattern that would leave it out as a whole does not count.
    """
    inherited = [rules for rules in _inherited_ignores(folder) if not rules.verdict(folder, is_folder=True)]
    settings = settings_for(folder / "_")
    overruled = settings.exclude if settings.excludes(folder, is_folder=True) else None
    pending = [(folder, inherited)]
    while pending:
        current, ignores = pending.pop()
        try:
            with os.scandir(current) as scan:
                entries = {entry.name: entry for entry in scan}
        except OSError as error:
            on_error(current, error)
            continue
        if current != folder and any(marker in entries for marker in _ENVIRONMENT_MARKERS):
            continue
        if ".git" in entries:
            ignores = _read_ignores(current, ".git/info/exclude")
        if ".gitignore" in entries:
            ignores = [*ignores, *_read_ignores(current, ".gitignore")]
        exclude = settings_for(current / "_").exclude
        rules = [*ignores, exclude] if exclude and exclude is not overruled else ignores
        inner = []
        for name, entry in sorted(entries.items()):
            if entry.is_dir(follow_symlinks=False):
                if name not in _NEVER_THE_USERS and not _left_out(current / name, rules, is_folder=True):
                    inner.append((current / name, ignores))
            elif _is_source(name, suffixes) and not _left_out(current / name, rules, is_folder=False):
                yield current / name
        pending += reversed(inner)


def is_left_out(path: Path, root: Path, settings_for: Callable[[Path], Settings]) -> bool:
    """Whether `exclude` or a `.gitignore` passes over a file. Outside a repository, those under `root` count."""
    ignores = _inherited_ignores(path) or _ignores_down_to(path, root)
    return settings_for(path).excludes(path) or _left_out(path, ignores, is_folder=False)


def repository_of(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if os.path.exists(folder / ".git")), None)


def _is_source(name: str, suffixes: tuple[str, ...]) -> bool:
    # Emacs's lock files and macOS's attribute files borrow the name of the real one.
    return name.lower().endswith(suffixes) and not name.startswith((".#", "._"))


def _left_out(path: Path, rules: list[Patterns], *, is_folder: bool) -> bool:
    verdicts = (patterns.verdict(path, is_folder=is_folder) for patterns in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _inherited_ignores(folder: Path) -> list[Patterns]:
    """Those of the folders above, within the same repository."""
    root = repository_of(folder.parent)
    return [] if root is None else _read_ignores(root, ".git/info/exclude") + _ignores_down_to(folder, root)


def _ignores_down_to(path: Path, top: Path) -> list[Patterns]:
    above = (parent for parent in reversed(path.parents) if parent.is_relative_to(top))
    return [rules for parent in above for rules in _read_ignores(parent, ".gitignore")]


def _read_ignores(folder: Path, name: str) -> list[Patterns]:
    try:
        text = (folder / name).read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError:
        return []
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    return [Patterns.leniently(folder, lines)] if lines else []
