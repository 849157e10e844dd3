"""Whether a test holds: known, remembered from earlier in the run, or decided now."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.index import syntax
from leaflint.interpreter.evaluation import calls, comparisons, expressions
from leaflint.interpreter.objects import attributes
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.paths import Basis
from leaflint.interpreter.state.values import (
    CONSTANT_TYPES,
    MISSING,
    Count,
    Extent,
    Foreign,
    Instance,
    Items,
    Library,
    Phase,
    Seq,
    Symbol,
    Table,
    Value,
)

_OF_FINITE_NUMBERS: Final = {"isnan": False, "isinf": False, "isfinite": True}


def test(m: Machine, node: ast.expr, prefer: bool = True) -> bool:
    if isinstance(node, ast.BoolOp):
        stops_on = isinstance(node.op, ast.Or)
        for operand in node.values:
            if test(m, operand, prefer) == stops_on:
                return stops_on
        return not stops_on
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return not test(m, node.operand, not prefer)
    return truth(m, expressions.evaluate(m, node), node, prefer)


def _answer_for_finite_numbers(test: ast.AST) -> bool | None:
    """Of `isnan(x)` and its like, also with a reduction, a cast or a comprehension around it."""
    while isinstance(test, ast.Call):
        if (answer := _OF_FINITE_NUMBERS.get(syntax.last_name(test.func))) is not None:
            return answer
        if syntax.last_name(test.func) not in ("any", "all", "item", "bool"):
            break
        test = test.args[0] if test.args else getattr(test.func, "value", test.func)
        test = test.elt if isinstance(test, ast.ListComp | ast.GeneratorExp) else test
    return None


def insist(m: Machine, node: ast.expr, wanted: bool, lasting: bool = True) -> bool:
    """Takes the wanted side unless the test is known to go the other way. No other path is tried."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return not insist(m, node.operand, not wanted, lasting)
    if isinstance(node, ast.BoolOp):
        is_and = isinstance(node.op, ast.And)
        # Where any one operand would do, nothing is learned about a particular one.
        outcomes = (insist(m, operand, wanted, lasting and is_and == wanted) for operand in node.values)
        return all(outcomes) if is_and else any(outcomes)
    value = _testable(m, expressions.evaluate(m, node), node)
    known = peek(m, value)
    if known is not None:
        m.refused = m.refused if known == wanted else value
        return known
    if lasting and isinstance(value, Symbol):
        _learn(value, wanted)
    return wanted


def truth(m: Machine, value: Value, node: ast.AST, prefer: bool = True) -> bool:
    if type(value) in CONSTANT_TYPES:
        return bool(value)
    value = _testable(m, value, node)
    known = peek(m, value)
    if known is not None:
        return known
    if isinstance(value, Symbol) and (setting := value.setting) is not None:
        usual = None if value.likely is MISSING or setting.left_default else bool(value.likely)
        decision = m.decide(node, prefer if usual is None else usual, node, setting.basis, setting.name)
        decision.usual = decision.taken == usual
    elif (usual := _answer_for_finite_numbers(node)) is not None:
        decision = m.decide(node, usual, node, Basis.FINITE)
        decision.usual = decision.taken == usual
    else:
        decision = m.decide(node, prefer, node)
    decision.tested.append(value)
    if isinstance(value, Symbol):
        _learn(value, decision.taken)
    return decision.taken


def peek(m: Machine, value: Value) -> bool | None:
    """The truth of a value if this run already knows it."""
    if type(value) in CONSTANT_TYPES:
        return bool(value)
    if isinstance(value, Symbol):
        if value.negates is not None:
            opposite = peek(m, value.negates)
            return None if opposite is None else not opposite
        if value.known is not MISSING:
            return bool(value.known)
        setting = value.setting
        if value.truth is None and setting and setting.pinned and value.likely is not MISSING:
            return None if setting.left_default else bool(value.likely)
        return value.truth
    if isinstance(value, (Seq, Table)):
        filled = bool(value.items if isinstance(value, Seq) else value.entries)
        return filled if filled or value.extent is not Extent.OPEN else None
    if isinstance(value, Items):
        return bool(value.length) if isinstance(value.length, int) else None
    return m.domain.is_truthy(value) if isinstance(value, (Foreign, Instance, Library)) else True


def _testable(m: Machine, value: Value, node: ast.AST) -> Value:
    if isinstance(value, (Count, Phase)):
        return comparisons.compare(m, "ne", value, 0, node)
    if isinstance(value, Library) and m.domain.is_truthy(value) is None:
        return False if value.name.endswith(".TYPE_CHECKING") else attributes.as_symbol(m, value, node)
    if isinstance(value, Instance):
        for name in ("__bool__", "__len__"):
            if (method := attributes.special(m, value, name)) is not MISSING:
                return calls.invoke(m, method, Call(node))
    return value


def _learn(symbol: Symbol, holds: bool) -> None:
    if symbol.negates is not None:
        _learn(symbol.negates, not holds)
        return
    symbol.truth = holds
    if symbol.setting is not None and symbol.likely is not MISSING and bool(symbol.likely) != holds:
        symbol.setting.left_default = True
    if holds and symbol.equates is not None:
        subject, constant = symbol.equates
        subject.known = constant
