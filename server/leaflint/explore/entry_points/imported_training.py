"""Which of the names that a file imports lead to differentiation, judged without running it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from leaflint.index import signs, syntax
from leaflint.project.project import Project, SourceError
from leaflint.source.file import SourceFile

_MOST_REEXPORTS: Final = 3


class ImportedTraining:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.files: set[Path] = set()
        """What the answers depend on."""

    def names(self, file: SourceFile) -> set[str]:
        """As the file calls them: `fit` for both `fit(...)` and `engine.fit(...)`."""
        statements = (s for s in syntax.statements_in(file.tree.body) if isinstance(s, syntax.IMPORTS))
        return {
            called
            for statement in statements
            for alias in statement.names
            for called in self._brought_by(file, statement, alias)
        }

    def _brought_by(self, file: SourceFile, statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> Iterator[str]:
        local = alias.asname or alias.name
        if isinstance(statement, ast.Import):
            module = self._project.resolve(file.path, alias.name)
        else:
            parent = self._project.resolve(file.path, statement.module or "", statement.level)
            module = parent and self._project.submodule(parent, alias.name)
            if parent and alias.name == "*":
                yield from self._trainers_in(parent)
            elif parent and local in _called(file) and self._leads_to_backward(parent, alias.name):
                yield local
        if module:
            members = (name for name, receivers in _called(file).items() if local.rpartition(".")[2] in receivers)
            yield from (member for member in members if self._leads_to_backward(module, member))

    def _leads_to_backward(self, path: Path, name: str, hops: int = _MOST_REEXPORTS) -> bool:
        if name in self._trainers_in(path):
            return True
        package = self._load(path) if hops and path.name == "__init__.py" else None
        if package is None or not package.may_mention(name):
            return False
        for statement in syntax.binders(package.tree).get(name, ()):
            if isinstance(statement, ast.ImportFrom):
                home = self._project.resolve(path, statement.module or "", statement.level)
                original = next(alias.name for alias in statement.names if (alias.asname or alias.name) == name)
                return home is not None and self._leads_to_backward(home, original, hops - 1)
        return False

    def _trainers_in(self, path: Path) -> frozenset[str]:
        file = self._load(path)
        return frozenset() if file is None else _trainers(file)

    def _load(self, path: Path) -> SourceFile | None:
        if path.suffix != ".py":
            return None
        self.files.add(path)
        try:
            return self._project.load(path)
        except SourceError:
            return None


@syntax.per_node
def _called(file: SourceFile) -> dict[str, set[str]]:
    """The last names that a file's functions call, each with the plain names that it is called on."""
    found: dict[str, set[str]] = {}
    for facts in signs.of(file).functions.facts.values():
        for name, calls in facts.calls.items():
            receivers = (call.func.value for call in calls if isinstance(call.func, ast.Attribute))
            found.setdefault(name, set()).update(map(syntax.last_name, receivers))
    return found


@syntax.per_node
def _trainers(file: SourceFile) -> frozenset[str]:
    """The top-level functions and classes from which a call of backward or of `autograd.grad` can be reached."""
    if not file.may_mention("backward", "autograd"):
        return frozenset()
    own = signs.of(file)
    leading = own.functions.leading_to(entry for entry, facts in own.functions.facts.items() if own.sites(facts))
    return frozenset(entry.enclosing[0].name if entry.enclosing else entry.called_as for entry in leading)
