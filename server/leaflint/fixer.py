"""Applies fixes, or ignore comments, to a copy of the project. Nothing here writes to disk."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from leaflint.analysis import Analysis, Cancelled
from leaflint.project.ignores import IgnoreComments
from leaflint.project.project import Project
from leaflint.rules.finding import Finding, Fix, Safety
from leaflint.source.edits import edits_by_path
from leaflint.source.file import SourceFile
from leaflint.source.span import Edit
from leaflint.verifier import MANY


class Fixer:
    def __init__(self, project: Project, *, unsafe: bool = False, cancelled: Cancelled = None) -> None:
        self._project = project
        self._unsafe = unsafe
        self._cancelled = cancelled
        self.changes: dict[Path, tuple[SourceFile, SourceFile]] = {}
        """Each file that was changed: as it was at first, and as it is now."""
        self.count = 0

    def may_fix(self, finding: Finding) -> bool:
        return any(self._allows(fix) for fix in finding.fixes)

    def fix(self, entry: Path) -> None:
        """Applies preferred fixes to what a file shows. It ends, since each leaves fewer findings than there were."""
        while chosen := self._choose(entry):
            self._apply(edit for fix in chosen for edit in fix.edits)
            self.count += len(chosen)

    def ignore(self, findings: Iterable[Finding]) -> None:
        by_path: dict[Path, list[Finding]] = {}
        for finding in findings:
            by_path.setdefault(finding.span.path, []).append(finding)
            self.count += 1
        for path, own in by_path.items():
            self._apply(IgnoreComments(self._project.load(path)).edits((each.code, each.span) for each in own))

    def _choose(self, entry: Path) -> list[Fix]:
        analysis = Analysis(self._project)
        candidates = list(filter(self.may_fix, analysis.check(entry, cancelled=self._cancelled).findings))
        verifier = analysis.verifier(entry, cancelled=self._cancelled)
        # Where time allows, fixes go in one at a time, since one often ends several findings.
        if len(candidates) > MANY:
            preferred = zip(candidates, verifier.preferred_fixes_of(candidates), strict=True)
            return verifier.holding_together((finding, fix) for finding, fix in preferred if fix and self._allows(fix))
        for finding in candidates:
            fix = verifier.preferred_fix(finding)
            if fix and self._allows(fix):
                return [fix]
        return []

    def _allows(self, fix: Fix) -> bool:
        return fix.automatic and (self._unsafe or fix.safety is Safety.SAFE)

    def _apply(self, edits: Iterable[Edit]) -> None:
        for path, own in edits_by_path(edits).items():
            original, current = self.changes.get(path) or (self._project.load(path),) * 2
            edited = current.edited(own)
            self.changes[path] = original, edited
            self._project = self._project.with_files([edited])
