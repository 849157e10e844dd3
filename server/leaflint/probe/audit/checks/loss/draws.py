"""A random draw that passes no gradient to the part that set its distribution, while another term trains that part."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor, nn

from ....explain import flow
from ....explain.story import Story, Weight
from ....record.journal import Operation, Trace, journal
from ....record.nodes import Walk
from ....record.recorder import ESCAPES, PRODUCTS
from ....record.wrapping import Call
from ...findings import When, story
from ...parameters import Pass
from ..base import Check
from .sums import GATHERING, size_of

if TYPE_CHECKING:
    from ...session import Session

_DRAWS = ("normal", "bernoulli", "poisson")
"""These keep the graph, and pass zeros back."""
_MOST_KEPT = 16


class Draws(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._draws: list[Operation] = []

    def sampled(self, call: Call) -> None:
        if call.args[0].has_rsample and journal.operations:
            drawn = next((one for one in reversed(journal.operations) if one.outputs), None)
            self._draws += [drawn] if drawn else []

    def operations(self, recent: list[Operation]) -> None:
        self._draws += [one for one in recent if one.name in _DRAWS and any(use.requires_grad for use in one.inputs)]
        del self._draws[:-_MOST_KEPT]

    def gap(self) -> None:
        self._draws = []

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        draws, self._draws = self._draws, []
        if not draws or not begun.fills:
            return
        in_graph = flow.in_graph(begun.roots)
        # A frozen layer after the draw is in no graph.
        in_loss = {one for one in flow.upstream(begun.roots, past_cuts=False) if one.grad_off is None}
        in_loss = {one for one in in_loss if not flow.is_cut(one)}
        for draw in {one.site: one for one in draws}.values():
            behind, after = set(flow.upstream([draw])) - {draw}, _downstream(draw)
            if not _parameters(behind & in_graph) or _is_scored(draw, after, behind, in_graph):
                continue
            fed = _parameters(_downstream(draw, _is_detaching) & in_loss)
            # A model that is fed its own samples is not trained through them.
            if fed and fed.isdisjoint(_parameters(behind)):
                self.findings.suspect(("draw", draw.site[:1]), partial(_story, draw, begun), When.SOON)


def _parameters(operations: set[Operation]) -> set[Trace]:
    uses = (use for one in operations for use in one.inputs if not use.source.inputs)
    return {use.trace for use in uses if use.requires_grad or isinstance(use.trace.alive(), nn.Parameter)}


def _is_layer(operation: Operation) -> bool:
    return bool(_parameters({operation}))


def _is_detaching(operation: Operation) -> bool:
    """The program has then said that it wants no gradient."""
    return operation.name in ("detach", ".data")


def _downstream(start: Operation, ends_way: Callable[[Operation], bool] = lambda _: False) -> set[Operation]:
    found, onward = {start}, {start}
    for operation in journal.operations:
        if operation.serial > start.serial and any(use.source in onward for use in operation.inputs):
            found.add(operation)
            if not ends_way(operation):
                onward.add(operation)
    return found


def _is_scored(draw: Operation, after: set[Operation], behind: set[Operation], in_graph: set[Operation]) -> bool:
    """Whether the loss has its `log_prob` times a reward, as in REINFORCE. There it meets the mean in no layer."""
    meetings = {
        operation
        for operation in (_downstream(draw, _is_layer) & in_graph) - {draw}
        if operation.name not in GATHERING and not _is_layer(operation) and _reaches(operation, draw, behind)
    }
    scores = {one for meeting in meetings for one in _downstream(meeting)}
    # A straight-through estimator meets the mean too, and goes on into a layer.
    if _parameters(scores & in_graph) - _parameters(behind):
        return True
    weights = (use for one in scores if one.name in PRODUCTS for use in one.inputs if not use.requires_grad)
    is_rewarded = any(one.name in ESCAPES for one in after)
    return bool(meetings) and (is_rewarded or any(use.source in after or size_of(use) > 1 for use in weights))


def _reaches(operation: Operation, draw: Operation, behind: set[Operation]) -> bool:
    others = flow.in_graph(use.source for use in operation.inputs if use.source is not draw)
    return not others.isdisjoint(behind) and draw not in others


def _story(draw: Operation, begun: Pass) -> Story:
    headline = "a random draw passes no gradient back, so what is computed from it does not train the part before it"
    made = story("silent-cut", headline, draw.site)
    made.add_site(draw.site, "the draw gives its mean and its spread no gradient")
    made.add_site(begun.site, "this backward reaches them only through other terms", Weight.DETAIL)
    made.advice = "Draw with `rsample()`, or as `mean + spread * torch.randn_like(mean)`."
    return made
