"""What files show, as they are and with edits in them. Several scripts often ask about the same model's file."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from leaflint.explore import engine
from leaflint.explore.reuse import QuietEntries
from leaflint.explore.runs import Run
from leaflint.model.events import Backward
from leaflint.project.footprint import Footprint
from leaflint.project.project import Project
from leaflint.rules.finding import Finding
from leaflint.source.span import Edit
from leaflint.verifier.conduct import Conduct

_MOST_KEPT: Final = 64


@dataclass(frozen=True, slots=True)
class Sighting:
    findings: list[Finding]
    conduct: Conduct
    footprint: Footprint
    granted: frozenset[engine.FindingStart] = frozenset()
    """The findings that were taken to hold, with no runs to confirm them."""


class TrainingRuns:
    """A witness that costs a check next to nothing. Few files have a fix to verify, and need their conduct."""

    def __init__(self) -> None:
        self._runs: list[Run] = []

    def observer(self, run: Run) -> None:
        return None

    def ran(self, run: Run) -> None:
        if run.trace.of(Backward):
            self._runs.append(run)

    def conduct(self) -> Conduct:
        conduct = Conduct(watches_values=False)
        for run in self._runs:
            conduct.ran(run)
        return conduct


class Sightings:
    """It is of use until a file changes."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[Path, tuple[Edit, ...]], Sighting] = OrderedDict()

    def keep(self, path: Path, edits: tuple[Edit, ...], sighting: Sighting) -> Sighting:
        self._kept[path, edits] = sighting
        if len(self._kept) > _MOST_KEPT:
            self._kept.popitem(last=False)
        return sighting

    def recall(self, path: Path, edits: tuple[Edit, ...], project: Project) -> Sighting | None:
        """What rests on it then rests on all that it has read."""
        sighting = self._kept.get((path, edits))
        if sighting is not None:
            self._kept.move_to_end((path, edits))
            _pass_on(sighting.footprint, project)
        return sighting


def sight(
    path: Path,
    project: Project,
    cancelled: Callable[[], bool] | None,
    quiet: QuietEntries | None = None,
    granted: frozenset[engine.FindingStart] = frozenset(),
) -> Sighting:
    witness, footprint = Conduct(), Footprint()
    recording = project.recording_in(footprint)
    found = engine.examine(
        recording.load(path), recording, cancelled=cancelled, quiet=quiet, fixes=False, witness=witness, granted=granted
    )
    _pass_on(footprint, project)
    return Sighting(found.findings, witness, footprint, granted)


def _pass_on(footprint: Footprint, project: Project) -> None:
    if project.footprint is not None and project.footprint is not footprint:
        project.footprint.add(footprint)
