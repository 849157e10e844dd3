"""The files in which `leaflint run` leaves its results."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path
from typing import Any

from leaflint.cli.terminal import Painter, complain
from leaflint.debug.job import Ended
from leaflint.debug.protection.wording import short_names
from leaflint.probe import ledger, verdict

OPTIONS = {
    "--report": "also write the findings as JSON, in the shape of `check`",
    "--summary": "also write the verdict, the findings, the modules and the protected files as JSON",
}
_VERSION = 1
_PROGRAMS = (".py", ".ipynb", ".sh")


class ResultError(Exception):
    """The message is for the user."""


class ResultFiles:
    def __init__(self, options: argparse.Namespace, program: list[str]) -> None:
        """Each is first written as for a run that never ended, so that an old one cannot pass for this run's."""
        self._paths: dict[str, Path] = {one: path for one in OPTIONS if (path := getattr(options, one[2:]))}
        for option, path in self._paths.items():
            if path.suffix in _PROGRAMS or str(path) == program[0]:
                problem = "it is a program; give the result a name of its own"
            elif sum(os.path.realpath(path) == os.path.realpath(one) for one in self._paths.values()) > 1:
                problem = "another result has that name too"
            else:
                problem = "it is a folder" if os.path.isdir(path) else ""
            if problem:
                raise ResultError(f"{option}: cannot write {str(path)!r}: {problem}")
        nothing = ledger.Outcome([], [], [], False, {})
        unfinished = verdict.judge(nothing, None)._replace(reason="the run has not ended")
        summary = {**_summary(nothing, unfinished, Ended(0)), "exit_status": None}
        for option, path in self._paths.items():
            is_plain = os.path.isfile(path) or not os.path.exists(path)
            if is_plain and (problem := _write(option, path, summary)):
                raise ResultError(problem)

    @property
    def are_wanted(self) -> bool:
        return bool(self._paths)

    def write(self, outcome: ledger.Outcome, judged: verdict.Verdict, ended: Ended) -> bool:
        summary = _summary(outcome, judged, ended) if self._paths else {}
        problems = [problem for option, path in self._paths.items() if (problem := _write(option, path, summary))]
        for problem in problems:
            complain(problem)
        return not problems


def _write(option: str, path: Path, summary: dict[str, Any]) -> str:
    """Gives the reason if it cannot."""
    text = json.dumps(summary["findings"] if option == "--report" else summary, indent=2) + "\n"
    try:
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        return f"{option}: cannot write {str(path)!r}: {error.strerror}"
    return ""


def _summary(outcome: ledger.Outcome, judged: verdict.Verdict, ended: Ended) -> dict[str, Any]:
    files = ended.files
    return {
        "version": _VERSION,
        "verdict": judged.word,
        "reason": judged.reason,
        "steps": judged.watched["steps"],
        "audited_steps": judged.watched["audited"],
        "processes": judged.processes,
        "exit_status": ended.status,
        "findings": _findings(outcome) if outcome.findings else [],
        "recorded_steps": judged.watched["recorded_steps"],
        "modules": judged.watched["modules"],
        "not_checked": judged.not_checked,
        "files": {
            "protected": short_names(files.protected),
            "created": short_names(files.created),
            "kept_in": os.pathsep.join(files.kept_in),
        },
        "notes": [*ended.notes, *files.problems],
    }


def _findings(outcome: ledger.Outcome) -> Any:
    from leaflint.cli.formats.json import render
    from leaflint.cli.formats.places import Places
    from leaflint.debug.observed import as_finding, in_notebooks
    from leaflint.project.project import Project

    project = Project(Path.cwd())
    findings = [as_finding(in_notebooks(record, outcome.cells, project), project) for record in outcome.findings]
    findings.sort(key=lambda one: (one.span, one.code))
    return json.loads(render(findings, Places(project), Painter(colour=False)))
