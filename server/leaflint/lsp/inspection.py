"""Hover, inlay hints and the graph: facts about tensors, in the editor's terms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from lsprotocol import types

from leaflint.ide.collect import FileFacts
from leaflint.ide.describe import Description, describe, describe_failure
from leaflint.ide.facts import Fact, Graph, TensorFact
from leaflint.ide.lookup import covers, fact_at, fact_on_line
from leaflint.ide.observations import observation_at
from leaflint.lsp.diagnostics import Problem
from leaflint.lsp.places import Places
from leaflint.lsp.worker import IsCancelled
from leaflint.lsp.workspace import Workspace
from leaflint.source.span import Span

# The editor folds a graph by module, so it can take a whole network.
_MOST_NODES = 2_000


@dataclass(frozen=True, slots=True)
class Subject:
    """The text that a question is about."""

    workspace: Workspace
    path: Path
    uri: str
    callers: tuple[Path, ...]

    @property
    def places(self) -> Places:
        return self.workspace.places(self.path)

    @property
    def facts(self) -> FileFacts:
        return self.workspace.facts(self.path, self.callers)


def hover(
    subject: Subject, position: types.Position, stories: list[Problem], cancelled: IsCancelled
) -> types.Hover | None:
    places = subject.places
    point = places.point(subject.path, subject.uri, position)
    if point is None:
        return None

    def name(span: Span) -> str:
        return places.name(span, subject.path)

    fact = fact_at(subject.facts.on_line(point[0], cancelled), *point)
    failures = [
        finding
        for finding in (problem.finding for problem in stories if not problem.echo)
        if finding.failure and finding.failure.path == subject.path and covers(finding.failure, *point)
    ]
    project = subject.workspace.analysis(subject.path).project
    observed = observation_at(project.load(subject.path), project, *point)
    descriptions = [describe(fact, name)] if fact else []
    if observed and fact and fact.span == observed.span:
        descriptions = [replace(descriptions[0], points=(observed.text, *descriptions[0].points))]
    elif observed:
        descriptions.append(Description(f"`{observed.name}`", (observed.text,)))
    descriptions += (describe_failure(own, name) for own in failures)
    if not descriptions:
        return None
    if subject.workspace.client.markdown_hover:
        content = types.MarkupContent(types.MarkupKind.Markdown, "\n\n".join(own.markdown() for own in descriptions))
    else:
        content = types.MarkupContent(types.MarkupKind.PlainText, "\n\n".join(own.plain() for own in descriptions))
    return types.Hover(content, places.location(fact.span).range if fact else None)


def inlay_hints(subject: Subject, visible: types.Range, cancelled: IsCancelled) -> list[types.InlayHint]:
    places = subject.places
    hints = []
    blocks = subject.facts.by_block(places.lines(subject.path, subject.uri, visible), cancelled)
    for fact in (fact for block in blocks for fact in block.tensors):
        if fact.hint:
            end = places.location(replace(fact.span, line=fact.span.end_line, column=fact.span.end_column))
            if visible.start <= end.range.end <= visible.end:
                hints.append(types.InlayHint(end.range.end, fact.hint, padding_left=True))
    return hints


def graph(
    subject: Subject, position: types.Position, stories: list[Problem], cancelled: IsCancelled
) -> dict[str, Any] | None:
    """The graph behind what is under the cursor, or else behind what its line is about."""
    places = subject.places
    point = places.point(subject.path, subject.uri, position)
    if point is None:
        return None
    facts = subject.facts.on_line(point[0], cancelled)
    fact = fact_at(facts, *point) or fact_on_line(facts, point[0])
    if fact is None:
        return None
    drawn = fact.draw(cancelled, _MOST_NODES)
    return {
        "title": _title(fact),
        "truncated": drawn.truncated,
        "fault": _fault(drawn, stories),
        "nodes": [
            {
                "label": node.label,
                "kind": node.kind,
                "location": node.span and places.location(node.span),
                "variable": node.variable,
                "group": node.group,
            }
            for node in drawn.nodes
        ],
        "edges": [{"source": edge.source, "target": edge.target, "state": edge.state} for edge in drawn.edges],
        "groups": [
            {
                "label": group.label,
                "kind": group.kind,
                "variable": group.variable,
                "parent": group.parent,
            }
            for group in drawn.groups
        ],
    }


def _fault(drawn: Graph, stories: list[Problem]) -> int | None:
    """The node to look at first. A cut is no fault unless a finding says so."""
    blamed = {(problem.finding.span.path, problem.finding.span.line) for problem in stories}
    suspects = chain(
        (edge.target for edge in drawn.edges if edge.state == "overwritten"),
        (index for index, node in enumerate(drawn.nodes) if node.span and (node.span.path, node.span.line) in blamed),
        (edge.target for edge in drawn.edges if edge.state == "freed"),
    )
    return next(suspects, None)


def _title(fact: Fact) -> str:
    return fact.name if isinstance(fact, TensorFact) else "backward()"
