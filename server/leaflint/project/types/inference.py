"""Runs in the helper process: asks jedi, in an environment that reads source text and imports nothing."""

# mypy: disable-error-code="import-untyped"

from __future__ import annotations

import gc
import importlib
import json
import sys
from functools import cache
from pathlib import Path
from typing import Any

import jedi
import parso.cache
from jedi.api.environment import InterpreterEnvironment
from jedi.file_io import KnownContentFileIO
from jedi.inference.compiled.access import create_access_path
from jedi.inference.compiled.subprocess import InferenceStateSameProcess
from jedi.inference.compiled.subprocess.functions import ImplicitNSInfo

from leaflint.project.types.locating import Locator, find_module
from leaflint.project.types.questions import Expression

# torch's own `__init__` pulls in megabytes of stubs for functions, which the op table knows better.
_TORCH = "from torch import nn, optim\nfrom torch._tensor import Tensor\n"
# Enough of torch to recognise a module, an optimizer or a scheduler where it is not installed.
_TORCH_OUTLINE = {
    "torch": _TORCH,
    "torch._tensor": "class Tensor: ...",
    "torch.nn": "from torch.nn.modules.module import Module",
    "torch.nn.modules": "from torch.nn.modules.module import Module",
    "torch.nn.modules.module": "class Module: ...",
    "torch.optim": "from torch.optim import lr_scheduler\nfrom torch.optim.optimizer import Optimizer",
    "torch.optim.optimizer": "class Optimizer: ...",
    "torch.optim.lr_scheduler": "class LRScheduler: ...\nclass _LRScheduler(LRScheduler): ...",
}

_files_read: set[str] = set()


class _Reader(InferenceStateSameProcess):  # type: ignore[misc]
    """Replaces the two steps in which jedi uses Python's own import system."""

    def get_module_info(
        self, string: str, full_name: str, sys_path: list[str] | None = None, path: list[str] | None = None, **_: Any
    ) -> tuple[Any, bool | None]:
        if full_name in sys.builtin_module_names:
            return None, False
        found = find_module(string, [Path(folder) for folder in path or sys_path or ()])
        if isinstance(found, Path):
            _files_read.add(str(found))
            code = _TORCH.encode() if full_name == "torch" else found.read_bytes()
            return KnownContentFileIO(found, code), found.name == "__init__.py"
        if full_name in _TORCH_OUTLINE:
            nowhere = Path("/leaflint-outline", *full_name.split("."), "__init__.py")
            return KnownContentFileIO(nowhere, _TORCH_OUTLINE[full_name].encode()), True
        if found:
            return ImplicitNSInfo(full_name, [str(folder) for folder in found]), True
        return None, None

    def load_module(self, dotted_name: str, **_: Any) -> Any:
        if dotted_name not in sys.builtin_module_names:
            return None
        return create_access_path(self._inference_state_weakref(), importlib.import_module(dotted_name))


class _Environment(InterpreterEnvironment):  # type: ignore[misc]
    def get_inference_state_subprocess(self, inference_state: Any) -> _Reader:
        return _Reader(inference_state)

    def get_sys_path(self) -> list[str]:
        return [str(Path(json.__file__).parent.parent)]


def serve() -> None:
    gc.disable()
    jedi.settings.dynamic_params_for_other_modules = False
    jedi.settings.dynamic_array_additions = False
    # parso would keep pickled trees in the user's home, with or without --no-cache.
    parso.cache._load_from_file_system = _do_nothing
    parso.cache._save_to_file_system = _do_nothing
    parso.cache._remove_cache_and_update_lock = _do_nothing
    for line in sys.stdin.buffer:
        import_path, question = json.loads(line)
        try:
            ancestry, problem = _shared_ancestry(_classes(tuple(import_path), question)), ""
        except Exception as error:  # jedi can fail in any way on code that it does not expect.
            ancestry, problem = [], repr(error)
        print(json.dumps({"ancestry": ancestry, "files": sorted(_files_read), "problem": problem}), flush=True)
        gc.collect()
        gc.freeze()


def _do_nothing(*_: Any, **__: Any) -> None:
    return None


@cache
def _project(import_path: tuple[str, ...]) -> Any:
    return jedi.Project(import_path[0], added_sys_path=import_path, smart_sys_path=False)


def _classes(import_path: tuple[str, ...], question: str | list[Any]) -> list[Any]:
    # Looking for a parameter's type in its function's callers pays only in the project's own code.
    jedi.settings.dynamic_params = not isinstance(question, str)
    if isinstance(question, str):
        return _classes_of_result(import_path, question)
    return _classes_of_expression(import_path, Expression(*question))


def _classes_of_expression(import_path: tuple[str, ...], expression: Expression) -> list[Any]:
    folders = (str(Path(expression.path).parent), expression.root, *import_path)
    script = jedi.Script(expression.text, path=expression.path, project=_project(folders), environment=_Environment())
    # An attribute is often None until it is set up, and nothing is called on it before that.
    found = [name for name in script.infer(expression.line, expression.column) if name.name != "NoneType"]
    return [value.py__class__() for value in _values(found) if value.is_instance()]


def _classes_of_result(import_path: tuple[str, ...], dotted: str) -> list[Any]:
    located = Locator([Path(folder) for folder in import_path]).split(dotted)
    if located is None:
        return []
    module, attributes = located
    callee = ".".join(attributes)
    code = f"from {'.'.join(module)} import {attributes[0]}\n{callee}\nresult = {callee}()\nresult"
    script = jedi.Script(code, project=_project(import_path), environment=_Environment())
    classes = [value for value in _values(script.infer(2, len(callee))) if value.is_class()]
    if not classes:
        results = _values(script.infer(4, 0)) or _annotated_results(script.goto(2, len(callee), follow_imports=True))
        classes = [result.py__class__() for result in results if result.is_instance()]
    return classes


def _shared_ancestry(classes: list[Any]) -> list[str]:
    """Of several possible classes, only what they share is certain."""
    lines = [_qualified_bases(each) for each in classes]
    return [name for name in lines[0] if all(name in line for line in lines)] if lines else []


def _values(names: list[Any]) -> list[Any]:
    return [value for name in names for value in name._name.infer()]


def _annotated_results(definitions: list[Any]) -> list[Any]:
    """What functions say that they return, for those whose decorators jedi cannot see through."""
    results: list[Any] = []
    for definition in definitions:
        name = definition._name
        annotation = getattr(name.tree_name and name.tree_name.parent, "annotation", None)
        if annotation is not None:
            results += name.parent_context.infer_node(annotation).execute_annotation(name.parent_context)
    return results


def _qualified_bases(value: Any) -> list[str]:
    qualified = (base.name.get_qualified_names(include_module_names=True) for base in value.py__mro__())
    return list(dict.fromkeys(".".join(parts) for parts in qualified if parts and parts != ("builtins", "object")))
