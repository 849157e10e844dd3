"""An evaluation that records graphs, and one that runs in training mode."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from ...explain import flow
from ...explain.names import operation_name
from ...explain.story import Story, Weight
from ...record.journal import Operation, Switch, journal
from ...record.nodes import Walk
from ...record.recorder import BY_MODE, ESCAPES
from ...sites import Site
from ..findings import When, story
from ..models import Models, note_of, resting_modules
from ..parameters import ParameterNote, Pass
from .base import Check, Step

if TYPE_CHECKING:
    from ..session import Session

_SCORES = {"eq", "__eq__", "ne", "__ne__", "kl_div", "cross_entropy"}
_SCORES |= {"binary_cross_entropy", "binary_cross_entropy_with_logits"}
_MOST_RECORDED = 4096


class Recorded(NamedTuple):
    """An operation that added a parameter to a graph, while its module was in evaluation mode."""

    operation: Operation
    parameter: ParameterNote
    switch: Switch
    name: str


class EvaluationGraphs(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._recorded: list[Recorded] = []
        """Those that no backward has come for yet."""

    def operations(self, recent: list[Operation]) -> None:
        for module, switch in resting_modules():
            traces = {journal.trace(one) for one in module.parameters() if one.requires_grad}
            tracked = (one for one in recent if one.tracked and one.serial > switch.operation.serial) if traces else ()
            uses = [(one, self.roster.known(use.trace)) for one in tracked for use in one.inputs if use.trace in traces]
            name = Models().part(module).name if uses else ""
            self._recorded += [Recorded(one, known, switch, name) for one, known in uses if known and known.optimizer]
        del self._recorded[_MOST_RECORDED:]

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        # What goes into a loss, even through a `detach`, is part of the training.
        behind = set(flow.upstream(begun.roots)) if self._recorded else set()
        used = {one.switch for one in self._recorded if one.operation in behind or not graph.whole}
        self._recorded = [one for one in self._recorded if one.switch not in used]

    def before_step(self, step: Step) -> None:
        self.conclude(When.SOON)

    def conclude(self, reached: When) -> None:
        recorded, self._recorded = self._recorded, []
        for switch in dict.fromkeys(one.switch for one in recorded):
            own = [one for one in recorded if one.switch is switch]
            site = _outside_forward(own[0].operation.site)
            key = ("records", switch.operation.site[:1], site[:1])
            # A single prediction at the end of a program costs nothing.
            for _ in range(min(2, Counter(one.parameter for one in own)[own[0].parameter])):
                suspicion = self.findings.suspect(key, partial(_records_graphs, own[0], site), When.SOON, times=2)
                suspicion.holds = partial(_is_trained, own[0].parameter)


def _is_trained(parameter: ParameterNote) -> bool:
    return parameter.updates > 0


def _outside_forward(site: Site) -> Site:
    start = next((index for index, (code, _) in enumerate(site) if code.co_name != "forward"), 0)
    return site[start:]


def _records_graphs(first: Recorded, site: Site) -> Story:
    made = story("eval-graph", f"the evaluation of `{first.name}` records graphs that no backward uses", site)
    made.add_site(
        first.switch.operation.site, "it is put into evaluation mode here, which leaves grad on", Weight.DETAIL
    )
    made.add_site(site, "this keeps the activations for a backward")
    made.advice = "Run the evaluation under `torch.no_grad()`."
    return made


class NoisyEvaluation(Check):
    """A score is taken, with grad off, of what dropout or batch norm gave as in training."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._last_step = 0

    def after_step(self, step: Step) -> None:
        self._last_step = journal.serial

    def operations(self, recent: list[Operation]) -> None:
        if not self.session.steps or not any(map(_is_noise, recent)):
            return
        noisy: dict[Operation, Operation] = {}
        scored: dict[Operation, Operation] = {}
        parameter: ParameterNote | None = None
        found = None
        for operation in recent:
            sources = [use.source for use in operation.inputs[: 1 if operation.name == "batch_norm" else None]]
            noise = next((noisy[one] for one in sources if one in noisy), operation if _is_noise(operation) else None)
            if operation.tracked and noise is not None:
                return  # These are targets or pseudo-labels.
            if operation.grad_off is not None and found is None:
                known = (self.roster.known(use.trace) for use in operation.inputs if use.requires_grad)
                parameter = next((one for one in known if one and one.updates), parameter)
            if noise is None:
                continue
            noisy[operation] = noise
            is_score = operation.name in _SCORES or operation.name.endswith("_loss")
            score = next((scored[one] for one in sources if one in scored), operation if is_score else None)
            if score is not None:
                scored[operation] = score
                if found is None and parameter is not None and (operation.name in ESCAPES or score is not operation):
                    found = (noise, score, parameter)
        made = None if found is None else self._story(*found)
        if made is not None:
            self.findings.suspect(("noisy", made.blame), made, When.SOON)

    def _story(self, noise: Operation, score: Operation, parameter: ParameterNote) -> Story | None:
        models = Models()
        around = models.around(parameter.trace.alive())
        if not around:
            return None
        root, switch, name = around[-1], models.last_switch(around[0]), operation_name(noise)
        # Monte Carlo dropout turns the layers, or all of the model, back on for the purpose.
        switches = (note.switch for note in map(note_of, root.modules()) if note and note.switch)
        if any(one.training and self._last_step < one.operation.serial < noise.serial for one in switches):
            return None
        if around[0].training:
            headline = f"`{models.part(root).name}` is evaluated in training mode, so its scores are off"
            made = story("wrong-mode", headline, noise.grad_off or score.site)
            made.add_site(noise.grad_off, "the evaluation starts here, and no `eval()` comes before it")
            made.advice = "Call `eval()` on it before the evaluation, and `train()` after."
        elif switch is not None and not any(module.training for module in root.modules()):
            made = story("wrong-mode", f"{name} ignores evaluation mode", noise.site)
            made.add_site(switch.operation.site, "the model is put into evaluation mode here", Weight.DETAIL)
            made.advice = "Pass it `training=self.training`."
        else:
            return None
        made.add_site(noise.site[:1], f"{name} runs here as in training")
        made.add_site(score.site, "the result is scored here", Weight.DETAIL)
        return made


def _is_noise(operation: Operation) -> bool:
    return (
        operation.detail is True
        and operation.name in BY_MODE
        and not operation.tracked
        and operation.grad_off is not None
    )
