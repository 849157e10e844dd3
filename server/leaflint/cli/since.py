"""`check --since`: tells the findings that a git revision does not have."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from leaflint.cli.fingerprints import Fingerprint
from leaflint.cli.formats.places import Places
from leaflint.cli.outcome import Outcome, distinct_findings
from leaflint.cli.revision import Revision
from leaflint.cli.runner import Job, check_files
from leaflint.project.discovery import SUFFIXES
from leaflint.project.project import Project
from leaflint.rules.finding import Finding, Severity
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile
from leaflint.source.storage import source_from_bytes

_READ_BY_THE_ANALYSIS = (*SUFFIXES, ".yaml", ".yml")
# From the surest match to the loosest. Each old finding accounts for one new one.
_LIKENESSES: tuple[Callable[[Fingerprint], Hashable], ...] = (
    lambda each: each,
    lambda each: (each.path, each.scope, each.statement),
    lambda each: each.neighbours,  # Its function was renamed, or moved to another file.
    lambda each: each.statement,
    lambda each: (each.path, each.scope, each.shape),  # A variable was renamed.
)


def new_findings(outcomes: list[Outcome], revision: Revision, job: Job, project: Project) -> list[Finding]:
    findings = distinct_findings(outcomes)
    if not findings:
        return []
    earlier = _project_at(revision, job, outcomes)
    new, old = (
        _fingerprinted(findings, project),
        _fingerprinted(_findings_at(revision, job, earlier, outcomes), earlier),
    )
    for likeness in _LIKENESSES:
        # A hint that has become a warning is news.
        old_keys, new_keys = (
            {
                finding: (finding.code, finding.severity is Severity.HINT, likeness(mark))
                for finding, mark in side.items()
            }
            for side in (old, new)
        )
        shared = Counter(old_keys.values()) & Counter(new_keys.values())
        for side, keys in ((old, old_keys), (new, new_keys)):
            left = shared.copy()
            for finding, key in keys.items():
                if left[key]:
                    left[key] -= 1
                    del side[finding]
    return list(new)


def _project_at(revision: Revision, job: Job, outcomes: list[Outcome]) -> Project:
    """With today's settings. A file that the revision lacks is empty."""
    project = job.project()
    for path in filter(revision.lacks, _files_read(outcomes)):
        project.set_file(SourceFile(path, ""))
    for path in revision.changed:
        if path.suffix.lower() in _READ_BY_THE_ANALYSIS and not path.is_symlink():
            project.set_file(SourceFile(path, ""))
            with suppress(SourceError):  # What could not be checked had no findings.
                project.set_file(source_from_bytes(path, revision.read(path)))
    return project


def _findings_at(revision: Revision, job: Job, earlier: Project, outcomes: list[Outcome]) -> list[Finding]:
    """Only what has read a file that differs is checked again. A file that is gone may have been read by any."""
    gone = [path for path in revision.changed if path.suffix.lower() in SUFFIXES and not path.exists()]
    same = [each for each in outcomes if not gone and earlier.overlays.keys().isdisjoint(_files_read([each]))]
    others = {each.path for each in outcomes} - {each.path for each in same}
    paths = [path for path in (*sorted(others), *gone) if not revision.lacks(path)]
    # Other processes would read the files on disk.
    return distinct_findings([*same, *check_files(paths, replace(job, fixes="none"), earlier, processes=1)])


def _files_read(outcomes: Iterable[Outcome]) -> set[Path]:
    return {path for outcome in outcomes for path in (outcome.path, *outcome.files)}


def _fingerprinted(findings: list[Finding], project: Project) -> dict[Finding, Fingerprint]:
    return dict(zip(findings, map(Places(project).fingerprint, findings), strict=True))
