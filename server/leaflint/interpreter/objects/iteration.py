"""Walks anything iterable. A long or unknown one is run short."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.index import syntax
from leaflint.index.facts import facts_of
from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.objects import attributes, containers, escape
from leaflint.interpreter.state.frames import Call, Iteration, Loop, Site
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import (
    MISSING,
    Consumer,
    Count,
    Extent,
    Foreign,
    Instance,
    Items,
    Seq,
    Stream,
    Symbol,
    Table,
    Value,
    is_constant,
)

SHORT_TURNS: Final = 2
PERIODIC_TURNS: Final = 4
_LONGEST_EXACT: Final = 4
_LONG_TURN: Final = 40
_MOST_LAYERS: Final = 8
_LONGEST_SELECTING: Final = 16
_HEAVIEST_NEST: Final = 16
_LONGEST_LIST: Final = 160


def counter(m: Machine, value: int, iteration: Iteration, node: ast.AST) -> Value:
    return Count(value, iteration, True, m.site(node)) if iteration.loop.shortened else value


def source_of(m: Machine, value: Value, node: ast.AST) -> Items | Stream:
    if isinstance(value, Instance):
        value = _instance_contents(m, value, node)
    elif isinstance(value, (Foreign, Symbol)) and (contents := m.domain.contents(value, node)) is not MISSING:
        value = contents
    if isinstance(value, Stream) and value.rest is not None:
        value = value.rest
    if isinstance(value, Items) and value.taken:
        return _rest(m, value, node)
    if isinstance(value, (Items, Stream)):
        return value
    if isinstance(value, Table):
        value = Seq("list", [key for key, _ in value.entries.values()], value.extent)
    elif isinstance(value, str):
        value = Seq("list", list(value))
    if isinstance(value, Seq) and (value.items or value.extent is not Extent.OPEN):
        return _listed(m, value, node)

    def element(index: int, iteration: Iteration) -> Value:
        symbol = m.derive("element", "", (value,), node)
        if isinstance(value, Symbol) and value.sort:
            symbol.sort, symbol.inert = value.sort, True
        return symbol

    return Items(element, containers.length(m, value, node), extent=Extent.SAMPLED, holds=(value,))


def _rest(m: Machine, items: Items, node: ast.AST) -> Items:
    """What `next` has left of an iterator."""
    taken, visits = items.taken, None if items.visits is None else items.visits - items.taken
    length = items.length - taken if isinstance(items.length, int) else m.unknown(node, sort="number")
    return Items(lambda index, turn: items.get(index + taken, turn), length, visits, items.extent, items.holds)


def _listed(m: Machine, sequence: Seq, node: ast.AST) -> Items:
    items, extent = list(sequence.items), sequence.extent
    if extent is Extent.OPEN:
        items.append(m.derive("element", "", (), node))
    elif len(items) > _LONGEST_LIST or (len(items) > _LONGEST_SELECTING and all(map(is_constant, items))):
        escape.escape(m, *items[SHORT_TURNS:])
        items, extent = [*items[:SHORT_TURNS], m.derive("element", "", (), node)], Extent.OPEN
    return Items(lambda index, _: items[index], containers.length(m, sequence, node), len(items), extent, (sequence,))


def _instance_contents(m: Machine, instance: Instance, node: ast.AST) -> Value:
    if (method := attributes.special(m, instance, "__iter__")) is not MISSING:
        iterator = calls.invoke(m, method, Call(node))
        if not isinstance(iterator, Instance):
            return iterator
        step = attributes.special(m, iterator, "__next__")
        if step is not MISSING:
            return Items(lambda *_: calls.invoke(m, step, Call(node)), m.unknown(node), holds=(iterator,))
    elif (contents := m.domain.contents(instance, node)) is not MISSING:
        return contents
    elif attributes.special(m, instance, "__getitem__") is not MISSING:
        return Items(
            lambda index, iteration: containers.item(m, instance, counter(m, index, iteration, node), node),
            m.unknown(node, sort="number"),
            holds=(instance,),
        )
    escape.escape(m, instance)
    return m.unknown(node, instance)


def each(m: Machine, value: Value, consume: Consumer, node: ast.AST) -> Extent:
    """Gives each element to the consumer, and says how fully they stood for the real ones."""
    source = source_of(m, value, node)
    if isinstance(source, Stream):
        return _each_pushed(m, source, consume, node)
    turns = source.visits if source.visits is not None else _exact_turns(m, source.length, node)
    shortened = turns is None or (source.visits is not None and source.extent is not Extent.EXACT)
    m.clock += 1
    loop = Loop(node, m.clock, shortened, source.length)
    saved = m.iteration, m.shortened, m.loop_weight
    m.loop_weight *= turns or SHORT_TURNS
    try:
        index = 0
        was_last, known, steps = False, len(m.executed), m.steps
        while index < (planned := short_turns(loop) if turns is None else turns + loop.owes_a_turn) and not was_last:
            if index == 1 and turns is None and (shows_nothing_new(m, loop, known) or _was_idle(m, loop, steps)):
                break
            if index and m.must_stop_looping:
                m.give_up("the rest of a loop is out of budget", node)
                escape.escape(m, *source.holds)
                return Extent.OPEN
            m.iteration = Iteration(loop, index, index == planned - 1, saved[0])
            if shortened:
                m.shortened = m.iteration
            if not consume(source.get(index % (turns or planned), m.iteration)):
                break
            index += 1
            was_last = loop.told_last
    finally:
        m.iteration, m.shortened, m.loop_weight = saved
        m.plain_loops[node] = m.plain_loops.get(node, True) and not loop.uses_counter
    return Extent.SAMPLED if shortened and source.extent is Extent.EXACT else source.extent


def shows_nothing_new(m: Machine, loop: Loop, known: int) -> bool:
    """An inner loop needs a second turn only in the first turn of the outer one, or when it has met new code."""
    if not m.plain_loops.get(loop.node) or loop.uses_counter or len(m.executed) > known or m.iteration is None:
        return False
    turn = m.iteration.parent
    while turn is not None and not (turn.index and turn.loop.shortened):
        turn = turn.parent
    return turn is not None


def _was_idle(m: Machine, loop: Loop, steps_before: int) -> bool:
    """A long turn that did nothing for autograd, as in evaluation or in loading data, is not worth another."""
    may_wake_later = loop.uses_counter and m.domain.may_record
    return m.steps - steps_before > _LONG_TURN and not may_wake_later and m.domain.last_active < loop.started


def short_turns(loop: Loop) -> int:
    return PERIODIC_TURNS if loop.periodic else SHORT_TURNS + loop.has_threshold


def _exact_turns(m: Machine, length: Value, node: ast.AST) -> int | None:
    if not isinstance(length, int):
        return None
    if length <= SHORT_TURNS or (length <= _LONGEST_EXACT and length * m.loop_weight <= _HEAVIEST_NEST):
        return length
    if (
        length <= _MOST_LAYERS
        and length * m.loop_weight <= _HEAVIEST_NEST
        and m.shortened is None
        and _builds_objects(node)
    ):
        return length
    return length if length <= _LONGEST_SELECTING and syntax.selects_by_counter(node) else None


@syntax.per_node
def _builds_objects(loop: ast.AST) -> bool:
    """Whether it fills a container with instances of classes, and trains nothing."""
    facts = facts_of(loop)
    fills = not isinstance(loop, ast.For) or not facts.calls.keys().isdisjoint(("append", "add_module", "extend"))
    return fills and any(facts.constructions()) and "backward" not in facts.calls


def _each_pushed(m: Machine, stream: Stream, consume: Consumer, node: ast.AST) -> Extent:
    m.clock += 1
    loop = Loop(node, m.clock, False)
    frame, statement, outer, outer_shortened = m.frame, m.statement, m.iteration, m.shortened
    turn = 0

    def receive(element: Value) -> bool:
        nonlocal turn
        saved = m.frame, m.statement, m.iteration
        producer = m.shortened if m.shortened is not outer_shortened else None
        loop.shortened = loop.shortened or producer is not None
        m.frame, m.statement = frame, statement
        m.iteration = Iteration(loop, turn, producer is not None and producer.last, outer)
        turn += 1
        try:
            return consume(element)
        finally:
            if producer is not None and loop.periodic:
                producer.loop.periodic = True
            m.frame, m.statement, m.iteration = saved

    stream.rest = Seq("iterator", [], Extent.OPEN)
    stream.run(receive)
    return Extent.SAMPLED if loop.shortened else Extent.EXACT


def collect(m: Machine, value: Value, node: ast.AST) -> Seq:
    """The elements, as a new list."""
    if isinstance(value, Seq):
        return Seq("list", list(value.items), value.extent, m.clock, length=value.length)
    found = Seq("list", [], born=m.clock)

    def add(element: Value) -> bool:
        found.items.append(element)
        return len(found.items) < _LONGEST_LIST

    found.extent = each(m, value, add, node)
    if len(found.items) >= _LONGEST_LIST:
        found.extent = Extent.OPEN
        m.domain.pass_over(node, node)
    return found


def use_up(m: Machine, value: Value, node: ast.AST) -> None:
    """The program has read a value to its end. If it is an iterator, nothing is left."""
    if used_up_at(value) is not None:
        return
    if isinstance(value, Stream):
        value.rest = Seq("iterator", [], used_up_at=m.site(node))
        use_up(m, value.source, node)
    elif isinstance(value, Seq) and value.kind == "iterator":
        value.items, value.extent, value.length, value.used_up_at = [], Extent.EXACT, None, m.site(node)


def used_up_at(value: Value) -> Site | None:
    rest = value.rest if isinstance(value, Stream) else value
    return rest.used_up_at if isinstance(rest, Seq) else None


def take(m: Machine, value: Value, count: int, node: ast.AST) -> list[Value]:
    """The elements of something that the program says has exactly this many."""
    if isinstance(value, Symbol):
        return [containers.item(m, value, index, node) for index in range(count)]
    if not isinstance(value, Seq):
        source = source_of(m, value, node)
        if isinstance(source, Items) and source.visits is None:
            loop = Loop(node, m.clock, False, count)
            return [source.get(i, Iteration(loop, i, i == count - 1, m.iteration)) for i in range(count)]
        value = collect(m, source, node)
    if len(value.items) == count and value.extent is not Extent.OPEN:
        return list(value.items)
    return [escape.one_of(m, value.items, node) for _ in range(count)]


def advance(m: Machine, iterator: Value, node: ast.AST) -> Value:
    """`next(iterator)`; MISSING when it is surely used up."""
    if isinstance(iterator, Instance) and (step := attributes.special(m, iterator, "__next__")) is not MISSING:
        return calls.invoke(m, step, Call(node))
    if isinstance(iterator, Stream):
        return _first_pushed(m, iterator, node)
    if isinstance(iterator, Seq):
        if iterator.items and iterator.extent is not Extent.OPEN:
            return iterator.items.pop(0)
        return MISSING if iterator.extent is Extent.EXACT else m.unknown(node, *iterator.items)
    if isinstance(iterator, Items) and (iterator.visits is None or iterator.taken < iterator.visits):
        index = iterator.taken
        iterator.taken += 1
        return iterator.get(index, Iteration(Loop(node, m.clock, iterator.visits is None), index, False, m.iteration))
    return m.derive("element", "", (iterator,), node)


def _first_pushed(m: Machine, stream: Stream, node: ast.AST) -> Value:
    """A pushing generator cannot be paused, so only its first element is known."""
    first: list[Value] = []
    if stream.rest is None:
        each(m, stream, lambda element: bool(first.append(element)), node)  # type: ignore[func-returns-value]
    return first[0] if first else m.derive("element", "", (), node)
