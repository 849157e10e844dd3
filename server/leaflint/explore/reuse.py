"""Remembers the entry points that showed nothing, so that an edit elsewhere in the file does not run them again.

A function's run sees its own file only through the global names that it asks for, and `Namespace.whole_file()`. So it
would go the same way as long as three things are the same: the code that binds those names, what it read in other
files (its footprint), and the statements that earlier runs had already executed.
"""

from __future__ import annotations

import ast
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Final

from leaflint.cache.moving import moved
from leaflint.explore.coverage import sites_in
from leaflint.explore.progress import Progress
from leaflint.explore.runs import Explorer, Run
from leaflint.explore.sites import TrainingSite
from leaflint.index import syntax
from leaflint.index.functions import Entry, functions_of
from leaflint.interpreter.evaluation import namespaces
from leaflint.project.footprint import Footprint
from leaflint.source.file import SourceFile
from leaflint.source.moves import Move

_MOST_FILES: Final = 64

FunctionKey = tuple[tuple[str, ...], int]
"""A function's qualified name, and how many before it have the same. Unlike its line, this outlasts edits."""
NodeKey = tuple[Path, int, tuple[int, type]]
"""A node by its file, its line, and its column and kind. It keeps no tree alive."""


@dataclass(frozen=True, slots=True)
class _Definition:
    code: tuple[str, ...]
    lines: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class _Record:
    surroundings: Hashable
    definitions: dict[str, _Definition]
    footprint: Footprint
    files: set[Path]
    already_run: list[NodeKey]
    """The statements of the functions that it reached that earlier runs had met. The planner passes over those."""
    marks: list[list[NodeKey]]
    sites: list[TrainingSite]
    steps: int


class QuietEntries:
    """Lasts from one version of a project's files to the next."""

    def __init__(self) -> None:
        self._files: OrderedDict[Path, dict[FunctionKey, _Record]] = OrderedDict()

    def of(self, explorer: Explorer) -> QuietEntriesOfFile:
        path = explorer.file.path
        records = self._files[path] = self._files.pop(path, {})
        if len(self._files) > _MOST_FILES:
            self._files.popitem(last=False)
        return QuietEntriesOfFile(explorer, records)


class QuietEntriesOfFile:
    def __init__(self, explorer: Explorer, records: dict[FunctionKey, _Record]) -> None:
        self._explorer, self._file, self._project, self._records = explorer, explorer.file, explorer.project, records
        self._inverses: dict[SourceFile, dict[tuple[int, tuple[int, type]], ast.AST]] = {}
        self._definitions: dict[str, _Definition | None] = {}

    def replay(self, entry: Entry) -> bool:
        """If an entry point would still show nothing, leaves the explorer as its runs would."""
        record = (
            self._records.get(self._function_keys[entry.function]) if entry.function in self._function_keys else None
        )
        if record is None or record.surroundings != self._surroundings() or (moves := self._moves(record)) is None:
            return False
        explorer, gain = self._explorer, Progress(self._file)
        try:
            for marked, places in zip(gain.marks(), record.marks, strict=True):
                marked.update(self._nodes(places, moves))
            already_run = set(self._nodes(record.already_run, moves))
        except KeyError:  # Another file has been formatted anew.
            return False
        sites = moved(record.sites, moves)
        if sites is None or already_run != _among(gain, explorer.progress.executed):
            return False
        for marked, gained in zip(explorer.progress.marks(), gain.marks(), strict=True):
            marked |= gained
        explorer.progress.coverage.update(sites)
        explorer.files |= record.files
        explorer.long_steps += record.steps
        return True

    @contextmanager
    def watching(self, entry: Entry) -> Iterator[Callable[[list[Run]], None]]:
        """Wraps the runs of an entry point. Call what it yields with those runs, if no rule found anything in them."""
        explorer, footprint = self._explorer, Footprint()
        surroundings, steps, executed = self._surroundings(), explorer.long_steps, set(explorer.progress.executed)

        def remember(runs: list[Run]) -> None:
            if entry.function not in self._function_keys or (definitions := self._asked_for(entry, runs)) is None:
                return
            gain = Progress(self._file)
            for run in runs:
                gain.add(run)
            read = {space.file for run in runs for space in run.machine.namespaces.values()}
            self._records[self._function_keys[entry.function]] = _Record(
                surroundings,
                definitions,
                footprint,
                {path for run in runs for path in (*run.machine.namespaces, *run.machine.data_files)},
                self._places(_among(gain, executed), read),
                [self._places(marked, read) for marked in gain.marks()],
                gain.coverage.seen(),
                explorer.long_steps - steps,
            )

        explorer.project = self._project.recording_in(footprint)
        yield remember
        explorer.project = self._project
        if self._project.footprint is not None:
            self._project.footprint.add(footprint)

    def _asked_for(self, entry: Entry, runs: list[Run]) -> dict[str, _Definition] | None:
        own = [run.machine.namespaces[self._file.path] for run in runs]
        is_cut_short = any(run.machine.skipped or run.machine.mistakes for run in runs)
        if entry.function is None or any(each.read_whole for each in own) or is_cut_short:
            return None
        names = {"*", (*entry.enclosing, entry.function)[0].name}.union(*(each.asked for each in own))
        definitions = {name: found for name in names if (found := self._definition(name))}
        return definitions if len(definitions) == len(names) else None

    def _moves(self, record: _Record) -> dict[Path, Move] | None:
        lines: dict[int, int] = {}
        for name, before in record.definitions.items():
            now = self._definition(name)
            if now is None or now.code != before.code:
                return None
            lines.update(zip(before.lines, now.lines, strict=True))
        moves = record.footprint.moves(self._project)
        return None if moves is None else {self._file.path: Move(lines, "", {}), **moves}

    def _places(self, nodes: Set[ast.AST], files: Iterable[SourceFile]) -> list[NodeKey]:
        return [self._index(file)[node] for file in files for node in self._index(file).keys() & nodes]

    def _nodes(self, places: list[NodeKey], moves: Mapping[Path, Move]) -> Iterator[ast.AST]:
        for path, line, rest in places:
            file = self._file if path == self._file.path else self._project.load(path)
            yield self._inverse(file)[moves[path].lines[line] if path in moves else line, rest]

    def _index(self, file: SourceFile) -> dict[ast.AST, NodeKey]:
        """Of other files, no call is ever looked up in the marks."""
        return _statements_and_sites(file) if file is self._file else _statements(file)

    def _inverse(self, file: SourceFile) -> dict[tuple[int, tuple[int, type]], ast.AST]:
        if file not in self._inverses:
            self._inverses[file] = {place[1:]: node for node, place in self._index(file).items()}
        return self._inverses[file]

    @cached_property
    def _function_keys(self) -> dict[ast.AST, FunctionKey]:
        found: dict[ast.AST, FunctionKey] = {}
        seen: Counter[tuple[str, ...]] = Counter()
        for entry in functions_of(self._file.tree):
            assert entry.function is not None
            name = tuple(scope.name for scope in (*entry.enclosing, entry.function))
            found[entry.function] = name, seen[name]
            seen[name] += 1
        for gone in self._records.keys() - found.values():
            del self._records[gone]
        return found

    def _surroundings(self) -> Hashable:
        return self._explorer.is_spent, namespaces.declared_globals(self._file)

    def _definition(self, name: str) -> _Definition | None:
        """The code that binds a global name. None if some of it did not parse."""
        if name not in self._definitions:
            binders, code = syntax.binders(self._file.tree).get(name, ()), self._file.code
            ranges = (range(syntax.first_line(each), (each.end_lineno or 0) + 1) for each in binders)
            lines = tuple(line for each in ranges for line in each if line in code)
            is_damaged = any(span.line <= line <= span.end_line for span in self._file.skipped for line in lines)
            self._definitions[name] = None if is_damaged else _Definition(tuple(code[line] for line in lines), lines)
        return self._definitions[name]


def _among(gain: Progress, executed: Set[ast.stmt]) -> set[ast.AST]:
    bodies = (function.body for function in gain.reached if not isinstance(function, ast.Lambda))
    return {statement for body in bodies for statement in syntax.statements_in(body) if statement in executed}


def _key_of(file: SourceFile, node: ast.stmt | ast.expr) -> NodeKey:
    return file.path, node.lineno, (node.col_offset, type(node))


@syntax.per_node
def _statements(file: SourceFile) -> dict[ast.AST, NodeKey]:
    found = list(syntax.statements_in(file.tree.body))
    for statement in found:
        if isinstance(statement, syntax.DEFINITIONS):
            found += syntax.statements_in(statement.body)
    return {statement: _key_of(file, statement) for statement in found}


@syntax.per_node
def _statements_and_sites(file: SourceFile) -> dict[ast.AST, NodeKey]:
    return _statements(file) | {site: _key_of(file, site) for site in sites_in(file) if isinstance(site, ast.Call)}
