"""An optimizer that is made anew for every step, so that it never builds up its moments."""

from __future__ import annotations

import weakref
from functools import partial
from typing import TYPE_CHECKING

from ....explain.story import Story, Weight
from ....sites import Site
from ...findings import When, story
from ...parameters import OptimizerNote, ParameterNote
from ..base import Check, Step

if TYPE_CHECKING:
    from ...session import Session


class FreshOptimizers(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._last: weakref.WeakKeyDictionary[ParameterNote, OptimizerNote] = weakref.WeakKeyDictionary()

    def after_step(self, step: Step) -> None:
        if step.optimizer.steps > 1 or not step.served or not any(step.torch_optimizer.state.values()):
            return
        parameter = step.served[0][0]
        earlier, self._last[parameter] = self._last.get(parameter), step.optimizer
        if earlier is None or earlier.site != step.optimizer.site or earlier.steps > 1:
            return
        filled = parameter.trace.filled
        if filled is None or filled.serial < earlier.serial:  # Other weights, as of the next client, begin afresh.
            build = partial(_story, step.optimizer.site, step.site)
            self.findings.suspect(("made anew", step.optimizer.site), build, When.SOON, times=2, in_a_row=True)


def _story(made_at: Site, step: Site) -> Story:
    made = story("lost-state", "the optimizer is made anew for every step, so its moments always begin at 0", made_at)
    made.add_site(made_at, "it is made here")
    made.add_site(step, "it takes its only step here", Weight.DETAIL)
    made.advice = 'Make it once. To change its rate, set `group["lr"]` for each of its `param_groups`.'
    return made
