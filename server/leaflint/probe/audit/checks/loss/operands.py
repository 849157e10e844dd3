"""What a loss is computed from: a column against a row, and scores of the wrong kind."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor, nn

from ....explain import flow, source
from ....explain.names import live_modules, operation_name
from ....explain.story import Story, Weight
from ....record.journal import Operation, Use, journal
from ....record.nodes import Walk
from ....record.recorder import LOSSES, PRODUCTS, QUOTIENTS, SUMS
from ....sites import Site, place_of
from ...findings import When, hint, story
from ...parameters import Pass
from ..base import Check, NotChecked
from .sums import KEEPING, REDUCING, SCALING, has_graph, size_of, terms_of

if TYPE_CHECKING:
    from ...session import Session

_DISTANCES = frozenset({"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "poisson_nll_loss", "kl_div"})
_PAIRING = SUMS | SCALING | _DISTANCES | {"min", "max", "minimum", "maximum"}
_RESHAPING = frozenset({"unsqueeze", "__getitem__", "view", "reshape", "squeeze", "flatten"})
_ON_EACH_ELEMENT = _PAIRING | KEEPING | REDUCING | {"pow", "__pow__", "square", "abs", "sqrt", "exp", "log", "clamp"}
_ON_EACH_ELEMENT |= {"clip", "relu", "where", "detach", ".data", "log_sigmoid", "softplus", "sigmoid", "tanh", "cosh"}
_SAME_VALUES = KEEPING | _RESHAPING | {"permute", "transpose", "t", ".T", "dropout", "cat", "stack", "mean", "type"}
_SAME_VALUES |= {"clamp", "clip", "interpolate"}

_PROBABILITIES = {"softmax": "probabilities", "sigmoid": "probabilities", "sigmoid_": "probabilities"}
_SCORES = {**_PROBABILITIES, "linear": "raw scores"}
_WANTS = {
    "cross_entropy": ("logits", _PROBABILITIES),
    "binary_cross_entropy_with_logits": ("logits", _PROBABILITIES),
    "log_softmax": ("logits", {"softmax": "probabilities"}),
    "softmax": ("logits", {"softmax": "probabilities"}),
    "logsumexp": ("logits", {"softmax": "probabilities"}),  # As `Categorical(logits=...)` calls it.
    "sigmoid": ("logits", {"sigmoid": "probabilities"}),
    "nll_loss": ("log-probabilities", _SCORES),
    "kl_div": ("log-probabilities", _SCORES),
    "ctc_loss": ("log-probabilities", _SCORES),
}
"""What each function takes, and the operations whose results are something else."""
_MOST_KEPT = 256


class LossOperands(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._spread: list[Operation] = []
        self._faults: list[tuple[Operation, Site, Callable[[], Story]]] = []
        """Operations that are wrong if they go into a loss, each with the line to change and its story."""
        self._has_unseen_loss = False

    def operations(self, recent: list[Operation]) -> None:
        for operation in recent:
            if operation.name in _PAIRING and len(operation.inputs) == 2 and _crosses(*operation.inputs):
                self._spread.append(operation)
            if (loss := _weighs_a_mean(operation)) is not None:
                self._faults.append((operation, loss.site[:1], partial(_weights_too_late, loss, operation)))
            if operation.name in _WANTS and operation.tracked and operation.inputs:
                maker = _maker(operation.inputs[0])
                if maker.name in _WANTS[operation.name][1]:
                    self._faults.append((operation, maker.site[:1], partial(_wrong_scores, operation, maker)))
                elif operation.name == "nll_loss" and _is_across_samples(operation):
                    self._faults.append((operation, maker.site[:1], partial(_across_samples, operation, maker)))
        del self._spread[:-_MOST_KEPT], self._faults[:-_MOST_KEPT]

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        if not begun.fills:
            return
        self._has_unseen_loss |= not any(root.tracked for root in begun.roots)
        spread, faults, self._spread, self._faults = self._spread, self._faults, [], []
        for operation in {one.site: one for one in spread}.values():
            if _is_averaged_into(operation, set(spread), begun.roots) and not _makes_pairs(operation):
                self.findings.suspect(("spread", operation.site[:1]), partial(_broadcast, operation), When.SOON)
        in_graph = flow.in_graph(begun.roots) if faults else set()
        for taker, site, build in faults:
            if taker in in_graph and _is_a_loss(taker, begun):
                self.findings.suspect(("misfed", site), build, When.SOON)

    def gap(self) -> None:
        self._spread, self._faults = [], []

    def not_checked(self) -> list[NotChecked]:
        codes = ("loss-term", "loss-broadcast", "loss-input") if self._has_unseen_loss else ()
        return [NotChecked(code, "a loss was computed in code that is not recorded") for code in codes]


def _crosses(one: Use, other: Use) -> bool:
    """Whether two operands have a value for the same samples, and differ only in dimensions of 1 that misalign them."""
    first, second = one.trace.shape, other.trace.shape
    if not first or not second or len(first) == len(second):
        return False
    if [size for size in first if size != 1] != [size for size in second if size != 1]:
        return False
    return any(mine != theirs for mine, theirs in zip(reversed(first), reversed(second)))


def _is_averaged_into(spread: Operation, all_spread: set[Operation], roots: list[Operation]) -> bool:
    """Whether nothing on the way to the loss treats its result as a matrix."""
    size, behind = size_of(spread.outputs[0]) if spread.outputs else 0, set(flow.upstream(roots))
    derived, alike = {spread}, set(all_spread)
    for operation in sorted(behind, key=lambda one: one.serial) if spread in behind else ():
        large = {use.source for use in operation.inputs if size_of(use) >= size}
        if large and large <= alike and operation.name in _ON_EACH_ELEMENT:
            alike.add(operation)
        if not large.isdisjoint(derived):
            if operation not in alike:
                return False
            derived.add(operation)
    return spread in behind


def _weighs_a_mean(product: Operation) -> Operation | None:
    """The loss, if it is multiplied by a weight for each sample after its samples have been averaged."""
    if product.name not in PRODUCTS or len(product.inputs) != 2 or not product.tracked:
        return None
    mean, weights = sorted(product.inputs, key=size_of)
    if mean.source.name not in LOSSES or mean.trace.shape != () or weights.requires_grad or len(mean.source.inputs) < 2:
        return None
    targets = mean.source.inputs[1].trace.shape or (1,)
    return mean.source if 1 < size_of(weights) in (targets[0], math.prod(targets)) else None


def _weights_too_late(loss: Operation, product: Operation) -> Story:
    headline = "the loss is already one number when it meets its weights, so every sample weighs the same"
    made = story("loss-broadcast", headline, loss.site)
    made.add_site(loss.site, f"{operation_name(loss)} reduces its samples to one number here")
    made.add_site(product.site, "each weight multiplies that number")
    made.advice = 'Give the loss `reduction="none"`, and reduce it after the weights.'
    return made


def _unshaped(use: Use) -> Use:
    while use.source.name in _RESHAPING and use.source.inputs and size_of(use.source.inputs[0]) == size_of(use):
        use = use.source.inputs[0]
    return use


def _makes_pairs(spread: Operation) -> bool:
    """A ranking loss or a kernel compares all samples with all others, and reshapes a value in order to do so."""
    one, other = spread.inputs
    if spread.name in LOSSES:
        return False
    is_one_value = _unshaped(one).trace is _unshaped(other).trace
    return is_one_value or (_column_maker(spread).name in _RESHAPING and has_graph(one) == has_graph(other))


def _column_maker(spread: Operation) -> Operation:
    """What gave the operand with more dimensions its shape."""
    use = max(spread.inputs, key=lambda one: len(one.trace.shape or ()))
    while len(use.source.inputs) == 1 and use.source.inputs[0].trace.shape == use.trace.shape:
        use = use.source.inputs[0]
    return use.source


def _broadcast(spread: Operation) -> Story:
    first, second, result = (tuple(use.trace.shape or ()) for use in (*spread.inputs, *spread.outputs[:1]))
    headline = f"{first} and {second} broadcast to {result} in the loss, so each sample is paired with every other"
    made = story("loss-broadcast", headline, spread.site)
    for use in spread.inputs:
        made.add_site(use.source.site[:1], f"a tensor of shape {tuple(use.trace.shape or ())} is made", Weight.DETAIL)
    made.add_site(spread.site, f"{operation_name(spread)} gives {math.prod(result)} values here")
    column = _column_maker(spread)
    if spread.name in LOSSES or column.name not in _RESHAPING or not (column.site and spread.site):
        return made
    return hint(made) if source.same_statement(place_of(column.site[0]), place_of(spread.site[0])) else made


def _maker(use: Use) -> Operation:
    """The last operation that did more than rearrange or average the values."""
    operation = use.source
    while operation.inputs and (operation.name in _SAME_VALUES or _is_tempered(operation)):
        operation = operation.inputs[0].source
    return operation


def _is_tempered(operation: Operation) -> bool:
    """Probabilities that are scaled up may serve as logits. Those that are scaled down cannot."""
    return operation.name in QUOTIENTS and (operation.factor or 0) >= 1


def _is_across_samples(loss: Operation) -> bool:
    scores = loss.inputs[0]
    # A contrastive loss normalises its square matrix both ways.
    is_oblong = len(set((scores.trace.shape or ())[:2])) > 1
    return scores.source.name == "log_softmax" and scores.source.detail == 0 and is_oblong


def _across_samples(loss: Operation, maker: Operation) -> Story:
    made = story("loss-input", "the scores are normalised across the samples, not across the classes", maker.site)
    made.add_site(maker.site, "`log_softmax` works on dimension 0 here")
    made.add_site(loss.site, "`nll_loss` takes dimension 1 for the classes")
    made.advice = "Give `log_softmax` `dim=1`."
    return made


def _is_a_loss(taker: Operation, begun: Pass) -> bool:
    """`nll_loss` also serves to pick each label's score, and a layer may squash its values twice."""
    if taker.name in ("nll_loss", "kl_div"):
        return any(term.source is taker for term in terms_of(begun.roots))
    if taker.name in LOSSES:
        return True
    derived = {taker}
    for operation in journal.operations:
        if operation.serial > taker.serial and any(use.source in derived for use in operation.inputs):
            if any(use.requires_grad and not use.source.tracked for use in operation.inputs):
                return False
            derived.add(operation)
    return True


def _layers_that_run(function: str) -> list[nn.Module]:
    """A layer in a `Sequential` has no line of its own in the forward pass."""
    kinds = {"softmax": nn.Softmax, "sigmoid": nn.Sigmoid}
    return [module for module in live_modules() if type(module) is kinds.get(function)]


def _wrong_scores(taker: Operation, maker: Operation) -> Story:
    wanted, kinds = _WANTS[taker.name]
    given, name = kinds[maker.name], operation_name(taker)
    made = story("loss-input", f"{name} takes {wanted}, and is given {given}", taker.site)
    for layer in _layers_that_run(maker.name)[-1:]:
        made.add_site(journal.built_at(layer)[:1], f"a `{type(layer).__name__}` layer is built here")
    made.add_site(maker.site, f"{operation_name(maker)} gives {given} here")
    made.add_site(taker.site, f"{name} takes them for {wanted}")
    made.advice = (
        f"Give it the scores from before {operation_name(maker)}."
        if wanted == "logits"
        else "Give it the `log_softmax` of the raw scores."
    )
    return made
