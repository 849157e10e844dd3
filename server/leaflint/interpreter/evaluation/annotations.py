"""Values for parameters that no visible caller supplies, and for other unknown values that are annotated."""

from __future__ import annotations

import ast
from functools import partial
from typing import Final

from leaflint.index import syntax
from leaflint.index.syntax import FunctionNode
from leaflint.interpreter.evaluation import calls, expressions, functions
from leaflint.interpreter.objects import attributes, classes
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.paths import Basis, Setting
from leaflint.interpreter.state.values import (
    MISSING,
    Bound,
    Class,
    Function,
    Instance,
    Library,
    Sort,
    Symbol,
    Value,
    is_constant,
)

_SORTS: Final[dict[str, Sort]] = {"int": "number", "float": "number", "bool": "number", "str": "text"}


class Parameter(Symbol):
    """An unknown argument. Its annotation is looked up only if something turns on its type."""

    def __init__(self, m: Machine, function: Function, node: ast.arg) -> None:
        super().__init__("input", node.arg, (), m.site(node))
        self.function = function
        self.annotation = node.annotation

    def declared_type(self, m: Machine) -> Value:
        """The class that the annotation names, or MISSING."""
        node = _named_class(self.annotation)
        return MISSING if node is None else functions.evaluate_where_defined(m, self.function, node)


def unknown_argument(m: Machine, function: Function, node: ast.arg, default: Value = MISSING) -> Symbol:
    is_entry = m.frame.caller is not None and m.frame.caller.node is function.node
    if is_entry and isinstance(earlier := m.shared.get(node), Symbol) and m.domain.is_lasting(earlier):
        return earlier  # An entry point that is called again gets the same model and optimizer.
    symbol = m.shared[node] = Parameter(m, function, node)
    if is_constant(default):
        symbol.likely, symbol.setting = default, Setting(Basis.DEFAULT, node.arg)
    if type(default) in (int, float) and default:  # A zero may be the start of a sum of tensors.
        symbol.sort, symbol.inert = "number", True
    if default is not None and isinstance(node.annotation, ast.Name) and node.annotation.id in _SORTS:
        symbol.sort, symbol.inert = _SORTS[node.annotation.id], True
    return symbol


def optional_argument(m: Machine, function: Function, node: ast.arg, default: Value) -> Value:
    """A default that can be called, such as a class or a layer, is taken until a run is told to do without it."""
    if _can_be_called(m, default) and m.assume(f"with the default `{node.arg}`", node):
        return default
    return unknown_argument(m, function, node, default)


def _can_be_called(m: Machine, value: Value) -> bool:
    if isinstance(value, Library):
        return m.domain.exports(value.name)
    return isinstance(value, Class | Function | Bound) or (isinstance(value, Instance) and value.meaning is not None)


def required_argument(m: Machine, function: Function, node: ast.arg) -> Value:
    """The same, unless it is annotated with a library's class whose objects are all alike."""
    if (named := _named_class(node.annotation)) is not None:
        evaluate = partial(functions.evaluate_where_defined, m, function, named)
        if (
            value := m.domain.annotated(syntax.original_name(function.namespace.file.tree, named), evaluate, node)
        ) is not MISSING:
            return value
    return unknown_argument(m, function, node)


def declared(m: Machine, value: Value, annotation: ast.expr | None) -> Value:
    """An unknown result that a variable's or a function's annotation declares to be one of the project's models."""
    if annotation is None or type(value) is not Symbol or value.how not in ("call", "method", "unknown"):
        return value
    if value.inert or value.stored or m.domain.is_lasting(value) or (named := _named_class(annotation)) is None:
        return value
    cls = expressions.evaluate(m, named)
    forward = attributes.member(m, cls.lineage, "forward") if isinstance(cls, Class) else None
    if not isinstance(cls, Class) or not isinstance(forward, Function) or not _returns(forward.node):
        return value
    if not m.assume(f"if `{cls.name}` is the model's own class", annotation):
        return value
    model = classes.construct(m, cls, value.site.node)
    calls.call_method(m, model, "train", Call(annotation, [m.unknown(annotation)]))  # Its mode is not known.
    return model


def _returns(function: FunctionNode) -> bool:
    """A base class's `forward` does not."""
    return isinstance(function, ast.Lambda) or any(
        isinstance(s, ast.Return) for s in syntax.statements_in(function.body)
    )


def _named_class(node: ast.expr | None) -> ast.expr | None:
    """`X` from `X`, `"X"`, `X | None` or `Optional[X]`."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        first, *rest = node.value.split(".")
        if not all(part.isidentifier() for part in (first, *rest)):
            return None
        named: ast.expr = ast.copy_location(ast.Name(first, ast.Load()), node)
        for part in rest:
            named = ast.copy_location(ast.Attribute(named, part, ast.Load()), node)
        return named
    if isinstance(node, ast.BinOp) and isinstance(node.right, ast.Constant) and node.right.value is None:
        return _named_class(node.left)
    if isinstance(node, ast.Subscript) and syntax.last_name(node.value) == "Optional":
        return _named_class(node.slice)
    return node if isinstance(node, (ast.Name, ast.Attribute)) else None
