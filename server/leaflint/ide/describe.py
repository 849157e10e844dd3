"""A fact in words. Code is in backticks, as in a finding's message."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from leaflint.ide.facts import BackwardFact, Fact, Remark, TensorFact
from leaflint.rules.finding import Finding
from leaflint.source.span import Label, Span

_MOST_LISTED = 12
_MOST_DOUBTS = 3
_LEAF = {True: "leaf tensor", False: "non-leaf tensor", None: "tensor (leaf or not: unknown)"}
_REQUIRES_GRAD = {True: "requires grad", False: "does not require grad", None: "requires grad: unknown"}


@dataclass(frozen=True, slots=True)
class Description:
    heading: str
    points: tuple[str, ...]

    def plain(self) -> str:
        return "\n".join([self.heading, *(f"- {point}" for point in self.points)])

    def markdown(self) -> str:
        return "\n".join([_escaped(self.heading), "", *(f"- {_escaped(point)}" for point in self.points)]).rstrip()


def describe(fact: Fact, place: Callable[[Span], str]) -> Description:
    """`place` says where a span is."""
    return _tensor(fact, place) if isinstance(fact, TensorFact) else _backward(fact, place)


def describe_failure(finding: Finding, place: Callable[[Span], str]) -> Description:
    """For the place where a fault shows, which is not the line to change."""
    outcome = next(label.message for label in finding.related if label.span == finding.failure)
    return Description(f"`{finding.code}`: {outcome}", (f"{finding.message} ({place(finding.span)})",))


def _tensor(fact: TensorFact, place: Callable[[Span], str]) -> Description:
    if fact.in_training:
        trained = _tensor(fact.in_training, place)
        return Description(f"{trained.heading} while grad mode is on", trained.points)

    def located(label: Label) -> str:
        return f"{label.message} ({place(label.span)})"

    points = _why(fact.doubts, place)
    if fact.made:
        points.append(f"made by {located(fact.made)}")
    if fact.view_of:
        points.append(f"a view of {located(fact.view_of)}")
    if fact.cut_by:
        points.append(f"cut from the graph by {located(fact.cut_by)}")
    if fact.saved_by:
        points.append(f"saved for backward by {_listed([located(label) for label in fact.saved_by])}")
    if fact.grad:
        points.append(_said(fact.grad, place))
    return Description(
        f"`{fact.name}`: {_LEAF[fact.leaf]}, {_REQUIRES_GRAD[fact.requires_grad]}", (*points, *fact.caveats)
    )


def _backward(fact: BackwardFact, place: Callable[[Span], str]) -> Description:
    by_reason: dict[Remark, list[str]] = {}
    for name, reason in fact.missed:
        by_reason.setdefault(reason, []).append(name)
    points = []
    if fact.reached:
        points.append(f"a gradient goes to {_names(fact.reached)}")
    if fact.possible:
        points.append(f"a gradient may go to {_names(fact.possible)}")
    points += (f"no gradient for {_names(names)}: {_said(reason, place)}" for reason, names in by_reason.items())
    if not fact.complete:
        where = "on other paths " if fact.is_followed_at_times else ""
        points.append(f"{where}part of the graph is unknown, so parameters that are not named here may get a gradient")
    points += _why(fact.doubts, place)
    return Description("`backward()`", (*points, *fact.caveats))


def _why(doubts: Sequence[Remark], place: Callable[[Span], str]) -> list[str]:
    return [f"unknown because {_said(doubt, place)}" for doubt in doubts[:_MOST_DOUBTS]]


def _said(remark: Remark, place: Callable[[Span], str]) -> str:
    return f"{remark.text} ({place(remark.span)})" if remark.span else remark.text


def _names(names: Sequence[str]) -> str:
    return _listed([f"`{name}`" for name in names])


def _listed(items: Sequence[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def _escaped(text: str) -> str:
    """Markdown in which only the code spans have a meaning."""
    parts = re.split(r"(`[^`]+`)", " ".join(text.split()))
    parts[::2] = (re.sub(r"([\\`*_\[\]<>&#|~$!])", r"\\\1", prose) for prose in parts[::2])
    return "".join(parts)
