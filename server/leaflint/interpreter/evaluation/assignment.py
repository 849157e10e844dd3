"""Binds values to targets."""

from __future__ import annotations

import ast

from leaflint.index import syntax
from leaflint.interpreter.evaluation import annotations as annotated
from leaflint.interpreter.evaluation import expressions, operators
from leaflint.interpreter.objects import attributes, containers, iteration
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import Count, Extent, Foreign, Seq, Symbol, Value


def bind(m: Machine, name: str, value: Value) -> None:
    frame = m.frame
    variables = frame.variables if frame.outer_names is None else frame.outer_names.get(name, frame.variables)
    variables[name] = value


def assign(m: Machine, target: ast.expr, value: Value) -> None:
    if m.lessons and isinstance(value, Symbol):
        value = m.domain.recall_value(target, value)
    if m.observer is not None:
        m.observer(target, value)
    if isinstance(target, ast.Name):
        bind(m, target.id, value)
    elif isinstance(target, ast.Attribute):
        attributes.store(m, expressions.evaluate(m, target.value), target.attr, value, target)
    elif isinstance(target, ast.Subscript):
        receiver, index = expressions.evaluate(m, target.value), expressions.evaluate(m, target.slice)
        containers.store_item(m, receiver, index, value, target)
    elif isinstance(target, (ast.Tuple, ast.List)):
        for part, item in zip(target.elts, _unpack(m, target, value), strict=True):
            assign(m, part.value if isinstance(part, ast.Starred) else part, item)


def _unpack(m: Machine, target: ast.Tuple | ast.List, value: Value) -> list[Value]:
    wanted = len(target.elts)
    star = next((i for i, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
    if star is None:
        return iteration.take(m, value, wanted, target)
    if isinstance(value, Symbol):
        return [containers.item(m, value, i, target) if i < star else m.unknown(target, value) for i in range(wanted)]
    found = iteration.collect(m, value, target)
    if found.extent is not Extent.EXACT or len(found.items) < wanted - 1:
        return [m.unknown(target, found) for _ in range(wanted)]
    end = len(found.items) - (wanted - star - 1)
    return [*found.items[:star], Seq("list", found.items[star:end], born=m.clock), *found.items[end:]]


def execute_assign(m: Machine, node: ast.Assign) -> None:
    value = expressions.evaluate(m, node.value)
    if type(value) is int and m.shortened is not None and _reads_its_target(node):
        value = _tally(m, value, node)
    for target in node.targets:
        if type(target) is ast.Name and m.observer is None and m.frame.outer_names is None and not m.lessons:
            m.frame.variables[target.id] = value
        else:
            assign(m, target, value)


def execute_annotated(m: Machine, node: ast.AnnAssign) -> None:
    if node.value is not None:
        assign(m, node.target, annotated.declared(m, expressions.evaluate(m, node.value), node.annotation))


def execute_augmented(m: Machine, node: ast.AugAssign) -> None:
    target = node.target
    if isinstance(target, ast.Attribute):
        receiver = expressions.evaluate(m, target.value)
        value = _update(m, attributes.get(m, receiver, target.attr, target), node)
        attributes.store(m, receiver, target.attr, value, target)
    elif isinstance(target, ast.Subscript):
        receiver, index = expressions.evaluate(m, target.value), expressions.evaluate(m, target.slice)
        containers.store_item(m, receiver, index, _update(m, containers.item(m, receiver, index, target), node), target)
    else:
        assign(m, target, _update(m, expressions.evaluate(m, target), node))


def _update(m: Machine, old: Value, node: ast.AugAssign) -> Value:
    change = expressions.evaluate(m, node.value)
    value = operators.binary(m, operators.NAMES[type(node.op)], old, change, node, in_place=True)
    if m.shortened is not None:
        if type(value) is int and isinstance(node.op, ast.Add):
            return _tally(m, value, node)
        if type(value) in (int, float):
            return m.unknown(node, sort="number")
    return value


def _tally(m: Machine, value: int, node: ast.AST) -> Value:
    """A number that a shortened loop counts up is smaller here than in the real run."""
    assert m.shortened is not None
    return Count(value, m.shortened, False, m.site(node))


@syntax.per_node
def _reads_its_target(node: ast.Assign) -> bool:
    if not isinstance(node.value, ast.BinOp):
        return False
    target = ast.unparse(node.targets[0])
    return any(
        ast.unparse(part) == target for part in ast.walk(node.value) if isinstance(part, (ast.Name, ast.Attribute))
    )


def execute_delete(m: Machine, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            containers.delete_item(m, expressions.evaluate(m, target.value), expressions.evaluate(m, target.slice))
        elif isinstance(target, ast.Attribute):
            receiver = expressions.evaluate(m, target.value)
            if isinstance(receiver, Foreign):
                attributes.store(m, receiver, target.attr, None, target)
            attributes.delete(receiver, target.attr)
        elif isinstance(target, ast.Name):
            bind(m, target.id, m.unknown(target))
