"""TRL's trainers, which derive from that of transformers."""

from __future__ import annotations

from functools import partial
from typing import Final

from leaflint.interpreter.evaluation import calls, conditions
from leaflint.interpreter.objects import attributes
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Instance, Symbol, Value, pack
from leaflint.libraries import driving, peft, ready_made, transformers_trainer
from leaflint.libraries.settings import Settings
from leaflint.model.descriptions import Base, Description, Inherited
from leaflint.model.graph import graph
from leaflint.model.unknown import shadows
from leaflint.model.world import World

_SECOND_ARGUMENT: Final = {
    **dict.fromkeys(("SFT", "Reward", "ORPO", "CPO"), ()),
    **dict.fromkeys(("DPO", "KTO"), ("ref_model",)),
    **dict.fromkeys(("GRPO", "RLOO"), ("reward_funcs",)),
    "GKD": ("teacher_model",),
}
"""What each takes between `model` and `args`."""


def _initialise(kind: str, w: World, trainer: Instance, call: Call) -> None:
    """It loads a model that is given by name, and adds the adapters of `peft_config`."""
    model = call.get(0, "model")
    if isinstance(model, str) or (isinstance(model, Symbol) and model.sort == "text"):
        model = ready_made.build_loaded(w, "transformers.AutoModelForCausalLM", Call(call.node))
    config = call.keywords.get("peft_config")
    if model is not MISSING and w.m.likely(config) is not None:
        model = peft.get_peft_model(w, Call(call.node, [model, config]))
    given = call if model is MISSING else call.skip(1).prepend(model)
    transformers_trainer.initialise(w, trainer, given, ("model", *_SECOND_ARGUMENT[kind], "args"))


def _compute_loss(w: World, trainer: Instance, call: Call) -> Value:
    """The loss is a function of the model's logits, unless a subclass computes it in one of the inner methods."""
    m, node = w.m, call.node
    model, inputs = call.get(0, "model"), call.get(1, "inputs")
    own = (
        driving.call_hook(w, trainer, name, node, model, inputs, return_outputs=False)
        for name in transformers_trainer.LOSS_HOOKS[1:]
    )
    loss = next((driving.loss_in(w, result, node) for result in own if result is not MISSING), MISSING)
    if loss is MISSING:
        outputs = calls.invoke(m, model, Call(node, more_keywords=True))
        logits = shadows.tensors_in(w, attributes.get(m, outputs, "logits", node))
        loss = graph.result_of(w, "loss", m.site(node), logits, frees=True)
        loss.shape = ()
    wanted = call.get(2, "return_outputs", False)
    return (
        pack(loss, m.unknown(node))
        if wanted is not MISSING and conditions.truth(m, wanted, node, prefer=False)
        else loss
    )


def _base(kind: str) -> Base:
    methods: dict[str, Inherited] = {"__init__": partial(_initialise, kind)}
    methods |= {} if kind == "SFT" else {"compute_loss": _compute_loss}
    return transformers_trainer.base(f"trl.{kind}Trainer trl.*.{kind}Trainer", methods)


_BASES: Final = tuple(map(_base, _SECOND_ARGUMENT))
DESCRIPTION: Final = Description(
    families={
        **{name: transformers_trainer.construct for base in _BASES for name in base.names.split()},
        **{f"trl.*{kind}Config": Settings for kind in _SECOND_ARGUMENT},
    },
    bases=_BASES,
)
