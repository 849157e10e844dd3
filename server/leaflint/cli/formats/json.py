"""A list of findings, for programs."""

from __future__ import annotations

import json
from dataclasses import asdict

from leaflint.cli.formats.places import Place, Places
from leaflint.cli.terminal import Painter
from leaflint.rules.finding import Finding, Fix


def render(findings: list[Finding], places: Places, paint: Painter) -> str:
    return json.dumps([_finding(finding, places) for finding in findings], indent=2) + "\n"


def _finding(finding: Finding, places: Places) -> dict[str, object]:
    return {
        "code": finding.code,
        "severity": finding.severity,
        "ground": finding.ground,
        "message": finding.message,
        **_place(places.of(finding.span)),
        "related": [{"message": label.message, **_place(places.of(label.span))} for label in finding.related],
        "fixes": [_fix(fix, places) for fix in finding.fixes],
    }


def _fix(fix: Fix, places: Places) -> dict[str, object]:
    edits = [{**_place(place), "text": text} for place, text in map(places.of_edit, fix.edits)]
    return {"title": fix.title, "safety": fix.safety, "edits": edits}


def _place(place: Place) -> dict[str, object]:
    return {key: value for key, value in asdict(place).items() if value is not None}
