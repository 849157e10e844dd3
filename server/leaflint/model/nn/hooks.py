"""Registers the hooks of one module, and those of all."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Final, TypeVar

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.objects import escape
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import Builtin, Instance, Value
from leaflint.model.nn.modules import ModuleState
from leaflint.model.world import Model, World

Hook = TypeVar("Hook")


def _hook(before: bool, w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    hooks, hook = state.pre_hooks if before else state.hooks, call.get(0, "hook")
    if call.keywords.keys() - {"hook"}:
        return calls.opaque(w.m, instance, call)
    return _add_hook(w, call, hooks, hook)


def _add_hook(w: World, call: Call, hooks: list[Hook], hook: Hook, holds: tuple[Value, ...] = ()) -> Value:
    """Gives the handle that removes it again."""
    hooks.append(hook)
    remove = Builtin(lambda _: hooks.remove(hook) if hook in hooks else None, holds)
    handle = w.m.unknown(call.node, sort="text")
    handle.stored = dict.fromkeys(("remove", "__exit__"), remove)
    return handle


def _backward_hook(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    escape.escape(w.m, instance, *call.values(), thorough=False)
    w.has_backward_hooks = True
    return w.m.unknown(call.node, sort="text")


def _full_backward_hook(w: World, instance: Instance, state: ModuleState, call: Call) -> Value:
    _backward_hook(w, instance, state, call)
    return _add_hook(w, call, state.backward_hooks, w.m.site(call.node), holds=(instance,))


def _global_hook(before: bool, w: World, call: Call) -> Value:
    if call.keywords.keys() - {"hook"}:
        return calls.opaque(w.m, None, call)
    return _add_hook(w, call, w.module_pre_hooks if before else w.module_hooks, call.get(0, "hook"))


METHODS: Final[dict[str, Callable[[World, Instance, ModuleState, Call], Value]]] = {
    "register_forward_hook": partial(_hook, False),
    "register_forward_pre_hook": partial(_hook, True),
    "register_backward_hook": _backward_hook,
    "register_full_backward_hook": _full_backward_hook,
}
MODELS: Final[dict[str, Model]] = {
    "torch.nn.modules.module.register_module_forward_pre_hook": partial(_global_hook, True),
    "torch.nn.modules.module.register_module_forward_hook": partial(_global_hook, False),
}
