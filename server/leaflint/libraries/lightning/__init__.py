"""Lightning: the `Trainer`, and the modules and callbacks that it drives."""

from __future__ import annotations

import ast
from functools import partial
from typing import Final

from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Instance, Value
from leaflint.libraries import driving
from leaflint.libraries.lightning import inherited, loops
from leaflint.libraries.lightning.state import Trainer, state_of
from leaflint.model.descriptions import Base, Description, Hook
from leaflint.model.nn import modules
from leaflint.model.world import World

_PACKAGES: Final = ("lightning", "lightning.pytorch", "pytorch_lightning")


class _Trainer(Trainer):
    def call_method(self, w: World, name: str, call: Call) -> Value:
        if name != "fit" and name not in loops.STAGES:
            return driving.bystander(w, call.node)
        module = modules.unwrapped(call.get(0, "model")) or self.module
        if not isinstance(module, Instance) or _MODULE not in w.libraries.bases_of(module.cls):
            return MISSING
        self.attach(w, module)
        if name == "fit":
            loops.fit(w, self, module, call)
            return None
        loops.evaluate(w, self, module, name, call)
        return w.m.unknown(call.node)


def _fit_alone(w: World, module: Instance, node: ast.AST) -> None:
    loops.fit(w, state_of(w, module).trainer, module, Call(node))


def _evaluate_alone(stage: str, w: World, module: Instance, node: ast.AST) -> None:
    loops.evaluate(w, state_of(w, module).trainer, module, stage, Call(node))


_MODULE: Final = Base(
    "*LightningModule",
    is_module=True,
    hooks={
        "training_step": Hook(_fit_alone),
        "configure_optimizers": Hook(_fit_alone, "prepares"),
        **{f"{name}_step": Hook(partial(_evaluate_alone, stage), "evaluates") for stage, name in loops.STAGES.items()},
    },
    methods=dict.fromkeys(loops.EVENTS, driving.nothing) | inherited.METHODS,
    class_methods={"load_from_checkpoint": inherited.load_from_checkpoint},
    attribute=inherited.attribute,
)
_CALLBACK: Final = Base(
    "lightning.*Callback pytorch_lightning.*Callback", methods=dict.fromkeys(loops.EVENTS, driving.nothing)
)
DESCRIPTION: Final = Description(
    {
        f"{package}{inner}.Trainer": lambda w, call: _Trainer(call)
        for package in _PACKAGES
        for inner in ("", ".trainer", ".trainer.trainer")
    },
    bases=(_MODULE, _CALLBACK),
)
