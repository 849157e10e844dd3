"""What a module inherits from `LightningModule`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from itertools import islice
from typing import Final

from leaflint.index.facts import facts_of
from leaflint.interpreter.evaluation import calls, functions
from leaflint.interpreter.objects import classes, containers, escape
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Class, Context, Extent, Instance, Seq, Table, Value
from leaflint.libraries import driving
from leaflint.libraries.lightning.state import COUNTERS, configured, state_of
from leaflint.model.descriptions import Inherited
from leaflint.model.graph import backward
from leaflint.model.optim import optimizers
from leaflint.model.world import World

_BYSTANDERS: Final = frozenset({"device", "dtype", "logger", "loggers", "global_rank", "local_rank", "on_gpu"})
_LOADING_OPTIONS: Final = ("checkpoint_path", "map_location", "hparams_file", "strict", "weights_only")


def attribute(w: World, module: Instance, name: str, node: ast.AST) -> Value:
    if name == "automatic_optimization":
        return True
    if name == "trainer":
        return state_of(w, module).trainer
    if name in COUNTERS:
        return state_of(w, module).trainer.attribute(w, name, node)
    if name in _BYSTANDERS:
        return w.m.shared.setdefault((module, name), driving.bystander(w, node))
    return MISSING


def load_from_checkpoint(w: World, cls: Class, call: Call) -> Value:
    """The file holds what the constructor was given, if it saves its hyperparameters, and that beats any default."""
    given = {name: value for name, value in call.keywords.items() if name not in _LOADING_OPTIONS}
    saves = any(facts_of(each.node).mentions("save_hyperparameters") for each in cls.lineage if each.node)
    constructors = (method for _, method in classes.methods_of(cls) if saves and method.name == "__init__")
    for constructor in islice(constructors, 1):
        for parameter, _, _ in functions.parameters(constructor.args)[1:]:
            given.setdefault(parameter.arg, w.m.derive("input", parameter.arg, (), call.node))
    return classes.instantiate(w.m, cls, Call(call.node, [], given, more_keywords=True))


def _save_hyperparameters(w: World, module: Instance, call: Call) -> None:
    """The arguments of the constructors that are running become `self.hparams`."""
    saved = module.attributes["hparams"] = Table(extent=Extent.OPEN, born=w.m.clock, is_settings=True)
    given: list[Value] = [value for value in call.arguments if not isinstance(value, str)]
    for frame in () if given else reversed([site.frame for site in w.m.site(call.node).stack()]):
        if frame.function is not None and frame.receiver is module:
            signature = frame.function.node.args
            for parameter, _, _ in functions.parameters(signature)[1:]:
                containers.put(w.m, saved, parameter.arg, frame.variables[parameter.arg])
            given += [frame.variables[signature.kwarg.arg]] if signature.kwarg else []
    for table in given:
        saved.entries.update(table.entries if isinstance(table, Table) else {})


def _one_or_all(w: World, found: Seq, node: ast.AST) -> Value:
    if found.extent is not Extent.EXACT or not found.items:
        return w.m.unknown(node)
    return found.items[0] if len(found.items) == 1 else Seq("list", list(found.items))


def _schedulers(w: World, module: Instance, call: Call) -> Value:
    extent, schedulers = configured(w, module, call.node).extent, state_of(w, module).schedulers
    if extent is Extent.EXACT and schedulers:
        return _one_or_all(w, Seq("list", schedulers), call.node)
    return w.m.unknown(call.node, sort="text")


def toggle(w: World, module: Instance, call: Call) -> None:
    """Freezes the parameters that only the other optimizers hold."""
    everyone, chosen = configured(w, module, call.node), optimizers.optimizer_of(call.get(0, "optimizer"))
    known = [optimizer for value in everyone.items if (optimizer := optimizers.optimizer_of(value)) is not None]
    if everyone.extent is not Extent.EXACT or chosen is None or any(map(optimizers.is_open, known)):
        escape.escape(w.m, module)
        return
    kept = set(optimizers.held_by(chosen))
    others = [tensor for optimizer in known for tensor in optimizers.held_by(optimizer) if tensor not in kept]
    state_of(w, module).flags = {tensor: tensor.requires_grad for tensor in others}
    for tensor in others:
        tensor.requires_grad, tensor.flagged_at = False, w.m.site(call.node)


def untoggle(w: World, module: Instance, call: Call) -> None:
    state = state_of(w, module)
    for tensor, flag in state.flags.items():
        tensor.requires_grad = flag
    state.flags = {}


def _toggled(w: World, module: Instance, call: Call) -> Context:
    def run(body: Callable[[Value], None]) -> None:
        toggle(w, module, call)
        try:
            body(None)
        finally:
            untoggle(w, module, call)

    return Context(run)


def _freeze(frozen: bool) -> Inherited:
    def run(w: World, module: Instance, call: Call) -> None:
        calls.call_modelled(w.m, module, "requires_grad_", Call(call.node, [not frozen]))
        calls.call_method(w.m, module, "train", Call(call.node, [not frozen]))

    return run


def _clip(w: World, module: Instance, call: Call) -> Value:
    optimizer, limit = optimizers.optimizer_of(call.get(0, "optimizer")), call.get(1, "gradient_clip_val")
    if optimizer is not None and w.m.likely(limit) is not None:
        held = Seq("list", list(optimizers.held_by(optimizer)))
        optimizers.MODELS["torch.nn.utils.clip_grad_norm_"](w, Call(call.node, [held, limit]))
    return None


def _backward(w: World, module: Instance, call: Call) -> None:
    options = {name: value for name, value in call.keywords.items() if not name.startswith("optimizer")}
    backward.run_for_library(w, call.get(0, "loss"), Call(call.node, [], options))


def _optimizer_step(w: World, module: Instance, call: Call) -> None:
    """Lightning 1 passes the optimizer's index before the closure."""
    closure = call.get(4 if len(call.arguments) > 4 else 3, "optimizer_closure")
    calls.call_method(w.m, call.get(2, "optimizer"), "step", Call(call.node, [closure]))


def _optimizer_zero_grad(w: World, module: Instance, call: Call) -> None:
    calls.call_method(w.m, call.get(2, "optimizer"), "zero_grad", Call(call.node))


METHODS: Final[dict[str, Inherited]] = {
    "save_hyperparameters": _save_hyperparameters,
    "manual_backward": lambda w, module, call: backward.run_for_library(w, call.get(0, "loss"), call),
    "optimizers": lambda w, module, call: _one_or_all(w, configured(w, module, call.node), call.node),
    "lr_schedulers": _schedulers,
    "toggle_optimizer": toggle,
    "untoggle_optimizer": untoggle,
    "toggled_optimizer": _toggled,
    "freeze": _freeze(True),
    "unfreeze": _freeze(False),
    "clip_gradients": _clip,
    "backward": _backward,
    "optimizer_step": _optimizer_step,
    "optimizer_zero_grad": _optimizer_zero_grad,
}
