"""Every library that is described, and what must be known of them before any is loaded."""

from __future__ import annotations

from typing import Final

from leaflint.libraries.effects import EFFECTS
from leaflint.model.descriptions import ByName, Libraries

_LIGHTNING: Final = "lightning. pytorch_lightning."
# The first that has a name counts, so the one for any `Trainer` comes last.
_COVERED: Final = {
    "accelerate": "accelerate. lightning. lightning_fabric.",
    "attribute_dicts": "addict. attrdict. box. easydict. ml_collections. mmcv. mmengine. munch.",
    "dataclass_flags": "draccus. pyrallis. simple_parsing. transformers. trl. tyro.",
    "deepspeed": "deepspeed.",
    "diffusers": "diffusers.",
    "einops": "einops.",
    "fsdp": "torch.distributed.",
    "hydra": "hydra. omegaconf. importlib.",
    "lightning": f"{_LIGHTNING} *LightningModule",
    "mm_registries": "mm fvcore.",
    "mmcv": "mmcv. mmengine.",
    "peft": "peft.",
    "progress_bars": "tqdm. rich.",
    "torchdiffeq": "torchdiffeq.",
    "transformers": "transformers. peft.",
    "trl": "trl.",
    "vision": "timm. torchvision. torch.hub.",
    "yaml": "yaml. omegaconf.",
    "transformers_trainer": "transformers. *Trainer",
}
_OUTPUTS: Final = frozenset(
    {"loss", "logits", "last_hidden_state", "pooler_output", "start_logits", "end_logits", "sample"}
    | {"logits_per_image", "logits_per_text", "image_embeds", "text_embeds"}
)
_TRAINING_HOOKS: Final = frozenset({"training_step", "compute_loss"})
LIBRARIES: Final = Libraries(
    {f"leaflint.libraries.{name}": tuple(marks.split()) for name, marks in _COVERED.items()},
    ByName(EFFECTS),
    outputs=_OUTPUTS,
    annotated_names=frozenset({"Accelerator", "Fabric"}),
    training_hooks=_TRAINING_HOOKS,
    entry_hooks=_TRAINING_HOOKS | {"configure_optimizers"},
)
