"""Holds errors and warnings in real code to the verdicts that reading the code gave."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from scripts.yardstick.checker import Finding, Result
from scripts.yardstick.trees import Row

VERDICTS = ("real", "harmless", "false", "unjudged")
Key = tuple[str, int, str]
"""A finding's file (with its cell, in a notebook), line and code."""


def key_of(finding: Finding) -> Key:
    cell = f":cell {finding['cell']}" if "cell" in finding else ""
    return finding["path"] + cell, finding["line"], finding["code"]


def verdicts_in(repo: str, judged: Iterable[Row]) -> dict[Key, str]:
    return {(row["path"], int(row["line"]), row["code"]): row["verdict"] for row in judged if row["repo"] == repo}


@dataclass(frozen=True)
class Judged:
    """What one version says of one repository."""

    result: Result
    verdicts: Mapping[Key, str]

    def alarms(self) -> Iterator[tuple[str, Finding]]:
        """Each error and warning with its verdict. A line counts once for each code."""
        for key, finding in {key_of(finding): finding for finding in self.result.alarms}.items():
            yield self.verdicts.get(key, "unjudged"), finding

    def lost(self) -> list[Key]:
        """What was judged real, and is no error or warning."""
        found = set(map(key_of, self.result.alarms))
        return [key for key, verdict in self.verdicts.items() if verdict == "real" and key not in found]


def by_rule_and_ground(repositories: Iterable[Judged]) -> dict[tuple[str, str], Counter[str]]:
    tallies: dict[tuple[str, str], Counter[str]] = {}
    for verdict, finding in (alarm for judged in repositories for alarm in judged.alarms()):
        tallies.setdefault((finding["code"], finding.get("ground", "")), Counter())[verdict] += 1
    return dict(sorted(tallies.items()))
