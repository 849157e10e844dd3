"""Analyses a copy of the project with edits in it, and says what speaks against them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass
from pathlib import Path

from leaflint.explore import engine
from leaflint.explore.reuse import QuietEntries
from leaflint.project.codes import SYNTAX_SKIPPED
from leaflint.project.project import Project
from leaflint.rules.finding import Finding, Fix, Safety, Severity
from leaflint.source.edits import EditConflict, edits_by_path
from leaflint.source.span import Edit
from leaflint.verifier import conduct
from leaflint.verifier.lines import Line, Shift, edits_between, lines_of
from leaflint.verifier.sightings import Sighting, Sightings, sight

# Each takes up to two analyses.
_MOST_FOLLOW_UPS = 6
_CUTS = frozenset({"no-graph", "silent-cut", "unused-input", "constant-term"})
_AND_MORE = ", and mend the like faults behind it"


@dataclass(frozen=True, slots=True)
class Objection:
    lines: frozenset[Line]
    """Those that it concerns, in the text before the edits. Empty if that is not known."""
    waived_by: Callable[[Fix], bool] = lambda fix: False
    """Whether a fix means to do this."""
    code: str = ""
    """Set if it is a finding."""


class Trials:
    """Silenced findings count too: hiding a rule makes no fix sound."""

    def __init__(
        self,
        project: Project,
        entry: Path,
        cancelled: Callable[[], bool] | None,
        quiet: QuietEntries,
        sightings: Sightings,
    ) -> None:
        self._project = project
        self._entry = entry
        self._cancelled = cancelled
        self._quiet = quiet
        self._sightings = sightings

    def objections(self, repaired: Iterable[Finding], edits: Iterable[Edit]) -> Iterator[Objection]:
        """Those from the entry file, then from each file that the edits change."""
        edits = tuple(edits)
        by_path = edits_by_path(edits)
        try:
            trial = self._project.with_files(self._project.load(path).edited(own) for path, own in by_path.items())
        except EditConflict:
            yield Objection(frozenset())
            return
        gone, shift = {(finding.code, finding.span) for finding in repaired}, Shift(by_path)
        for path in dict.fromkeys([self._entry, *by_path]):
            before = self._before(path)
            remaining = [old for old in before.findings if (old.code, old.span) not in gone]
            # That a finding stays is no objection, so it need not be confirmed again.
            staying = _spots(remaining, shift) - _spots((e for e in before.findings if e not in remaining), shift)
            after = self._sightings.recall(path, edits, self._project)
            if after is None or not after.granted <= staying:
                after = self._sightings.keep(path, edits, sight(path, trial, self._cancelled, self._quiet, staying))
            for new in _unaccounted_for(remaining, after.findings, shift):
                # A hint is a guess, and often about code that only now has a graph.
                if new.severity is not Severity.HINT or new.code in {SYNTAX_SKIPPED, *(code for code, _ in gone)}:
                    yield Objection(shift.back(lines_of(new)), code=new.code)
            if after.conduct.misused and not before.conduct.watches_values:
                before = self._sight_as_it_is(path)
            for lines, waived_by in conduct.harms(before.conduct, after.conduct, shift):
                yield Objection(lines, waived_by)

    def completed(self, finding: Finding, fix: Fix) -> Fix | None:
        """A backward shows only its first fault. This adds the fixes for those of the same kind that lie behind it."""
        kin = _CUTS if finding.code in _CUTS else {finding.code}
        pending = [fix]
        for _ in range(_MOST_FOLLOW_UPS):
            if not pending:
                break
            fix = pending.pop(0)
            objections = [each for each in self.objections([finding], fix.edits) if not each.waived_by(fix)]
            if not objections:
                return fix
            if any(each.code in kin for each in objections) and all(each.code in {"", *kin} for each in objections):
                pending[:0] = self._continued(finding, fix, kin)
        return None

    def _continued(self, finding: Finding, fix: Fix, kin: Set[str]) -> list[Fix]:
        """A fix, joined with each of those for the first finding that it leaves."""
        by_path = edits_by_path(fix.edits)
        trial = self._project.with_files(self._project.load(path).edited(own) for path, own in by_path.items())
        after = engine.examine(trial.load(self._entry), trial, cancelled=self._cancelled, quiet=self._quiet).findings
        others = [
            old for old in self._before(self._entry).findings if (old.code, old.span) != (finding.code, finding.span)
        ]
        left = next((new for new in _unaccounted_for(others, after, Shift(by_path)) if new.code in kin), None)
        if left is None or _story(left, trial) == _story(finding, self._project):
            return []
        return [self._joined(fix, trial, more) for more in left.fixes if more.automatic]

    def _joined(self, first: Fix, trial: Project, second: Fix) -> Fix:
        later = edits_by_path(second.edits)
        paths = dict.fromkeys(edit.span.path for edit in (*first.edits, *second.edits))
        versions = ((self._project.load(path), trial.load(path).edited(later.get(path, ()))) for path in paths)
        return Fix(
            first.title.removesuffix(_AND_MORE) + _AND_MORE,
            second.safety if first.safety is Safety.SAFE else first.safety,
            tuple(edit for old, new in versions for edit in edits_between(old, new)),
            stops_a_gradient=first.stops_a_gradient or second.stops_a_gradient,
        )

    def _before(self, path: Path) -> Sighting:
        return self._sightings.recall(path, (), self._project) or self._sight_as_it_is(path)

    def _sight_as_it_is(self, path: Path) -> Sighting:
        return self._sightings.keep(path, (), sight(path, self._project, self._cancelled))


def _spots(findings: Iterable[Finding], shift: Shift) -> frozenset[engine.FindingStart]:
    """Where they start after the edits, if their lines are as they were."""
    lines = ((finding, shift.line_of(finding.span)) for finding in findings)
    return frozenset((each.code, each.span.path, line, each.span.column) for each, line in lines if line is not None)


def _story(finding: Finding, project: Project) -> list[str]:
    spans = (finding.span, *(label.span for label in finding.related))
    return [project.load(span.path).text_at(span) for span in spans]


def _unaccounted_for(before: list[Finding], after: list[Finding], shift: Shift) -> Iterator[Finding]:
    """The findings after the edits that are not one from before them, on the line where they have moved it."""
    places = {(old.code, old.span) for old in before}
    in_place = Counter((code, span.path, shift.line_of(span)) for code, span in places)
    for (code, span), new in {(new.code, new.span): new for new in after}.items():
        # A finding in text that was rewritten may now be on any line.
        key = (code, span.path, span.line if in_place[code, span.path, span.line] else None)
        if in_place[key]:
            in_place[key] -= 1
        else:
            yield new
