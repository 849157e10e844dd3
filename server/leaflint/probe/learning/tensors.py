"""The shape, type and device of tensors, and the norm of the first gradient that reaches each."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..audit import values
from ..guard import harmless
from ..record.mode import is_compiling
from ..record.nodes import walk

Facts = dict[str, Any]

# A node that Python has seen is freed by recursion: see record/nodes.py.
_MOST_HOOKS = 1000


class Tensors:
    def __init__(self) -> None:
        self._scale = 1.0
        """What a scaler has multiplied the loss by."""
        self._hooks = 0
        self._leaves: dict[int, list[Facts]] = {}
        """By the tensor's id, since a reference would keep it alive, and a weak one upsets `swap_tensors`."""
        self._reached: list[Tensor] = []

    def facts_of(self, value: object) -> Facts | None:
        """The gradient's norm is added when it comes."""
        if type(value) not in (Tensor, torch.nn.Parameter) or not isinstance(value, Tensor) or value.is_nested:
            return None
        facts: Facts = {
            "shape": [int(size) for size in value.shape],
            "dtype": str(value.dtype).replace("torch.", ""),
            "device": str(value.device),
            "requires_grad": value.requires_grad,
        }
        if value.requires_grad and value.is_leaf:
            self._leaves.setdefault(id(value), []).append(facts)
        elif value.requires_grad and self._hooks < _MOST_HOOKS:
            self._hooks += 1
            self._await_gradient(value.grad_fn, value.output_nr, facts)
        return facts

    def note_scale(self, scaler: Any) -> None:
        scale = vars(scaler).get("_scale")
        if scale is not None and (readable := values.readable(scale)) is not None:
            self._scale = readable.item() or 1.0

    def before_backward(self, losses: list[Tensor]) -> None:
        leaves = walk(loss.grad_fn for loss in losses).leaves if self._leaves else []
        self._reached = [leaf for leaf in leaves if id(leaf) in self._leaves]

    def after_backward(self) -> None:
        reached, self._reached = self._reached, []
        for leaf in reached:
            for facts in self._leaves.pop(id(leaf)):
                if facts["shape"] == list(leaf.shape):
                    self._note_norm(leaf.grad, facts)

    def _await_gradient(self, node: Any, output: int, facts: Facts) -> None:
        def note(gradients: tuple[Tensor | None, ...]) -> None:
            if not is_compiling() and "gradient_norm" not in facts:
                with harmless, torch._C.DisableTorchFunction():
                    self._note_norm(gradients[output], facts)

        node.register_prehook(note)

    def _note_norm(self, gradient: Tensor | None, facts: Facts) -> None:
        if gradient is not None and values.floats(gradient) is not None:
            (norm,) = values.norms([gradient])
            if norm is not None and math.isfinite(norm):
                facts["gradient_norm"] = norm / self._scale
