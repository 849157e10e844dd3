"""Runs a file on the model of autograd, as far as a question needs, and gathers what is true of its tensors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Final, TypeVar

from leaflint.explore.runs import Explorer
from leaflint.ide.bearing import Bearing
from leaflint.ide.digest import Digest, digest_of, facts_from
from leaflint.ide.facts import BackwardFact, Fact, Facts, IsCancelled, TensorFact
from leaflint.ide.recording import Origin
from leaflint.ide.wording import CALLERS_LEFT_OUT, as_called_by
from leaflint.index.functions import Entry
from leaflint.index.syntax import FunctionNode, first_line
from leaflint.interpreter.state.errors import Cancelled
from leaflint.project.project import Project
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile

F = TypeVar("F", TensorFact, BackwardFact)

# Statements that may be run for one top-level statement, in other files' entry points and again in its own file's.
_MOST_STEPS: Final = 12_000
# And for a whole file, when nobody has asked yet.
_MOST_STEPS_AHEAD: Final = 5_000


def collect_facts(file: SourceFile, project: Project, callers: Sequence[Path] = ()) -> Facts:
    """The facts of a whole file."""
    parts = list(FileFacts(file, project, callers).by_block(_all_lines(file)))
    tensors = tuple(fact for part in parts for fact in part.tensors)
    return Facts(tensors, tuple(fact for part in parts for fact in part.backwards))


class FileFacts:
    """A function is known by the calls that `callers` make of it, or else by those in its own file.

    One that is never called has unknown arguments. Of use until a file changes. Questions share their runs, and one
    that is cancelled keeps the entry points that it finished.
    """

    def __init__(self, file: SourceFile, project: Project, callers: Sequence[Path] = ()) -> None:
        self._file = file
        self._project = project
        self._callers = callers
        self._bearing = Bearing(file)
        self._digests: dict[tuple[Path, Entry], Digest] = {}

    def on_line(self, line: int, cancelled: IsCancelled = None) -> Facts:
        """The facts of the code that lies on a line, wholly or in part."""
        return next(self.by_block(range(line, line + 1), cancelled), Facts())

    def by_block(self, lines: range, cancelled: IsCancelled = None) -> Iterator[Facts]:
        """The facts of some lines, for one top-level statement at a time."""
        for block in self._bearing.blocks():
            if wanted := range(max(block.start, lines.start), min(block.stop, lines.stop)):
                yield self._gather(wanted, self._bearing.entries(block), cancelled)

    def prepare(self, cancelled: IsCancelled) -> None:
        """Does the first runs of later questions."""
        for block in self._bearing.blocks():
            if cancelled is not None and cancelled():
                raise Cancelled
            entries = self._bearing.entries(block)
            callers = self._of_callers(cancelled) if _around(entries, block) else ()
            for _ in chain(callers, self._of_own(entries, block, cancelled)):
                if sum(digest.steps for digest in self._digests.values()) > _MOST_STEPS_AHEAD:
                    return

    def _gather(self, lines: range, entries: list[Entry], cancelled: IsCancelled) -> Facts:
        called = Facts()
        if _around(entries, lines):
            digests = [digest for digest in self._of_callers(cancelled) if digest.has_seen(lines)]
            caveat = as_called_by(digest.origin.script.path for digest in digests)
            called = _with_caveat(facts_from(digests, self._file, lines), caveat)
        if len(lines) == 1 and called != Facts() and all(map(_is_telling, called.tensors)):
            return called
        own = list(self._of_own(entries, lines, cancelled))
        facts = facts_from(filter(None, own), self._file, lines)
        if None in own:
            facts = _with_caveat(Facts(_unhinted(facts.tensors), facts.backwards), CALLERS_LEFT_OUT)
        return Facts(_best(called.tensors, facts.tensors), _best(called.backwards, facts.backwards))

    def _of_callers(self, cancelled: IsCancelled) -> Iterator[Digest]:
        steps = 0
        for path in self._callers:
            try:
                explorer = Explorer(self._project.load(path), self._project)
            except SourceError:
                continue
            for entry in explorer.entries():
                yield (digest := self._digest(explorer.file, entry, cancelled))
                explorer.progress.count_as_covered(digest.reached)
                steps += digest.steps
                if steps > _MOST_STEPS:
                    return

    def _of_own(self, entries: list[Entry], lines: range, cancelled: IsCancelled) -> Iterator[Digest | None]:
        """None for one that is left out. Past the budget, only the functions on the lines themselves are run."""
        reached: set[FunctionNode] = set()
        essential, steps = _around(entries, lines), 0
        for entry in entries:
            if entry.function in reached:
                continue
            if steps > _MOST_STEPS and entry not in essential:
                yield None
                continue
            yield (digest := self._digest(self._file, entry, cancelled))
            reached |= digest.reached
            steps += digest.steps

    def _digest(self, script: SourceFile, entry: Entry, cancelled: IsCancelled) -> Digest:
        if (script.path, entry) not in self._digests:
            self._digests[script.path, entry] = digest_of(Origin(self._project, script, entry, self._file), cancelled)
        return self._digests[script.path, entry]


def _all_lines(file: SourceFile) -> range:
    return range(1, len(file.lines) + 1)


def _around(entries: list[Entry], lines: range) -> list[Entry]:
    """The functions that have some of the lines."""
    return [
        entry
        for entry in entries
        if entry.function
        and first_line(entry.function) < lines.stop
        and lines.start <= (entry.function.end_lineno or 0)
    ]


def _is_telling(fact: Fact) -> bool:
    return isinstance(fact, BackwardFact) or fact.requires_grad is not None or fact.in_training is not None


def _best(called: Iterable[F], own: Iterable[F]) -> tuple[F, ...]:
    by_span = {fact.span: fact for fact in own}
    for fact in called:
        if _is_telling(fact) or not _is_telling(by_span.get(fact.span, fact)):
            by_span[fact.span] = fact
    return tuple(sorted(by_span.values(), key=lambda fact: fact.span))


def _unhinted(facts: Iterable[TensorFact]) -> tuple[TensorFact, ...]:
    return tuple(replace(fact, hint=None) for fact in facts)


def _with_caveat(facts: Facts, caveat: str) -> Facts:
    return Facts(
        tuple(replace(fact, caveats=(*fact.caveats, caveat)) for fact in facts.tensors),
        tuple(replace(fact, caveats=(*fact.caveats, caveat)) for fact in facts.backwards),
    )
