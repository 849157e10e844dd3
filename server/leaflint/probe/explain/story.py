"""A story: what went wrong, told over a few lines of the program."""

from __future__ import annotations

import linecache
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from ..output import output
from ..sites import Place, Site, places_of
from ..wording import printable
from .pages import wording
from .source import passes_arguments

MOST_LINES = 6
CALLED_FROM = "(called from here)"
_WIDEST_QUOTE = 160


class Weight(IntEnum):
    """When a story has too many lines, the lightest are left out."""

    CONTEXT = 0
    STATIC = 1
    DETAIL = 2
    ESSENTIAL = 3


class Step(NamedTuple):
    place: Place
    text: str
    weight: Weight


class Story:
    def __init__(self, code: str, headline: str = "", ending: Iterable[Place] = ()) -> None:
        self.code = code
        self.headline = headline
        self.steps: list[Step] = []
        self.advice = ""
        """Replaces the page's advice, where what happened allows a more exact one."""
        self.ending = list(ending)
        """The stack at the failure, innermost first."""
        self.last_words = "raises here"
        self.silent = False
        """Whether an audit found it, and PyTorch said nothing."""
        self.is_blind = False
        """Whether the run showed only the symptom, so that the source has to give the cause."""
        self.severity = "error"
        self.blame: Place | None = None
        self.changes: list[str] = []
        """The lines that the fix removes and adds."""

    def blamed(self) -> Place | None:
        """The line to change."""
        causes = [step.place for step in self.steps if step.weight == Weight.ESSENTIAL]
        return self.blame or next(iter([*causes[-1:], *self.ending, *(step.place for step in self.steps)]), None)

    def message(self) -> str:
        return self.headline or wording(self.code).summary

    def add(self, place: Place | None, text: str, weight: Weight = Weight.ESSENTIAL) -> None:
        if place is not None and all((step.place, step.text) != (place, text) for step in self.steps):
            self.steps.append(Step(place, text, weight))

    def add_site(self, site: Site | None, text: str, weight: Weight = Weight.ESSENTIAL) -> None:
        """Adds a statement, and those that called it as far as the traceback does not show them."""
        places = places_of(site or ())
        if places:
            self.add(places[0], text, weight)
        is_built = any(code.co_name == "__init__" for code, _ in (site or ())[:1])
        callers = [one for one in places[1:2] if is_built or passes_arguments(one)] if self.silent else places[1:]
        for caller in callers:
            if caller not in self.ending:
                self.add(caller, CALLED_FROM, Weight.CONTEXT)

    def add_failure_callers(self) -> None:
        for caller in self.ending[1:3]:
            if passes_arguments(caller):
                self.add(caller, "this call leads to the failure", Weight.CONTEXT)

    def told(self) -> list[Step]:
        """The steps that fit, in order, with the failure last."""
        steps = list(self.steps)
        if self.ending and self.last_words:
            steps.append(Step(self.ending[0], self.last_words, Weight.ESSENTIAL))
        weights = dict.fromkeys(self.ending[: bool(self.last_words)], Weight.ESSENTIAL)
        for step in steps:
            weights[step.place] = max(step.weight, weights.get(step.place, step.weight))
        kept = sorted(weights, key=lambda place: -weights[place])[:MOST_LINES]
        return [
            step
            for step in steps
            if step.place in kept and (step.weight > Weight.STATIC or step.weight == weights[step.place])
        ]

    def render(self) -> str:
        page = wording(self.code)
        lines = [f"leaflint: {self.code}: {self.message()}" + " (hint)" * (self.severity == "hint")]
        steps = self.told()
        for step, following in zip(steps, [*steps[1:], None]):
            lines.append(f"  {show(step.place)}: {step.text}")
            quote = linecache.getline(*step.place).strip()
            if quote and (following is None or following.place != step.place):
                lines.append(f"      {quote[:_WIDEST_QUOTE]}")
        if output.test:
            lines.append(f"  = test: {output.test}")
        if self.headline and page.summary:
            lines.append(f"  = rule: {page.summary}")
        if self.advice or page.advice:
            lines.append(f"  = fix: {self.advice or page.advice}")
        lines += [f"      {change[:_WIDEST_QUOTE]}" for change in self.changes]
        lines.append(f"  = more: leaflint explain {self.code}")
        return "".join(printable(line) + "\n" for line in lines)


def show(place: Place) -> str:
    return f"{output.show_path(place.path)}:{place.line + output.lines_above.get(place.path, 0)}"
