"""Which variables a piece of code reads and sets."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from itertools import count

from leaflint.fixes.editing import syntax
from leaflint.source.file import SourceFile


def reads(nodes: Iterable[ast.AST]) -> set[str]:
    """Names, and chains of attributes with each of their beginnings."""
    found = set()
    for node in syntax.walk(nodes):
        if isinstance(node, ast.AugAssign):
            found.add(syntax.path_of(node.target))
        elif isinstance(getattr(node, "ctx", None), ast.Load):
            found.add(syntax.path_of(node))
    return {path for path in found if path}


def binds(nodes: Iterable[ast.AST]) -> set[str]:
    targets = (node for node in syntax.walk(nodes) if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del))
    return {path for target in targets if (path := syntax.path_of(target))}


def changes(nodes: Iterable[ast.AST]) -> set[str]:
    """What is bound, or may be changed in place."""
    found: set[str | None] = set()
    for node in syntax.walk(nodes):
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            found.add(syntax.path_of(node.value))
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if node.func.attr.endswith("_") or node.func.attr in ("append", "extend", "insert", "pop", "update"):
                found.add(syntax.path_of(node.func.value))
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            found |= binds([node])
    return {path for path in found if path}


def are_independent(first: list[ast.stmt], second: list[ast.stmt]) -> bool:
    """As far as their variables tell, either may run first."""
    changed, also_changed = changes(first), changes(second)
    return changed.isdisjoint(reads(second) | also_changed) and also_changed.isdisjoint(reads(first))


def mentions(scope: ast.AST, name: str) -> list[ast.Name]:
    """In the order of the text, with those in inner functions that have no variable of that name."""
    found, pending = [], list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and node.id == name:
            found.append(node)
        elif not _hides(node, name):
            pending += ast.iter_child_nodes(node)
    return sorted(found, key=syntax.start)


def _hides(node: ast.AST, name: str) -> bool:
    if isinstance(node, syntax.COMPREHENSIONS):
        first = node.generators[0].iter
        return name in binds(each.target for each in node.generators) and name not in reads([first])
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return name in parameters(node) or (name in binds([node]) and not is_shared(node, name))
    return False


def parameters(scope: ast.AST) -> list[str]:
    arguments = getattr(scope, "args", None)
    if not isinstance(arguments, ast.arguments):
        return []
    return [each.arg for each in ast.walk(arguments) if isinstance(each, ast.arg)]


def is_shared(scope: ast.AST, name: str) -> bool:
    return any(isinstance(node, ast.Global | ast.Nonlocal) and name in node.names for node in ast.walk(scope))


def definition(file: SourceFile, name: ast.Name) -> ast.stmt | None:
    """The statement that last set a variable, if it surely runs before this use and nothing else may set it between."""
    for statement in syntax.enclosing(file, name):
        if isinstance(statement, syntax.Loop) and name.id in binds([statement]):
            return None
        for earlier in reversed(syntax.preceding(file, statement)):
            while isinstance(earlier, ast.With) and (setters := [s for s in earlier.body if name.id in binds([s])]):
                earlier = setters[-1]
            if name.id in binds([earlier]) and not isinstance(earlier, syntax.Scope):
                return earlier if isinstance(earlier, ast.Assign | ast.AnnAssign | ast.AugAssign) else None
    return None


def unused_name(file: SourceFile, wanted: str) -> str:
    names = (wanted if number == 1 else f"{wanted}_{number}" for number in count(1))
    taken = {getattr(node, field, None) for node in ast.walk(file.tree) for field in ("id", "arg", "name", "asname")}
    skipped = {word for span in file.skipped for word in re.findall(r"\w+", file.text_at(span))}
    return next(name for name in names if name not in taken and name not in skipped)


def later_reads(file: SourceFile, statement: ast.stmt, path: str) -> list[ast.expr]:
    """The uses of a name or an attribute that come after a statement, in its scope."""
    scope = syntax.scope_of(file, statement)
    rest = (each for each in scope.body if syntax.end(each) > syntax.end(statement))
    found = (node for each in rest for node in ast.walk(each) if isinstance(node, ast.Name | ast.Attribute))
    loads = (node for node in found if isinstance(node.ctx, ast.Load) and syntax.path_of(node) == path)
    return sorted((node for node in loads if syntax.start(node) >= syntax.end(statement)), key=syntax.start)


def dependants(block: list[ast.stmt], sources: list[ast.stmt]) -> list[ast.stmt]:
    """Some statements of a block, with the later ones that use what they set, directly or not."""
    found: list[ast.stmt] = []
    changed: set[str] = set()
    for statement in block:
        if statement in sources or not changed.isdisjoint(reads([statement])):
            found.append(statement)
            changed |= changes([statement])
    return found


def has_grad_read(scope: ast.AST, path: str) -> bool:
    return f"{path}.grad" in reads([scope])


def is_carried(file: SourceFile, loop: ast.stmt, name: str) -> bool:
    """Whether a turn of a loop may read what an earlier turn left in a variable."""
    uses = mentions(loop, name)
    last_set = max((use.lineno for use in uses if isinstance(use.ctx, ast.Store)), default=0)
    updates = [use for use in uses if isinstance(syntax.parent(file, use), ast.AugAssign)]
    loads = (use for use in uses if isinstance(use.ctx, ast.Load) or use in updates)
    return any(syntax.statement_of(file, use).lineno <= last_set and definition(file, use) is None for use in loads)
