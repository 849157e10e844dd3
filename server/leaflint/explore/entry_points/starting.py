"""Entry points: a module's top level, and the functions that nothing is seen to call."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.explore.entry_points import differentiation, given_layers, unseen_caller
from leaflint.explore.entry_points.calls import builds_an_optimizer
from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.index.functions import Definition, Entry
from leaflint.interpreter.evaluation import calls, namespaces, statements
from leaflint.interpreter.objects import attributes, classes, escape
from leaflint.interpreter.state.errors import Overdue, Raised
from leaflint.interpreter.state.frames import Frame, Iteration, Loop, Namespace, unknown_call
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import Class, Function, Instance, Value
from leaflint.model import library
from leaflint.model.nn import modules
from leaflint.model.world import World

_STEPS_FOR_A_SIMPLE_OBJECT: Final = 60


def run(w: World, entry: Entry) -> None:
    m = w.m
    namespace = m.namespaces[m.file.path] = Namespace(m.file.path, m.file)
    m.frame = namespace.frame()
    if entry.function is None:
        m.is_program = True
        namespaces.run_top_level(m, namespace, entry.chapter)
        return
    m.statement = entry.function
    try:
        owner = _open_scopes(m, entry.enclosing)
        if entry.is_excerpt:
            excerpt = statements.make_function(m, entry.function)
            unseen_caller.enter(w, excerpt, None)
            calls.invoke(m, excerpt, unknown_call(entry.function))
        else:
            _call(w, entry.function, owner)
    except Raised as raised:
        m.raised_at = raised.site
        m.domain.pass_over(None, entry.function)


def _open_scopes(m: Machine, enclosing: tuple[Definition, ...]) -> Class | None:
    """Enters the scopes around a function, whose variables are unknown. Returns the class that it belongs to."""
    owner = None
    for scope in enclosing:
        if isinstance(scope, ast.ClassDef):
            is_global = m.frame.variables is m.frame.namespace.variables
            named = namespaces.global_value(m, m.frame.namespace, scope.name, scope) if is_global else None
            owner = named if isinstance(named, Class) and named.node is scope else classes.define(m, scope)
            assert owner.frame is not None
            m.frame = owner.frame
            continue
        owner = None
        closure = statements.make_function(m, scope).closure
        names = [*syntax.binders(scope), *(node.arg for node in ast.walk(scope.args) if isinstance(node, ast.arg))]
        m.frame = Frame(m.frame.namespace, {name: m.derive("input", name, (), scope) for name in names}, closure)
        statements.execute(m, [each for each in scope.body if _binds_for_good(each, scope)])
    return owner


def _binds_for_good(statement: ast.stmt, scope: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """An import, or a function whose name nothing else binds."""
    is_function = isinstance(statement, syntax.FUNCTIONS) and syntax.binders(scope)[statement.name] == [statement]
    return is_function or isinstance(statement, syntax.IMPORTS)


def _call(w: World, node: ast.FunctionDef | ast.AsyncFunctionDef, owner: Class | None) -> None:
    m = w.m
    if owner is not None and not signs.of(m.file).may_train(node):
        node = differentiation.inherited_forward(owner, node.name) or node
    function = statements.make_function(m, node)
    m.hurries_housekeeping = owner is not None and _is_about_one_module(w, node, owner)
    if owner is not None and node.name == "__init__":
        unseen_caller.enter(w, function, owner)
        classes.instantiate(m, owner, given_layers.constructor_call(w, node, owner.node))
        return
    decorators = {syntax.original_name(m.file.tree, decorator) for decorator in node.decorator_list}
    receiver: Value = None
    if owner is None or decorators & {"staticmethod", "setter"}:
        callee = statements.define(m, node)
    else:
        m.frame = Frame(m.frame.namespace, {})
        receiver = owner if "classmethod" in decorators else _build_object(w, owner, function)
        m.reached.clear()
        m.renew_budget()
        unseen_caller.enter(w, function, owner)
        if isinstance(receiver, Instance) and (hook := w.libraries.hook_of(owner, node.name)) is not None:
            hook.drive(w, receiver, node)
            return
        differentiation.prepare(w, function, receiver)
        callee = attributes.get(m, receiver, node.name, node)
        if decorators & {"property", "cached_property"}:
            return
    if receiver is None:
        unseen_caller.enter(w, function, owner)
    _call_repeatedly(w, callee, function, receiver)


def _build_object(w: World, owner: Class, method: Function) -> Value:
    """A mere computation depends little on its object, so a long constructor is left out."""
    m = w.m
    trains = signs.of(m.file).may_train(method.node) or method.name in w.libraries.training_hooks
    if trains and m.project.configs_naming(owner.name):
        from leaflint.libraries import configured  # It loads Hydra's description, which most projects do not need.

        return classes.construct(m, owner, method.node, configured.constructor_call(w, owner, method.node))
    if not differentiation.is_mere_computation(method):
        return classes.construct(m, owner, method.node)
    try:
        with m.at_most(_STEPS_FOR_A_SIMPLE_OBJECT, method.node):
            return classes.construct(m, owner, method.node)
    except Overdue:
        return classes.without_constructor(m, owner, method.node)


def _is_about_one_module(w: World, method: ast.FunctionDef | ast.AsyncFunctionDef, owner: Class) -> bool:
    file = signs.of(w.m.file)
    return (
        modules.module_kind(w, owner, library.bases_of(owner)) is not None
        and w.libraries.hook_of(owner, method.name) is None
        and not (file.may_train(method) or builds_an_optimizer(file, facts_of(method)))
    )


def _call_repeatedly(w: World, callee: Value, function: Function, receiver: Value) -> None:
    m = w.m
    node = function.node
    loop = Loop(node, m.clock, False)
    for turn in range(2):
        m.iteration = Iteration(loop, turn, bool(turn), None)
        result = calls.invoke(m, callee, differentiation.arguments(w, function))
        repeats = unseen_caller.leave(w, function, receiver, result)
        if turn or not repeats or not m.assume(f"when `{function.name}` is called again", node):
            return
        quiet = set(m.reached)
        if isinstance(receiver, Instance):
            escape.age(m, receiver, quiet)
        unseen_caller.between_calls(w, function, receiver, quiet)
        m.renew_budget()
