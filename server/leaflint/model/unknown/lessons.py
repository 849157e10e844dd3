"""Puts what an audit met in the place of what reading leaves unknown. Like an annotation, it is likely and not sure."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from itertools import count
from typing import Final

from leaflint.index import addresses
from leaflint.interpreter.evaluation import calls, namespaces
from leaflint.interpreter.evaluation.annotations import Parameter
from leaflint.interpreter.objects import attributes, classes, containers, escape
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.paths import Basis, Setting
from leaflint.interpreter.state.values import (
    MISSING,
    PARTS,
    Asked,
    Class,
    Function,
    Guarded,
    Instance,
    Library,
    Symbol,
    Value,
    is_constant,
)
from leaflint.model.graph.tensors import Mode
from leaflint.model.nn import modules
from leaflint.model.unknown import unknown_modules
from leaflint.model.world import World
from leaflint.project.lessons import FileLessons, Met

AS_IN_THE_AUDIT: Final = "with the classes that the audit met"


def callee(w: World, symbol: Symbol, node: ast.Call) -> Value:
    """What an unknown callee was in the run, or else itself."""
    if unknown_modules.instance_presumed_so_far(symbol) or (met := _met_at(w, symbol, node)) is None:
        return symbol
    if met.kind != "object":
        return symbol if (found := _named(w, met, node)) is MISSING else found
    if not met.method:
        return _adopt(w, symbol, met, node, is_new=False) or symbol
    receiver = w.m.frame.receiver if met.is_own else _object(w, met, node, is_new=False)
    # A method that the class inherits from a library is as unknown as before.
    is_written = isinstance(receiver, Instance) and attributes.special(w.m, receiver, met.method) is not MISSING
    return attributes.get(w.m, receiver, met.method, node) if is_written else symbol


def member(w: World, receiver: Symbol, node: ast.Call) -> Value:
    """What `receiver.name` was in the run. After MISSING the call goes on, on a receiver that may now be known."""
    assert isinstance(node.func, ast.Attribute)
    if unknown_modules.instance_presumed_so_far(receiver) or (met := _met_at(w, receiver, node)) is None:
        return MISSING
    if met.method == node.func.attr:
        _adopt(w, receiver, met, node, is_new=False)
        return MISSING
    part = attributes.get(w.m, receiver, node.func.attr, node.func)
    found = callee(w, part, node) if isinstance(part, Symbol) else part
    return MISSING if isinstance(found, Symbol) else found


def bound(w: World, target: ast.expr | ast.arg, symbol: Symbol) -> Value:
    """What a variable, a parameter or an attribute of `self` is given in the place of an unknown value."""
    m, met = w.m, None
    if type(symbol) not in (Symbol, Parameter):
        return symbol
    if isinstance(target, ast.Name | ast.arg) and (known := _lessons_here(w)):
        tree = m.frame.namespace.file.tree
        seen = known.settings.get(addresses.of_variable(tree, target), MISSING)
        if seen is not MISSING and _is_as_audited(w, symbol):
            _make_likely(w, symbol, seen, target.id if isinstance(target, ast.Name) else target.arg)
        met = known.variables.get(addresses.of_binding(tree, target, m.statement))
    elif isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
        holder = m.frame.variables.get(target.value.id)
        if (
            isinstance(holder, Instance)
            and holder.cls.frame
            and (known := m.lessons.get(holder.cls.frame.namespace.path))
        ):
            met = known.attributes.get(f"{holder.cls.name}.{target.attr}")
    if met is None or not _is_as_audited(w, symbol):
        return symbol
    # `model = prepare(model)` most likely gives back what it was given.
    before = m.frame.variables.get(target.id) if isinstance(target, ast.Name) else None
    if isinstance(before, Instance) and before in symbol.sources and _is_instance_of(before, met):
        return before if m.assume(AS_IN_THE_AUDIT, target) else symbol
    is_new = symbol.how in ("call", "method")
    return unknown_modules.instance_presumed_so_far(symbol) or _adopt(w, symbol, met, target, is_new=is_new) or symbol


def _lessons_here(w: World) -> FileLessons | None:
    return w.m.lessons.get(w.m.frame.namespace.file.path)


def _is_as_audited(w: World, symbol: Symbol) -> bool:
    """False if the value comes from a call or a subscript that was written after the audit, and so may be anything."""
    for site in (whole.site for whole in symbol.lineage()):
        known = w.m.lessons.get(site.file.path)
        is_made_there = isinstance(site.node, ast.Call | ast.Subscript)
        if known and is_made_there and addresses.digest_of(site.node) not in known.expressions:
            return False
    return True


def _met_at(w: World, symbol: Symbol, node: ast.Call) -> Met | None:
    """What the audit met at a call. If that was several things, each new unknown callee there gets the next of them."""
    frame = w.m.frame
    known = _lessons_here(w)
    all_met: Sequence[Met] = known.calls.get(addresses.of_call(frame.namespace.file.tree, node), ()) if known else ()
    if not all_met or not _is_as_audited(w, symbol):
        return None
    if frame.caller and isinstance(frame.caller.node, ast.Call):
        within = addresses.of_call(frame.caller.file.tree, frame.caller.node)
        all_met = [met for met in all_met if met.within == within] or all_met
    turn = next(turn for turn in count() if w.m.shared.setdefault((Met, node, id(all_met[0]), turn), symbol) is symbol)
    return all_met[turn % len(all_met)]


def _named(w: World, met: Met, node: ast.AST) -> Value:
    """The class or the function, or MISSING if it is gone, or is a library's that is not modelled."""
    m = w.m
    found: Value = MISSING
    if met.path is None:
        found = Library(met.name) if met.name.startswith("torch.") and m.domain.exports(met.name) else MISSING
    elif (namespace := namespaces.open_namespace(m, met.path)) is not None and "<" not in met.name:
        found = namespace
        for name in met.name.split("."):
            found = attributes.get(m, found, name, node)
    is_known = isinstance(found, Class | Function | Guarded | Library)
    return found if is_known and m.assume(AS_IN_THE_AUDIT, node) else MISSING


def _is_instance_of(instance: Instance, met: Met) -> bool:
    return instance.cls.name == met.name.rpartition(".")[2]


def _adopt(w: World, symbol: Symbol, met: Met, node: ast.AST, *, is_new: bool) -> Instance | None:
    """From now on the symbol is this object, wherever it has gone."""
    one_of = symbol.sources if symbol.how == "unknown" else ()
    instance = next((each for each in one_of if isinstance(each, Instance) and _is_instance_of(each, met)), None)
    if instance is not None:
        return instance if w.m.assume(AS_IN_THE_AUDIT, node) else None
    if (instance := _object(w, met, node, is_new=is_new)) is not None:
        unknown_modules.presume_instance(w, symbol, instance)
        if symbol.how in PARTS or not (
            is_new or isinstance(symbol, Parameter) or unknown_modules.weights_known(symbol)
        ):
            escape.escape(w.m, instance, thorough=False)  # Whatever holds it may train it, or clear its gradients.
    return instance


def _object(w: World, met: Met, node: ast.AST, *, is_new: bool) -> Instance | None:
    m = w.m
    if met.identity and not is_new and isinstance(known := m.shared.get((Met, met.identity)), Instance):
        return known
    is_being_built = (Met, met.path, met.name)
    if (cls := _named(w, met, node)) is MISSING or m.shared.get(is_being_built):
        return None
    m.shared[is_being_built] = isinstance(cls, Class)  # A class may hold another of its kind, without end.
    try:
        with w.switched(Mode()):
            made = classes.construct(m, cls, node) if isinstance(cls, Class) else _torch_module(w, cls, met, node)
    finally:
        m.shared[is_being_built] = False
    if not isinstance(made, Instance):
        return None
    if modules.state_of(made):
        calls.call_method(m, made, "train", Call(node, [m.unknown(node)]))  # Its mode is not known.
        for parameter in modules.parameters(w, made) if not met.trains else ():
            parameter.requires_grad = parameter.requires_grad and None
    m.shared[Met, met.identity] = made
    return made


def _torch_module(w: World, cls: Value, met: Met, node: ast.AST) -> Value:
    if met.name in modules.BASES and not met.parts:
        return MISSING  # Each item of a list of layers is learned where it is called.
    parts = [_object(w, part, node, is_new=True) or w.m.unknown(node) for part in met.parts]
    return calls.invoke(w.m, cls, Call(node, [*parts], {**met.options}, more_arguments=not parts, more_keywords=True))


def _make_likely(w: World, symbol: Symbol, seen: object, name: str) -> None:
    """A setting that the run saw counts as its default does: a finding that needs another value names it."""
    if isinstance(seen, dict):
        memo = symbol.memo()
        for key, each in seen.items():
            as_item = Asked.ITEM, containers.key_of(key)
            part = memo.get(key) or memo.get(as_item) or w.m.derive("attribute", key, (symbol,), symbol.site.node)
            if isinstance(part, Symbol) and not hasattr(dict, key):
                memo[key] = memo[as_item] = part
                _make_likely(w, part, each, f"{name}.{key}")
    elif isinstance(seen, str | int | float | None) and is_constant(seen) and symbol.known is MISSING:
        if symbol.setting is None:
            symbol.setting = Setting(Basis.FLAG, name)
        if seen is not None and symbol.meaning is None:
            symbol.sort, symbol.inert = "text" if isinstance(seen, str) else "number", True
        if not (symbol.setting.pinned or symbol.setting.left_default) and symbol.truth is None:
            symbol.likely, symbol.setting.is_observed = seen, True
