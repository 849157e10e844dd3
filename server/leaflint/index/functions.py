"""The functions of a file, and which call which."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Final

from leaflint.index import syntax
from leaflint.index.facts import facts_of

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(eq=False, slots=True)
class Entry:
    function: ast.FunctionDef | ast.AsyncFunctionDef | None = None
    """None for the top level."""
    enclosing: tuple[Definition, ...] = ()
    is_excerpt: bool = False
    """The function is made up, to hold some statements of the scope around it."""
    chapter: list[ast.stmt] | None = None
    """The statements of the top level to run, if not all."""

    @property
    def owner(self) -> ast.ClassDef | None:
        """The class of a method."""
        scope = self.enclosing[-1] if self.enclosing else None
        return scope if isinstance(scope, ast.ClassDef) else None

    @property
    def is_constructor(self) -> bool:
        return self.function is not None and self.function.name == "__init__" and bool(self.enclosing)

    @property
    def called_as(self) -> str:
        assert self.function is not None
        return self.enclosing[-1].name if self.is_constructor else self.function.name


TOP_LEVEL: Final = Entry()


@syntax.per_node
def functions_of(tree: ast.Module) -> list[Entry]:
    return list(_functions_in(tree.body, ()))


class FileFunctions:
    """The functions of a file, and which seem to call which, going by names alone."""

    def __init__(self, tree: ast.Module) -> None:
        self.facts = {entry: facts_of(entry.function) for entry in functions_of(tree) if entry.function}
        self._callers: dict[str, list[Entry]] = {}

    def leading_to(self, wanted: Iterable[Entry]) -> set[Entry]:
        """These functions, and those that call them."""
        found = set(wanted)
        pending = list(found)
        while pending:
            fresh = set(self.callers_of(pending.pop())) - found
            found |= fresh
            pending += fresh
        return found

    def called_from(self, entry: Entry) -> list[Entry]:
        """The function, and those that it calls or passes on, directly or not. Constructors are left out."""
        found = [entry]
        for caller in found:
            facts = self.facts[caller]
            names = self._by_name.keys() & (facts.names | facts.attributes)
            called = (each for name in sorted(names) for each in self._by_name[name] if not each.is_constructor)
            found += [each for each in called if each not in found]
        return found

    def only_one_called(self, callee: ast.expr, own_name: str) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
        """The function that `name(...)` or `self.name(...)` runs, if no other in the file has that name."""
        match callee:
            case ast.Name(name):
                found = [each for each in self._by_name.get(name, ()) if each.owner is None]
            case ast.Attribute(ast.Name(receiver), name) if receiver == own_name:
                found = [each for each in self._by_name.get(name, ()) if each.owner is not None]
            case _:
                return None
        return found[0].function if len(found) == 1 else None

    def run_by_part(self, attribute: str) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
        """The `forward` or `__call__` that calling an attribute runs, if it is always given one class of the file."""
        classes = self._classes_by_attribute.get(attribute, ())
        methods = self._methods_by_class.get(next(iter(classes)), []) if len(classes) == 1 else []
        return next((e.function for name in ("__call__", "forward") for e in methods if e.called_as == name), None)

    def constructors_of(self, cls: ast.ClassDef | None) -> list[Entry]:
        methods = self._methods_by_class.get(cls.name, []) if cls else []
        return [each for each in methods if each.is_constructor and each.owner is cls]

    def attributes_given(self, cls: str) -> list[str]:
        """Those in which a constructor keeps an object of this class."""
        return [attribute for attribute, classes in self._classes_by_attribute.items() if cls in classes]

    @cached_property
    def _classes_by_attribute(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        constructors = (entry.function for entry in self.facts if entry.function and entry.is_constructor)
        for statement in (each for function in constructors for each in syntax.statements_in(function.body)):
            match statement:
                case ast.Assign([ast.Attribute(attr=attribute)], ast.Call(callee)):
                    found.setdefault(attribute, set()).add(syntax.last_name(callee))
        return found

    @cached_property
    def _methods_by_class(self) -> dict[str, list[Entry]]:
        found: dict[str, list[Entry]] = {}
        for entry in self.facts:
            if entry.owner:
                found.setdefault(entry.owner.name, []).append(entry)
        return found

    @cached_property
    def _by_name(self) -> dict[str, list[Entry]]:
        found: dict[str, list[Entry]] = {}
        for entry in self.facts:
            found.setdefault(entry.called_as, []).append(entry)
        return found

    def callers_of(self, entry: Entry) -> list[Entry]:
        """Also those that only pass it on. Calling a module runs its `forward`, but that shows in no name."""
        name = entry.called_as
        if name not in self._callers:
            self._callers[name] = [other for other, facts in self.facts.items() if facts.mentions(name)]
        return [other for other in self._callers[name] if other is not entry]

    def callers_first(self, entries: Collection[Entry]) -> list[Entry]:
        in_order = [entry for entry in self.facts if entry in entries]
        return sorted(in_order, key=lambda e: (any(other in entries for other in self.callers_of(e)), e.is_constructor))


def _functions_in(body: list[ast.stmt], enclosing: tuple[Definition, ...]) -> Iterator[Entry]:
    for statement in syntax.statements_in(body):
        if isinstance(statement, syntax.FUNCTIONS):
            yield Entry(statement, enclosing)
        if isinstance(statement, syntax.DEFINITIONS):
            yield from _functions_in(statement.body, (*enclosing, statement))
