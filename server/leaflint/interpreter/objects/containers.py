"""Subscripts, and the basic operations on lists, tuples and dicts."""

from __future__ import annotations

import ast
import operator
from collections.abc import Hashable
from typing import Final

from leaflint.interpreter.evaluation import calls, operators
from leaflint.interpreter.objects import attributes, escape, iteration, registries
from leaflint.interpreter.state.errors import Raised
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import (
    MISSING,
    Asked,
    Class,
    Count,
    Extent,
    Foreign,
    Function,
    Instance,
    Items,
    Library,
    Seq,
    Symbol,
    Table,
    Value,
    is_constant,
)

_LONGEST: Final = 512
_DEEPEST: Final = 4


def key_of(value: Value, depth: int = 0) -> Hashable:
    if type(value) is Seq and value.extent is Extent.EXACT and depth < _DEEPEST:
        return tuple(key_of(item, depth + 1) for item in value.items)
    if type(value) is slice:
        return slice, key_of(value.start), key_of(value.stop), key_of(value.step)
    return value


def as_python(value: Value, depth: int = 0) -> Value | tuple[object, ...]:
    """A constant, or a tuple of them; MISSING for anything else."""
    if is_constant(value):
        return value
    if isinstance(value, Seq) and value.extent is Extent.EXACT and depth < _DEEPEST:
        items = tuple(as_python(item, depth + 1) for item in value.items)
        return MISSING if MISSING in items else items
    return MISSING


def widen(container: Seq | Table, extent: Extent) -> None:
    if extent is not container.extent and extent.value > container.extent.value:
        container.extent = extent


def extend(sequence: Seq, more: Seq) -> None:
    sequence.items += more.items
    widen(sequence, more.extent)
    if len(sequence.items) > _LONGEST:
        del sequence.items[_LONGEST:]
        sequence.extent = Extent.OPEN


def grow(m: Machine, container: Seq | Table) -> None:
    """Notes that a container gains an item. In a shortened loop, it would gain many more."""
    if m.shortened is not None and m.shortened.loop.started > container.born:
        widen(container, Extent.SAMPLED)
    if isinstance(container, Seq):
        container.length = None


def add_all(m: Machine, sequence: Seq, more: Seq, node: ast.AST) -> None:
    grow(m, sequence)
    for value in more.items:
        m.domain.keep(sequence, value, node)
    extend(sequence, more)


def put(m: Machine, table: Table, key: Value, value: Value) -> None:
    if isinstance(key, Symbol):
        key = m.likely(key)
    if isinstance(key, Symbol):
        widen(table, Extent.SAMPLED)
    table.entries[key_of(key)] = key, value


def merge(m: Machine, table: Table, source: Value, node: ast.AST) -> None:
    if isinstance(source, (Instance, Foreign)):
        source = m.domain.contents(source, node)
    if isinstance(source, Table):
        table.entries.update(source.entries)
        widen(table, source.extent)
    elif isinstance(source, (Symbol, Library)) or source is MISSING:
        table.extent = Extent.OPEN
    else:
        pairs = iteration.collect(m, source, node)
        for pair in pairs.items:
            put(m, table, *iteration.take(m, pair, 2, node))
        widen(table, pairs.extent)


def length(m: Machine, value: Value, node: ast.AST) -> Value:
    if isinstance(value, Instance) and (method := attributes.special(m, value, "__len__")) is not MISSING:
        return calls.invoke(m, method, Call(node))
    if isinstance(value, (Instance, Foreign)):
        value = m.domain.contents(value, node)
    if isinstance(value, (str, bytes)):
        return len(value)
    if isinstance(value, Items):
        return value.length
    if isinstance(value, Table) and value.extent is Extent.EXACT:
        return len(value.entries)
    if isinstance(value, Seq):
        if value.extent is Extent.EXACT:
            return len(value.items)
        if value.length is None:
            value.length = m.unknown(node, sort="number")
            if value.extent is Extent.SAMPLED and m.shortened is not None:
                value.length = Count(len(value.items), m.shortened, False, m.site(node))
        return value.length
    if isinstance(value, Symbol):
        return value.memo().setdefault(Asked.LENGTH, m.unknown(node, sort="number"))
    return m.unknown(node, sort="number")


def item(m: Machine, receiver: Value, index: Value, node: ast.AST) -> Value:
    if isinstance(receiver, Seq):
        return _sequence_item(m, receiver, m.likely(index), node)
    if isinstance(receiver, Table):
        return _table_item(m, receiver, registries.fill(m, receiver, m.likely(index)), node)
    if isinstance(receiver, (Class, Library)):
        return receiver if isinstance(index, (Class, Library, Seq)) else m.unknown(node)
    if isinstance(receiver, Instance) and (method := attributes.special(m, receiver, "__getitem__")) is not MISSING:
        return calls.invoke(m, method, Call(node, [index]))
    if isinstance(receiver, str):
        result = operators.fold(operator.getitem, receiver, index)
        return m.unknown(node, sort="text") if result is MISSING else result
    if (result := m.domain.item(receiver, index, node)) is not MISSING:
        return result
    if isinstance(receiver, Symbol):
        return _symbol_item(m, receiver, index, node)
    return m.unknown(node, receiver)


def _symbol_item(m: Machine, receiver: Symbol, index: Value, node: ast.AST) -> Value:
    key = Asked.ITEM, key_of(index)
    if receiver.stored is not None and key in receiver.stored:
        return receiver.stored[key]
    result = receiver.memo().get(key)
    if result is None:
        symbol = m.derive("item", "", (receiver, index), node)
        symbol.sort, symbol.inert = receiver.sort, bool(receiver.sort)
        result = receiver.memo()[key] = symbol
    return result


def _sequence_item(m: Machine, sequence: Seq, index: Value, node: ast.AST) -> Value:
    items = sequence.items
    if isinstance(index, slice):
        bounds = slice(m.likely(index.start), m.likely(index.stop), m.likely(index.step))
        part = operators.fold(operator.getitem, items, bounds)
        if isinstance(part, list) and (sequence.extent is Extent.EXACT or (part and _is_near_the_ends(bounds))):
            return Seq(sequence.kind, part, sequence.extent, m.clock)
        return Seq(sequence.kind, [_any_of(m, items, node)], Extent.OPEN, m.clock)
    if isinstance(index, Count):
        index.iteration.loop.uses_counter = True
        if sequence.extent is Extent.EXACT and any(isinstance(i, (Instance, Function, Foreign)) for i in items[2:]):
            escape.escape(m, *items[2:], thorough=False)  # The turns that are not run would use those.
        index = index.value
    if isinstance(index, int) and -len(items) <= index < len(items) and sequence.extent is not Extent.OPEN:
        return items[index]
    if sequence.extent is not Extent.OPEN and (typical := m.domain.typical(items, node)) is not MISSING:
        return typical
    return _any_of(m, items, node)


def _is_near_the_ends(bounds: slice) -> bool:
    """A sample has a first item and a last, but cannot say which of them `[:3]` takes."""
    return all(bound in (None, 0, 1, -1) for bound in (bounds.start, bounds.stop))


def _table_item(m: Machine, table: Table, key: Value, node: ast.AST) -> Value:
    entry = table.entries.get(key_of(key))
    if entry is not None:
        return entry[1]
    if table.default is not None:
        value, is_open = calls.invoke(m, table.default, Call(node)), table.extent is Extent.OPEN
        may_be_there = is_open or (table.entries and (isinstance(key, Symbol) or table.extent is Extent.SAMPLED))
        if may_be_there and isinstance(value, (Seq, Table)):
            value.extent = Extent.OPEN
        if not is_open or isinstance(value, (Seq, Table)):
            put(m, table, key, value)
            return value
    if is_constant(key) and all(is_constant(known) for known, _ in table.entries.values()):
        if table.extent is Extent.EXACT and "KeyError" in m.catching:
            raise Raised("KeyError")
        value = m.unknown(node)
        table.entries[key_of(key)] = key, value
        return value
    chosen = _first_choice(m, table, key, node)
    return _any_of(m, parts_of(table), node) if chosen is MISSING else chosen


def _first_choice(m: Machine, table: Table, key: Value, node: ast.AST) -> Value:
    """A script that picks a class or a factory by a name that is not known is followed with the first."""
    choices = list(table.entries.values())
    if not (m.is_program and isinstance(key, Symbol) and isinstance(node, ast.Subscript) and choices):
        return MISSING
    if m.iteration is not None or not all(isinstance(n, str) and isinstance(c, Class | Function) for n, c in choices):
        return MISSING
    name, choice = choices[0]
    if not m.assume(f"if `{ast.unparse(node.slice)}` is {name!r}", node):
        return MISSING
    key.known = name  # Other tables and tests then agree with it.
    return choice


def _any_of(m: Machine, candidates: list[Value], node: ast.AST) -> Symbol:
    if candidates and all(type(candidate) in (int, float, bool) for candidate in candidates):
        return m.unknown(node, sort="number")
    return escape.one_of(m, candidates, node)


def store_item(m: Machine, receiver: Value, index: Value, value: Value, node: ast.AST) -> None:
    if isinstance(receiver, Table):
        if isinstance(m.likely(index), Symbol) and key_of(index) not in receiver.entries:
            m.domain.keep(receiver, value, node)
            _blur_entries(m, receiver, node)
        put(m, receiver, index, value)
    elif isinstance(receiver, Seq):
        position = index.value if isinstance(index, Count) else m.likely(index)
        if isinstance(index, Count) and receiver.extent is Extent.EXACT and len(receiver.items) > 2:
            position = None  # The turns that are not run would replace the other items too.
        if isinstance(position, int) and -len(receiver.items) <= position < len(receiver.items):
            receiver.items[position] = value
        else:
            escape.escape(m, receiver, value)
    elif isinstance(receiver, Instance) and (method := attributes.special(m, receiver, "__setitem__")) is not MISSING:
        calls.invoke(m, method, Call(node, [index, value]))
    elif not m.domain.store_item(receiver, index, value, node):
        if isinstance(receiver, Symbol):
            attributes.remember(m, receiver, (Asked.ITEM, key_of(index)), value)
        else:
            escape.escape(m, value)


def _blur_entries(m: Machine, table: Table, node: ast.AST) -> None:
    """A store under an unknown key may have replaced any entry under a known one."""
    for hashed, (key, value) in list(table.entries.items()):
        if not isinstance(key, Symbol):
            table.entries[hashed] = key, m.unknown(node, value)


def delete_item(m: Machine, receiver: Value, index: Value) -> None:
    if isinstance(receiver, Table) and key_of(index) in receiver.entries:
        del receiver.entries[key_of(index)]
    elif isinstance(receiver, Seq) and index == slice(None):
        clear(m, receiver)
    elif isinstance(receiver, (Seq, Table, Symbol)):
        escape.escape(m, receiver)


def clear(m: Machine, container: Seq | Table) -> None:
    if isinstance(container, Seq):
        container.items, container.length = [], None
    else:
        container.entries = {}
    container.extent, container.born = Extent.EXACT, m.clock


def parts_of(value: Value) -> list[Value]:
    """What a container holds, or else the value itself."""
    if isinstance(value, Table):
        return [part for _, part in value.entries.values()]
    return value.items if isinstance(value, Seq) else [value]
