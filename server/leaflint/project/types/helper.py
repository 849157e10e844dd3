"""The process that runs jedi. Apart from ours, it can be timed out, and takes its memory with it when it ends."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from leaflint.project.types.questions import Question

_PATIENCE_IN_SECONDS = 30
# With -I and -S it sees only the folders that it is given: no current folder, PYTHONPATH or `.pth` file.
_START = "import sys; sys.path += sys.argv[1:]; from leaflint.project.types.inference import serve; serve()"


@dataclass(frozen=True, slots=True)
class Answer:
    ancestry: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """What was read to find it."""
    problem: str = ""


class Helper:
    """Takes one question at a time, as a line of JSON."""

    def __init__(self, import_path: Sequence[Path]) -> None:
        self._import_path = [str(folder) for folder in import_path]
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, question: Question) -> Answer:
        try:
            reply = json.loads(self._exchange(json.dumps([self._import_path, question]).encode() + b"\n"))
        except (OSError, ValueError):
            self.stop()
            return Answer(problem=f"the look-up timed out after {_PATIENCE_IN_SECONDS} seconds, or its process failed")
        return Answer(tuple(reply["ancestry"]), tuple(reply["files"]), reply["problem"])

    def stop(self) -> None:
        if self._process is not None:
            self._finalizer()
            self._process = None

    def _exchange(self, question: bytes) -> bytes:
        if self._process is None:
            self._process = _start()
            self._finalizer = weakref.finalize(self, _end, self._process)
        process = self._process
        assert process.stdin is not None and process.stdout is not None
        deadline = threading.Timer(_PATIENCE_IN_SECONDS, process.kill)
        deadline.daemon = True
        deadline.start()
        try:
            process.stdin.write(question)
            process.stdin.flush()
            return process.stdout.readline()
        finally:
            deadline.cancel()


def _start() -> subprocess.Popen[bytes]:
    specs = (find_spec(package) for package in ("leaflint", "jedi", "parso"))
    folders = [os.path.dirname(os.path.dirname(spec.origin)) for spec in specs if spec and spec.origin]
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _START, *folders],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()
