"""Judges only the loop or the function that an edit touched, with all around it unknown, within a small budget."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import Final

from leaflint.explore.certainty import ON_THIS_PATH, Examiner
from leaflint.explore.engine import finding_of, syntax_hints
from leaflint.explore.entry_points.excerpts import entry_around, lines_of
from leaflint.explore.runs import Explorer
from leaflint.interpreter.state.errors import Cancelled
from leaflint.interpreter.state.faults import Contained
from leaflint.project.project import Project
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.finding import Finding
from leaflint.rules.policy import Cost
from leaflint.source.file import SourceFile

_USUAL_PATHS: Final = 2
_MOST_PATHS: Final = 5
"""While none has got to the edited line."""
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
    found: dict[object, Finding | None] = {}
    entry, polls = entry_around(file, line), count()
    if entry is None or entry.function is None:
        return Excerpt(syntax_hints(file), range(line, line + 1))
    explorer = Explorer(file, project, lambda: cancelled() or next(polls) > _MOST_POLLS)
    if entry.is_excerpt:
        explorer.steps_per_unit = _STEPS_IN_CALLS
    examiner = Examiner(explorer)
    with suppress(Cancelled), Contained(explorer.skipped, explorer.place(entry)):
        has_run_line = False
        for number, run in enumerate(islice(explorer.paths(entry), _MOST_PATHS), 1):
            new = [each for each in examiner.diagnoses(run) if not found.get(each.identity)]
            # These stand if the budget ends before they have been examined. The whole check does that.
            found |= {each.identity: _unexamined(each) for each in new if _raises_on(each, file, line)}
            for diagnosis in new:
                grounds = examiner.grounds_of(run, diagnosis)
                found[diagnosis.identity] = None if grounds is None else finding_of(diagnosis, grounds, ())
            has_run_line |= any(statement.lineno == line for statement in run.machine.executed)
            if has_run_line and number >= _USUAL_PATHS:
                break
    return Excerpt([*filter(None, found.values()), *syntax_hints(file)], lines_of(entry.function))


def _raises_on(diagnosis: Diagnosis, file: SourceFile, line: int) -> bool:
    failure = diagnosis.event.site
    return diagnosis.cost is Cost.RAISES and failure.file is file and line in lines_of(failure.statement)


def _unexamined(diagnosis: Diagnosis) -> Finding | None:
    return finding_of(diagnosis, [*diagnosis.event.presumes, *diagnosis.presumes, ON_THIS_PATH], ())
