"""Classes: their lineage, their construction, and `isinstance`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final

from leaflint.index import syntax
from leaflint.interpreter.evaluation import calls, comparisons, expressions
from leaflint.interpreter.objects import attributes, classes, containers, escape
from leaflint.interpreter.state.errors import Raised
from leaflint.interpreter.state.frames import Call, Frame, unknown_call
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import (
    MISSING,
    Asked,
    Bound,
    Class,
    Foreign,
    Function,
    Guarded,
    Instance,
    Library,
    Method,
    Seq,
    Symbol,
    Table,
    Value,
    is_constant,
)

UNKNOWN_BASE: Final = "?"
_NAMED_TUPLE: Final = "typing.NamedTuple"
_EMPTY_BASES: Final = ("builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol")
_SEQUENCE_TYPES: Final = frozenset({"Sequence", "Iterable", "Sized", "Collection"})
_TABLE_TYPES: Final = frozenset({"dict", "Dict", "Mapping", "MutableMapping", "Iterable", "Sized", "Collection"})


def define(m: Machine, node: ast.ClassDef) -> Class:
    outer = m.frame
    is_global = outer.variables is outer.namespace.variables
    closure = outer.closure if outer.defining is not None else None if is_global else outer
    cls = Class(node.name, node, Frame(outer.namespace, {}, closure))
    assert cls.frame is not None
    cls.frame.defining = cls
    lineage = [cls]
    foreign: list[str] = []
    for base in (expressions.evaluate(m, base) for base in node.bases):
        if isinstance(base, Class):
            # Keeping the last of each repeat gives Python's order for ordinary diamonds.
            lineage = [known for known in lineage if known not in base.lineage] + base.lineage
            foreign += base.foreign
            cls.metaclass = cls.metaclass or base.metaclass
        elif not isinstance(base, Library):
            foreign.append(UNKNOWN_BASE)
        elif base.name not in _EMPTY_BASES:
            foreign.append(base.name)
    for keyword in node.keywords:
        if keyword.arg == "metaclass" and isinstance(metaclass := expressions.evaluate(m, keyword.value), Class):
            cls.metaclass = metaclass
    cls.lineage, cls.foreign = lineage, tuple(dict.fromkeys(foreign))
    cls.is_record = any(
        syntax.original_name(outer.namespace.file.tree, each) in ("dataclass", "define") for each in node.decorator_list
    )
    return cls


def library_class(m: Machine, name: str) -> Class:
    """A stand-in for a library's class, so that its instances behave like those of a subclass."""
    cls = m.shared.get((Class, name))
    if not isinstance(cls, Class):
        cls = m.shared[Class, name] = Class(name.rpartition(".")[2], None, None, foreign=(name,))
        cls.lineage = [cls]
    return cls


def methods_of(cls: Class) -> Iterator[tuple[Class, ast.FunctionDef | ast.AsyncFunctionDef]]:
    for ancestor in cls.lineage:
        if ancestor.node is not None:
            yield from ((ancestor, member) for member in ancestor.node.body if isinstance(member, syntax.FUNCTIONS))


def instantiate(m: Machine, cls: Class, call: Call) -> Value:
    if _NAMED_TUPLE in cls.foreign and not any(methods_of(cls)):
        fields = _record_fields(m, cls, call)
        return Seq("tuple", list(fields.values()), fields=tuple(fields))
    if attributes.member(m, cls.lineage, "__new__") is not MISSING:
        return calls.opaque(m, cls, call)
    instance = Instance(cls, m.site(call.node))
    if cls.foreign:
        m.domain.create(instance)
    constructor = attributes.special(m, instance, "__init__")
    if _NAMED_TUPLE in cls.foreign or (constructor is MISSING and any(c.is_record for c in cls.lineage)):
        instance.attributes.update(_record_fields(m, cls, call))
        constructor, call = attributes.special(m, instance, "__post_init__"), Call(call.node)
    elif constructor is MISSING and cls.foreign:
        constructor = Method(instance, "__init__")
    if constructor is not MISSING:
        calls.invoke(m, constructor, call)
    instance.built = True
    if _has_unfollowed_hooks(m, cls):
        escape.escape(m, instance)
    return instance


def _has_unfollowed_hooks(m: Machine, cls: Class) -> bool:
    is_wrapped = cls.metaclass is not None and attributes.member(m, cls.metaclass.lineage, "__call__") is not MISSING
    return is_wrapped or attributes.member(m, cls.lineage, "__del__") is not MISSING


def _record_fields(m: Machine, cls: Class, call: Call) -> dict[str, Value]:
    names = {
        statement.target.id: None
        for ancestor in reversed(cls.lineage)
        if ancestor.node is not None
        for statement in ancestor.node.body
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
    }
    fields: dict[str, Value] = {}
    for position, name in enumerate(names):
        value = call.get(position, name, default=cls)
        if value is cls:  # It was not given.
            value = attributes.member(m, cls.lineage, name)
        fields[name] = m.derive("input", name, (), call.node) if value is MISSING else value
    return fields


def call_inherited(m: Machine, receiver: Instance | Class, name: str, call: Call) -> Value:
    """The methods that every object has."""
    if name == "__init_subclass__":
        return None
    if not isinstance(receiver, Instance):
        return MISSING
    if name == "__init__" and receiver.meaning is None:
        if receiver.cls.foreign and m.domain.call_method(receiver, name, call) is MISSING:
            receiver.open = True
            escape.escape(m, *call.values())
        return None
    if name == "__setattr__" and len(call.arguments) == 2 and isinstance(call.arguments[0], str):
        attributes.store_plainly(m, receiver, call.arguments[0], call.arguments[1], call.node)
        return None
    return MISSING


def type_of(m: Machine, value: Value, node: ast.AST) -> Value:
    if isinstance(value, Instance):
        return Library(value.cls.foreign[0]) if value.cls.node is None and value.cls.foreign else value.cls
    if is_constant(value):
        return Library(f"builtins.{type(value).__name__}")
    if isinstance(value, Seq) and value.kind in ("list", "tuple", "set") and not value.fields:
        return Library(f"builtins.{value.kind}")
    if isinstance(value, Table):
        return Library("builtins.dict")
    if isinstance(value, Foreign) and (found := m.domain.attribute(value, "__class__", node)) is not MISSING:
        return found
    if isinstance(value, Symbol):
        return value.memo().setdefault(Asked.TYPE, m.unknown(node))
    return m.unknown(node)


def is_instance(m: Machine, value: Value, kinds: Value, node: ast.AST) -> Value:
    answers = [_is_one(m, value, kind) for kind in _alternatives(kinds)]
    if True in answers or None not in answers:
        return True in answers
    if isinstance(value, Symbol):
        likely = MISSING if value.likely is MISSING else is_instance(m, value.likely, kinds, node)
        key = Asked.IS_INSTANCE, containers.key_of(kinds)
        return comparisons.question(m, value, key, node, likely if isinstance(likely, bool) else MISSING)
    return m.unknown(node)


def _alternatives(kinds: Value) -> list[Value]:
    return [one for kind in kinds.items for one in _alternatives(kind)] if isinstance(kinds, Seq) else [kinds]


def _is_one(m: Machine, value: Value, kind: Value) -> bool | None:
    if isinstance(kind, Class):
        if isinstance(value, Instance):
            return kind in value.cls.lineage
        return None if isinstance(value, (Symbol, Library)) or (isinstance(value, Seq) and value.fields) else False
    if kind is None:
        return None if isinstance(value, Symbol) else value is None
    if not isinstance(kind, Library) or isinstance(value, Library):
        return None
    if isinstance(value, (Instance, Foreign, Symbol)):
        if isinstance(value, Instance) and kind.name in value.cls.foreign:
            return True
        return m.domain.is_instance(value, kind.name)
    name = kind.name.rpartition(".")[2]
    if isinstance(value, Seq):
        return None if name in ("Size", "ListConfig") else name.lower() == value.kind or name in _SEQUENCE_TYPES
    if isinstance(value, Table):
        return None if value.is_settings or name in ("OrderedDict", "defaultdict") else name in _TABLE_TYPES
    if is_constant(value):
        if kind.name.startswith("numbers."):
            return isinstance(value, int if name == "Integral" else int | float)
        is_text = isinstance(value, str) and name in _SEQUENCE_TYPES
        return is_text or any(name == ancestor.__name__ for ancestor in type(value).__mro__)
    if isinstance(value, (Function, Bound, Guarded, Class)):
        return None if name in ("Callable", "FunctionType", "MethodType", "partial", "type") else False
    return None


def construct(m: Machine, cls: Class, node: ast.AST, call: Call | None = None) -> Value:
    """An instance that was built, with unknown arguments unless a call is given, and has been in use since."""
    try:
        instance = classes.instantiate(m, cls, call or unknown_call(node))
    except Raised:
        return without_constructor(m, cls, node)  # The guesses about its arguments were wrong.
    if isinstance(instance, Instance):
        instance.open = True
        escape.age(m, instance, ())
    return instance


def without_constructor(m: Machine, cls: Class, node: ast.AST) -> Instance:
    """An instance whose attributes are all unknown. Its methods still deserve a look."""
    instance = Instance(cls, m.site(node), built=True, open=True)
    if cls.foreign:
        m.domain.create(instance)
    return instance
