"""Reads and writes attributes."""

from __future__ import annotations

import ast
from collections.abc import Hashable

from leaflint.index import syntax
from leaflint.index.facts import facts_of
from leaflint.interpreter.evaluation import calls, expressions, namespaces, refusals, statements
from leaflint.interpreter.objects import classes, containers, escape
from leaflint.interpreter.state.frames import Call, Namespace
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import (
    MISSING,
    Bound,
    Builtin,
    Class,
    Descriptor,
    Extent,
    Foreign,
    Function,
    Guarded,
    Instance,
    Library,
    Member,
    Method,
    Seq,
    Super,
    Symbol,
    Table,
    Value,
    library_member,
)


def get(m: Machine, receiver: Value, name: str, node: ast.AST) -> Value:
    if type(receiver) is Instance:
        value = receiver.attributes.get(name, MISSING)
        return _of_instance(m, receiver, name, node) if value is MISSING else value
    if type(receiver) is Library:
        if name == "__name__" and (own_name := receiver.name.rpartition(".")[2])[:1].isupper():
            return own_name
        return library_member(receiver.name, name)
    if isinstance(receiver, Symbol):
        return _of_symbol(m, receiver, name, node)
    if name == "__class__":
        return classes.type_of(m, receiver, node)
    if isinstance(receiver, Foreign):
        value = m.domain.attribute(receiver, name, node)
        return Method(receiver, name) if value is MISSING else value
    if isinstance(receiver, Namespace):
        return namespaces.module_attribute(m, receiver, name, node)
    if isinstance(receiver, Seq) and name in receiver.fields and len(receiver.items) == len(receiver.fields):
        return receiver.items[receiver.fields.index(name)]
    if isinstance(receiver, Table) and receiver.is_settings and not hasattr(dict, name):
        return containers.item(m, receiver, name, node)
    if isinstance(receiver, (Seq, Table, str)):
        return Method(receiver, name)
    if isinstance(receiver, Class):
        return _of_class(m, receiver, name, node)
    if isinstance(receiver, Super):
        return _of_super(m, receiver, name, node)
    if isinstance(receiver, Descriptor) and name == "setter":
        return Builtin(lambda call: Descriptor("property", receiver.function, call.get(0)))
    if (value := m.domain.attribute(receiver, name, node)) is not MISSING:
        return value
    return m.unknown(node, receiver)


def _of_symbol(m: Machine, symbol: Symbol, name: str, node: ast.AST) -> Value:
    if symbol.stored is not None and name in symbol.stored:
        return symbol.stored[name]
    value = m.domain.attribute(symbol, name, node)
    if value is MISSING and (value := (memo := symbol.memo()).get(name, MISSING)) is MISSING:
        derived = Symbol("attribute", name, (symbol,), m.site(node))
        derived.inert = symbol.inert
        value = memo[name] = derived
    return value


def _of_instance(m: Machine, instance: Instance, name: str, node: ast.AST) -> Value:
    found = member(m, _searched_for(m, instance.cls, name) if name[:2] == "__" else instance.cls.lineage, name)
    if found is not MISSING:
        return _bind(m, found, instance, name, node)
    if name == "__class__":
        return instance.cls
    if name == "__dict__":
        instance.open = True
        escape.escape(m, instance)
        return Table({key: (key, value) for key, value in instance.attributes.items()}, Extent.OPEN)
    if instance.cls.foreign and (found := m.domain.attribute(instance, name, node)) is not MISSING:
        return found
    if not name.startswith("__") and (fallback := special(m, instance, "__getattr__")) is not MISSING:
        return calls.invoke(m, fallback, Call(node, [name]))
    refusals.check_attribute(m, instance, name, node)
    value = instance.attributes[name] = m.derive("attribute", name, (instance,), node)
    return value


def _searched_for(m: Machine, cls: Class, name: str) -> list[Class]:
    """A private `__name` belongs to the class whose code mentions it, so no subclass overrides it."""
    is_private = name.startswith("__") and not name.endswith("__")
    if is_private and (method := m.frame.enclosing_method()) is not None:
        return [ancestor for ancestor in cls.lineage if ancestor is method[0]]
    return cls.lineage


def _is_private_to_several(cls: Class, name: str) -> bool:
    """Each class that sets `self.__name` has its own, but the run keeps one attribute for them all."""
    if not name.startswith("__") or name.endswith("__"):
        return False
    return len({owner for owner, method in classes.methods_of(cls) if name in facts_of(method).assigned}) > 1


def _of_class(m: Machine, cls: Class, name: str, node: ast.AST) -> Value:
    if name == "__name__":
        return cls.name
    found = member(m, _searched_for(m, cls, name), name)
    if isinstance(found, Descriptor) and found.kind in ("static", "class"):
        return found.function if found.kind == "static" else Bound(found.function, (cls,))
    if found is not MISSING:
        is_enum = any(base.startswith("enum.") for base in cls.foreign)
        return m.shared.setdefault((cls, name), Member(cls, found, m.site(node))) if is_enum else found
    return Method(cls, name) if cls.foreign else m.unknown(node)


def _of_super(m: Machine, proxy: Super, name: str, node: ast.AST) -> Value:
    receiver = proxy.receiver
    cls = receiver.cls if isinstance(receiver, Instance) else receiver
    if not isinstance(cls, Class) or proxy.after not in cls.lineage:
        return m.unknown(node, receiver)
    found = member(m, cls.lineage[cls.lineage.index(proxy.after) + 1 :], name)
    if found is MISSING:
        return Method(receiver, name)
    if isinstance(receiver, Instance):
        return _bind(m, found, receiver, name, node)
    return Bound(found.function, (cls,)) if isinstance(found, Descriptor) and found.kind == "class" else found


def _bind(m: Machine, found: Value, instance: Instance, name: str, node: ast.AST) -> Value:
    if isinstance(found, (Function, Guarded, Builtin)):
        return Bound(found, (instance,))
    if isinstance(found, Instance) and (getter := special(m, found, "__get__")) is not MISSING:
        return calls.invoke(m, getter, Call(node, [instance, instance.cls]))
    if not isinstance(found, Descriptor):
        return found
    if found.kind == "static":
        return found.function
    if found.kind == "class":
        return Bound(found.function, (instance.cls,))
    value = calls.invoke(m, found.function, Call(node, [instance]))
    if found.kind == "cached":
        instance.attributes[name] = value
        instance.changed.add(name)
    return value


def special(m: Machine, instance: Instance, name: str) -> Value:
    """A method that the instance's class defines in source, bound; otherwise MISSING."""
    found = member(m, instance.cls.lineage, name)
    is_method = found is not MISSING and isinstance(found, (Function, Guarded, Builtin))
    return Bound(found, (instance,)) if is_method else MISSING


def member(m: Machine, lineage: list[Class], name: str) -> Value:
    for cls in lineage:
        if cls.node is not None and (found := own_member(m, cls, name)) is not MISSING:
            return found
    return MISSING


def own_member(m: Machine, cls: Class, name: str) -> Value:
    """Runs the statements of a class body that bind one name, the first time it is wanted."""
    frame = cls.frame
    if frame is None or cls.node is None:
        return MISSING
    if name in frame.variables or (binders := syntax.binders(cls.node).get(name)) is None:
        return frame.variables.get(name, MISSING)
    frame.variables[name] = MISSING
    saved = m.frame, m.statement
    m.frame, frame.depth = frame, m.frame.depth + 1
    try:
        for binder in binders:
            m.statement = binder
            if isinstance(binder, syntax.DEFINITIONS):
                frame.variables[name] = statements.define(m, binder)
            elif isinstance(binder, ast.AnnAssign) and binder.value is not None:
                frame.variables[name] = expressions.evaluate(m, binder.value)
            elif binder in cls.node.body:
                statements.execute(m, [binder])
            else:
                frame.variables[name] = m.unknown(binder)
    finally:
        m.frame, m.statement = saved
    return frame.variables[name]


def store(m: Machine, receiver: Value, name: str, value: Value, node: ast.AST) -> None:
    if isinstance(receiver, Instance):
        found = member(m, receiver.cls.lineage, name)
        if type(found) is Descriptor and found.setter is not None:
            calls.invoke(m, found.setter, Call(node, [receiver, value]))
        elif type(found) is Instance and (setter := special(m, found, "__set__")) is not MISSING:
            calls.invoke(m, setter, Call(node, [receiver, value]))
        elif (hook := special(m, receiver, "__setattr__")) is not MISSING:
            receiver.attributes.pop(name, None)  # The hook may store it in a way that is not followed.
            calls.invoke(m, hook, Call(node, [name, value]))
        elif _is_private_to_several(receiver.cls, name):
            escape.escape(m, value)
            receiver.attributes[name] = m.unknown(node)
        else:
            store_plainly(m, receiver, name, value, node)
    elif isinstance(receiver, Class) and receiver.frame is not None:
        receiver.frame.variables[name] = value
    elif isinstance(receiver, Namespace):
        receiver.variables[name] = value
    elif isinstance(receiver, Table) and receiver.is_settings:
        containers.put(m, receiver, name, value)
    elif not m.domain.store_attribute(receiver, name, value, node):
        if isinstance(receiver, Symbol):
            remember(m, receiver, name, value)
        else:
            escape.escape(m, value)


def store_plainly(m: Machine, instance: Instance, name: str, value: Value, node: ast.AST) -> None:
    if not m.domain.store_attribute(instance, name, value, node):
        instance.attributes[name] = value
    if instance.built:
        instance.changed.add(name)


def remember(m: Machine, holder: Symbol, key: Hashable, value: Value) -> None:
    """Stores into an unknown object, whose other users can reach the value too."""
    if holder.stored is None:
        holder.stored = {}
    holder.stored[key] = value
    if not holder.sort:
        escape.escape(m, value, thorough=False)


def delete(receiver: Value, name: str) -> None:
    if isinstance(receiver, Instance):
        receiver.attributes.pop(name, None)
    elif isinstance(receiver, Symbol) and receiver.stored is not None:
        receiver.stored.pop(name, None)


def exists(m: Machine, receiver: Value, name: str) -> bool | None:
    if isinstance(receiver, Instance):
        value = receiver.attributes.get(name, MISSING)
        if value is not MISSING:
            return None if isinstance(value, Symbol) and value.how == "attribute" and value.name == name else True
        if member(m, receiver.cls.lineage, name) is not MISSING:
            return True
        if receiver.open or special(m, receiver, "__getattr__") is not MISSING:
            return None
        return m.domain.has_attribute(receiver, name) if receiver.cls.foreign else False
    if isinstance(receiver, (Symbol, Foreign)):
        return m.domain.has_attribute(receiver, name)
    if isinstance(receiver, Seq):
        return name in receiver.fields or hasattr(tuple if receiver.kind == "tuple" else list, name)
    if isinstance(receiver, Table) and receiver.is_settings:
        return name in receiver.entries or (False if receiver.extent is Extent.EXACT else None)
    if isinstance(receiver, Table):
        return hasattr(dict, name)
    return hasattr(receiver, name) if receiver is None or isinstance(receiver, (int, float, str)) else None


def as_symbol(m: Machine, library: Library, node: ast.AST) -> Value:
    """A library's variable, such as `sys.argv`, as an unknown value."""
    return m.shared.setdefault(library, m.unknown(node))
