"""DeepSpeed's engine, which wraps a model and runs its backward and its step."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Instance, Symbol, Value, pack
from leaflint.libraries import driving
from leaflint.model.descriptions import Base, Description
from leaflint.model.graph import backward
from leaflint.model.nn import proxies
from leaflint.model.optim import optimizers, scalers
from leaflint.model.world import World

_ENGINE: Final = "deepspeed.DeepSpeedEngine"
_SETTINGS: Final = frozenset(
    {"device", "local_rank", "global_rank", "world_size", "global_steps", "micro_steps", "config", "monitor"}
)
_QUERIES: Final = (
    *("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "get_lr", "fp16_enabled"),
    *("bfloat16_enabled", "zero_optimization_stage", "is_gradient_accumulation_boundary", "get_global_grad_norm"),
    *("set_gradient_accumulation_boundary", "save_checkpoint", "save_16bit_model", "load_checkpoint"),
)


def _initialize(w: World, call: Call) -> Value:
    node = call.node
    engine = proxies.wrap(w, _ENGINE, call.get(1, "model"), node)
    if engine is None:
        return MISSING
    given, parameters = call.get(2, "optimizer"), call.get(3, "model_parameters")
    if given is not MISSING and w.m.likely(given) is None:
        listed = calls.call_method(w.m, engine, "parameters", Call(node)) if parameters is None else parameters
        given = driving.own_optimizer(w, listed, node, fused=True)  # It writes the weights without counting a version.
    elif not isinstance(given, Symbol) and optimizers.optimizer_of(given) is None:
        given = calls.opaque(w.m, None, Call(node, [engine]))  # A function that builds one.
    optimizer = engine.attributes["optimizer"] = driving.as_optimizer(w, given, node)
    scheduler = engine.attributes["lr_scheduler"] = call.get(5, "lr_scheduler")
    if scheduler is None or scheduler is MISSING:
        scheduler = engine.attributes["lr_scheduler"] = driving.bystander(w, node)  # The configuration may name one.
    return pack(engine, optimizer, driving.bystander(w, node), scheduler)


def _backward(w: World, engine: Instance, call: Call) -> Value:
    loss = scalers.scaled(w, call.get(0, "loss"), call)
    backward.run_for_library(w, loss, Call(call.node, [], {"retain_graph": call.get(None, "retain_graph", False)}))
    return loss


def _step(w: World, engine: Instance, call: Call) -> None:
    """While it accumulates it does nothing, and one call here stands for all those of a step."""
    for method in ("step", "zero_grad"):
        calls.call_method(w.m, engine.attributes["optimizer"], method, Call(call.node))
    if isinstance(scheduler := engine.attributes["lr_scheduler"], Instance | Symbol):
        calls.call_method(w.m, scheduler, "step", Call(call.node))


def _attribute(w: World, engine: Instance, name: str, node: ast.AST) -> Value:
    return engine.attributes.setdefault(name, driving.bystander(w, node)) if name in _SETTINGS else MISSING


DESCRIPTION: Final = Description(
    {
        "deepspeed.initialize": _initialize,
        **{
            f"deepspeed.ops.adam.{name}": lambda w, call: driving.own_optimizer(
                w, call.get(0, "params", call.keywords.get("model_params")), call.node, True
            )
            for name in ("FusedAdam", "DeepSpeedCPUAdam")
        },
        "deepspeed.init_distributed": lambda w, call: None,
        **{
            f"deepspeed.zero.{name}": lambda w, call: driving.bystander(w, call.node)
            for name in ("Init", "GatheredParameters")
        },
    },
    bases=(
        Base(
            _ENGINE,
            methods={"backward": _backward, "step": _step, **dict.fromkeys(_QUERIES, driving.inert)},
            attribute=_attribute,
        ),
    ),
)
