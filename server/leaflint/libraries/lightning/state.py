"""What Lightning keeps: a trainer's settings, and the optimizers of a module."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Final

from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Extent, Foreign, Instance, Seq, Symbol, Table, Value
from leaflint.libraries import driving
from leaflint.model.descriptions import Described
from leaflint.model.graph.tensors import Maybe, Tensor
from leaflint.model.world import World

_METHODS: Final = frozenset({"fit", "validate", "test", "predict", "save_checkpoint"})
_ACTORS: Final = frozenset({"strategy", "accelerator", "precision_plugin", "scaler", "fit_loop", "train_loop"})
"""A program can run backward or step through them."""
_HARDWARE: Final = ("strategy", "accelerator", "devices")
_PLAIN_ACCELERATORS: Final = ("auto", "cpu", "gpu", "cuda", "mps")
COUNTERS: Final = ("current_epoch", "global_step")


class Trainer(Described):
    def __init__(self, settings: Call | None) -> None:
        """`settings` are what it was made with. None for a trainer that is out of sight."""
        self.settings = settings
        self.module: Instance | None = None
        self.progress: dict[str, Value] = {}

    def setting(self, name: str, default: Value = None) -> Value:
        return MISSING if self.settings is None else self.settings.get(None, name, default)

    def uses_inference_mode(self, w: World, node: ast.AST) -> bool:
        """Whether it surely does. Under FSDP, on a TPU, and where gloo joins processes, it only turns grad mode off."""
        strategy, accelerator, devices = (w.m.likely(self.setting(name, "auto")) for name in _HARDWARE)
        if w.flag(self.setting("inference_mode", True)) is not True or accelerator not in _PLAIN_ACCELERATORS:
            return False
        if strategy == "auto" and (devices in ("auto", 1) or accelerator not in ("cpu", "auto")):
            return True
        is_plain = isinstance(strategy, str) and strategy.startswith(("auto", "ddp", "deepspeed"))
        return is_plain and accelerator != "cpu" and w.has_gpu(node)

    def attach(self, w: World, module: Instance) -> None:
        self.module, state_of(w, module).trainer = module, self

    def attribute(self, w: World, name: str, node: ast.AST) -> Value:
        if name in _METHODS:
            return MISSING
        if name in self.progress:
            return self.progress[name]
        if self.module is not None and name in ("model", "lightning_module"):
            return self.module
        if self.module is not None and name == "optimizers":
            return configured(w, self.module, node)
        if name in COUNTERS:
            return w.m.unknown(node, sort="number")
        return w.m.shared.setdefault((self, name), w.m.unknown(node) if name in _ACTORS else driving.bystander(w, node))


@dataclass(eq=False, slots=True)
class ModuleState(Foreign):
    trainer: Trainer
    optimizers: Seq | None = None
    schedulers: list[Value] = field(default_factory=list)
    flags: dict[Tensor, Maybe] = field(default_factory=dict)
    """What `requires_grad` was before `toggle_optimizer`."""


def state_of(w: World, module: Instance) -> ModuleState:
    state = w.m.shared.get((ModuleState, module))
    if not isinstance(state, ModuleState):
        state = w.m.shared[ModuleState, module] = ModuleState(Trainer(None))
        state.trainer.module = module
    return state


def configured(w: World, module: Instance, node: ast.AST) -> Seq:
    """The module's optimizers. If the list is not exact, its one item stands for any number of them."""
    state = state_of(w, module)
    if state.optimizers is None:
        state.optimizers = Seq("list", [], Extent.OPEN)  # The hook itself may ask.
        result = driving.call_hook(w, module, "configure_optimizers", node)
        entries, state.schedulers = _split(result)
        if entries.extent is Extent.EXACT and result is not MISSING:
            found = [driving.entry(each, "optimizer") if isinstance(each, Table) else each for each in entries.items]
            is_one_unknown = isinstance(result, Symbol) and not driving.maker_of(result)
            extent = Extent.SAMPLED if is_one_unknown or any(isinstance(each, Seq) for each in found) else Extent.EXACT
            state.optimizers = Seq("list", [driving.as_optimizer(w, each, node) for each in found], extent)
        else:
            state.optimizers = Seq("list", [driving.as_optimizer(w, entries, node)], Extent.SAMPLED)
    return state.optimizers


def _split(result: Value) -> tuple[Seq, list[Value]]:
    """Reads one optimizer or several, each bare or in a dict, or a list of them beside a list of schedulers."""
    if isinstance(result, Seq) and len(result.items) == 2 and isinstance(first := result.items[0], Seq):
        second = result.items[1]
        entries, schedulers = first, second.items if isinstance(second, Seq) else [second]
    else:
        entries = result if isinstance(result, Seq) else Seq("list", [] if result in (None, MISSING) else [result])
        schedulers = [driving.entry(each, "lr_scheduler") for each in entries.items]
    bare = (driving.entry(each, "scheduler") if isinstance(each, Table) else each for each in schedulers)
    return entries, [each for each in bare if each is not None]
