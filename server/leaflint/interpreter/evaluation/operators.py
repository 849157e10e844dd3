"""Arithmetic."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any, Final

from leaflint.interpreter.evaluation import calls, counters
from leaflint.interpreter.objects import attributes, containers, iteration
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import (
    CONSTANT_TYPES,
    MISSING,
    Class,
    Count,
    Extent,
    Instance,
    Library,
    Seq,
    Symbol,
    Table,
    Value,
    is_constant,
    pack,
)

NAMES: Final[dict[type, str]] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}
_OBJECTS: Final = frozenset({Seq, Table, Instance, Class, Library})
_LONGEST_REPEAT: Final = 64
_LONGEST_TEXT: Final = 4096
_LARGEST: Final = 1 << 128


def fold(function: Callable[..., Any], *constants: object) -> Any:
    """Applies one of Python's own pure functions to constants; MISSING where Python would raise, or for a long text."""
    try:
        result = function(*constants)
    except (ArithmeticError, TypeError, ValueError, LookupError, AttributeError):
        return MISSING
    return MISSING if isinstance(result, (str, bytes)) and len(result) > _LONGEST_TEXT else result


def fold_likely(function: Callable[..., Any], *values: Value) -> Value:
    """What a function gives when every setting among its operands has its default."""
    constants = [value.likely if isinstance(value, Symbol) else containers.as_python(value) for value in values]
    return MISSING if any(constant is MISSING for constant in constants) else fold(function, *constants)


def inherit_setting(result: Symbol, function: Callable[..., Any], *operands: Value) -> Symbol:
    for operand in operands:
        if isinstance(operand, Symbol) and operand.setting is not None:
            likely = fold_likely(function, *operands)
            if is_constant(likely):
                result.setting, result.likely = operand.setting, likely
            break
    return result


def _bounded(name: str) -> Callable[..., Any]:
    function, is_tame = getattr(operator, f"__{name}__"), name not in ("pow", "lshift")

    def apply(left: Any, right: Any) -> Any:
        if is_tame and type(left) is int and type(right) is int and abs(left) + abs(right) <= _LARGEST:
            return function(left, right)
        # The analysis must not be made to build a huge number or string.
        sizes = [abs(side) for side in (left, right) if isinstance(side, int)]
        if name in ("pow", "lshift") and len(sizes) == 2 and sizes[1] > 128:
            return MISSING
        if isinstance(left, (str, bytes)) or isinstance(right, (str, bytes)):
            if name == "mul" and sizes and sizes[0] > _LONGEST_REPEAT:
                return MISSING
            if name == "mod" and any(char in "0123456789*" for char in str(left)):
                return MISSING
        elif any(size > _LARGEST for size in sizes):
            return MISSING
        return function(left, right)

    return apply


_BINARY: Final = {name: _bounded(name) for name in NAMES.values()}


def binary(m: Machine, name: str, left: Value, right: Value, node: ast.AST, in_place: bool = False) -> Value:
    if type(left) in CONSTANT_TYPES and type(right) in CONSTANT_TYPES:
        result = fold(_BINARY[name], left, right)
        return m.unknown(node, sort="text" if isinstance(left, str) else "number") if result is MISSING else result
    if type(left) is str:
        return m.unknown(node, sort="text")
    for step in (_on_containers, _on_objects) if type(left) in _OBJECTS or type(right) in _OBJECTS else ():
        if (result := step(m, name, left, right, node, in_place)) is not MISSING:
            return result
    if (result := m.domain.operate(name, (left, right), node, in_place)) is not MISSING:
        return result
    if name == "add" and isinstance(right, Count):
        left, right = right, left
    if isinstance(left, Count) and (result := counters.operate(m, name, left, right, node)) is not MISSING:
        return result
    return _symbolic(m, name, left, right, node)


def _symbolic(m: Machine, name: str, left: Value, right: Value, node: ast.AST) -> Symbol:
    result = m.derive("operator", name, (left, right), node)
    sorts = _sort_of(left), _sort_of(right)
    if "" not in sorts:
        result.sort = "array" if "array" in sorts else "text" if "text" in sorts else "number"
        result.inert = True
    if name in ("add", "sub") and isinstance(left, Symbol) and type(right) is int:
        base, offset = left.offset or (left, 0)
        result.offset = base, offset + right if name == "add" else offset - right
    return inherit_setting(result, _BINARY[name], left, right)


def _sort_of(value: Value) -> str:
    return value.sort if isinstance(value, Symbol) else "number" if type(value) in CONSTANT_TYPES else ""


def _on_containers(m: Machine, name: str, left: Value, right: Value, node: ast.AST, in_place: bool) -> Value:
    if isinstance(left, Table) and name == "or":
        table = left if in_place else Table(dict(left.entries), left.extent, m.clock)
        containers.merge(m, table, right, node)
        return table
    if name == "mul" and isinstance(right, Seq) and type(left) is int:
        left, right = right, left
    if not isinstance(left, Seq):
        return MISSING
    if name == "add" and in_place and left.kind == "list":
        containers.add_all(m, left, iteration.collect(m, right, node), node)
        return left
    if name == "add" and isinstance(right, (Seq, Symbol)):
        joined = Seq(left.kind, list(left.items), left.extent, m.clock)
        containers.extend(
            joined, right if isinstance(right, Seq) else Seq("list", [m.unknown(node, right)], Extent.OPEN)
        )
        return joined
    if name != "mul" or not isinstance(right, (int, Symbol)):
        return MISSING
    right = m.observed(right)
    times = max(right, 0) if type(right) is int and right <= _LONGEST_REPEAT else None
    repeated = Seq(left.kind, [], Extent.SAMPLED if times is None else left.extent, m.clock, node=node)
    containers.extend(repeated, Seq(left.kind, left.items * (2 if times is None else times)))
    return repeated


def _on_objects(m: Machine, name: str, left: Value, right: Value, node: ast.AST, in_place: bool) -> Value:
    if name == "or" and isinstance(left, (Class, Library)) and (right is None or isinstance(right, (Class, Library))):
        return pack(left, right)
    if not isinstance(left, Instance) and not isinstance(right, Instance):
        return MISSING
    attempts = [(left, f"__i{name}__", right)] if in_place else []
    for receiver, method_name, other in (*attempts, (left, f"__{name}__", right), (right, f"__r{name}__", left)):
        if isinstance(receiver, Instance) and (method := attributes.special(m, receiver, method_name)) is not MISSING:
            return calls.invoke(m, method, Call(node, [other]))
    return MISSING


def unary(m: Machine, sign: ast.unaryop, operand: Value, node: ast.AST) -> Value:
    name = NAMES[type(sign)]
    function = getattr(operator, name)
    result = fold(function, operand) if is_constant(operand) else m.domain.operate(name, (operand,), node, False)
    if result is not MISSING:
        return result
    symbol = m.derive("operator", name, (operand,), node)
    if isinstance(operand, Symbol):
        symbol.sort = operand.sort
    return inherit_setting(symbol, function, operand)
