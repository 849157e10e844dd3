"""Says why an operation passes on a gradient of zeros."""

from __future__ import annotations

import re
from enum import Enum
from typing import NamedTuple

from torch import Tensor, nn

from ....explain import flow
from ....explain.names import operation_name
from ....record.journal import Operation, Use
from ....record.recorder import LOSSES, PRODUCTS, SUMS
from ....sites import Site
from ... import values
from ...models import Models
from ...parameters import Roster

_FLAT = re.compile(r"(round|floor|ceil|trunc|sign|sgn|normal|bernoulli|poisson|floor_divide|__floordiv__)_?$")
"""These keep the graph, and give it a slope of zero."""
_SATURATING = re.compile(
    r"(relu6?|clamp.*|clip|hard.*|threshold|sigmoid|tanh|abs|pow|square|m(ax|in)(imum)?|.*norm)_?$"
)
_NORMALISING = re.compile(r".*(softmax|_norm|normalize|attention.*|cross_entropy|cosine_similarity)$")
_MULTIPLYING = re.compile(r"(__r)?(mul|multiply|.*mm|matmul|linear|bilinear|einsum|conv.*|outer|dot|mv)_*$")
_WEIGHT = "Check the weight or the mask that this part of the loss is multiplied by."
_FEW_UNITS = 4
_MOST_OPERATIONS = 64


class Certainty(Enum):
    """What a gradient of zeros means, in a model of which another part learns."""

    FAULT = "nothing that comes later can change it"
    DOUBTFUL = "other data may change it"
    MEANT = "it is a weight of 0, or a sum that is zero by design"
    PASSING = "it ends as soon as another parameter has moved"


class Cause(NamedTuple):
    reason: str
    lines: list[tuple[Site, str]]
    """The first is the one to blame."""
    certainty: Certainty
    advice: str = ""


def cause_at(operation: Operation, cancels: bool, roster: Roster, models: Models) -> Cause:
    name, site = operation_name(operation), operation.site
    shape = next((use.trace.shape for use in operation.inputs), None) or ()
    if cancels:
        text = f"{name} gives a gradient here that another one cancels"
        return Cause(
            "two parts of it cancel", [(site, text)], Certainty.MEANT, "Make the two sides of the loss differ."
        )
    if _FLAT.match(operation.name):
        return Cause(f"{name} has a slope of zero everywhere", [(site, f"{name} runs here")], Certainty.FAULT)
    zeros = [tensor for tensor in _nearest_parameters(operation) if _is_zero(tensor)]
    if any(roster.of(tensor).was_nonzero or roster.of(tensor).has_changed for tensor in zeros):
        return Cause("", [], Certainty.PASSING)
    if _MULTIPLYING.match(operation.name):
        return _product(operation, zeros, models)
    if _NORMALISING.match(operation.name) and 1 in shape[1:]:
        text = f"{name} is given a tensor of shape {list(shape)} here"
        advice = "Check the dimension that it works on, or leave it out."
        reason = f"{name} over a single value gives the same result for any input"
        return Cause(reason, [(site, text)], Certainty.FAULT, advice)
    if _SATURATING.match(operation.name):
        return _saturation(operation, shape, models)
    if operation.name in LOSSES or operation.name in SUMS:
        advice = "Check that prediction and target are different things, and that some targets count."
        return Cause(f"{name} has no error to pass on", [(site, f"{name} runs here")], Certainty.DOUBTFUL, advice)
    advice = "Check the mask, the index or the type that it is given."
    return Cause(f"{name} passes on only zeros", [(site, f"{name} runs here")], Certainty.DOUBTFUL, advice)


def _product(product: Operation, zeros: list[Tensor], models: Models) -> Cause:
    name = operation_name(product)
    if product.factor == 0:
        return Cause("it is multiplied by 0", [(product.site, "the factor is 0 here")], Certainty.MEANT, _WEIGHT)
    for use in (use for use in product.inputs if not use.requires_grad):
        tensor = use.trace.alive()
        # Only in a plain product does a factor that is gone by now have to have been zero.
        is_empty = product.name in PRODUCTS if tensor is None else _is_zero(tensor)
        if is_empty and not isinstance(tensor, nn.Parameter):
            return _zero_factor(product, use)
    if factors := [tensor for tensor in zeros if tensor.dim() > 1 or product.name in PRODUCTS]:
        return _zero_start(product, factors, models)
    return Cause(f"{name} passes on only zeros", [(product.site, f"{name} runs here")], Certainty.MEANT, _WEIGHT)


def _zero_start(product: Operation, zeros: list[Tensor], models: Models) -> Cause:
    lines = [(_start_of(tensor, models), f"`{models.lineage(tensor)[-1].name}` starts at zero") for tensor in zeros]
    lines.append((product.site, f"{operation_name(product)} multiplies the gradient by those zeros"))
    advice = "Start at most one factor of a product at zero, and let that one train."
    return Cause("it is multiplied by weights that start at zero and stay there", lines, Certainty.FAULT, advice)


def _zero_factor(product: Operation, factor: Use) -> Cause:
    behind = flow.upstream([factor.source], past_cuts=False)[:_MOST_OPERATIONS]
    difference = next((one for one in behind if "sub" in one.name and len(one.inputs) == 2), None)
    lines = [
        (factor.source.site, "this gives nothing but zeros"),
        (product.site, "the loss is multiplied by them here"),
    ]
    if difference is None:
        return Cause("it is multiplied by a tensor of zeros", lines, Certainty.DOUBTFUL, _WEIGHT)
    even = next((use for use in difference.inputs if _is_constant(use.trace.alive())), None)
    if even is not None:
        lines.insert(1, (flow.upstream([even.source])[-1].site, "all of these values are the same"))
    advice = "Check that the values differ from their baseline: rewards that are all alike leave no advantage."
    return Cause("it is multiplied by a difference that is zero", lines, Certainty.FAULT, advice)


def _saturation(operation: Operation, shape: tuple[int, ...], models: Models) -> Cause:
    name, own = operation_name(operation), _nearest_parameters(operation)
    lines = [(operation.site, f"{name} is flat at every value that it is given here")]
    lines += [
        (_start_of(one, models), f"`{models.lineage(one)[-1].name}` gets its start values here") for one in own[-2:]
    ]
    behind = flow.upstream([operation])
    sees_data = any(not use.requires_grad and use.source.rank for one in behind for use in one.inputs)
    # A few units can be dead by chance, and a hinge is flat once its margin is met.
    units = shape[1] if len(shape) > 3 else max(shape[1:], default=1)  # Those of an image are its channels.
    is_chance = sees_data and units < _FEW_UNITS
    advice = "Start the weights where it has a slope, or use a smooth function in its place."
    return Cause(
        f"{name} is flat where it is used", lines, Certainty.DOUBTFUL if is_chance else Certainty.FAULT, advice
    )


def _nearest_parameters(end: Operation) -> list[Tensor]:
    """On each way back from an operation's operands, those of the first layer."""
    found: dict[int, Tensor] = {}
    waiting = [end]
    for operation in waiting:
        tensors = [use.trace.alive() for use in operation.inputs]
        own = {id(tensor): tensor for tensor in tensors if isinstance(tensor, nn.Parameter)}
        found.update(own)
        if (operation is end or not own) and len(waiting) < _MOST_OPERATIONS:
            waiting += [use.source for use in operation.inputs if use.source.tracked]
    return list(found.values())


def _start_of(tensor: Tensor, models: Models) -> Site:
    return models.filled_at(tensor) or models.made_at(tensor)


def _is_zero(tensor: Tensor | None) -> bool:
    plain = None if tensor is None else values.readable(tensor)
    return plain is not None and not values.read([plain.any()])[0]


def _is_constant(tensor: Tensor | None) -> bool:
    plain = None if tensor is None else values.floats(tensor)
    return plain is not None and plain.numel() > 1 and not values.read([plain.max() - plain.min()])[0]
