"""A parameter whose gradient has never been anything but zero."""

from __future__ import annotations

import ast
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from ....explain import branches, source
from ....explain.story import Story, Weight
from ....record.nodes import Walk, maker_of
from ....record.wrapping import Call
from ....sites import Site, capture, place_of
from ...findings import When, hint, story
from ...models import Models
from ...parameters import ParameterNote, Pass
from ..base import Check, Step
from .zero_causes import Cause, Certainty, cause_at
from .zero_flow import Stop, ZeroFlow

if TYPE_CHECKING:
    from ...session import Session

_LOOKS = (1, 2, 8, 32)
"""After so many updates of a suspect, a backward is watched. Many models begin with a gradient of zeros."""
_UNKNOWN = Cause(
    "the cause is not known", [], Certainty.MEANT, "Look for a hook or a custom backward that gives zeros."
)


class Zeros(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._due: set[ParameterNote] = set()
        self._flow: ZeroFlow | None = None
        self._causes: dict[ParameterNote, Cause] = {}
        self._judged: set[ParameterNote] = set()

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        self.gap()
        if (
            self._due
            and begun.fills
            and (not graph.whole or any(self.roster.of(one) in self._due for one in graph.leaves))
        ):
            self._flow = ZeroFlow(graph)

    def gap(self) -> None:
        if self._flow is not None:
            self._flow.unhook()
            self._flow = None

    def after_pass(self, done: Pass, gradients: list[Tensor]) -> None:
        flow = self._flow
        self.gap()
        reached = self._due.intersection(done.filled)
        self._due -= reached
        if suspects := [parameter for parameter in reached if not parameter.was_nonzero]:
            stops, models = flow.stops() if flow else {}, Models()
            causes: dict[Stop, Cause] = {}
            for parameter in suspects:
                own = stops.get(parameter.trace, [])
                causes.update({stop: self._cause(stop, models) for stop in own if stop not in causes})
                self._causes[parameter] = _weightiest([causes[stop] for stop in own])

    def _cause(self, stop: Stop, models: Models) -> Cause:
        maker = maker_of(stop.node)
        return _UNKNOWN if maker is None else cause_at(maker, stop.cancels, self.roster, models)

    def before_step(self, step: Step) -> None:
        if self.session.scalers.has_overflowed:
            return
        others_learn = any(parameter.was_nonzero for parameter, _ in step.pairs)
        for parameter, tensor in step.served:
            if parameter.was_nonzero or parameter.is_explained or parameter in self._judged:
                continue
            cause = self._causes.pop(parameter, None)
            if cause is None or cause.certainty is Certainty.PASSING:
                self._due.update([parameter] if parameter.updates + 1 in _LOOKS else [])
                continue
            self._judged.add(parameter)
            if not others_learn and step.models.around(tensor):
                self._suspect(parameter, tensor, cause, step, others_learn=False)
            elif cause.certainty is not Certainty.MEANT:
                self._suspect(parameter, tensor, cause, step, others_learn=True)

    def _suspect(self, parameter: ParameterNote, tensor: Tensor, cause: Cause, step: Step, others_learn: bool) -> None:
        made = story("silent-cut", f"the gradient of {{}} is always zero: {cause.reason}", step.optimizer.site)
        for site, text in cause.lines:
            made.add_site(site, text)
        made.blame = next((place_of(site[0]) for site, _ in cause.lines if site), made.blame)
        made.add_site(step.site, "the optimizer has nothing to apply here", Weight.DETAIL)
        made.advice = cause.advice
        is_sure = cause.certainty is Certainty.FAULT and step.models.is_programs_own(tensor)
        when = When.AUDITED
        if not is_sure and others_learn:
            hint(made)
        elif not is_sure:  # Beside other optimizers, its loss may have a weight of 0 for now.
            when = When.FINISHED if len(self.session.optimizers) > 1 else When.STOPPED
        suspicion = self.findings.suspect(("zero", made.blame, made.severity), made, when)
        suspicion.add(parameter, step.models.lineage(tensor))
        suspicion.concerns = lambda one: not one.was_nonzero and (one.norm or 0) == 0

    def clipping(self, call: Call) -> None:
        bound = call.argument(1, "max_norm", call.kwargs.get("clip_value"))
        is_by_hand = not self.session.optimizers
        filled = [one for one, _ in self.roster.alive() if one.is_fresh and (one.optimizer is not None or is_by_hand)]
        if isinstance(bound, (int, float)) and bound <= 0 and filled:
            site = capture(call.caller)
            for parameter in filled:
                parameter.is_explained = True
            self.findings.suspect(("clip bound", site[:1]), partial(_clipped_away, bound, site), When.SOON)


def _weightiest(causes: list[Cause]) -> Cause:
    """One way that will open is enough for a parameter to learn."""
    order = [Certainty.PASSING, Certainty.DOUBTFUL, Certainty.FAULT, Certainty.MEANT]
    return min(causes, key=lambda cause: order.index(cause.certainty), default=_UNKNOWN)


def _clipped_away(bound: float, site: Site) -> Story:
    effect = "turns every gradient into zeros" if bound == 0 else "reverses the gradients"
    made = story("step-order", f"clipping to a bound of {bound:g} {effect}, so the loss trains nothing", site)
    settings = (node for node in source.nodes_at(place_of(site[0])) if isinstance(node, (ast.Name, ast.Attribute)))
    names = {node.id if isinstance(node, ast.Name) else node.attr for node in settings}
    for place in branches.settings_to(bound, names, source.program_files(site))[:2]:
        made.add(place, f"it is set to {bound:g} here")
    made.add_site(site, "the gradients are clipped here")
    made.advice = "To turn clipping off, skip the call or pass `float('inf')`."
    return made
