"""The `Trainer` of Hugging Face transformers."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from functools import partial
from typing import Final

from leaflint.interpreter.evaluation import calls, conditions
from leaflint.interpreter.objects import attributes, classes, containers, escape, iteration
from leaflint.interpreter.state.frames import Call, unknown_call
from leaflint.interpreter.state.values import MISSING, Context, Extent, Instance, Seq, Table, Value, pack
from leaflint.libraries import accelerate, driving
from leaflint.libraries import transformers_callbacks as callbacks
from leaflint.libraries.settings import Settings, setting
from leaflint.libraries.versions import asks_for_less_than
from leaflint.model.descriptions import Base, Description, Hook, Inherited
from leaflint.model.graph import backward, graph
from leaflint.model.graph.tensors import Mode
from leaflint.model.nn import modules
from leaflint.model.nn.renewals import SkippedOptimizer
from leaflint.model.unknown import shadows
from leaflint.model.world import World

_CLASSES: Final = (
    "transformers.Trainer",
    "transformers.trainer.Trainer",
    "transformers.Seq2SeqTrainer",
    "transformers.trainer_seq2seq.Seq2SeqTrainer",
)
_ARGUMENTS: Final = ("model", "args", "data_collator", "train_dataset", "eval_dataset", "processing_class")
LOSS_HOOKS: Final = ("compute_loss", "_compute_loss", "get_batch_loss_metrics")
"""The last two are TRL's."""
_BUILDS_BOTH: Final = "create_optimizer_and_scheduler"
_NEW_RELEASE: Final = "with a release of transformers as recent as 5.27"
_FEW_STEPS: Final = 20
_BYSTANDERS: Final = frozenset(
    {"args", "state", "control", "tokenizer", "processing_class", "data_collator", "train_dataset", "eval_dataset"}
)


def initialise(w: World, trainer: Instance, call: Call, positions: tuple[str, ...] = _ARGUMENTS) -> None:
    own, node = trainer.attributes, call.node
    trainer.open = True
    given = {name: call.get(position, name) for position, name in enumerate(positions)}
    given |= {name: call.get(None, name) for name in ("compute_loss_func", "model_init")}
    own |= {name: value for name, value in given.items() if value is not MISSING and value is not None}
    if given["args"] is None:
        own["args"] = Settings("transformers.TrainingArguments", w, Call(node))
    if given["model"] is None and given["model_init"] not in (None, MISSING):
        own["model"] = calls.invoke(w.m, given["model_init"], Call(node))
    pair = call.keywords.get("optimizers")
    own["optimizer"], own["lr_scheduler"] = (None, None) if pair is None else iteration.take(w.m, pair, 2, node)
    callbacks.add(w, trainer, call.get(None, "callbacks"), node)
    callbacks.tell(w, trainer, "on_init_end", node)


def _attribute(w: World, trainer: Instance, name: str, node: ast.AST) -> Value:
    if name == "model_wrapped":
        return attributes.get(w.m, trainer, "model", node)
    if name == "accelerator":
        made: Value = accelerate.Launcher()
    elif name == "model":
        made = w.m.derive("input", name, (), node)
    elif name in _BYSTANDERS:
        made = driving.bystander(w, node)
    else:
        return MISSING
    return trainer.attributes.setdefault(name, made)


def _own(w: World, trainer: Instance, name: str, node: ast.AST, *arguments: Value, **optional: Value) -> Value:
    """Calls the program's method, or else the library's."""
    result = driving.call_hook(w, trainer, name, node, *arguments, **optional)
    return calls.call_modelled(w.m, trainer, name, Call(node, list(arguments))) if result is MISSING else result


def _compute_loss(w: World, trainer: Instance, call: Call) -> Value:
    m, node, inputs = w.m, call.node, Table()
    containers.merge(m, inputs, call.get(1, "inputs"), node)
    keywords = {key: value for key, value in inputs.entries.values() if isinstance(key, str)}
    loss_function = trainer.attributes.get("compute_loss_func")
    labels = None if loss_function is None else keywords.pop("labels", m.unknown(node))
    model = call.get(0, "model")
    forward = driving.override(inner, "forward") if isinstance(inner := modules.unwrapped(model), Instance) else None
    if labels is None and forward is not None and "labels" in forward.parameters and inputs.extent is not Extent.EXACT:
        present = m.derive("element", "", (), node)
        present.truth = True  # A batch to train on has them.
        keywords.setdefault("labels", present)
    outputs = calls.invoke(m, model, Call(node, [], keywords, False, inputs.extent is not Extent.EXACT))
    if loss_function is not None:
        loss = calls.invoke(m, loss_function, Call(node, [outputs, labels], {"num_items_in_batch": m.unknown(node)}))
    else:
        loss = containers.item(m, outputs, 0 if isinstance(outputs, Seq) else "loss", node)
    wanted = call.get(2, "return_outputs", False)
    return pack(loss, outputs) if wanted is not MISSING and conditions.truth(m, wanted, node, prefer=False) else loss


def _training_step(w: World, trainer: Instance, call: Call) -> Value:
    model, node = call.get(0, "model"), call.node
    calls.call_method(w.m, model, "train", Call(node))
    inputs = _own(w, trainer, "_prepare_inputs", node, call.get(1, "inputs"))
    loss = _own(w, trainer, "compute_loss", node, model, inputs, num_items_in_batch=w.m.unknown(node))
    with driving.at_end_of(w, _source_of_loss(trainer), node) as end:
        tensor = shadows.as_tensor(w, loss)
        backward.run_for_library(w, tensor or w.m.unknown(end), Call(end))
        return graph.new_tensor("loss", w.m.site(end))


def _source_of_loss(trainer: Instance) -> driving.Override | None:
    model = modules.unwrapped(trainer.attributes.get("model"))
    forward = driving.override(model, "forward") if isinstance(model, Instance) else None
    return next(filter(None, (driving.override(trainer, name) for name in LOSS_HOOKS)), forward)


def _create_optimizer(w: World, trainer: Instance, call: Call) -> Value:
    """It gets the parameters that require grad now."""
    model = attributes.get(w.m, trainer, "model", call.node)
    if trainer.attributes.get("optimizer") is None:
        listed = iteration.collect(w.m, calls.call_method(w.m, model, "parameters", Call(call.node)), call.node)
        trainable = [each for each in listed.items if getattr(each, "requires_grad", None) is not False]
        listed.items = trainable or listed.items  # With none, it goes on to the backward, which raises.
        made = driving.own_optimizer(w, listed, call.node) if listed.items else None
        trainer.attributes["optimizer"] = made
    return trainer.attributes["optimizer"]


def _create_both(w: World, trainer: Instance, call: Call) -> None:
    _own(w, trainer, "create_optimizer", call.node)


def _set_up(w: World, trainer: Instance, node: ast.AST) -> Value:
    """Gives the optimizer."""
    m, own = w.m, driving.override(trainer, _BUILDS_BOTH)
    driving.call_hook(w, trainer, "get_train_dataloader", node)
    if own is None:
        _create_both(w, trainer, Call(node))
    elif asks_for_less_than(w, "transformers", 5) or not m.assume(_NEW_RELEASE, node):
        _own(w, trainer, _BUILDS_BOTH, node, m.unknown(node, sort="number"))
    else:
        with driving.at_end_of(w, own, node) as end:
            w.trace.add(SkippedOptimizer(m.site(end), _BUILDS_BOTH))
        _create_both(w, trainer, Call(node))
    driving.call_hook(w, trainer, "_wrap_model", node, attributes.get(m, trainer, "model", node))
    if any(_setting(w, trainer, name, False) not in (False, MISSING) for name in ("bf16", "fp16")):
        driving.lower_precision(trainer.attributes.get("model"))
    return driving.as_optimizer(w, trainer.attributes.get("optimizer"), node)


def _setting(w: World, trainer: Instance, name: str, default: Value = None) -> Value:
    return setting(w, trainer.attributes.get("args", MISSING), name, default)


def _train(w: World, trainer: Instance, call: Call) -> Value:
    m, node = w.m, call.node
    model = attributes.get(m, trainer, "model", node)
    hook = driving.override(trainer, "training_step") or _source_of_loss(trainer)
    tell = partial(callbacks.tell, w, trainer, node=node)

    def log() -> None:
        _own(w, trainer, "log", node, Table(extent=Extent.OPEN))

    def step(inputs: Value, _: Value) -> None:
        tell("on_step_begin")
        _own(w, trainer, "training_step", node, model, inputs, num_items_in_batch=m.unknown(node))
        tell("on_pre_optimizer_step")
        with driving.at_end_of(w, hook, node) as end:
            calls.call_method(m, optimizer, "step", Call(end))
        tell("on_optimizer_step")
        with driving.at_end_of(w, hook, node) as end:
            # It clears through the model, which leaves out whatever else the optimizer holds.
            calls.call_method(m, model if modules.state_of(model) else optimizer, "zero_grad", Call(end))
        tell("on_step_end")
        if driving.override(trainer, "_maybe_log_save_evaluate") is not None:
            calls.call_method(m, trainer, "_maybe_log_save_evaluate", unknown_call(node))
        if _logs_often(w, trainer):
            log()
        _allow_for_other_overrides(w, trainer)

    if driving.override(trainer, "_inner_training_loop") is not None:
        return calls.call_method(m, trainer, "_inner_training_loop", unknown_call(node))
    with w.switched(Mode()):
        optimizer = _set_up(w, trainer, node)
        tell("on_train_begin")
        tell("on_epoch_begin")
        driving.each_batch(w, None, node if hook is None else hook.node, step)
        tell("on_epoch_end")
        _evaluate_at_the_end(w, trainer, model, node)
        log()
        tell("on_train_end")
    return driving.bystander(w, node)


def _logs_often(w: World, trainer: Instance) -> bool:
    """If not, what `log` clears piles up for hundreds of steps."""
    period = _setting(w, trainer, "logging_steps", 500)
    return _setting(w, trainer, "logging_strategy", "steps") == "steps" and period in range(1, _FEW_STEPS + 1)


def _allow_for_other_overrides(w: World, trainer: Instance) -> None:
    """The library calls more of its own methods than are described here, and the program may override any."""
    described = [method for _, method in classes.methods_of(trainer.cls) if method.name in METHODS]
    writes = escape.writes_outside(trainer.cls, {*w.m.reached, *described})
    held = (trainer.attributes.get(name) for name in sorted(writes.assigned | writes.filled))
    escape.escape(w.m, *(each for each in held if isinstance(each, Seq | Table)))
    escape.forget_attributes(w.m, trainer, writes.assigned)


def _evaluate_at_the_end(w: World, trainer: Instance, model: Value, node: ast.AST) -> None:
    """If it evaluates at all, it does so after the last step too, and leaves the model in evaluation mode."""
    strategy = _setting(w, trainer, "eval_strategy", _setting(w, trainer, "evaluation_strategy", "no"))
    listeners = (each for each in callbacks.of(w, trainer, node) if isinstance(each, Instance))
    if strategy in ("epoch", "steps"):
        calls.call_method(w.m, trainer, "evaluate", Call(node))
    elif strategy != "no" or any(driving.mentions(each, "should_evaluate") for each in listeners):
        calls.call_method(w.m, model, "train", Call(node, [w.m.unknown(node, sort="number")]))


def _evaluate(event: str, w: World, trainer: Instance, call: Call) -> Value:
    m, node = w.m, call.node
    model = attributes.get(m, trainer, "model", node)
    calls.call_method(m, model, "eval", Call(node))
    hook = driving.override(trainer, "prediction_step") or _source_of_loss(trainer)

    def step(inputs: Value, _: Value) -> None:
        _own(w, trainer, "prediction_step", node, model, inputs, m.unknown(node, sort="number"))
        callbacks.tell(w, trainer, "on_prediction_step", node)

    if hook is not None:
        driving.each_batch(w, None, hook.node, step)
    callbacks.tell(w, trainer, event, node)
    return driving.bystander(w, node)


def _prediction_step(w: World, trainer: Instance, call: Call) -> Value:
    with w.switched(Mode(enabled=False)):
        _own(w, trainer, "compute_loss", call.node, call.get(0, "model"), call.get(1, "inputs"), return_outputs=True)
    return w.m.unknown(call.node)


def _train_alone(w: World, trainer: Instance, node: ast.AST) -> None:
    _train(w, trainer, Call(node))


def _compute_loss_alone(w: World, trainer: Instance, node: ast.AST) -> None:
    """Other packages' trainers mostly derive from this one, but take other arguments and compute other losses."""
    hook = driving.override(trainer, "compute_loss")

    def step(*_: Value) -> None:
        escape.age(w.m, trainer, w.m.reached)
        loss = driving.loss_in(w, calls.call_method(w.m, trainer, "compute_loss", unknown_call(node)), node)
        with driving.at_end_of(w, hook, node) as end:
            if loss is not None and driving.override(trainer, "training_step") is None:
                backward.run_for_library(w, loss, Call(end))
            w.m.domain.pass_over(None, end)

    with w.switched(Mode()):
        driving.each_batch(w, None, node, step)


METHODS: Final[dict[str, Inherited]] = {
    "__init__": initialise,
    "train": _train,
    "training_step": _training_step,
    "compute_loss": _compute_loss,
    "evaluate": partial(_evaluate, "on_evaluate"),
    "predict": partial(_evaluate, "on_predict"),
    "prediction_step": _prediction_step,
    "create_optimizer": _create_optimizer,
    _BUILDS_BOTH: _create_both,
    "add_callback": lambda w, trainer, call: callbacks.add(w, trainer, call.get(0, "callback"), call.node),
    "log": lambda w, trainer, call: callbacks.tell(w, trainer, "on_log", call.node),
    "_prepare_inputs": lambda w, trainer, call: call.get(0, "inputs"),
    "_wrap_model": lambda w, trainer, call: call.get(0, "model"),
    **dict.fromkeys(("get_train_dataloader", "_maybe_log_save_evaluate"), driving.inert),
    "_prepare_input": lambda w, trainer, call: call.get(0, "data"),
    **dict.fromkeys(
        ("compute_loss_context_manager", "autocast_smart_context_manager"),
        lambda w, trainer, call: Context(lambda body: body(None)),
    ),
    **dict.fromkeys(
        ("log_metrics", "save_metrics", "save_model", "save_state", "push_to_hub", "create_scheduler"),
        driving.inert,
    ),
    **dict.fromkeys(("is_world_process_zero", "is_local_process_zero", "_move_model_to_device"), driving.inert),
}


def base(names: str, methods: Mapping[str, Inherited]) -> Base:
    hooks = dict.fromkeys(("compute_loss", "training_step"), Hook(_train_alone))
    return Base(names, hooks=hooks, methods=METHODS | dict(methods), attribute=_attribute)


def construct(name: str, w: World, call: Call) -> Value:
    return classes.instantiate(w.m, classes.library_class(w.m, name), call)


DESCRIPTION: Final = Description(
    families=dict.fromkeys(_CLASSES, construct),
    bases=(
        base(" ".join(_CLASSES), {}),
        Base("*Trainer", hooks={"compute_loss": Hook(_compute_loss_alone)}),
        callbacks.BASE,
    ),
)
