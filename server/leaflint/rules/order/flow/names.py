"""What an expression stands for, as a key that is the same in a function and in those that it calls."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from leaflint.index import signs, syntax
from leaflint.index.functions import Entry
from leaflint.interpreter.state.frames import Frame
from leaflint.source.file import SourceFile

Key = str
SELF: Final = "self"
_LONGEST_CHAIN: Final = 6


@dataclass(eq=False, slots=True)
class Scope:
    """A function, or the top level, as one chain of calls reaches it."""

    file: SourceFile
    entry: Entry
    frame: Frame
    given: dict[str, tuple[ast.expr, Scope]] = field(default_factory=dict)
    """The arguments of its call."""
    members: dict[str, Key] = field(default_factory=dict)
    """The targets of the loops that have been entered."""
    outer: Scope | None = None
    """The scope whose variables it can see."""

    @property
    def node(self) -> ast.Module | ast.FunctionDef | ast.AsyncFunctionDef:
        return self.entry.function or self.file.tree

    @property
    def parameters(self) -> list[str]:
        function = self.entry.function
        found = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs] if function else []
        return [each.arg for each in found]

    @property
    def receiver(self) -> str:
        function = self.entry.function
        is_method = function is not None and signs.of(self.file).is_method(function)
        return self.parameters[0] if is_method and self.parameters else ""

    def home_of(self, name: str) -> Scope:
        is_own = name in self.members or name in self.parameters or name in syntax.binders(self.node)
        return self if is_own or self.outer is None else self.outer.home_of(name)

    def meaning(self, node: ast.expr) -> tuple[ast.expr, Scope]:
        """The expression behind a parameter, or behind a variable that is assigned once."""
        scope = self
        for _ in range(_LONGEST_CHAIN):
            if not isinstance(node, ast.Name):
                break
            home = scope.home_of(node.id)
            binders = syntax.binders(home.node).get(node.id, [])
            if node.id in home.given and not binders:
                node, scope = home.given[node.id]
            elif len(binders) == 1 and node.id not in home.parameters and (value := _value_for(binders[0], node.id)):
                node, scope = value, home
            else:
                break
        return node, scope

    def key(self, node: ast.expr, depth: int = 0) -> Key:
        match node:
            case ast.Attribute(owner, name):
                return f"{self.key(owner, depth)}.{name}"
            case ast.Subscript(owner, index):
                return f"{self.key(owner, depth)}[{self.key(index, depth)}]"
            case ast.Name(name):
                return self._key_of_name(name, depth)
        parts = (self.key(each, depth) if isinstance(each, ast.expr) else ast.dump(each) for each in _parts(node))
        return repr(node.value) if isinstance(node, ast.Constant) else f"{type(node).__name__}({' '.join(parts)})"

    def variable(self, name: str) -> Key:
        """Its own key, whatever it was assigned from."""
        home = self.home_of(name)
        return home.members.get(name) or f"<{name}:{getattr(home.node, 'lineno', 0)}>"

    def _key_of_name(self, name: str, depth: int) -> Key:
        home = self.home_of(name)
        if name == home.receiver:
            return SELF
        binders = syntax.binders(home.node).get(name, [])
        if name in home.members or depth > _LONGEST_CHAIN:
            return self.variable(name)
        if name in home.given and not binders:
            given, caller = home.given[name]
            return caller.key(given, depth + 1)
        value = _value_for(binders[0], name) if len(binders) == 1 and name not in home.parameters else None
        return home.key(value, depth + 1) if is_path(value) and value else self.variable(name)

    def makers(self, node: ast.expr) -> Iterator[tuple[ast.Call, Scope]]:
        """The calls whose results are assigned to a variable, or to an attribute anywhere in its class."""
        meant, scope = self.meaning(node)
        if isinstance(meant, ast.Call):
            yield meant, scope
        elif isinstance(meant, ast.Name):
            home = scope.home_of(meant.id)
            values = (_value_for(each, meant.id) for each in syntax.binders(home.node).get(meant.id, ()))
            yield from ((each, home) for each in values if isinstance(each, ast.Call))
        elif isinstance(meant, ast.Attribute) and scope.key(meant.value) == SELF:
            yield from scope._makers_of_attribute(meant.attr)

    def _makers_of_attribute(self, name: str) -> Iterator[tuple[ast.Call, Scope]]:
        method = self if self.entry.owner or self.outer is None else self.outer
        for function in method.entry.owner.body if method.entry.owner else ():
            if isinstance(function, syntax.FUNCTIONS) and name in syntax.attribute_writes(function).assigned:
                scope = Scope(self.file, Entry(function, method.entry.enclosing), self.frame, outer=method.outer)
                for each in syntax.statements_in(function.body):
                    if isinstance(each, ast.Assign) and getattr(each.targets[0], "attr", None) == name:
                        value, home = scope.meaning(each.value)
                        yield from [(value, home)] if isinstance(value, ast.Call) else ()


def _parts(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.keyword | ast.comprehension | ast.arguments):
            yield from _parts(child)
        elif not isinstance(child, ast.expr_context):
            yield child


def _value_for(statement: ast.stmt, name: str) -> ast.expr | None:
    match statement:
        case ast.Assign([ast.Name()], value) | ast.AnnAssign(ast.Name(), _, value):
            return value
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            return next((v for t, v in zip(targets, values, strict=True) if getattr(t, "id", None) == name), None)
    return None


def is_path(node: ast.AST | None) -> bool:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, ast.Name)


def holds(whole: Key, part: Key) -> bool:
    """Whether one is the other, or has it as an attribute or a member."""
    if part.startswith(whole) and part[len(whole) : len(whole) + 1] in ".[)":
        return True
    return part.startswith("each(") and holds(whole, part.removeprefix("each("))
