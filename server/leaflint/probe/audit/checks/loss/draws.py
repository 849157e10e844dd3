"""A random draw that passes no gradient to the part that set its distribution, while another term trains that part."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from ....explain import flow
from ....explain.story import Story, Weight
from ....record.journal import Operation, Trace, journal
from ....record.nodes import Walk
from ....record.wrapping import Call
from ...findings import When, story
from ...parameters import Pass
from ..base import Check
from .sums import GATHERING

if TYPE_CHECKING:
    from ...session import Session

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
        self._draws += [one for one in recent if one.name == "normal" and any(use.requires_grad for use in one.inputs)]
        del self._draws[:-_MOST_KEPT]

    def gap(self) -> None:
        self._draws = []

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        draws, self._draws = self._draws, []
        if not draws or not begun.fills:
            return
        in_graph = flow.in_graph(begun.roots)
        for draw in {one.site: one for one in draws}.values():
            behind = set(flow.upstream([draw])) - {draw}
            if not _parameters(behind & in_graph) or _is_scored(draw, behind, in_graph):
                continue
            after = _downstream(draw, past_layers=True) & in_graph
            # A model that is fed its own samples is not trained through them.
            if _parameters(after) and _parameters(after).isdisjoint(_parameters(behind)):
                self.findings.suspect(("draw", draw.site[:1]), partial(_story, draw, begun), When.SOON)


def _parameters(operations: set[Operation]) -> set[Trace]:
    return {use.trace for one in operations for use in one.inputs if use.requires_grad and not use.source.inputs}


def _downstream(start: Operation, *, past_layers: bool) -> set[Operation]:
    found = {start}
    for operation in journal.operations:
        is_derived = operation.serial > start.serial and any(use.source in found for use in operation.inputs)
        if is_derived and (past_layers or not _parameters({operation})):
            found.add(operation)
    return found


def _is_scored(draw: Operation, behind: set[Operation], in_graph: set[Operation]) -> bool:
    """Whether the loss has its `log_prob`, as in REINFORCE. There it meets the mean with no layer between."""
    for operation in (_downstream(draw, past_layers=False) & in_graph) - {draw}:
        others = flow.in_graph(use.source for use in operation.inputs if use.source is not draw)
        if operation.name not in GATHERING and not others.isdisjoint(behind) and draw not in others:
            return True
    return False


def _story(draw: Operation, begun: Pass) -> Story:
    headline = "a random draw passes no gradient back, so what is computed from it does not train the part before it"
    made = story("silent-cut", headline, draw.site)
    made.add_site(draw.site, "the draw gives its mean and its spread no gradient")
    made.add_site(begun.site, "this backward reaches them only through other terms", Weight.DETAIL)
    made.advice = "Draw with `rsample()`, or as `mean + spread * torch.randn_like(mean)`."
    return made
