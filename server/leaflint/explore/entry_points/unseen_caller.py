"""Plays the caller of an entry point: the state that it starts in, and what becomes of its result."""

from __future__ import annotations

import ast
import math
from pathlib import Path
from typing import Final

from leaflint.explore.entry_points import calls, custom_functions, differentiation, evaluation
from leaflint.explore.entry_points.choice import asks_for_grad
from leaflint.index import signs
from leaflint.index.facts import Facts, facts_of
from leaflint.index.syntax import FunctionNode
from leaflint.interpreter.objects import classes
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.paths import Basis
from leaflint.interpreter.state.values import MISSING, Class, Function, Instance, Symbol, Value
from leaflint.model import library
from leaflint.model.events import Backward, Clear, Step
from leaflint.model.graph import grads
from leaflint.model.graph.tensors import Mode
from leaflint.model.nn import modules
from leaflint.model.optim import optimizers, schedulers
from leaflint.model.trace import Power
from leaflint.model.unknown import doubts, shadows
from leaflint.model.unknown.notes import notes_of
from leaflint.model.world import UNSEEN_CALLER, World

CALLER_DOES_NOT_CLEAR: Final = "unless its caller clears the gradients"
_CALLER_DOES_NOT_USE: Final = "unless its caller uses the gradients"


def enter(w: World, function: Function, owner: Class | None) -> None:
    for leaf in w.leaves:
        grads.doubt(leaf, Power.ALL)
        if leaf.requires_grad is False:
            leaf.requires_grad = None
    w.mode = _mode_on_entry(w, function, owner)
    w.trace.entered = w.m.clock


def _mode_on_entry(w: World, function: Function, owner: Class | None) -> Mode:
    if function.name == "__init__" and owner is not None and _builds_parameters(w, function, owner):
        return Mode()
    if UNSEEN_CALLER in w.hindsight.known or _trains(function) or differentiation.is_presumed_trained(w, function):
        return Mode()
    if evaluation.is_presumed_to_record(w, function):
        return Mode()
    return Mode(enabled=None, doubts=(UNSEEN_CALLER,))


def _builds_parameters(w: World, constructor: Function, owner: Class) -> bool:
    """Other constructors may well be run with grad mode off, as when they export a model's weights."""
    is_module = modules.module_kind(w, owner, library.bases_of(owner)) is not None
    facts, file = facts_of(constructor.node), signs.of(constructor.namespace.file)
    made = (file.imported(call.func) for call in facts.constructions())
    return is_module or asks_for_grad(constructor.node) or any(name.startswith("torch.nn.") for name in made)


def _trains(function: Function) -> bool:
    facts, file = facts_of(function.node), signs.of(function.namespace.file)
    is_plain_backward = any(not call.args for call in facts.calls.get("backward", ()))
    return is_plain_backward or "zero_grad" in facts.calls or calls.builds_an_optimizer(file, facts)


def leave(w: World, function: Function, receiver: Value, result: Value) -> bool:
    """Does what the unseen caller would with the result. True if the function trains, and so is called again."""
    owner = function.owner
    if owner is not None and function.name == "backward":
        custom_functions.check_backward(w, owner, function, result)
    if differentiation.is_presumed_trained(w, function):
        differentiation.differentiate(w, function, receiver, result)
        return differentiation.leaves_a_graph_in_a_buffer(w)
    w.trace.returned += shadows.tensors_in(w, result)
    if _is_a_test(function):
        return False
    backwards = [b for b in w.trace.between(Backward, w.trace.entered, math.inf) if b.accumulates]
    updates = (*w.trace.between(Step, w.trace.entered, math.inf), *w.trace.between(Clear, w.trace.entered, math.inf))
    if isinstance(receiver, Instance):
        return bool(backwards or updates)
    return bool(updates) and all(sum(1 for _ in each.site.iterations()) == 1 for each in (*backwards, *updates))


def _is_a_test(function: Function) -> bool:
    """pytest and unittest call it once, on a new object."""
    return function.name.startswith("test") and is_test_file(function.namespace.path)


def is_test_file(path: Path) -> bool:
    return path.stem.startswith("test_") or path.stem.endswith("_test")


def between_calls(w: World, function: Function, receiver: Value, quiet: set[FunctionNode]) -> None:
    """What the caller, and the object's other methods, could do to the gradients between two calls."""
    site = w.m.site(function.node)
    is_called_by_a_library = isinstance(receiver, Instance) and receiver.meaning is None and receiver.cls.foreign
    for idle, power in ((CALLER_DOES_NOT_CLEAR, Power.CLEAR), (_CALLER_DOES_NOT_USE, Power.FILL_AND_USE)):
        if is_called_by_a_library or not w.m.assume(idle, function.node, Basis.CALLER):
            doubts.note_for_all(w, site, power)
    if not isinstance(receiver, Instance):
        return
    for cls, method in classes.methods_of(receiver.cls):
        _note_other_uses(receiver, method)
        if method in quiet or method.name == "__init__" or cls.frame is None:
            continue
        facts = facts_of(method)
        if "grad" in facts.attributes:
            doubts.note_for_all(w, site, Power.ALL if signs.clears(facts) else Power.USE)
        if signs.of(cls.frame.namespace.file).sites(facts) and not signs.steps(facts):
            doubts.note_for_all(w, site, Power.FILL)
        for power, made in ((Power.CLEAR, facts.calls.get("zero_grad", ())), (Power.USE, _optimizer_steps(facts))):
            for call in made:
                _may_call(w, site, power, _own_attribute(receiver, method, call))


def _optimizer_steps(facts: Facts) -> list[ast.Call]:
    """What is at times stepped with a stored value, such as a metric, is a scheduler."""
    with_values = (
        call for call in facts.calls.get("step", ()) if call.args and isinstance(call.args[0], ast.Attribute)
    )
    scheduling = set() if "update" in facts.calls else {ast.dump(call.func) for call in with_values}
    return [call for call in signs.steps(facts) if ast.dump(call.func) not in scheduling]


def _note_other_uses(instance: Instance, method: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    """An unknown attribute is no optimizer if another method calls on it a method that optimizers lack."""
    for name, made in facts_of(method).calls.items():
        used = [_own_attribute(instance, method, call) for call in made] if name not in optimizers.METHODS else []
        for value in (*used, instance.attributes.get(name)):
            if isinstance(value, Symbol):
                notes_of(value).has_other_methods = True


def _own_attribute(instance: Instance, method: ast.FunctionDef | ast.AsyncFunctionDef, call: ast.Call) -> Value:
    """What `self.name.step()` is called on."""
    match call.func:
        case ast.Attribute(ast.Attribute(ast.Name(own), name)) if method.args.args and own == method.args.args[0].arg:
            return instance.attributes.get(name, MISSING)
    return MISSING


def _may_call(w: World, site: Site, power: Power, receiver: Value) -> None:
    if (optimizer := optimizers.optimizer_of(receiver)) is not None:
        doubts.note(w, site, power, [], [optimizer])
    elif not (isinstance(receiver, Symbol) and receiver.sort) and schedulers.scheduler_of(receiver) is None:
        doubts.note_for_all(w, site, power)
