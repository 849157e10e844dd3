"""Reads the program's source for the decisions and settings that lie behind a statement."""

from __future__ import annotations

import ast

from ..sites import Place
from . import source

_JUMPS = (ast.Continue, ast.Break, ast.Return)
_COUNTING = ("len", "int", "ceil", "floor", "round", "min", "max")


def ways_past(place: Place) -> list[Place]:
    """In order, the tests and jumps by which a turn of its loop, or a call of its function, can miss a statement."""
    scope = next(iter(source.loops_around(place)), source.scope_at(place))
    found = []
    for statement in source.statements_in(scope):
        holds_it = statement.lineno < place.line <= (statement.end_lineno or 0)
        if isinstance(statement, ast.Try) and holds_it:
            found += [handler.lineno for handler in statement.handlers]
        elif (isinstance(statement, ast.If) and holds_it) or _jumps_past(statement, place, scope):
            found.append(statement.lineno)
    return [Place(place.path, line) for line in found if "__name__" not in source.names_read(Place(place.path, line))]


def _jumps_past(statement: ast.stmt, place: Place, scope: ast.AST) -> bool:
    if not isinstance(statement, _JUMPS) or statement.lineno >= place.line:
        return False
    return isinstance(statement, ast.Return) or source.loops_around(Place(place.path, statement.lineno))[:1] == [scope]


def test_at(place: Place) -> str:
    """The test of an `if`, or of the one that a jump lies in."""
    statement = source.statement_at(place)
    tests = [statement.test] if isinstance(statement, ast.If) else source.tests_around(place)
    return " ".join(map(ast.unparse, tests))


def settings_to(value: float, names: set[str], paths: list[str]) -> list[Place]:
    """Where a variable, an attribute or an argument with one of these names is given this number."""
    return [
        Place(path, given.lineno)
        for path in paths
        for node in ast.walk(source.module_of(path))
        for name, given in _bindings(node)
        if name in names and ast.unparse(given) in (f"{value:g}", repr(float(value)))
    ]


def _bindings(node: ast.AST) -> list[tuple[object, ast.expr]]:
    if isinstance(node, ast.keyword):
        return [(node.arg, node.value)]
    if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None:
        return [(getattr(one, "id", getattr(one, "attr", None)), node.value) for one in source.targets(node)]
    if isinstance(node, ast.arguments):
        return [(argument.arg, default) for argument, default in zip(node.args[::-1], node.defaults[::-1])]
    return []


def counts_behind(place: Place) -> list[Place]:
    """The statements that work out the numbers which a statement reads, the nearest first."""
    found = [place]
    for reader in found:
        for name in sorted(source.names_read(reader)):
            binding = source.last_binding(name, reader)
            if binding is not None and binding not in found and _is_a_count(source.statement_at(binding)):
                found.append(binding)
    return found[1:]


def _is_a_count(statement: ast.stmt | None) -> bool:
    if not isinstance(statement, ast.Assign) or isinstance(statement.value, ast.Constant):
        return False
    calls = (node for node in ast.walk(statement.value) if isinstance(node, ast.Call))
    return all(source.called(call) in _COUNTING for call in calls)


def callee_bindings(place: Place) -> list[Place]:
    """Where the variables and the attributes of `self` that a statement calls were last assigned."""
    found: list[Place | None] = []
    for callee in (node.func for node in source.nodes_at(place) if isinstance(node, ast.Call)):
        while isinstance(callee, ast.Attribute) and ast.unparse(callee.value) != "self":
            callee = callee.value
        if isinstance(callee, ast.Attribute):
            found += source.attribute_bindings(callee.attr, place.path)[-1:]
        elif isinstance(callee, ast.Name):
            found.append(source.last_binding(callee.id, place))
    return [one for one in found if one is not None and isinstance(source.statement_at(one), ast.Assign)]
