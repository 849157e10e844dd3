"""Arithmetic on the counter of a loop that is run short.

The short run stands for the same program with every long period set to 2, so that `i % 4 == 0` and
`(i + 1) % 4 == 0` keep their order.
"""

from __future__ import annotations

import ast
import operator
from typing import Final

from leaflint.index import signs
from leaflint.index.facts import facts_of
from leaflint.interpreter.state.frames import Loop
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import MISSING, Count, Phase, Symbol, Value

_CUTS: Final = frozenset({"detach", "detach_", "requires_grad", "requires_grad_", "grad", "data"})


def operate(m: Machine, name: str, count: Count, other: Value, node: ast.AST) -> Value:
    if name in ("add", "sub") and type(other) is int:
        value = count.value + other if name == "add" else count.value - other
        iteration = count.iteration if count.is_index else m.shortened or count.iteration
        return Count(value, iteration, count.is_index, m.site(node))
    if name == "mod":
        period = m.likely(other)
        if period == 1:
            return 0
        _plan_for_period(m, count.iteration.loop)
        return Phase(count, period, m.site(node))
    return MISSING


def _plan_for_period(m: Machine, loop: Loop) -> None:
    """What happens every so often must happen twice if it trains, and be followed by another turn if it may matter."""
    if _only_reports(m):
        return
    loop.uses_counter = True
    statement, own = m.statement, signs.of(m.frame.namespace.file)
    is_plain = isinstance(statement, ast.If) and not own.may_train(statement) and not signs.steers(statement)
    if is_plain and _CUTS.isdisjoint(facts_of(statement).attributes):
        loop.has_threshold = True
    else:
        loop.periodic = True


def _chooses_training(m: Machine) -> bool:
    """As in `if step % 50 < 10`, where the real loop takes each side in its turn."""
    own, branch = signs.of(m.frame.namespace.file), m.statement
    return isinstance(branch, ast.If) and all(any(map(own.may_train, side)) for side in (branch.body, branch.orelse))


def _only_reports(m: Machine) -> bool:
    return isinstance(m.statement, ast.If) and signs.only_reports(
        m.statement, (each.file for each in m.namespaces.values())
    )


def compare(m: Machine, name: str, counter: Count | Phase, other: Value) -> bool | None:
    if isinstance(counter, Phase):
        remainder = m.likely(other)
        is_inexact = (remainder == 1 and counter.period != 2) or counter.count.iteration.loop.has_milestone
        if is_inexact and not _only_reports(m):
            # A period of 2 cannot stand for a rotation, or line up with one particular turn.
            m.domain.pass_over(m.statement, m.statement)
        answer = _compare_phase(name, counter, remainder)
        if answer is None and name not in ("eq", "ne") and _chooses_training(m):
            return (counter.count.value % 2 == 0) == (name in ("lt", "le"))
        return answer
    test = getattr(operator, name)
    iteration, matters = counter.iteration, not _only_reports(m)
    iteration.loop.uses_counter |= matters
    start = counter.value - iteration.index if counter.is_index else 0
    if type(other) is int and other <= start + 1:
        return bool(test(counter.value, other))
    if name in ("eq", "ne") and counter.is_index and isinstance(other, Count) and other.is_index:
        return bool(test(counter.value, other.value))  # Nested loops meet on their diagonal.
    if counter.is_index and (beyond := _difference(other, iteration.loop.length)) is not None:
        iteration.loop.told_last = iteration.last
        # The counter's last value is `length - 1 + start`; before that, it is well short of the end.
        return bool(test(start - 1 if iteration.last else start - 3, beyond))
    if counter.value == start or (not counter.is_index and counter.value <= 1 and not iteration.index):
        return bool(test(0, 1)) if isinstance(other, (Symbol, int, float)) else None
    if counter.is_index and name in ("eq", "ne") and iteration.index > 1 and iteration.loop.has_milestone:
        return name == "ne"  # A counter has each value in one turn only, and the second turn has had the choice.
    if counter.is_index and name not in ("eq", "ne"):
        iteration.loop.turning_points += (m.statement,)
    iteration.loop.has_threshold = iteration.loop.has_threshold or (counter.is_index and matters)
    iteration.loop.has_milestone = iteration.loop.has_milestone or (
        counter.is_index and matters and name in ("eq", "ne")
    )
    return None


def _compare_phase(name: str, phase: Phase, remainder: Value) -> bool | None:
    if name == "gt" and remainder == 0:
        name = "ne"
    if name not in ("eq", "ne"):
        return None
    if remainder not in (0, 1):
        if _difference(remainder, phase.period) != -1:
            return None
        remainder = 1
    return (phase.count.value % 2 == remainder) == (name == "eq")


def _difference(value: Value, base: Value) -> int | None:
    """`value - base` where both are the same quantity give or take a little."""
    (left, left_offset), (right, right_offset) = _split(value), _split(base)
    if left is not right or abs(left_offset - right_offset) > 1:
        return None
    return left_offset - right_offset


def _split(value: Value) -> tuple[object, int]:
    if type(value) is int:
        return int, value
    if isinstance(value, Symbol) and value.offset is not None:
        return value.offset
    return value, 0
