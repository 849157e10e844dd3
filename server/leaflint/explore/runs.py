"""Runs the entry points of a file along the paths that the planner picks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from pathlib import Path as FilePath
from typing import Final, Protocol

from leaflint.explore.entry_points import starting
from leaflint.explore.entry_points.chapters import chapters_of
from leaflint.explore.entry_points.choice import EntryPoints, top_level_may_compute
from leaflint.explore.entry_points.constructors import may_hide_layers
from leaflint.explore.entry_points.excerpts import around_unreached_training
from leaflint.explore.entry_points.imported_training import ImportedTraining
from leaflint.explore.planner import Plan, Planner
from leaflint.explore.progress import Progress
from leaflint.explore.run import Run as Run
from leaflint.index import signs
from leaflint.index.functions import TOP_LEVEL, Entry
from leaflint.interpreter.state.errors import Cancelled
from leaflint.interpreter.state.faults import record_fault
from leaflint.interpreter.state.machine import STEPS_PER_RUN, STEPS_PER_UNIT, Machine, Observer
from leaflint.interpreter.state.paths import Path
from leaflint.libraries.registry import LIBRARIES
from leaflint.model.domain import TorchDomain
from leaflint.project.project import Project
from leaflint.source.file import SourceFile

_MOST_RELEARNING: Final = 3
_STEPS_PER_FILE: Final = 35_000
_CHEAP_RUN: Final = 2_000
_LATE_ALLOWANCE: Final = 2_000
_STEPS_KEPT: Final = 8_000
_PYTHON_FRAMES: Final = 12_000


class Witness(Protocol):
    """Is shown each run of a check, as the verifier is, and changes nothing in it."""

    def observer(self, run: Run) -> Observer | None: ...

    def ran(self, run: Run) -> None: ...


class Explorer:
    """`watch` makes an observer for each run. With one, every function is an entry point."""

    def __init__(
        self,
        file: SourceFile,
        project: Project,
        cancelled: Callable[[], bool] | None = None,
        watch: Callable[[Run], Observer] | None = None,
    ) -> None:
        self.file, self.project, self.cancelled, self.watch = file, project, cancelled, watch
        self.witness: Witness | None = None
        self.skipped: dict[str, None] = {}
        self.files: set[FilePath] = set()
        self.progress = Progress(file)
        self.steps_per_unit = STEPS_PER_UNIT
        self.steps = 0
        self.long_steps = 0
        self.called_in_sight: set[Entry] = set()
        """The entry points that an earlier entry point has been seen to call."""
        self._allowances: dict[Entry, int] = {}
        """The budget of each entry point. All its runs get the same, so that they can be compared."""
        self._known: dict[Entry, frozenset[Hashable]] = {}
        """What hindsight has shown in the earlier runs of each entry point."""
        self._recent: dict[Hashable, Run] = {}
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _PYTHON_FRAMES))

    @property
    def is_spent(self) -> bool:
        """The file's long runs have had their share of time. Those that follow are kept short."""
        return self.long_steps > _STEPS_PER_FILE

    @cached_property
    def chapters(self) -> list[Entry]:
        return chapters_of(self.file, self.project)

    def runs(self) -> Iterator[Run]:
        for entry in self.entries():
            yield from self.paths(entry)

    def entries(self) -> Iterator[Entry]:
        """The top level, each function that the earlier runs have not covered, and the loops that none reached."""
        if self.watch is not None:
            yield TOP_LEVEL
        elif top_level_may_compute(self.file):
            for chapter in self.chapters:
                self.long_steps = 0
                yield chapter
        everything = signs.of(self.file).functions
        if self.watch is not None:
            yield from (
                e for e in everything.callers_first(everything.facts) if e.function not in self.progress.reached
            )
            return
        imported = ImportedTraining(self.project)
        chosen = EntryPoints(self.file, imported.names(self.file) if everything.facts else ())
        self.files |= imported.files
        for entry in chosen.callers_first():
            # A caller may have taken the branch that builds no layer.
            is_suspect = entry.is_constructor and may_hide_layers(signs.of(self.file), entry)
            if is_suspect or not self.progress.is_covered_by_callers(entry, entry in chosen.differentiated):
                yield entry
        yield from around_unreached_training(self.file, self.progress.executed)

    def run(self, entry: Entry, plan: Mapping[Hashable, bool]) -> Run:
        """The planner and each diagnosis often ask for the same neighbouring path."""
        choices = frozenset(plan.items())
        run = self._recent.get((entry, choices, self._known.get(entry)))
        if run is None:
            run = self._run_with_hindsight(entry, plan)
            if self.watch is None and plan:
                self._recent[entry, choices, self._known.get(entry)] = run
                while sum(each.machine.steps for each in self._recent.values()) > _STEPS_KEPT:
                    del self._recent[next(iter(self._recent))]
        return run

    def _run_with_hindsight(self, entry: Entry, plan: Mapping[Hashable, bool]) -> Run:
        for _ in range(_MOST_RELEARNING):
            known = self._known.get(entry, frozenset())
            run = self._run_once(entry, plan, known)
            learned = run.world.hindsight.learned(run.trace)
            if learned <= known or run.machine.steps > STEPS_PER_RUN:
                break
            self._known[entry] = known | learned
        return run

    def place(self, entry: Entry) -> str:
        return f"{self.file.path}:{entry.function.lineno if entry.function else 1}"

    def _run_once(self, entry: Entry, plan: Mapping[Hashable, bool], known: frozenset[Hashable]) -> Run:
        if self.cancelled is not None and self.cancelled():
            raise Cancelled
        machine = Machine(self.project, self.file, Path(plan), self.cancelled)
        run = Run(entry, machine, TorchDomain(machine, LIBRARIES, known))
        machine.domain = run.world
        machine.steps_per_unit = machine.step_limit = self.steps_per_unit
        machine.allowance = self._allowances.setdefault(entry, _LATE_ALLOWANCE if self.is_spent else machine.allowance)
        if self.watch is not None:
            machine.observer = self.watch(run)
        elif self.witness is not None:
            machine.observer = self.witness.observer(run)
        try:
            starting.run(run.world, entry)
        except RecursionError:
            machine.give_up("this is nested too deeply", machine.statement)
        except Cancelled:
            raise
        except Exception as error:
            # A fault of the model costs the rest of one entry point, not the file's other findings.
            if machine.namespaces:
                run.world.pass_over(None, machine.statement)
            self.skipped[f"{self.place(entry)}: {record_fault(error)}"] = None
        self.steps += machine.steps
        self.long_steps += machine.steps if machine.steps > _CHEAP_RUN else 0
        self.skipped |= dict.fromkeys(machine.skipped)
        self.files.update(machine.namespaces, machine.data_files)
        return run

    def paths(self, entry: Entry) -> Iterator[Run]:
        if entry.function in self.progress.reached:
            self.called_in_sight.add(entry)
        planner = Planner(self.file, self.progress.executed)
        plan: Plan | None = {}
        while plan is not None:
            run = self.run(entry, plan)
            self.progress.add(run)
            if self.witness is not None:
                self.witness.ran(run)
            yield run
            plan = planner.after(run)
