"""Turns a slip, whose acts point at sites, into a diagnosis."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Final

from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.model.events import Event
from leaflint.probe.order import mistakes
from leaflint.probe.order.mistakes import Act, Slip
from leaflint.rules.diagnosis import Diagnosis, earlier, raises
from leaflint.rules.policy import Cost
from leaflint.source.file import SourceFile

ACCUMULATES: Final = Presumption(Ground.OPTION, "when gradients are accumulated over several batches")
SCALES: Final = Presumption(Ground.OPTION, "when the scaler is enabled")


def site_of(act: Act) -> Site:
    return event_of(act).site


def event_of(act: Act) -> Event:
    return act.origin if isinstance(act.origin, Event) else Event(act.origin)


def diagnosis(slip: Slip, presumes: Iterable[Presumption] = (), optimizer: str = "the optimizer") -> Diagnosis:
    mistake, site = slip.mistake, site_of(slip.blamed)
    notes = [(site_of(act), text) for act, text in slip.story]
    return Diagnosis(
        mistake.code,
        _cost(slip),
        mistake.message.format(optimizer),
        site,
        mistake.label,
        event_of(slip.shows_at),
        raises(mistake.raises) if mistake.raises else mistake.outcome,
        [(note, text + (earlier(note, site) if note.time < site.time else "")) for note, text in notes],
        mistake.advice,
        _variant(slip),
        presumes=list(presumes),
    )


def _variant(slip: Slip) -> str:
    if slip.mistake is mistakes.WIPED and site_of(slip.story[0][0]).loop_between(site_of(slip.blamed)):
        return "early-step"
    return slip.mistake.variant


def _cost(slip: Slip) -> Cost:
    if slip.mistake is mistakes.WINDOW_SCHEDULED:
        # A schedule that is as long as the loader is meant to move with every batch.
        return Cost.HARMS if _counts_windows(site_of(slip.blamed).file) else Cost.WASTES
    return Cost.RAISES if slip.mistake.raises else Cost.WASTES if slip.mistake.is_slight else Cost.HARMS


@syntax.per_node
def _counts_windows(file: SourceFile) -> bool:
    """Whether it divides a number of batches by something that it also takes remainders by, or gives to Accelerate."""
    operations = [each for each in ast.walk(file.tree) if isinstance(each, ast.BinOp)]
    periods = {syntax.last_name(each.right) for each in operations if isinstance(each.op, ast.Mod)}
    scopes = (facts_of(file.tree), *signs.of(file).functions.facts.values())
    given = (each for facts in scopes for each in facts.keywords.get("gradient_accumulation_steps", ()))
    periods = {*periods, *map(syntax.last_name, given)} - {""}
    return any(
        any(map(facts_of(each.right).mentions, periods))
        for each in operations
        if isinstance(each.op, ast.FloorDiv) or (isinstance(each.op, ast.Div) and "len" in facts_of(each.left).calls)
    )
