"""Finding one's way in a syntax tree."""

from __future__ import annotations

import ast
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import TypeAlias
from weakref import WeakKeyDictionary

from leaflint.fixes.editing.attempt import Unfit, expect, present, require
from leaflint.index.syntax import first_line
from leaflint.source.file import SourceFile

Scope: TypeAlias = ast.Module | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Loop: TypeAlias = ast.For | ast.AsyncFor | ast.While
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
JUMPS = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom)

_PARENTS: WeakKeyDictionary[SourceFile, dict[ast.AST, ast.AST]] = WeakKeyDictionary()


def parent(file: SourceFile, node: ast.AST) -> ast.AST:
    return present(_parents(file, node).get(node))


def _parents(file: SourceFile, node: ast.AST) -> dict[ast.AST, ast.AST]:
    """Enough of them to lead up from a node. Top-level statements are walked only as they are needed."""
    parents = _PARENTS.setdefault(file, {})
    if node not in parents and node is not file.tree:
        line = getattr(node, "lineno", 0)
        body = file.tree.body
        start = bisect_left(body, line, key=lambda top: top.end_lineno or top.lineno)
        end = bisect_right(body, line, key=first_line) if line else len(body)
        for top in body[start:end]:
            if top not in parents:
                parents[top] = file.tree
                parents.update((child, each) for each in ast.walk(top) for child in ast.iter_child_nodes(each))
    return parents


def ancestors(file: SourceFile, node: ast.AST) -> Iterator[ast.AST]:
    """Innermost first."""
    parents = _parents(file, node)
    while node in parents:
        node = parents[node]
        yield node


def is_inside(file: SourceFile, node: ast.AST, outer: ast.AST) -> bool:
    return node is outer or outer in ancestors(file, node)


def statement_of(file: SourceFile, node: ast.AST) -> ast.stmt:
    return present(next((each for each in (node, *ancestors(file, node)) if isinstance(each, ast.stmt)), None))


def scope_of(file: SourceFile, node: ast.AST) -> Scope:
    return present(next((each for each in ancestors(file, node) if isinstance(each, Scope)), None))


def enclosing(file: SourceFile, node: ast.AST) -> list[ast.stmt]:
    """The statements of its own scope that a node is in, innermost first."""
    found = []
    for each in (node, *ancestors(file, node)):
        if each is not node and isinstance(each, Scope):
            break
        if isinstance(each, ast.stmt):
            found.append(each)
    return found


def loops_around(file: SourceFile, node: ast.AST) -> list[Loop]:
    """Those of its own scope, innermost first."""
    return [each for each in enclosing(file, node) if isinstance(each, Loop)]


def block_of(file: SourceFile, statement: ast.stmt) -> list[ast.stmt]:
    holder = parent(file, statement)
    blocks = (getattr(holder, field, ()) for field in ("body", "orelse", "finalbody"))
    return present(next((block for block in blocks if isinstance(block, list) and statement in block), None))


def preceding(file: SourceFile, statement: ast.stmt) -> list[ast.stmt]:
    block = block_of(file, statement)
    return block[: block.index(statement)]


def following(file: SourceFile, statement: ast.stmt) -> list[ast.stmt]:
    block = block_of(file, statement)
    return block[block.index(statement) + 1 :]


def holder_in(file: SourceFile, block: list[ast.stmt], node: ast.AST) -> ast.stmt:
    """The statement of a block that a node is in."""
    return present(next((statement for statement in enclosing(file, node) if statement in block), None))


def side_by_side(file: SourceFile, first: ast.AST, second: ast.AST) -> tuple[ast.stmt, ast.stmt]:
    """The statements that hold two nodes, in the innermost block that has both."""
    others = enclosing(file, second)
    for statement in enclosing(file, first):
        block = block_of(file, statement)
        if (other := next((other for other in others if other in block), None)) is not None:
            return statement, other
    raise Unfit


def between(file: SourceFile, first: ast.stmt, last: ast.stmt) -> list[ast.stmt]:
    """The statements strictly between two of one block, which must come in this order."""
    block = block_of(file, first)
    require(last in block and block.index(first) < block.index(last))
    return block[block.index(first) + 1 : block.index(last)]


def start(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.lineno, node.col_offset


def end(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (inner for node in nodes for inner in ast.walk(node))


def contains(nodes: Iterable[ast.AST], *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in walk(nodes))


def runs_with_its_statement(file: SourceFile, node: ast.AST) -> bool:
    """It is evaluated exactly once whenever its statement is."""
    statement = statement_of(file, node)
    lazy = (ast.Lambda, ast.IfExp, ast.BoolOp, *COMPREHENSIONS)
    within = [each for each in ancestors(file, node) if each is not statement and is_inside(file, each, statement)]
    return not isinstance(statement, ast.While) and not any(isinstance(each, lazy) for each in within)


def path_of(node: ast.AST) -> str | None:
    """`a.b.c`, for a name or a chain of attributes."""
    if isinstance(node, ast.Attribute):
        owner = path_of(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def is_plain(node: ast.AST) -> bool:
    """It names a value, and may be evaluated again."""
    if isinstance(node, ast.Subscript):
        return is_plain(node.value) and not contains([node.slice], ast.Call, ast.NamedExpr)
    return is_plain(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def same(first: ast.AST, second: ast.AST) -> bool:
    return ast.unparse(first) == ast.unparse(second)


def called(node: ast.AST) -> str:
    """The last name of what a call calls; empty for anything else."""
    function = node.func if isinstance(node, ast.Call) else None
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")


def called_by(statement: ast.stmt) -> str:
    """The same, for a statement that is nothing but a call."""
    return called(statement.value) if isinstance(statement, ast.Expr) else ""


def calls(nodes: Iterable[ast.AST], *names: str) -> bool:
    return any(called(node) in names for node in walk(nodes))


def attribute_name(node: ast.AST) -> str:
    """Empty for anything but an attribute."""
    return node.attr if isinstance(node, ast.Attribute) else ""


def uses_attribute(nodes: Iterable[ast.AST], name: str) -> bool:
    return any(attribute_name(node) == name for node in walk(nodes))


def receiver(node: ast.AST) -> ast.expr:
    return expect(expect(node, ast.Call).func, ast.Attribute).value


def keyword(call: ast.Call, name: str) -> ast.keyword | None:
    return next((each for each in call.keywords if each.arg == name), None)


def argument(call: ast.Call, position: int, name: str) -> ast.expr:
    if position < len(call.args):
        require(not any(isinstance(each, ast.Starred) for each in call.args[: position + 1]))
        return call.args[position]
    return present(keyword(call, name)).value


def is_constant(node: ast.AST | None, value: object) -> bool:
    return isinstance(node, ast.Constant) and node.value is value


def assignment(statement: ast.AST) -> tuple[ast.expr, ast.expr]:
    """The target and value of an assignment that has one of each."""
    if isinstance(statement, ast.AnnAssign):
        return statement.target, present(statement.value)
    assign = expect(statement, ast.Assign)
    require(len(assign.targets) == 1)
    return assign.targets[0], assign.value


def value_stored_in(file: SourceFile, target: ast.AST) -> ast.expr:
    """The expression that is assigned to a target, also in `a, b = x, y`."""
    holder = parent(file, target)
    if not isinstance(holder, ast.Tuple | ast.List):
        return assignment(holder)[1]
    values = expect(value_stored_in(file, holder), ast.Tuple).elts
    require(len(values) == len(holder.elts) and not contains([*values, holder], ast.Starred))
    return values[holder.elts.index(expect(target, ast.expr))]


def bare_call(file: SourceFile, node: ast.AST) -> ast.Expr:
    """The statement that consists of nothing but this call."""
    return expect(parent(file, node), ast.Expr)


def calls_on(file: SourceFile, node: ast.AST) -> list[ast.Call]:
    """The methods that are called in a chain on an expression, in the order that they run."""
    chain = []
    while isinstance(method := parent(file, node), ast.Attribute):
        call = parent(file, method)
        if not isinstance(call, ast.Call) or call.func is not method:
            break
        chain.append(call)
        node = call
    return chain


def simple_statements(block: list[ast.stmt]) -> list[ast.stmt]:
    """Those that hold no others, at any depth, in the order of the text."""
    return sorted((node for node in walk(block) if isinstance(node, ast.stmt) and not hasattr(node, "body")), key=start)
