"""peft, which freezes a model and gives it adapters to train."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import Final

from leaflint.interpreter.objects import escape
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Context, Instance, Value
from leaflint.libraries import driving, ready_made
from leaflint.libraries.peft.adapters import WRAPPER, adapt, adapters_of, add_to, set_flags
from leaflint.libraries.settings import Settings, setting
from leaflint.model.descriptions import Base, Description, Inherited
from leaflint.model.graph.tensors import Maybe
from leaflint.model.nn import modules, training_modes
from leaflint.model.nn.freezing import Refrozen
from leaflint.model.nn.renewals import BlankAdapters
from leaflint.model.world import World


def _load(w: World, call: Call, base: Value = MISSING, trainable_at: int = 3) -> Value:
    """Adapters are loaded for inference, unless they are said to be trainable."""
    trainable = w.flag(call.get(trainable_at, "is_trainable", False))
    model = adapt(w, call.get(0, "model") if base is MISSING else base, w.m.unknown(call.node), trainable, call.node)
    if isinstance(model, Instance) and trainable is False:
        training_modes.switch(w, model, False, call.node, implied=True)
    return model


def _load_with_base(w: World, call: Call) -> Value:
    return _load(w, call, ready_made.build_loaded(w, "peft.PeftModel", call), trainable_at=2)


def get_peft_model(w: World, call: Call) -> Value:
    config = call.get(1, "peft_config")
    is_saved = driving.maker_of(config).endswith(".from_pretrained")  # It is saved with `inference_mode` on.
    is_for_inference = setting(w, config, "inference_mode", False)
    may_be_frozen = is_saved or (isinstance(config, Settings) and is_for_inference is not False)
    model = adapt(w, call.get(0, "model"), config, None if may_be_frozen else True, call.node)
    if is_saved and isinstance(model, Instance):
        w.trace.add(BlankAdapters(w.m.site(call.node), adapters_of(w, model)))
    return model


def _fill(w: World, model: Value, call: Call) -> Value:
    """Weights are loaded into the adapters."""
    for adapter in adapters_of(w, model):
        adapter.data_writes += (w.m.site(call.node),)
    return driving.bystander(w, call.node)


def _prepare_for_kbit_training(w: World, call: Call) -> Value:
    """It freezes every parameter, adapters too, and may make the output of the embeddings require grad."""
    model = call.get(0, "model")
    if not isinstance(model, Instance) or modules.state_of(model) is None:
        return MISSING
    trained = [adapter for adapter in adapters_of(w, model) if adapter.requires_grad]
    set_flags(w, modules.parameters(w, model), False, call.node)
    if trained:
        w.trace.add(Refrozen(w.m.site(call.node), trained[0].site, "adapters", w.leaves))
    ready_made.gives_a_part("get_input_embeddings()")(w, model, call)
    return model


def _without_adapters(w: World, model: Instance, call: Call) -> Value:
    def run(body: Callable[[Value], None]) -> None:
        before = [(each, each.requires_grad, each.flagged_at) for each in adapters_of(w, model)]
        set_flags(w, adapters_of(w, model), False, call.node)
        try:
            body(None)
        finally:
            for adapter, flag, site in before:
                adapter.requires_grad, adapter.flagged_at = flag, site

    return Context(run)


def _switch(trainable: Maybe, w: World, model: Instance, call: Call) -> None:
    """Adapters that are turned off are frozen, and those that are turned on train."""
    set_flags(w, adapters_of(w, model), trainable, call.node)


def _add_adapter(w: World, model: Instance, call: Call) -> None:
    config = call.get(0, "adapter_config")
    if not adapters_of(w, model):  # One stand-in serves for them all.
        add_to(w, model, config, True, call.node)


def _load_adapter(w: World, model: Instance, call: Call) -> Value:
    if not adapters_of(w, model):
        add_to(w, model, w.m.unknown(call.node), w.flag(call.get(None, "is_trainable", False)), call.node)
    elif w.flag(call.get(None, "is_trainable", False)) is not False:
        _switch(None, w, model, call)
    return _fill(w, model, call)


def _unload(w: World, model: Instance, call: Call) -> Value:
    """What is left is the base model, which stays frozen."""
    if not ready_made.is_ready_made(model) or not adapters_of(w, model):
        return escape.one_of(w.m, [model], call.node)
    if (state := modules.state_of(model)) is not None:
        state.wrapped_as = ""
    set_flags(w, [ready_made.new_body(w, model, "transformers.PreTrainedModel", call.node)], False, call.node)
    return model


def _attribute(w: World, model: Instance, name: str, node: ast.AST) -> Value:
    is_peft = name in ("base_model", "get_base_model", "active_adapter", "active_adapters")
    return escape.one_of(w.m, [model], node) if is_peft else MISSING


METHODS: Final[dict[str, Inherited]] = {
    "add_adapter": _add_adapter,
    "load_adapter": _load_adapter,
    "disable_adapter": _without_adapters,
    **dict.fromkeys(("disable_adapters", "disable_adapter_layers"), partial(_switch, False)),
    **dict.fromkeys(("enable_adapters", "enable_adapter_layers", "set_adapter"), partial(_switch, None)),
    **dict.fromkeys(("merge_and_unload", "unload"), _unload),
    **dict.fromkeys(("print_trainable_parameters", "get_nb_trainable_parameters", "save_pretrained"), driving.inert),
}
DESCRIPTION: Final = Description(
    {
        "peft.*get_peft_model": get_peft_model,
        "peft.PeftModel*.from_pretrained": _load,
        "peft.AutoPeftModel*.from_pretrained": _load_with_base,
        "peft.*prepare_model_for_*_training": _prepare_for_kbit_training,
        "peft.*set_peft_model_state_dict": lambda w, call: _fill(w, call.get(0, "model"), call),
        "peft.*get_peft_model_state_dict": lambda w, call: driving.bystander(w, call.node),
    },
    families={"peft.*Config": Settings},
    bases=(Base(WRAPPER, methods=METHODS, attribute=_attribute),),
)
