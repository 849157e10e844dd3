"""Judges only the loop or the function that an edit touched, with all around it unknown, within a small budget."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import Final

from leaflint.explore.certainty import Examiner
from leaflint.explore.engine import finding_of, syntax_hints
from leaflint.explore.runs import Explorer
from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.index.functions import Entry, functions_of
from leaflint.interpreter.state.errors import Cancelled
from leaflint.interpreter.state.faults import Contained
from leaflint.project.project import Project
from leaflint.rules.finding import Finding
from leaflint.source.file import SourceFile

_LOOPS: Final = (ast.For, ast.AsyncFor, ast.While)
_MOST_PATHS: Final = 2
_STEPS_IN_CALLS: Final = 40
"""What one statement may spend in the functions that it calls, so that the run gets to the end of the loop."""
_MOST_POLLS: Final = 20
"""A run asks whether it is cancelled when it starts, and then every 64 statements."""


@dataclass(frozen=True, slots=True)
class Glance:
    findings: list[Finding]
    lines: range
    """Those that were judged."""


def glance_at(file: SourceFile, line: int, project: Project, cancelled: Callable[[], bool]) -> Glance:
    found: dict[object, Finding] = {}
    entry, polls = _entry_around(file, line), count()
    if entry is None or entry.function is None:
        return Glance(syntax_hints(file), range(line, line + 1))
    explorer = Explorer(file, project, lambda: cancelled() or next(polls) > _MOST_POLLS)
    if entry.is_excerpt:
        explorer.steps_per_unit = _STEPS_IN_CALLS
    examiner = Examiner(explorer)
    with suppress(Cancelled), Contained(explorer.skipped, explorer.place(entry)):
        for run in islice(explorer.paths(entry), _MOST_PATHS):
            for diagnosis in examiner.diagnoses(run):
                grounds = None if diagnosis.identity in found else examiner.grounds_of(run, diagnosis)
                if grounds is not None and (finding := finding_of(diagnosis, grounds, ())) is not None:
                    found[diagnosis.identity] = finding
    return Glance([*found.values(), *syntax_hints(file)], _lines_of(entry.function))


def _entry_around(file: SourceFile, line: int) -> Entry | None:
    """The outermost loop of the line's scope, or else its function, or else its own statement of the top level."""
    owners = [entry for entry in functions_of(file.tree) if entry.function and line in _lines_of(entry.function)]
    owner = owners[-1] if owners else None
    scope = owner.function if owner and owner.function else file.tree
    around = list(_statements_around(scope.body, line))
    loops = [(statement, block) for statement, block in around if isinstance(statement, _LOOPS)]
    if loops or (not owner and around and not isinstance(around[-1][0], ast.ClassDef)):
        statement, block = loops[0] if loops else around[-1]
        return _excerpt([*_literals_before(statement, block), statement], statement, owner)
    # Constructing the object of a method that trains would take the whole budget.
    if owner and owner.function and owner.enclosing and signs.of(file).trains(facts_of(owner.function)):
        return _excerpt(owner.function.body, owner.function, owner)
    return owner


def _excerpt(body: list[ast.stmt], place: ast.stmt, owner: Entry | None) -> Entry:
    no_arguments = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
    function = ast.FunctionDef(name="<excerpt>", args=no_arguments, body=body, decorator_list=[])
    enclosing = (*owner.enclosing, owner.function) if owner and owner.function else ()
    return Entry(ast.copy_location(function, place), enclosing, is_excerpt=True)


def _statements_around(block: list[ast.stmt], line: int) -> Iterator[tuple[ast.stmt, list[ast.stmt]]]:
    """From the outside in, each with the block that it is in."""
    for statement in block:
        if line in _lines_of(statement):
            yield statement, block
            if not isinstance(statement, syntax.DEFINITIONS):
                for inner in syntax.blocks(statement):
                    yield from _statements_around(inner, line)


def _literals_before(statement: ast.stmt, block: list[ast.stmt]) -> list[ast.stmt]:
    """Such as `total = 0` and `losses = []`, if nothing else mentions the variable on the way to the statement."""
    wanted, found = set(facts_of(statement).names), []
    for earlier in reversed(block[: block.index(statement)]):
        if not wanted or not isinstance(earlier, ast.Assign | ast.Expr):
            break
        names = facts_of(earlier).names
        if isinstance(earlier, ast.Assign) and not facts_of(earlier.value).names and not wanted.isdisjoint(names):
            found.append(earlier)
        wanted -= names
    return [*reversed(found)]


def _lines_of(statement: ast.stmt) -> range:
    return range(syntax.first_line(statement), (statement.end_lineno or statement.lineno) + 1)
