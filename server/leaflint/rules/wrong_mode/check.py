"""A model trains in evaluation mode, or is evaluated in training mode."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import pairwise
from typing import Final

from leaflint.index.facts import facts_of
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.interpreter.state.values import Instance, Symbol
from leaflint.model.events import Backward, Loaded, ModeSwitch, UnknownCall
from leaflint.model.graph.tensors import mode_at
from leaflint.model.nn.training_modes import Forward, ModeUse
from leaflint.model.trace import Trace
from leaflint.model.unknown.notes import notes_of
from leaflint.rules.diagnosis import Diagnosis, Note, earlier
from leaflint.rules.evidence.passes import Passes, name_of_model, origin_of, share_a_loop, written_loops
from leaflint.rules.evidence.stacks import runs_under
from leaflint.rules.policy import Cost

CODE = "wrong-mode"
_WHILE_TRAINING: Final = {
    "dropout": "with its dropout turned off",
    "batch norm": "with the statistics of its batch norm frozen",
    "test": "on the branch that is meant for evaluation",
    "unknown": "with its dropout and batch norm updates turned off",
}
_WHILE_EVALUATING: Final = {
    "dropout": "its dropout makes the results random",
    "batch norm": "its batch norm learns from this data",
    "unknown": "its dropout and batch norm spoil the results",
}


def check(trace: Trace) -> Iterator[Diagnosis]:
    if not any(forward.uses for forward in trace.of(Forward)):
        return
    found: dict[object, Diagnosis] = {}
    for diagnosis in _faults(trace, Passes(trace)):
        # One evaluation may switch several models, which is one mistake.
        found.setdefault((_calls_apart(diagnosis.site, diagnosis.event.site) or [diagnosis.site])[-1].node, diagnosis)
    yield from found.values()


def _calls_apart(site: Site, other: Site) -> list[Site]:
    """The calls that led to a site, outwards, up to the function that also led to the other."""
    shared = {step.frame for step in other.stack()}
    return [caller for inner, caller in pairwise(site.stack()) if inner.frame not in shared]


def _faults(trace: Trace, passes: Passes) -> Iterator[Diagnosis]:
    for forward in passes.all:
        uses = sorted(forward.uses, key=lambda use: list(_WHILE_TRAINING).index(use.dependence))
        if mode_at(forward.site).enabled is False:
            yield from _evaluated_in_training_mode(trace, passes, forward, uses)
        else:
            yield from _trained_in_evaluation_mode(trace, passes, forward, uses)
        if forward.training is False:
            yield from _dropout_that_stays_on(forward, uses)


def _trained_in_evaluation_mode(
    trace: Trace, passes: Passes, forward: Forward, uses: list[ModeUse]
) -> Iterator[Diagnosis]:
    by_switch = {use.switch: use for use in reversed(uses) if use.training is False}
    for switch, use in reversed(by_switch.items()):
        if switch is None or passes.training_of(forward) is None or _may_be_undone(trace, switch, forward):
            continue
        if switch.implied:
            if switch is forward.switch and passes.is_stepped(forward):
                yield _left_on(forward, use, switch, "starts in", [])
        elif (evaluation := _evaluation_before(passes, switch, forward)) is not None and (
            _was_training(trace, passes, forward) or (switch is forward.switch and passes.is_stepped(forward))
        ):
            yield _left_on(forward, use, switch, "is left in", [(evaluation.site, "evaluates")])


def _may_be_undone(trace: Trace, switch: ModeSwitch, forward: Forward) -> bool:
    """Whether the mode may be switched back before the pass: by unseen code, or through another name of the module.

    An unknown object that is switched but never called may be such a name.
    """
    start, end, called = switch.site.time, forward.site.time, {each.module for each in trace.of(Forward)}
    return trace.passed_over(start, end) or any(
        isinstance(other.module, Symbol)
        and other.training is not switch.training
        and (other.module not in called or any(whole is forward.module for whole in other.module.lineage()))
        for other in trace.between(ModeSwitch, start, end)
    )


def _evaluation_before(passes: Passes, switch: ModeSwitch, forward: Forward) -> Forward | None:
    """The latest pass that evaluated after this `eval()`, which shows that the call was not meant for training.

    An `eval()` before a loop that both evaluates and trains is meant for both.
    """
    others = [other for other in passes.all[: passes.all.index(forward)] if any(u.switch is switch for u in other.uses)]
    if not others or any(passes.training_of(other) or other in passes.feeding_a_loss for other in others):
        return None
    is_for_both = share_a_loop(others[-1].site, forward.site) and not share_a_loop(switch.site, forward.site)
    return None if is_for_both else others[-1]


def _was_training(trace: Trace, passes: Passes, forward: Forward) -> bool:
    """Whether the same call has trained in the other mode, or the program asks for that mode in the same loop."""
    earlier_passes = passes.all[: passes.all.index(forward)]
    # Until its first `eval()`, an unknown object is not known to be a module, so its calls are no passes.
    first = next(each for each in passes.all if each.module is forward.module)
    calls = trace.between(UnknownCall, 0, first.site.time)
    if any(call.callee is forward.module and call.site.node is forward.site.node for call in calls):
        return True
    return any(
        other.site.node is forward.site.node
        and other.module is forward.module
        and not any(use.training is False and use.switch is forward.switch for use in other.uses)
        and passes.training_of(other)
        for other in earlier_passes
    ) or any(
        each.training and each.module is forward.module and each.site.frame is forward.site.frame
        for each in trace.between(ModeSwitch, 0, forward.site.time)
    )


def _that_the_mode_matters(use: ModeUse) -> list[Presumption]:
    """Most models have a layer that depends on the mode, or nobody would switch it."""
    if use.dependence != "unknown":
        return []
    if isinstance(use.module, Symbol) and any(notes_of(whole).has_no_dropout for whole in use.module.lineage()):
        return [Presumption(Ground.GUESSED, "if it has batch norm")]
    return [Presumption(Ground.USUAL, "if it has such layers")]


def _left_on(forward: Forward, use: ModeUse, switch: ModeSwitch, verb: str, story: list[Note]) -> Diagnosis:
    site = origin_of(switch)
    return Diagnosis(
        CODE,
        # A model that is loaded for fine-tuning is often left without its dropout on purpose.
        Cost.WASTES if switch.implied and use.dependence != "batch norm" else Cost.HARMS,
        f"{name_of_model(forward)} {verb} evaluation mode, and then trains {_WHILE_TRAINING[use.dependence]}",
        site=site,
        label=f"evaluation mode starts here{earlier(site, forward.site)}",
        event=forward,
        outcome="trains, still in evaluation mode",
        story=[*story, *((call, "called from here") for call in _calls_apart(site, forward.site))],
        advice="call `train()` before training" if switch.implied else "call `train()` again after evaluating",
        variant="never-on" if switch.implied else "left-on",
        presumes=_that_the_mode_matters(use),
    )


def _evaluated_in_training_mode(
    trace: Trace, passes: Passes, forward: Forward, uses: list[ModeUse]
) -> Iterator[Diagnosis]:
    use = next((use for use in uses if use.training and use.dependence in _WHILE_EVALUATING), None)
    if use is None or not forward.training or runs_under(forward.site, "__init__"):
        return
    if (read := passes.read_out.get(forward)) is None or forward in passes.feeding_a_loss:
        return
    reason = _why_in_training_mode(trace, passes, forward)
    if reason is None or trace.passed_over(reason[0].time, forward.site.time):
        return
    if forward.switch is not None and _may_be_undone(trace, forward.switch, forward):
        return
    if _is_part_of_a_step(trace, forward) or (use.dependence == "unknown" and not written_loops(forward.site)):
        return
    yield Diagnosis(
        CODE,
        Cost.WASTES if _samples_one_input(trace, forward) else Cost.HARMS,
        f"{name_of_model(forward)} is evaluated in training mode, so {_WHILE_EVALUATING[use.dependence]}",
        site=forward.site,
        label="runs with grad mode off, but in training mode",
        event=forward,
        story=[reason, (read.site, "its result is read here")],
        advice="call `eval()` before evaluating, and `train()` after",
        variant="evaluated",
        presumes=_that_the_mode_matters(use),
    )


def _samples_one_input(trace: Trace, forward: Forward) -> bool:
    """A loop gives the model the same input in each turn, which only makes sense if the results are random."""
    call, loop = forward.site.node, next(iter(written_loops(forward.site)), None)
    inside = [] if loop is None else list(ast.walk(loop.node))
    if not isinstance(call, ast.Call) or call not in inside:
        return False
    changed = {each.id for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    is_same = all(isinstance(each, ast.Name) and each.id not in changed for each in call.args)
    trains = any(loop in written_loops(each.site) for each in trace.of(Backward))
    return bool(call.args) and is_same and not trains and not facts_of(inside[0]).writes


def _why_in_training_mode(trace: Trace, passes: Passes, forward: Forward) -> Note | None:
    """The place that left it in training mode. None if the mode may be meant, as when sampling with dropout."""
    for other in reversed(passes.all[: passes.all.index(forward)]):
        if other.module is forward.module and other.switch is forward.switch and passes.training_of(other):
            return other.site, "trains in this mode"
    module = forward.module
    if forward.switch is None and isinstance(module, Instance) and module.site.time > trace.entered:
        loads = (each for each in trace.between(Loaded, 0, forward.site.time) if each.module is module)
        return next(((each.site, "loading weights leaves it in training mode") for each in loads), None)
    return None


def _is_part_of_a_step(trace: Trace, forward: Forward) -> bool:
    """A look at the model in every turn of the loop that trains it, as when an agent acts, is no evaluation."""
    loops = written_loops(forward.site)
    return bool(loops) and any(
        written_loops(backward.site)[:1] == loops[:1] and not loops[0].periodic for backward in trace.of(Backward)
    )


def _dropout_that_stays_on(forward: Forward, uses: list[ModeUse]) -> Iterator[Diagnosis]:
    for use in uses:
        is_new = isinstance(use.module, Instance) and use.module.site.time > forward.site.time
        if use.dependence == "dropout" and use.training and use.switch is None and (is_new or use.module is None):
            yield Diagnosis(
                CODE,
                Cost.HARMS,
                "this dropout stays on in evaluation mode, so the results are random",
                site=use.site,
                label="is built anew, in training mode" if is_new else "`training` is True unless it is given",
                event=forward,
                outcome="runs in evaluation mode",
                advice="build the layer in `__init__`" if is_new else "pass `training=self.training`",
                variant="new-layer" if is_new else "function",
            )
