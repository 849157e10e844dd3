"""The code in a project that seems to call a function, going by names alone."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from itertools import islice
from typing import Final

from leaflint.explore.entry_points import purposes
from leaflint.explore.entry_points.outlining import outline_of
from leaflint.explore.entry_points.purposes import Purpose
from leaflint.explore.entry_points.unseen_caller import is_test_file
from leaflint.explore.runs import Explorer
from leaflint.index import signs, syntax
from leaflint.index.facts import Facts, facts_of
from leaflint.index.functions import TOP_LEVEL, Entry
from leaflint.index.signs import Signs
from leaflint.model.unknown.unknown_modules import outermost_models
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile

_MOST_CALLERS_UP: Final = 2
_MOST_FILES: Final = 8


def callers_of(explorer: Explorer, entry: Entry) -> Iterator[Facts]:
    """Directly or through others, in the function's own file and in those that import it."""
    names = {entry.called_as}
    for file in (each for each in _files(explorer) if each.may_mention(*names)):
        functions = signs.of(file).functions
        direct = (
            each for each, facts in functions.facts.items() if each is not entry and any(map(facts.mentions, names))
        )
        found = functions.leading_to(direct) - {entry}
        names |= {each.called_as for each in found}
        yield from (functions.facts[each] for each in found)
        if any(map(facts_of(file.tree).mentions, names)):
            yield facts_of(file.tree)


def may_be_given_a_graph(explorer: Explorer, entry: Entry, below: Sequence[Set[Entry]] = ()) -> bool:
    """Yes for a library's function, which only tests use, and for one that is passed a graph.

    `below` holds the functions that the search has already come up through, one set for each level of calls.
    """
    name = entry.owner.name if entry.owner and entry.called_as == "__call__" else entry.called_as
    others = (file for file in _files(explorer) if file is explorer.file or not is_test_file(file.path))
    files = [signs.of(file) for file in islice((each for each in others if each.may_mention(name)), _MOST_FILES)]
    users = [
        (file, other)
        for file in files
        for other, facts in (*file.functions.facts.items(), (TOP_LEVEL, facts_of(file.tree)))
        if other is not entry and facts.mentions(name) and not any(other in level for level in below)
    ]
    if not users:
        return not _is_left_over(explorer, entry, name)
    below = [*below, {entry, *(other for _, other in users if other.function)}]
    if name != entry.called_as:  # An object is called under the name of the attribute that keeps it.
        kept = ((file, attribute) for file, _ in users for attribute in file.functions.attributes_given(name))
        return any(_passes_a_graph(explorer, file, e, each, below) for file, each in kept for e in file.functions.facts)
    return any(_passes_a_graph(explorer, file, other, name, below) for file, other in users)


def _is_left_over(explorer: Explorer, entry: Entry, name: str) -> bool:
    """A function that nothing tests or exports, in a module that the project itself uses, is no library's offer."""
    others = [file for file in _files(explorer) if file is not explorer.file]
    if entry.enclosing or any(file.may_mention(name) for file in others):
        return False
    is_exported = "__all__" in facts_of(explorer.file.tree).names or any(f.path.stem == "__init__" for f in others)
    return not is_exported and not all(is_test_file(file.path) for file in others)


def _passes_a_graph(explorer: Explorer, file: Signs, caller: Entry, name: str, below: Sequence[Set[Entry]]) -> bool:
    """A script or a function that trains does not count, since its own run shows what it really passes."""
    if caller.function is None or name not in facts_of(caller.function).calls or file.may_train(caller.function):
        return False
    outline = outline_of(file, caller.function)
    if name not in outline.passes_graphs_to or not outline.returned:
        return False
    if purposes.purpose_of(file, caller) in (Purpose.FORWARD, Purpose.LOSS):
        return True
    is_called_by_python = caller.called_as != caller.function.name or caller.called_as.startswith("__get")
    return not is_called_by_python and len(below) <= _MOST_CALLERS_UP and may_be_given_a_graph(explorer, caller, below)


def is_given_data(explorer: Explorer, entry: Entry) -> bool:
    """Whether it is a method of a whole network: one that is built of the project's modules, and is part of none."""
    owner, own = entry.enclosing[-1] if entry.enclosing else None, signs.of(explorer.file)
    if owner is None or owner not in outermost_models(explorer.file.tree):
        return False
    defined = {each.name for each in explorer.file.tree.body if isinstance(each, ast.ClassDef)}
    builds_own_parts = not defined.isdisjoint(facts_of(owner).calls) or any(
        not own.imported(call.func).startswith("torch.") for call in facts_of(owner).constructions()
    )
    if not builds_own_parts:
        return False
    classes = (
        each
        for file in _files(explorer)
        if file.may_mention(owner.name)
        for each in file.tree.body
        if isinstance(each, ast.ClassDef)
    )
    return not any(
        each is not owner and "forward" in syntax.binders(each) and owner.name in facts_of(each).calls
        for each in classes
    )


def _files(explorer: Explorer) -> Iterator[SourceFile]:
    yield explorer.file
    for path in explorer.project.importers_of(explorer.file.path, scripts_only=False):
        explorer.files.add(path)
        with suppress(SourceError):
            yield explorer.project.load(path)
