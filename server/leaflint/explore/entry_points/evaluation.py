"""A function that evaluates a model runs with grad mode on, unless it or one of its callers turns that off."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from leaflint.index.facts import Facts, facts_of
from leaflint.interpreter.state.paths import Basis
from leaflint.interpreter.state.values import Function
from leaflint.model.world import World

CALLER_RECORDS: Final = "unless its caller turns grad mode off"
_SWITCHES: Final = ("no_grad", "inference_mode", "set_grad_enabled")


def evaluates_unguarded(facts: Facts) -> bool:
    calls = facts.calls.get("eval", ())
    return any(not call.args for call in calls) and not _may_switch(facts)


def is_presumed_to_record(w: World, function: Function) -> bool:
    is_plain = not getattr(function.node, "decorator_list", ()) and evaluates_unguarded(facts_of(function.node))
    return is_plain and w.m.assume(CALLER_RECORDS, function.node, Basis.CALLER)


def callers_record(callers: Iterable[Facts]) -> bool:
    """With no caller in the project, it is a library's function, which others may call in any mode."""
    found = list(callers)
    return bool(found) and not any(map(_may_switch, found))


def _may_switch(facts: Facts) -> bool:
    return any(map(facts.mentions, _SWITCHES))
