"""Guesses the class of an unknown argument from a method called on it, if only one class of the project has that."""

from __future__ import annotations

import ast
from contextlib import suppress

from leaflint.index import syntax
from leaflint.interpreter.evaluation import calls, namespaces
from leaflint.interpreter.evaluation.annotations import Parameter
from leaflint.interpreter.objects import attributes, classes
from leaflint.interpreter.state.errors import Raised
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Class, Symbol, Value
from leaflint.model.graph.tensors import Tensor
from leaflint.model.unknown import unknown_modules
from leaflint.model.world import World


def call_method(w: World, symbol: Symbol, name: str, call: Call) -> Value:
    """Searching the project is worth it only if the method is given a graph, and so may cut it."""
    m, first = w.m, call.get(0)
    if not isinstance(symbol, Parameter) or symbol.annotation or unknown_modules.weights_known(symbol):
        return MISSING
    if not (isinstance(first, Tensor) and first.requires_grad and first.node and m.frame.is_main_line):
        return MISSING
    cls = None if m.site(call.node).is_whole_statement else _only_class_with(w, name, call)
    if cls is None or not m.assume(f"if `{symbol.name}` is a `{cls.name}`", call.node):
        return MISSING
    with suppress(Raised):
        return calls.call_method(m, classes.without_constructor(m, cls, call.node), name, call)
    return MISSING


def _only_class_with(w: World, method: str, call: Call) -> Class | None:
    paths = w.m.project.files_mentioning(f"def {method}(")
    namespace = namespaces.open_namespace(w.m, paths[0]) if len(paths) == 1 and paths[0].suffix == ".py" else None
    if namespace is None:
        return None
    defined = (each for each in namespace.whole_file().tree.body if isinstance(each, ast.ClassDef))
    owners = [each for each in defined if method in syntax.binders(each)]
    cls = namespaces.global_value(w.m, namespace, owners[0].name, call.node) if len(owners) == 1 else None
    is_module = isinstance(cls, Class) and attributes.member(w.m, cls.lineage, "forward") is not MISSING
    return cls if isinstance(cls, Class) and not is_module else None
