"""A model's column is compared with a row of targets, or its row with a column."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from leaflint.model.events import Backward
from leaflint.model.graph.tensors import Node, Shape, Tensor
from leaflint.model.trace import Trace
from leaflint.model.unknown.shadows import known_tensor
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.evidence.losses import losses, nodes_behind
from leaflint.rules.policy import Cost

_DISTANCES: Final = frozenset(
    {"mse_loss", "MSELoss", "l1_loss", "L1Loss", "smooth_l1_loss", "SmoothL1Loss", "huber_loss", "HuberLoss"}
)
_ON_EACH_ELEMENT: Final = frozenset({"pow", "square", "abs", "sqrt", "mean", "sum"})
_RESHAPING: Final = frozenset({"unsqueeze", "index", "view", "reshape"})


def check(trace: Trace) -> Iterator[Diagnosis]:
    for end, roots in losses(trace):
        for node in nodes_behind(roots, _keeps_no_pairs):
            if node.op in _DISTANCES or (node.op == "sub" and isinstance(end, Backward)):
                operands = [tensor for value in list(node.arguments.values())[:2] if (tensor := known_tensor(value))]
                if len(operands) == 2 and _cross(node, *sorted(operands, key=lambda each: -len(each.shape or ()))):
                    shapes = [_written(each.shape) for each in operands]
                    yield Diagnosis(
                        "loss-broadcast",
                        Cost.HARMS,
                        f"{shapes[0]} and {shapes[1]} broadcast to a matrix, so each sample is paired with every other",
                        site=node.site,
                        label="",
                        event=end,
                        outcome="trains on all pairs",
                        story=[
                            (each.site, f"has the shape {shape}") for each, shape in zip(operands, shapes, strict=True)
                        ],
                        advice="give both the same shape, as with `squeeze(-1)` on the column",
                    )


def _keeps_no_pairs(node: Node) -> bool:
    """Whether it would make as much sense for a vector as for a matrix."""
    tensors = [tensor for value in node.arguments.values() if (tensor := known_tensor(value))]
    return (node.op in _ON_EACH_ELEMENT and len(tensors) == 1) or (
        bool(tensors) and all(t.shape == () for t in tensors)
    )


def _cross(node: Node, column: Tensor, row: Tensor) -> bool:
    if column.shape is None or row.shape is None or (len(column.shape), len(row.shape)) != (2, 1):
        return False
    (height, width), (length,) = column.shape, row.shape
    if width != 1 or 1 in (height, length) or (height and length and height != length):
        return False
    # A difference may be meant for all pairs: then a value is reshaped for it, or both sides are predictions.
    is_against_data = column.op not in _RESHAPING and False in (column.requires_grad, row.requires_grad)
    return node.op in _DISTANCES or (is_against_data and height is not None and height == length)


def _written(shape: Shape) -> str:
    return str(tuple(size or "N" for size in shape or ())).replace("'", "")
