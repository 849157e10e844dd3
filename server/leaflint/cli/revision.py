"""Reads from git how the files of a revision differ from those on disk. It changes nothing in the repository."""

from __future__ import annotations

import os
from pathlib import Path


class RevisionError(Exception):
    """The revision cannot be read. The message says why."""


class Revision:
    def __init__(self, name: str, folder: Path) -> None:
        """Of the repository that holds the folder."""
        self._folder = folder
        up = self._git("rev-parse", "--show-cdup", failure=f"{folder} is not in a git repository").strip()
        self._folder = Path(os.path.normpath(folder / os.fsdecode(up)))
        unknown = f"git knows no revision `{name}` here; a shallow clone may have to fetch it first"
        commit = self._git(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}", failure=unknown
        )
        self._commit = commit.decode().strip()
        self._held = set(self._paths("ls-tree", "-rz", "--name-only", self._commit))
        self._differing = set(
            self._paths("diff", "-z", "--name-only", "--no-renames", "--ignore-submodules", self._commit)
        )

    @property
    def changed(self) -> set[Path]:
        """Its files that may have been edited since, or are gone."""
        return self._differing & self._held

    def lacks(self, path: Path) -> bool:
        """A file in a submodule or under a link counts as held."""
        return self._held.isdisjoint((path, *path.parents))

    def read(self, path: Path) -> bytes:
        name = path.relative_to(self._folder).as_posix()
        return self._git("cat-file", "blob", f"{self._commit}:{name}", failure=f"git cannot read the old {name}")

    def _paths(self, *arguments: str) -> list[Path]:
        listing = self._git(*arguments, "--", failure="git cannot list its files")
        return [self._folder / os.fsdecode(name) for name in listing.split(b"\0") if name]

    def _git(self, *arguments: str, failure: str) -> bytes:
        import subprocess  # slow to import, and most checks need no git

        try:
            done = subprocess.run(
                ["git", "--no-optional-locks", *arguments],
                cwd=self._folder,
                capture_output=True,
                stdin=subprocess.DEVNULL,
            )
        except OSError as error:
            raise RevisionError(f"git cannot be run in {self._folder}: {error.strerror}") from error
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise RevisionError(f"{failure} ({said})" if said else failure)
        return done.stdout
