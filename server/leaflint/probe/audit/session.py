"""One audit: counts the training steps, decides when to watch, and hands the events to the checks."""

from __future__ import annotations

import itertools
import os
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import ledger, stopping, unattended
from ..guard import harmless
from ..record import hooks
from ..record.journal import Operation, journal
from ..record.nodes import Walk, walk
from ..record.recorder import tensors_in
from ..sites import Site
from .checks import (
    copies,
    evaluation,
    finite,
    leaks,
    loss,
    order,
    orphans,
    ranks,
    rates,
    scalers,
    schedulers,
    starved,
    training_mode,
    updates,
)
from .checks.base import Check, NotChecked, Step
from .checks.chances import Chances
from .checks.tally import Tally
from .findings import Findings, When
from .parameters import OptimizerNote, ParameterNote, Pass, Roster, note_clearing, note_filling, tensors_of
from .unseen import PASSES_WITHOUT_A_STEP, UnseenSteps

FIRST_VERDICTS = 3
"""The step from which findings are told as they come."""
SAMPLE, SAMPLE_EVERY = 4, 500
"""After the audited steps, so many are still watched, every so often and whenever a new phase seems to begin."""
_SKIPS_IN_A_ROW = 64
_CLEARING = frozenset({"zero_", "detach", "detach_", ".data", "fill_", "_foreach_zero_", "requires_grad_"})


class Session:
    def __init__(self, audited: int, limit: int | None, rests: bool, stop: Callable[[], None]) -> None:
        self.findings, self.roster = Findings(), Roster()
        self.steps = self.audited_steps = self.passes = 0
        self.optimizers: weakref.WeakKeyDictionary[Any, OptimizerNote] = weakref.WeakKeyDictionary()
        self.last_pass: Pass | None = None
        self.trained_at: Site = ()
        """The last backward that was seen."""
        self.round: list[Pass] = []
        """The latest passes of this training step."""
        self.is_whole = True
        """Whether this training step was watched from its start."""
        self.is_watching = bool(audited) and journal.recording
        self.is_in_step = self._were_read = False
        self._is_able = self.is_watching
        self._audited = self._watch_until = max(audited, limit or 0)
        self._limit, self._rests, self._stop = limit, rests, stop
        self._stepped: set[int] = set()
        self._spent_sites: set[Site] = set()
        self._idle_passes = self._long_graphs = 0
        self._scanned = journal.serial
        self._phases: Counter[Site] = Counter()
        self._pass: Pass | None = None
        self._step: Step | None = None
        self.counts: Counter[str] = Counter()
        """Of the optimizers that have stepped, their trainable parameters, and those that have changed."""
        self._counted: weakref.WeakSet[ParameterNote] = weakref.WeakSet()
        self._counted_as_changed: weakref.WeakSet[ParameterNote] = weakref.WeakSet()
        self.scalers, self.schedulers, self.order = (
            scalers.Scalers(self),
            schedulers.Schedulers(self),
            order.Order(self),
        )
        self.unseen, self._modules = UnseenSteps(limit, stop), Tally(self)
        self._checks: list[Check] = [self._modules, Chances(self), self.scalers, self.schedulers, self.order]
        self._checks += [
            kind(self)
            for kind in (
                finite.Finite,
                *loss.CHECKS,
                *rates.CHECKS,
                *copies.CHECKS,
                *ranks.CHECKS,
                orphans.Orphans,
                starved.Starved,
                *updates.CHECKS,
                training_mode.TrainingMode,
                evaluation.EvaluationGraphs,
                evaluation.NoisyEvaluation,
                leaks.Leaks,
                leaks.OldGraphs,
            )
        ]

    def announce(self, event: str, *details: object) -> None:
        """Calls one of the methods of `Check` on each check."""
        for check in self._checks:
            with harmless:
                getattr(check, event)(*details)

    def optimizer_of(self, torch_optimizer: Any, site: Site = ()) -> OptimizerNote:
        if torch_optimizer not in self.optimizers:
            self.optimizers[torch_optimizer] = OptimizerNote(site)
        return self.optimizers[torch_optimizer]

    def scan(self) -> None:
        """Hands out the operations that were recorded since this was last called."""
        if not self.is_watching:
            return
        recent = list(itertools.takewhile(lambda one: one.serial > self._scanned, reversed(journal.operations)))[::-1]
        self._scanned = journal.serial
        self._were_read |= any(one.name in (".grad", ".data") for one in recent)
        if self.last_pass is not None and not self.last_pass.is_read:
            self.last_pass.is_read = any(map(_computes_with_gradient, recent))
        if recent:
            self.announce("operations", recent)

    def catch_up(self) -> list[tuple[ParameterNote, Tensor]]:
        self.scan()
        pairs = self.roster.alive()
        self._note_updates_without_a_step(pairs)
        were_read, self._were_read = self._were_read, False
        if wiped := note_clearing(pairs, were_read=were_read):
            self.announce("wiped", wiped)
        return pairs

    def _note_updates_without_a_step(self, pairs: list[tuple[ParameterNote, Tensor]]) -> None:
        """Parameters also change between the calls of a closure, and by the program's own arithmetic."""
        last = self.last_pass
        for parameter, tensor in pairs:
            if last is None or not parameter.pending:
                continue
            if parameter.optimizer and self.is_in_step:
                if tensor._version != parameter.version:
                    parameter.apply(last.site, parameter.optimizer)
            elif parameter.optimizer and parameter.optimizer.steps:
                continue
            elif (last.is_read or tensor.grad is None or not self.optimizers) and parameter.has_moved(tensor):
                parameter.apply(last.site, None)
                if not any(optimizer.steps for optimizer in self.optimizers.values()):
                    self._count_step(0)
                    self._count_parameters([parameter])

    def before_pass(self, operation: Operation, args: tuple[Any, ...]) -> None:
        self._pass, self.unseen.idle_passes = None, 0
        # With no optimizer, `autograd.grad` may be all that shows of the training.
        self._idle_passes += operation.name == "backward" or not self.optimizers
        if self._limit and self._idle_passes > PASSES_WITHOUT_A_STEP:
            self._stop()
        if torch._C._are_functorch_transforms_active():
            return
        losses = tensors_in(args[:1])
        begun = Pass(operation, [use.source for use in operation.inputs[: len(losses)]])
        if self.is_watching:
            self.catch_up()
        if begun.fills:
            if begun.site in self._spent_sites and not self.is_in_step:
                self._next_round()
            self.passes += 1
        if self.is_watching:
            graph = self._walk(losses)
            self.roster.enrol(graph.leaves if begun.fills else ())
            self.announce("before_pass", begun, losses, graph)
        self._pass = begun

    def _walk(self, losses: list[Tensor]) -> Walk:
        # The ends of a growing graph, one after the other, would add up to a chain that is too long to free.
        graph = walk(loss.grad_fn for loss in losses) if not self._long_graphs else Walk({}, [], whole=False)
        self._long_graphs += not graph.whole
        return graph

    def after_pass(self, result: Any) -> None:
        done, self._pass = self._pass, None
        if done is None:
            return
        if done.fills:
            self.last_pass, self.round = done, [*self.round[-15:], done]
            self.trained_at = done.site
        if self.is_watching:
            if done.fills:
                note_filling(self.roster.alive(), done)
            self.announce("after_pass", done, tensors_in((result,)))

    def before_step(self, torch_optimizer: Any, site: Callable[[], Site], has_closure: bool) -> None:
        if id(torch_optimizer) in self._stepped:
            self._next_round()
        self.is_in_step, self._step = has_closure, None
        if self.is_watching and not has_closure:
            self._judge_step(torch_optimizer, site())

    def _judge_step(self, torch_optimizer: Any, site: Site) -> None:
        optimizer = self.optimizer_of(torch_optimizer)
        pairs = [(self.roster.of(tensor), tensor) for tensor in tensors_of(torch_optimizer)]
        for parameter, _ in pairs:
            parameter.optimizer = optimizer
        self.catch_up()
        self._step = Step(torch_optimizer, optimizer, site, pairs)
        self.announce("before_step", self._step)

    def after_step(self, torch_optimizer: Any, site: Callable[[], Site]) -> None:
        had_closure, self.is_in_step = self.is_in_step, False
        if self.is_watching and had_closure:
            self._judge_step(torch_optimizer, site())
        step, self._step, optimizer = self._step, None, self.optimizer_of(torch_optimizer)
        self.counts["optimizers"] += not optimizer.steps
        optimizer.steps += 1
        if step is not None:
            for parameter, tensor in step.pairs:
                if parameter.fills and not parameter.has_changed:
                    parameter.has_moved(tensor)
            self.announce("after_step", step)
            for parameter, tensor in step.pairs:
                parameter.is_touched(tensor)
                parameter.apply(step.site, optimizer)
            self._count_parameters([parameter for parameter, tensor in step.pairs if tensor.requires_grad])
        elif self._is_able:
            for check in self._checks:
                check.unaudited_step(torch_optimizer, optimizer)
        self._count_step(id(torch_optimizer))

    def step_skipped(self, torch_optimizer: Any) -> None:
        """By a scaler, which may do so for ever."""
        self.findings.acquit(("no step", self.optimizer_of(torch_optimizer)))
        for tensor in tensors_of(torch_optimizer) if self.is_watching else ():
            self.roster.of(tensor).pending = []
        if self._limit and self.scalers.skipped > _SKIPS_IN_A_ROW:
            self._stop()

    @property
    def step_under_way(self) -> int:
        return self.steps + (not self._stepped)

    def _count_step(self, stepper: int) -> None:
        if not self._stepped:
            self.steps += 1
            self.audited_steps += self.is_watching
            if self._limit:
                stopping.note_step()
        self._stepped.add(stepper)
        self._spent_sites.update(done.site for done in self.round)
        self._idle_passes = self.unseen.idle_passes = 0

    def _count_parameters(self, parameters: list[ParameterNote]) -> None:
        for name, counted, members in (
            ("parameters", self._counted, parameters),
            ("changed", self._counted_as_changed, [parameter for parameter in parameters if parameter.has_changed]),
        ):
            new = [parameter for parameter in members if parameter not in counted]
            self.counts[name] += len(new)
            counted.update(new)

    def _next_round(self) -> None:
        if self._limit and self.steps >= self._limit:
            self._stop()
        if self.is_watching:
            self.announce("next_round")
        self._stepped, self._spent_sites, self.round = set(), set(), []
        self.findings.step, self.is_whole = self.steps, self.is_watching
        if self.is_watching and self.steps >= self._watch_until:
            self._rest()
        elif self.is_watching:
            if self.steps >= FIRST_VERDICTS:
                self.findings.tell(When.SOON)
            if self.steps == FIRST_VERDICTS or _is_power_of_two(self.steps):
                self._hold()
        elif self.steps % SAMPLE_EVERY == 0:
            self.wake()

    def _rest(self) -> None:
        self.conclude(When.AUDITED)
        if unattended.is_on():
            unattended.tell_verdict_so_far(self.watched())
        self.announce("gap")
        self.is_watching, self.last_pass = False, None
        if self._rests:
            hooks.pause(f"recording rests after {self._audited} steps (LEAFLINT_RECORD=1 keeps it on)")
            journal.forget_operations()

    def new_phase(self, site: Site) -> None:
        """A mode is switched, or the like. A line that keeps doing so is heeded ever more rarely."""
        self.scan()
        if not self.is_watching and self._is_able:
            self._phases[site] += 1
            if _is_power_of_two(self._phases[site]):
                self.wake()

    def wake(self, steps: int = SAMPLE) -> None:
        self._watch_until = max(self._watch_until, self.steps + steps)
        if self._is_able and not self.is_watching:
            hooks.resume()
            self.is_watching, self.is_whole, self._scanned = True, False, journal.serial
            for parameter, tensor in self.roster.alive():
                parameter.start_afresh()
                parameter.is_touched(tensor)

    def conclude(self, reached: When) -> None:
        if self.is_watching and reached is not When.AUDITED:
            self.catch_up()
            self.announce("next_round")
        self.announce("conclude", reached)
        self.findings.tell(reached)
        self._hold()

    def _hold(self) -> None:
        """Leaves with a waiting `leaflint run` what it needs if the program is killed."""
        if os.environ.get(ledger.KEEPER) == "":
            ledger.save("held", self.findings.held())
            if self.steps or self.passes:
                ledger.save("watched", [self.watched()])

    def not_checked(self) -> list[NotChecked]:
        return list(dict.fromkeys(one for check in self._checks for one in check.not_checked()))

    def watched(self) -> dict[str, Any]:
        rank = os.environ.get("RANK", "")
        return {
            "steps": max(self.steps, self.unseen.steps),
            "audited": self.audited_steps,
            "passes": self.passes,
            **{name: self.counts[name] for name in ("optimizers", "parameters", "changed")},
            "rank": int(rank) if rank.isdecimal() else 0,
            "unseen": self.unseen.reason,
            "recorded_steps": self._modules.recorded_steps(),
            "modules": self._modules.modules(),
            "not_checked": self.not_checked(),
        }


def _is_power_of_two(number: int) -> bool:
    return number & (number - 1) == 0


def _computes_with_gradient(operation: Operation) -> bool:
    if operation.name in _CLEARING:
        return False
    for use in operation.inputs:
        source = use.source
        if source.name in (".data", "detach") and source.inputs:
            source = source.inputs[0].source
        if source.name == ".grad":
            return True
    return False
