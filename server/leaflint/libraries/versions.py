"""Which release of a library a project asks for, where releases differ in what they do."""

from __future__ import annotations

import re
from typing import Final

from leaflint.libraries import yaml
from leaflint.model.world import World

_FILES: Final = ("requirements.txt", "pyproject.toml", "setup.py", "environment.yml", "environment.yaml")


def asks_for_less_than(w: World, package: str, major: int) -> bool:
    """Whether the project's requirements name an earlier major release, as a pin or as either bound."""
    requirement = re.compile(rf"(?<![\w-]){package}(?:\[[\w, -]*\])?\s*(<|[<>=~]?=)\s*(\d+)")
    files = filter(None, (yaml.load(w, w.m.project.root / name) for name in _FILES))
    found = next(filter(None, (requirement.search(file.text) for file in files)), None)
    return found is not None and int(found[2]) < major + (found[1] == "<")
