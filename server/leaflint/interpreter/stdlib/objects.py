"""Reflection on objects, and copies of them."""

from __future__ import annotations

from typing import Final

from leaflint.interpreter.evaluation import calls, comparisons, refusals
from leaflint.interpreter.objects import attributes, catalogues, classes, escape
from leaflint.interpreter.state.errors import Raised
from leaflint.interpreter.state.frames import Call, Namespace
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import (
    MISSING,
    Asked,
    Bound,
    Class,
    Function,
    Guarded,
    Instance,
    Method,
    Seq,
    Super,
    Symbol,
    Table,
    Value,
    is_constant,
)
from leaflint.interpreter.stdlib import Model


def _getattr(m: Machine, call: Call) -> Value:
    receiver, name = call.get(0), m.likely(call.get(1))
    if not isinstance(name, str):
        found = catalogues.any_model(m, receiver, call.node) if isinstance(receiver, Namespace) else MISSING
        return escape.one_of(m, [receiver], call.node) if found is MISSING else found
    if len(call.arguments) > 2 and attributes.exists(m, receiver, name) is False:
        return call.arguments[2]
    return attributes.get(m, receiver, name, call.node)


def _setattr(m: Machine, call: Call) -> Value:
    receiver, name, value = call.get(0), m.likely(call.get(1)), call.get(2)
    if isinstance(name, str):
        attributes.store(m, receiver, name, value, call.node)
        return None
    escape.escape(m, receiver, value)
    if isinstance(receiver, Instance):
        receiver.open = True
        plain = {key for key, held in receiver.attributes.items() if not isinstance(held, Instance)}
        escape.forget_attributes(m, receiver, plain)
    elif isinstance(receiver, Class) and isinstance(value, Function | Guarded):
        _doubt_methods(m, receiver, call)
    return None


def _doubt_methods(m: Machine, cls: Class, call: Call) -> None:
    """Any of them may have been replaced by a wrapper, which calls it in an unknown context."""
    for name in {method.name for _, method in classes.methods_of(cls) if not method.name.startswith("__")}:
        if isinstance(found := attributes.own_member(m, cls, name), Function):
            attributes.store(m, cls, name, Guarded(found, m.unknown(call.node)), call.node)


def _set_past_hooks(m: Machine, call: Call) -> Value:
    """`object.__setattr__` passes over a class's own `__setattr__`, such as the one that registers a module's parts."""
    receiver, name = call.get(0), call.get(1)
    if not isinstance(name, str):
        return _setattr(m, call)
    if isinstance(receiver, Instance) and receiver.meaning is None:
        attributes.store_plainly(m, receiver, name, call.get(2), call.node)
    else:
        attributes.delete(receiver, name)
        escape.escape(m, call.get(2), thorough=False)
    return None


def _delattr(m: Machine, call: Call) -> Value:
    name = call.get(1)
    if not isinstance(name, str):
        return _setattr(m, call)
    attributes.delete(call.get(0), name)
    return None


def _hasattr(m: Machine, call: Call) -> Value:
    receiver, name = call.get(0), call.get(1)
    known = attributes.exists(m, receiver, name) if isinstance(name, str) else None
    if known is not None:
        return known
    if isinstance(receiver, Instance) and isinstance(name, str) and _is_never_set(m, receiver, name):
        is_absent = m.assume(f"unless code that is not followed sets `{name}`", call.node)
        return False if is_absent else m.unknown(call.node, sort="number")
    if isinstance(receiver, Symbol) and isinstance(name, str):
        return comparisons.question(m, receiver, (Asked.HAS_ATTRIBUTE, name), call.node)
    return m.unknown(call.node, sort="number")


def _is_never_set(m: Machine, instance: Instance, name: str) -> bool:
    """By any code in sight, on an object whose classes are all known and make up no attributes."""
    if instance.cls.node is None or not all(map(m.domain.lists_members, instance.cls.foreign)):
        return False
    if name in instance.attributes or attributes.special(m, instance, "__getattr__") is not MISSING:
        return False
    return not (m.domain.has_attribute(instance, name) or refusals.is_assigned_in_sight(m, instance, name))


def _callable(m: Machine, call: Call) -> Value:
    value = call.get(0)
    if isinstance(value, (Function, Bound, Guarded, Method, Class)):
        return True
    return False if is_constant(value) or isinstance(value, (Seq, Table)) else m.unknown(call.node, sort="number")


def _super(m: Machine, call: Call) -> Value:
    if len(call.arguments) == 2:
        after, receiver = call.arguments
        return Super(after, receiver) if isinstance(after, Class) else m.unknown(call.node, receiver)
    method = m.frame.enclosing_method()
    return MISSING if method is None else Super(*method)


def _type(m: Machine, call: Call) -> Value:
    return classes.type_of(m, call.arguments[0], call.node) if len(call.arguments) == 1 else MISSING


def _namespace(m: Machine, call: Call) -> Value:
    instance = Instance(Class("namespace", None, None), m.site(call.node), dict(call.keywords), open=call.more_keywords)
    instance.changed = set(call.keywords)
    return instance


def _field(m: Machine, call: Call) -> Value:
    if "default_factory" in call.keywords:
        return calls.invoke(m, call.keywords["default_factory"], Call(call.node))
    return call.keywords.get("default", MISSING)


def _replace(m: Machine, call: Call) -> Value:
    record = call.get(0)
    if not isinstance(record, Instance) or record.open or call.more_keywords:
        return MISSING
    return classes.instantiate(m, record.cls, Call(call.node, [], record.attributes | call.keywords))


def _copy(m: Machine, call: Call) -> Value:
    value = call.get(0)
    if isinstance(value, (Seq, Table)):
        return calls.call_modelled(m, value, "copy", Call(call.node))
    return value if is_constant(value) else calls.opaque(m, None, call)


def _reflect(m: Machine, call: Call) -> Value:
    """`exec`, `globals()` and the like can change any variable. A constant is still the likely value."""
    m.domain.pass_over(None, call.node)
    escape.escape(m, *call.arguments)
    return m.unknown(call.node)


def _exit(m: Machine, call: Call) -> Value:
    raise Raised("SystemExit")


MODELS: Final[dict[str, Model]] = {
    "builtins.getattr": _getattr,
    "builtins.setattr": _setattr,
    "builtins.object.__setattr__": _set_past_hooks,
    "builtins.delattr": _delattr,
    "builtins.hasattr": _hasattr,
    "builtins.callable": _callable,
    "builtins.isinstance": lambda m, call: classes.is_instance(m, call.get(0), call.get(1), call.node),
    "builtins.super": _super,
    "builtins.type": _type,
    "builtins.print": lambda m, call: None,
    "builtins.vars": lambda m, call: calls.opaque(m, None, call),
    "builtins.exec": _reflect,
    "builtins.eval": _reflect,
    "builtins.globals": _reflect,
    "builtins.locals": _reflect,
    "builtins.exit": _exit,
    "builtins.quit": _exit,
    "sys.exit": _exit,
    "argparse.Namespace": _namespace,
    "types.SimpleNamespace": _namespace,
    "types.MethodType": lambda m, call: Bound(call.get(0), (call.get(1),)),
    "dataclasses.field": _field,
    "dataclasses.replace": _replace,
    "copy.copy": _copy,
    "typing.cast": lambda m, call: call.get(1),
}
