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
from ....sites import Site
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
        latest = max(frozen, key=_freeze_serial, default=None)
        site = _frozen_at(latest) if latest is not None else ()
        named = [one for one in frozen if adapters.holder_of(one, step.models)]
        site = _frozen_at(max(named, key=_freeze_serial)) if named else site
        named = named or [one for one in frozen if _frozen_at(one)[:1] == site[:1]]
        suspicion = self.findings.suspect("nothing trains", _nothing_trains(named, site, step), When.SOON)
        for tensor in named:
            suspicion.add(self.roster.of(tensor), step.models.lineage(tensor))
        suspicion.holds = self._nothing_has_learnt

    def _nothing_has_learnt(self) -> bool:
        pairs = self.roster.alive()
        # A parameter that gets gradients and is in no optimizer is another fault.
        learns = any(one.has_changed or (one.fills and isinstance(tensor, nn.Parameter)) for one, tensor in pairs)
        return not learns and not self.session.watched()["parameters"]

    def _judge_fresh(self, used: list[Tensor], step: Step) -> None:
        weights = [tensor for tensor in used if tensor.dim() > 1 and _frozen_at(tensor) and step.models.around(tensor)]
        kin = {id(one): (_frozen_at(one)[:1], id(step.models.around(one)[-1])) for one in weights}
        sizes, learnt = Counter(kin.values()), Counter(kin[id(one)] for one in weights if step.models.has_learnt(one))
        for tensor in filter(is_random, weights):
            own = kin[id(tensor)]
            is_new_head = tensor is weights[0] and sizes[own] > 1 and _was_put_in(tensor, step.models)
            if 2 * learnt[own] >= sizes[own] or is_new_head:
                site = _frozen_at(tensor)
                made = story(CODE, "{} is frozen at its random start, among weights that were trained before", site)
                made.add_site(step.models.made_at(tensor)[:2], "it is made here, and nothing is loaded into it")
                made.add_site(site, "it is frozen here, with the rest of the model")
                made.add_site(step.site, "the other parts are trained around it here", Weight.DETAIL)
                made.advice = "Load its weights, or let it train. With PEFT, set `task_type` or `modules_to_save`."
                suspicion = self.findings.suspect(("fresh", site[:1]), made, When.AUDITED)
                for one in step.models.around(tensor)[0].parameters(recurse=False):
                    suspicion.add(self.roster.of(one), step.models.lineage(one))
                suspicion.concerns = _stays_frozen

    def _judge_statistics(self, used: list[Tensor], step: Step) -> None:
        """Those who tune only a head often let the statistics follow the new data, so this is a hint."""
        for tensor in used:
            layer, site = next(iter(step.models.around(tensor)), None), _frozen_at(tensor)
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.training and layer.track_running_stats:
                made = hint(story(CODE, "{} is frozen, but its batch statistics go on changing", site or step.site))
                made.add_site(site, "this freezes the weights, and not the running mean and variance")
                switch = step.models.last_switch(layer)
                made.add_site(switch.operation.site if switch else (), "this puts it into training mode")
                made.advice = "To hold it fixed, call `eval()` on the frozen part after each `train()`."
                suspicion = self.findings.suspect(("statistics", site[:1]), made, When.AUDITED)
                suspicion.add(self.roster.of(tensor), step.models.lineage(tensor))
                suspicion.concerns = _stays_frozen


def _stays_frozen(parameter: ParameterNote) -> bool:
    """As opposed to a part that is frozen while another has its turn."""
    flagged = parameter.trace.flagged
    return not parameter.updates and not (flagged and flagged.requires_grad)


def _freeze_serial(tensor: Tensor) -> int:
    trace = journal.trace(tensor)
    return trace.flagged.operation.serial if trace is not None and trace.flagged else 0


def _was_put_in(tensor: Tensor, models: Models) -> bool:
    """Whether its layer took its place in a model that was already complete."""
    around = models.around(tensor)
    layer, holder = (note_of(module) for module in (around[0], around[-1]))
    if layer is None or holder is None or layer.serial <= holder.serial or not models.is_programs_own(around[0]):
        return False
    return all(code.co_name != "__init__" for code, _ in layer.site)


def _nothing_trains(named: list[Tensor], site: Site, step: Step) -> Story:
    state = adapters.state_of(named[0], step.models) if named else ""
    cause = (
        f"the adapter in {{}} is {state or 'frozen'}"
        if named and adapters.holder_of(named[0], step.models)
        else "{} is frozen"
    )
    made = story(
        CODE, f"nothing trains: {cause if named else 'the optimizer has no parameter'}", site or step.optimizer.site
    )
    made.add_site(site, f"it is {state or 'frozen'} here")
    made.add_site(step.optimizer.site, "the optimizer is made here, and holds nothing that can learn")
    made.add_site(step.site, "it steps here, to no effect", Weight.DETAIL)
    made.advice = "Unfreeze what should learn, before the optimizer is made."
    if "adapter" in cause:
        made.advice = (
            "Load the adapter with `is_trainable=True`, leave it enabled, and freeze the model before adding it."
        )
    return made
