"""`check --since`, on real git repositories."""

import json
import subprocess

import pytest

from tests.cli.programs import GATE, MODEL, SCRIPT, TRAINING, cloned
from tests.project.trees import write_tree
from tests.source.notebooks import notebook

LEAF = "import torch\nw = torch.ones(1, requires_grad=True)\n"


def git(folder, *arguments):
    user = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *user, *arguments], cwd=folder, check=True, capture_output=True)


def commit(folder, files):
    write_tree(folder, files | {".gitignore": ".cache"})
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Change"]):
        git(folder, *arguments)


CHANGES = {
    "nothing": ({"a.py": GATE}, {}, []),
    "lines move": ({"a.py": GATE}, {"a.py": "import os\n\n\n" + GATE.replace(" = 1.0", "=(1.)  # open")}, []),
    "a variable is renamed": ({"a.py": GATE}, {"a.py": GATE.replace("opening", "gap")}, []),
    "a function is renamed": ({"a.py": GATE}, {"a.py": GATE.replace("gate", "door")}, []),
    "a file is renamed": ({"a.py": GATE}, {"a.py": None, "é b.py": GATE}, []),
    "a function moves to another file": ({"a.py": GATE}, {"a.py": SCRIPT, "model.py": MODEL}, []),
    "cells move": (
        {"a.ipynb": json.dumps(notebook(MODEL, TRAINING))},
        {"a.ipynb": json.dumps(notebook("import os", MODEL, TRAINING))},
        [],
    ),
    "a new file": ({"a.py": GATE}, {"b.py": GATE}, [("b.py", 6)]),
    "a repair is undone": ({"a.py": cloned(GATE)}, {"a.py": GATE}, [("a.py", 6)]),
    "a twin comes first": (
        {"a.py": LEAF + "x = 1\nw.numpy()\ny = 2\n"},
        {"a.py": LEAF + "w.numpy()\nz = 3\nx = 1\nw.numpy()\ny = 2\n"},
        [("a.py", 3)],
    ),
    "a change breaks a line that stays": (
        {"leaf.py": LEAF.replace("True", "False"), "a.py": "import torch\nfrom leaf import w\nw.numpy()\n"},
        {"leaf.py": LEAF},
        [("a.py", 3)],
    ),
    "an old file could not be read": ({"a.ipynb": "{"}, {"a.ipynb": json.dumps(notebook(GATE))}, [("a.ipynb", 6)]),
}


@pytest.mark.parametrize(("before", "changes", "expected"), CHANGES.values(), ids=list(CHANGES))
def test_only_new_findings_are_reported(leaflint, tmp_path, before, changes, expected):
    commit(tmp_path, before)
    for name, text in changes.items():
        (tmp_path / name).unlink() if text is None else (tmp_path / name).write_text(text)
    assert leaflint("check").status == 1
    run = leaflint("check", "--since", "HEAD", "--output-format", "json")
    assert [(each["path"], each["line"]) for each in json.loads(run.out)] == expected
    assert run.status == int(bool(expected))


def test_it_works_from_a_folder_inside_and_across_commits(leaflint, tmp_path, monkeypatch):
    commit(tmp_path, {"code/a.py": GATE})
    commit(tmp_path, {"code/a.py": "\n" + GATE, "code/b.py": LEAF + "w.numpy()\n"})
    monkeypatch.chdir(tmp_path / "code")
    run = leaflint("check", "--since", "HEAD~1", "--output-format", "concise")
    assert run.out.startswith("b.py:3:1: error") and "left out 1 finding that HEAD~1 has too" in run.err


def test_what_git_cannot_give_is_named(leaflint, tmp_path):
    run = leaflint("check", "--since", "HEAD")
    assert run.status == 2 and "is not in a git repository" in run.err
    commit(tmp_path, {"a.py": GATE})
    for revision in ("nonsense", "--output=stolen", ""):
        run = leaflint("check", f"--since={revision}")
        assert (run.status, run.out) == (2, "") and f"git knows no revision `{revision}`" in run.err
