"""Checks many files, on all cores when that pays. A fault in one file costs only that file."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from leaflint.cache.disk import Disk
from leaflint.cli.outcome import Outcome, crashed
from leaflint.cli.terminal import Progress
from leaflint.interpreter.state.faults import INTERNAL_ERROR
from leaflint.project.footprint import Footprint
from leaflint.project.lessons import Lessons
from leaflint.project.project import Project
from leaflint.project.settings import SettingsError
from leaflint.rules.finding import Finding
from leaflint.source.errors import SourceError

if TYPE_CHECKING:
    from leaflint.analysis import Analysis
    from leaflint.verifier.sightings import Sightings

# Below this much text, starting processes costs more than it saves.
_BYTES_FOR_A_PROCESS = 150_000
_LARGEST_CHUNK = 600_000
# Collecting takes a sixth of a check, so it waits for about 150 MB of objects. Most projects are done before that.
_OBJECTS_BETWEEN_FILES = 1_000_000
_MOST_YOUNG_OBJECTS = 2_000_000

Fixes = Literal["none", "unverified", "preferred", "all"]


@dataclass(frozen=True, slots=True)
class Job:
    """What a process needs to check files as its parent would."""

    root: Path
    python: Path | None = None
    cache: bool = True
    select: frozenset[str] | None = None
    ignore: frozenset[str] = frozenset()
    fixes: Fixes = "none"
    """Which fixes findings come with. `preferred` and `all` are verified, which takes more analyses."""
    lessons: Lessons | None = None

    def project(self) -> Project:
        project = Project(self.root, python=self.python, cache=self.cache, select=self.select, ignore=self.ignore)
        project.lessons = self.lessons or project.lessons
        return project

    def disk(self, project: Project) -> Disk[Outcome] | None:
        """Text from stdin, or with fixes that are not saved, would only push out the results of the real files."""
        if not self.cache or project.overlays:
            return None
        return Disk(project, repr((self.fixes, self.select and sorted(self.select), sorted(self.ignore))))


def check_files(paths: Sequence[Path], job: Job, project: Project, processes: int | None = None) -> list[Outcome]:
    """`project` serves for what is checked in this process."""
    disk = job.disk(project)
    outcomes = {path: kept for path in paths if disk and (kept := _recalled(path, job, project, disk))}
    left = [path for path in paths if path not in outcomes]
    sizes = [_size(path) for path in left]
    processes = min(processes or min(_cores(), sum(sizes) // _BYTES_FOR_A_PROCESS), len(left))
    if left:
        _load_the_engine()
    if processes > 1:
        batches = _in_processes(_chunks(left, sizes, processes), job, processes)
    else:
        batches = ([outcome] for outcome in _check_in_turn(left, job, project, disk))
    progress = Progress(len(left))
    try:
        for batch in batches:
            outcomes.update((outcome.path, outcome) for outcome in batch)
            progress.advance(len(batch))
    finally:
        progress.close()
    return [outcomes[path] for path in paths]


def _check_in_turn(paths: Sequence[Path], job: Job, project: Project, disk: Disk[Outcome] | None) -> Iterator[Outcome]:
    if paths:
        from leaflint.verifier.sightings import Sightings

        sightings = Sightings() if job.fixes in ("preferred", "all") else None
        yield from (check_file(path, job, project, disk, sightings) for path in paths)


def check_file(
    path: Path, job: Job, project: Project, disk: Disk[Outcome] | None, sightings: Sightings | None
) -> Outcome:
    from leaflint.analysis import Analysis

    footprint = Footprint()
    try:
        analysis = Analysis(project.recording_in(footprint if disk else None), remembers=False, sightings=sightings)
        file = project.load(path)
        _collect_if_due()
        report = analysis.check(path, fixes=job.fixes != "none", coverage=True)
        findings = _with_verified_fixes(report.findings, analysis, path, job)
    except SettingsError:
        raise
    except SourceError as error:
        return Outcome(path, problem=str(error))
    except Exception as error:
        return crashed(path, error)
    notes, unanswered, lines = report.skipped, list(project.types.problems), file.text.count("\n")
    outcome = Outcome(path, findings, notes, report.files, lines, sites=report.coverage, unanswered=unanswered)
    # What went wrong this time, such as a lack of memory, may go well the next.
    if disk and not unanswered and not any(INTERNAL_ERROR in note for note in notes):
        disk.keep(path, outcome, footprint)
    project.types.problems.clear()
    return outcome


def _recalled(path: Path, job: Job, project: Project, disk: Disk[Outcome]) -> Outcome | None:
    # A comment may decide whether a fix can be made.
    kept = disk.recall(path, may_move=lambda kept: job.fixes == "none" or not kept.findings)
    return kept and replace(kept, lines=project.load(path).text.count("\n"))


def _load_the_engine() -> None:
    """It takes longer than a run whose results are all kept. Forked processes inherit it."""
    import_module("leaflint.analysis")


def tune_collector() -> None:
    """Trees are millions of small objects, and by default the collector walks them again and again."""
    gc.freeze()
    gc.set_threshold(_MOST_YOUNG_OBJECTS, 10, 10)
    atexit.register(gc.freeze)


def _collect_if_due() -> None:
    """Between files no run is alive. What survives is trees, which have no cycles, so the collector may skip them."""
    if gc.get_threshold()[0] == _MOST_YOUNG_OBJECTS and gc.get_count()[0] > _OBJECTS_BETWEEN_FILES:
        gc.collect()
        gc.freeze()


def _with_verified_fixes(findings: list[Finding], analysis: Analysis, entry: Path, job: Job) -> list[Finding]:
    if job.fixes in ("none", "unverified"):
        return findings
    verifier = analysis.verifier(entry)
    if job.fixes == "all":
        verifier.expect(findings)
        verified = [verifier.verified_fixes(finding) for finding in findings]
    else:
        verified = [(fix,) if fix else () for fix in verifier.preferred_fixes_of(findings)]
    return [replace(finding, fixes=fixes) for finding, fixes in zip(findings, verified, strict=True)]


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else min(os.cpu_count() or 1, 32)


def _chunks(paths: Sequence[Path], sizes: list[int], processes: int) -> list[list[Path]]:
    """Neighbours stay together, since they import the same files, which a process then parses once."""
    target = min(sum(sizes) // (4 * processes), _LARGEST_CHUNK)
    chunks: list[list[Path]] = []
    filled = 0
    for path, size in zip(paths, sizes, strict=True):
        if not chunks or filled > (target if path.parent == chunks[-1][-1].parent else target // 2):
            chunks.append([])
            filled = 0
        chunks[-1].append(path)
        filled += size
    return chunks


def _in_processes(chunks: list[list[Path]], job: Job, processes: int) -> Iterator[list[Outcome]]:
    lost: list[Path] = []
    for chunk, outcomes in _attempt(chunks, job, processes):
        if outcomes is None:
            lost += chunk
        else:
            yield outcomes
    # A process died. In a pool of one, files are checked in order, so the first that is lost is the cause.
    while lost:
        retry, lost = lost, []
        for (path,), outcomes in _attempt([[path] for path in retry], job, 1):
            if outcomes is None:
                lost.append(path)
            else:
                yield outcomes
        if lost:
            yield [Outcome(lost.pop(0), problem="the process that checked it died, perhaps for lack of memory")]


def _attempt(chunks: list[list[Path]], job: Job, processes: int) -> Iterator[tuple[list[Path], list[Outcome] | None]]:
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(processes, context, initializer=_Worker.start, initargs=(job,))
    finished = 0
    try:
        for outcomes in pool.map(_Worker.check, chunks):
            yield chunks[finished], outcomes
            finished += 1
    except BrokenProcessPool:
        yield from ((chunk, None) for chunk in chunks[finished:])
    finally:
        pool.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    """However the parent ends. An orphan would wait for work for ever, and hold the parent's output open."""
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class _Worker:
    """The state of one process of the pool, which lasts from chunk to chunk."""

    job: Job
    project: Project

    @classmethod
    def start(cls, job: Job) -> None:
        import signal
        import threading

        threading.Thread(target=_end_with_parent, daemon=True).start()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback.
        tune_collector()
        cls.job, cls.project = job, job.project()

    @classmethod
    def check(cls, paths: list[Path]) -> list[Outcome]:
        return list(_check_in_turn(paths, cls.job, cls.project, cls.job.disk(cls.project)))
