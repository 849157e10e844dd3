"""SARIF 2.1.0, for code scanning."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from urllib.parse import quote

from leaflint.cli.fingerprints import digests
from leaflint.cli.formats.places import Place, Places
from leaflint.cli.terminal import Painter
from leaflint.cli.version import version
from leaflint.rules.catalog import Page, all_pages
from leaflint.rules.finding import Finding, Fix, Severity
from leaflint.source.span import Label, Span

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.HINT: "note"}

Json = dict[str, object]


def render(findings: list[Finding], places: Places, paint: Painter) -> str:
    pages, places = all_pages(), places.in_repository()
    driver = {"name": "leaflint", "version": version(), "rules": [_rule(page) for page in pages.values()]}
    results = [
        _result(finding, list(pages).index(finding.code), places) | {"partialFingerprints": {"statement/v1": digest}}
        for finding, digest in zip(findings, digests(map(places.fingerprint, findings)), strict=True)
    ]
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "newlineSequences": ["\r\n", "\n", "\r"],
        "results": results,
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(page: Page) -> Json:
    return {
        "id": page.code,
        "shortDescription": {"text": _without_placeholders(page.title)},
        "fullDescription": {"text": _without_placeholders(page.section("What happens"))},
        "help": {
            "text": _without_placeholders(page.section("What to do")),
            "markdown": _without_placeholders(page.markdown),
        },
    }


def _result(finding: Finding, rule_index: int, places: Places) -> Json:
    fixes = [fix for fix in finding.fixes if all(places.of(edit.span).cell is None for edit in fix.edits)]
    return {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": _LEVELS[finding.severity],
        "message": _message_with_links(finding, places),
        "locations": [_location(finding.span, places)],
        "relatedLocations": [
            {"id": number, "message": _message(label.message, places.of(label.span)), **_location(label.span, places)}
            for number, label in enumerate(finding.related, 1)
        ],
        "codeFlows": [_code_flow(finding, places)] if finding.related else [],
        "fixes": [_fix(fix, places) for fix in fixes],
    }


def _message_with_links(finding: Finding, places: Places) -> Json:
    """Code scanning shows a related location only where the message links to it."""
    message = _message(finding.message, places.of(finding.span))["text"]
    labels = (_without_placeholders(re.sub(r"[\\\[\]]", r"\\\g<0>", label.message)) for label in finding.related)
    links = "; ".join(f"[{label}]({number})" for number, label in enumerate(labels, 1))
    return {"text": f"{message}. See: {links}" if links else message}


def _code_flow(finding: Finding, places: Places) -> Json:
    steps = list(finding.related)
    failure = next((index for index, step in enumerate(steps) if step.span == finding.failure), len(steps))
    # A story keeps no times. The line to change comes before the place where the fault shows.
    steps.insert(failure, Label(finding.span, finding.label or finding.message))
    locations = [
        {"message": _message(step.message, places.of(step.span)), **_location(step.span, places)} for step in steps
    ]
    return {"threadFlows": [{"locations": [{"location": location} for location in locations]}]}


def _fix(fix: Fix, places: Places) -> Json:
    replacements: dict[str, list[Json]] = {}
    for place, text in map(places.of_edit, fix.edits):
        replacement: Json = {"deletedRegion": _region(place), "insertedContent": {"text": text}}
        replacements.setdefault(place.path, []).append(replacement)
    changes = [{"artifactLocation": _artifact(path), "replacements": own} for path, own in replacements.items()]
    return {"description": _message(fix.title), "artifactChanges": changes, "properties": {"safety": fix.safety}}


def _location(span: Span, places: Places) -> Json:
    place = places.of(span)
    # SARIF knows nothing of cells. Code scanning needs some region, and the message names the true place.
    region = _region(place) if place.cell is None else {"startLine": 1}
    return {"physicalLocation": {"artifactLocation": _artifact(place.path), "region": region}}


def _artifact(path: str) -> Json:
    return {"uri": Path(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(path))}


def _region(place: Place) -> Json:
    return {
        "startLine": place.line,
        "startColumn": place.column,
        "endLine": place.end_line,
        "endColumn": place.end_column,
    }


def _message(text: str, place: Place | None = None) -> Json:
    if place and place.cell is not None:
        text = f"cell {place.cell}, line {place.line}: {text}"
    # In SARIF's plain text, `[a](b)` is a link.
    return {"text": _without_placeholders(re.sub(r"\[([^\[\]]*)\]\(", r"\\[\1\\](", text))}


def _without_placeholders(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
