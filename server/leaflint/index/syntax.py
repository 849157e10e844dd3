"""Facts about syntax that hold in every run, worked out once per node."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import wraps
from typing import Final, TypeAlias, TypeVar

from leaflint.source.file import SourceFile

FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Node = TypeVar("Node")
Fact = TypeVar("Fact")

FUNCTIONS: Final = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS: Final = (*FUNCTIONS, ast.ClassDef)
IMPORTS: Final = (ast.Import, ast.ImportFrom)
_COMPOUND: Final = frozenset(
    {ast.If, ast.For, ast.AsyncFor, ast.While, ast.With, ast.AsyncWith, ast.Try, ast.TryStar, ast.Match}
)
_MUTATORS: Final = frozenset(
    {"append", "appendleft", "extend", "insert", "pop", "popleft", "clear", "remove", "update", "add", "setdefault"}
)


def per_node(compute: Callable[[Node], Fact]) -> Callable[[Node], Fact]:
    """Caches on the node (or file) itself, so that a fact lives exactly as long as its tree."""
    key = f"_leaflint_{compute.__name__}"

    @wraps(compute)
    def cached(node: Node) -> Fact:
        try:
            fact: Fact = node.__dict__[key]
        except KeyError:
            fact = node.__dict__[key] = compute(node)
        return fact

    return cached


def blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    for name in ("body", "orelse", "finalbody"):
        if block := getattr(statement, name, None):
            yield block
    for clause in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        yield clause.body


def statements_in(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of one scope, at any nesting, in source order."""
    for statement in body:
        yield statement
        if type(statement) in _COMPOUND:
            for block in blocks(statement):
                yield from statements_in(block)


def targets_of(statement: ast.stmt) -> Iterator[ast.expr]:
    """The names, attributes and items that a statement assigns or deletes."""
    pending: list[ast.expr]
    if isinstance(statement, (ast.Assign, ast.Delete)):
        pending = list(statement.targets)
    elif isinstance(statement, (ast.AugAssign, ast.For, ast.AsyncFor, ast.AnnAssign)):
        pending = [statement.target] if getattr(statement, "value", True) is not None else []
    elif isinstance(statement, (ast.With, ast.AsyncWith)):
        pending = [item.optional_vars for item in statement.items if item.optional_vars]
    else:
        return
    while pending:
        target = pending.pop()
        if isinstance(target, (ast.Tuple, ast.List)):
            pending += target.elts
        elif isinstance(target, ast.Starred):
            pending.append(target.value)
        else:
            yield target


def names_bound_by(statement: ast.stmt) -> Iterable[str]:
    if isinstance(statement, DEFINITIONS):
        return (statement.name,)
    if isinstance(statement, IMPORTS):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    return [target.id for target in targets_of(statement) if isinstance(target, ast.Name)]


@per_node
def binders(scope: ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) -> dict[str, list[ast.stmt]]:
    """Each name of a scope, with the statements that bind it. Star imports are under `*`."""
    found: dict[str, list[ast.stmt]] = {}
    for statement in statements_in(scope.body):
        for name in names_bound_by(statement):
            found.setdefault(name, []).append(statement)
    return found


@per_node
def is_generator(function: FunctionNode) -> bool:
    if isinstance(function, ast.Lambda):
        return False
    return any(
        isinstance(getattr(statement, "value", None), (ast.Yield, ast.YieldFrom))
        for statement in statements_in(function.body)
    )


@per_node
def names_used(node: ast.AST) -> frozenset[str]:
    return frozenset(child.id for child in ast.walk(node) if isinstance(child, ast.Name))


@per_node
def outer_names_assigned(function: FunctionNode) -> frozenset[str]:
    if isinstance(function, ast.Lambda):
        return frozenset()
    declarations = (s for s in statements_in(function.body) if isinstance(s, (ast.Global, ast.Nonlocal)))
    return frozenset(name for declaration in declarations for name in declaration.names)


@dataclass(eq=False, slots=True)
class AttributeWrites:
    assigned: set[str] = field(default_factory=set)
    filled: set[str] = field(default_factory=set)
    """Attributes whose container is changed."""


@per_node
def attribute_writes(method: ast.FunctionDef | ast.AsyncFunctionDef) -> AttributeWrites:
    """The attributes, of any object, that a method changes."""
    writes = AttributeWrites()
    for statement in statements_in(method.body):
        if isinstance(statement, FUNCTIONS):
            inner = attribute_writes(statement)
            writes.assigned |= inner.assigned
            writes.filled |= inner.filled
        for target in targets_of(statement):
            if isinstance(target, ast.Attribute):
                writes.assigned.add(target.attr)
            elif (holder := _container_attribute(target)) is not None:
                writes.filled.add(holder)
        call = getattr(statement, "value", None)
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr in _MUTATORS:
            writes.filled.add(_container_attribute(call.func.value) or "")
    return writes


def _container_attribute(node: ast.expr) -> str | None:
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.attr if isinstance(node, ast.Attribute) else None


@per_node
def selects_by_counter(loop: ast.AST) -> bool:
    """Whether a loop picks different objects by its counter, so that no turn stands for the others."""
    target = getattr(loop, "target", None)
    if not isinstance(target, ast.Name):
        return False
    for node in ast.walk(loop):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript):
            selector: ast.AST = node.func.slice
        elif isinstance(node, ast.Call) and last_name(node.func) in ("getattr", "setattr", "add_module"):
            selector = node
        else:
            continue
        if target.id in names_used(selector):
            return True
    return False


def last_name(node: ast.AST | None) -> str:
    """`c` for `a.b.c` or `a.b.c(...)`."""
    if isinstance(node, ast.Call):
        node = node.func
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def original_name(tree: ast.Module, node: ast.AST | None) -> str:
    """The same, but `c` also for `d`, after `from a.b import c as d`."""
    name = last_name(node)
    is_bare = isinstance(node.func if isinstance(node, ast.Call) else node, ast.Name)
    imports = (each for each in binders(tree).get(name, ()) if isinstance(each, ast.ImportFrom)) if is_bare else ()
    return next((alias.name for each in imports for alias in each.names if alias.asname == name), name)


def gives_up(block: list[ast.stmt]) -> bool:
    """Whether a block ends the program with an error or an exit."""
    if not block:
        return False
    last = block[-1]
    if isinstance(last, ast.Assert):
        return isinstance(last.test, ast.Constant) and not last.test.value
    if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call):
        return last_name(last.value) in ("exit", "quit")
    return isinstance(last, ast.Raise)


@per_node
def statement_count(scope: ast.Module | ast.ClassDef | FunctionNode) -> int:
    """At any depth. Unlike a count of lines, it is the same however the code is laid out."""
    body = statements_in(scope.body) if isinstance(scope.body, list) else ()
    return sum(1 + (statement_count(each) if isinstance(each, DEFINITIONS) else 0) for each in body)


def first_line(node: ast.stmt) -> int:
    decorators = getattr(node, "decorator_list", None)
    return int(decorators[0].lineno) if decorators else node.lineno


def source_text(file: SourceFile, node: ast.stmt) -> str:
    return "\n".join(file.lines[first_line(node) - 1 : node.end_lineno])


def leaves(block: list[ast.stmt]) -> bool:
    """Whether a block always ends its function, or the turn of its loop."""
    last = block[-1] if block else None
    if isinstance(last, (ast.With, ast.Try)):
        return leaves(last.body)
    if isinstance(last, ast.If):
        return leaves(last.body) and leaves(last.orelse)
    return isinstance(last, (ast.Return, ast.Continue)) or gives_up(block)


@per_node
def has_main_guard(tree: ast.Module) -> bool:
    return any(isinstance(each, ast.If) and "__name__" in names_used(each.test) for each in tree.body)


@per_node
def takes_a_remainder(test: ast.expr) -> bool:
    return any(isinstance(each, ast.Mod) for each in ast.walk(test))


@per_node
def branches_in(scope: ast.Module | FunctionNode) -> list[ast.If]:
    body = scope.body if isinstance(scope.body, list) else []
    return [each for each in statements_in(body) if isinstance(each, ast.If)]
