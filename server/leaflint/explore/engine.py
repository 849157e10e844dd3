"""Runs the rules over the paths of a file, and turns what holds up into findings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from pathlib import Path

from leaflint.explore.certainty import Examiner
from leaflint.explore.coverage import Coverage
from leaflint.explore.reuse import QuietEntries
from leaflint.explore.runs import Explorer, Run, Witness
from leaflint.explore.stack_room import with_stack_room
from leaflint.explore.torch_code import may_use_torch
from leaflint.index.functions import TOP_LEVEL, Entry
from leaflint.interpreter.state.faults import Contained
from leaflint.interpreter.state.grounds import Ground, Presumption, weakest
from leaflint.project.codes import SYNTAX_SKIPPED
from leaflint.project.project import Project
from leaflint.rules import policy, registry
from leaflint.rules.diagnosis import Diagnosis, whole
from leaflint.rules.finding import Finding, Fix, Severity
from leaflint.rules.order.flow import judging
from leaflint.rules.policy import Cost
from leaflint.source.file import SourceFile
from leaflint.source.span import Label, Span

_MOST_ATTEMPTS = 2
_IS_REACHED = Presumption(Ground.OPTION, "if this code is reached")
"""For a loop that is run by itself, since no run got to it."""

FindingStart = tuple[str, Path, int, int]
"""A finding's code, file, line and column."""


@dataclass(frozen=True, slots=True)
class Examination:
    findings: list[Finding]
    skipped: list[str]
    files: set[Path]
    coverage: Coverage
    steps: int
    """The statements that were run."""


@with_stack_room
def examine(
    file: SourceFile,
    project: Project,
    *,
    cancelled: Callable[[], bool] | None = None,
    quiet: QuietEntries | None = None,
    fixes: bool = True,
    witness: Witness | None = None,
    granted: Set[FindingStart] = frozenset(),
) -> Examination:
    """`quiet` has the entry points that showed nothing in an earlier version. Those that no edit touched are not run.

    A diagnosis that is among `granted` becomes a finding without the runs that would confirm it.
    """
    explorer = Explorer(file, project, cancelled)
    explorer.witness = witness
    examiner = Examiner(explorer)
    known = quiet and quiet.of(explorer)
    findings: dict[object, Finding] = {}

    def judge(entry: Entry) -> list[Run] | None:
        """Gives the runs if they showed nothing."""
        runs, notes_before = [], len(explorer.skipped)
        attempts: Counter[object] = Counter()
        for run in explorer.paths(entry):
            runs.append(run)
            for diagnosis in examiner.diagnoses(run):
                key = diagnosis.identity
                attempts[key] += 1
                if key in findings or attempts[key] > _MOST_ATTEMPTS:
                    continue
                with Contained(explorer.skipped, explorer.place(entry)) as guard:
                    is_granted = granted and start_of(diagnosis.code, whole(diagnosis.site).span) in granted
                    if (grounds := [] if is_granted else examiner.grounds_of(run, diagnosis)) is not None:
                        diagnosis.events = run.trace.events
                        grounds += [_IS_REACHED] if entry.is_excerpt and diagnosis.cost is Cost.RAISES else []
                        repairs = (
                            registry.fixes_for(diagnosis, guard)
                            if fixes and weakest(grounds) is not Ground.GUESSED
                            else ()
                        )
                        if (finding := finding_of(diagnosis, grounds, repairs)) is not None:
                            findings[key] = finding
        return None if attempts or len(explorer.skipped) > notes_before else runs

    for entry in explorer.entries():
        if not known or entry.function is None:
            judge(entry)
        elif not known.replay(entry):
            with known.watching(entry) as remember:
                if runs := judge(entry):
                    remember(runs)
    with Contained(explorer.skipped, explorer.place(TOP_LEVEL)) as guard:
        add_flow_findings(explorer, findings, guard if fixes else None)
    if findings and not may_use_torch(file, project):
        findings.clear()
    files, coverage = {file.path, *explorer.files}, explorer.progress.coverage
    return Examination(
        [*findings.values(), *syntax_hints(file)], list(explorer.skipped), files, coverage, explorer.steps
    )


def add_flow_findings(explorer: Explorer, findings: dict[object, Finding], fixing: Contained | None) -> None:
    """The faults of order that the file's control flow shows, and that no run has warned of."""
    for diagnosis in judging.diagnoses(explorer.file, explorer.chapters):
        places, own = {site.span for site in diagnosis.places}, diagnosis.site.span
        warned = (
            each for each in findings.values() if each.code == diagnosis.code and each.severity is not Severity.HINT
        )
        errors = (each for each in findings.values() if each.severity is Severity.ERROR)
        if any(diagnosis.cost is not Cost.RAISES and (each.failure or each.span) in places for each in errors):
            continue  # The program never gets past that call.
        if not any(each.span in places or own in {label.span for label in each.related} for each in warned):
            repairs = registry.fixes_for(diagnosis, fixing) if fixing else ()
            if (finding := finding_of(diagnosis, diagnosis.presumes, repairs)) is not None:
                findings[diagnosis.identity] = finding


def start_of(code: str, span: Span) -> FindingStart:
    return code, span.path, span.line, span.column


def syntax_hints(file: SourceFile) -> list[Finding]:
    return [
        Finding(SYNTAX_SKIPPED, Severity.HINT, "this does not parse, so it was not checked", span, "skipped")
        for span in file.skipped
    ]


def finding_of(diagnosis: Diagnosis, grounds: list[Presumption], fixes: Iterable[Fix]) -> Finding | None:
    ground = weakest(grounds)
    if (severity := policy.severity_of(diagnosis.cost, ground)) is None:
        return None
    span, failure = whole(diagnosis.site).span, whole(diagnosis.event.site).span
    notes = sorted(diagnosis.story, key=lambda note: note[0].time)
    related: dict[Span, str] = {}
    for site, message in notes:
        related.setdefault(whole(site).span, message)
    label = diagnosis.label
    if failure == span:
        label = label if not diagnosis.outcome else f"{label}; {diagnosis.outcome}" if label else diagnosis.outcome
    elif diagnosis.outcome:
        before = related.pop(failure, "")
        related[failure] = f"{before}; then {diagnosis.outcome}" if before else diagnosis.outcome
    related.pop(span, None)
    message = policy.with_conditions(diagnosis.message, grounds)
    labels = tuple(Label(place, text) for place, text in related.items())
    shows_at = failure if failure in related else None
    return Finding(
        diagnosis.code,
        severity,
        message,
        span,
        label,
        labels,
        tuple(fixes),
        diagnosis.advice,
        shows_at,
        ground,
        diagnosis.variant,
    )
