"""An optimizer lacks parameters: they were replaced, added or unfrozen after it was built, or are another model's."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from leaflint.interpreter.state.values import Instance
from leaflint.model.events import Backward, FlagSet, Optimizer, Step, Stored, UsedUp
from leaflint.model.graph.tensors import Tensor, leaves_behind
from leaflint.model.nn import modules
from leaflint.model.nn.renewals import SkippedOptimizer
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, made, name_of, quoted
from leaflint.rules.evidence.renewals import outdated_steps
from leaflint.rules.evidence.stacks import runs_under
from leaflint.rules.evidence.untrained import optimizer_over, untrained
from leaflint.rules.evidence.used_up import given_nothing
from leaflint.rules.policy import Cost

CODE = "stale-optimizer"


def check(trace: Trace) -> Iterator[Diagnosis]:
    for used in trace.of(UsedUp):
        if used.taker == "optimizer":
            yield given_nothing(CODE, used, "the optimizer gets none of them")
    yield from _left_behind(trace)
    renewals = list(_renewed(trace))
    yield from renewals
    idle = {} if renewals else untrained(trace)
    if idle:
        causes = [*_replaced(trace, idle), *_unfrozen(trace, idle), *_never_built(trace, idle)]
        yield from causes or _holds_another_model(trace, idle)


def _renewed(trace: Trace) -> Iterator[Diagnosis]:
    for renewal, step in outdated_steps(trace):
        yield Diagnosis(
            CODE,
            Cost.HARMS,
            f"{quoted(renewal.site, getattr(renewal.site.node, 'func', renewal.site.node))} makes new parameters "
            "after the optimizer was built, so they are never trained",
            site=renewal.site,
            label="the optimizer does not hold these parameters",
            event=step,
            outcome="updates only the old ones",
            story=[(step.optimizer.site, "takes the parameters that exist now")],
            advice="build the optimizer after this call",
            variant="renewed",
        )


def _never_built(trace: Trace, idle: dict[Tensor, Backward]) -> Iterator[Diagnosis]:
    for skipped in trace.of(SkippedOptimizer):
        parameter = next(iter(idle))
        yield Diagnosis(
            CODE,
            Cost.HARMS,
            f"the trainer never calls `{skipped.method}`, so {name_of(parameter, 'a parameter')} is in no optimizer",
            site=skipped.site,
            label="never runs",
            event=skipped,
            story=[made(parameter, "made here"), (idle[parameter].site, "gives it a gradient")],
            advice="override `create_optimizer`, or give the trainer `optimizers`",
            variant="never-built",
        )


def _left_behind(trace: Trace) -> Iterator[Diagnosis]:
    """The loss moves on to a copy of the optimized tensor, and the optimizer keeps the original."""
    if trace.fails() or len(trace.of(Optimizer)) != 1:
        return
    for backward, step in pairwise(event for event in trace.events if isinstance(event, Backward | Step)):
        if not isinstance(backward, Backward) or not isinstance(step, Step) or step.applied or not step.sure:
            continue
        for contribution in backward.contributions:
            copy = contribution.leaf
            if copy.cut is None or contribution.used or copy.exposed_at or copy in step.held:
                continue
            sources = (edge.tensor for cut in copy.cut.history() for edge in cut.edges)
            if any(source in step.held and source.ever_reached and not source.is_parameter for source in sources):
                yield Diagnosis(
                    CODE,
                    Cost.HARMS,
                    "this new tensor takes the place of the one that the optimizer holds, so it is never updated",
                    site=copy.flagged_at or copy.site,
                    label="gets the gradients from here on",
                    event=step,
                    outcome="has no gradients to apply",
                    story=[(step.optimizer.site, "holds the original")],
                    advice="change the original in place under `torch.no_grad()`, as with `clamp_` or `copy_`",
                    variant="left-behind",
                )


def _unfrozen(trace: Trace, idle: dict[Tensor, Backward]) -> Iterator[Diagnosis]:
    for flag in trace.of(FlagSet):
        owner = flag.tensor.owner
        optimizer = optimizer_over(trace, owner) if owner is not None and flag.tensor in idle else None
        if optimizer is not None and flag.tensor.site.time < optimizer.site.time < flag.site.time:
            yield Diagnosis(
                CODE,
                Cost.HARMS,
                f"{name_of(flag.tensor, 'a parameter')} is unfrozen, but the optimizer was built without it",
                site=flag.site,
                label="gets gradients from here on, which nothing applies",
                event=flag,
                story=[(optimizer.site, "takes only the parameters that required grad then")],
                advice="give the optimizer all the parameters, or use `add_param_group` when you unfreeze",
                variant="unfrozen",
            )


def _holds_another_model(trace: Trace, idle: dict[Tensor, Backward]) -> Iterator[Diagnosis]:
    """The only optimizer holds nothing that the loss depends on, and the loss's own parameters have none."""
    steps, backward = trace.of(Step), next(iter(idle.values()))
    if len(trace.of(Optimizer)) > 1 or not steps[0].held or _may_be_cut_off(trace, steps[0].held):
        return
    is_frozen = all(tensor.requires_grad is False for tensor in steps[0].held)
    if all((step.sure or is_frozen) and not any(t.ever_reached for t in step.held) for step in steps):
        yield Diagnosis(
            CODE,
            Cost.FREEZES,
            "this optimizer holds none of the parameters that the loss depends on, so nothing is trained",
            site=steps[0].optimizer.site,
            label="",
            event=steps[0],
            outcome="has no gradients to apply",
            story=[
                made(next(iter(idle)), "the parameters in use are made here"),
                (backward.site, "reaches only those"),
            ],
            advice="build the optimizer from the model that computes the loss",
            variant="other-model",
        )


def _may_be_cut_off(trace: Trace, held: list[Tensor]) -> bool:
    """A cut on the way to a loss has these behind it, or has nothing to tell what is behind it."""
    cuts = {each for backward in trace.of(Backward) for cut in backward.cuts for each in cut.history()}
    behind = set(leaves_behind((edge for cut in cuts for edge in cut.edges), sure_only=False))
    is_unclear = any(not cut.edges for cut in cuts)
    return any(tensor.requires_grad and (is_unclear or tensor in behind) for tensor in held)


def _replaced(trace: Trace, idle: dict[Tensor, Backward]) -> Iterator[Diagnosis]:
    for stored in trace.of(Stored):
        value = stored.value
        tensors = modules.tensors_below(value) if isinstance(value, Instance) else [value]
        backward = next((idle[tensor] for tensor in tensors if isinstance(tensor, Tensor) and tensor in idle), None)
        optimizer = None if backward is None else optimizer_over(trace, stored.module)
        if optimizer is None or backward is None or optimizer.site.time > stored.site.time:
            continue
        if isinstance(value, Instance) and runs_under(stored.site, "forward"):
            continue  # That is `unregistered-module`.
        yield Diagnosis(
            CODE,
            Cost.HARMS,
            f"{quoted(stored.site, stored.site.node)} is set after the optimizer was built, so it is never trained",
            site=stored.site,
            label="the optimizer does not hold these parameters",
            event=stored,
            story=[
                (optimizer.site, "takes the parameters that exist now"),
                (backward.site, "their gradients are never applied"),
            ],
            advice="build the optimizer after the model is complete, or use `add_param_group`",
        )
