"""`with` and `try`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Final

from leaflint.index import syntax
from leaflint.interpreter.evaluation import assignment, calls, expressions, statements
from leaflint.interpreter.objects import attributes, classes
from leaflint.interpreter.state.errors import Raised
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import MISSING, Context, Instance, Symbol, Value

ANY_EXCEPTION: Final = "Exception"
_EXPECTING: Final = ("raises", "warns", "assertRaises", "assertWarns", "suppress", "deprecated_call")


def within(m: Machine, context: Value, body: Callable[[Value], None], node: ast.AST) -> None:
    if isinstance(context, Context):
        context.run(body)
    elif isinstance(context, Symbol) and context.inert:
        body(context)
        if context.stored is not None and "__exit__" in context.stored:
            calls.invoke(m, context.stored["__exit__"], Call(node))
    elif isinstance(context, Instance) and attributes.special(m, context, "__enter__") is not MISSING:
        entered = calls.call_method(m, context, "__enter__", Call(node))
        try:
            if _may_swallow(context):
                _catch(m, (ANY_EXCEPTION,), lambda: body(entered))
            else:
                body(entered)
        finally:
            calls.call_method(m, context, "__exit__", Call(node, [None, None, None]))
    else:
        m.domain.within(context, body, node)


def _may_swallow(context: Instance) -> bool:
    """Whether its `__exit__` may return something true, which ends the exception."""
    leaving = next((method for _, method in classes.methods_of(context.cls) if method.name == "__exit__"), None)
    results = (
        each.value for each in syntax.statements_in(leaving.body if leaving else []) if isinstance(each, ast.Return)
    )
    return any(each is not None and not (isinstance(each, ast.Constant) and not each.value) for each in results)


def execute_with(m: Machine, node: ast.With | ast.AsyncWith, first: int = 0) -> statements.Jump | None:
    if first == len(node.items):
        return statements.execute(m, node.body)
    item = node.items[first]
    frame, jump, ran = m.frame, None, False

    def body(entered: Value) -> None:
        nonlocal jump, ran
        saved = m.frame, m.statement
        m.frame, m.statement, ran = frame, node, True
        try:
            if item.optional_vars is not None:
                assignment.assign(m, item.optional_vars, entered)
            jump = execute_with(m, node, first + 1)
        finally:
            m.frame, m.statement = saved

    if syntax.original_name(m.frame.namespace.file.tree, item.context_expr).startswith(_EXPECTING):
        _catch(m, (ANY_EXCEPTION,), lambda: body(m.unknown(node)))
        return jump
    within(m, expressions.evaluate(m, item.context_expr), body, item.context_expr)
    if not ran:
        m.domain.within(m.unknown(node), body, item.context_expr)
    return jump


def _catch(m: Machine, names: tuple[str, ...], run: Callable[[], None]) -> Raised | None:
    saved = m.catching
    m.catching = saved + names
    try:
        run()
    except Raised as raised:
        return raised
    finally:
        m.catching = saved
    return None


def execute_try(m: Machine, node: ast.Try | ast.TryStar) -> statements.Jump | None:
    jump = None

    def body() -> None:
        nonlocal jump
        jump = statements.execute(m, node.body)

    try:
        raised = _catch(m, _swallowed(node), body)
        if raised is not None:
            jump = _handle(m, node, raised)
        elif jump is None:
            jump = statements.execute(m, node.orelse)
    except Raised:
        statements.execute(m, node.finalbody)
        raise
    return statements.execute(m, node.finalbody) or jump


def _handle(m: Machine, node: ast.Try | ast.TryStar, raised: Raised) -> statements.Jump | None:
    for handler in node.handlers:
        if {raised.kind, ANY_EXCEPTION} & set(_names_caught(handler)):
            if handler.name:
                assignment.bind(m, handler.name, m.unknown(handler))
            return statements.execute(m, handler.body)
    raise raised


def _names_caught(handler: ast.ExceptHandler) -> list[str]:
    kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return [ANY_EXCEPTION if name in ("", "BaseException") else name for name in map(syntax.last_name, kinds)]


@syntax.per_node
def _swallowed(node: ast.Try | ast.TryStar) -> tuple[str, ...]:
    return tuple(
        name
        for handler in node.handlers
        if not any(isinstance(statement, ast.Raise) for statement in syntax.statements_in(handler.body))
        for name in _names_caught(handler)
    )
