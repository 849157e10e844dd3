"""Answers the probe's question: what do the settings and the static analysis say of the fault that it has seen?"""

from __future__ import annotations

import contextlib
import difflib
import json
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from leaflint.analysis import Analysis
from leaflint.debug.observed import line_span
from leaflint.interpreter.state.errors import Cancelled
from leaflint.project.codes import CODES
from leaflint.project.ignores import IgnoreComments
from leaflint.project.project import Project
from leaflint.rules.finding import Finding, Fix
from leaflint.source.edits import edits_by_path
from leaflint.source.errors import SourceError
from leaflint.source.span import Label, Span

Line = tuple[Path, int]

_SECONDS = 8
# A run and a reading can see one mistake from different sides. It then goes by the code that `check` gives it.
_KIN = (
    {"silent-cut", "constant-term", "view-misuse", "checkpoint-misuse", "bad-freeze"},
    {"unoptimized-parameter", "stale-optimizer", "lost-parameter", "unregistered-module"},
    {"step-order", "missing-zero-grad", "scaler-misuse"},
    {"graph-leak", "eval-graph", "second-backward"},
    {"nan-gradient", "where-nan"},
)


def main(question: str) -> None:
    """Prints a list: the lines that the source adds to the story, and then one object with the verdict."""
    asked = json.loads(question)
    project = Project(Path(asked["root"]))
    stack, told = ([(Path(path).resolve(), line) for path, line in asked[name]] for name in ("stack", "told"))
    verdict: dict[str, Any] = {}
    labels: list[Label] = []
    code, spans = asked["code"], [line_span(project, str(path), line) for path, line in told]
    deadline = time.monotonic() + _SECONDS
    with contextlib.suppress(Cancelled, SourceError):
        analysis = Analysis(_without_ignore_comments(project, {path for path, _ in told}))
        # The outermost file is the entry point, from which the analysis sees the most.
        entries = [*(Path(path).resolve() for path in asked["entries"]), *(path for path, _ in (*stack[::-1], *told))]
        for entry in dict.fromkeys(entries):
            findings = analysis.check(entry, cancelled=lambda: time.monotonic() > deadline).findings
            finding = _same_mistake(findings, code, told) if asked["silent"] else _failing_at(findings, code, stack[0])
            if asked.get("blind") and (finding := finding or _cause_of(findings, code, told)):
                verdict["message"] = finding.message
            if finding is not None:
                labels = _story_of(finding) if "message" in verdict or not asked["silent"] else []
                code, spans = finding.code if asked["silent"] else code, [finding.span, *spans]
                verdict["span"] = asdict(finding.span)
                fixes = analysis.verified_fixes(finding, entry, cancelled=lambda: time.monotonic() > deadline)
                verdict["fixes"] = [{**asdict(fix), "changes": list(_changes(fix, project))} for fix in fixes]
                break
    verdict |= {"code": code, "silenced": any(_is_silenced(project, one, spans) for one in {code, asked["code"]})}
    verdict["severity"] = project.settings_for(spans[0].path).severity.get(code)
    lines = [{"path": one.span.path, "line": one.span.line, "text": one.message} for one in labels]
    print(json.dumps([*lines, verdict], default=str))


def _without_ignore_comments(project: Project, paths: set[Path]) -> Project:
    """A comment at the line that `check` names has to silence the run too, so that finding must still be seen."""
    bare = Project(project.root)
    for path in paths:
        text = project.load(path).text
        if "leaflint:" in text:
            bare.set_overlay(path, text.replace("leaflint:", "leaflint;"))
    return bare


def _is_silenced(project: Project, code: str, spans: list[Span]) -> bool:
    settings = project.settings_for(spans[0].path)
    if code in CODES and not settings.reports(code, spans[0].path):
        return True
    with contextlib.suppress(SourceError):
        return any(IgnoreComments(project.load(span.path)).silences(code, span) for span in spans)
    return False


def _same_mistake(findings: list[Finding], code: str, told: list[Line]) -> Finding | None:
    """The first of the story's lines is the one that it blames."""
    kin = _kin_of(code)
    for finding in sorted(findings, key=lambda finding: finding.code != code):
        spans = [finding.span, *(label.span for label in finding.related)]
        if finding.code in kin and any(_covers(span, told[0]) for span in spans):
            return finding
    own = (finding for finding in findings if finding.code == code)
    return next((finding for finding in own if any(_covers(finding.span, line) for line in told)), None)


def _kin_of(code: str) -> set[str]:
    return next((codes for codes in _KIN if code in codes), {code})


def _cause_of(findings: list[Finding], code: str, told: list[Line]) -> Finding | None:
    """For a story that knows no line to blame: a finding of its kind that shares a line with it."""
    for finding in (finding for finding in findings if finding.code in _kin_of(code)):
        if any(_covers(label.span, line) for label in finding.related for line in told):
            return finding
    return None


def _failing_at(findings: list[Finding], code: str, line: Line) -> Finding | None:
    failing = [
        finding
        for finding in findings
        if any(_covers(span, line) for span in (finding.span, *(label.span for label in finding.related[-1:])))
    ]
    # One statement can have several faults; only a lone finding is trusted under another rule's name.
    matching = [finding for finding in failing if finding.code == code] or (failing if len(failing) == 1 else [])
    return next(iter(matching), None)


def _covers(span: Span, line: Line) -> bool:
    return span.path.resolve() == line[0] and span.line <= line[1] <= span.end_line


def _story_of(finding: Finding) -> list[Label]:
    # The probe has seen the real calls.
    related = [label for label in finding.related if not label.message.startswith("called from")]
    return [*related[:-1], Label(finding.span, finding.label or finding.message), *related[-1:]]


def _changes(fix: Fix, project: Project) -> Iterator[str]:
    for path, edits in edits_by_path(fix.edits).items():
        file = project.load(path)
        before, after = file.lines, file.edited(edits).lines
        for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
            if kind != "equal":
                yield f"{path.name}, {'before ' * (kind == 'insert')}line {start + 1}:"
                yield from (f"- {line}" for line in before[start:end])
                yield from (f"+ {line}" for line in after[new_start:new_end])
