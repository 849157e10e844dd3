"""A finding as the editor shows it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from attrs import evolve
from lsprotocol import types

from leaflint.lsp.client import Client
from leaflint.lsp.observed import OBSERVED
from leaflint.lsp.places import Places
from leaflint.rules.catalog import all_pages
from leaflint.rules.finding import Finding, Lack, Severity
from leaflint.rules.registry import lack_of
from leaflint.source.span import Label, Span

SOURCE = "leaflint"
OBSERVED_SOURCE = "leaflint run"
_SEVERITIES = {
    Severity.ERROR: types.DiagnosticSeverity.Error,
    Severity.WARNING: types.DiagnosticSeverity.Warning,
    Severity.HINT: types.DiagnosticSeverity.Hint,
}


@dataclass(frozen=True, slots=True)
class Problem:
    finding: Finding
    entry: Path
    """The file whose run showed it."""
    uri: str
    diagnostic: types.Diagnostic
    steps: tuple[types.Location, ...]
    """The rest of its story, in the order of `finding.related`."""
    echo: tuple[str, types.Diagnostic] | None
    """A note, with its URI, for the place where the fault shows, if that is in another file."""
    is_observed: bool = False

    @property
    def key(self) -> object:
        """The same for every telling of one fault."""
        return self.finding.code, self.finding.span, self.is_observed and self.finding.message

    @property
    def lacks(self) -> Lack | None:
        """What further typing could supply to end it. An error, and what a run has seen, wait for nothing."""
        is_settled = self.diagnostic.source != SOURCE or self.finding.severity is Severity.ERROR
        return None if is_settled else lack_of(self.finding)

    def passes_through(self, path: Path) -> bool:
        return self.finding.span.path == path or any(label.span.path == path for label in self.finding.related)

    def shown_in(self) -> set[Path]:
        return {self.finding.span.path, *([self.finding.failure.path] if self.echo and self.finding.failure else ())}


def problem_of(finding: Finding, entry: Path, places: Places, client: Client, *, is_observed: bool = False) -> Problem:
    diagnostic = _diagnostic(finding, finding.span, finding.message, finding.related, places, client)
    diagnostic.source = OBSERVED_SOURCE if is_observed else SOURCE
    steps = tuple(places.location(label.span) for label in finding.related)
    echo = _echo(finding, places, client)
    return Problem(finding, entry, places.location(finding.span).uri, diagnostic, steps, echo, is_observed)


def told_once(problems: list[Problem]) -> list[Problem]:
    """A fault that was both read and observed keeps the telling that has fixes, and says that a run saw it."""
    read = [problem for problem in problems if not problem.is_observed]
    only_observed = []
    for observed in (problem for problem in problems if problem.is_observed):
        index = next((at for at, own in enumerate(read) if _is_one_fault(own.finding, observed.finding)), None)
        if index is None:
            only_observed.append(observed)
        elif observed.finding.message.startswith(OBSERVED) and read[index].diagnostic.source == SOURCE:
            own = read[index].diagnostic
            severity = min(filter(None, (own.severity, observed.diagnostic.severity)))
            confirmed = evolve(own, message=OBSERVED + own.message, source=OBSERVED_SOURCE, severity=severity)
            read[index] = replace(read[index], diagnostic=confirmed)
    return [*read, *only_observed]


def _is_one_fault(one: Finding, other: Finding) -> bool:
    return one.code == other.code and (_tells_of(one, other.span) or _tells_of(other, one.span))


def _tells_of(finding: Finding, place: Span) -> bool:
    spans = (finding.span, *(label.span for label in finding.related))
    return any(span.path == place.path and span.line <= place.line <= span.end_line for span in spans)


def _echo(finding: Finding, places: Places, client: Client) -> tuple[str, types.Diagnostic] | None:
    failure = finding.failure
    if failure is None or failure.path == finding.span.path:
        return None
    outcome = next(label.message for label in finding.related if label.span == failure)
    message = f"{outcome}; the cause is at {places.name(finding.span, failure.path)}"
    cause = [Label(finding.span, finding.message)]
    diagnostic = _diagnostic(replace(finding, advice=""), failure, message, cause, places, client)
    diagnostic.severity = types.DiagnosticSeverity.Information
    return places.location(failure).uri, diagnostic


def _diagnostic(
    finding: Finding, span: Span, message: str, story: Iterable[Label], places: Places, client: Client
) -> types.Diagnostic:
    lines = [message]
    related = None
    if client.related_information:
        related = [_related(label, places) for label in story]
    else:
        lines += (f"{places.name(label.span, span.path)}: {label.message}" for label in story)
    if finding.advice:
        lines.append(f"help: {finding.advice}")
    page = all_pages().get(finding.code) if client.code_links else None
    return types.Diagnostic(
        range=places.location(span).range,
        message="\n".join(lines),
        severity=_SEVERITIES[finding.severity],
        code=finding.code,
        code_description=types.CodeDescription(page.path.as_uri()) if page else None,
        source=SOURCE,
        related_information=related,
    )


def _related(label: Label, places: Places) -> types.DiagnosticRelatedInformation:
    span, message = label.span, label.message
    if not places.has_positions(span.path):
        message = f"{places.name(span, span.path)}: {message}"
    return types.DiagnosticRelatedInformation(places.location(span), message)
