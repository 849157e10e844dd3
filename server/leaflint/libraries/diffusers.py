"""The models of Hugging Face diffusers."""

from __future__ import annotations

from typing import Final

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Library, Value
from leaflint.libraries import driving, peft, ready_made
from leaflint.model.descriptions import Base, Description, Inherited
from leaflint.model.world import World

_MODELS: Final = "diffusers.*Model diffusers.*Autoencoder*"
_AVERAGE: Final = "diffusers.*EMAModel*"
_PARTS: Final = {
    "unet": "diffusers.UNet2DConditionModel",
    "transformer": "diffusers.Transformer2DModel",
    "vae": "diffusers.AutoencoderKL",
    **dict.fromkeys(("text_encoder", "text_encoder_2"), "transformers.PreTrainedModel"),
}
"""The models of a pipeline. A program names only those that its kind has."""


def _model(name: str, w: World, call: Call) -> Value:
    owner, _, method = name.rpartition(".")
    if method in ("from_pretrained", "from_single_file"):
        return ready_made.build_loaded(w, owner, call)
    if method in ("from_config", "from_unet", "from_transformer"):
        return ready_made.build(w, owner, call.node)
    return ready_made.build(w, name, call.node) if method[:1].isupper() else MISSING


def _pipeline(name: str, w: World, call: Call) -> Value:
    pipeline = calls.opaque(w.m, Library(name), call)
    for part, kind in _PARTS.items():
        given = call.keywords.get(part, MISSING)
        pipeline.memo()[part] = ready_made.build_loaded(w, kind, call) if given is MISSING else given
    pipeline.holds += tuple(pipeline.memo().values())
    return pipeline


_METHODS: Final[dict[str, Inherited]] = {
    **ready_made.METHODS,
    **peft.METHODS,
    **dict.fromkeys(("forward", "decode"), ready_made.forward_to_record),
    "encode": ready_made.forward,
    **dict.fromkeys(
        ("enable_gradient_checkpointing", "enable_xformers_memory_efficient_attention", "enable_slicing"), driving.inert
    ),
    **dict.fromkeys(("enable_tiling", "save_pretrained", "register_to_config", "num_parameters"), driving.inert),
}
DESCRIPTION: Final = Description(
    families={
        _AVERAGE: lambda name, w, call: MISSING,
        "diffusers.*Pipeline*.from_pretrained": _pipeline,
        **{f"{models}{method}": _model for models in _MODELS.split() for method in ("", ".*")},
    },
    bases=(Base(_AVERAGE), Base(_MODELS, is_module=True, methods=_METHODS, attribute=ready_made.attribute)),
)
