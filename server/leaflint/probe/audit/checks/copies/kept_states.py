"""A `state_dict()` that is kept for later, though its tensors are the model's own and go on changing."""

from __future__ import annotations

import weakref
from collections import Counter, OrderedDict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from ....explain.story import Story, Weight
from ....record.journal import journal
from ....record.wrapping import Call
from ....sites import Site, capture
from ... import values
from ...findings import When, story
from ...parameters import OptimizerNote
from ..base import Check, Step

if TYPE_CHECKING:
    from ...session import Session

_LOOKS = 16
"""How often the states that one line loads or saves are looked into."""
_DEEPEST = 3


class Moment(NamedTuple):
    site: Site
    serial: int


class KeptStates(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._last_taken: Moment | None = None
        self._kept: dict[Site, list[tuple[weakref.ref[Any], int]]] = {}
        """The last two states that each line took, each with the steps before it."""
        self._first_step: int | None = None
        self._stepped_at: Site = ()
        self._steps: weakref.WeakKeyDictionary[OptimizerNote, int] = weakref.WeakKeyDictionary()
        """The journal's serial at each optimizer's last step."""
        self._loads: weakref.WeakKeyDictionary[Any, Moment] = weakref.WeakKeyDictionary()
        """When other weights were last put into each module."""
        self._looks: Counter[Site] = Counter()

    def after_step(self, step: Step) -> None:
        self._first_step = journal.serial if self._first_step is None else self._first_step
        self._stepped_at, self._steps[step.optimizer] = step.site, journal.serial

    def unaudited_step(self, torch_optimizer: Any, optimizer: OptimizerNote) -> None:
        self._steps[optimizer] = journal.serial

    def state_taken(self, call: Call) -> None:
        site, steps = capture(call.caller), self.session.steps
        self._last_taken = Moment(site, journal.begin("state_dict", site).serial)
        earlier = [(state, before) for state, before in self._kept.get(site, ()) if state() is not None]
        # The one before is still alive while its variable is assigned again. Any older one is being collected.
        is_collected = len(earlier) == 2 and earlier[0][1] < earlier[1][1] < steps and self._may_look(site)
        if is_collected and self._is_live(earlier[0][0]() or {}, self._trained_memory()):
            made = self._story("all the states that are collected here are the same: the latest weights", site)
            self.findings.suspect(("live", site), made, When.SOON)
        if isinstance(call.result, OrderedDict):
            self._kept[site] = [*earlier[-1:], (weakref.ref(call.result), steps)]

    def before_load(self, call: Call) -> None:
        module, state, site = call.args[0], call.argument(1, "state_dict"), capture(call.caller)
        if not isinstance(state, dict) or not self._may_look(site):
            return
        is_own = self._is_live(state, {_memory(one) for one in module.parameters()})
        taken = self._taken(state) if is_own or self._is_live(state, self._trained_memory()) else None
        overwritten = self._loads.get(module) if is_own else None
        if not is_own:
            self._loads[module] = Moment(site, journal.begin("load_state_dict", site).serial)
        if taken is None:
            return
        if self._has_trained_since(taken, state) and (is_own or self._is_from_training(taken)):
            made = self._story("the state that is loaded has gone on changing with the model", taken.site)
        elif overwritten is not None and overwritten.serial > taken.serial:
            made = self._story("the state that is loaded was overwritten with the model", taken.site, overwritten)
        else:
            return
        made.add_site(site, "so this changes nothing" if is_own else "so this loads the latest weights")
        self.findings.suspect(("live", taken.site), made, When.SOON)

    def before_save(self, call: Call) -> None:
        site = capture(call.caller)
        memory = self._trained_memory() if self._may_look(site) else set()
        for state in _tables(call.argument(0, "obj"), _DEEPEST) if memory else ():
            taken = self._taken(state) if self._is_live(state, memory) else None
            if taken is not None and self._is_from_training(taken) and self._has_trained_since(taken, state):
                made = self._story("the state that is saved has gone on changing with the model", taken.site)
                made.add_site(site, "so this saves the latest weights")
                self.findings.suspect(("live", taken.site), made, When.SOON)

    def _may_look(self, site: Site) -> bool:
        self._looks[site] += 1
        return self._looks[site] <= _LOOKS

    def _trained_memory(self, since: int = -1) -> set[int | None]:
        """Of the parameters whose optimizer has stepped, since a serial of the journal."""
        stepped = {optimizer for optimizer, serial in self._steps.items() if serial >= since}
        return {_memory(tensor) for one, tensor in self.roster.alive() if one.updates and one.optimizer in stepped}

    def _is_live(self, state: dict[Any, Any], memory: set[int | None]) -> bool:
        return any(address is not None and address in memory for address in map(_memory, _weights(state)))

    def _taken(self, state: dict[Any, Any]) -> Moment | None:
        """Past the audited steps nothing is recorded, but no state is newer than the last that was taken."""
        traces = [journal.trace(one) for one in _weights(state)]
        made = [trace.made for trace in traces if trace is not None and trace.made.name in ("detach", ".data")]
        if made and len(made) == len(traces):
            last = max(made, key=lambda one: one.serial)
            return Moment(last.site, last.serial)
        is_whole = isinstance(state, OrderedDict) and not any(one and one.made.name for one in traces)
        return self._last_taken if is_whole else None

    def _has_trained_since(self, taken: Moment, state: dict[Any, Any]) -> bool:
        return self._is_live(state, self._trained_memory(taken.serial))

    def _is_from_training(self, taken: Moment) -> bool:
        """One that is taken once, before training, may be meant as a view of the weights."""
        return self._first_step is not None and taken.serial > self._first_step

    def _story(self, headline: str, taken: Site, change: Moment | None = None) -> Story:
        made = story("stale-copy", headline, taken)
        made.add_site(taken, "this keeps the model's own tensors, not their values")
        made.add_site(change.site if change else self._stepped_at, "they change here", Weight.DETAIL)
        made.advice = "Keep `copy.deepcopy(model.state_dict())`. `detach()`, and `cpu()` on a CPU, make no copy."
        return made


def _weights(state: dict[Any, Any]) -> list[Tensor]:
    return [one for one in dict.values(state) if isinstance(one, Tensor) and not isinstance(one, nn.Parameter)]


def _memory(tensor: Tensor) -> int | None:
    dense = values.readable(tensor)
    return None if dense is None or not dense.numel() else dense.data_ptr()


def _tables(value: object, depth: int) -> Iterator[dict[Any, Any]]:
    if isinstance(value, dict):
        yield value
    if depth and isinstance(value, (dict, list, tuple)):
        for item in list(dict.values(value) if isinstance(value, dict) else value)[:64]:
            yield from _tables(item, depth - 1)
