"""A parameter that is in an optimizer and gets no gradient, from the start or after some step."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ...explain import source, steps
from ...explain.flow import is_cut, upstream
from ...explain.story import Story, Weight
from ...record.grad_mode import OwnSwitch
from ...record.journal import Operation, Trace, journal
from ...sites import Site
from ..findings import When, story
from ..models import note_of
from ..parameters import OptimizerNote, ParameterNote, Pass, Roster
from . import adapters
from .base import Check, Step
from .routes import Route, last_uses, routes_to

if TYPE_CHECKING:
    from ..session import Session

_SKIPS = "the optimizer steps here, and skips what has no gradient"
_STEPS_TO_STOP = 2


class _Evidence:
    """What the journal says at one step. It is worked out only if a parameter needs it."""

    def __init__(self, step: Step, passes: list[Pass], roster: Roster, since: int) -> None:
        self.step, self._passes, self._roster, self._since = step, passes, roster, since
        self.served = {id(tensor) for _, tensor in step.served}

    @cached_property
    def routes(self) -> dict[Trace, Route]:
        """The last backward is the one that was meant for this step. An earlier one may cut on purpose."""
        return {
            trace: route for done in self._passes[-2:] for trace, route in routes_to(done.roots, self._roster).items()
        }

    @cached_property
    def dead_ends(self) -> dict[Trace, Route]:
        """The cuts that lead nowhere in sight, as when a new tensor is wrapped around `.data`."""
        cuts = [one for one in journal.operations if one.serial > self._since and one.grad_off is None and is_cut(one)]
        return routes_to(cuts, self._roster)

    @cached_property
    def uses(self) -> dict[Trace, Operation]:
        return last_uses(self._since)

    def compiled_at(self, tensor: Tensor) -> Site | None:
        """The call of compiled code in which a parameter may have been used."""
        if any(isinstance(module, torch.jit.ScriptModule) for module in self.step.models.around(tensor)):
            return ()
        call = journal.last_compiled_call
        return call.site if call is not None and call.serial > self._since else None

    def frozen_at(self, trace: Trace) -> Site:
        """Where it was frozen for a part of this step."""
        freeze = self.freezes.get(trace)
        if freeze is None or trace.flagged is None:
            return ()
        frozen = range(freeze.serial, trace.flagged.operation.serial)
        return freeze.site if any(one.serial in frozen for one in self.forward if one.tracked) else ()

    @cached_property
    def freezes(self) -> dict[Trace, Operation]:
        flags = (one for one in journal.operations if one.serial > self._since and one.name.startswith("requires_grad"))
        return {use.trace: one for one in flags for use in one.inputs if use.requires_grad}

    @cached_property
    def forward(self) -> list[Operation]:
        return upstream(root for done in self._passes[-1:] for root in done.roots)

    @cached_property
    def trains_in_training_mode(self) -> bool:
        return any(module.training for _, one in self.step.served for module in self.step.models.around(one)[:1])


class Starved(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._is_wanted = os.environ.get("LEAFLINT_UNTRAINED") != "0"
        self._since = 0
        self._awaited: dict[ParameterNote, None] = {}

    def before_step(self, step: Step) -> None:
        for parameter, _ in step.served:
            parameter.missed = 0
            self._awaited.pop(parameter, None)
        if not self.session.is_whole or not self._is_wanted:
            return
        evidence = _Evidence(step, self.session.round, self.roster, self._since)
        for parameter, tensor in step.pairs:
            # Under FSDP1 a rank holds an empty tensor for each parameter of which it has no shard.
            if id(tensor) in evidence.served or parameter.spent_at is not None or not tensor.numel():
                continue
            parameter.missed += 1
            if parameter in self._awaited:
                parameter.is_driven |= parameter.has_moved(tensor) and tensor.grad is None
            if parameter.is_explained or parameter in self._awaited:
                continue
            if not tensor.requires_grad:
                self._judge_frozen(parameter, tensor, step)
            elif parameter.missed == (_STEPS_TO_STOP if parameter.updates else 1):
                self._judge(parameter, tensor, evidence)

    def next_round(self) -> None:
        last = self.session.last_pass
        self._since = last.serial if last else 0

    def unaudited_step(self, torch_optimizer: Any, optimizer: OptimizerNote) -> None:
        for parameter in [one for one in self._awaited if getattr(one.trace.alive(), "grad", None) is not None]:
            parameter.missed = 0
            del self._awaited[parameter]

    def _judge(self, parameter: ParameterNote, tensor: Tensor, evidence: _Evidence) -> None:
        step, last = evidence.step, self.session.last_pass
        lacks = (
            f"stops getting gradients after step {parameter.updates}" if parameter.updates else "never got a gradient"
        )
        route = evidence.routes.get(parameter.trace)
        when = When.STOPPED
        if not self.session.round:
            if last is not None and parameter.updates:
                return  # A step on every batch, of which only some have a loss.
            made = story("step-order", f"{{}} {lacks}: no backward ran before the step", step.site)
        elif route is not None and route.cut is not None:
            if step.served and _is_teacher(tensor, route, evidence):
                return
            made = story(
                "silent-cut",
                f"{{}} {lacks}: the graph is cut on the way to the loss",
                route.cut.grad_off or route.cut.site,
            )
            steps.add_cuts(made, [route.cut])
            when = When.STOPPED if step.served else When.AUDITED
        elif not step.served and (left_out := _left_out(lacks, parameter, tensor, evidence)) is not None:
            made, when = left_out, When.AUDITED
        elif step.served and (parameter.updates or _may_rest(tensor, evidence)):
            return
        elif (
            not step.models.around(tensor) and isinstance(tensor, nn.Parameter) and parameter.trace not in evidence.uses
        ):
            made = story(
                "stale-optimizer", "the optimizer holds {}, which the model no longer uses", step.optimizer.site
            )
            made.add_site(step.models.made_at(tensor)[:1], "it is made here", Weight.DETAIL)
            made.add_site(step.optimizer.site, "it is given to the optimizer here")
        elif parameter.trace not in evidence.uses and (compiled_at := evidence.compiled_at(tensor)) is not None:
            made = _unseen(lacks, compiled_at, step.models.made_at(tensor))
        else:
            made = _unreached(lacks, evidence.uses.get(parameter.trace), step.models.made_at(tensor), step)
            dead_end = evidence.dead_ends.get(parameter.trace)
            if dead_end is not None and dead_end.cut is not None and parameter.trace in evidence.uses:
                made = story("silent-cut", made.headline, dead_end.cut.site)
                steps.add_cuts(made, [dead_end.cut])
        if made.code != "step-order":
            made.add_site(last.site if last else (), "this backward does not reach it", Weight.CONTEXT)
        self._suspect(parameter, tensor, made, step, when)

    def _judge_frozen(self, parameter: ParameterNote, tensor: Tensor, step: Step) -> None:
        """Freezing is as a rule meant. Not so for a whole optimizer that goes on stepping, or after a single step."""
        flagged = parameter.trace.flagged
        if flagged is None or not parameter.updates or parameter.missed != _STEPS_TO_STOP:
            return
        freezes = [one for one in journal.operations if one.serial > self._since and one.site == flagged.operation.site]
        is_repeated = any(one is not flagged.operation for one in freezes)
        if (parameter.updates == 1 and (is_repeated or not step.served)) or (is_repeated and not step.served):
            headline = f"{{}} is frozen after step {parameter.updates} and never unfrozen, so it stops training"
            made = story("bad-freeze", headline, flagged.operation.site)
            made.add_site(flagged.operation.site, "it is frozen here")
            made.advice = "Call `requires_grad_(True)` on it again before the forward pass that trains it."
            self._suspect(parameter, tensor, made, step, When.AUDITED)

    def _suspect(self, parameter: ParameterNote, tensor: Tensor, made: Story, step: Step, when: When) -> None:
        made.add_site(step.site, _SKIPS, Weight.DETAIL)
        self._awaited[parameter] = None
        parameter.has_moved(tensor)
        key = ("starved", made.code, made.blame, bool(parameter.updates))
        suspicion = self.findings.suspect(key, made, when)
        suspicion.add(parameter, step.models.lineage(tensor))
        suspicion.concerns = lambda one: one in self._awaited and not one.is_explained and not one.is_driven


def _is_teacher(tensor: Tensor, route: Route, evidence: _Evidence) -> bool:
    """A part that only gives targets or fixed features, and came into the optimizer with the rest of the model."""
    assert route.cut is not None
    models = evidence.step.models
    if any(not module.training for module in models.around(tensor)[:1]) and evidence.trains_in_training_mode:
        return True
    if route.feeds_training:
        return False
    return isinstance(route.cut.grad_off, OwnSwitch) or any(
        id(twin) in evidence.served for twin in models.twins(tensor)
    )


def _may_rest(tensor: Tensor, evidence: _Evidence) -> bool:
    """Whether it is a part of a ready-made model that the task has no use for, or one of several that take turns."""
    models = evidence.step.models
    around = models.around(tensor)
    if around and not models.is_programs_own(tensor):
        return True
    use = evidence.uses.get(journal.trace(tensor))  # type: ignore[arg-type]
    if use is not None and use.tracked:
        return False
    if use is not None and any(not module.training for module in around[:1]):
        return True
    choices = (nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
    lists = [module for module in around if isinstance(module, choices)]
    if lists and any(id(one) in evidence.served for one in lists[0].parameters()):
        # A layer that the same member of every sibling also leaves out is no choice.
        member = next((inner for inner, outer in zip(around, around[1:]) if outer is lists[0]), None)
        return member is None or not any(id(one) in evidence.served for one in member.parameters())
    return any(note is not None and note.loaded for note in map(note_of, around))


def _left_out(lacks: str, parameter: ParameterNote, tensor: Tensor, evidence: _Evidence) -> Story | None:
    """For a part that is switched off while the forward pass runs."""
    models = evidence.step.models
    state, frozen_at = adapters.state_of(tensor, models), evidence.frozen_at(parameter.trace)
    if not state and not frozen_at:
        return None
    what = f"its adapter is {state or 'disabled'}" if adapters.holder_of(tensor, models) else "it is frozen"
    made = story("bad-freeze", f"{{}} {lacks}: {what} while the forward pass runs", frozen_at)
    made.add_site(frozen_at, "it is switched off here")
    for path in [] if frozen_at else source.program_files(evidence.step.site):
        for place in source.calls_of(adapters.SWITCHES, source.module_of(path), path)[:2]:
            made.add(place, "this takes an adapter out of the forward pass")
    made.advice = "Switch it on again before the forward pass that trains it."
    return made


def _unseen(lacks: str, compiled_at: Site, made_at: Site) -> Story:
    made = story("silent-cut", f"{{}} {lacks}: the cause lies in compiled code, which is not recorded", made_at)
    made.is_blind = True
    made.add_site(made_at[:1], "it is made here")
    made.add_site(compiled_at, "compiled code runs here")
    made.advice = "Run the audit once without compiling, to see whether it is unused or cut off."
    return made


def _unreached(lacks: str, use: Operation | None, made_at: Site, step: Step) -> Story:
    if use is None:
        made = story("silent-cut", f"{{}} {lacks}: it is unused in the forward pass", made_at or step.optimizer.site)
        made.add_site(made_at[:1], "it is made here")
        made.add_site(step.optimizer.site, "it is given to the optimizer here", Weight.DETAIL)
    else:
        made = story("silent-cut", f"{{}} {lacks}: what it computes does not reach the loss", use.site)
        steps.add_grad_off(made, use)
        made.add_site(use.site, "it is used here")
    made.advice = "Use every parameter on the way to the loss, or give the optimizer only those that are."
    return made
