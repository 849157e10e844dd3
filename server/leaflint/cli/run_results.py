"""The files in which `leaflint run` leaves its results."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from leaflint.cli.page import sections
from leaflint.cli.terminal import Painter, complain
from leaflint.debug.job import Ended
from leaflint.debug.protection.wording import short_names
from leaflint.probe import ledger, verdict

OPTIONS = {
    "--report": "also write the findings as JSON, in the shape of `check`",
    "--summary": "also write the verdict, the findings, the modules and the protected files as JSON",
    "--html": "also write one page with the verdict, the stories, and pictures of gradients and rates",
}
_VERSION = 1
_PROGRAMS = (".py", ".ipynb", ".sh")


class ResultError(Exception):
    """The message is for the user."""


class _Story(NamedTuple):
    finding: dict[str, Any]
    quoted: dict[str, Any]
    """The finding with its advice and its lines of code, for the page."""


class ResultFiles:
    def __init__(self, options: argparse.Namespace, program: list[str]) -> None:
        """Each is first written as for a run that never ended, so that an old one cannot pass for this run's."""
        self._program = program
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
        summary = {**_summary(unfinished, Ended(0), []), "exit_status": None}
        for option, path in self._paths.items():
            is_plain = os.path.isfile(path) or not os.path.exists(path)
            if is_plain and (problem := self._write(option, summary, [])):
                raise ResultError(problem)

    @property
    def are_wanted(self) -> bool:
        return bool(self._paths)

    def write(self, outcome: ledger.Outcome, judged: verdict.Verdict, ended: Ended) -> bool:
        stories = _stories(outcome) if self._paths and outcome.findings else []
        summary = _summary(judged, ended, [story.finding for story in stories])
        if "--summary" in self._paths:
            summary["learned"] = _learned(outcome)
        problems = [problem for option in self._paths if (problem := self._write(option, summary, stories))]
        for problem in problems:
            complain(problem)
        return not problems

    def _write(self, option: str, summary: dict[str, Any], stories: list[_Story]) -> str:
        """Gives the reason if it cannot."""
        if option == "--html":
            text = sections.render({**summary, "findings": [story.quoted for story in stories]}, self._program)
        else:
            text = json.dumps(summary["findings"] if option == "--report" else summary, indent=2) + "\n"
        try:
            self._paths[option].write_text(text, encoding="utf-8")
        except OSError as error:
            return f"{option}: cannot write {str(self._paths[option])!r}: {error.strerror}"
        return ""


def _summary(judged: verdict.Verdict, ended: Ended, findings: list[dict[str, Any]]) -> dict[str, Any]:
    files = ended.files
    return {
        "version": _VERSION,
        "verdict": judged.word,
        "reason": judged.reason,
        "steps": judged.watched["steps"],
        "audited_steps": judged.watched["audited"],
        "processes": judged.processes,
        "exit_status": ended.status,
        "findings": findings,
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


def _learned(outcome: ledger.Outcome) -> dict[str, Any]:
    from leaflint.debug.learned import learned_from

    return learned_from(outcome.learned, Path.cwd())


def _stories(outcome: ledger.Outcome) -> list[_Story]:
    from leaflint.cli.formats.json import render
    from leaflint.cli.formats.places import Places
    from leaflint.debug.observed import as_finding, in_notebooks
    from leaflint.project.project import Project

    project = Project(Path.cwd())
    places, stories = Places(project), []
    pairs = [(as_finding(in_notebooks(one, outcome.cells, project), project), one) for one in outcome.findings]
    for finding, record in sorted(pairs, key=lambda pair: (pair[0].span, pair[0].code)):
        (plain,) = json.loads(render([finding], places, Painter(colour=False)))
        spans = (finding.span, *(label.span for label in finding.related))
        own, *quotes = (places.file(span.path).line(span.line) for span in spans)
        related = [{**label, "quote": quote} for label, quote in zip(plain["related"], quotes, strict=True)]
        stories.append(_Story(plain, {**plain, "quote": own, "related": related, "advice": record["advice"]}))
    return stories
