"""The editor's folders and open documents, as the analysis sees them. Only the worker's thread uses this."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from leaflint.analysis import Analysis
from leaflint.explore.coverage import sites_in
from leaflint.explore.sites import Status as Seen
from leaflint.explore.sites import TrainingSite, best_sites
from leaflint.ide.collect import FileFacts
from leaflint.lsp.client import Client
from leaflint.lsp.diagnostics import Problem, problem_of
from leaflint.lsp.documents import Document
from leaflint.lsp.folder import Folder
from leaflint.lsp.observed import OUTDATED, Observations
from leaflint.lsp.places import Places
from leaflint.lsp.quick_answers import Answer, quick_answer
from leaflint.lsp.status import CHECKED, EXCLUDED, Status, status_of
from leaflint.lsp.worker import IsCancelled
from leaflint.rules.finding import Finding, Fix
from leaflint.source.errors import SourceError

REPORT = Path("<report>")
"""Stands for the loaded report among the entry files."""

# A tree takes up to 80 times the memory of its text, and is quickly made again.
_MOST_PARSED_DOCUMENTS = 8
_CALLERS_FOR_SITES = 3
# Below so many statements, the whole answer comes about as soon as a quick one would.
_STEPS_WORTH_A_QUICK_ANSWER = 500

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Run:
    """What running one file's entry points showed."""

    files: frozenset[Path]
    """Those that it read, each also by its real path."""
    problems: tuple[Problem, ...] = ()
    skipped: tuple[str, ...] = ()
    status: Status = CHECKED


class Workspace:
    def __init__(self, client: Client, on_bad_settings: Callable[[Path], None], on_types: Callable[[], None]) -> None:
        """Both are called on other threads than the event loop's; `on_types` when jedi has answered."""
        self.client = client
        self._on_bad_settings = on_bad_settings
        self._on_types = on_types
        self._documents: dict[Path, Document] = {}
        self._parsed: list[Path] = []
        self._opened: dict[Path, Folder] = {}
        self._around_lone_files: dict[Path, Folder] = {}
        self._default_python: Path | None = None
        self._runs: dict[Path, Run] = {}
        self._facts: dict[tuple[Path, tuple[Path, ...]], FileFacts] = {}
        self._sites: dict[Path, list[TrainingSite]] = {}
        self._observations: Observations | None = None
        self._searched_for_imports: set[Path] = set()
        self._fixes: dict[tuple[Path, Finding], tuple[Fix, ...]] = {}

    def configure(self, pythons: Mapping[Path, Path | None], default_python: Path | None) -> None:
        """Sets the folders, each with its environment, and the environment of files in none of them."""
        kept = {root: old for root, old in self._opened.items() if root in pythons and old.python == pythons[root]}
        self._opened = {root: kept.get(root) or self._new_folder(root, python) for root, python in pythons.items()}
        self._around_lone_files = {}
        self._default_python = default_python
        self.forget_results()

    def put(self, document: Document) -> None:
        self._documents[document.path] = document
        for folder in self._folders():
            folder.put(document)
        self.forget_results()

    def close(self, path: Path) -> None:
        self._documents.pop(path, None)
        for folder in self._folders():
            folder.clear_overlay(path)
        in_use = {open_path.parent for open_path in self._documents}
        self._around_lone_files = {root: kept for root, kept in self._around_lone_files.items() if root in in_use}
        self.forget_results()

    def invalidate(self, paths: Collection[Path]) -> None:
        for folder in self._folders():
            for path in paths:
                folder.invalidate(path)
        self.forget_results()

    def observe(self, observations: Observations | None) -> None:
        """With none, what earlier audits have taught is forgotten too."""
        self._observations = observations
        self._searched_for_imports.clear()
        if observations is None:
            for folder in self._folders():
                folder.forget_audits()
        else:
            for folder in set(map(self._folder, observations.taught)):
                folder.learn(observations.folder, observations.summary["learned"])
        self.forget_results()

    def forget_results(self) -> None:
        self._runs.clear()
        self._facts.clear()
        self._sites.clear()
        self._fixes.clear()

    def analysis(self, path: Path) -> Analysis:
        return self._folder(path).analysis

    def places(self, path: Path) -> Places:
        return Places(self.client, self._documents, self._folder(path).load)

    def check(self, path: Path, cancelled: IsCancelled) -> Run:
        if path not in self._runs:
            self._runs[path] = self._observed(cancelled) if path == REPORT else self._run(path, cancelled)
        return self._runs[path]

    def quick_answer(self, path: Path, last: Answer, awaited: list[Path], cancelled: IsCancelled) -> Answer | None:
        """The quick answer to an edit, if the entries that the whole one waits for are slow."""
        folder = self._folder(path)
        if sum(self.analysis(entry).cost(entry) for entry in awaited if entry != REPORT) < _STEPS_WORTH_A_QUICK_ANSWER:
            return None
        return quick_answer(last, self._documents[path], folder.analysis, self.places(path), self.client, cancelled)

    def facts(self, path: Path, callers: tuple[Path, ...]) -> FileFacts:
        if (path, callers) not in self._facts:
            folder = self._folder(path)
            # People look at one file at a time.
            self._facts = {(path, callers): FileFacts(folder.load(path), folder, callers)}
        return self._facts[path, callers]

    def sites(self, path: Path, callers: tuple[Path, ...], cancelled: IsCancelled) -> list[TrainingSite]:
        """A file's training sites, each as its own runs or those of its nearest callers saw it best."""
        folder = self._folder(path)
        if folder.settings_for(path).excludes(path) or not sites_in(folder.load(path)):
            return []
        sites: list[TrainingSite] = []
        for entry in (path, *callers[:_CALLERS_FOR_SITES]):
            if entry not in self._sites:
                self._sites[entry] = self._sites_seen_by(entry, cancelled)
            sites = best_sites(site for site in (*sites, *self._sites[entry]) if site.span.path == path)
            if all(site.status is Seen.FOLLOWED for site in sites):
                break
        return sites

    def _sites_seen_by(self, entry: Path, cancelled: IsCancelled) -> list[TrainingSite]:
        try:
            return self.analysis(entry).check(entry, cancelled=cancelled, coverage=True).coverage
        except SourceError:  # A script that has gone, or is too large.
            return []

    def fixes(self, problem: Problem, cancelled: IsCancelled) -> tuple[Fix, ...]:
        """The verified ones that the editor can apply, the preferred first."""
        entry, finding = key = problem.entry, problem.finding
        if problem.is_observed:
            return ()
        if key not in self._fixes:
            places, analysis = self.places(entry), self.analysis(entry)
            # Diagnostics come without fixes, so that they are sooner there, and can be moved.
            with_fixes = analysis.check(entry, cancelled=cancelled).findings
            finding = next((each for each in with_fixes if replace(each, fixes=()) == finding), finding)
            verified = analysis.verified_fixes(finding, entry, cancelled=cancelled)
            self._fixes[key] = tuple(
                fix for fix in verified if all(places.has_positions(edit.span.path) for edit in fix.edits)
            )
        return self._fixes[key]

    def _run(self, path: Path, cancelled: IsCancelled) -> Run:
        folder = self._folder(path)
        if folder.settings_for(path).excludes(path):
            return Run(frozenset({path}), status=EXCLUDED)
        report = folder.analysis.check(path, cancelled=cancelled, fixes=False)
        self._drop_old_trees(report.files & self._documents.keys())
        while folder.types.problems:
            logger.warning(folder.types.problems.pop(0))
        places = self.places(path)
        problems = tuple(problem_of(finding, path, places, self.client) for finding in report.findings)
        files = frozenset({*report.files, *map(folder.real_path, report.files)})
        return Run(files, problems, tuple(report.skipped), status_of(folder.load(path), report))

    def _observed(self, cancelled: IsCancelled) -> Run:
        observations = self._observations
        if observations is None:
            return Run(frozenset())
        for path in {finding.span.path for finding in observations.findings} - self._searched_for_imports:
            with suppress(SourceError):
                observations.depend_on(self.check(path, cancelled).files)
            self._searched_for_imports.add(path)
        problems = []
        for finding in observations.as_of_now(lambda path: self._folder(path).load(path)):
            path = finding.span.path
            for each in self.analysis(path).as_configured([finding], path):
                # What is out of date stays a hint, whatever the settings make of its rule.
                shown = finding if finding.message.startswith(OUTDATED) else each
                problems.append(problem_of(shown, path, self.places(path), self.client, is_observed=True))
        return Run(observations.files, tuple(problems))

    def _drop_old_trees(self, in_use: Collection[Path]) -> None:
        idle = [path for path in self._parsed if path not in in_use and path in self._documents]
        for path in idle[:-_MOST_PARSED_DOCUMENTS]:
            for folder in self._folders():
                folder.put(self._documents[path])
        self._parsed = [*idle[-_MOST_PARSED_DOCUMENTS:], *in_use]

    def _folders(self) -> list[Folder]:
        return [*self._opened.values(), *self._around_lone_files.values()]

    def _folder(self, path: Path) -> Folder:
        for root in path.parents:
            if root in self._opened:
                return self._opened[root]
        if path.parent not in self._around_lone_files:
            self._around_lone_files[path.parent] = self._new_folder(path.parent, self._default_python)
        return self._around_lone_files[path.parent]

    def _new_folder(self, root: Path, python: Path | None) -> Folder:
        folder = Folder(root, python, self._on_bad_settings)
        folder.types.answer_in_background(self._on_types)
        for document in self._documents.values():
            folder.put(document)
        return folder
