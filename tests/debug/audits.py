"""Runs `leaflint run` as a process, and looks at what it leaves."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

INPUTS = Path(__file__).parents[2] / "fixtures" / "runs"
LEAFLINT = [sys.executable, "-m", "leaflint"]
# Making one of torch's optimizers imports the compiler, which takes longer than all the rest of such a program.
TRAIN_BY_HAND = """\
import torch
def train(steps=10**9):
    weight = torch.ones(2, requires_grad=True)
    for step in range(steps):
        weight.pow(2).sum().backward()
        weight.data -= 0.1 * weight.grad
        weight.grad = None
"""
_SECONDS = 300


class Audit(NamedTuple):
    status: int
    stdout: str
    stderr: str
    summary: dict


def start(folder, *arguments, leaflint=LEAFLINT, **variables):
    return subprocess.Popen(
        [*leaflint, "run", "--summary", _summary_of(folder), *arguments],
        cwd=folder,
        env=os.environ | variables,
        stdin=-1,
        stdout=-1,
        stderr=-1,
        text=True,
        start_new_session=True,
        # A test run in the background ignores SIGINT, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(folder, process):
    try:
        stdout, stderr = process.communicate(timeout=_SECONDS)
    finally:
        process.kill()
    assert "probe fault" not in stderr
    return Audit(process.returncode, stdout, stderr, json.loads(_summary_of(folder).read_text()))


def audit(folder, *arguments, **options):
    return finish(folder, start(folder, *arguments, **options))


def _summary_of(folder):
    return folder.with_name(f"{folder.name}.json")


def copy_input(name, folder):
    shutil.copytree(INPUTS / name, folder, dirs_exist_ok=True)


def contents(folder):
    """All that a job could tell of a tree."""

    def content(path):
        if path.is_symlink():
            return os.readlink(path)
        status = path.stat()
        return status.st_mode if path.is_dir() else (path.read_bytes(), status.st_mode, status.st_mtime_ns)

    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): content(path) for path in paths}


def wait_until(condition):
    deadline = time.monotonic() + _SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
