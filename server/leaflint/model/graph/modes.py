"""Grad mode, inference mode and autocast."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Final

from leaflint.interpreter.evaluation import conditions
from leaflint.interpreter.state.frames import Call, Site
from leaflint.interpreter.state.values import MISSING, Bound, Descriptor, Foreign, Function, Guarded, Symbol, Value
from leaflint.model.graph.tensors import Casts, Mode
from leaflint.model.ops import shapes
from leaflint.model.world import Model, World


@dataclass(eq=False, slots=True)
class Switch(Foreign):
    """A context manager and decorator that changes the mode."""

    change: Callable[[Mode], Mode]
    before: Mode | None = None
    """Set if it took effect when it was made, as `set_grad_enabled` does."""

    def undo_early_effect(self, w: World) -> None:
        if self.before is not None:
            w.mode, self.before = self.before, None


def _grad(enabled: bool | None, site: Site, mode: Mode) -> Mode:
    if mode.inference:
        return replace(mode, enabled_in_vain=enabled)
    return replace(mode, enabled=enabled, site=site, doubts=())


def _wrap_if_bare(switch: Switch, call: Call) -> Value:
    """`@torch.no_grad` may be written without brackets."""
    first = call.get(0)
    return Guarded(first, switch) if isinstance(first, (Function, Guarded, Bound, Descriptor)) else switch


def _fixed(enabled: bool, w: World, call: Call) -> Value:
    return _wrap_if_bare(Switch(partial(_grad, enabled, w.m.site(call.node))), call)


def _chosen(w: World, value: Value, node: ast.AST) -> bool | None:
    return None if value is MISSING else conditions.truth(w.m, value, node)


def _set_grad_enabled(w: World, call: Call) -> Value:
    switch = Switch(partial(_grad, _chosen(w, call.get(0, "mode"), call.node), w.m.site(call.node)), w.mode)
    w.mode = switch.change(w.mode)
    return switch


def _inference_mode(w: World, call: Call) -> Value:
    site, is_on = w.m.site(call.node), _chosen(w, call.get(0, "mode", True), call.node)
    enabled = None if is_on is None else not is_on

    def change(mode: Mode) -> Mode:
        return replace(mode, enabled=enabled, inference=bool(is_on), enabled_in_vain=False, site=site, doubts=())

    return _wrap_if_bare(Switch(change), call)


def hide_saves(w: World, call: Call) -> Value:
    is_on = w.flag(call.get(None, "enabled", True)) is not False
    return Switch(lambda mode: replace(mode, hides_saves=is_on))


def _autocast(enabled_at: int, w: World, call: Call) -> Value:
    site, is_on = w.m.site(call.node), w.flag(call.get(enabled_at, "enabled", True)) is not False
    is_full = shapes.dtype_named(call.get(1, "dtype")) == "float32"
    caches = is_on and not is_full and w.m.likely(call.get(None, "cache_enabled")) in (None, True)
    return Switch(lambda mode: replace(mode, hides_saves=is_on, casts=mode.casts or Casts(site), caches_casts=caches))


def _clear_casts(w: World, call: Call) -> None:
    if w.mode.casts is not None:
        w.mode.casts.cleared.append(w.m.site(call.node).time)


def _pack_saves(w: World, call: Call) -> Value:
    return Switch(lambda mode: replace(mode, packs_saves=True))


def _is_grad_enabled(w: World, call: Call) -> Value:
    if w.mode.inference:
        return MISSING if w.mode.enabled_in_vain is None else w.mode.enabled_in_vain
    if w.mode.enabled is not None:
        return w.mode.enabled
    # Code that asks goes on to rely on the answer, so this path takes one.
    enabled = w.m.decide(call.node, True, call.node).taken
    w.mode = replace(w.mode, enabled=enabled, doubts=())
    return enabled


def doubtful(w: World, mode: Mode, key: Hashable) -> Mode:
    """The mode inside an unknown context, unless a backward has proved that it records."""
    if key in w.hindsight.known:
        return replace(mode, hides_saves=True)
    return replace(mode, enabled=None, hides_saves=True, doubts=(*mode.doubts, key))


def within(w: World, context: Value, body: Callable[[Value], None], node: ast.AST) -> None:
    if isinstance(context, Switch):
        context.undo_early_effect(w)
        mode = context.change(w.mode)
    elif isinstance(context, str):  # A device.
        mode = replace(w.mode, on_meta=context == "meta")
    else:
        mode = doubtful(w, w.mode, context.site.node if isinstance(context, Symbol) else node)
    with w.switched(mode):
        body(None if isinstance(context, Switch) else w.m.unknown(node, context))


def call_switch(w: World, switch: Switch, name: str, call: Call) -> Value:
    if name == "__call__":
        switch.undo_early_effect(w)
        return Guarded(call.get(0), switch)
    if name == "__enter__" and switch.before is None:
        switch.before, w.mode = w.mode, switch.change(w.mode)
    elif name == "__exit__":
        switch.undo_early_effect(w)
    return None


MODELS: Final[dict[str, Model]] = {
    "torch.no_grad": partial(_fixed, False),
    "torch.enable_grad": partial(_fixed, True),
    "torch.set_grad_enabled": _set_grad_enabled,
    "torch._C._set_grad_enabled": _set_grad_enabled,
    "torch.inference_mode": _inference_mode,
    "torch.is_grad_enabled": _is_grad_enabled,
    "torch.is_inference_mode_enabled": lambda w, call: MISSING if w.mode.enabled is None else w.mode.inference,
    **dict.fromkeys(("torch.autocast", "torch.amp.autocast"), partial(_autocast, 2)),
    **dict.fromkeys(("torch.cuda.amp.autocast", "torch.cpu.amp.autocast"), partial(_autocast, 0)),
    "torch.clear_autocast_cache": _clear_casts,
    "torch.autograd.graph.saved_tensors_hooks": _pack_saves,
    "torch.autograd.graph.save_on_cpu": _pack_saves,
    "torch.autograd.graph.allow_mutation_on_saved_tensors": _pack_saves,
}
