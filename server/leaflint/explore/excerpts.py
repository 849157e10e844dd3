"""Judges only the loop or the function that an edit touched, with all around it unknown, within a small budget."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import Final

from leaflint.explore.certainty import Examiner
from leaflint.explore.engine import finding_of, syntax_hints
from leaflint.explore.entry_points.excerpts import entry_around, lines_of
from leaflint.explore.runs import Explorer
from leaflint.interpreter.state.errors import Cancelled
from leaflint.interpreter.state.faults import Contained
from leaflint.project.project import Project
from leaflint.rules.finding import Finding
from leaflint.source.file import SourceFile

_MOST_PATHS: Final = 2
_STEPS_IN_CALLS: Final = 40
"""What one statement may spend in the functions that it calls, so that the run gets to the end of the loop."""
_MOST_POLLS: Final = 20
"""A run asks whether it is cancelled when it starts, and then every 64 statements."""


@dataclass(frozen=True, slots=True)
class Excerpt:
    findings: list[Finding]
    lines: range
    """Those that were judged."""


def check_excerpt(file: SourceFile, line: int, project: Project, cancelled: Callable[[], bool]) -> Excerpt:
    found: dict[object, Finding] = {}
    entry, polls = entry_around(file, line), count()
    if entry is None or entry.function is None:
        return Excerpt(syntax_hints(file), range(line, line + 1))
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
    return Excerpt([*found.values(), *syntax_hints(file)], lines_of(entry.function))
