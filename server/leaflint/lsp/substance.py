"""The code of a file without the parts that cannot change how a program trains."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Set

from leaflint.index import syntax
from leaflint.source.file import SourceFile
from leaflint.source.parsing import SKIPPED_NAME

_OUTPUT = frozenset({"print", "debug", "info", "warning"})


def names_read(files: Iterable[SourceFile]) -> set[str]:
    """With attributes and strings, through which a name can be reached too."""
    names = set()
    for node in (node for file in files for node in ast.walk(file.tree)):
        match node:
            case ast.Name(name, ast.Load()) | ast.Attribute(_, name) | ast.Constant(str(name)):
                names.add(name)
            case ast.ImportFrom(_, aliases):
                names.update(alias.name for alias in aliases)
    return names


def substance(file: SourceFile, read: Set[str]) -> list[tuple[int, str]]:
    """Each statement, with its depth. `read` holds the names that any of the program's files reads."""
    return list(_outline(file.tree.body, read, 0))


def only_prints(line: str) -> bool:
    """Whether a line of code is whole, and does nothing but print or log."""
    try:
        statements = ast.parse(line.strip()).body
    except (SyntaxError, ValueError):
        return False
    return all(isinstance(each, ast.Expr | ast.Pass) and _is_idle(each, set(), is_global=False) for each in statements)


def _outline(block: list[ast.stmt], read: Set[str], depth: int) -> Iterator[tuple[int, str]]:
    for statement in block:
        if _is_idle(statement, read, is_global=depth == 0):
            continue
        yield depth, type(statement).__name__
        for name, value in ast.iter_fields(statement):
            if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
                yield depth, name
                yield from _outline(value, read, depth + 1)
            else:
                parts = value if isinstance(value, list) else [value]
                yield depth, repr([ast.dump(part) if isinstance(part, ast.AST) else part for part in parts])


def _is_idle(statement: ast.stmt, read: Set[str], *, is_global: bool) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant() | ast.Name()):
            return True
        case ast.Import(names):
            return all((alias.asname or alias.name.partition(".")[0]) not in read for alias in names)
        case ast.Expr(ast.Call(function)):
            return syntax.last_name(function) in (*_OUTPUT, SKIPPED_NAME)
        case ast.Assign([ast.Name(name)], ast.Constant()):
            return name not in read
        case ast.FunctionDef(name, decorator_list=[]):
            return is_global and name not in read
    return False
