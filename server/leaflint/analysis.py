"""The one entry point: documents in; findings, fixes and facts about tensors out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from leaflint import comments
from leaflint.cache.memory import Memory
from leaflint.explore import engine
from leaflint.explore.excerpts import Excerpt, check_excerpt
from leaflint.explore.reuse import QuietEntries
from leaflint.explore.sites import TrainingSite
from leaflint.project.footprint import Footprint
from leaflint.project.ignores import IgnoreComments
from leaflint.project.project import Project
from leaflint.rules.finding import Finding, Fix, Severity
from leaflint.source.file import SourceFile
from leaflint.source.span import Edit, Span
from leaflint.verifier import FixVerifier as FixVerifier
from leaflint.verifier.sightings import Sighting, Sightings, TrainingRuns

if TYPE_CHECKING:
    from leaflint.ide.facts import Facts

Cancelled = Callable[[], bool] | None
_MOST_SCRIPTS_ASKED = 12


@dataclass(frozen=True, slots=True)
class Report:
    findings: list[Finding]
    """Shown by this file's entry points, sorted. A main span may lie in another file. Fixes are not yet verified."""
    skipped: list[str]
    """What ran out of budget."""
    files: set[Path]
    """The files that the findings depend on."""
    coverage: list[TrainingSite] = field(default_factory=list)
    """If asked for: each training site of this file, and those of other files that its runs went into."""


class Analysis:
    def __init__(self, project: Project, *, remembers: bool = True, sightings: Sightings | None = None) -> None:
        """Keep one for as long as the project: it remembers what an edit has not touched, unless told not to.

        While no file changes, analyses may share `sightings`, which makes it cheaper to verify fixes.
        """
        self.project = project
        self._remembers = remembers
        self._sightings = sightings
        self._quiet = QuietEntries()
        self._steps: dict[Path, int] = {}
        self._reports: dict[bool, Memory[Report]] = {fixes: Memory(project) for fixes in (False, True)}

    def check(self, path: Path, *, cancelled: Cancelled = None, fixes: bool = True, coverage: bool = False) -> Report:
        """Checks one file, obeying settings and ignore comments. `fixes=False` makes no fix. Raises `SourceError`."""
        file = self.project.load(path)
        found = self._recall(file, fixes) or self._examine(file, cancelled, fixes, coverage)
        files = set(found.files)
        hints = [*comments.miswritten(file), *self._unused_ignores(file, found, files, cancelled, fixes)]
        findings = self.as_configured([*found.findings, *hints], file.path)
        findings.sort(key=lambda finding: (finding.span, finding.code))
        return Report(findings, list(found.skipped), files, list(found.coverage) if coverage else [])

    def check_excerpt(self, path: Path, line: int, cancelled: Callable[[], bool]) -> Excerpt:
        """What the loop or function around a line shows by itself. The whole file may show more, or less."""
        seen = check_excerpt(self.project.load(path), line, self.project, cancelled)
        return replace(seen, findings=self.as_configured(seen.findings, path))

    def cost(self, path: Path) -> int:
        """The statements that were run when a file was last examined."""
        return self._steps.get(path, 0)

    def verified_fixes(self, finding: Finding, entry: Path, *, cancelled: Cancelled = None) -> tuple[Fix, ...]:
        """The fixes that end the finding and do no harm. `entry` is the file that showed it."""
        return self.verifier(entry, cancelled=cancelled).verified_fixes(finding)

    def verifier(self, entry: Path, *, cancelled: Cancelled = None) -> FixVerifier:
        """For the fixes of several findings at less cost. It is of use until a file changes."""
        sightings = self._sightings or Sightings()
        return FixVerifier(self.project, self.project.load(entry).path, cancelled, self._quiet, sightings)

    def facts(self, path: Path, line: int | None = None) -> Facts:
        """The facts of a whole file, or at less cost those of one line."""
        from leaflint.ide.collect import FileFacts, collect_facts

        file = self.project.load(path)
        return collect_facts(file, self.project) if line is None else FileFacts(file, self.project).on_line(line)

    def ignore_edit(self, finding: Finding) -> Edit:
        """Adds the comment that silences a finding, or adds its code to the comment that is there."""
        (edit,) = IgnoreComments(self.project.load(finding.span.path)).edits([(finding.code, finding.span)])
        return edit

    def may_edit(self, path: Path, entry: Path) -> bool:
        """A file that `exclude` or git passes over is changed only for one like it, which the user must have named."""
        left_out = self.project.is_left_out
        return path == entry or not (left_out(path) or left_out(path.resolve())) or left_out(entry)

    def _unused_ignores(
        self, file: SourceFile, own: Report, files: set[Path], cancelled: Cancelled, fixes: bool
    ) -> list[Finding]:
        """A fault may show only when a script runs the file. Adds the files that this reads to `files`."""
        is_whole = not own.skipped and not file.skipped

        def findings() -> Iterator[Finding]:
            nonlocal is_whole
            yield from own.findings
            scripts = self.project.importers_of(file.path) if is_whole else []
            is_whole = is_whole and len(scripts) <= _MOST_SCRIPTS_ASKED
            for script in scripts if is_whole else ():
                other = self.project.load(script)
                report = self._recall(other, fixes=False) or self._examine(other, cancelled, False, False)
                files.update(report.files)
                is_whole = is_whole and not report.skipped
                yield from report.findings

        hints = comments.unused(file, findings(), fixes=fixes)
        return hints if is_whole else []

    def _recall(self, file: SourceFile, fixes: bool) -> Report | None:
        # A comment may decide whether a fix can be made.
        return self._reports[fixes].recall(file.path, may_move=lambda kept: not (fixes and kept.findings))

    def _examine(self, file: SourceFile, cancelled: Cancelled, fixes: bool, coverage: bool) -> Report:
        """Before settings and ignore comments are applied."""
        if not self._remembers:
            runs = TrainingRuns() if self._sightings and fixes else None
            found = engine.examine(file, self.project, cancelled=cancelled, fixes=fixes, witness=runs)
            if self._sightings and runs and any(finding.fixes for finding in found.findings):
                sighting = Sighting(found.findings, runs.conduct(), self.project.footprint or Footprint())
                self._sightings.keep(file.path, (), sighting)
            return Report(found.findings, found.skipped, found.files, found.coverage.sites(file) if coverage else [])
        footprint = Footprint()
        project = self.project.recording_in(footprint)
        found = engine.examine(project.load(file.path), project, cancelled=cancelled, quiet=self._quiet, fixes=fixes)
        report = Report(found.findings, found.skipped, found.files, found.coverage.sites(file))
        self._steps[file.path] = found.steps
        self._reports[fixes].keep(file.path, report, footprint)
        return report

    def as_configured(self, findings: Iterable[Finding], entry: Path) -> list[Finding]:
        ignores: dict[Path, IgnoreComments] = {}
        kept: dict[tuple[str, Span, str], Finding] = {}
        for finding in findings:
            path = finding.span.path
            if path not in ignores:
                ignores[path] = IgnoreComments(self.project.load(path))
            if path != entry and self.project.excludes(path):
                continue
            severity = self.project.severity_of(finding.code, path, finding.severity.value)
            if severity and not ignores[path].silences(finding.code, finding.span):
                fixes = tuple(fix for fix in finding.fixes if all(self.may_edit(e.span.path, entry) for e in fix.edits))
                key = finding.code, finding.span, finding.message
                kept.setdefault(key, replace(finding, severity=Severity(severity), fixes=fixes))
        return list(kept.values())


def check_text(text: str) -> list[Finding]:
    """The findings of one program that is in no file and imports none of the user's."""
    project = Project(Path("/leaflint-in-memory"), cache=False)
    path = project.root / "program.py"
    project.set_overlay(path, text)
    return Analysis(project).check(path).findings
