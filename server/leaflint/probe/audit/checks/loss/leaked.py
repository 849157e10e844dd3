"""A loss that goes through another optimizer's module on its way, and whose gradient that optimizer then applies.

The order check finds the gradient that an earlier step has left. Here both backward calls come before both steps.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ....explain import flow
from ....explain.story import Story
from ....record.journal import Operation
from ....sites import Site
from ...findings import When, story
from ...parameters import OptimizerNote, Pass
from ..base import Check, Step
from .sums import KEEPING, REDUCING, terms_of

if TYPE_CHECKING:
    from ...session import Session


class LeakedLosses(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._steps: dict[OptimizerNote, tuple[Site, list[Pass]]] = {}

    def before_step(self, step: Step) -> None:
        self._steps[step.optimizer] = (step.site, step.passes)

    def gap(self) -> None:
        self._steps = {}

    def next_round(self) -> None:
        steps, self._steps = self._steps, {}
        for judge, (site, passes) in steps.items() if len(steps) > 1 else ():
            own = [done for done in passes if done.applied_by == {judge}]
            for other in passes if own else ():
                makers = other.applied_by - {judge}
                is_theirs = makers and all(steps.get(maker, ((), []))[1] == [other] for maker in makers)
                if is_theirs and self._only_passes_through(other, own, judge, makers):
                    build = partial(_story, other, own[-1], site)
                    self.findings.suspect(("mixed", other.site, own[-1].site), build, When.SOON, times=2, in_a_row=True)

    def _only_passes_through(
        self, other: Pass, own: list[Pass], judge: OptimizerNote, makers: set[OptimizerNote]
    ) -> bool:
        """As opposed to a loss that is meant to train both, such as an autoencoder's."""
        if not {one for one in other.filled if one.optimizer is judge} <= {one for done in own for one in done.filled}:
            return False
        # A discriminator's own loss has the generator behind a cut.
        for operation in flow.upstream(root for done in own for root in done.roots):
            known = (self.roster.known(use.trace) for use in operation.inputs if use.requires_grad)
            if any(parameter is not None and parameter.optimizer in makers for parameter in known):
                return True
        # An actor's loss is the critic's output itself, which has no target.
        return any(_is_an_output(term.source) for term in terms_of(other.roots))


def _is_an_output(operation: Operation) -> bool:
    while operation.name in KEEPING | REDUCING | {"neg", "min", "minimum"} and operation.inputs:
        operation = operation.inputs[0].source
    return operation.name == "linear"


def _story(other: Pass, own: Pass, step: Site) -> Story:
    made = story("missing-zero-grad", "a step also applies the gradient of another optimizer's loss", other.site)
    made.add_site(other.site, "this backward is for another optimizer, but reaches these parameters too")
    made.add_site(own.site, "this backward is their own")
    made.add_site(step, "this step applies both")
    made.advice = "Finish one optimizer's step before the other clears its gradients, or give backward `inputs`."
    return made
