"""What checking a file came to, and what many such outcomes add up to."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from leaflint.explore.sites import TrainingSite, best_sites
from leaflint.interpreter.state.faults import record_fault
from leaflint.rules.finding import Finding, Severity


@dataclass(frozen=True, slots=True)
class Outcome:
    path: Path
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """For `--verbose`."""
    files: set[Path] = field(default_factory=set)
    lines: int = 0
    problem: str = ""
    """Why the file could not be checked."""
    sites: list[TrainingSite] = field(default_factory=list)
    unanswered: list[str] = field(default_factory=list)
    """The look-ups of types that failed or timed out, for lack of which a finding may be missing."""


def crashed(path: Path, error: Exception) -> Outcome:
    import traceback

    record_fault(error)
    notes = "".join(traceback.format_exception(error, limit=-20)).splitlines()
    return Outcome(path, notes=notes, problem=f"internal error, {error!r} (`--verbose` shows where)")


def distinct_findings(outcomes: Sequence[Outcome]) -> list[Finding]:
    """Each finding once, however many files showed it: at its gravest, and from its own file if that is as grave."""
    gravity = list(Severity)
    best: dict[object, tuple[tuple[int, bool], Finding]] = {}
    for outcome in outcomes:
        for finding in outcome.findings:
            span = finding.span
            key = (finding.code, replace(span, path=Path(os.path.realpath(span.path))))
            rank = (gravity.index(finding.severity), span.path != outcome.path)
            if key not in best or rank < best[key][0]:
                best[key] = rank, finding
    return sorted((finding for _, finding in best.values()), key=lambda finding: (finding.span, finding.code))


def distinct_sites(outcomes: Sequence[Outcome]) -> list[TrainingSite]:
    return best_sites(site for outcome in outcomes for site in outcome.sites)


def unanswered_questions(outcomes: Sequence[Outcome]) -> list[str]:
    problems = dict.fromkeys(problem for outcome in outcomes for problem in outcome.unanswered)
    return [f"{problem}; a finding that needs it may be missing" for problem in problems]
