"""What torch's functions and a tensor's methods do, by name alone. The op table answers wherever it has the op."""

from __future__ import annotations

from functools import cache
from typing import Final

from leaflint.model.graph.tensors import INTEGRAL
from leaflint.model.ops.opdata import find_layer, find_op, tensor_attributes
from leaflint.model.ops.optable import Op, Trait
from leaflint.model.ops.shapes import DTYPES

# The table holds ops on tensors. What follows is outside it, and tests/model/ops/test_traits.py holds it to torch.
VALUES_WITHOUT_GRAPH: Final = frozenset({"data", "detach", "detach_", "item", "numpy", "tolist"})
"""The attributes and methods that give a tensor's values, and no way back to it."""
SAME_VALUES: Final = frozenset({"to", "cpu", "cuda", "type", "float", "double", "half", "bfloat16", "requires_grad_"})
"""The methods that change at most its type, its device or its flag."""
COPIES_WITHOUT_GRAPH: Final = frozenset(
    {"torch.tensor", "torch.as_tensor", "torch.detach", "torch.autograd.Variable", "torch.nn.Parameter"}
    | {"builtins.float", "builtins.int", "copy.deepcopy"}
)
MAY_MAKE_WHOLE_NUMBERS: Final = frozenset({"torch.tensor", "torch.arange", "torch.randint", "torch.randperm"})
BASES_OF_LOSSES: Final = frozenset({"torch.nn.modules.loss._Loss", "torch.nn.modules.loss._WeightedLoss"})
GRAD_MODE_SWITCHES: Final = frozenset({"torch.no_grad", "torch.inference_mode", "torch.set_grad_enabled"})
ARRAY_METHODS: Final = frozenset((
    "T", "all", "any", "argmax", "argmin", "argsort", "clip", "conj", "cumprod", "cumsum", "diagonal", "dot", "flatten",
    "imag", "item", "mT", "max", "mean", "min", "nonzero", "prod", "put", "ravel", "real", "repeat", "reshape", "round",
    "sort", "squeeze", "std", "sum", "swapaxes", "take", "tolist", "trace", "transpose", "var", "view", "split", "add",
    "data",
))  # fmt: skip
"""Those of a tensor that NumPy's arrays or Python's own types have too."""


def method_op(name: str) -> Op | None:
    return find_op(f"Tensor.{name}")


def passes_gradient(op: Op) -> bool:
    """Not if its results are whole numbers, or its slope is zero everywhere."""
    return not op.is_discrete and any(not gradient.zero for gradient in op.gradients.values())


def is_loss(name: str) -> bool:
    """By the dotted name of a function or a layer."""
    described = find_op(name) or find_layer(name)
    return described is not None and "reduction" in described.keywords


@cache
def rearranges(name: str) -> bool:
    """Whether a method gives the values that the tensor has, or some of them, in another layout."""
    op = method_op(name)
    return op is not None and Trait.REARRANGES in op.traits


def picks_or_reshapes(name: str) -> bool:
    """Whether a method that rearranges is no mere copy, and gives no value in several places."""
    repeats = name.removesuffix("_as") in ("expand", "broadcast_to", "repeat", "tile", "unfold", "as_strided")
    op = method_op(name)
    return op is not None and rearranges(name) and not repeats and op.outputs[0].shape != "first"


def is_only_on_tensors(method: str) -> bool:
    """Whether calling it shows that an unknown object is a tensor, and no array or module."""
    return method not in ARRAY_METHODS and (method in VALUES_WITHOUT_GRAPH or method_op(method) is not None)


def names_whole_numbers(name: str) -> bool:
    """`long`, `int32` or `LongTensor`."""
    return DTYPES.get(name.removesuffix("Tensor").lower()) in INTEGRAL


def only_describes(name: str) -> bool:
    """Whether a tensor's attribute or method tells of its shape, type or place, and nothing of its values."""
    is_about_values = name in VALUES_WITHOUT_GRAPH or name in SAME_VALUES or name in ("grad", "values", "new_tensor")
    return name in tensor_attributes() and not (is_about_values or names_whole_numbers(name) or method_op(name))
