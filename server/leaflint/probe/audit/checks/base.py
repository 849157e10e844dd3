"""The events that a check can listen to."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from ...record.journal import Operation
from ...record.nodes import Walk
from ...record.parallel import WrapperNote
from ...record.wrapping import Call
from ...sites import Site
from ..findings import When
from ..models import Models
from ..parameters import OptimizerNote, ParameterNote, Pass

if TYPE_CHECKING:
    from ..session import Session


class Step:
    """An optimizer's step, at the moment when its gradients are complete."""

    def __init__(
        self, torch_optimizer: Any, optimizer: OptimizerNote, site: Site, pairs: list[tuple[ParameterNote, Tensor]]
    ) -> None:
        self.torch_optimizer, self.optimizer, self.site, self.pairs = torch_optimizer, optimizer, site, pairs
        # Two optimizers can apply one gradient.
        self.served = [(one, tensor) for one, tensor in pairs if one.is_fresh or one.spent_by not in (None, optimizer)]
        self.passes = list({done: None for parameter, _ in pairs for done in parameter.pending})
        """Those whose gradients it applies."""

    @property
    def is_by_torch(self) -> bool:
        return type(self.torch_optimizer).__module__.startswith("torch.")

    @cached_property
    def groups(self) -> dict[int, dict[str, Any]]:
        """The group of each tensor, by its `id`."""
        return {id(tensor): group for group in self.torch_optimizer.param_groups for tensor in group["params"]}

    @cached_property
    def models(self) -> Models:
        return Models()


class NotChecked(NamedTuple):
    code: str
    reason: str
    """Reads on from "not checked, because"."""


class Check:
    def __init__(self, session: Session) -> None:
        self.session, self.findings, self.roster = session, session.findings, session.roster

    def operations(self, recent: list[Operation]) -> None:
        """What was recorded since the last event, in order."""

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        pass

    def after_pass(self, done: Pass, gradients: list[Tensor]) -> None:
        """The gradients are those that `autograd.grad` returned."""

    def wiped(self, passes: list[Pass]) -> None:
        """Their gradients were cleared from parameters that no optimizer had updated with them."""

    def before_step(self, step: Step) -> None:
        pass

    def after_step(self, step: Step) -> None:
        pass

    def unaudited_step(self, torch_optimizer: Any, optimizer: OptimizerNote) -> None:
        """This runs for the rest of a long job, so it must cost next to nothing."""

    def scheduler_made(self, call: Call, optimizer: OptimizerNote) -> None:
        pass

    def scheduler_stepped(self, call: Call, optimizer: OptimizerNote) -> None:
        """By the program or a library. This too runs for the rest of a long job."""

    def clipping(self, call: Call) -> None:
        """Just before one of torch's functions clips the gradients."""

    def emptied(self, call: Call) -> None:
        """After a module's `to_empty()`."""

    def wrapper_called(self, wrapper: WrapperNote, given: list[Any]) -> None:
        """A forward through DDP or FSDP begins, with grad on and these arguments."""

    def loader_started(self, call: Call) -> None:
        """A pass over a `DataLoader` begins."""

    def sampled(self, call: Call) -> None:
        """After the `sample()` that most distributions inherit, which is their `rsample()` with grad off."""

    def state_taken(self, call: Call) -> None:
        """After a module's `state_dict()`."""

    def before_load(self, call: Call) -> None:
        """Of a state into a module."""

    def after_load(self, call: Call) -> None:
        pass

    def before_save(self, call: Call) -> None:
        """By `torch.save`."""

    def optimizer_saved(self, call: Call, optimizer: OptimizerNote) -> None:
        """After its `state_dict()`."""

    def before_optimizer_load(self, call: Call, optimizer: OptimizerNote) -> None:
        pass

    def optimizer_loaded(self, call: Call, optimizer: OptimizerNote) -> None:
        pass

    def before_adapter(self, call: Call) -> None:
        """peft is about to put an adapter into a model."""

    def after_adapter(self, call: Call) -> None:
        pass

    def next_round(self) -> None:
        """A training step is over, with all its optimizers."""

    def gap(self) -> None:
        """Recording rests, so what comes next does not follow from what came before."""

    def conclude(self, reached: When) -> None:
        pass

    def not_checked(self) -> list[NotChecked]:
        """What the run has so far given this check no chance to judge."""
        return []
