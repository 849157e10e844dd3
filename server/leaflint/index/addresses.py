"""Names for pieces of code that, unlike their lines, stay the same while other code is edited."""

from __future__ import annotations

import ast
import zlib
from collections import Counter
from collections.abc import Iterator

from leaflint.index import syntax


@syntax.per_node
def digest_of(node: ast.AST) -> str:
    """Comments and layout do not count."""
    return f"{zlib.crc32(ast.unparse(node).encode(errors='backslashreplace')):08x}"


def scope_at(tree: ast.Module, line: int) -> str:
    """The dotted name of the innermost function or class around a line. Empty at the top level."""
    return next((name for name, lines in reversed(_scopes(tree)) if line in lines), "")


def of_call(tree: ast.Module, call: ast.Call) -> str:
    """By what it calls, so that its arguments may change."""
    return f"{scope_at(tree, call.lineno)}: {_callee_text(call)}"


def of_variable(tree: ast.Module, node: ast.Name | ast.arg) -> str:
    return f"{scope_at(tree, node.lineno)}: {node.id if isinstance(node, ast.Name) else node.arg}"


def of_binding(tree: ast.Module, node: ast.Name | ast.arg, statement: ast.stmt) -> str:
    """A parameter, or one of the statements that assign a variable."""
    source = None if isinstance(node, ast.arg) else getattr(statement, "value", getattr(statement, "iter", None))
    return of_variable(tree, node) + (f" = {digest_of(source)}" if source else "")


@syntax.per_node
def of_expressions(tree: ast.Module) -> dict[ast.expr | ast.arg, str]:
    """Each is the same only while its whole statement is."""
    found: dict[ast.expr | ast.arg, str] = {}
    earlier: Counter[str] = Counter()
    for statement in sorted(all_statements(tree), key=lambda each: (each.lineno, each.col_offset)):
        parts = own_expressions(statement)
        text = zlib.crc32(" ".join(map(digest_of, parts)).encode())
        name = f"{scope_at(tree, statement.lineno)}: {text:08x}"
        earlier[name] += 1
        nodes = (node for part in parts for node in ast.walk(part) if isinstance(node, ast.expr | ast.arg))
        found.update((node, f"{name}.{earlier[name]}.{index}") for index, node in enumerate(nodes))
    return found


def all_statements(tree: ast.AST) -> Iterator[ast.stmt]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.stmt))


def own_expressions(statement: ast.stmt) -> list[ast.AST]:
    """Without the statements inside it."""
    kinds = ast.expr | ast.arguments | ast.withitem
    return [child for child in ast.iter_child_nodes(statement) if isinstance(child, kinds)]


@syntax.per_node
def _callee_text(call: ast.Call) -> str:
    return ast.unparse(call.func)


@syntax.per_node
def _scopes(tree: ast.Module) -> list[tuple[str, range]]:
    """Each comes before those inside it."""

    def below(body: list[ast.stmt], prefix: str) -> Iterator[tuple[str, range]]:
        for statement in syntax.statements_in(body):
            if isinstance(statement, syntax.DEFINITIONS):
                yield prefix + statement.name, range(syntax.first_line(statement), (statement.end_lineno or 0) + 1)
                yield from below(statement.body, f"{prefix}{statement.name}.")

    return list(below(tree.body, ""))
