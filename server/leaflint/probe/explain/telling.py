"""Finishes a story: applies the settings and ignore comments, adds the fix, and enters it in the run's ledger."""

from __future__ import annotations

import linecache
import os
import re
from typing import Any

from .. import ledger
from ..guard import harmless
from ..output import output
from ..sites import Place
from . import static
from .story import Story

_MOST_CHANGES = 12
_MOST_RECORDS = 200
_IGNORE = re.compile(r"#\s*leaflint\s*:\s*ignore\s*\[([^\]#]*)\]")

_records: dict[object, dict[str, Any]] = {}


def finished(story: Story) -> str:
    """The text to show. A fault that PyTorch raised or warned of is explained whatever the settings say."""
    key = (story.code, story.blamed())
    is_hint = story.severity == "hint"
    is_told = key in _records and (is_hint or _records[key]["severity"] != "hint")  # A hint may turn into a warning.
    if story.silent and (is_told or is_ignored(story) or not ledger.claim((key, is_hint))):
        return ""
    verdict: dict[str, Any] = {}
    with harmless:
        verdict = static.consult(story)
    if story.silent and verdict.get("silenced"):
        return ""
    story.code = verdict.get("code", story.code)
    if story.is_blind and "message" in verdict:
        symptom = story.headline.partition(": ")[0]
        cause = verdict["message"].partition(": ")[2] or verdict["message"]
        story.headline = verdict["message"] = f"{symptom}: {cause} (from the source)"
        story.blame, story.advice = Place(verdict["span"]["path"], verdict["span"]["line"]), ""
    for fix in verdict.get("fixes", ())[:1]:
        story.advice, story.changes = fix["title"], fix["changes"][:_MOST_CHANGES]
    with harmless:
        if not verdict.get("silenced") and len(_records) < _MOST_RECORDS:
            _records[key] = {**record(story), **{k: v for k, v in verdict.items() if v}}
            ledger.save("findings", list(_records.values()))
    return story.render()


def is_ignored(story: Story) -> bool:
    """This also serves a notebook's cells, which the static analysis cannot read."""
    comments = (_IGNORE.search(linecache.getline(*step.place)) for step in story.told())
    return any(story.code in comment[1].replace(",", " ").split() for comment in comments if comment)


def record(story: Story) -> dict[str, Any]:
    path, line = story.blamed() or ("<unknown>", 1)
    return {
        "code": story.code,
        "severity": story.severity,
        "message": story.message() + (f" (in {output.test})" if output.test else ""),
        "advice": story.advice,
        "place": [os.path.abspath(path), line],
        "steps": [[os.path.abspath(step.place.path), step.place.line, step.text] for step in story.told()],
    }
