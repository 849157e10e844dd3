"""A part imports only those before it, and each heavy library stays in the part that needs it."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import leaflint
from leaflint.project.codes import RULE_FOLDERS

PACKAGE = Path(leaflint.__file__).parent
# A module belongs to the longest of these that its name starts with.
ORDER = [
    "probe.order",
    "source",
    "project",
    "cache",
    "index",
    "interpreter.state",
    "interpreter",
    "model",
    "libraries",
    "rules",
    "fixes",
    "rules.CODE",
    "rules.registry",
    "explore",
    "verifier",
    "ide",
    "comments",
    "analysis",
    "fixer",
]
FRONT_ENDS = ["cli", "lsp", "debug"]
MAY_IMPORT = {
    **{part: ORDER[: index + 1] for index, part in enumerate(ORDER)},
    **{part: [*ORDER, part] for part in FRONT_ENDS},
    "cli": [*ORDER, "cli", "debug", "probe"],
    "debug": [*ORDER, "debug", "probe"],
    "probe": ["probe", "probe.order"],
    "audit": ["debug"],
    "__main__": ["cli"],
    # For `%load_ext leaflint`.
    "__init__": ["probe", "debug"],
}
# The server reports the version too. That module imports nothing of ours.
VERSION = ["leaflint", "cli", "version"]
HOME_OF_LIBRARY = {"torch": "probe", "pygls": "lsp", "lsprotocol": "lsp", "jedi": "project", "parso": "project"}


def imported_modules(path):
    package = ["leaflint", *path.relative_to(PACKAGE).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            yield from ([*base, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names)


def part_of(module):
    if module[0] == "rules" and module[1:] and PACKAGE / "rules" / module[1] in RULE_FOLDERS.values():
        return "rules.CODE"
    return next((part for part in (".".join(module[:2]), module[0]) if part in MAY_IMPORT), module[0])


def part_of_file(path):
    return part_of(path.relative_to(PACKAGE).with_suffix("").parts)


@pytest.mark.parametrize("part", sorted(set(map(part_of_file, PACKAGE.rglob("*.py")))))
def test_imports_follow_the_layers(part):
    assert part in MAY_IMPORT, "give the new part its place in the order"
    breaches = [
        f"{path.relative_to(PACKAGE)} imports {'.'.join(module)}"
        for path in PACKAGE.rglob("*.py")
        if part_of_file(path) == part
        for module in imported_modules(path)
        if module[:3] != VERSION
        if HOME_OF_LIBRARY.get(module[0], part) != part
        or (module[0] == "leaflint" and module[1:] and part_of(module[1:]) not in MAY_IMPORT[part])
    ]
    assert breaches == []


def test_checking_a_file_loads_no_heavy_library(tmp_path):
    (tmp_path / "a.py").write_text("import torch\ntorch.ones(2, requires_grad=True).sum().backward()\n")
    code = "import sys; from leaflint.cli.main import main; main(['check']); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "leaflint.explore.engine" in done.stdout.split()
    assert set(done.stdout.split()).isdisjoint({*HOME_OF_LIBRARY, "numpy", "multiprocessing", "pathspec"})
