"""Reads the program's source around a place, for what leaves no trace in torch: assignments, loops and returns."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import re
import sys
from collections.abc import Iterator
from types import ModuleType

from ..quiet import no_warnings
from ..sites import OWNERS, Owner, Place, Site, Spot, place_of

_MOST_FILES = 128
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_KEEPING_METHODS = {"append", "appendleft", "extend", "insert", "add", "put", "update", "register_buffer"}


def module_of(path: str) -> ast.Module:
    return _parse("".join(linecache.getlines(path)))


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> ast.Module:
    try:
        with no_warnings():
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def program_files(site: Site) -> list[str]:
    """Those of a site, and then the others that the program has imported."""
    modules = (one for one in list(sys.modules.values()) if issubclass(type(one), ModuleType))
    # Any other way to ask a lazy module would load it.
    imported = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)
    likely = (path for path in imported if isinstance(path, str) and "site-packages" not in path)
    paths = [*(code.co_filename for code, _ in site), *likely]
    return [path for path in dict.fromkeys(paths) if OWNERS[path] is Owner.PROGRAM][:_MOST_FILES]


def files_with(pattern: str, site: Site) -> list[str]:
    """The program's files whose text matches. To search costs far less than to parse."""
    return [path for path in program_files(site) if re.search(pattern, "".join(linecache.getlines(path)))]


def _enclosing(place: Place) -> list[ast.stmt]:
    """The statements around a place, outermost first."""
    statements = (node for node in ast.walk(module_of(place.path)) if isinstance(node, ast.stmt))
    return [node for node in statements if node.lineno <= place.line <= (node.end_lineno or 0)]


def scope_at(place: Place) -> ast.AST:
    return next((node for node in reversed(_enclosing(place)) if isinstance(node, _FUNCTIONS)), module_of(place.path))


def statement_at(place: Place) -> ast.stmt | None:
    return next(reversed(_enclosing(place)), None)


def nodes_at(place: Place) -> list[ast.AST]:
    """Everything in the statement at a place; of a compound statement, only its first line."""
    statement = statement_at(place)
    return [] if statement is None else list(_own_nodes(statement))


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from _own_nodes(child)


def statements_in(scope: ast.AST) -> Iterator[ast.stmt]:
    """In order, without those of the functions and classes that it defines."""
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, (*_FUNCTIONS, ast.ClassDef, ast.expr)):
            yield from statements_in(child)


def same_statement(one: Place, other: Place) -> bool:
    return one == other or (one.path == other.path and (statement_at(one) or one) is statement_at(other))


def targets(statement: ast.AST | None) -> list[ast.expr]:
    """The names, attributes and items that a statement assigns to."""
    if statement is None:
        return []
    assignable = (ast.Name, ast.Attribute, ast.Subscript)
    return [node for node in _own_nodes(statement) if isinstance(node, assignable) and isinstance(node.ctx, ast.Store)]


def names_read(place: Place) -> set[str]:
    return {node.id for node in nodes_at(place) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def names_called(place: Place) -> set[str]:
    calls = (node.func for node in nodes_at(place) if isinstance(node, ast.Call))
    return {function.id for function in calls if isinstance(function, ast.Name)}


def names_assigned(place: Place) -> set[str]:
    """The variables that a statement assigns to, in whole or in part."""
    written = (without_items(target) for target in targets(statement_at(place)))
    return {target.id for target in written if isinstance(target, ast.Name)}


def without_items(node: ast.expr) -> ast.expr:
    while isinstance(node, ast.Subscript):
        node = node.value
    return node


def written_name(place: Place) -> str | None:
    """What a statement such as `x += 1` or `x[0] = 1` writes to."""
    statement = statement_at(place)
    for target in targets(statement)[:1]:
        if isinstance(statement, ast.AugAssign) or isinstance(target, ast.Subscript):
            return ast.unparse(without_items(target))
    return None


def passes_arguments(place: Place) -> bool:
    return any(isinstance(node, ast.Call) and (node.args or node.keywords) for node in nodes_at(place))


def assigned_name(spot: Spot, *, through_methods: bool = False) -> str | None:
    """What the result of this instruction is assigned to, if it is the whole right side of an assignment."""
    code, offset = spot
    statement = statement_at(place_of(spot))
    if not isinstance(statement, ast.Assign) or not hasattr(code, "co_positions") or offset < 0:
        return None
    _, end_line, column, end_column = next(itertools.islice(code.co_positions(), offset // 2, None))
    pairs = [(statement.targets[0], statement.value)]
    if isinstance(statement.targets[0], ast.Tuple) and isinstance(statement.value, ast.Tuple):
        pairs = list(zip(statement.targets[0].elts, statement.value.elts))
    for target, value in pairs:
        while True:
            if (end_line, column, end_column) == (value.end_lineno, value.col_offset, value.end_col_offset):
                return ast.unparse(target) if isinstance(target, (ast.Name, ast.Attribute)) else None
            if not (through_methods and isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute)):
                break
            value = value.func.value
    return None


def built_name(site: Site) -> str | None:
    """What a module is assigned to, also past `.to(device)` and the functions that return it."""
    for spot in site:
        if not isinstance(statement_at(place_of(spot)), ast.Return):
            return assigned_name(spot, through_methods=True)
    return None


def binds(statement: ast.stmt | None, name: str) -> bool:
    return any(isinstance(target, ast.Name) and target.id == name for target in targets(statement))


def last_binding(name: str, place: Place) -> Place | None:
    """The last statement before a place, in its function, that assigns to a name."""
    bindings = [
        statement.lineno
        for statement in statements_in(scope_at(place))
        if statement is not statement_at(place) and statement.lineno < place.line and binds(statement, name)
    ]
    return Place(place.path, bindings[-1]) if bindings else None


def is_argument(name: str, place: Place) -> bool:
    scope = scope_at(place)
    return isinstance(scope, _FUNCTIONS) and any(
        isinstance(node, ast.arg) and node.arg == name for node in ast.walk(scope.args)
    )


def attribute_bindings(attribute: str, path: str) -> list[Place]:
    """The statements of a file that assign to an attribute of this name."""
    nodes = (node for node in ast.walk(module_of(path)) if isinstance(node, ast.Attribute))
    return sorted(Place(path, node.lineno) for node in nodes if node.attr == attribute and _is_store(node))


def _is_store(node: ast.Attribute) -> bool:
    return isinstance(node.ctx, ast.Store)


def keepers(place: Place) -> list[tuple[Place, str]]:
    """The later statements of a function that store what a statement assigned, each with where it goes."""
    names = names_assigned(place)
    found = []
    for statement in statements_in(scope_at(place)):
        if statement.lineno <= place.line:
            continue
        value = getattr(statement, "value", None)
        if isinstance(statement, (ast.Assign, ast.AugAssign, ast.AnnAssign)) and _carries(value, names):
            found.append((Place(place.path, statement.lineno), ast.unparse(targets(statement)[0])))
        elif (
            isinstance(value, ast.Call)
            and isinstance(value.func, ast.Attribute)
            and value.func.attr in _KEEPING_METHODS
            and any(_carries(argument, names) for argument in value.args)
        ):
            found.append((Place(place.path, statement.lineno), ast.unparse(value.func.value)))
    return found


def collector(place: Place) -> str | None:
    """What a statement such as `losses.append(...)` adds to."""
    call = getattr(statement_at(place), "value", None)
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr in _KEEPING_METHODS:
        return ast.unparse(call.func.value)
    return None


def collectors_into(name: str, path: str) -> list[Place]:
    """The statements of a file that add to a variable or an attribute of this name, or to one of its items."""
    places = calls_of(_KEEPING_METHODS, module_of(path), path)
    return [one for one in places if (collector(one) or "").partition("[")[0].rpartition(".")[2] == name]


def returner(place: Place) -> Place | None:
    """The statement that returns what the one at a place computes."""
    if isinstance(statement_at(place), ast.Return):
        return place
    names = names_assigned(place)
    for statement in statements_in(scope_at(place)):
        if isinstance(statement, ast.Return) and statement.lineno > place.line and _carries(statement.value, names):
            return Place(place.path, statement.lineno)
    return None


def _carries(value: ast.expr | None, names: set[str]) -> bool:
    """Whether an expression is one of these names, or a container that holds one."""
    if isinstance(value, (ast.Tuple, ast.List)):
        return any(_carries(item, names) for item in value.elts)
    if isinstance(value, ast.Dict):
        return any(_carries(item, names) for item in value.values)
    return isinstance(value, ast.Name) and value.id in names


def enclosing_loop(place: Place) -> Place | None:
    """The `for` line that gives the statement at a place one of its variables."""
    names = names_read(place)
    for loop in reversed(_enclosing(place)[:-1]):
        if isinstance(loop, ast.For) and names & names_assigned(Place(place.path, loop.lineno)):
            return Place(place.path, loop.lineno)
    return None


def loops_around(place: Place) -> list[ast.For | ast.While]:
    """Those of its own function whose body holds a place, the innermost first."""
    around = itertools.takewhile(lambda node: not isinstance(node, _FUNCTIONS), reversed(_enclosing(place)[:-1]))
    return [node for node in around if isinstance(node, (ast.For, ast.While))]


def loops_of(site: Site) -> list[tuple[str, int]]:
    """The loops that were running at a site, the innermost first, each as its path and line."""
    return [(place.path, loop.lineno) for place in map(place_of, site) for loop in loops_around(place)]


def tests_around(place: Place) -> list[ast.expr]:
    """The tests of the branches that lie between a place and its loop or function."""
    stops = (*_FUNCTIONS, ast.For, ast.While)
    around = itertools.takewhile(lambda node: not isinstance(node, stops), reversed(_enclosing(place)[:-1]))
    return [node.test for node in around if isinstance(node, ast.If)]


def last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def called(node: ast.AST) -> str:
    """The last name of what a call calls."""
    return last_name(node.func) if isinstance(node, ast.Call) else ""


def calls_of(names: set[str], within: ast.AST, path: str) -> list[Place]:
    """The calls of any function or method with one of these names."""
    calls = (node for node in ast.walk(within) if isinstance(node, ast.Call))
    return sorted(Place(path, call.lineno) for call in calls if called(call) in names)
