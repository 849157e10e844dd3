"""Gives the calls of one path to the machine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from leaflint.interpreter.state.frames import Site
from leaflint.probe.order.machine import StepOrder
from leaflint.probe.order.mistakes import Act, Slip
from leaflint.rules.order.flow.calls import Call, Kind
from leaflint.rules.order.flow.names import Key
from leaflint.rules.order.flow.paths import Path
from leaflint.rules.order.flow.roles import Doubt, Roles


def slips_on(path: Path, roles: Roles, hidden_scalers: set[Key]) -> list[Slip]:
    """The place of each act is its `Call`. The machine's parts are the steppers, each with all that it holds."""
    player = _Player(roles)
    player.doubt(Doubt(uses=True, scalers=tuple(hidden_scalers)))
    for event in path.events:
        if isinstance(event, str):
            player.rebind(event)
        else:
            player.play(*event)
    return [slip for slip in player.machine.slips if slip.holds()]


class _Player:
    def __init__(self, roles: Roles) -> None:
        self.machine, self._roles = StepOrder(), roles
        self._everything = frozenset(roles.steppers)
        self._unsure = set(self._everything.difference(*roles.served.values()))
        """Unseen code may have given them gradients."""
        self._beside: set[Key] = set()
        """So may a backward that is for another optimizer."""
        self._anything = Doubt(uses=True, clears=True, fills=True, scalers=tuple(roles.scalers))
        self._generations: Counter[Key] = Counter()

    def rebind(self, variable: Key) -> None:
        for key in self._everything:
            if variable in key:
                self._generations[key] += 1
                self.machine.forget({key})
        for scaler in self._roles.scalers:
            if variable in scaler:
                self._generations[scaler] += 1

    def _identity(self, key: Key) -> Hashable:
        return key, self._generations[key]

    def play(self, call: Call, site: Site) -> None:
        machine, roles, act = self.machine, self._roles, Act(call, site)
        if call.kind is Kind.BACKWARD:
            if call.scaler:
                machine.scaling.scale(self._identity(call.scaler))
            machine.backward(act, roles.served[call], call.amount)
            self._beside |= self._everything - roles.served[call]
        elif call.kind is Kind.CLEAR:
            self._clear(act, call)
        elif call.kind is Kind.CLIP:
            machine.clip(act, roles.clipped[call], call.amount, self._unsure.isdisjoint(roles.clipped[call]))
        elif call.kind is Kind.UNSCALE:
            machine.scaling.unscale(act, self._identity(call.scaler), self._identity(call.subject), {call.subject})
        elif call.kind is Kind.STEP:
            self._step(act, call)
        elif call.kind is Kind.UPDATE:
            machine.scaling.update(act, self._identity(call.subject))
        elif call.kind is Kind.OTHER:
            self.doubt(roles.doubts[call])
        elif call.kind is Kind.READ:
            self.doubt(Doubt(uses=True))
        elif getattr(call.node, "attr", "") == "grad":  # It may divide by the scale, but calls no scaler.
            self.doubt(Doubt(uses=True, clears=True, fills=True))
            machine.scaling.allow_for_the_scale()
        else:
            self.doubt(self._anything)

    def _clear(self, act: Act, call: Call) -> None:
        if call.subject not in self._everything and not self._roles.is_own_model(call):
            self.machine.forget(self._everything)
            return
        parts = {call.subject} & self._everything or set(self._everything)
        self.machine.clear(act, parts)
        self._unsure -= parts
        self._beside -= parts

    def _step(self, act: Act, call: Call) -> None:
        key, roles = call.subject, self._roles
        if key in roles.engines:
            self.doubt(self._anything)
        elif optimizer := roles.schedulers.get(key):
            self.machine.schedule(act, self._identity(optimizer), {optimizer})
        elif key in self._everything:
            if call.scaler:
                self.machine.scaling.unscale(act, self._identity(call.scaler), self._identity(key), {key}, steps=True)
            self.machine.step(act, self._identity(key), {key}, is_sure=key not in self._unsure | self._beside)
            self._unsure.discard(key)

    def doubt(self, doubt: Doubt) -> None:
        if doubt.uses:
            self.machine.read(self._everything)
        if doubt.clears:
            self.machine.forget_applied(self._everything)
        if doubt.fills:
            self._unsure |= self._everything
        for scaler in doubt.scalers:
            (self.machine.scaling.hide if doubt.uses else self.machine.scaling.may_update)(self._identity(scaler))
