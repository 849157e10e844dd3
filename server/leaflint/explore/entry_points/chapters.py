"""Splits a long top level where nothing that can change is carried over, as between the examples of a tutorial.

Each chapter is run alone, after the definitions that it uses. So its budget, its reruns and its findings do not depend
on how much text stands around it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Final

from leaflint.index import syntax
from leaflint.index.facts import facts_of
from leaflint.index.functions import TOP_LEVEL, Entry
from leaflint.interpreter.evaluation.namespaces import declared_globals
from leaflint.model.domain import SETS_GLOBAL_STATE
from leaflint.project.project import Project
from leaflint.source.file import SourceFile
from leaflint.source.parsing import SKIPPED_NAME

_SHORTEST: Final = 60
"""In statements outside definitions. Shorter chapters are joined, since each run has a fixed cost."""
_REACH_ANY_NAME: Final = frozenset({"globals", "locals", "vars", "eval", "exec", SKIPPED_NAME})
_GIVE_CONSTANTS: Final = frozenset({"device", "is_available", "float", "int", "len", "min", "max"})
_IMMUTABLE: Final = (ast.Constant, ast.Name, ast.Attribute, ast.Tuple, ast.BinOp, ast.UnaryOp, ast.IfExp, ast.Compare)


def chapters_of(file: SourceFile, project: Project) -> list[Entry]:
    body = file.tree.body
    sizes = [0, *accumulate(sum(1 for _ in syntax.statements_in([statement])) for statement in body)]
    if sizes[-1] < 2 * _SHORTEST or file.skipped or any(_REACH_ANY_NAME & facts_of(each).names for each in body):
        return [TOP_LEVEL]
    uses = _Uses(file, project)
    starts, earliest = [len(body)], len(body)
    for position in reversed(range(1, len(body))):
        earliest = min(earliest, uses.tied_to[position])
        if earliest == position and min(sizes[starts[-1]] - sizes[position], sizes[position]) >= _SHORTEST:
            starts.append(position)
    if len(starts) == 1:
        return [TOP_LEVEL]
    bounds = [0, *reversed(starts)]
    return [Entry(chapter=uses.with_definitions(range(*pair))) for pair in pairwise(bounds)]


class _Uses:
    """What each statement of the top level takes from those before it. Statements go by their positions."""

    def __init__(self, file: SourceFile, project: Project) -> None:
        self._file, self._project, self._body = file, project, file.tree.body
        self._binder: dict[str, int] = {}
        self._fallbacks: dict[str, list[int]] = {}
        """For a name that was last bound only on some paths: the first and the last binder that may still count."""
        self._repeatable: set[int] = set()
        """They make the same unchanging thing whenever they are run."""
        self._for_all: list[int] = []
        self._changed = _changed_names(file)
        self._needs: list[set[int]] = []
        self.tied_to: list[int] = []
        """The earliest statement that has to be in the same chapter."""
        self._ending = len(self._body)
        for position, statement in enumerate(self._body):
            self._add(position, statement)

    def with_definitions(self, chapter: range) -> list[ast.stmt]:
        needed = set(self._for_all).union(*(self._needs[position] for position in (*self._for_all, *chapter)))
        earlier = sorted(position for position in needed if position < chapter.start)
        return [self._body[position] for position in (*earlier, *chapter)]

    def _add(self, position: int, statement: ast.stmt) -> None:
        bound: set[str] = set()
        is_definition = isinstance(statement, syntax.DEFINITIONS)
        names = set(_read_when_defined(statement) if is_definition else _read_before_bound([statement], bound))
        needs = self._binders_behind(names)
        state = needs - self._repeatable
        self._needs.append(needs)
        self.tied_to.append(min(position, self._ending, *state))
        if not state and self._is_repeatable(statement):
            self._repeatable.add(position)
        if not SETS_GLOBAL_STATE.isdisjoint(facts_of(statement).calls) or "*" in syntax.names_bound_by(statement):
            if position in self._repeatable:
                self._for_all.append(position)
            elif not is_definition and not isinstance(statement, ast.With):
                self._ending = min(self._ending, position)
        if syntax.gives_up([statement]):
            self._ending = min(self._ending, position)
        assigned = (name for each in syntax.statements_in([statement]) for name in syntax.names_bound_by(each))
        # A function that assigns a global may do so whenever it is mentioned.
        through_calls = {name for each in needs for name in _globals_assigned(self._body[each])}
        for name in (*bound, *assigned, *through_calls):
            may_keep = name not in bound and not isinstance(statement, (*syntax.IMPORTS, *syntax.DEFINITIONS))
            if may_keep and name in self._binder:
                self._fallbacks[name] = [*self._fallbacks.get(name, ())[:1], self._binder[name]]
            else:
                self._fallbacks.pop(name, None)
            self._binder[name] = position

    def _binders_behind(self, names: set[str]) -> set[int]:
        """A definition reads its globals when it is used, so it brings in what those are bound by now."""
        found: set[int] = set()
        pending, seen = list(names), set()
        for name in pending:
            if (position := self._binder.get(name)) is not None and name not in seen:
                seen.add(name)
                found.update((position, *self._fallbacks.get(name, ())))
                if position in self._repeatable:
                    found |= self._needs[position]
                if isinstance(self._body[position], syntax.DEFINITIONS):
                    pending += _free_names(self._body[position])
        return found

    def _is_repeatable(self, statement: ast.stmt) -> bool:
        if isinstance(statement, syntax.IMPORTS):
            # A module of the project has variables of its own.
            modules = (
                [statement.module or ""] if isinstance(statement, ast.ImportFrom) else [a.name for a in statement.names]
            )
            return not any(
                self._project.resolve(self._file.path, name, getattr(statement, "level", 0)) for name in modules
            )
        if isinstance(statement, syntax.DEFINITIONS):
            return statement.name not in self._changed and _holds_no_state(statement)
        if isinstance(statement, ast.Expr):
            return syntax.last_name(statement.value) in SETS_GLOBAL_STATE
        return isinstance(statement, ast.Assign) and _is_immutable(statement.value) and not facts_of(statement).assigned


def _is_immutable(node: ast.expr) -> bool:
    parts = (part for part in ast.walk(node) if isinstance(part, ast.expr))
    return all(isinstance(part, _IMMUTABLE) or syntax.last_name(part) in _GIVE_CONSTANTS for part in parts)


def _holds_no_state(definition: ast.stmt) -> bool:
    if isinstance(definition, syntax.FUNCTIONS):
        defaults = filter(None, (*definition.args.defaults, *definition.args.kw_defaults))
        caches = any("cache" in syntax.last_name(each) for each in definition.decorator_list)
        return not caches and all(map(_is_immutable, defaults))
    if isinstance(definition, ast.ClassDef):
        return "cls" not in facts_of(definition).names and all(map(_holds_no_state, definition.body))
    return (value := getattr(definition, "value", None)) is None or _is_immutable(value)


def _changed_names(file: SourceFile) -> set[str]:
    """The names that are assigned as globals, or whose attributes are assigned."""
    targets = (
        node.value
        for node in ast.walk(file.tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    )
    return {target.id for target in targets if isinstance(target, ast.Name)} | declared_globals(file)


def _read_before_bound(block: Iterable[ast.AST], bound: set[str]) -> Iterator[str]:
    """Adds to `bound` the names that the block surely binds. A loop is taken to run."""
    for node in block:
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store):
                bound.add(node.id)
            elif node.id not in bound:
                yield node.id
        elif isinstance(node, (*syntax.DEFINITIONS, ast.Lambda)):
            yield from _free_names(node) - bound
            bound.add(getattr(node, "name", ""))
        elif isinstance(node, ast.If):
            yield from _read_before_bound([node.test], bound)
            sides = set(bound), set(bound)
            yield from _read_before_bound(node.body, sides[0])
            yield from _read_before_bound(node.orelse, sides[1])
            bound |= sides[0] & sides[1]
        elif isinstance(node, ast.AugAssign):
            yield from facts_of(node).names - bound
        elif hasattr(node, "generators"):
            yield from _read_before_bound(reversed([*ast.iter_child_nodes(node)]), set(bound))
        else:
            # A target stands before the value that it is given.
            children = sorted(ast.iter_child_nodes(node), key=lambda child: _runs_later(node, child))
            yield from _read_before_bound(children, bound)


def _runs_later(parent: ast.AST, child: ast.AST) -> bool:
    return child is not getattr(parent, "value", None) and child is not getattr(parent, "iter", None)


def _read_when_defined(definition: ast.stmt) -> Iterator[str]:
    parts = [*getattr(definition, "decorator_list", ()), *getattr(definition, "bases", ())]
    if isinstance(definition, syntax.FUNCTIONS):
        parts += filter(None, (*definition.args.defaults, *definition.args.kw_defaults))
    elif isinstance(definition, ast.ClassDef):
        parts += (each for each in definition.body if not isinstance(each, syntax.FUNCTIONS))
    return _read_before_bound(parts, set())


@syntax.per_node
def _free_names(definition: ast.AST) -> set[str]:
    if isinstance(definition, ast.ClassDef):
        return set(_read_when_defined(definition)).union(*map(_free_names, definition.body))
    if not isinstance(definition, (*syntax.FUNCTIONS, ast.Lambda)):
        return set()
    own = {node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)}
    body = definition.body if isinstance(definition.body, list) else [definition.body]
    return {*_read_before_bound(body, own), *_globals_assigned(definition)}


@syntax.per_node
def _globals_assigned(statement: ast.AST) -> set[str]:
    return {name for node in ast.walk(statement) if isinstance(node, ast.Global) for name in node.names}
