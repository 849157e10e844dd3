"""Entry points that are cut out of a function or a script: some statements, with all around them unknown."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Iterator, Set
from itertools import takewhile
from typing import Final

from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.index.functions import Entry, functions_of
from leaflint.source.file import SourceFile

_LOOPS: Final = (ast.For, ast.AsyncFor, ast.While)


def around_unreached_training(file: SourceFile, executed: Set[ast.stmt]) -> Iterator[Entry]:
    """For each backward that no run has got to, as when the code that sets it up raises. `executed` may grow."""
    own, tried = signs.of(file), set[int]()
    calls = {call for facts in (facts_of(file.tree), *own.functions.facts.values()) for call in own.sites(facts)}
    for line in sorted(call.lineno for call in calls):
        owner = _function_around(file, line)
        scope = owner.function if owner and owner.function else file.tree
        if line in tried or any(each in executed for each, _ in list(_statements_around(scope.body, line))[-1:]):
            continue
        entry = entry_around(file, line)
        if entry and entry.function and entry.is_excerpt and (owner or isinstance(entry.function.body[-1], _LOOPS)):
            tried.update(lines_of(entry.function))
            yield entry


def _function_around(file: SourceFile, line: int) -> Entry | None:
    return _functions_by_line(file.tree).get(line)


@syntax.per_node
def _functions_by_line(tree: ast.Module) -> dict[int, Entry]:
    """The innermost one."""
    return {line: each for each in functions_of(tree) if each.function for line in lines_of(each.function)}


def entry_around(file: SourceFile, line: int) -> Entry | None:
    """The outermost loop of the line's scope, or else its function, or else its own statement of the top level."""
    owner = _function_around(file, line)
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
    first = bisect_left(block, line, key=lambda each: each.end_lineno or each.lineno)
    for statement in takewhile(lambda each: line in lines_of(each), block[first:]):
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


def lines_of(statement: ast.stmt) -> range:
    return range(syntax.first_line(statement), (statement.end_lineno or statement.lineno) + 1)
