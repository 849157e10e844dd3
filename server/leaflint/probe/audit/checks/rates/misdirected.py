"""A learning rate that is written where the optimizer does not look, or that levels the rates of its groups."""

from __future__ import annotations

import ast
import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.optim import lr_scheduler

from ....explain import source
from ....explain.story import Story, Weight
from ....record.wrapping import Call
from ....sites import Place, Site, capture
from ...findings import When, story
from ...parameters import OptimizerNote
from ..base import Check, Step
from .by_hand import writes_of_rates
from .curves import rates_of

if TYPE_CHECKING:
    from ...session import Session

CODE = "learning-rate"
_OTHER_SPELLINGS = ("learning_rate", "learningrate", "LR")
_IN_GROUPS = 'Set `group["lr"]` for each group in `optimizer.param_groups`.'
_COPIED_GROUPS = r"state_dict\(\)\[.param_groups"
_RATES_KEPT = 2


class MisdirectedRates(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._seen: weakref.WeakKeyDictionary[OptimizerNote, list[list[float]]] = weakref.WeakKeyDictionary()
        """The first different rates with which each optimizer has stepped."""
        self._epochs: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()
        """What each scheduler's `step` was last given."""

    def before_step(self, step: Step) -> None:
        rates, seen = rates_of(step.torch_optimizer), self._seen.setdefault(step.optimizer, [])
        if not rates or not step.is_by_torch:
            return
        if len(set(rates)) > 1:
            self.findings.acquit(("levelled", step.optimizer))
        if rates not in seen and len(seen) < _RATES_KEPT:
            seen.append(rates)
            # A warm-up may begin at one rate for all groups, but not go on so.
            if len(seen) == _RATES_KEPT and len(set(step.optimizer.first_rates) - {0}) > 1:
                build = partial(_levelled, step.optimizer, self.session.schedulers.made_at(step.optimizer), step.site)
                self.findings.suspect(("levelled", step.optimizer), build, When.STOPPED)
        if len(seen) == 1 and (made := _stray(step, rates, is_second=step.optimizer.steps == 1)) is not None:
            suspicion = self.findings.suspect(("stray rate", step.optimizer), made, When.STOPPED)
            suspicion.holds = lambda: len(seen) == 1

    def unaudited_step(self, torch_optimizer: Any, optimizer: OptimizerNote) -> None:
        seen = self._seen.get(optimizer)
        if seen is not None and len(seen) == 1 and (rates := rates_of(torch_optimizer)) not in seen:
            seen.append(rates)

    def scheduler_stepped(self, call: Call, optimizer: OptimizerNote) -> None:
        scheduler, epoch = call.args[0], call.argument(1, "epoch")
        if epoch is None or isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
            return
        # An epoch may have a fraction, but does not fall by a fraction.
        last = self._epochs.get(scheduler, 0)
        is_score = epoch.is_floating_point() if isinstance(epoch, Tensor) else 0 < last - epoch < 1 and epoch % 1 > 0
        self._epochs[scheduler] = 0 if isinstance(epoch, Tensor) else epoch
        if is_score:
            site = capture(call.caller)
            build = partial(_given_a_score, type(scheduler).__name__, self.session.schedulers.made_at(optimizer), site)
            self.findings.suspect(("score", site), build, When.SOON)


def _stray(step: Step, rates: list[float], *, is_second: bool) -> partial[Story] | None:
    attribute = vars(step.torch_optimizer).get("lr")
    if isinstance(attribute, float) and attribute not in rates:
        return partial(_on_the_optimizer, step.site)
    for key in _OTHER_SPELLINGS:
        rate = step.torch_optimizer.param_groups[-1].get(key)
        if isinstance(rate, float) and rate not in rates:
            return partial(_under_another_key, key, step.site)
    places = _writes_to_a_copy(step.site) if is_second else []
    return partial(_in_a_copy, places[0], step.site) if places else None


def _writes_to_a_copy(site: Site) -> list[Place]:
    """The groups of a `state_dict()` are copies. One that is used where it is taken can never be loaded back."""
    found = []
    for place, _ in writes_of_rates(site) if source.files_with(_COPIED_GROUPS, site) else ():
        nodes = [*source.targets(source.statement_at(place))]
        nodes += [loop.iter for loop in source.loops_around(place)[:1] if isinstance(loop, ast.For)]
        if any(source.called(node) == "state_dict" for one in nodes for node in ast.walk(one)):
            found.append(place)
    return found


def _unread(headline: str, places: list[Place], step: Site) -> Story:
    made = story(CODE, headline, step)
    for place in places[:2]:
        made.add(place, "it is set here")
    made.blame = next(iter(places), made.blame)
    made.add_site(step, "the optimizer steps here at its old rate")
    made.advice = _IN_GROUPS
    return made


def _on_the_optimizer(step: Site) -> Story:
    places = [place for path in source.program_files(step) for place in source.attribute_bindings("lr", path)]
    others = [one for one in places if "self.lr" not in map(ast.unparse, source.targets(source.statement_at(one)))]
    return _unread("`lr` is set as an attribute of the optimizer, which does not read it", others, step)


def _under_another_key(key: str, step: Site) -> Story:
    places = [
        Place(path, node.lineno)
        for path in source.files_with(key, step)
        for node in ast.walk(source.module_of(path))
        if isinstance(node, ast.Constant) and node.value == key
    ]
    return _unread(f"a group's rate is set as `{key}`, which the optimizer does not read", places, step)


def _in_a_copy(place: Place, step: Site) -> Story:
    return _unread("the rate is set in a copy of the optimizer's groups", [place], step)


def _levelled(optimizer: OptimizerNote, scheduled_at: Site, step: Site) -> Story:
    made = story(CODE, "the groups are given different learning rates, but all train at the same one", scheduled_at)
    made.add_site(optimizer.site, "they get their own rates here", Weight.DETAIL)
    made.add_site(scheduled_at, "a scheduler sets them from here on")
    for place, _ in writes_of_rates(step)[:2]:
        made.add(place, "this gives each the same rate")
    made.blame = made.blamed()
    made.add_site(step, "the optimizer steps here", Weight.DETAIL)
    made.advice = "Keep the first rate of each group, and scale that."
    return made


def _given_a_score(kind: str, made_at: Site, site: Site) -> Story:
    made = story("scheduler-order", f"`{kind}.step` takes the score that it is given for the epoch", site)
    made.add_site(made_at, "the scheduler is made here", Weight.DETAIL)
    made.add_site(site, "so this sets the rate of that epoch")
    made.advice = "Call `step()` with no argument. Only `ReduceLROnPlateau` goes by a score."
    return made
