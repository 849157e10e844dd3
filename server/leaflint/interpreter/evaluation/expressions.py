"""Evaluates expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, Final

from leaflint.interpreter.evaluation import (
    assignment,
    calls,
    comparisons,
    conditions,
    generators,
    namespaces,
    operators,
    statements,
)
from leaflint.interpreter.objects import attributes, catalogues, containers, escape, iteration, registries
from leaflint.interpreter.state.frames import Frame
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import MISSING, Extent, Seq, Table, Value, is_constant
from leaflint.source.parsing import SKIPPED_NAME


def evaluate(m: Machine, node: ast.expr) -> Value:
    # The commonest kinds are spared the table.
    kind = type(node)
    known: Any = node
    if kind is ast.Name:
        if (value := m.frame.variables.get(known.id, MISSING)) is MISSING:
            value = _name(m, known)
    elif kind is ast.Call:
        value = calls.evaluate_call(m, known)
    elif kind is ast.Attribute:
        value = attributes.get(m, evaluate(m, known.value), known.attr, node)
    elif kind is ast.Constant:
        value = known.value
    else:
        handler = _HANDLERS.get(kind)
        value = m.unknown(node) if handler is None else handler(m, node)
    if m.observer is not None:
        m.observer(node, value)
    return value


def _name(m: Machine, node: ast.Name) -> Value:
    name = node.id
    frame: Frame | None = m.frame
    while frame is not None:
        value = frame.variables.get(name, MISSING)
        if value is MISSING and frame.defining is not None:
            value = attributes.own_member(m, frame.defining, name)
        if value is not MISSING:
            return value
        frame = frame.closure
    if name == SKIPPED_NAME:
        escape.forget_skipped_text(m, node)
        return None
    return namespaces.global_value(m, m.frame.namespace, name, node)


def _sequence(m: Machine, node: ast.Tuple | ast.List | ast.Set) -> Value:
    result = Seq("tuple" if isinstance(node, ast.Tuple) else "list" if isinstance(node, ast.List) else "set", [])
    result.born, result.node = m.clock, node
    for element in node.elts:
        if type(element) is ast.Starred:
            containers.extend(result, iteration.collect(m, evaluate(m, element.value), element))
        else:
            result.items.append(evaluate(m, element))
    return result


def _dict(m: Machine, node: ast.Dict) -> Value:
    table = Table(born=m.clock, node=node)
    for key, item in zip(node.keys, node.values, strict=True):
        if key is None:
            containers.merge(m, table, evaluate(m, item), item)
        else:
            containers.put(m, table, evaluate(m, key), evaluate(m, item))
    return table if node.keys else registries.note_new(m, table)


def _formatted(m: Machine, node: ast.JoinedStr) -> Value:
    parts: list[Value] | None = []
    for part in node.values:
        plain = not isinstance(part, ast.FormattedValue) or (part.format_spec is None and part.conversion == -1)
        value = evaluate(m, part.value if isinstance(part, ast.FormattedValue) else part)
        if parts is not None and plain and is_constant(value):
            parts.append(value)
        else:
            parts = None
    text = MISSING if parts is None else operators.fold("".join, map(str, parts))
    return m.unknown(node, sort="text") if text is MISSING else text


def _subscript(m: Machine, node: ast.Subscript) -> Value:
    if type(node.value) is not ast.Name and (found := catalogues.look_up(m, node)) is not MISSING:
        return found
    return containers.item(m, evaluate(m, node.value), evaluate(m, node.slice), node)


def _slice(m: Machine, node: ast.Slice) -> Value:
    lower, upper, step = node.lower, node.upper, node.step
    return slice(lower and evaluate(m, lower), upper and evaluate(m, upper), step and evaluate(m, step))


def _boolean(m: Machine, node: ast.BoolOp) -> Value:
    stops_on = isinstance(node.op, ast.Or)
    for operand in node.values[:-1]:
        value = evaluate(m, operand)
        if conditions.truth(m, value, operand) == stops_on:
            return value
    return evaluate(m, node.values[-1])


def _conditional(m: Machine, node: ast.IfExp) -> Value:
    return evaluate(m, node.body if conditions.test(m, node.test) else node.orelse)


def _unary(m: Machine, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return not conditions.test(m, node.operand)
    return operators.unary(m, node.op, evaluate(m, node.operand), node)


def _walrus(m: Machine, node: ast.NamedExpr) -> Value:
    value = evaluate(m, node.value)
    assignment.assign(m, node.target, value)
    return value


def _starred(m: Machine, node: ast.Starred) -> Value:
    return Seq("tuple", [m.unknown(node, evaluate(m, node.value))], Extent.OPEN)


_HANDLERS: Final[dict[type, Callable[[Machine, Any], Value]]] = {
    ast.Subscript: _subscript,
    ast.BinOp: lambda m, node: operators.binary(
        m, operators.NAMES[type(node.op)], evaluate(m, node.left), evaluate(m, node.right), node
    ),
    ast.Compare: lambda m, node: comparisons.evaluate_chain(m, node),
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.Tuple: _sequence,
    ast.List: _sequence,
    ast.Set: _sequence,
    ast.Dict: _dict,
    ast.Slice: _slice,
    ast.JoinedStr: _formatted,
    ast.NamedExpr: _walrus,
    ast.Starred: _starred,
    ast.Lambda: lambda m, node: statements.make_function(m, node),
    ast.Await: lambda m, node: evaluate(m, node.value),
    ast.ListComp: lambda m, node: generators.comprehend_sequence(m, node),
    ast.SetComp: lambda m, node: generators.comprehend_sequence(m, node),
    ast.DictComp: lambda m, node: generators.comprehend_table(m, node),
    ast.GeneratorExp: lambda m, node: generators.comprehend(m, node),
    ast.Yield: lambda m, node: generators.evaluate_yield(m, node),
    ast.YieldFrom: lambda m, node: generators.evaluate_yield(m, node),
}
