"""The state of PEFT's adapters, read from the attributes of their layers."""

from __future__ import annotations

from torch import Tensor, nn

from ..models import Models

SWITCHES = {"disable_adapter", "disable_adapters", "disable_adapter_layers", "merge_adapter", "set_adapter"}
"""The methods after which an adapter takes no part in the forward pass."""


def holder_of(tensor: Tensor, models: Models) -> nn.Module | None:
    """The layer to which an adapter with this parameter was added."""
    around = models.around(tensor)
    for inner, layer in zip(around, around[1:]):
        if any(layer._modules.get(name) is inner for name in getattr(type(layer), "adapter_layer_names", ())):
            return layer
    return None


def state_of(tensor: Tensor, models: Models) -> str:
    """Why the forward pass leaves an adapter out, if it does."""
    attributes = vars(holder_of(tensor, models) or Tensor)
    if attributes.get("_disable_adapters"):
        return "disabled"
    return "merged into its base layer" if attributes.get("merged_adapters") else ""
