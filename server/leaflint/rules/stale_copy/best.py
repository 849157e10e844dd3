"""Reads from the source that a state is kept as the best so far.

A run gives one test the same answer in each turn, so it never sees a best that later turns fail to beat.
"""

from __future__ import annotations

import ast
from itertools import takewhile
from typing import Final

from leaflint.index.syntax import blocks, last_name, statements_in
from leaflint.interpreter.state.frames import Site

_ORDERINGS: Final = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_FUNCTIONS: Final = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS: Final = (ast.For, ast.While)


def use_as_the_best(taken: Site) -> ast.AST | None:
    """Where a state that is kept only when a score improves is restored, saved or returned later on."""
    statement, tree = taken.statement, taken.file.tree
    if not isinstance(statement, ast.Assign) or not _is_uncopied(taken.node, statement.value):
        return None
    around = _around(statement, tree.body)
    scope = next((node for node in around if isinstance(node, _FUNCTIONS)), tree)
    turn = next((node for node in around if isinstance(node, _FUNCTIONS + _LOOPS)), tree)
    branches = [node for node in takewhile(lambda node: node is not turn, around) if isinstance(node, ast.If)]
    block = next((block for branch in branches if (block := _on_improvement(branch, statement, scope))), None)
    name = ast.unparse(statement.targets[0])
    if block is None or any(_undoes(each, name) for each in block if each.lineno > statement.lineno):
        return None
    is_attribute = isinstance(statement.targets[0], ast.Attribute)
    reach = next((node for node in around if isinstance(node, ast.ClassDef)), scope) if is_attribute else scope
    after = [each for each in ast.walk(scope) if isinstance(each, ast.Assign) and not _holds(turn, each)]
    if any(each.lineno > statement.lineno and _undoes(each, name) for each in after):
        return None
    for node in ast.walk(reach):
        if not isinstance(node, ast.Call | ast.Return) or any(_holds(each, node) for each in block):
            continue
        is_later = not _holds(turn, node) and (is_attribute or node.lineno > statement.lineno)
        is_used = last_name(node) == "load_state_dict" and (is_later or _holds(turn, node))
        is_used |= is_later and (last_name(node) == "save" or (isinstance(node, ast.Return) and not is_attribute))
        if is_used and any(isinstance(each, ast.expr) and ast.unparse(each) == name for each in ast.walk(node)):
            return node
    return None


def _around(statement: ast.stmt, body: list[ast.stmt]) -> list[ast.stmt]:
    """The statements that hold it, the innermost first."""
    outer = next((each for each in body if each is not statement and _holds(each, statement)), None)
    return [] if outer is None else [*_around(statement, _inner(outer)), outer]


def _inner(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
        return statement.body
    return [each for block in blocks(statement) for each in block]


def _holds(outer: ast.AST, inner: ast.stmt | ast.expr) -> bool:
    return not isinstance(outer, ast.stmt) or outer.lineno <= inner.lineno <= (outer.end_lineno or 0)


def _is_uncopied(call: ast.AST, value: ast.expr | None) -> bool:
    """A dictionary's `copy()` and `dict()` share its tensors too."""
    match value:
        case ast.Dict(values=parts) | ast.Tuple(elts=parts) | ast.List(elts=parts):
            return any(_is_uncopied(call, part) for part in parts)
        case (
            ast.Call(func=ast.Attribute(value=inner, attr="copy"), args=[])
            | ast.Call(func=ast.Name("dict"), args=[inner])
        ):
            return _is_uncopied(call, inner)
    return value is call


def _on_improvement(branch: ast.If, statement: ast.stmt, scope: ast.AST) -> list[ast.stmt] | None:
    """The side of a branch that has the statement, if it also records the score that the branch compares."""
    block = branch.body if statement in statements_in(branch.body) else branch.orelse
    tests: list[ast.expr] = [branch.test]
    flags = {node.id for node in ast.walk(branch.test) if isinstance(node, ast.Name)}
    assignments = [node for node in ast.walk(scope) if isinstance(node, ast.Assign)]
    tests += [each.value for each in assignments if ast.unparse(each.targets[0]) in flags]
    comparisons = [node for test in tests for node in ast.walk(test) if isinstance(node, ast.Compare)]
    compared = {
        ast.unparse(node)
        for comparison in comparisons
        if isinstance(comparison.ops[0], _ORDERINGS)
        for node in ast.walk(comparison)
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
    }
    own = (each for each in statements_in(block) if isinstance(each, ast.Assign))
    stored = (node for each in own for target in each.targets for node in getattr(target, "elts", [target]))
    return block if any(ast.unparse(node) in compared for node in stored) else None


def _undoes(statement: ast.stmt, name: str) -> bool:
    """Training ends there, or the state is replaced, as by a copy."""
    stores = (node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
    return isinstance(statement, ast.Break) or any(ast.unparse(node).partition("[")[0] == name for node in stores)
