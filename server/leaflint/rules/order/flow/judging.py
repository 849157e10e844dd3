"""Keeps the slips of a file's functions that no path escapes."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from typing import Final

from leaflint.index import signs
from leaflint.index.functions import Entry
from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.probe.order import mistakes
from leaflint.probe.order.mistakes import Slip
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.order import telling
from leaflint.rules.order.flow import idle
from leaflint.rules.order.flow.calls import Call, Kind, receivers_of
from leaflint.rules.order.flow.outline import Outliner, TooLong, calls_in
from leaflint.rules.order.flow.paths import Path, paths_through, pruned
from leaflint.rules.order.flow.playing import slips_on
from leaflint.rules.order.flow.roles import Roles
from leaflint.source.file import SourceFile

# These need to know which parameters a backward reaches, what hooks see, or that nothing else runs a backward.
_LEFT_TO_RUNS: Final = (
    mistakes.MIXED,
    mistakes.FIRST_LOST,
    mistakes.NO_BACKWARD,
    mistakes.UNREACHED,
    mistakes.NOTHING_SCALED,
)
_OF_WINDOWS: Final = (mistakes.WINDOW_WIPED, mistakes.WINDOW_CLIPPED, mistakes.WINDOW_SCHEDULED)


def diagnoses(file: SourceFile, chapters: list[Entry]) -> Iterator[Diagnosis]:
    if not file.may_mention("step") or not file.may_mention("backward", "zero_grad", "clip_grad"):
        return
    own, outliner = signs.of(file), Outliner(file)
    stepping = own.functions.leading_to(e for e, facts in own.functions.facts.items() if "step" in facts.calls)
    judged: set[Entry] = set()
    found: dict[tuple[str, ast.AST], Diagnosis] = {}
    for entry in (*chapters, *own.functions.callers_first(stepping)):
        if entry not in judged and not (entry.function and entry.function.name.startswith("test")):
            with suppress(TooLong):
                for diagnosis in list(_judge(outliner, entry, file)):
                    found.setdefault((diagnosis.code, diagnosis.site.node), diagnosis)
                judged |= outliner.helpers
    yield from found.values()
    yield from idle.optimizers(outliner, file)


def _judge(outliner: Outliner, entry: Entry, file: SourceFile) -> Iterator[Diagnosis]:
    outline = outliner.outline(entry)
    calls = calls_in(outline)
    roles = Roles(calls)
    if not roles.optimizers:
        return
    hidden = roles.scalers if _unscales_elsewhere(file, calls) else set()
    paths = list(paths_through(pruned(outline, roles), entry.function or file.tree, roles))
    played = [(_calls_on(path), [s for s in slips_on(path, roles, hidden) if _counts(s, roles)]) for path in paths]
    seen: set[object] = set()
    for slip in sorted((slip for _, slips in played for slip in slips), key=lambda each: not each.mistake.raises):
        # A scaler's other faults may only follow from the first.
        key = slip.mistake.code if slip.mistake.code == "scaler-misuse" else (slip.mistake, slip.blamed.place)
        if key not in seen and _is_inescapable(slip, played):
            seen.add(key)
            yield telling.diagnosis(slip, _presumptions(slip))


def _calls_on(path: Path) -> set[Call]:
    return {event[0] for event in path.events if not isinstance(event, str)}


def _unscales_elsewhere(file: SourceFile, calls: list[Call]) -> bool:
    """A function that only clips and steps may be called after another has unscaled."""
    is_a_tail = all(call.kind not in (Kind.BACKWARD, Kind.UNSCALE) for call in calls)
    return is_a_tail and bool(receivers_of(file)["unscale_"])


def _counts(slip: Slip, roles: Roles) -> bool:
    key = slip.optimizer[0] if isinstance(slip.optimizer, tuple) else None
    if slip.mistake in _LEFT_TO_RUNS or (key is not None and key not in roles.optimizers):
        return False
    # Between two calls of the function, its caller may do the rest.
    turns = {[*act.origin.iterations()][-1].index for act in slip.acts}
    is_in_a_window = slip.mistake is mistakes.UNSCALED_TWICE and slip.blamed.origin.iteration.loop.periodic
    if len(turns) > 1 and slip.mistake not in _OF_WINDOWS and not is_in_a_window:
        return False
    if slip.mistake in (mistakes.PILED, mistakes.STEPPED_TWICE):
        return key in roles.built | roles.cleared or bool(slip.shows_at.place.scaler)  # Another may clear by itself.
    return True


def _is_inescapable(slip: Slip, played: list[tuple[set[Call], list[Slip]]]) -> bool:
    """Whether one of its calls has the mistake on every path on which it runs in a step.

    Two tests may be tied in a way that the code does not show, so a path that needs both may never be taken.
    """
    calls = {act.place for act in slip.acts}
    step = next((call for call in calls if call.kind is Kind.STEP), None)
    extra = {slip.blamed.place} if slip.mistake.blames_an_extra else set()
    needs_backward = any(call.kind is Kind.BACKWARD for ran, _ in played for call in ran)

    def is_a_step(ran: set[Call]) -> bool:
        steps = any(call.kind is Kind.STEP and (step is None or call.subject == step.subject) for call in ran)
        return steps and (not needs_backward or any(call.kind is Kind.BACKWARD for call in ran))

    anchors = [call for call in calls if call.kind is not Kind.CLEAR and call not in extra] or list(extra)
    return any(
        all(
            any(other.mistake is slip.mistake and anchor in {act.place for act in other.acts} for other in slips)
            for ran, slips in played
            if ran >= {anchor, *extra} and is_a_step(ran)
        )
        for anchor in anchors
    )


def _presumptions(slip: Slip) -> list[Presumption]:
    found = [Presumption(Ground.USUAL)]
    if slip.mistake in _OF_WINDOWS:
        found.append(telling.ACCUMULATES)
    if slip.mistake.code == "scaler-misuse" or slip.mistake is mistakes.SCALED_CLIP:
        found.append(telling.SCALES)
    return found
