"""`check` when files are saved under it, when it is killed, and when jedi does not answer."""

import json
import subprocess
import sys

import pytest

from leaflint.cli import check
from leaflint.project.types import helper
from tests.cli.programs import GATE, MODEL, TRAINING, cloned
from tests.project.trees import write_tree
from tests.source.notebooks import notebook


def with_title(document):
    document["cells"].insert(0, {"cell_type": "markdown", "metadata": {}, "source": ["# A new title"]})


def with_new_output(document):
    document["cells"][-1]["execution_count"] = 99


@pytest.mark.parametrize("change", [with_title, with_new_output])
@pytest.mark.parametrize("flag", ["--fix", "--add-ignores"])
@pytest.mark.parametrize("after", ["_check", "_deliver"])
def test_a_notebook_that_is_saved_meanwhile_is_left_alone(leaflint, tmp_path, monkeypatch, change, flag, after):
    document = notebook(MODEL, TRAINING)
    write_tree(tmp_path, {"a.ipynb": json.dumps(document)})
    change(document)
    stage = getattr(check._Check, after)

    def with_autosave(*arguments):
        result = stage(*arguments) if after == "_check" else None
        (tmp_path / "a.ipynb").write_text(json.dumps(document, indent=1))
        return result or stage(*arguments)

    monkeypatch.setattr(check._Check, after, with_autosave)
    run = leaflint("check", flag)
    assert run.status == 2 and "changed while it was being checked" in run.err
    assert json.loads((tmp_path / "a.ipynb").read_text()) == document


def test_the_next_fix_removes_what_a_killed_one_left(leaflint, tmp_path):
    write_tree(tmp_path, {"code/a.py": GATE, "code/.leaflint-notes.tmp": "mine"})
    dies_writing = "import os; from leaflint.cli.main import main; os.fsync = os._exit; main()"
    subprocess.run([sys.executable, "-c", dies_writing, "check", "--fix", "--no-cache"], cwd=tmp_path)
    assert (tmp_path / "code/a.py").read_text() == GATE and len(list((tmp_path / "code").iterdir())) == 3
    assert leaflint("check", "--fix").status == 0
    left = {path.name: path.read_text() for path in (tmp_path / "code").iterdir()}
    assert left == {"a.py": cloned(GATE), ".leaflint-notes.tmp": "mine"}


def test_a_look_up_that_timed_out_is_said_and_not_kept(leaflint, tmp_path, monkeypatch):
    text = """\
import torch
from transformers.models.bert.modeling_bert import BertPooler

def fit(model: BertPooler, loader, head):
    optimizer = torch.optim.SGD(head.parameters(), 0.1)
    for x, y in loader:
        print(model(x).numpy())
"""
    write_tree(tmp_path, {"a.py": text, "b.py": text})
    with monkeypatch.context() as patch:
        patch.setattr(helper, "_PATIENCE_IN_SECONDS", 0)
        assert leaflint("check", "--python", sys.executable).err.count("timed out") == 1
    run = leaflint("check", "--python", sys.executable)
    assert run.out.count("[numpy-grad]") == 2 and "timed out" not in run.err
