"""A parameter that gets gradients at every step and still never changes, and a frozen one that does."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor

from ...explain import flow
from ...explain.names import operation_name
from ...explain.story import Story, Weight
from ...record.journal import Operation
from ..findings import When, story
from ..parameters import OptimizerNote, ParameterNote
from .base import Check, Step

if TYPE_CHECKING:
    from ..session import Session

_FLAT = frozenset({"round", "floor", "ceil", "trunc", "sign", "sgn", "normal", "bernoulli", "poisson"})
_FLAT |= {f"{name}_" for name in _FLAT}
"""These keep the graph, and give it a slope of zero."""
_FIRST_LOOK, _LAST_LOOK = 1, 2
"""How many updates a parameter has had before each look."""


class Idle(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._rates: dict[ParameterNote, float] = {}
        """The learning rate of each suspect, when it first came under suspicion."""

    def after_step(self, step: Step) -> None:
        if self.session.scalers.has_overflowed:
            return
        rates = {
            id(one): (index, group)
            for index, group in enumerate(step.torch_optimizer.param_groups)
            for one in group["params"]
        }
        unmoved = [(one, tensor) for one, tensor in step.served if not one.has_changed or not one.was_nonzero]
        flat = self._flat_operations() if any(one.updates == _FIRST_LOOK for one, _ in unmoved) else {}
        for parameter, tensor in unmoved:
            index, group = rates[id(tensor)]
            rate = group.get("lr")
            if not isinstance(rate, (int, float)) or parameter.is_explained:
                continue
            if rate > self._rates.setdefault(parameter, rate):
                parameter.is_explained = True  # It is warming up.
            elif not parameter.was_nonzero and parameter.trace in flat:
                self._suspect_flat(parameter, tensor, flat[parameter.trace], step)
            elif parameter.updates == _LAST_LOOK and not parameter.has_changed:
                self._suspect_still(parameter, tensor, index, group, step)
        self._judge_frozen(step)

    def unaudited_step(self, torch_optimizer: Any, optimizer: OptimizerNote) -> None:
        if self._rates and any(rate == 0 for rate in self._rates.values()):
            for group in torch_optimizer.param_groups:
                for tensor in group["params"] if isinstance(group.get("lr"), float) and group["lr"] > 0 else ():
                    if self._rates.pop(parameter := self.roster.of(tensor), None) is not None:
                        parameter.is_explained = True

    def gap(self) -> None:
        self._rates = {one: rate for one, rate in self._rates.items() if not one.has_changed and not one.is_explained}

    def _flat_operations(self) -> dict[Any, Operation]:
        last = self.session.last_pass
        found = [one for one in flow.in_graph(last.roots if last else ()) if one.name in _FLAT]
        return {use.trace: flat for flat in found for one in flow.in_graph([flat]) for use in one.inputs}

    def _suspect_flat(self, parameter: ParameterNote, tensor: Tensor, flat: Operation, step: Step) -> None:
        made = story("silent-cut", "the gradient of {} is always zero", flat.site)
        made.add_site(flat.site, f"{operation_name(flat)} has a slope of zero everywhere")
        made.add_site(step.site, "the optimizer has nothing to apply here", Weight.DETAIL)
        suspicion = self.findings.suspect(("flat", flat.site[:1]), made, When.AUDITED)
        suspicion.add(parameter, step.models.lineage(tensor))
        suspicion.concerns = lambda one: not one.was_nonzero

    def _suspect_still(
        self, parameter: ParameterNote, tensor: Tensor, index: int, group: dict[str, Any], step: Step
    ) -> None:
        optimizer, members = step.optimizer, [self.roster.of(one) for one in group["params"] if one.is_leaf]
        when, code, blame = When.STOPPED, "unoptimized-parameter", optimizer.site
        if group["lr"] == 0:
            reason = "its learning rate is 0"
            # One that was set to 0 later is a warm-up, which may last an epoch.
            when = When.STOPPED if optimizer.first_rates[index : index + 1] == [0] else When.FINISHED
            if when is When.FINISHED and "initial_lr" in group:
                code, blame = "scheduler-order", self.session.schedulers.made_at(optimizer) or blame
        elif any(one.has_changed for one in members) and (tensor.dim() < 2 or tensor.element_size() > 2):
            return
        elif parameter.was_nonzero:
            if tensor.element_size() > 2 and self.session.watched()["changed"]:
                return
            reason = f"at a learning rate of {group['lr']:g}, its updates are too small for {tensor.dtype}"
            when = When.FINISHED if "initial_lr" in group and group["lr"] < group["initial_lr"] else when
        elif any(one.was_nonzero for one, _ in step.pairs) or not step.models.around(tensor):
            return  # Its loss may have a weight of 0 for now.
        else:
            reason, code = "its gradient is always zero", "silent-cut"
            when = When.FINISHED if self.session.watched()["changed"] or len(self.session.optimizers) > 1 else when

        def build() -> Story:
            made = story(code, f"{{}} never changes: {reason}", blame)
            made.add_site(optimizer.site, "the optimizer is made here")
            made.add_site(step.site, "it steps here, to no effect", Weight.DETAIL)
            made.advice = (
                ""
                if code == "silent-cut"
                else "Give it a learning rate that moves it, in a type that can hold the change, or else freeze it."
            )
            return made

        suspicion = self.findings.suspect(("still", optimizer, reason), build, when)
        suspicion.add(parameter, step.models.lineage(tensor))
        suspicion.concerns = lambda one: not one.has_changed and not one.is_explained

    def _judge_frozen(self, step: Step) -> None:
        """An optimizer goes by `.grad`, not by the flag, and its momentum and decay work on a gradient of zeros."""
        for parameter, tensor in step.pairs:
            flagged = parameter.trace.flagged
            if flagged is None or tensor.requires_grad or parameter.is_fresh or tensor.grad is None:
                continue
            if parameter.has_moved(tensor) and parameter.missed > 1:
                made = story(
                    "bad-freeze", "{} is frozen, and its optimizer goes on changing it", flagged.operation.site
                )
                made.add_site(flagged.operation.site, "it is frozen here, but keeps its `.grad`")
                made.add_site(step.site, "this step changes it")
                made.advice = "Set its `.grad` to None when you freeze it."
                key = ("moving", flagged.operation.site)
                self.findings.suspect(key, made, When.SOON).add(parameter, step.models.lineage(tensor))
