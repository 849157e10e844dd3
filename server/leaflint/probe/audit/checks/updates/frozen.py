"""A freeze that went too far: nothing is left to train, or a layer is held at its random start."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import torch.distributed as dist
from torch import Tensor, nn

from ....explain import flow
from ....explain.story import Story, Weight
from ....record import parallel
from ....record.journal import Trace, journal
from ....sites import Owner, Site
from ...findings import When, hint, story
from ...models import Models, is_random, note_of
from ...parameters import OptimizerNote, ParameterNote
from .. import adapters
from ..base import Check, Step
from ..ranks.channel import is_distributed

if TYPE_CHECKING:
    from ...session import Session

CODE = "bad-freeze"
_FIRST_STEPS = 3


def _frozen_at(tensor: Tensor) -> Site:
    trace = journal.trace(tensor)
    return trace.flagged.operation.site if trace is not None and trace.flagged else ()


class Frozen(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._seen: set[OptimizerNote] = set()

    def before_step(self, step: Step) -> None:
        if step.optimizer.steps < _FIRST_STEPS and not step.served:
            self._judge_nothing(step)
        if step.optimizer not in self._seen and step.served and self.session.is_whole:
            self._seen.add(step.optimizer)
            if used := self._frozen_in_use():
                self._judge_fresh(used, step)
                self._judge_statistics(used, step)

    def _frozen_in_use(self) -> list[Tensor]:
        """Those that went into this step's losses, the last to be used first."""
        behind = flow.upstream(root for done in self.session.round for root in done.roots)
        traces: dict[Trace, None] = {use.trace: None for one in behind for use in one.inputs if not use.requires_grad}
        tensors = (trace.alive() for trace in traces)
        return [tensor for tensor in tensors if isinstance(tensor, nn.Parameter) and not tensor.requires_grad]

    def _judge_nothing(self, step: Step) -> None:
        # The first stage of a pipeline may be frozen whole.
        is_a_stage = is_distributed() and dist.get_world_size() > 1 and not parallel.wrappers
        if is_a_stage or any(tensor.requires_grad for _, tensor in step.pairs):
            return
        for parameter, tensor in step.pairs[-_FIRST_STEPS:]:
            parameter.has_moved(tensor)  # An optimizer can do without gradients.
        if step.optimizer.steps:
            return
        # A library gives its optimizer only what is trainable, which may be nothing.
        frozen = [tensor for _, tensor in step.pairs] or self._frozen_in_use() or step.models.all_parameters()
        added = [one for one in step.models.all_parameters() if adapters.holder_of(one, step.models)]
        latest = max(added or frozen, key=_freeze_serial, default=None)
        suspicion = self.findings.suspect("nothing trains", _nothing_trains(latest, step), When.SOON)
        for tensor in () if added else frozen:
            if latest is not None and _frozen_at(tensor)[:1] == _frozen_at(latest)[:1]:
                suspicion.add(self.roster.of(tensor), step.models.lineage(tensor))
        suspicion.holds = self._nothing_has_learnt

    def _nothing_has_learnt(self) -> bool:
        pairs = self.roster.alive()
        # A parameter that gets gradients and is in no optimizer is another fault.
        learns = any(one.has_changed or (one.fills and isinstance(tensor, nn.Parameter)) for one, tensor in pairs)
        return not learns and not self.session.counts["parameters"]

    def _judge_fresh(self, used: list[Tensor], step: Step) -> None:
        weights = [tensor for tensor in used if tensor.dim() > 1 and _frozen_at(tensor) and step.models.around(tensor)]
        kin = {id(one): (_frozen_at(one)[:1], id(step.models.around(one)[-1])) for one in weights}
        sizes, learnt = Counter(kin.values()), Counter(kin[id(one)] for one in weights if step.models.has_learnt(one))
        put_in = Counter(kin[id(one)] for one in weights if _was_put_in(one, step.models))
        for tensor in filter(is_random, weights):
            own = kin[id(tensor)]
            is_newer = 2 * put_in[own] <= sizes[own] and _was_put_in(tensor, step.models)
            # Some methods keep half of an adapter random on purpose.
            if (2 * learnt[own] >= sizes[own] or is_newer) and not adapters.holder_of(tensor, step.models):
                site = _frozen_at(tensor)
                made = story(CODE, "{} is frozen at its random start, along with the model around it", site)
                made.add_site(step.models.made_at(tensor)[:2], "it is made here, and nothing is loaded into it")
                made.add_site(site, "it is frozen here, with the rest of the model")
                made.add_site(step.site, "the other parts are trained around it here", Weight.DETAIL)
                made.advice = "Load its weights, or let it train. With PEFT, set `task_type` or `modules_to_save`."
                suspicion = self.findings.suspect(("fresh", site[:1]), made, When.AUDITED)
                for one in step.models.around(tensor)[0].parameters(recurse=False):
                    suspicion.add(self.roster.of(one), step.models.lineage(one))
                suspicion.concerns = _stays_frozen

    def _judge_statistics(self, used: list[Tensor], step: Step) -> None:
        """Those who tune only a head often let the statistics follow the new data, unless they have said otherwise."""
        for tensor in used:
            layer, site = next(iter(step.models.around(tensor)), None), _frozen_at(tensor)
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.training and layer.track_running_stats:
                made = story(CODE, "{} is frozen, but its batch statistics go on changing", site or step.site)
                made.add_site(site, "this freezes the weights, and not the running mean and variance")
                rested_at = _rested_at(layer, step.models)
                made.add_site(rested_at, "this holds them fixed, but only until the next `train()`")
                made = made if rested_at else hint(made)
                switch = step.models.last_switch(layer)
                made.add_site(switch.operation.site if switch else (), "this puts it into training mode")
                made.advice = "To hold it fixed, call `eval()` on the frozen part after each `train()`."
                suspicion = self.findings.suspect(("statistics", site[:1]), made, When.AUDITED)
                suspicion.add(self.roster.of(tensor), step.models.lineage(tensor))
                suspicion.concerns = _stays_frozen


def _rested_at(layer: nn.Module, models: Models) -> Site:
    """Where the program called `eval()` on a wholly frozen part around a layer."""
    for part in (layer, *models.around(layer)):
        note = note_of(part)
        switch = note.switch if note and not any(one.requires_grad for one in part.parameters()) else None
        if switch is not None and not switch.training and switch.caller is Owner.PROGRAM:
            return switch.operation.site
    return ()


def _stays_frozen(parameter: ParameterNote) -> bool:
    """As opposed to a part that is frozen while another has its turn."""
    flagged = parameter.trace.flagged
    return not parameter.updates and not (flagged and flagged.requires_grad)


def _freeze_serial(tensor: Tensor) -> int:
    trace = journal.trace(tensor)
    return trace.flagged.operation.serial if trace is not None and trace.flagged else 0


def _was_put_in(tensor: Tensor, models: Models) -> bool:
    """Whether the program put its layer into a model that was already complete."""
    layer, *holders = map(note_of, models.around(tensor))
    if layer is None or layer.builder is not Owner.PROGRAM or any(code.co_name == "__init__" for code, _ in layer.site):
        return False
    return any(holder is not None and holder.serial < layer.serial for holder in holders)


def _nothing_trains(latest: Tensor | None, step: Step) -> Story:
    """`latest` is the last parameter to have been frozen."""
    site, state = _frozen_at(latest) if latest is not None else (), "frozen"
    cause, advice = "{} is frozen", "Unfreeze what should learn, before the optimizer is made."
    if latest is None:
        cause = "the optimizer has no parameter"
    elif adapters.holder_of(latest, step.models):
        state = adapters.state_of(latest, step.models) or state
        cause = f"the adapter of `{step.models.lineage(latest)[0].name}` is {state}"
        advice = "Load it with `is_trainable=True`, leave it enabled, and freeze the model before adding it."
    made = story(CODE, f"nothing trains: {cause}", site or step.optimizer.site)
    made.add_site(site, f"it is {state} here")
    made.add_site(step.optimizer.site, "the optimizer is made here, and holds nothing that can learn")
    made.add_site(step.site, "it steps here, to no effect", Weight.DETAIL)
    made.advice = advice
    return made
