"""Executes statements."""

from __future__ import annotations

import ast
from collections.abc import Callable
from enum import Enum, auto
from itertools import takewhile
from typing import Any, Final

from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.index.syntax import FunctionNode
from leaflint.interpreter.evaluation import (
    assignment,
    calls,
    conditions,
    contexts,
    expressions,
    loops,
    namespaces,
    patterns,
)
from leaflint.interpreter.objects import class_hooks, classes
from leaflint.interpreter.state.errors import Raised
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.paths import Basis
from leaflint.interpreter.state.values import Function, Value


class Jump(Enum):
    BREAK = auto()
    CONTINUE = auto()
    RETURN = auto()


def execute(m: Machine, block: list[ast.stmt]) -> Jump | None:
    for statement in block:
        if m.frame.is_main_line:
            m.renew_budget(statement)
        m.step(statement)
        handler = _HANDLERS.get(type(statement))
        if handler is not None and (jump := handler(m, statement)) is not None:
            return jump
    return None


def make_function(m: Machine, node: FunctionNode) -> Function:
    frame = m.frame
    is_global = frame.variables is frame.namespace.variables
    closure = frame.closure if frame.defining is not None else None if is_global else frame
    function = Function(node, frame.namespace, closure, frame.defining)
    if closure is frame or (is_global and frame.namespace.started):
        for default in (*node.args.defaults, *node.args.kw_defaults):
            if default is not None:
                function.defaults[default] = expressions.evaluate(m, default)
    return function


def define(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> Value:
    if isinstance(node, ast.ClassDef):
        return class_hooks.finish(m, classes.define(m, node), node)
    value: Value = make_function(m, node)
    for decorator in reversed(node.decorator_list):
        value = calls.decorate(m, decorator, value)
    return value


def _is_deferred(m: Machine, node: ast.stmt) -> bool:
    frame = m.frame
    return frame.variables is frame.namespace.variables and namespaces.is_deferred(frame.namespace, node)


def _definition(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
    if not _is_deferred(m, node):
        assignment.bind(m, node.name, define(m, node))


def _import(m: Machine, node: ast.Import | ast.ImportFrom) -> None:
    if m.is_program and m.frame.namespace.file is m.file and m.file.path.name != "__init__.py":
        namespaces.run_for_effects(m, node)
    if not _is_deferred(m, node):
        for alias, name in zip(node.names, syntax.names_bound_by(node), strict=True):
            assignment.bind(m, name, namespaces.import_alias(m, node, alias))


def _expression(m: Machine, node: ast.Expr) -> None:
    expressions.evaluate(m, node.value)


def _return(m: Machine, node: ast.Return) -> Jump:
    m.frame.result = None if node.value is None else expressions.evaluate(m, node.value)
    return Jump.RETURN


@syntax.per_node
def _side_that_goes_on(node: ast.If) -> bool | None:
    return None if syntax.gives_up(node.body) == syntax.gives_up(node.orelse) else not syntax.gives_up(node.body)


def _switch_that_hides_training(m: Machine, node: ast.If, taken: bool) -> str:
    """A constant at the top of a script, such as `MODE = "test"`, is a flag that is set by editing the file."""
    facts, namespace = facts_of(node.test), m.frame.namespace
    if len(facts.names) != 1 or facts.calls or facts.attributes or namespace.file is not m.file:
        return ""
    (name,) = facts.names
    binders = syntax.binders(namespace.file.tree).get(name, [])
    if len(binders) != 1 or not isinstance(binders[0], ast.Assign) or not isinstance(binders[0].value, ast.Constant):
        return ""
    is_global = m.frame.variables is namespace.variables or name not in m.frame.variables
    own = signs.of(namespace.file)
    shown, hidden = (node.body, node.orelse) if taken else (node.orelse, node.body)
    hides = any(own.sites(facts_of(each)) for each in hidden)
    return name if is_global and hides and not any(map(own.may_train, shown)) else ""


def _prefers_body(m: Machine, node: ast.If) -> bool:
    """An open test goes towards training, or else stays in the function, unless that is sure to raise."""
    if m.frame.is_main_line and (own := signs.of(m.frame.namespace.file)).may_train(node):
        in_body, in_rest = (any(map(own.may_train, side)) for side in (node.body, node.orelse))
        if in_body != in_rest and not (in_body and _body_leaves(node)):
            return in_body
    function = m.frame.function
    return not _body_leaves(node) or (function is not None and node in _choices_before_a_raise(function.node))


@syntax.per_node
def _choices_before_a_raise(function: FunctionNode) -> set[ast.If]:
    """The tests of a function that returns from one of its branches, and raises if none fits."""
    if isinstance(function, ast.Lambda) or not syntax.gives_up(function.body):
        return set()
    last = list(takewhile(lambda each: isinstance(each, ast.If), reversed(function.body[:-1])))
    return {each for each in syntax.statements_in(last) if isinstance(each, ast.If) and not syntax.gives_up(each.body)}


@syntax.per_node
def _body_leaves(node: ast.If) -> bool:
    return syntax.leaves(node.body)


def _branch(m: Machine, node: ast.If) -> list[ast.stmt]:
    if (wanted := _side_that_goes_on(node)) is not None:
        taken = conditions.insist(m, node.test, wanted)
    elif isinstance(node.body[-1], ast.Break) and m.iteration is not None:
        # A loop is left only on its last turn, so that the second turn is seen.
        taken = conditions.insist(m, node.test, m.iteration.last and m.iteration.loop.shortened, lasting=False)
    else:
        taken = conditions.test(m, node.test, prefer=_prefers_body(m, node))
        if m.frame.is_main_line and (switch := _switch_that_hides_training(m, node, taken)):
            decision = m.decide(node, taken, node.test, Basis.FLAG, switch)
            decision.usual, taken = decision.taken == taken, decision.taken
    return node.body if taken else node.orelse


def _raise(m: Machine, node: ast.Raise) -> None:
    raise Raised(syntax.last_name(node.exc), m.site(node))


def _assert(m: Machine, node: ast.Assert) -> None:
    if syntax.gives_up([node]):
        raise Raised("AssertionError", m.site(node))
    # Only the assumed caller can be at fault, so this path is not one that runs.
    if not conditions.insist(m, node.test, True) and not m.is_program:
        raise Raised("AssertionError", m.site(node))


def _declare(m: Machine, node: ast.Global | ast.Nonlocal) -> None:
    frame = m.frame
    if frame.outer_names is None:
        frame.outer_names = {}
    for name in node.names:
        outer = frame.closure if isinstance(node, ast.Nonlocal) else None
        while outer is not None and name not in outer.variables and outer.closure is not None:
            outer = outer.closure
        frame.outer_names[name] = frame.namespace.variables if outer is None else outer.variables


_HANDLERS: Final[dict[type, Callable[[Machine, Any], Jump | None]]] = {
    ast.Expr: _expression,
    ast.Assign: lambda m, node: assignment.execute_assign(m, node),
    ast.AnnAssign: lambda m, node: assignment.execute_annotated(m, node),
    ast.AugAssign: lambda m, node: assignment.execute_augmented(m, node),
    ast.Delete: lambda m, node: assignment.execute_delete(m, node),
    ast.Return: _return,
    ast.If: lambda m, node: execute(m, _branch(m, node)),
    ast.For: lambda m, node: loops.execute_for(m, node),
    ast.AsyncFor: lambda m, node: loops.execute_for(m, node),
    ast.While: lambda m, node: loops.execute_while(m, node),
    ast.With: lambda m, node: contexts.execute_with(m, node),
    ast.AsyncWith: lambda m, node: contexts.execute_with(m, node),
    ast.Try: lambda m, node: contexts.execute_try(m, node),
    ast.TryStar: lambda m, node: contexts.execute_try(m, node),
    ast.Match: lambda m, node: execute(m, patterns.choose_case(m, node)),
    ast.Break: lambda m, node: Jump.BREAK,
    ast.Continue: lambda m, node: Jump.CONTINUE,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.Global: _declare,
    ast.Nonlocal: _declare,
    ast.FunctionDef: _definition,
    ast.AsyncFunctionDef: _definition,
    ast.ClassDef: _definition,
    ast.Import: _import,
    ast.ImportFrom: _import,
}
