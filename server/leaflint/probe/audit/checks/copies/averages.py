"""An average of the weights that does not follow its model, or that begins from the wrong weights."""

from __future__ import annotations

import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from ....explain import source
from ....explain.story import Story
from ....record.journal import Operation
from ....record.recorder import SUMS
from ....record.wrapping import Call
from ....sites import OWNERS, Owner, Place, Site, Spot, capture, place_of
from ... import values
from ...findings import When
from ...parameters import OptimizerNote
from ..base import Check, Step
from . import average_stories as stories
from . import blends
from .aliases import SCALED, SHARING, origin
from .search import Copy, Followed, copies_of, witness_among

if TYPE_CHECKING:
    from ...session import Session

_BLENDING = SUMS | {"lerp", "lerp_", "_foreach_add_", "_foreach_lerp_"}
_MOVING = SCALED | {"copy_"}
_FEWEST_STEPS = 3
_LOOK_EVERY = 64
"""Steps, once the audited ones are over."""
_MOST_SEARCHES = 8


class Averages(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._followed: list[Followed] = []
        self._holders: list[tuple[weakref.ref[Any], Site]] = []
        self._before_loads: list[tuple[Copy, Site]] = []
        self._restored: weakref.WeakKeyDictionary[OptimizerNote, Site] = weakref.WeakKeyDictionary()
        self._blending_spots: set[Spot] = set()
        self._searches = 0
        self._steps_since_search = 0

    def state_taken(self, call: Call) -> None:
        code = call.caller.f_code
        if code.co_name == "__init__" and OWNERS[code.co_filename] is Owner.PROGRAM:
            holder = call.caller.f_locals.get(code.co_varnames[0])
            if hasattr(type(holder), "__weakref__") and hasattr(holder, "__dict__"):
                self._holders = [*self._holders[-_MOST_SEARCHES:], (weakref.ref(holder), capture(call.caller))]

    def _search(self, tensors: list[torch.Tensor]) -> list[Copy]:
        self._searches += 1
        witness = witness_among(tensors) if self._searches <= 2 * _MOST_SEARCHES else None
        holders = [(holder(), site) for holder, site in self._holders if holder() is not None]
        return [] if witness is None else copies_of(witness, self.roster, holders)

    def before_load(self, call: Call) -> None:
        if not self.session.is_watching or self._searches >= _MOST_SEARCHES:
            return
        trainable = [one for one in call.args[0].parameters() if one.requires_grad and one.is_leaf]
        if not any(self.roster.of(one).updates for one in trainable):
            self._before_loads += [(copy, capture(call.caller)) for copy in self._search(trainable) if copy.is_equal]

    def optimizer_loaded(self, call: Call, optimizer: OptimizerNote) -> None:
        if call.args[0].state:
            self._restored[optimizer] = capture(call.caller)

    def before_step(self, step: Step) -> None:
        self._steps_since_search += 1
        if not step.optimizer.steps:
            self._steps_since_search = 0
            self._follow(step)
        self._look()

    def _follow(self, step: Step) -> None:
        trained = [tensor for parameter, tensor in step.served if parameter.norm]
        left = {copy.site: (copy, site) for copy, site in self._before_loads if self._is_left_behind(copy, step)}
        for copy in self._search(trained):
            followed = Followed(copy, step)
            if copy.site in left and not copy.is_equal:
                followed.start = (left[copy.site][1], _distance(copy))
            elif copy.is_equal:
                followed.restart = self._restored.get(step.optimizer, ())
            self._followed.append(followed)

    def _is_left_behind(self, copy: Copy, step: Step) -> bool:
        copy.look()
        return not copy.has_changed and any(parameter.trace is copy.original for parameter, _ in step.pairs)

    def unaudited_step(self, torch_optimizer: Any, optimizer: OptimizerNote) -> None:
        if self._followed and optimizer.steps % _LOOK_EVERY == 0:
            self._look()

    def _look(self) -> None:
        for followed in self._followed:
            if not followed.copy.has_changed:
                followed.copy.look()
                if followed.copy.has_changed:
                    self._judge_first_change(followed)
            if followed.statistics and not followed.have_statistics_moved:
                own = followed.copy.statistics[0].alive()  # type: ignore[index]
                followed.have_statistics_moved = own is not None and values.checksum(own) != followed.statistics[0]

    def _judge_first_change(self, followed: Followed) -> None:
        copy = followed.copy
        if not any(blends.is_blend(place_of(spot)) for spot in followed.blended_at[:1]) and not copy.is_torchs_average:
            return
        if followed.start is not None and not _distance(copy) < followed.start[1] / 2:
            self.findings.suspect(("before load", copy.site), stories.left_behind(copy, followed.start[0]), When.SOON)
        elif followed.restart:
            suspicion = self.findings.suspect(
                ("restarted", copy.site), stories.restarted(copy, followed.restart), When.STOPPED
            )
            suspicion.holds = lambda: not self._gives_targets(followed)

    def operations(self, recent: list[Operation]) -> None:
        if self._steps_since_search <= _FEWEST_STEPS and self.session.steps:
            for site, shared in {one.site: one for one in recent if self._blends_with_itself(one)}.items():
                if site and blends.is_blend(place_of(site[0])):
                    self.findings.suspect(
                        ("same weights", site[:1]), partial(stories.same_weights, shared), When.SOON, times=2
                    )
        if any(not followed.copy.has_changed for followed in self._followed):
            self._blending_spots.update(one.site[0] for one in recent if one.name in _BLENDING and one.site)
        for followed in self._followed:
            if not followed.copy.has_changed or followed.restart:
                self._note_uses(followed, recent)
            if followed.statistics and not followed.have_statistics_moved:
                self._judge_statistics(followed, recent)

    def _blends_with_itself(self, operation: Operation) -> bool:
        if operation.name not in _BLENDING or operation.tracked or len(operation.inputs) < 2:
            return False
        one, other = (origin(use, SCALED).trace for use in operation.inputs[:2])
        parameter = self.roster.known(one) if one is other else None
        return parameter is not None and parameter.updates > 0

    def _note_uses(self, followed: Followed, recent: list[Operation]) -> None:
        own = followed.copy.trace
        for operation in recent:
            # A difference with a graph is a penalty for moving away from the copy.
            if operation.name in _BLENDING and not (operation.tracked and "sub" in operation.name):
                if any(origin(use, SCALED).trace is own for use in operation.inputs):
                    followed.blends, followed.blended_at = followed.blends + 1, operation.site
            elif operation.name not in _MOVING and any(use.trace is own for use in operation.inputs[1:]):
                followed.used_in_steps.add(self.session.steps)

    def _judge_statistics(self, followed: Followed, recent: list[Operation]) -> None:
        assert followed.copy.statistics is not None
        own, theirs = followed.copy.statistics
        for operation in recent:
            if operation.name in SHARING or not any(origin(use).trace is own for use in operation.inputs[:2]):
                continue
            self._look()
            if operation.name != "batch_norm" or operation.detail or followed.have_statistics_moved:
                followed.have_statistics_moved = True
                return
            has_model_moved = theirs.alive() is None or values.checksum(theirs.alive()) != followed.statistics[1]
            if followed.copy.has_changed and has_model_moved and followed.optimizer.steps >= _FEWEST_STEPS:
                build = partial(stories.stale_statistics, followed, operation)
                self.findings.suspect(("statistics", followed.copy.site), build, When.SOON)

    def _gives_targets(self, followed: Followed) -> bool:
        """A target network or a teacher runs at each step, and may be brought up to date only rarely."""
        return 2 * len(followed.used_in_steps) >= min(followed.optimizer.steps, self.session.audited_steps)

    def conclude(self, reached: When) -> None:
        if reached < When.STOPPED:
            return
        self._look()
        working = {followed.copy.original for followed in self._followed if followed.copy.has_changed}
        for followed in self._followed:
            if followed.copy.original not in working and followed.optimizer.steps >= _FEWEST_STEPS:
                made = self._why_unchanged(followed, reached is When.FINISHED)
                if made is not None:
                    self.findings.suspect(("unchanged", followed.copy.original), made, When.STOPPED)

    def _why_unchanged(self, followed: Followed, has_finished: bool) -> Story | None:
        """A frozen copy is as a rule meant, so the program has to show that this one is to be an average."""
        copy = followed.copy
        if followed.blends >= _FEWEST_STEPS - 1 and blends.is_blend(place_of(followed.blended_at[0])):
            made = stories.unchanged(followed, "its update has no effect on it", place_of(followed.blended_at[0]))
            made.add_site(followed.blended_at, "this is to update it")
            made.advice = "Write the blend into the average in place, in float32, with a decay below 1."
            return made
        if copy.is_torchs_average:
            is_called = blends.is_mentioned("update_parameters", copy.site)
            return None if is_called else stories.unchanged(followed, "nothing calls `update_parameters`", None)
        updates = blends.blends_for(copy.site)
        if not updates or any(self._has_run(one.place) for one in updates):
            return None
        update = updates[0]
        if not any(blends.is_mentioned(one.function, copy.site) for one in updates):
            return stories.unchanged(followed, f"nothing calls `{update.function}`", update.place)
        if not has_finished or self._gives_targets(followed):
            return None
        if copy.wrapper is None or not source.tests_around(update.place):
            return stories.unchanged(followed, "its update never ran", update.place)
        made = stories.unchanged(
            followed, f"the model's names begin with `{copy.wrapper[0]}`, and its own do not", update.place
        )
        made.add_site(copy.wrapper[1], "the model is wrapped here")
        made.advice = "Update the average from the model inside the wrapper."
        return made

    def _has_run(self, place: Place) -> bool:
        """As it has if it serves other weights than those of the copy."""
        return any(source.same_statement(place, place_of(spot)) for spot in self._blending_spots)


def _distance(copy: Copy) -> float:
    one, other = (
        None if trace.alive() is None else values.floats(trace.alive()) for trace in (copy.trace, copy.original)
    )
    if one is None or other is None or one.shape != other.shape:
        return 0.0
    return values.read([torch.dist(one.float(), other.to(one.device).float())])[0]
