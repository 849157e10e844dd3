"""Turns what `probe/learning/` noted by line and column into the summary's field `learned`, which outlasts edits."""

from __future__ import annotations

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from leaflint.index import addresses, syntax
from leaflint.project.lessons import FORMAT
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile
from leaflint.source.storage import read_source

_WORD = re.compile(r"[\w.+-]+")
_SECRET = re.compile(r"key$|token$|secret|passw|credential", re.IGNORECASE)
_UNUSED = object()

Position = list[Any]
"""A file, a line and, from Python 3.11 on, the last line and the two columns."""


def learned_from(record: dict[str, Any] | None, folder: Path) -> dict[str, Any]:
    """Paths are relative to `folder`."""
    notes = _Notes(record or {"calls": [], "settings": [], "results": [], "lines": [], "attributes": []}, folder)
    return {"format": FORMAT, "script": notes.script(), "files": notes.by_file()}


class _File:
    def __init__(self, source: SourceFile) -> None:
        self.source, self.tree = source, source.tree
        self.tables: defaultdict[str, dict[str, Any]] = defaultdict(dict)

    @cached_property
    def _by_line(self) -> dict[int, list[ast.expr]]:
        """The expressions that end on each line."""
        found = defaultdict(list)
        for node in ast.walk(self.tree):
            if isinstance(node, ast.expr):
                found[node.end_lineno or 0].append(node)
        return found

    def expression_at(self, position: Position) -> ast.expr | None:
        _, line, end_line, column, end_column = position
        if end_line is None:
            return None
        # Python puts the start of a method call that spans lines at the method's name.
        ending = [node for node in self._by_line.get(end_line, ()) if node.end_col_offset == end_column]
        exact = (node for node in ending if (node.lineno, node.col_offset) == (line, column))
        return next(exact, None) or next((node for node in ending if _names_method_on(node, line)), None)

    def call_at(self, position: Position, method: str = "") -> ast.Call | None:
        if position[2] is not None:
            node = self.expression_at(position)
            return node if isinstance(node, ast.Call) else None
        calls = [node for node in ast.walk(self.tree) if isinstance(node, ast.Call) and node.lineno == position[1]]
        calls = [call for call in calls if syntax.last_name(call.func) == method] or calls
        return calls[0] if len(calls) == 1 else None

    def nodes_in(self, scope: str) -> Iterator[tuple[ast.stmt, ast.expr | ast.arg]]:
        """The variables, attributes and parameters of a scope, in the order of their statements."""
        return iter(self._by_scope.get(scope, ()))

    @cached_property
    def _by_scope(self) -> dict[str, list[tuple[ast.stmt, ast.expr | ast.arg]]]:
        found: dict[str, list[tuple[ast.stmt, ast.expr | ast.arg]]] = defaultdict(list)
        for statement in sorted(addresses.all_statements(self.tree), key=lambda each: each.lineno):
            nodes = (node for part in addresses.own_expressions(statement) for node in ast.walk(part))
            named = [(statement, node) for node in nodes if isinstance(node, ast.Name | ast.Attribute | ast.arg)]
            found[addresses.scope_at(self.tree, statement.lineno)] += named
        return found

    def always_precedes(self, statement: ast.stmt, line: int) -> bool:
        """Whether it lies in no branch that an execution can pass over on its way to a later line."""
        return all(line in lines for lines in self._branches if statement.lineno in lines)

    @cached_property
    def _branches(self) -> list[range]:
        choices = (
            each for each in addresses.all_statements(self.tree) if isinstance(each, ast.If | ast.Try | ast.Match)
        )
        blocks = (block for choice in choices for block in syntax.blocks(choice) if block)
        return [range(block[0].lineno, (block[-1].end_lineno or 0) + 1) for block in blocks]

    def as_json(self) -> dict[str, Any]:
        unknowable = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call | ast.Subscript))
        return {
            "tree": addresses.digest_of(self.tree),
            "expressions": " ".join(sorted(set(map(addresses.digest_of, unknowable)))),
            **{name: self.tables[name] for name in ("calls", "variables", "attributes", "settings", "tensors")},
        }


class _Notes:
    def __init__(self, record: dict[str, Any], folder: Path) -> None:
        self._record, self._folder = record, folder
        self._files: dict[str, _File | None] = {}
        self._identities: dict[int, int] = {}

    def by_file(self) -> dict[str, Any]:
        self._add_calls()
        self._add_attributes()
        self._add_variables()
        self._add_results()
        self._add_settings()
        return {name: file.as_json() for name, file in sorted(self._files.items()) if file}

    def script(self) -> str | None:
        path = self._record.get("script")
        return self._name(path) if path and self._file(path) else None

    def _name(self, path: str) -> str:
        return Path(os.path.relpath(self._folder / path, self._folder)).as_posix()

    def _file(self, path: str) -> _File | None:
        name = self._name(path)
        if name not in self._files:
            self._files[name] = None
            with suppress(SourceError):
                self._files[name] = _File(read_source(self._folder / name)) if name.endswith(".py") else None
        return self._files[name]

    def _met(self, met: dict[str, Any]) -> dict[str, Any]:
        own = dict(met)
        if "path" in met:
            self._file(met["path"])
            own["path"] = self._name(met["path"])
        if "id" in met:
            own["id"] = self._identities.setdefault(met["id"], len(self._identities))
        if "parts" in met:
            own["parts"] = [self._met(part) for part in met["parts"]]
        return own

    def _address(self, position: Position | None) -> str:
        file = self._file(position[0]) if position else None
        call = file.call_at(position) if file and position else None
        return addresses.of_call(file.tree, call) if file and call else ""

    def _add_calls(self) -> None:
        for note in self._record["calls"]:
            file = self._file(note["at"][0])
            for met in note["met"] if file else ():
                call = file and file.call_at(note["at"], met.get("method", ""))
                if file and call and not _says_what_it_calls(call, met):
                    known = file.tables["calls"].setdefault(addresses.of_call(file.tree, call), [])
                    own = {**self._met(met), "within": self._address(note["within"])}
                    known += [own] if own not in known else []

    def _add_attributes(self) -> None:
        for path, name, met in self._record["attributes"]:
            if file := self._file(path):
                file.tables["attributes"][name] = self._met(met)

    def _add_variables(self) -> None:
        """What a line saw in a variable is what it read there, and what was assigned since the last such line."""
        last_seen: dict[tuple[str, str, str], int] = {}
        for path, line, tensors, modules in sorted(self._record["lines"], key=lambda note: note[1]):
            if (file := self._file(path)) is None:
                continue
            scope, places = addresses.scope_at(file.tree, line), addresses.of_expressions(file.tree)
            nodes = [(statement, node, _name_of(node)) for statement, node in file.nodes_in(scope)]
            start = max((statement.lineno for statement, _, _ in nodes if statement.lineno <= line), default=line)
            for name in (*tensors, *modules):
                since, last_seen[path, scope, name] = last_seen.get((path, scope, name), 0), start
                own = [(statement, node) for statement, node, text in nodes if text == name]
                stores = [(each, node) for each, node in own if since <= each.lineno < start and _is_store(node)]
                # Of the branches that assign it, the one that ran is the one in which something was seen.
                taken = [
                    (each, node) for each, node in stores if each.lineno == since or file.always_precedes(each, line)
                ]
                for statement, node in (taken or stores) if name in modules else ():
                    if isinstance(node, ast.Name | ast.arg):
                        address = addresses.of_binding(file.tree, node, statement)
                        file.tables["variables"][address] = self._met(modules[name])
                if name in tensors:
                    reads = [node for each, node in own if each.lineno == start and not _is_store(node)]
                    sure = [node for each, node in stores if len(stores) == 1 and file.always_precedes(each, line)]
                    for node in (*reads, *sure):
                        file.tables["tensors"].setdefault(places[node], tensors[name])

    def _add_results(self) -> None:
        for position, facts in self._record["results"]:
            file = self._file(position[0])
            if file and (node := file.expression_at(position)) and not _is_store(node):
                places = addresses.of_expressions(file.tree)
                assigned = (
                    target
                    for statement, target in file.nodes_in(addresses.scope_at(file.tree, node.lineno))
                    if isinstance(statement, ast.Assign) and statement.value is node and target in statement.targets
                )
                file.tables["tensors"].update((places[each], facts) for each in (node, *assigned) if each in places)

    def _add_settings(self) -> None:
        texts = (file.source.text for file in self._files.values() if file)
        words = {part for text in texts for word in _WORD.findall(text) for part in (word, *word.split("."))}
        nodes = (node for file in self._files.values() if file for node in ast.walk(file.tree))
        words.update(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
        for path, line, function, name, value in self._record["settings"]:
            if (file := self._file(path)) is None or (function[0] == "<" and function != "<module>"):
                continue
            scope = "" if function == "<module>" else addresses.scope_at(file.tree, line)
            stores = [node for _, node in file.nodes_in(scope) if _name_of(node) == name and _is_store(node)]
            if stores and isinstance(stores[0], ast.Name | ast.arg) and _is_setting(value, stores, function):
                kept = _without_secrets(name, value, words)
                if kept is not _UNUSED:
                    file.tables["settings"][addresses.of_variable(file.tree, stores[0])] = kept


def _names_method_on(node: ast.expr, line: int) -> bool:
    is_method_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    return is_method_call and isinstance(node, ast.Call) and node.lineno < line == node.func.end_lineno


def _says_what_it_calls(call: ast.Call, met: dict[str, Any]) -> bool:
    """As `torch.relu(x)` and `super().__init__()` do. There is nothing to learn of those."""
    name = syntax.last_name(call.func)
    return name == "__init__" or (met["kind"] != "object" and "path" not in met and met["name"].endswith(f".{name}"))


def _name_of(node: ast.expr | ast.arg) -> str:
    if isinstance(node, ast.Attribute):
        return f"{node.value.id}.{node.attr}" if isinstance(node.value, ast.Name) else ""
    return node.arg if isinstance(node, ast.arg) else getattr(node, "id", "")


def _is_store(node: ast.AST) -> bool:
    return isinstance(node, ast.arg) or isinstance(getattr(node, "ctx", None), ast.Store)


def _is_setting(value: object, stores: list[ast.expr | ast.arg], function: str) -> bool:
    """A plain constant is one only if its variable is assigned once. Outside a constructor, a number may count."""
    is_number = type(value) in (int, float)
    return isinstance(value, dict) or (len(stores) == 1 and (function == "__init__" or not is_number))


def _without_secrets(name: str, value: object, words: set[str]) -> object:
    """A summary is passed around. It holds only the names and the texts that the code itself spells out."""
    if isinstance(value, dict):
        kept = ((key, _without_secrets(key, each, words)) for key, each in value.items() if key in words)
        return {key: each for key, each in kept if each is not _UNUSED} or _UNUSED
    if _SECRET.search(name) and not isinstance(value, bool | None):
        return _UNUSED
    return _UNUSED if isinstance(value, str) and value and value not in words else value
