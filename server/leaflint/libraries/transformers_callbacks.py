"""The callbacks of Hugging Face's `Trainer`."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.objects import attributes
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import Class, Instance, Seq, Value
from leaflint.libraries import driving
from leaflint.model.descriptions import Base
from leaflint.model.world import World

_EVENTS: Final = (
    *(f"on_{part}_{end}" for part in ("train", "epoch", "step") for end in ("begin", "end")),
    *("on_init_end", "on_pre_optimizer_step", "on_optimizer_step", "on_substep_end", "on_log", "on_save"),
    *("on_evaluate", "on_predict", "on_prediction_step"),
)
BASE: Final = Base("transformers.*TrainerCallback", methods=dict.fromkeys(_EVENTS, driving.nothing))


def of(w: World, trainer: Instance, node: ast.AST) -> list[Value]:
    return driving.members(w, trainer.attributes.get("callbacks"), node)


def add(w: World, trainer: Instance, given: Value, node: ast.AST) -> None:
    """One that is given as a class is built with no arguments."""
    added = (
        calls.invoke(w.m, each, Call(node)) if isinstance(each, Class) else each
        for each in driving.members(w, given, node)
    )
    trainer.attributes["callbacks"] = Seq("list", [*of(w, trainer, node), *added])


def tell(w: World, trainer: Instance, event: str, node: ast.AST) -> None:
    m = w.m
    for callback in of(w, trainer, node):
        if isinstance(callback, Instance) and driving.override(callback, event) is not None:
            arguments = [attributes.get(m, trainer, name, node) for name in ("args", "state", "control")]
            keywords = {name: trainer.attributes.get(name) for name in ("model", "optimizer", "lr_scheduler")}
            calls.call_method(m, callback, event, Call(node, arguments, keywords, more_keywords=True))
