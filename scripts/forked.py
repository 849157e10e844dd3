"""Runs a program as `leaflint run` or plain Python would, in a fork that has torch loaded already."""

from __future__ import annotations

import atexit
import functools
import gc
import hashlib
import importlib
import os
import random
import re
import sys
import tempfile
import threading
import warnings
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy
import torch

from leaflint.debug.environment import BOOT
from leaflint.probe.record.nodes import walk

_PROBE = "_leaflint_probe"
_STORY = re.compile(r"^leaflint: .*\n(?:  .*\n)*", re.MULTILINE)
_LOG_TIME = re.compile(r"\[W\d{4} [\d:.]+")


@dataclass(frozen=True)
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def stories(self) -> str:
        return "".join(_STORY.findall(self.stderr))

    def without_stories(self) -> Outcome:
        return Outcome(self.code, self.stdout, _STORY.sub("", self.stderr))

    def lines_named(self, path: Path) -> set[int]:
        return {int(line) for line in re.findall(rf"{re.escape(str(path))}:(\d+)", self.stories)}


def run_forked(path: Path, *, probe: bool = True, gradients: bool = False, **variables: str) -> Outcome:
    """With `gradients`, stdout also gets a digest of what each backward leaves behind or returns."""
    importlib.import_module("torch._dynamo")  # Optimizers import it, which would cost every fork seconds.
    modules = _probe_modules() if probe else {}
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        child = os.fork()
        if child == 0:
            code = 70
            try:
                os.dup2(stdout.fileno(), 1)
                os.dup2(stderr.fileno(), 2)
                os.environ.update({"LEAFLINT_PROBE_DEBUG": "1", **variables})
                _start_afresh(path)
                if gradients:
                    torch.autograd.Variable._execution_engine = _ReportingEngine()  # type: ignore[assignment]
                if probe:
                    sys.modules.update(modules)
                    vars(modules[f"{_PROBE}.ending"])["FIRST_PROCESS"] = os.getpid()
                    modules[f"{_PROBE}.start"].start()
                code = _execute(path)
            finally:
                os._exit(code)
        status = os.waitpid(child, 0)[1]
        stdout.seek(0)
        stderr.seek(0)
        return Outcome(os.waitstatus_to_exitcode(status), stdout.read(), _LOG_TIME.sub("[W", stderr.read()))


@functools.cache
def _probe_modules() -> dict[str, ModuleType]:
    """Imported once and never started here, since importing them would be most of a fork's work."""
    package = sys.modules[_PROBE] = ModuleType(_PROBE)
    package.__path__ = [str(BOOT.parent)]
    for part in ("start", "hosts.errors", "hosts.warnings", "audit.watch"):
        importlib.import_module(f"{_PROBE}.{part}")
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == _PROBE}


def _start_afresh(path: Path) -> None:
    """Undoes what the parent, which may be pytest, has done to the interpreter."""
    gc.freeze()  # A collection would otherwise touch, and so copy, all of the parent's memory.
    sys.stdout, sys.stderr = os.fdopen(1, "w", closefd=False), os.fdopen(2, "w", closefd=False)
    sys.argv, sys.path[0] = [str(path)], str(path.parent)
    sys.excepthook = sys.__excepthook__
    threading.excepthook = getattr(threading, "__excepthook__", threading.excepthook)
    vars(sys).pop("last_value", None)
    atexit._clear()
    warnings.resetwarnings()
    warnings.simplefilter("ignore", DeprecationWarning)
    warnings.filterwarnings("default", category=DeprecationWarning, module="__main__")
    vars(warnings)["_showwarnmsg_impl"] = lambda warning: sys.stderr.write(vars(warnings)["_formatwarnmsg"](warning))
    torch.set_num_threads(1)
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)


def _execute(path: Path) -> int:
    program, code = compile(path.read_bytes(), str(path), "exec"), 0
    # The frames beneath this one are no part of the program.
    if (sites := sys.modules.get(f"{_PROBE}.sites")) is not None:
        frame: Any = sys._getframe()
        while frame is not None:
            sites.OWNERS[frame.f_code.co_filename] = sites.Owner.PYTHON
            frame = frame.f_back
    try:
        exec(program, {"__name__": "__main__", "__file__": str(path)})
    except SystemExit as ending:
        code = int(ending.code or 0)
    except Exception as error:
        trace: Any = error.__traceback__
        error.__traceback__ = trace.tb_next
        sys.last_value = error  # As Python does, before it calls the hook.
        sys.excepthook(type(error), error, error.__traceback__)
        code = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return code


class _ReportingEngine:
    def __init__(self) -> None:
        self._engine: Any = torch.autograd.Variable._execution_engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def run_backward(self, roots: Any, *args: Any, **kwargs: Any) -> Any:
        result = self._engine.run_backward(roots, *args, **kwargs)
        with torch._C.DisableTorchFunction():
            leaves = walk(getattr(root, "grad_fn", None) for root in roots).leaves
            found = result or [leaf.grad for leaf in leaves]
            if torch._C._are_functorch_transforms_active():
                return result  # Its gradients have no data to read.
            values = [gradient.detach().to_dense().tolist() for gradient in found if gradient is not None]
        print("gradients", hashlib.sha256(repr(values).encode()).hexdigest())
        return result
