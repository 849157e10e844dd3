"""Training in evaluation mode."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor, nn

from ...explain import flow
from ...explain.story import Story
from ...record.journal import Operation, Switch, journal
from ...record.nodes import Walk
from ...sites import Owner
from ..findings import When, story
from ..models import Models, resting_modules
from ..parameters import Pass
from .base import Check, Step

if TYPE_CHECKING:
    from ..session import Session

_BATCH_NORM = nn.modules.batchnorm._BatchNorm


class Resting(NamedTuple):
    """A module that was in evaluation mode for a backward, with layers to which that matters."""

    switch: Switch
    name: str
    parameters: set[int]
    has_dropout: bool
    is_part: bool
    """Of a model that is in training mode."""
    was_evaluated: bool
    """Whether it ran, since the switch, for anything but this backward."""


class TrainingMode(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._middle_node = 0
        self._resting: dict[Pass, list[Resting]] = {}
        self._first_passes: dict[Switch, bool] = {}

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        numbers = list(graph.nodes)
        self._middle_node = numbers[len(numbers) // 2] if numbers else 2**62

    def after_pass(self, done: Pass, gradients: list[Tensor]) -> None:
        """The mode is read now, since the program may switch it before the step."""
        if not done.fills:
            return
        self._resting = {one: self._resting[one] for one in self.session.round if one in self._resting}
        first_passes, self._first_passes = self._first_passes, {}
        for module, switch in resting_modules():
            layers = [one for one in module.modules() if not one.training and _depends_on_mode(one)]
            # A switch can also come between the forward pass and its backward.
            if not layers or _depends_on_mode(module) or switch.next_node > self._middle_node:
                continue
            parameters = list(module.parameters())
            if not any(one.grad is not None for one in parameters if one.is_leaf):
                continue
            models = Models()
            was_evaluated = first_passes[switch] if switch in first_passes else _ran_before(done, switch, parameters)
            self._first_passes[switch] = was_evaluated
            resting = Resting(
                switch,
                models.part(module).name,
                set(map(id, parameters)),
                has_dropout=any(not isinstance(one, _BATCH_NORM) for one in layers),
                is_part=any(outer.training for outer in models.around(module)),
                was_evaluated=was_evaluated,
            )
            self._resting.setdefault(done, []).append(resting)

    def before_step(self, step: Step) -> None:
        if not step.passes:
            return
        own = max(step.passes, key=lambda one: one.serial)
        served = {id(tensor) for _, tensor in step.served}
        for resting in self._resting.get(own, ()):
            if served & resting.parameters and not _is_meant(resting, served, own):
                self.findings.suspect(("trains at rest", own.site), partial(_story, resting, own), When.SOON)


def _depends_on_mode(module: nn.Module) -> bool:
    if isinstance(module, _BATCH_NORM):
        return bool(module.track_running_stats)
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return module.p > 0
    return isinstance(module, (nn.RNNBase, nn.MultiheadAttention)) and module.dropout > 0


def _ran_before(done: Pass, switch: Switch, parameters: list[nn.Parameter]) -> bool:
    traces = set(map(journal.trace, parameters))
    behind = set(flow.upstream(done.roots))

    def runs_it(operation: Operation) -> bool:
        computes = len(operation.inputs) > 1 and bool(operation.outputs)
        return computes and any(use.trace in traces for use in operation.inputs)

    return any(
        one.serial > switch.operation.serial and one not in behind and runs_it(one) for one in journal.operations
    )


def _is_meant(resting: Resting, served: set[int], done: Pass) -> bool:
    """A library gives a pretrained model in evaluation mode. The program itself may want that mode for training."""
    if resting.switch.caller is not Owner.PROGRAM:
        return False
    if resting.is_part and not served <= resting.parameters:
        return True  # It keeps one part fixed, such as a backbone's statistics.
    is_nearby = any(spot[0] is code for spot in resting.switch.operation.site[:1] for code, _ in done.site)
    return not resting.was_evaluated and (is_nearby or not resting.has_dropout)


def _story(resting: Resting, done: Pass) -> Story:
    site = resting.switch.operation.site
    made = story(
        "wrong-mode", f"`{resting.name}` trains in evaluation mode, which turns off dropout and batch norm", site
    )
    where = "here" if resting.switch.caller is Owner.PROGRAM else "inside this call"
    made.add_site(site, f"it is put into evaluation mode {where}, and no `train()` follows")
    made.add_site(done.site, "it is trained here")
    made.advice = "Call `train()` on it before the training steps, and again after each evaluation."
    return made
