"""Verifies the fixes of many findings in a few analyses, by trying together those that share no line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from leaflint.explore.reuse import QuietEntries
from leaflint.project.codes import UNUSED_IGNORE
from leaflint.project.project import Project
from leaflint.rules.finding import Finding, Fix, Severity
from leaflint.source.span import Edit
from leaflint.verifier.lines import Line, lines_in, lines_of
from leaflint.verifier.sightings import Sightings
from leaflint.verifier.trial import Trials

# So few are tried one by one unless they are unrelated: in a batch, one fix may end another's finding.
_FEW = 4
# With more findings than this, nothing is done that takes analyses for each.
MANY = 10


@dataclass(eq=False, slots=True)
class _Claim:
    """That a fix repairs a finding."""

    finding: Finding
    fix: Fix
    edited: frozenset[Line]
    lines: frozenset[Line]
    """Those of the edits and of the story."""

    @classmethod
    def of(cls, finding: Finding, fix: Fix) -> _Claim:
        edited = lines_in(edit.span for edit in fix.edits)
        return cls(finding, fix, edited, edited | lines_of(finding))


class FixVerifier:
    """A fix holds if its finding is gone, no new one appears, and the program still does what it did well."""

    def __init__(
        self,
        project: Project,
        entry: Path,
        cancelled: Callable[[], bool] | None,
        quiet: QuietEntries,
        sightings: Sightings,
    ) -> None:
        self._trials = Trials(project, entry, cancelled, quiet, sightings)
        self._expected: Sequence[Finding] = ()
        self._verified: dict[Finding, tuple[Fix, ...]] = {}

    def expect(self, findings: Sequence[Finding]) -> None:
        """The first question to `verified_fixes` about one of these verifies them all, which costs less."""
        self._expected = findings

    def verified_fixes(self, finding: Finding) -> tuple[Fix, ...]:
        if finding not in self._verified:
            together = self._expected if finding in self._expected else [finding]
            self._verified.update(zip(together, self.verified_fixes_of(together), strict=True))
        return self._verified[finding]

    def preferred_fix(self, finding: Finding) -> Fix | None:
        """The one that `--fix` would pick, if its safety allows."""
        return self.preferred_fixes_of([finding])[0]

    def verified_fixes_of(self, findings: Sequence[Finding]) -> list[tuple[Fix, ...]]:
        claims = [[_Claim.of(finding, fix) for fix in finding.fixes] for finding in findings]
        held: set[_Claim] = set()
        for rank in range(max(map(len, claims), default=0)):
            held.update(self._upheld([own[rank] for own in claims if rank < len(own)]))
        upheld = [[claim.fix for claim in own if claim in held] for own in claims]
        for finding, fixes in zip(findings, upheld, strict=True):
            if not any(fix.automatic for fix in fixes) and (completed := self._completed(finding, len(findings))):
                fixes.insert(0, completed)
        return list(map(tuple, upheld))

    def preferred_fixes_of(self, findings: Sequence[Finding]) -> list[Fix | None]:
        claims = [[_Claim.of(finding, fix) for fix in finding.fixes if fix.automatic] for finding in findings]
        held: set[_Claim] = set()
        for rank in count():
            pending = [own[rank] for own in claims if rank < len(own) and held.isdisjoint(own)]
            if not pending:
                break
            held.update(self._upheld(pending))
        upheld = (next((claim.fix for claim in own if claim in held), None) for own in claims)
        return [fix or self._completed(finding, len(findings)) for finding, fix in zip(findings, upheld, strict=True)]

    def holding_together(self, fixes: Iterable[tuple[Finding, Fix]]) -> list[Fix]:
        """Of verified fixes, the first one, or many that hold when they are applied at once."""
        batch = next(_batches([_Claim.of(finding, fix) for finding, fix in fixes]), [])
        while len(batch) > _FEW:
            if not self._doubted(batch):
                return [claim.fix for claim in batch]
            del batch[len(batch) // 2 :]
        return [claim.fix for claim in batch[:1]]

    def repairs(self, findings: Iterable[Finding], edits: Iterable[Edit]) -> bool:
        """Whether edits end these findings and do no harm, in the entry file or any that they change."""
        return not any(self._trials.objections(findings, edits))

    def _completed(self, finding: Finding, among: int) -> Fix | None:
        """Only the likeliest: another that needs more fixes after it has probably brought their faults about."""
        fix = next((fix for fix in finding.fixes if fix.automatic), None)
        return None if fix is None or among > MANY else self._trials.completed(finding, fix)

    def _upheld(self, claims: list[_Claim]) -> Iterator[_Claim]:
        # An edit of a comment changes no run.
        yield from (claim for claim in claims if claim.finding.code == UNUSED_IGNORE)
        for batch in _batches([claim for claim in claims if claim.finding.code != UNUSED_IGNORE]):
            yield from self._sift(batch)

    def _sift(self, batch: list[_Claim]) -> list[_Claim]:
        if len(batch) <= _FEW:
            if len(batch) > 1 and _are_unrelated(batch) and not self._doubted(batch):
                return batch
            return [claim for claim in batch if self._holds_alone(claim)]
        doubted = self._doubted(batch)
        if not doubted:
            return batch
        if refuted := {suspects[0] for suspects in doubted if len(suspects) == 1}:
            return self._sift([claim for claim in batch if claim not in refuted])
        return self._sift(batch[: len(batch) // 2]) + self._sift(batch[len(batch) // 2 :])

    def _holds_alone(self, claim: _Claim) -> bool:
        return all(each.waived_by(claim.fix) for each in self._trials.objections([claim.finding], claim.fix.edits))

    def _doubted(self, batch: list[_Claim]) -> list[list[_Claim]]:
        """For each objection to a batch, the claims that may be its cause."""
        edits = (edit for claim in batch for edit in claim.fix.edits)
        doubted = []
        for objection in self._trials.objections([claim.finding for claim in batch], edits):
            suspects = [claim for claim in batch if not claim.lines.isdisjoint(objection.lines)] or batch
            if not all(objection.waived_by(claim.fix) for claim in suspects):
                doubted.append(suspects)
        return doubted


def _are_unrelated(batch: list[_Claim]) -> bool:
    """An error hides the faults behind it, and a fix from afar may end several findings of its kind."""
    codes = Counter(claim.finding.code for claim in batch)
    return all(
        claim.finding.severity is not Severity.ERROR
        and (codes[claim.finding.code] == 1 or not claim.edited.isdisjoint(lines_in([claim.finding.span])))
        for claim in batch
    )


def _batches(claims: list[_Claim]) -> Iterator[list[_Claim]]:
    """In a batch, no fix edits a line that another claim concerns."""
    while claims:
        batch, rest = [], []
        edited: set[Line] = set()
        concerned: set[Line] = set()
        for claim in claims:
            if edited.isdisjoint(claim.lines) and concerned.isdisjoint(claim.edited):
                batch.append(claim)
                edited |= claim.edited
                concerned |= claim.lines
            else:
                rest.append(claim)
        yield batch
        claims = rest
