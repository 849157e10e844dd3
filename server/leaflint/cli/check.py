"""`leaflint check`."""

from __future__ import annotations

import os
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Final

from leaflint.cli.formats import Places, render
from leaflint.cli.options import Options, parse_options
from leaflint.cli.outcome import Outcome, crashed, distinct_findings, distinct_sites, unanswered_questions
from leaflint.cli.paths import files_of
from leaflint.cli.revision import Revision, RevisionError
from leaflint.cli.runner import Fixes, Job, check_files, tune_collector
from leaflint.cli.terminal import Painter, complain, counted
from leaflint.ide.sites import tally
from leaflint.interpreter.state.faults import INTERNAL_ERROR
from leaflint.project.environment import find_python, import_path
from leaflint.project.project import absolute
from leaflint.project.settings import SettingsError
from leaflint.rules.finding import Finding, Safety, Severity
from leaflint.source.errors import SourceError
from leaflint.source.storage import (
    Stamp,
    read_bytes,
    remove_leftovers,
    save,
    source_from_bytes,
    stamp_of,
    updated_bytes,
)

if TYPE_CHECKING:
    from leaflint.fixer import Fixer

# A fix for one file's finding can make a fix possible in another that was visited before it.
_FIX_PASSES = 5
_SHOWN_FIXES: Final[dict[str, Fixes]] = {
    "concise": "none",
    "full": "preferred",
    "github": "preferred",
    "json": "all",
    "sarif": "all",
}


def main(argv: list[str]) -> int:
    options = parse_options(argv)
    tune_collector()
    try:
        return _Check(options).run()
    except SettingsError as error:
        complain(str(error))
    except RevisionError as error:
        complain(f"--since: {error}")
    return 2


class _Check:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._started = time.perf_counter()
        names = [options.stdin_filename or "<stdin>"] if options.reads_stdin else options.paths
        self._named = [absolute(Path(name)) for name in names]
        self._job = Job(
            Path.cwd(),
            options.python or find_python(self._named[0]) or find_python(Path.cwd()),
            not options.no_cache,
            options.select,
            options.ignore or frozenset(),
            _SHOWN_FIXES[options.output_format],
            lessons=options.summary,
        )
        self._project = self._job.project()
        self._places = Places(self._project)
        self._stdin = sys.stdin.buffer.read() if options.reads_stdin else b""
        self._problems: list[tuple[Path, str]] = []

    def run(self) -> int:
        options = self._options
        if options.python and not import_path(options.python):
            complain(f"--python: found no packages beside {options.python}; name the environment's own interpreter")
        if options.unsafe_fixes and not (options.fix or options.diff):
            complain("--unsafe-fixes changes nothing by itself: add --fix to apply the fixes, or --diff to see them")
        paths = self._find_paths()
        changes_files = options.fix or options.diff or options.add_ignores
        revision = None if options.since is None else Revision(options.since, self._first_folder())
        outcomes = self._change(paths) if changes_files else self._check(paths, self._job)
        self._problems += [(outcome.path, outcome.problem) for outcome in outcomes if outcome.problem]
        findings = distinct_findings(outcomes) if revision is None else self._new_since(revision, outcomes)
        if not options.diff:
            # The changed text of stdin has taken stdout.
            stream = sys.stderr if options.reads_stdin and changes_files else sys.stdout
            stream.write(render(options.output_format, findings, self._places, Painter.for_stream(stream)))
            stream.flush()
        self._sum_up(outcomes, findings)
        return 2 if self._problems else int(any(finding.severity is not Severity.HINT for finding in findings))

    def _first_folder(self) -> Path:
        return next(path for path in (self._named[0], *self._named[0].parents) if os.path.isdir(path))

    def _new_since(self, revision: Revision, outcomes: list[Outcome]) -> list[Finding]:
        from leaflint.cli.since import new_findings

        findings = new_findings(outcomes, revision, self._job, self._project)
        if old := len(distinct_findings(outcomes)) - len(findings):
            complain(f"left out {counted(old, 'finding')} that {self._options.since} has too")
        return findings

    def _find_paths(self) -> list[Path]:
        named = [
            path
            for path in self._named
            if not self._project.settings_for(path).excludes(path, is_folder=os.path.isdir(path))
            or not self._options.force_exclude
        ]
        if self._options.reads_stdin:
            return [accepted for path in named for accepted in self._accept_stdin(path)]
        return files_of(named, self._project, self._problems)

    def _accept_stdin(self, path: Path) -> list[Path]:
        try:
            self._project.set_file(source_from_bytes(path, self._stdin))
        except SourceError as error:
            self._problems.append((path, str(error)))
            return []
        return [path]

    def _check(self, paths: list[Path], job: Job) -> list[Outcome]:
        return check_files(paths, job, self._project, self._options.jobs)

    def _change(self, paths: list[Path]) -> list[Outcome]:
        """Fixes or silences what it can, and returns what is then true of the files."""
        from leaflint.fixer import Fixer

        stamps = {path: stamp_of(path) for path in paths}
        outcomes = self._check(paths, replace(self._job, fixes="none" if self._options.add_ignores else "unverified"))
        if not (self._options.diff or self._options.reads_stdin):
            remove_leftovers({*paths}.union(*(outcome.files for outcome in outcomes)))
        fixer = Fixer(self._project, unsafe=self._options.unsafe_fixes)
        if self._options.add_ignores:
            fixer.ignore(self._to_silence(outcomes))
        else:
            self._fix(fixer, outcomes)
        delivered = self._deliver(fixer, stamps)
        if delivered == len(fixer.changes):
            what = counted(fixer.count, "ignore" if self._options.add_ignores else "fix")
            complain(f"{'would apply' if self._options.diff else 'applied'} {what} in {counted(delivered, 'file')}")
        stale = [each.path for each in outcomes if each.findings or not each.files.isdisjoint(fixer.changes)]
        fresh = {outcome.path: outcome for outcome in self._check(stale, self._job)}
        return [fresh.get(outcome.path, outcome) for outcome in outcomes]

    def _to_silence(self, outcomes: list[Outcome]) -> list[Finding]:
        from leaflint.analysis import Analysis

        may_edit = Analysis(self._project).may_edit
        editable = [
            replace(each, findings=[finding for finding in each.findings if may_edit(finding.span.path, each.path)])
            for each in outcomes
        ]
        return [finding for finding in distinct_findings(editable) if finding.severity is not Severity.HINT]

    def _fix(self, fixer: Fixer, outcomes: list[Outcome]) -> None:
        entries = [outcome for outcome in outcomes if any(map(fixer.may_fix, outcome.findings))]
        for _ in range(_FIX_PASSES):
            changed_elsewhere: set[Path] = set()
            for entry in entries:
                before = dict(fixer.changes)
                try:
                    fixer.fix(entry.path)
                except Exception as error:
                    self._problems.append((entry.path, crashed(entry.path, error).problem))
                changed = {path for path, change in fixer.changes.items() if change != before.get(path)}
                changed_elsewhere |= {
                    other.path for other in outcomes if other is not entry and other.findings and other.files & changed
                }
            entries = [outcome for outcome in outcomes if outcome.path in changed_elsewhere]

    def _deliver(self, fixer: Fixer, stamps: dict[Path, Stamp]) -> int:
        """Writes or shows the changed files, and says how many it could."""
        from leaflint.cli.diff import print_diff

        options, delivered, stdout = self._options, 0, self._stdin
        for path, (before, after) in sorted(fixer.changes.items()):
            is_stdin = options.reads_stdin and path == self._named[0]
            try:
                if options.diff:
                    data = self._stdin if is_stdin else read_bytes(path)
                    print_diff(self._places.name(path), data, updated_bytes(data, before, after))
                elif is_stdin:
                    stdout = updated_bytes(self._stdin, before, after)
                    self._project.set_file(after)
                elif options.reads_stdin:
                    raise SourceError("is not the file on stdin, so it was left as it is")
                else:
                    self._project.invalidate(path)
                    twins = save(before, after, stamps.get(path))
                    also = f", and its {counted(twins, 'other hard link')}" if twins else ""
                    complain(f"changed {self._places.name(path)}{also}")
                delivered += 1
            except SourceError as error:
                self._problems.append((path, str(error)))
        if options.reads_stdin and not options.diff:
            sys.stdout.buffer.write(stdout)
        return delivered

    def _sum_up(self, outcomes: list[Outcome], findings: list[Finding]) -> None:
        checked = [outcome for outcome in outcomes if not outcome.problem]
        for outcome in outcomes:
            for note in outcome.notes:
                if self._options.verbose or (INTERNAL_ERROR in note and not outcome.problem):
                    complain(f"{self._places.name(outcome.path)}: {note}")
        for unanswered in unanswered_questions(outcomes):
            complain(unanswered)
        if self._options.verbose:
            lines, seconds = sum(outcome.lines for outcome in checked), time.perf_counter() - self._started
            complain(f"environment: {self._job.python or sys.prefix}")
            complain(f"{counted(lines, 'line')} in {seconds:.2f} s, {lines / seconds:,.0f} a second")
        for path, problem in dict.fromkeys(self._problems):
            complain(f"{self._places.name(path)}: {problem}")
        if not outcomes and not self._problems:
            complain("found no Python file or notebook to check")
        elif checked and self._options.output_format in ("full", "concise"):
            print(_summary(findings, len(checked)), tally(distinct_sites(checked)), file=sys.stderr)


def _summary(findings: list[Finding], files: int) -> str:
    severities = Counter(finding.severity for finding in findings)
    found = ", ".join(counted(severities[severity], severity) for severity in Severity if severities[severity])
    fixable = Counter(finding.fixes[0].safety for finding in findings if finding.fixes)
    flags = {Safety.SAFE: "--fix", Safety.UNSAFE: "--fix --unsafe-fixes"}
    offers = [f" {fixable[safety]:,} fixable with `{flag}`." for safety, flag in flags.items() if fixable[safety]]
    return f"Checked {counted(files, 'file')}: {found or 'no findings'}.{''.join(offers)}"
