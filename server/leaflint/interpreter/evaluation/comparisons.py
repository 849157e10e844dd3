"""Comparisons. One that cannot be answered gives the same symbol each time it is asked."""

from __future__ import annotations

import ast
import operator
from collections.abc import Hashable
from typing import Final

from leaflint.interpreter.evaluation import conditions, counters, expressions, operators
from leaflint.interpreter.objects import attributes, containers, registries
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import (
    MISSING,
    Asked,
    Class,
    Count,
    Extent,
    Foreign,
    Function,
    Library,
    Member,
    Phase,
    Seq,
    Symbol,
    Table,
    Value,
    is_constant,
)

_NAMES: Final = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_MIRRORED: Final = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_NEGATED: Final = {"ne": "eq", "ge": "lt", "gt": "le"}


def evaluate_chain(m: Machine, node: ast.Compare) -> Value:
    left = expressions.evaluate(m, node.left)
    result: Value = True
    for position, (test, operand) in enumerate(zip(node.ops, node.comparators, strict=True)):
        if position and not conditions.truth(m, result, node.comparators[position - 1]):
            return False
        right = expressions.evaluate(m, operand)
        if isinstance(test, (ast.Is, ast.IsNot)):
            result = _identical(m, left, right, node)
        elif isinstance(test, (ast.In, ast.NotIn)):
            result = contains(m, right, left, node)
        else:
            result = compare(m, _NAMES[type(test)], left, right, node)
        if isinstance(test, (ast.IsNot, ast.NotIn)):
            result = negate(m, result, node)
        left = right
    return result


def negate(m: Machine, value: Value, node: ast.AST) -> Value:
    if not isinstance(value, Symbol):
        return not value
    opposite = m.derive("operator", "ne", value.sources, node)
    opposite.negates, opposite.setting = value, value.setting
    if value.likely is not MISSING:
        opposite.likely = not value.likely
    return opposite


def question(m: Machine, subject: Symbol, key: Hashable, node: ast.AST, likely: Value = MISSING) -> Symbol:
    """The answer to a yes-or-no question about a symbol."""
    answer = subject.memo().get(key)
    if not isinstance(answer, Symbol):
        answer = subject.memo()[key] = m.derive("operator", "eq", (subject,), node)
        answer.setting, answer.likely = subject.setting, likely
    return answer


def compare(m: Machine, name: str, left: Value, right: Value, node: ast.AST) -> Value:
    if isinstance(left, Foreign) or isinstance(right, Foreign):
        result = m.domain.operate(name, (left, right), node, False)
        if result is not MISSING:
            return result
    left, right = _settled(left), _settled(right)
    if isinstance(right, (Count, Phase)) or (isinstance(right, Symbol) and not isinstance(left, Symbol)):
        name, left, right = _MIRRORED[name], right, left
    if isinstance(left, (Count, Phase)) and (answer := counters.compare(m, name, left, right)) is not None:
        return answer
    if isinstance(left, Library) and not isinstance(right, (Library, Class)):
        left = attributes.as_symbol(m, left, node)
    if isinstance(left, Symbol):
        return _compare_symbol(m, name, left, right, node)
    plain = containers.as_python(left), containers.as_python(right)
    if MISSING not in plain:
        result = operators.fold(getattr(operator, name), *plain)
        return m.unknown(node) if result is MISSING else result
    if name in ("eq", "ne") and (same := _same_object(m, left, right)) is not None:
        return same == (name == "eq")
    return m.unknown(node)


def _settled(value: Value) -> Value:
    return value.known if isinstance(value, Symbol) and value.known is not MISSING else value


def _same_object(m: Machine, left: Value, right: Value) -> bool | None:
    if left is right or (isinstance(left, Library) and left == right):
        return True
    if (
        isinstance(left, Library)
        and isinstance(right, Library)
        and (same := m.domain.are_same(left, right)) is not None
    ):
        return same
    if isinstance(left, Library) or isinstance(right, Library):
        names = [side.name for side in (left, right) if isinstance(side, Library)]
        is_the_projects = any(isinstance(side, (Class, Function)) and side.node for side in (left, right))
        return False if is_the_projects or any(name.startswith("builtins.") for name in names) else None
    if left is None or right is None or isinstance(left, (Class, Function)) or isinstance(right, (Class, Function)):
        return False
    return None


def _same_member(left: Value, right: Value) -> bool | None:
    if not isinstance(left, Member) or not isinstance(right, Member) or left.enumeration is not right.enumeration:
        return None
    if left.value is right.value:
        return True
    if is_constant(left.value) and is_constant(right.value):
        return left.value == right.value
    return False if _is_automatic(left) and _is_automatic(right) else None


def _is_automatic(member: Member) -> bool:
    return isinstance(member.value, Symbol) and member.value.sources == (Library("enum.auto"),)


def _compare_symbol(m: Machine, name: str, subject: Symbol, other: Value, node: ast.AST) -> Value:
    if name in _NEGATED:
        return negate(m, _compare_symbol(m, _NEGATED[name], subject, other, node), node)
    if name == "eq" and (same := _same_member(subject, other)) is not None:
        return same
    likely = operators.fold_likely(getattr(operator, name), subject, other)
    answer = question(m, subject, (name, containers.key_of(other)), node, likely)
    answer.sources = (subject, other)
    if name == "eq" and (other is None or isinstance(other, (str, bool))):
        answer.equates = subject, other
    return answer


def _identical(m: Machine, left: Value, right: Value, node: ast.AST) -> Value:
    left, right = _settled(left), _settled(right)
    if isinstance(right, Symbol):
        left, right = right, left
    if left is right:
        return True
    if isinstance(left, Symbol):
        if right is None and (left.truth or left.sort or left.how == "operator" or m.domain.has_attribute(left, "")):
            return False
        return _compare_symbol(m, "eq", left, right, node)
    if is_constant(left) and is_constant(right):
        return type(left) is type(right) and left == right
    if isinstance(left, Library) and isinstance(right, Library):
        same = _same_object(m, left, right)
        return m.unknown(node) if same is None else same
    return False


def ignores_numbers(text: Symbol, part: Value) -> bool:
    """Whether looking for `part` in a text's pattern is as good as looking in the text."""
    return bool(text.pattern) and isinstance(part, str) and not any(map(str.isdigit, part))


def contains(m: Machine, container: Value, member: Value, node: ast.AST) -> Value:
    member = registries.fill(m, container, _settled(member)) if isinstance(container, Table) else _settled(member)
    if not isinstance(container, (Seq, Table, Symbol, str)):
        container = m.domain.contents(container, node)
    plain = containers.as_python(container)
    if isinstance(member, Symbol) and plain is not MISSING:
        if not plain:
            return False
        likely = operators.fold_likely(lambda found: operator.contains(plain, found), member)  # type: ignore[arg-type]
        return question(m, member, (Asked.IS_IN, containers.key_of(container)), node, likely)
    if isinstance(container, Symbol) and ignores_numbers(container, member):
        return str(member) in container.pattern
    if isinstance(container, Symbol) and container.start and isinstance(member, str) and member in container.start:
        return True
    if isinstance(container, Symbol):
        likely = operators.fold_likely(operator.contains, container, member)
        return question(m, container, (Asked.CONTAINS, containers.key_of(member)), node, likely)
    if isinstance(container, str) and isinstance(member, str):
        return member in container
    if isinstance(container, (Seq, Table)):
        members = container.items if isinstance(container, Seq) else [key for key, _ in container.entries.values()]
        key = containers.key_of(member)
        if key in (container.entries if isinstance(container, Table) else map(containers.key_of, members)):
            return True
        if isinstance(member, Library):
            answers = {_same_object(m, member, other) if isinstance(other, Library) else None for other in members}
            if True in answers or (None not in answers and container.extent is Extent.EXACT):
                return True in answers
        vague = (Symbol, Library, Seq)
        if container.extent is Extent.EXACT and not (members and any(isinstance(v, vague) for v in (member, *members))):
            return False
    return m.unknown(node)
