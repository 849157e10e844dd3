"""Whether a file has to do with torch at all. A network in NumPy or in another framework has `backward` too."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from leaflint.index.functions import functions_of
from leaflint.project.import_lines import imported_names
from leaflint.project.project import Project
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile

_BUILT_ON_TORCH: Final = frozenset(
    {
        "accelerate",
        "deepspeed",
        "diffusers",
        "fastai",
        "lightning",
        "mmcv",
        "mmengine",
        "peft",
        "timm",
        "transformers",
        "trl",
    }
)
_TELL_NOTHING: Final = sys.stdlib_module_names | {"tqdm"}
_MOST_FILES: Final = 200


def may_use_torch(file: SourceFile, project: Project) -> bool:
    """It does if it, a file that it imports, or a script that runs it imports torch.

    A file that imports no package at all may be a helper of anything, unless it has a `backward` of its own.
    """
    is_otherwise = False
    for number, (each, packages) in enumerate(_files_around(file, project)):
        if number > _MOST_FILES or any("torch" in package or package in _BUILT_ON_TORCH for package in packages):
            return True
        functions = (entry.function for entry in functions_of(each.tree)) if each.may_mention("backward") else ()
        is_otherwise |= not packages <= _TELL_NOTHING or any(f and f.name == "backward" for f in functions)
    return not is_otherwise


def _files_around(file: SourceFile, project: Project) -> Iterator[tuple[SourceFile, set[str]]]:
    """Each with the installed packages that it imports."""
    pending: list[Path] = [file.path]
    for path in pending:
        try:
            each = file if path == file.path else project.load(path)
        except SourceError:
            continue
        names = list(imported_names(each))
        if packages := {name.partition(".")[0] for name, level in names if not level} & {"torch"}:
            yield each, packages  # The usual case is spared the look-ups.
        found = {(name, level): project.resolve(path, name, level) for name, level in names}
        own = {name.partition(".")[0] for (name, level), target in found.items() if target or level}
        yield each, {name.partition(".")[0] for name, _ in found} - own - {""}
        nearby = [*filter(None, found.values()), *(project.importers_of(path) if path == file.path else ())]
        pending += [other for other in dict.fromkeys(nearby) if other.suffix and other not in pending]
