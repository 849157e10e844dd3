"""Whether an unknown test in a loop may be there to pass over the very items that would fail."""

from __future__ import annotations

from typing import Final

from leaflint.interpreter.state.frames import Loop
from leaflint.interpreter.state.paths import Decision
from leaflint.interpreter.state.values import Symbol, Value, is_constant
from leaflint.model.events import AbsentGradUsed, Event, Refused
from leaflint.model.trace import Trace

_FAULTS_OF_AN_ITEM: Final = frozenset(
    {"no-graph", "non-scalar", "integer-flag", "numpy", "no-requires-grad", "unreached"}
)
"""The faults that follow from what one tensor is, and not from what earlier turns did."""
_DEEPEST: Final = 6


def may_pass_over(guard: Decision, fault: Event, trace: Trace) -> bool:
    """A run gives a test one answer for all turns, but the real one may differ with what each turn holds."""
    if _reason(fault) not in _FAULTS_OF_AN_ITEM or fault.site.iteration is None:
        return False
    tested_in = {turn.loop.node: turn.loop for turn in guard.site.iterations()}
    shared = next((turn for turn in fault.site.iterations() if turn.loop.node in tested_in), None)
    if not tested_in or _is_the_same_in_each_turn(guard.tested, tested_in[shared.loop.node] if shared else None):
        return False
    # The test is in the loop that fails, or in an earlier one that picks the items for it.
    return _spares_some_turn((shared or fault.site.iteration).loop, fault, trace)


def _spares_some_turn(loop: Loop, fault: Event, trace: Trace) -> bool:
    if loop.periodic or loop.has_threshold or loop.has_milestone:
        return False  # Tests of the counter do get an answer for each turn, so a turn with no fault shows nothing.
    alike = (other.site for other in trace.of(type(fault)) if other.site.node is fault.site.node)
    failing = {each.index: each for site in alike for each in site.iterations() if each.loop is loop}
    return not (len(failing) == max(failing) + 1 and failing[max(failing)].last)


def _reason(fault: Event) -> str:
    return fault.why if isinstance(fault, Refused) else fault.read.absent if isinstance(fault, AbsentGradUsed) else ""


def _is_the_same_in_each_turn(tested: list[Value], loop: Loop | None) -> bool:
    """Whether each turn asks the same question. A run asks only once about a value that it meets again."""
    if len(tested) == 1:
        return loop is None or _is_from_before(tested[0], loop)
    return bool(tested) and all(_are_alike(tested[0], other) for other in tested[1:])


def _is_from_before(value: Value, loop: Loop, depth: int = 0) -> bool:
    if not isinstance(value, Symbol):
        return is_constant(value)
    if value.site.time < loop.started:
        return True
    is_looked_up = value.how in ("attribute", "item", "operator") and depth < _DEEPEST
    return value.how == "input" or (is_looked_up and all(_is_from_before(s, loop, depth + 1) for s in value.sources))


def _are_alike(first: Value, second: Value, depth: int = 0) -> bool:
    """They are computed in the same way from the same values."""
    if first is second or not (isinstance(first, Symbol) and isinstance(second, Symbol)):
        return first == second
    if first.how == "element" or not first.sources or depth > _DEEPEST:
        return False
    return (first.how, first.name, len(first.sources)) == (second.how, second.name, len(second.sources)) and all(
        _are_alike(*pair, depth + 1) for pair in zip(first.sources, second.sources, strict=True)
    )
