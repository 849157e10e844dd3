"""The models of Hugging Face transformers, and the records that they return."""

from __future__ import annotations

from dataclasses import replace
from typing import Final

from leaflint.interpreter.objects import classes
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Asked, Class, Extent, Instance, Library, Seq, Symbol, Value
from leaflint.libraries import driving, peft, ready_made
from leaflint.libraries.settings import Settings
from leaflint.model.descriptions import Base, Description, Inherited
from leaflint.model.nn import training_modes
from leaflint.model.unknown import outputs, shadows, unknown_modules
from leaflint.model.world import World

_MODELS: Final = "transformers.*Model transformers.*ModelWith* transformers.*For[A-Z]*"
_RECORDS: Final = "transformers.*Output transformers.*OutputWith*"
_CONSTANTS: Final = frozenset(
    {"input_ids", "attention_mask", "token_type_ids", "position_ids", "labels"}
    | {"decoder_input_ids", "decoder_attention_mask"}
)
_SAMPLED_LAYERS: Final = 4
_CACHE_IS_KEPT: Final = "unless the cache is detached in place"


def _forward(w: World, model: Instance, call: Call) -> Value:
    record = ready_made.forward_to_record(w, model, call, _CONSTANTS)
    whole = shadows.tensor_with_known_flag(record)
    if not isinstance(record, Symbol) or whole is None:
        return record
    if "output_hidden_states" in call.keywords:
        inner = ready_made.before_head(record)
        states: list[Value] = [outputs.tensor_in(w, inner, "hidden_states") for _ in range(_SAMPLED_LAYERS)]
        if None not in states:
            record.memo()["hidden_states"] = Seq("tuple", states, Extent.SAMPLED)
    if whole.node is not None and whole.requires_grad:
        # A cache that the program has looked into may have been detached piece by piece.
        cache = call.keywords.get("past_key_values")
        old = shadows.known_tensor(cache) if isinstance(cache, Symbol) and not cache.derived else None
        for edge in whole.node.edges:
            if edge.tensor is old and old.op == "past_key_values":
                edge.sure = w.m.assume(_CACHE_IS_KEPT, call.node)
    return record


def _generate(w: World, model: Instance, call: Call) -> Value:
    body = ready_made.body_of(model)
    ready_made.weights_of(w, model)
    with w.switched(replace(w.mode, enabled=False, site=w.m.site(call.node), doubts=())):
        result = unknown_modules.call(w, body, call)
        training_modes.note_unknown_call(w, body, w.m.site(call.node), result)
    return result


def _enable_checkpointing(w: World, model: Instance, call: Call) -> None:
    """From version 5 on, it makes the embeddings' output require grad, so a frozen model may have a graph."""
    ready_made.gives_a_part("get_input_embeddings()")(w, model, call)


def _model(name: str, w: World, call: Call) -> Value:
    owner, _, method = name.rpartition(".")
    if method == "from_pretrained":
        return ready_made.build_loaded(w, owner, call)
    if method in ("from_config", "_from_config"):
        return ready_made.build(w, owner, call.node)
    return ready_made.build(w, name, call.node) if method[:1].isupper() else MISSING


def from_pretrained(w: World, cls: Class, call: Call) -> Value:
    """The program's own class, built from a configuration that is out of sight."""
    config = call.keywords.get("config") or driving.bystander(w, call.node)
    model = classes.instantiate(w.m, cls, Call(call.node, [config, *call.arguments[1:]], call.keywords, False, True))
    return ready_made.load(w, model, call) if isinstance(model, Instance) else model


def record(name: str, w: World, call: Call) -> Value:
    """Its items are the fields that are not None, and the loss comes first."""
    made = w.m.derive("call", "", (Library(name), *call.values()), call.node)
    for field, value in call.keywords.items():
        made.memo()[field] = made.memo()[Asked.ITEM, field] = value
    if (loss := shadows.known_tensor(call.keywords.get("loss"))) is not None:
        made.memo()[Asked.ITEM, 0] = loss
    return made


_METHODS: Final[dict[str, Inherited]] = {
    **ready_made.METHODS,
    **peft.METHODS,
    "forward": _forward,
    "generate": _generate,
    "get_input_embeddings": ready_made.gives_a_part("get_input_embeddings()"),
    "get_output_embeddings": ready_made.gives_a_part("get_output_embeddings()"),
    **dict.fromkeys(("get_text_features", "get_image_features"), ready_made.features),
    **dict.fromkeys(
        ("gradient_checkpointing_enable", "activation_checkpointing_enable", "enable_input_require_grads"),
        _enable_checkpointing,
    ),
    **dict.fromkeys(
        ("post_init", "init_weights", "tie_weights", "resize_token_embeddings", "gradient_checkpointing_disable"),
        driving.inert,
    ),
    **dict.fromkeys(("save_pretrained", "push_to_hub", "num_parameters", "get_memory_footprint"), driving.inert),
}
DESCRIPTION: Final = Description(
    families={
        "transformers.*DataCollator*": lambda name, w, call: MISSING,
        "transformers.*TrainingArguments": Settings,
        **dict.fromkeys(_RECORDS.split(), record),
        **{f"{models}{method}": _model for models in _MODELS.split() for method in ("", ".*")},
    },
    bases=(
        Base(f"transformers.*DataCollator* {_RECORDS}"),
        Base(
            f"{_MODELS} peft.*PeftModel*",
            is_module=True,
            methods=_METHODS,
            class_methods={"from_pretrained": from_pretrained},
            attribute=ready_made.attribute,
        ),
    ),
)
