"""The tests of branches, as formulas over questions that a path answers once, and over counters that go round."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Final, TypeAlias

from leaflint.index import syntax
from leaflint.rules.order.flow.names import Key, Scope

_OPPOSITES: Final = {ast.IsNot: ast.Is, ast.NotEq: ast.Eq, ast.NotIn: ast.In}
_DEEPEST: Final = 8


@dataclass(frozen=True, slots=True)
class Due:
    """`(counter + offset) % period == 0`. Every period counts as 2, which keeps the order of such tests."""

    counter: Key
    offset: int
    period: Key


@dataclass(frozen=True, slots=True)
class Recalled:
    """A variable that holds the answer of a periodic test, from the time that it was assigned."""

    variable: Key
    test: Test


@dataclass(frozen=True, slots=True)
class Not:
    test: Test


@dataclass(frozen=True, slots=True)
class All:
    tests: tuple[Test, ...]


Test: TypeAlias = bool | Key | Due | Recalled | Not | All
SYNCS: Final = Due("", 1, "sync_gradients")
"""Whether Accelerate lets a step through."""


def read_test(node: ast.expr, scope: Scope, branch: ast.If | None, depth: int = 0) -> Test:
    if depth > _DEEPEST:
        return scope.key(node)
    match node:
        case ast.Constant(value):
            return bool(value)
        case ast.UnaryOp(ast.Not(), operand):
            return _negated(read_test(operand, scope, branch, depth))
        case ast.BoolOp(ast.And(), values):
            return _all([read_test(each, scope, branch, depth) for each in values])
        case ast.BoolOp(ast.Or(), values):
            return _negated(_all([_negated(read_test(each, scope, branch, depth)) for each in values]))
        case ast.Compare(left, [operator], [right]):
            return _comparison(left, operator, right, scope, branch)
        case ast.BinOp(_, ast.Mod()):
            return _comparison(node, ast.NotEq(), ast.Constant(0), scope, branch)
        case ast.Attribute(_, "sync_gradients"):
            return SYNCS
        case ast.Name(name):
            meant, home = scope.meaning(node)
            if not isinstance(meant, ast.Name | ast.Constant):
                test = read_test(meant, home, None, depth + 1)
                return Recalled(scope.variable(name), test) if is_periodic(test) else test
    return scope.key(node)


def is_periodic(test: Test) -> bool:
    match test:
        case Not(inner):
            return is_periodic(inner)
        case All(tests):
            return any(map(is_periodic, tests))
    return isinstance(test, Due | Recalled)


def key_of_counter(node: ast.expr, scope: Scope) -> Key:
    """A copy of a counter is another counter, since it stands still while the first goes on."""
    return scope.variable(node.id) if isinstance(node, ast.Name) else scope.key(node)


def _negated(test: Test) -> Test:
    return not test if isinstance(test, bool) else test.test if isinstance(test, Not) else Not(test)


def _all(tests: list[Test]) -> Test:
    """A window also ends at the last batch, or at once if its length is 1. Neither ends the other windows."""
    waiting = [each for each in tests if isinstance(each, Not) and is_periodic(each)]
    return waiting[0] if len(waiting) == 1 else All(tuple(tests))


def _comparison(left: ast.expr, operator: ast.cmpop, right: ast.expr, scope: Scope, branch: ast.If | None) -> Test:
    kind = _OPPOSITES.get(type(operator), type(operator))
    is_negated = kind is not type(operator)
    due = _due(left, right, scope) or _due(right, left, scope)
    if due is not None and (kind is ast.Eq or (kind is ast.Gt and getattr(right, "value", None) == 0)):
        return Not(due) if is_negated or kind is ast.Gt else due
    counter = key_of_counter(left, scope)
    if branch is not None and type(operator) in (ast.Eq, ast.GtE) and _resets(branch, counter, scope):
        return Due(counter, 0, scope.key(right))
    question = f"{scope.key(left)} {kind.__name__} {scope.key(right)}"
    return Not(question) if is_negated else question


def _due(rest: ast.expr, wanted: ast.expr, scope: Scope) -> Due | None:
    if not isinstance(rest, ast.BinOp) or not isinstance(rest.op, ast.Mod):
        return None
    period, offset, counter = scope.meaning(rest.right)[0], 0, rest.left
    if getattr(period, "value", None) == 1:
        return None
    match wanted:
        case ast.Constant(0 | 1):
            offset = 1 if wanted.value else 0
        case ast.Constant(int(remainder)) if getattr(period, "value", None) == remainder + 1:
            offset = 1
        case ast.BinOp(whole, ast.Sub(), ast.Constant(1)) if scope.key(whole) == scope.key(rest.right):
            offset = 1
        case _:
            return None
    match counter:
        case ast.BinOp(inner, ast.Add() | ast.Sub(), ast.Constant(1)) | ast.BinOp(ast.Constant(1), ast.Add(), inner):
            counter, offset = inner, offset + 1
    return Due(key_of_counter(counter, scope), offset, scope.key(rest.right))


def _resets(branch: ast.If, counter: Key, scope: Scope) -> bool:
    """As in `if count == window: ...; count = 0`."""
    return any(
        isinstance(each, ast.Assign)
        and getattr(each.value, "value", None) == 0
        and key_of_counter(each.targets[0], scope) == counter
        for each in syntax.statements_in(branch.body)
    )
