"""A term of the loss that was computed from the model, and has lost its graph on the way."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from ....explain import flow, source, steps
from ....explain.story import Story, Weight
from ....record.journal import Operation, Use, journal
from ....record.nodes import Walk
from ....record.recorder import ESCAPES, SUMS
from ....sites import Site, places_of
from ...findings import When, story
from ...parameters import ParameterNote, Pass
from ..base import Check
from .sums import ADDING, GATHERING, KEEPING, REDUCING, SCALING

if TYPE_CHECKING:
    from ...session import Session

_COPIES = frozenset({"detach", ".data", "clone", "cpu", "to", "float", "tensor"}) | ESCAPES
_MOST_TERMS = 256


class ConstantTerms(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._since = 0
        """What was cut before the last backward is a baseline or a running mean."""
        self._numbers: dict[Site, float] = {}

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        if not begun.fills:
            return
        constants = list(_constants(begun.roots))
        cuts = [(total, constant, self._cut_behind(total, constant)) for total, constant in constants]
        self._since = begun.serial
        if not any(cut for *_, cut in cuts):
            return
        in_graph = flow.in_graph(begun.roots)
        # A loss can be given another value on purpose, as in `hard + soft - soft.detach()`.
        if any(cut and total.name not in ADDING and _copies_part(cut, in_graph) for total, _, cut in cuts):
            return
        for total, constant, cut in cuts:
            if cut is None or _copies_part(cut, in_graph) or _is_a_shift(total, constant, in_graph):
                continue
            parameters = self._parameters_behind(cut)
            if _is_a_setting(cut.grad_off) and all(parameter.updates for parameter in parameters):
                continue  # The part has trained, and is now switched off.
            for parameter in parameters:
                parameter.is_explained |= not parameter.fills
            if parameters:
                self.findings.suspect(("term", cut.site[:1]), partial(_story, cut, total, begun), When.SOON)

    def _cut_behind(self, total: Operation, constant: Use | None) -> Operation | None:
        behind = flow.upstream([constant.source], past_cuts=False) if constant else []
        behind = [operation for operation in behind if operation.serial > self._since]
        frozen = (self.roster.known(use.trace) for one in behind for use in one.inputs if not use.requires_grad)
        if any(parameter is not None and parameter.updates and parameter.trace.flagged for parameter in frozen):
            return None  # It trained a layer until that was frozen, so the cut before that layer is not to blame.
        candidates = [operation for operation in reversed(behind) if _loses_graph(operation)]
        for operation in [] if candidates else behind if constant else [total]:
            candidates += self._escapes_into(operation)
        return next(iter(candidates), None)

    def _escapes_into(self, operation: Operation) -> list[Operation]:
        """The cuts behind the plain numbers that an operation took in. Only their values can tie the two together."""
        number = operation.detail if type(operation.detail) is float else None
        if number is None:
            escape = operation.after_escape
            found = (
                [escape] if escape and escape.serial > self._since and (operation.name or escape.detail is None) else []
            )
        else:
            escapes = [
                one for one in journal.operations if self._since < one.serial < operation.serial and one.name in ESCAPES
            ]
            varies = self._numbers.get(operation.site, number) != number
            self._numbers[operation.site] = number
            found = [one for one in escapes if one.detail and _is_round(number / one.detail) and not _is_round(number)]
            if not found and varies:
                found = [one for one in escapes if one.detail and _is_of_graph(one)]
        return [cut for escape in found for cut in flow.upstream([escape], past_cuts=False) if flow.is_cut(cut)]

    def _parameters_behind(self, cut: Operation) -> list[ParameterNote]:
        known = (
            self.roster.known(use.trace) for one in flow.upstream([cut]) for use in one.inputs if use.requires_grad
        )
        return [parameter for parameter in known if parameter is not None and parameter.optimizer is not None]


def _constants(roots: list[Operation]) -> Iterator[tuple[Operation, Use | None]]:
    """The sums that make up a loss, each with an operand that has no graph. None stands for a plain number."""
    waiting = [root for root in roots if root.tracked]
    seen: set[Operation] = set()
    while waiting and len(seen) < _MOST_TERMS:
        operation = waiting.pop()
        if operation in seen:
            continue
        seen.add(operation)
        name = operation.name
        inner = [use.source for use in operation.inputs if use.requires_grad and use.source.tracked]
        inner = [one for one in inner if one.rank <= 1]
        if name in REDUCING or name in KEEPING or (name in SCALING and len(inner) == 1):
            waiting += inner
        elif name in SUMS or name in GATHERING:
            waiting += inner
            if operation.detail and operation.rank == 0:
                yield operation, None
            for use in operation.inputs:
                # What is taken away from a value for each sample is a baseline or a target.
                is_term = use.source.rank == 0 or (use.source.rank == 1 and name in ADDING)
                if is_term and not (use.requires_grad and use.source.tracked) and not _passes_through(use, inner):
                    yield operation, use


def _is_a_setting(grad_off: Site | None) -> bool:
    nodes = (node for place in places_of((grad_off or ())[:1]) for node in source.nodes_at(place))
    return "set_grad_enabled" in map(source.called, nodes)


def _passes_through(constant: Use, others: list[Operation]) -> bool:
    """Whether a sum has the form `x + (y - x).detach()`, which gives the value of `y` the gradient of `x`."""
    difference = next((use.source for use in constant.source.inputs), constant.source)
    return any(use.source in others for use in difference.inputs) and difference.name in SUMS


def _loses_graph(operation: Operation) -> bool:
    """The indices that `max` or `topk` gives beside its values have no graph either."""
    return flow.is_cut(operation) or (operation.tracked and len(operation.outputs) > 1)


def _copies_part(cut: Operation, in_graph: set[Operation]) -> bool:
    copied = cut.inputs[0].source
    return cut.name in _COPIES and copied.rank == 0 and copied in in_graph


def _is_a_shift(total: Operation, constant: Use | None, in_graph: set[Operation]) -> bool:
    """Whether it is taken away elsewhere in the loss, as the maximum is in a stable log-sum-exp."""
    others = [one for one in in_graph if one is not total and one.name in SUMS and one.name not in ADDING]
    if constant is None:
        return any(one.detail == total.detail for one in others)
    lineage = flow.upstream([constant.source])[:3]
    return any(use.source in lineage and not use.requires_grad for one in others for use in one.inputs)


def _is_of_graph(escape: Operation) -> bool:
    """As opposed to a metric, which is made with grad off or from a comparison."""
    return any(flow.is_cut(one) and one.name in _COPIES for one in flow.upstream([escape], past_cuts=False))


def _is_round(number: float) -> bool:
    return number != 0 and abs(float(f"{number:.3g}") / number - 1) < 1e-9


def _story(cut: Operation, total: Operation, begun: Pass) -> Story:
    made = story(
        "constant-term", "a term of the loss has no graph, so it changes the loss and trains nothing", cut.site
    )
    steps.add_cuts(made, [cut])
    made.add_site(total.site, "the term is added to the loss here")
    made.add_site(begun.site, "backward takes it for a constant", Weight.DETAIL)
    return made
