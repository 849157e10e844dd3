"""Calls of every kind of callable."""

from __future__ import annotations

import ast
import sys
from typing import Final

from leaflint.index import syntax
from leaflint.interpreter import stdlib
from leaflint.interpreter.evaluation import comparisons, contexts, expressions, functions, operators
from leaflint.interpreter.objects import attributes, classes, container_methods, containers, escape, iteration
from leaflint.interpreter.state.errors import Overdue
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import (
    MISSING,
    Access,
    Bound,
    Builtin,
    Class,
    Consumer,
    Context,
    Descriptor,
    Extent,
    Foreign,
    Function,
    Guarded,
    Instance,
    Library,
    Method,
    Seq,
    Stream,
    Symbol,
    Table,
    Value,
)

_LONGEST_DECORATOR: Final = 25
_STEPS_FOR_A_DECORATOR: Final = 40
_LOADERS: Final = frozenset({"importlib", "pickle", "pydoc", "runpy", "queue", "multiprocessing", "concurrent"})
"""They can give back any object at all."""
_CALLABLES: Final = frozenset({Function, Bound, Guarded, Stream})


def evaluate_call(m: Machine, node: ast.Call) -> Value:
    target = node.func
    if type(target) is ast.Attribute:
        receiver = expressions.evaluate(m, target.value)
        if isinstance(receiver, Symbol) and (receiver.stored is None or target.attr not in receiver.stored):
            if m.lessons and (met := m.domain.recall_member(receiver, node)) is not MISSING:
                return invoke(m, met, _arguments(m, node))
            return call_modelled(m, receiver, target.attr, _arguments(m, node))
        callee = attributes.get(m, receiver, target.attr, target)
    else:
        callee = expressions.evaluate(m, target)
    if m.lessons and isinstance(callee, Symbol):
        callee = m.domain.recall_callee(callee, node)
    return invoke(m, callee, _arguments(m, node))


def _arguments(m: Machine, node: ast.Call) -> Call:
    call = Call(node, [], {}, False, False, True)
    for argument in node.args:
        if type(argument) is not ast.Starred:
            value = expressions.evaluate(m, argument)
            if call.more_arguments:
                escape.escape(m, value)
            else:
                call.arguments.append(value)
            continue
        call.is_as_written = False
        value = expressions.evaluate(m, argument.value)
        spread = Seq("list", [], Extent.OPEN) if isinstance(value, Symbol) else iteration.collect(m, value, argument)
        given = Seq("list", call.arguments)
        containers.extend(given, spread)
        call.more_arguments = call.more_arguments or given.extent is not Extent.EXACT
    for keyword in node.keywords:
        value = expressions.evaluate(m, keyword.value)
        if keyword.arg is not None:
            call.keywords[keyword.arg] = value
            continue
        table, call.is_as_written = Table(), False
        containers.merge(m, table, value, keyword)
        call.keywords.update({key: item for key, item in table.entries.values() if isinstance(key, str)})
        call.more_keywords = call.more_keywords or table.extent is not Extent.EXACT
    return call


def call_method(m: Machine, receiver: Value, name: str, call: Call) -> Value:
    if isinstance(receiver, Symbol):
        return call_modelled(m, receiver, name, call)
    return invoke(m, attributes.get(m, receiver, name, call.node), call)


def invoke(m: Machine, callee: Value, call: Call) -> Value:
    # An `isinstance` that fails costs twice as much as these tests.
    if type(callee) is Library:
        return _call_library(m, callee, call)
    if type(callee) is Method:
        return call_modelled(m, callee.receiver, callee.name, call)
    if type(callee) is Instance:
        return _call_instance(m, callee, call)
    if type(callee) is Function:
        return functions.run(m, callee, call)
    if type(callee) is Bound:
        call = call.prepend(*callee.arguments)
        if callee.keywords:
            call.keywords = callee.keywords | call.keywords
        call.is_as_written = call.is_as_written and callee.keywords is None
        return invoke(m, callee.target, call)
    if isinstance(callee, Class):
        return classes.instantiate(m, callee, call)
    if isinstance(callee, Builtin):
        return callee.run(call)
    if isinstance(callee, Guarded):
        return _call_guarded(m, callee, call)
    if isinstance(callee, Descriptor):
        return invoke(m, callee.function, call)
    if isinstance(callee, Context) and call.arguments:
        return Guarded(call.arguments[0], callee)
    if isinstance(callee, (Symbol, Foreign)) and (result := m.domain.call_object(callee, call)) is not MISSING:
        return result
    return opaque(m, callee, call)


def _call_instance(m: Machine, callee: Instance, call: Call) -> Value:
    if callee.cls.node is not None and (method := attributes.special(m, callee, "__call__")) is not MISSING:
        return invoke(m, method, call)
    result = m.domain.call_object(callee, call)
    return opaque(m, callee, call) if result is MISSING else result


def opaque(m: Machine, callee: Value, call: Call, method: str = "", inert: bool = False) -> Symbol:
    """The result of code that is not followed."""
    values = call.values()
    inert = inert or (isinstance(callee, Symbol) and callee.inert)
    holds: tuple[Value, ...] = ()
    if not inert or not _CALLABLES.isdisjoint(map(type, values)):
        inert = inert and not isinstance(callee, Symbol)
        holds = escape.lend(m, Access.CALL, call.node, callee, owner_of(callee) if not method else None, *values)
        escape.wake(m)
    result = m.derive("method" if method else "call", method, (callee, *values), call.node)
    result.inert, result.holds = inert, holds
    return result


def owner_of(callee: Value) -> Instance | None:
    """An attribute that was never seen being set may be a method that the object inherits from a library."""
    owner = callee.sources[0] if isinstance(callee, Symbol) and callee.how == "attribute" and callee.sources else None
    return owner if isinstance(owner, Instance) and owner.cls.foreign else None


def call_modelled(m: Machine, receiver: Value, name: str, call: Call) -> Value:
    if type(receiver) is Seq:
        return container_methods.on_sequence(m, receiver, name, call)
    if type(receiver) is Table:
        return container_methods.on_table(m, receiver, name, call)
    if name == "split":
        receiver = m.observed(receiver)
    if type(receiver) is str:
        return container_methods.on_text(m, receiver, name, call)
    if (type(receiver) is Instance or type(receiver) is Class) and (
        result := classes.call_inherited(m, receiver, name, call)
    ) is not MISSING:
        return result
    if (
        isinstance(receiver, Symbol)
        and receiver.pattern
        and all(comparisons.ignores_numbers(receiver, each) for each in call.values())
    ):
        return container_methods.patterned(m, container_methods.on_text(m, receiver.pattern, name, call), call.node)
    if name == "startswith" and (result := container_methods.starts_with(receiver, call.get(0))) is not MISSING:
        return result
    if (result := m.domain.call_method(receiver, name, call)) is not MISSING:
        return result
    symbol = opaque(m, receiver, call, name)
    if isinstance(receiver, Symbol):
        symbol.sort = receiver.sort
        if name in container_methods.TEXT_METHODS:
            operators.inherit_setting(symbol, getattr(str, name), receiver, *call.arguments)
    return symbol


def _call_library(m: Machine, callee: Library, call: Call) -> Value:
    name = callee.name
    result = m.domain.call_library(name, call)
    if result is MISSING and (model := stdlib.model_of(name)) is not None:
        result = model(m, call)
    if result is not MISSING:
        return result
    package = name.partition(".")[0]
    is_inert = (package in sys.stdlib_module_names and package not in _LOADERS) or m.domain.is_inert(name)
    return opaque(m, callee, call, inert=is_inert)


def _call_guarded(m: Machine, callee: Guarded, call: Call) -> Value:
    results: list[Value] = []
    frame = m.frame

    def body(_: Value) -> None:
        saved, m.frame = m.frame, frame
        try:
            results.append(invoke(m, callee.function, call))
        finally:
            m.frame = saved

    contexts.within(m, callee.context, body, call.node)
    result = results[0] if results else opaque(m, callee, call)
    if not isinstance(result, Stream):
        return result

    def run(consume: Consumer) -> None:
        # The context holds only while the generator runs, so the generator is run to its end first.
        found: list[Seq] = []
        contexts.within(m, callee.context, lambda _: found.append(iteration.collect(m, result, call.node)), call.node)
        iteration.each(m, found[0] if found else result, consume, call.node)

    return Stream(run)


def decorate(m: Machine, node: ast.expr, function: Value) -> Value:
    """Applies a decorator. One that cannot be followed is taken to call the function, in an unknown context."""
    decorator = expressions.evaluate(m, node.func if isinstance(node, ast.Call) else node)
    if isinstance(decorator, Function) and not is_short(decorator):
        return Guarded(function, m.unknown(node))
    result = apply_decorator(m, decorator, node, function)
    if not isinstance(result, Symbol):
        return result
    return function if result.inert else Guarded(function, m.unknown(node))


def apply_decorator(m: Machine, decorator: Value, node: ast.expr, decorated: Value) -> Value:
    """`decorator` is what the expression names, before any call of it. One that takes long is taken to document."""
    try:
        with m.at_most(_STEPS_FOR_A_DECORATOR, decorator.node if isinstance(decorator, Function) else node):
            if isinstance(node, ast.Call):
                decorator = invoke(m, decorator, _arguments(m, node))
            return decorator if isinstance(decorator, Symbol) else invoke(m, decorator, Call(node, [decorated]))
    except Overdue:
        return decorated


def is_short(decorator: Function) -> bool:
    """Long decorators mostly inspect and document what they are given, which costs much and shows nothing."""
    return syntax.statement_count(decorator.node) <= _LONGEST_DECORATOR
