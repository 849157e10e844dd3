"""The methods of lists, sets, deques, dicts and strings."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.interpreter.evaluation import operators
from leaflint.interpreter.objects import containers, escape, iteration, registries
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import MISSING, Asked, Extent, Seq, Symbol, Table, Value, is_constant, pack

TEXT_METHODS: Final = frozenset(
    {"lower", "upper", "strip", "lstrip", "rstrip", "startswith", "endswith", "split", "rsplit", "find", "count"}
    | {"replace", "isdigit", "partition", "rpartition", "removeprefix", "removesuffix", "title", "capitalize"}
)


def on_sequence(m: Machine, sequence: Seq, name: str, call: Call) -> Value:
    node, items = call.node, sequence.items
    if name in ("append", "add", "appendleft", "insert") and call.arguments:
        value = call.arguments[-1]
        position = 0 if name == "appendleft" else call.arguments[0] if name == "insert" else len(items)
        if name != "add" or all(containers.key_of(value) != containers.key_of(member) for member in items):
            containers.grow(m, sequence)
            m.domain.keep(sequence, value, node)
            items.insert(position if isinstance(position, int) else len(items), value)
        if sequence.bounded:
            drop_oldest(m, sequence, from_left=name != "appendleft")
    elif name in ("extend", "update") and call.arguments:
        containers.add_all(m, sequence, iteration.collect(m, call.arguments[0], node), node)
        if sequence.bounded:
            drop_oldest(m, sequence)
    elif name in ("pop", "popleft"):
        position = call.get(0, default=0 if name == "popleft" else -1)
        sequence.length, sequence.bounded = None, sequence.bounded or sequence.kind == "deque"
        if isinstance(position, int) and -len(items) <= position < len(items) and sequence.extent is not Extent.OPEN:
            return items.pop(position)
        escape.escape(m, sequence)
        return m.unknown(node, *items)
    elif name == "clear":
        containers.clear(m, sequence)
    elif name == "copy":
        return Seq(sequence.kind, list(items), sequence.extent, m.clock)
    elif name == "reverse":
        items.reverse()
    elif name in ("index", "count", "numel"):
        return m.unknown(node, sort="number")
    elif name == "_replace" and len(items) == len(sequence.fields):
        fields = sequence.fields
        return Seq(
            "tuple", [call.keywords.get(key, old) for key, old in zip(fields, items, strict=True)], fields=fields
        )
    elif name == "_asdict":
        return Table({key: (key, value) for key, value in zip(sequence.fields, items, strict=False)}, born=m.clock)
    else:
        escape.escape(m, sequence, *call.values())
        return m.unknown(node, *items, *call.values())
    return None


def drop_oldest(m: Machine, deque: Seq, from_left: bool = True) -> None:
    """Keeps the items that are sure to be there: the newest, and as many more as a known limit allows."""
    is_exact = deque.limit is not None and deque.extent is Extent.EXACT
    room = 1 if deque.limit is None else deque.limit if is_exact else min(deque.limit, iteration.SHORT_TURNS)
    if len(deque.items) <= room:
        return
    items = deque.items
    dropped, deque.items = (items[:-room], items[-room:]) if from_left else (items[room:], items[:room])
    if not is_exact:
        escape.escape(m, *dropped)
        deque.extent = Extent.OPEN


def on_table(m: Machine, table: Table, name: str, call: Call) -> Value:
    node = call.node
    if name in ("items", "keys", "values"):
        entries = table.entries.values()
        parts = [pack(*entry) if name == "items" else entry[name == "values"] for entry in entries]
        return Seq("list", parts, table.extent, m.clock)
    if name in ("get", "pop", "setdefault") and call.arguments:
        return _look_up(m, table, name, call)
    if name == "update":
        for source in call.arguments:
            containers.merge(m, table, source, node)
        for key, value in call.keywords.items():
            containers.put(m, table, key, value)
        if call.more_keywords:
            table.extent = Extent.OPEN
    elif name == "clear":
        containers.clear(m, table)
    elif name == "copy":
        return Table(dict(table.entries), table.extent, m.clock, table.default, is_settings=table.is_settings)
    else:
        escape.escape(m, table, *call.values())
        return m.unknown(node)
    return None


def _look_up(m: Machine, table: Table, name: str, call: Call) -> Value:
    key, fallback = registries.fill(m, table, m.likely(call.arguments[0])), call.get(1)
    hashed = containers.key_of(key)
    if hashed in table.entries:
        return (table.entries.pop(hashed) if name == "pop" else table.entries[hashed])[1]
    surely_absent = table.extent is Extent.EXACT and (not table.entries or not isinstance(key, Symbol))
    if not surely_absent or fallback is MISSING:
        others = containers.parts_of(table) if isinstance(key, Symbol) else []
        escape.escape(m, fallback, *others)
        return m.unknown(call.node, *others)
    if name == "setdefault":
        containers.put(m, table, key, fallback)
    return fallback


def on_text(m: Machine, text: str, name: str, call: Call) -> Value:
    arguments = [containers.as_python(argument) for argument in call.arguments]
    # Format specs can ask for any amount of padding, so only bare fields are filled in.
    is_pure = name in TEXT_METHODS or name == "join" or (name == "format" and not set(":[.") & set(text))
    if is_pure and MISSING not in arguments and not call.keywords and len(text) < 512:
        result: Value = operators.fold(getattr(text, name), *arguments)
        if isinstance(result, (list, tuple)):
            return Seq("list", list(result), born=m.clock)
        if is_constant(result):
            return result
    if name == "join" and call.arguments:
        iteration.collect(m, call.arguments[0], call.node)
    return m.unknown(call.node, sort="text")


def patterned(m: Machine, text: Value, node: ast.AST) -> Value:
    """A text in which each `#` stands for an unknown number. The same pattern gives the same symbol."""
    if isinstance(text, Seq):
        return Seq(text.kind, [patterned(m, part, node) for part in text.items], born=m.clock)
    if not isinstance(text, str) or "#" not in text:
        return text
    symbol = m.unknown(node, sort="text")
    symbol.pattern = text
    return m.shared.setdefault((Asked.PATTERN, text), symbol)


def starts_with(text: Value, prefix: Value) -> Value:
    """For a text of which only the start is known. MISSING if that does not settle it."""
    if not isinstance(text, Symbol) or not text.start or not isinstance(prefix, str):
        return MISSING
    return text.start.startswith(prefix) or (MISSING if prefix.startswith(text.start) else False)
