"""Erases what code that is not followed could change."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable
from itertools import islice

from leaflint.index import syntax
from leaflint.index.syntax import FunctionNode
from leaflint.interpreter.evaluation import assignment
from leaflint.interpreter.objects import classes, containers, iteration
from leaflint.interpreter.state.frames import Frame
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import (
    CONSTANT_TYPES,
    PARTS,
    Access,
    Bound,
    Builtin,
    Class,
    Descriptor,
    Extent,
    Foreign,
    Function,
    Guarded,
    Instance,
    Items,
    Library,
    Method,
    Seq,
    Stream,
    Symbol,
    Table,
    Value,
)

_MOST_EXPOSED = 8
_HOLD_NOTHING = CONSTANT_TYPES | {Library}
_CHANGEABLE = (Seq, Table, Foreign)
_HARMLESS_TEXT = re.compile(r"\s*(?:print\s|\w+\s*=\s*!).*")  # Python 2's `print`, and a notebook's shell capture.
_ASSIGNED_NAMES = re.compile(r"^\s*(?:for\s)?(\w[\w ,()]{0,200}?) *(?:[-+*/]?=(?!=)| in )", re.MULTILINE)


def escape(m: Machine, *values: Value, thorough: bool = True) -> tuple[Value, ...]:
    """The run loses track of these values. If not `thorough`, other code is taken only to use them."""
    return lend(m, Access.LOSE if thorough else Access.SHARE, m.statement, *values)


def lend(m: Machine, access: Access, node: ast.AST, *values: Value) -> tuple[Value, ...]:
    """Code that is not followed gets these values, and all that they hold. Gives what its result may hold."""
    pending, seen = list(values), set()
    reached: list[Value] = []
    while pending:
        value = pending.pop()
        if type(value) in _HOLD_NOTHING or (identity := id(value)) in seen:
            continue
        seen.add(identity)
        if isinstance(value, Symbol):
            if value.stored or value.holds or value.how in PARTS:
                pending += _release_symbol(m, value, access.changes)
            if not value.sort:
                reached.append(value)
                if value.meaning is not None or value.notes is not None:
                    pending += m.domain.parts(value)
        elif isinstance(value, (Foreign, Instance)) and (packed := m.domain.packed(value)) is not value:
            if not isinstance(packed, Foreign):
                pending.append(packed)
            elif id(packed) not in seen:
                seen.add(id(packed))
                reached.append(packed)
                pending += m.domain.parts(packed)
        elif isinstance(value, Foreign):
            reached.append(value)
            pending += m.domain.parts(value)
        else:
            pending += _release(m, value, access.changes)
            if type(value) is Instance:
                reached.append(value)
                pending += m.domain.parts(value)
    return m.domain.doubt(reached, access, node) if reached else ()


def one_of(m: Machine, candidates: list[Value], node: ast.AST) -> Symbol:
    """One of several values. Whatever is done with it could have been done with each."""
    symbol = m.unknown(node, *candidates)
    symbol.holds = escape(m, *candidates)
    return symbol


def _release_symbol(m: Machine, symbol: Symbol, thorough: bool) -> list[Value]:
    held = list(symbol.stored.values()) if symbol.stored else []
    if symbol.stored and thorough:
        symbol.stored = {key: kept for key, kept in symbol.stored.items() if m.domain.is_lasting(kept)}
    for whole in symbol.lineage():
        held += whole.holds
    return held


def _release(m: Machine, value: Value, thorough: bool) -> Iterable[Value]:
    if type(value) is Seq:
        held = value.items
        if thorough and value.kind != "tuple" and not (held and all(type(i) in CONSTANT_TYPES for i in held)):
            value.last_seen = value.last_seen or (m.clock, held)
            value.items, value.extent, value.length = [], Extent.OPEN, None
        return held
    if type(value) is Table:
        held = containers.parts_of(value)
        if thorough and not value.is_settings:
            value.entries = {k: entry for k, entry in value.entries.items() if type(entry[1]) in CONSTANT_TYPES}
            value.extent = Extent.OPEN
        return held
    if isinstance(value, Instance):
        held = list(value.attributes.values())
        if thorough:
            if value.cls.node is not None:
                m.exposed[value] = value
            forget_attributes(m, value, value.changed | writes_outside(value.cls, ()).assigned)
        return held
    if isinstance(value, Function):
        m.exposed.setdefault(value, None)
        return _release_function(m, value)
    if isinstance(value, Bound):
        if isinstance(value.target, Function) and value.arguments and isinstance(value.arguments[0], Instance):
            m.exposed[value.target] = value.arguments[0]
        return [value.target, *value.arguments, *(value.keywords or {}).values()]
    if isinstance(value, Method):
        return [value.receiver]
    if isinstance(value, (Guarded, Descriptor)):
        return [value.function]
    if isinstance(value, (Builtin, Items)):
        return value.holds
    if isinstance(value, Stream) and value.rest is None and not m.exhausted:
        return iteration.collect(m, value, m.statement).items
    return ()


def wake(m: Machine) -> None:
    """Unseen code is running, and may call what it was given earlier."""
    latest = list(islice(reversed(m.exposed.items()), _MOST_EXPOSED))
    for held, receiver in reversed(latest):
        if isinstance(held, Instance):
            _forget_writes(m, held, writes_outside(held.cls, ()))
            continue
        writes = None if isinstance(held.node, ast.Lambda) else syntax.attribute_writes(held.node)
        for value in (receiver, *_release_function(m, held)):
            if isinstance(value, (Seq, Table)):
                escape(m, value)
            elif isinstance(value, Instance):
                _forget_writes(m, value, writes or writes_outside(value.cls, ()))


def _forget_writes(m: Machine, instance: Instance, writes: syntax.AttributeWrites) -> None:
    if not (writes.assigned or writes.filled):
        return
    held = instance.attributes
    names = (held.keys() & writes.assigned) | (held.keys() & writes.filled)
    if changed := [held[name] for name in sorted(names) if isinstance(held[name], _CHANGEABLE)]:
        escape(m, *changed)
    forget_attributes(m, instance, writes.assigned)


def _release_function(m: Machine, function: Function) -> list[Value]:
    scopes = [function.namespace.variables] if function.namespace.started else []
    frame: Frame | None = function.closure
    while frame is not None:
        scopes.append(frame.variables)
        frame = frame.closure
    if not scopes:
        return []
    held = [scope[name] for name in _free_names(function.node) for scope in scopes if name in scope]
    for name in syntax.outer_names_assigned(function.node):
        for scope in scopes:
            if name in scope:
                scope[name] = m.unknown(function.node)
    return held


@syntax.per_node
def _free_names(node: FunctionNode) -> list[str]:
    own = {parameter.arg for parameter in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)}
    if not isinstance(node, ast.Lambda):
        own |= syntax.binders(node).keys() - syntax.outer_names_assigned(node)
    return sorted(syntax.names_used(node) - own)


def writes_outside(cls: Class, seen: Collection[FunctionNode]) -> syntax.AttributeWrites:
    """What the methods of a class change, leaving out its constructors and the methods already seen to run."""
    if not seen and cls.writes is not None:
        return cls.writes
    writes = syntax.AttributeWrites()
    if not seen:
        cls.writes = writes
    for _, method in classes.methods_of(cls):
        if method.name not in ("__init__", "__post_init__") and method not in seen:
            found = syntax.attribute_writes(method)
            writes.assigned |= found.assigned
            writes.filled |= found.filled
    return writes


def forget_attributes(m: Machine, instance: Instance, names: set[str]) -> None:
    if names:
        instance.open = True
    if present := instance.attributes.keys() & names:
        site = m.site(m.statement)
        for name in present:
            if not m.domain.is_lasting(instance.attributes[name]):
                instance.attributes[name] = Symbol("unknown", name, (), site)


def age(m: Machine, instance: Instance, seen: Collection[FunctionNode]) -> None:
    """Time passes, in which any method not in `seen` may be called on an object or on its parts."""
    pending: list[tuple[Value, syntax.AttributeWrites]] = [(instance, syntax.AttributeWrites())]
    visited = set()
    while pending:
        value, inherited = pending.pop()
        if id(value) in visited:
            continue
        visited.add(id(value))
        if isinstance(value, Seq):
            pending += [(item, inherited) for item in value.items]
        elif isinstance(value, Instance):
            own = writes_outside(value.cls, seen)
            writes = syntax.AttributeWrites(own.assigned | inherited.assigned, own.filled | inherited.filled)
            for name, part in list(value.attributes.items()):
                is_empty = (isinstance(part, Seq) and not part.items) or (isinstance(part, Table) and not part.entries)
                if (name in writes.assigned and not m.domain.is_lasting(part)) or (
                    isinstance(part, (Seq, Table)) and (name in writes.filled or (is_empty and not seen))
                ):
                    escape(m, part)
                else:
                    pending.append((part, writes))
            # What holds it may assign the attributes that it has, but is not taken to give it more.
            forget_attributes(m, value, own.assigned | (inherited.assigned & value.attributes.keys()))


def forget_skipped_text(m: Machine, node: ast.Name) -> None:
    """A line that does not parse may do anything to the names that it mentions."""
    file = m.frame.namespace.file
    span = next((span for span in file.skipped if span.line <= node.lineno <= span.end_line), None)
    text = "\n".join(file.lines[span.line - 1 : span.end_line]) if span else file.line(node.lineno)
    if _HARMLESS_TEXT.fullmatch(text):
        return
    m.domain.pass_over(None, node)
    mentioned = sorted(set(re.findall(r"(?<![.\w])[^\W\d]\w*", text)) & m.frame.variables.keys())
    escape(m, *(m.frame.variables[name] for name in mentioned))
    for targets in _ASSIGNED_NAMES.findall(text):
        for name in re.findall(r"\w+", targets):
            assignment.bind(m, name, m.unknown(node))
