"""Reading source files from disk, and saving them back."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from leaflint.source.decoding import decode
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile
from leaflint.source.ipynb import read_notebook, write_notebook

MEGABYTE = 1_000_000
# The tree of dense code takes 400 times the memory of its text.
CODE_LIMIT = 2 * MEGABYTE
# Most of a large notebook is its outputs.
NOTEBOOK_LIMIT = 200 * MEGABYTE
_TEMPORARY_PREFIX, _TEMPORARY_SUFFIX = ".leaflint-", ".tmp"
_CHANGED_MEANWHILE = "changed while it was being checked, so it was left as it is"

Stamp = tuple[int, int, int] | None
"""Differs once a file has been saved again. None if there is no such file."""


def read_source(path: Path) -> SourceFile:
    return source_from_bytes(path, read_bytes(path))


def read_bytes(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise SourceError("is not a regular file")
        _check_size(status.st_size, NOTEBOOK_LIMIT if _is_notebook(path) else CODE_LIMIT)
        return path.read_bytes()
    except OSError as error:
        raise SourceError(f"cannot be read: {error.strerror}") from error


def source_from_bytes(path: Path, data: bytes) -> SourceFile:
    text = decode(data).text
    file = SourceFile.of_notebook(path, read_notebook(text)) if _is_notebook(path) else SourceFile(path, text)
    return within_limit(file)


def within_limit(file: SourceFile) -> SourceFile:
    _check_size(len(file.text), CODE_LIMIT)
    return file


def stamp_of(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def updated_bytes(data: bytes, before: SourceFile, after: SourceFile) -> bytes:
    """The bytes of a file after edits, given those before: same encoding, and a notebook's outputs kept."""
    if not _holds(data, before):
        raise SourceError(_CHANGED_MEANWHILE)
    decoded = decode(data)
    if decoded.encode(decoded.text) != data:
        raise SourceError(f"saving it as {decoded.encoding} would change other bytes; convert it to UTF-8")
    return decoded.encode(write_notebook(decoded.text, after.notebook) if after.notebook else after.text)


def _holds(data: bytes, file: SourceFile) -> bool:
    """A notebook's code must also lie in the same cells, since it is written back by their numbers."""
    now = source_from_bytes(file.path, data)
    if now.notebook and file.notebook:
        return (now.notebook.cells, now.notebook.numbers) == (file.notebook.cells, file.notebook.numbers)
    return now.text == file.text


def save(before: SourceFile, after: SourceFile, checked: Stamp = None) -> int:
    """Replaces a file, unless it was saved since it was read or `checked`. Gives the number of its other hard links."""
    checked = checked or stamp_of(before.path)
    data = read_bytes(before.path)
    # It may have been saved already, through another link.
    is_saved = _holds(data, after)
    new = data if is_saved else updated_bytes(data, before, after)
    target = before.path.resolve()
    try:
        status = target.stat()
        if not status.st_mode & 0o222 or not os.access(target, os.W_OK):
            raise SourceError("is read-only, so it was left as it is")
        if is_saved:
            return status.st_nlink - 1
        if stamp_of(target) != checked:
            raise SourceError(_CHANGED_MEANWHILE)
        if status.st_nlink > 1:
            _overwrite(target, data, new)
        else:
            write_atomically(target, new, like=status)
    except OSError as error:
        raise SourceError(f"cannot be written: {error.strerror}") from error
    return status.st_nlink - 1


def _overwrite(path: Path, old: bytes, new: bytes) -> None:
    """A new file in its place would split it from its other links. The old bytes still fit if the disk is full."""

    def write(data: bytes) -> None:
        with path.open("r+b") as stream:
            stream.write(data)
            stream.truncate()

    try:
        write(new)
    except BaseException:
        write(old)
        raise


def write_atomically(path: Path, data: bytes, *, like: os.stat_result | None = None) -> None:
    import tempfile  # slow to import, and most runs write nothing

    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=_TEMPORARY_PREFIX, suffix=_TEMPORARY_SUFFIX)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(descriptor)
        if like is not None:
            _copy_ownership(name, like)
        os.replace(name, path)
    except BaseException:
        Path(name).unlink(missing_ok=True)
        raise


def remove_leftovers(beside: Iterable[Path]) -> None:
    """Removes the temporary files that a killed `write_atomically` left in the folders of these files."""
    for folder in {os.path.dirname(os.path.realpath(path)) for path in beside}:
        with suppress(OSError):
            for leftover in Path(folder).glob(f"{_TEMPORARY_PREFIX}{'?' * 8}{_TEMPORARY_SUFFIX}"):
                leftover.unlink()


def _copy_ownership(name: str, like: os.stat_result) -> None:
    if hasattr(os, "chown"):
        for owner, group in ((-1, like.st_gid), (like.st_uid, -1)):
            try:
                os.chown(name, owner, group)
            except OSError:
                break  # Only root may give a file away.
    os.chmod(name, stat.S_IMODE(like.st_mode))


def _is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise SourceError(f"is larger than the limit of {limit // MEGABYTE} MB")
