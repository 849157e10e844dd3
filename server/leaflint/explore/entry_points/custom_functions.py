"""Checks the `backward` of an `autograd.Function` that nothing is seen to apply."""

from __future__ import annotations

import ast

from leaflint.index import syntax
from leaflint.interpreter.evaluation import functions, namespaces
from leaflint.interpreter.objects import attributes, classes
from leaflint.interpreter.state.values import Class, Extent, Function, Seq, Symbol, Value
from leaflint.model import library
from leaflint.model.events import BrokenContract
from leaflint.model.graph import custom_backward
from leaflint.model.graph.tensors import Tensor
from leaflint.model.world import World


def check_backward(w: World, owner: Class, backward: Function, returned: Value) -> None:
    """Against the `forward` of each Function of the file that has or inherits it."""
    users = [cls for cls in (owner, *_subclasses(w, owner, backward)) if library.is_autograd_function(cls)]
    for cls in users:
        if attributes.member(w.m, cls.lineage, "backward") is attributes.member(w.m, owner.lineage, "backward"):
            _check_gradient_count(w, cls, backward, returned)
    if users:
        custom_backward.check_alone(w, backward, returned)


def _subclasses(w: World, owner: Class, backward: Function) -> list[Class]:
    namespace = backward.namespace
    defined = (each for each in namespace.whole_file().tree.body if isinstance(each, ast.ClassDef))
    derived = (each for each in defined if owner.name in map(syntax.last_name, each.bases))
    found = (namespaces.global_value(w.m, namespace, each.name, each) for each in derived)
    return [cls for cls in found if isinstance(cls, Class)]


def _check_gradient_count(w: World, cls: Class, backward: Function, returned: Value) -> None:
    """Any call of `apply` passes at least the arguments that `forward` requires."""
    methods = {method.name: method for _, method in reversed(list(classes.methods_of(cls)))}
    forward, count = methods.get("forward"), _count(returned)
    if forward is None or count is None or isinstance(backward.node, ast.Lambda) or _is_placeholder(backward.node):
        return
    if returned is None and _returns_a_value(backward.node):
        return  # It fell past its `return`, on a path that autograd may never take.
    signature = forward.args
    required = len(signature.posonlyargs) + len(signature.args) - len(signature.defaults)
    required -= "setup_context" not in methods
    if count < required:
        w.m.statement = functions.last_return(w.m, backward.node) or backward.node.body[-1]
        site = w.m.site(w.m.statement)
        w.trace.add(BrokenContract(site, "gradient-count", site, None, required, count))


def _count(returned: Value) -> int | None:
    if isinstance(returned, Seq):
        return len(returned.items) if returned.extent is Extent.EXACT else None
    is_arithmetic = isinstance(returned, Symbol) and returned.how == "operator" and returned.name not in ("add", "mul")
    return 1 if returned is None or isinstance(returned, Tensor) or is_arithmetic else None


def _is_placeholder(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return all(isinstance(statement, (ast.Pass, ast.Expr)) for statement in function.body)


def _returns_a_value(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return any(isinstance(each, ast.Return) and each.value for each in syntax.statements_in(function.body))
