"""Accelerate's `Accelerator`, and Lightning's `Fabric`, which is used in the same way."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Final

from leaflint.interpreter.objects import attributes
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Context, Instance, Seq, Symbol, Value
from leaflint.libraries import driving
from leaflint.model.descriptions import Described, Description
from leaflint.model.graph import backward, modes
from leaflint.model.optim import optimizers, scalers, schedulers
from leaflint.model.world import World

# They wrap each argument in something that autograd cannot tell from it.
_WRAPPING: Final = frozenset(
    {"prepare", "prepare_model", "prepare_optimizer", "prepare_data_loader", "prepare_scheduler", "unwrap_model"}
    | {"setup", "setup_module", "setup_optimizers", "setup_dataloaders", "to_device"}
)
_INERT: Final = frozenset(
    {"no_sync", "no_backward_sync", "main_process_first", "local_main_process_first", "rank_zero_first"}
    | {"print", "log", "log_dict", "init_trackers", "end_training", "wait_for_everyone", "barrier", "launch"}
    | {"save", "save_state", "save_model", "get_state_dict", "unscale_gradients", "clip_gradients", "seed_everything"}
    | {"init_module", "free_memory", "register_for_checkpointing", "load_state", "get_tracker"}
    | {"register_save_state_pre_hook", "register_load_state_pre_hook"}
)
_ACCUMULATES: Final = "when gradients are accumulated over several batches"


class Launcher(Described):
    def __init__(self, window: Value = 1, is_mixed: bool = False) -> None:
        self._is_mixed = is_mixed
        self._window = window
        """How many batches make a step."""
        self._accumulates = False
        self._syncs = True
        self._prepared: list[Value] = []

    def attribute(self, w: World, name: str, node: ast.AST) -> Value:
        if driving.is_called(w, node):
            return MISSING
        if name == "sync_gradients" and self._accumulates:
            return self._syncs
        return w.m.shared.setdefault((self, name), w.m.unknown(node, sort="number"))

    def call_method(self, w: World, name: str, call: Call) -> Value:
        if name in _WRAPPING and call.arguments and not call.more_arguments:
            given = [*call.arguments, *filter(None, [call.keywords.get("scheduler")])]
            self._prepared += (value for value in given if name.startswith("prepare") and _can_pause(w, value))
            for value in given if self._is_mixed and name != "unwrap_model" else ():
                driving.lower_precision(value)
            return given[0] if len(given) == 1 else Seq("tuple", given)
        if name == "backward":
            backward.run_for_library(w, scalers.scaled(w, call.get(0, "loss", call.keywords.get("tensor")), call), call)
            return None
        if name in ("clip_grad_norm_", "clip_grad_value_"):
            return optimizers.MODELS[f"torch.nn.utils.{name}"](w, call)
        if name == "autocast":
            return modes.hide_saves(w, call)
        if name == "accumulate":
            return Context(lambda body: self._accumulate(w, body, call.node))
        return w.m.unknown(call.node, sort="text") if name in _INERT else MISSING

    def _accumulate(self, w: World, body: Callable[[Value], None], node: ast.AST) -> None:
        """Until the next batch that syncs, the optimizers and schedulers that it has prepared do nothing."""
        turn, period = w.m.iteration, self._period(w, node)
        self._accumulates = True
        self._syncs = turn is None or turn.last or (turn.index + 1) % period == 0  # The last batch of a loader does.
        if turn is not None and not self._syncs:
            w.paused[turn] = self._prepared
        body(None)

    def _period(self, w: World, node: ast.AST) -> int:
        """A loop that is run short stands for one in which every long period is 2."""
        m = w.m
        if self._window == 1 or m.iteration is None:
            return 1
        if not m.iteration.loop.shortened:
            return max(self._window, 1) if isinstance(self._window, int) else 1
        if not isinstance(self._window, int) and not m.assume(_ACCUMULATES, node):
            return 1
        m.iteration.loop.periodic = True
        return 2


def _can_pause(w: World, value: Value) -> bool:
    """Not an optimizer whose own `step` is followed, and no module: their methods are called as they are."""
    if isinstance(value, Instance):
        steps = optimizers.optimizer_of(value) or schedulers.scheduler_of(value)
        return steps is not None and attributes.special(w.m, value, "step") is MISSING
    return isinstance(value, Symbol) or not isinstance(value, Seq)


def _accelerator(w: World, call: Call) -> Launcher:
    has_plugin = call.keywords.get("gradient_accumulation_plugin") is not None
    is_mixed = w.m.likely(call.get(2, "mixed_precision")) not in (None, "no")
    return Launcher(MISSING if has_plugin else call.get(3, "gradient_accumulation_steps", 1), is_mixed)


def _fabric(w: World, call: Call) -> Launcher:
    return Launcher(is_mixed=w.m.likely(call.get(None, "precision")) not in (None, 32, "32", "32-true"))


_ACCELERATORS: Final = ("accelerate.Accelerator", "accelerate.accelerator.Accelerator")
_FABRICS: Final = ("lightning.Fabric", "lightning.fabric.Fabric", "lightning_fabric.Fabric")
DESCRIPTION: Final = Description(
    dict.fromkeys(_ACCELERATORS, _accelerator)
    | dict.fromkeys(_FABRICS, _fabric)
    | {"accelerate.*init_empty_weights": lambda w, call: "meta"},
    annotations=dict.fromkeys((*_ACCELERATORS, *_FABRICS), lambda w, node: Launcher()),
)
