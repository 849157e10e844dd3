"""Wrappers that stand for the module inside them, as that of `torch.compile` does."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Final

from leaflint.interpreter.objects import classes
from leaflint.interpreter.state.frames import Call, Site
from leaflint.interpreter.state.values import MISSING, Bound, Builtin, Function, Guarded, Instance, Symbol, Value
from leaflint.model.graph.modes import Switch
from leaflint.model.nn import modules
from leaflint.model.nn.modules import ModuleState
from leaflint.model.unknown import unknown_modules
from leaflint.model.world import Model, World

COMPILED_PART: Final = "_orig_mod"
"""So the names in a compiled module's `state_dict` begin with this."""


def wrap(w: World, name: str, inner: Value, node: ast.AST, under: str = "module") -> Instance | None:
    """`name` is that of the wrapper's class. None if `inner` cannot be a module."""
    known = modules.state_of(inner)
    if isinstance(inner, Symbol) and not (inner.sort or inner.inert):
        unknown_modules.weights_of(w, inner)
    elif known is None:
        return None
    proxy = Instance(classes.library_class(w.m, name), w.m.site(node), {under: inner}, built=True)
    state = proxy.meaning = ModuleState(modules.PROXY, inner=under)
    state.training, state.switch = (None, None) if known is None else (known.training, known.switch)
    return proxy


def compiled_at(w: World, call: Call) -> Site | None:
    """None if these options of `torch.compile` leave backward to autograd, or may."""
    backend = w.m.likely(call.get(None, "backend", "inductor"))
    is_on = w.flag(call.get(None, "disable", False)) is False
    return w.m.site(call.node) if is_on and backend in ("inductor", "aot_eager", "cudagraphs") else None


def _compile(w: World, call: Call) -> Value:
    given = call.get(0, "model")
    if given is None or given is MISSING:
        return Builtin(lambda applied: _compile(w, replace(call, arguments=applied.arguments[:1] or [...])))
    site = compiled_at(w, call)
    if isinstance(given, Function | Bound | Guarded) and site is not None:
        return Guarded(given, Switch(lambda mode: replace(mode, compiled_at=mode.compiled_at or site)))
    if modules.state_of(given) is None or w.flag(call.get(None, "disable", False)):
        return given
    proxy = wrap(w, "torch._dynamo.eval_frame.OptimizedModule", given, call.node, COMPILED_PART)
    if (state := modules.state_of(proxy)) is not None:
        state.compiled_at = site
    return proxy


MODELS: Final[dict[str, Model]] = {"torch.compile": _compile}
