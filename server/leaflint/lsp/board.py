"""The newest run of each entry file, and the diagnostics that these add up to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from lsprotocol import types

from leaflint.explore.sites import TrainingSite
from leaflint.lsp.diagnostics import Problem, told_once
from leaflint.lsp.documents import Document, real_path
from leaflint.lsp.patience import Candidate, Patience
from leaflint.lsp.quick_answers import Answer
from leaflint.lsp.status import Status
from leaflint.lsp.workspace import REPORT, Run
from leaflint.rules.finding import Severity

Publication = types.PublishDiagnosticsParams


class Board:
    """A finding shows in the file of its main span, when that file or the entry that found it is open.

    A loaded report counts as an entry that is always open.
    """

    def __init__(self, send: Callable[[Publication], None], send_status: Callable[[str, Status], None]) -> None:
        self._send = send
        self._send_status = send_status
        self.open: dict[Path, Document] = {}
        """The one that was edited last comes last."""
        self._runs: dict[Path, Run] = {}
        self._stale: set[Path] = set()
        self._sent: dict[Path, dict[str, Publication]] = {}
        self._sites: dict[Path, list[TrainingSite]] = {}
        """They are worked out after the diagnostics, and until then the last ones stand."""
        self._answers: dict[Path, Answer] = {}
        self._statuses: dict[Path, Status] = {}
        self.patience = Patience(on_change=self._publish_all)
        self._withheld: set[Path] = set()
        """The files for which other diagnostics than the true ones were published."""

    def put(self, document: Document) -> None:
        self.open.pop(document.path, None)
        self.open[document.path] = document
        self.outdate([document.path])

    def close(self, path: Path) -> None:
        self.open.pop(path, None)
        self._sites.pop(path, None)
        self._answers.pop(path, None)
        self._statuses.pop(path, None)
        self.outdate([path])
        self.keep_only(self._runs.keys() - {path})
        # Until the other entries have run on the saved text, nothing true is known of this file.
        for uri in self._sent.pop(path, {}):
            self.patience.forget(uri)
            self._send(Publication(uri, []))

    def outdate(self, changed: Iterable[Path]) -> None:
        changed = {name for path in changed for name in (path, real_path(path))}
        self._stale.update(entry for entry, run in self._runs.items() if not changed.isdisjoint(run.files))

    def outdate_entry(self, entry: Path) -> None:
        self._stale.add(entry)

    def outdate_all(self) -> None:
        self._stale = set(self._runs)

    def record(self, entry: Path, run: Run) -> None:
        affected = self._files_shown(entry)
        self._runs[entry] = run
        self._stale.discard(entry)
        self._publish_status(entry)
        self._publish(affected | self._files_shown(entry))

    def last_answer(self, path: Path) -> Answer | None:
        return self._answers.get(path)

    def record_quick_answer(self, path: Path, answer: Answer) -> None:
        """It stands until the whole answer, and is dropped if that has come first."""
        if self.open.get(path) is answer.document and self.awaited_by(path):
            self._answers[path] = answer
            self._send_changes(path, answer.problems)

    def record_sites(self, path: Path, sites: list[TrainingSite]) -> None:
        if path in self.open:
            self._sites[path] = sites
            self._publish_status(path)

    def keep_only(self, entries: Iterable[Path]) -> None:
        affected: set[Path] = set()
        for entry in self._runs.keys() - {REPORT, *entries}:
            affected |= self._files_shown(entry)
            del self._runs[entry]
            self._stale.discard(entry)
        self._publish(affected)

    def has_run(self, entry: Path) -> bool:
        return entry in self._runs

    def is_fresh(self, entry: Path) -> bool:
        return entry in self._runs and entry not in self._stale

    def awaited_by(self, path: Path) -> list[Path]:
        """The entries that must run before a file's diagnostics are true again.

        Waiting for those that had findings in it keeps these from blinking at each keystroke.
        """
        return [entry for entry in self._entries_for(path) if not self.is_fresh(entry)]

    def awaited_for_stories(self, path: Path) -> list[Path]:
        """The same, for every finding whose story has a step in the file."""
        return [entry for entry in self._tellers(path) if not self.is_fresh(entry)]

    def problems(self, path: Path) -> list[Problem]:
        """Those whose main span is in the file."""
        return [problem for problem in self._best(self._entries_for(path)) if problem.finding.span.path == path]

    def stories_through(self, path: Path) -> list[Problem]:
        """Those with any step in the file, as far as they are up to date."""
        fresh = [entry for entry in self._tellers(path) if self.is_fresh(entry)]
        return [problem for problem in self._best(fresh) if problem.passes_through(path)]

    def readers_of(self, path: Path) -> list[Path]:
        """The other open files whose runs read a file, the latest edited first."""
        others = (entry for entry in reversed(self.open) if entry != path and entry in self._runs)
        return [entry for entry in others if path in self._runs[entry].files]

    def files_read(self) -> set[Path]:
        return {path for run in self._runs.values() for path in run.files}

    def _best(self, entries: list[Path]) -> list[Problem]:
        """Each fault once, as the entry that knows most tells it. Of equals, the first."""
        best: dict[object, Problem] = {}
        for problem in (problem for entry in entries for problem in self._problems_of(entry)):
            best[problem.key] = min(best.get(problem.key, problem), problem, key=_vagueness)
        return sorted(told_once([*best.values()]), key=lambda problem: problem.finding.span)

    def _entries_for(self, path: Path) -> list[Path]:
        if path in self.open:
            return [path, *self._others(path, lambda problem: path in problem.shown_in())]
        finders = self._others(path, lambda problem: problem.finding.span.path == path)
        return [entry for entry in finders if entry in self.open or entry == REPORT]

    def _tellers(self, path: Path) -> list[Path]:
        return [path, *self._others(path, lambda problem: problem.passes_through(path))]

    def _others(self, path: Path, counts: Callable[[Problem], bool]) -> list[Path]:
        return sorted(entry for entry, run in self._runs.items() if entry != path and any(map(counts, run.problems)))

    def _problems_of(self, entry: Path) -> tuple[Problem, ...]:
        return self._runs[entry].problems if entry in self._runs else ()

    def _files_shown(self, entry: Path) -> set[Path]:
        return {entry}.union(*(problem.shown_in() for problem in self._problems_of(entry)))

    def _publish_all(self) -> None:
        self._publish(list(self._withheld))
        for path in self.open:
            if self.is_fresh(path):
                self._publish_status(path)

    def _publish_status(self, path: Path) -> None:
        if path in self.open and path in self._runs and not (self.patience.holds_status and path in self._statuses):
            status = self._runs[path].status.with_sites(self._sites.get(path, []))
            if status != self._statuses.get(path):
                self._statuses[path] = status
                self._send_status(self.open[path].uri, status)

    def _publish(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if self.awaited_by(path):
                continue
            problems = tuple(self.problems(path))
            if document := self.open.get(path):
                problems += self._echoing_in(path)
                self._answers[path] = self._answers.get(path, Answer(document, ())).followed_by_whole(
                    document, problems
                )
            self._send_changes(path, problems)

    def _echoing_in(self, path: Path) -> tuple[Problem, ...]:
        """The faults of other files that show in this one."""
        problems = (problem for entry in self._entries_for(path) for problem in self._problems_of(entry))
        echoing = (each for each in problems if each.finding.span.path != path and path in each.shown_in())
        return tuple({(problem.key, problem.finding.failure): problem for problem in echoing}.values())

    def _send_changes(self, path: Path, problems: Iterable[Problem]) -> None:
        texts = self.open[path].texts if path in self.open else ()
        versions = {text.uri: text.version for text in texts}
        before = self._sent.pop(path, {})
        true: dict[str, list[Candidate]] = {uri: [] for uri in versions}
        for uri, candidate in _candidates(path, problems):
            true.setdefault(uri, []).append(candidate)
        for uri in before.keys() - true.keys():
            self.patience.forget(uri)
            self._send(Publication(uri, []))
        now = {uri: Publication(uri, self.patience.to_show(uri, own), versions.get(uri)) for uri, own in true.items()}
        self._withheld.discard(path)
        if any(now[uri].diagnostics != [each.diagnostic for each in own] for uri, own in true.items()):
            self._withheld.add(path)
        for uri, publication in now.items():
            if publication != before.get(uri):
                self._send(publication)
        if now:
            self._sent[path] = now


def _candidates(path: Path, problems: Iterable[Problem]) -> Iterator[tuple[str, Candidate]]:
    for problem in problems:
        if problem.finding.span.path == path:
            yield problem.uri, Candidate(problem.diagnostic, problem.lacks)
        elif problem.echo:
            yield problem.echo[0], Candidate(problem.echo[1], problem.lacks)


def _vagueness(problem: Problem) -> tuple[int, int]:
    """A story that reaches into a calling script rests on fewer presumptions than one that stays in its file."""
    finding = problem.finding
    files = {finding.span.path, *(label.span.path for label in finding.related)}
    return list(Severity).index(finding.severity), -len(files)
