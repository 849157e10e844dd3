"""Turns the words after `leaflint run` into a command, so that the probe reaches each Python that it starts."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from leaflint.debug.environment import BOOT, python_with
from leaflint.probe.hosts.notebook import SHOWS_CELLS

_PYTHON_SUFFIXES = (".py", ".pyw", ".pyc", ".pyz", ".zip")
_NOTEBOOK_RUNNER = Path(__file__).with_name("kernel") / "run_notebook.py"
_HAS_TORCH = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)"
_LAUNCHERS = ("python", "python3", "torchrun", "accelerate", "deepspeed", "pytest", "uv", "poetry")
_SHIM = """\
#!/bin/sh
case ":$PYTHONPATH:" in *:{boot}:*) ;; *) export PYTHONPATH={boot}"${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac
rest=":$PATH:"
while case $rest in *:{shims}:*) true ;; *) false ;; esac; do rest=${{rest%%:{shims}:*}}:${{rest#*:{shims}:}}; done
rest=${{rest#:}}
PATH=${{rest%:}}
exec {name} "$@"
"""


class CommandError(Exception):
    """The message is for the user."""


class Command(NamedTuple):
    words: list[str]
    variables: dict[str, str]
    is_python: bool = False
    """Whether it is just the interpreter on a script or a module."""


def resolve(words: list[str], chosen_python: str | None) -> Command:
    python = shutil.which(chosen_python or python_with("torch"))
    if python is None:
        raise CommandError(f"--python: {chosen_python!r} is not a program that can be run")
    first, file = words[0], Path(words[0])
    if file.suffix == ".ipynb" and not first.startswith("-"):
        if not os.path.isfile(file) or words[1:]:
            raise CommandError("a notebook takes no arguments" if words[1:] else f"there is no notebook {first!r}")
        return Command([python, str(_NOTEBOOK_RUNNER), first], {SHOWS_CELLS: "1"})
    if _is_for_python(first):
        return Command([python, *words], {}, is_python=True)
    usual = os.environ.get("PATH", os.defpath)
    extended = os.pathsep.join([os.path.dirname(os.path.abspath(python)), usual])
    path = extended if chosen_python or not _usual_python_has_torch() else usual
    if os.path.isfile(file):
        is_runnable = os.access(file, os.X_OK) and (file.suffix != ".sh" or _interpreter_of(file))
        start = [] if is_runnable else _interpreter_of(file) or [shutil.which("bash") or "sh"]
        return Command([*start, first if os.path.dirname(first) else f".{os.sep}{first}", *words[1:]], {"PATH": path})
    # A launcher belongs to the environment that it is installed in, wherever `python` leads.
    is_python = first.startswith("python")
    searched = [path] if chosen_python or is_python else [usual]
    for folders in (*searched, extended):
        if found := shutil.which(first, path=folders):
            return Command([found, *words[1:]], {"PATH": path})
    raise CommandError(f"{first!r} is not a file, and no such command is found on PATH")


def _is_for_python(word: str) -> bool:
    file = Path(word)
    if word.startswith("-") or file.suffix in _PYTHON_SUFFIXES or os.path.isfile(file / "__main__.py"):
        return True
    if not os.path.isfile(file):
        return os.path.exists(file) and not os.path.isdir(file)  # Such as /dev/stdin.
    if file.suffix in (".sh", ".bash"):
        return False
    interpreter = _interpreter_of(file)
    if "python" in " ".join(interpreter):
        # An installed script names its own environment's interpreter.
        return not (os.access(file, os.X_OK) and os.path.isfile(interpreter[0]) and "python" in interpreter[0])
    return not interpreter and not (os.access(file, os.X_OK) and b"\0" in _start_of(file))


def _start_of(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(512)
    except OSError as error:
        raise CommandError(f"cannot read {str(file)!r}: {error.strerror}") from error


def _interpreter_of(file: Path) -> list[str]:
    line = _start_of(file).partition(b"\n")[0]
    return os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []


def _usual_python_has_torch() -> bool:
    python = shutil.which("python") or shutil.which("python3")
    try:
        command = [python or "python", "-c", _HAS_TORCH]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode == 0
    except OSError:
        return False


def with_shims(environment: dict[str, str], folder: str) -> dict[str, str]:
    """Shell scripts often replace PYTHONPATH. A shim for each usual launcher puts the probe back on it."""
    if sys.platform == "win32":
        return environment
    shims, path = Path(folder, "shims"), environment.get("PATH", os.defpath)
    shims.mkdir()
    functions = {}
    for name in _LAUNCHERS:
        if shutil.which(name, path=path):
            (shims / name).write_text(
                _SHIM.format(boot=shlex.quote(str(BOOT)), shims=shlex.quote(str(shims)), name=name)
            )
            (shims / name).chmod(0o700)
            # In bash this still holds after the script has activated an environment, which goes first on PATH.
            functions[f"BASH_FUNC_{name}%%"] = f'() {{ /bin/sh {shlex.quote(str(shims / name))} "$@"; }}'
    return functions | environment | {"PATH": os.pathsep.join([str(shims), path])}
