"""What was measured, as lists of places and one table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from scripts.yardstick.checker import Finding, Result
from scripts.yardstick.history import HISTORIES
from scripts.yardstick.judging import VERDICTS, Judged, Key, by_rule_and_ground, key_of
from scripts.yardstick.mistakes import GROUPS

_TITLES = {
    "seeded": "Seeded mistakes found",
    "unseen": "Seeded mistakes found, unseen projects",
    "history": "Historical bugs found, and gone at the fix",
    "mined": "Historical bugs found, and gone at the fix, second list",
}


@dataclass(frozen=True)
class Verdict:
    """Whether each version finds one mistake."""

    part: str
    kind: str
    place: str
    old: bool
    new: bool
    command: str = ""
    """What checks the copy that was left."""

    def lines(self, *, misses: bool) -> Iterator[str]:
        is_lost = self.old and not self.new
        if is_lost or self.command or (misses and not self.new):
            yield f"{'found' if self.new else 'LOST' if is_lost else 'missed':<7}{self.kind}  {self.place}"
        if self.command:
            yield f"       {self.command}"


@dataclass(frozen=True)
class Comparison:
    """What each version says of one project as it is."""

    part: str
    name: str
    old: Result
    new: Result
    verdicts: Mapping[Key, str] = field(default_factory=dict)

    def changes(self) -> Iterator[tuple[str, Finding]]:
        """`-` is removed and `+` added. `~` has the same code and line, and other words, severity, labels or fixes."""
        gone, come = _not_in(self.new, self.old), _not_in(self.old, self.new)
        kept = set(map(key_of, gone)) & set(map(key_of, come))
        yield from (("-", finding) for finding in gone if key_of(finding) not in kept)
        yield from (("~" if key_of(finding) in kept else "+", finding) for finding in come)

    def lines(self, *, misses: bool) -> Iterator[str]:
        for sign, finding in self.changes():
            yield f"{sign} {self.name} {_headline(finding)}"
        judged = Judged(self.new, self.verdicts)
        for path, line, code in judged.lost():
            yield f"LOST   {code}  {self.name} {path}:{line}"
        if misses:
            unwanted = ((verdict, finding) for verdict, finding in judged.alarms() if verdict != "real")
            yield from (f"{verdict} {self.name} {_headline(finding)}" for verdict, finding in unwanted)


Measurement = Verdict | Comparison


def table(measurements: Sequence[Measurement], old: str, new: str) -> Iterator[str]:
    verdicts = [each for each in measurements if isinstance(each, Verdict)]
    comparisons = [each for each in measurements if isinstance(each, Comparison)]
    yield _row("", old, new)
    for part, of_part in groupby(verdicts, lambda verdict: verdict.part):
        yield _TITLES[part]
        yield from _scores(part, list(of_part))
    for part, compared in groupby(comparisons, lambda comparison: comparison.part):
        of_one_part = list(compared)
        yield from _differences(part, of_one_part)
        if any(comparison.verdicts for comparison in of_one_part):
            yield from _judgements(of_one_part)


def _scores(part: str, verdicts: list[Verdict]) -> Iterator[str]:
    families = {"bugs": sorted({verdict.kind for verdict in verdicts})}
    for group, kinds in (families if part in HISTORIES else GROUPS).items():
        for kind in kinds:
            yield from _score(f"    {kind}", [verdict for verdict in verdicts if verdict.kind == kind])
        yield from _score(f"  all {group}", [verdict for verdict in verdicts if verdict.kind in kinds])


def _score(title: str, verdicts: list[Verdict]) -> Iterator[str]:
    if verdicts:
        old, new = sum(verdict.old for verdict in verdicts), sum(verdict.new for verdict in verdicts)
        lost = sum(verdict.old and not verdict.new for verdict in verdicts)
        yield _row(title, f"{old} of {len(verdicts)}", f"{new} of {len(verdicts)}", f"{lost} lost" if lost else "")


def _differences(part: str, comparisons: list[Comparison]) -> Iterator[str]:
    signs = [sign for comparison in comparisons for sign, _ in comparison.changes()]
    sides = [each.old for each in comparisons], [each.new for each in comparisons]
    old, new = (sum(result.seconds for result in side) for side in sides)
    yield f"{part.capitalize()} as they are ({len(comparisons)})"
    yield _row("  errors and warnings", *(str(sum(len(result.alarms) for result in side)) for side in sides))
    changes = f"{signs.count('+')} added, {signs.count('-')} removed, {signs.count('~')} changed"
    old_count, new_count = (str(sum(len(result.findings) for result in side)) for side in sides)
    yield _row("  all findings", old_count, new_count, changes)
    yield _row("  processor time", f"{old:.1f} s", f"{new:.1f} s", f"{new / old:.2f} times")


def _judgements(comparisons: list[Comparison]) -> Iterator[str]:
    old = [Judged(each.old, each.verdicts) for each in comparisons]
    new = [Judged(each.new, each.verdicts) for each in comparisons]
    sides = [[verdict for judged in side for verdict, _ in judged.alarms()] for side in (old, new)]
    for verdict in VERDICTS:
        yield _row(f"  {verdict}", *(str(side.count(verdict)) for side in sides))
    yield _row("  real, and lost", *(str(sum(len(judged.lost()) for judged in side)) for side in (old, new)))
    yield f"{'  by rule and ground':<36}" + "".join(f"{verdict:>10}" for verdict in VERDICTS)
    for (code, ground), tally in by_rule_and_ground(new).items():
        yield f"    {code:<23}{ground:<9}" + "".join(f"{tally[verdict]:>10}" for verdict in VERDICTS)


def _row(title: str, old: str, new: str, remark: str = "") -> str:
    return f"{title:<36}{old:>14}{new:>14}  {remark}".rstrip()


def _headline(finding: Finding) -> str:
    path, line, code = key_of(finding)
    return f"{path}:{line}:{finding['column']}: {finding['severity']}[{code}]: {finding['message']}"


def _not_in(other: Result, result: Result) -> list[Finding]:
    """By what a user sees: the ground shows only through the severity and the words."""
    others = [finding | {"ground": ""} for finding in other.findings]
    return [finding for finding in result.findings if finding | {"ground": ""} not in others]
