"""`leaflint run` takes the commands that people use: launchers, shell scripts and notebooks."""

import json
import os
import sys
from pathlib import Path

import pytest

from leaflint.debug import commands
from tests.debug.audits import TRAIN_BY_HAND, audit, copy_input

BIN = Path(sys.executable).parent
# The word that the probe leaves in a Python, with no need to import torch.
HAS_PROBE = """python -c 'import sys; print("_leaflint_probe" in sys.modules)'"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.defpath)
    return tmp_path


@pytest.mark.parametrize(
    ("text", "mode", "start"),
    [
        ("print(1)\n", 0o644, [sys.executable, "job"]),
        ("#!/usr/bin/env python3\n", 0o755, [sys.executable, "job"]),
        (f"#!{sys.executable}\n", 0o755, ["./job"]),
        ("#!/bin/sh -e\n", 0o644, ["/bin/sh", "-e", "./job"]),
        ("#!/bin/sh\n", 0o755, ["./job"]),
        ("\x7fELF\0", 0o755, ["./job"]),
    ],
)
def test_a_file_is_run_as_what_it_is(text, mode, start, folder):
    (folder / "job").write_text(text)
    (folder / "job").chmod(mode)
    assert commands.resolve(["job", "x"], sys.executable).words == [*start, "x"]


@pytest.mark.parametrize("name", ["python", "torchrun", "accelerate", "pytest"])
def test_a_launcher_is_found_beside_the_interpreter_and_not_taken_for_a_folder(name, folder):
    (folder / name).mkdir()
    assert commands.resolve([name, "train.py"], sys.executable).words == [str(BIN / name), "train.py"]


def test_a_shell_script_is_audited_and_does_not_go_on(tmp_path):
    copy_input("launchers-refused", tmp_path)
    with (tmp_path / "go.sh").open("a") as script:
        script.write("echo uploaded\n")
    done = audit(tmp_path, "--steps", "3", "--strict", "./go.sh", PATH=os.defpath)
    assert (done.status, done.stdout, done.summary["verdict"]) == (1, "", "fail")
    assert [(one["code"], one["path"]) for one in done.summary["findings"]] == [("missing-zero-grad", "train.py")]


def test_training_that_a_script_leaves_in_the_background(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN_BY_HAND + "train()\n")
    (tmp_path / "go.sh").write_text("nohup python train.py > log &\n")
    assert audit(tmp_path, "--steps", "3", "go.sh").summary["verdict"] == "pass"


@pytest.mark.parametrize(
    "words",
    [
        ["sh", "-c", f"PYTHONPATH=src {HAS_PROBE}"],
        ["bash", "-c", f"export PATH={BIN}:$PATH PYTHONPATH=src; {HAS_PROBE}"],
    ],
)
def test_the_probe_outlasts_a_script_that_replaces_its_path(words, tmp_path):
    assert audit(tmp_path, "--python", sys.executable, *words).stdout == "True\n"


@pytest.mark.parametrize("words", [["env", "PYTHONPATH=src", sys.executable], ["--", "-uI"]])
def test_a_program_that_has_lost_the_probe_is_not_left_to_train(words, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN_BY_HAND + "train()\n")
    done = audit(tmp_path, "--steps", "3", "--strict", *words, "train.py")
    assert done.status == 3 and "PYTHONPATH=src:$PYTHONPATH" in done.stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["no-such-launcher", "train.py"], 2, "no such command is found"),
        (["missing.ipynb"], 2, "there is no notebook"),
        (["echo", "hello"], 3, "started no Python that imports torch"),
    ],
)
def test_a_command_that_cannot_be_audited_says_why(words, status, message, tmp_path):
    done = audit(tmp_path, "--strict", *words)
    assert (done.status, done.summary["verdict"]) == (status, "inconclusive") and message in done.stderr


def add_cells(notebook, before, after):
    text = json.loads(notebook.read_text())
    (training,) = text["cells"]
    prose = {"cell_type": "markdown", "id": "prose", "metadata": {}, "source": "# Fit"}
    text["cells"] = [
        prose,
        {**training, "source": before + training["source"]},
        {**training, "id": "b", "source": after},
    ]
    notebook.write_text(json.dumps(text))


NBCONVERT = ["-m", "nbconvert", "--to", "notebook", "--execute", "fit.ipynb", "--output-dir", "out"]


@pytest.mark.parametrize("words", [["fit.ipynb"], NBCONVERT], ids=["alone", "nbconvert"])
def test_a_notebooks_finding_names_its_cell(words, tmp_path):
    copy_input("notebook-report-temp-path", tmp_path)
    add_cells(tmp_path / "fit.ipynb", "\n\n", "print('went on')")
    done = audit(tmp_path, "--steps", "3", "--strict", *words, IPYTHONDIR=str(tmp_path / "ipython"))
    (finding,) = done.summary["findings"]
    assert (done.status, done.stdout) == (1, "")
    assert [finding[field] for field in ("code", "path", "cell", "line")] == ["missing-zero-grad", "fit.ipynb", 2, 9]
    assert done.stderr.count("fit.ipynb:cell 2:9: ") == 1


def test_steps_do_not_fail_a_correct_notebook(tmp_path):
    copy_input("notebook-steps-fails", tmp_path)
    add_cells(tmp_path / "fit.ipynb", "", "print('went on')")
    done = audit(tmp_path, "--steps", "3", "--strict", *NBCONVERT, IPYTHONDIR=str(tmp_path / "ipython"))
    assert (done.status, done.summary["verdict"]) == (0, "pass")
    assert not any(cell.get("outputs") for cell in json.loads((tmp_path / "out" / "fit.ipynb").read_text())["cells"])
