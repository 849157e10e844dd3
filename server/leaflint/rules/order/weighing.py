"""Which slips of a run stand, given what the run did not see, and what each rests on."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Final

from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Ground, PlainStepClaim, Presumption
from leaflint.interpreter.state.values import MISSING, Instance, Symbol
from leaflint.model.events import Backward, Clear, Clip, LayerCall, Optimizer, Step, UnknownCall
from leaflint.model.graph.tensors import Tensor
from leaflint.model.optim.optimizers import is_open, may_wrap
from leaflint.model.optim.scalers import ScalerCall
from leaflint.model.trace import Power, Trace
from leaflint.model.unknown import claims
from leaflint.probe.order import mistakes
from leaflint.probe.order.mistakes import Mistake, Slip
from leaflint.rules.diagnosis import Diagnosis, assigned_to, quoted, subject
from leaflint.rules.evidence.optimizers import real_steps
from leaflint.rules.order import telling, traced
from leaflint.rules.order.telling import site_of
from leaflint.rules.policy import Cost


def diagnoses(trace: Trace, code: str) -> Iterator[Diagnosis]:
    for slip in traced.played(trace).slips:
        if slip.mistake.code == code and slip.holds() and _stands(trace, slip):
            yield _told(trace, slip)


def name_of(optimizer: object) -> str:
    made = optimizer.site if isinstance(optimizer, Optimizer) else None
    return quoted(made, assigned_to(made), "the optimizer") if made else "the optimizer"


def _stands(trace: Trace, slip: Slip) -> bool:
    """A call that PyTorch refuses has not done its part, so a slip around it may only follow from that."""
    times = [site_of(act).time for act in slip.acts]
    return not trace.fails(min(times), max(times)) and all(each(trace, slip) for each in _TESTS.get(slip.mistake, ()))


def _told(trace: Trace, slip: Slip) -> Diagnosis:
    told = telling.diagnosis(slip, _presumptions(trace, slip), name_of(slip.optimizer))
    if slip.mistake is mistakes.NOTHING_SCALED and trace.entered:  # The caller may have scaled something.
        told.cost, told.outcome = Cost.HARMS, mistakes.NOT_SCALED.outcome
    elif slip.mistake is mistakes.NO_BACKWARD and isinstance(told.site.node, ast.stmt):
        # A trainer's step is shown where its hook ends.
        told.message, told.advice = "the training step ends here with no loss, so nothing is trained", "return the loss"
    elif slip.mistake is mistakes.UNREACHED and isinstance(slip.optimizer, Optimizer):
        told.cost, told.outcome = Cost.FREEZES, told.label
        told.site, told.label = slip.optimizer.site, "holds parameters that the loss does not depend on"
    return told


def _presumptions(trace: Trace, slip: Slip) -> list[Presumption]:
    optimizer, blamed, shows = slip.optimizer, slip.blamed.origin, slip.shows_at.origin
    if slip.mistake.code == "scaler-misuse" or slip.mistake is mistakes.SCALED_CLIP:
        return about_the_scaler(shows if isinstance(shows, ScalerCall) else trace.of(ScalerCall)[0])
    if not isinstance(optimizer, Optimizer):
        return []
    if slip.mistake.code == "scheduler-order" and isinstance(blamed, Step):
        return [] if may_wrap(blamed.optimizer.value, optimizer.value) else [claims.is_a_scheduler(blamed.site)]
    if slip.mistake is mistakes.PILED and not isinstance(optimizer.value, Instance):
        condition = f"unless {subject(shows.site, 'the optimizer')} clears them itself"
        return [Presumption(Ground.USUAL, condition, None if optimizer.cleared else PlainStepClaim())]
    return []


def about_the_scaler(call: ScalerCall) -> list[Presumption]:
    """Without a GPU, a scaler that is meant for one turns itself off."""
    if call.enabled is None or call.scaler.enabled is MISSING:
        return [telling.SCALES]
    return [] if call.scaler.device == "cpu" else [Presumption(Ground.USUAL, "on a GPU")]


def _is_surely_not_cleared(trace: Trace, slip: Slip) -> bool:
    """An unknown object that only ever gets `zero_grad()` may be the model, or the same optimizer by another name."""
    step, first = slip.shows_at.origin, site_of(slip.story[0][0])
    is_unknown = isinstance(step.optimizer.value, Symbol) and not step.optimizer.cleared
    return not trace.fails(0, step.site.time) and not any(
        (is_unknown or is_open(each)) and not each.stepped if (each := clear.optimizer) else is_unknown
        for clear in trace.between(Clear, first.time, step.site.time)
    )


def _is_seen_to_reach(trace: Trace, slip: Slip) -> bool:
    stray, step = slip.story[0][0].origin, slip.shows_at.origin
    return any(each.backward is stray and not each.presumed for each in step.applied)


def _is_for_the_same_optimizer(trace: Trace, slip: Slip) -> bool:
    """An unknown loss is presumed to reach every unknown optimizer, but a new one may be for another."""
    later, step = slip.story[0][0].origin, slip.shows_at.origin
    places = [each.backward.site.node for each in step.applied]
    is_alone = all(each.optimizer is step.optimizer for each in real_steps(trace))
    return is_alone or places.count(later.site.node) > 1 or _is_seen_to_reach(trace, slip)


def _is_no_warm_up(trace: Trace, slip: Slip) -> bool:
    """A loop that holds its steps back only until its counter passes some number has no windows."""
    step = site_of(slip.shows_at)
    loop = site_of(slip.story[0][0]).loop_between(step)
    return loop is None or loop.periodic or all(each not in loop.turning_points for each in step.branches())


def _is_no_retry(trace: Trace, slip: Slip) -> bool:
    """A loop that ends as soon as one backward has worked drops the others on purpose."""
    lost, step = site_of(slip.story[0][0]), site_of(slip.shows_at)
    inner = {turn.loop.node for turn in lost.iterations()} - {turn.loop.node for turn in step.iterations()}
    bodies = (syntax.statements_in(loop.body) for loop in inner if isinstance(loop, ast.For | ast.While))
    return not any(isinstance(each, ast.Break) for body in bodies for each in body)


def _is_lost_unseen(trace: Trace, slip: Slip) -> bool:
    """Where it is not known what a backward reaches, whatever could read any gradient could read these."""
    backward, clear = slip.story[0][0].origin, site_of(slip.blamed)
    doubted = trace.doubted(Power.FILL_AND_USE, backward.site.time, clear.time)
    return not backward.open or not (doubted.everything or doubted.some)


def _is_no_turn_of_another(trace: Trace, slip: Slip) -> bool:
    """What is dropped once, in an earlier turn, or after another optimizer's step, is dropped on purpose."""
    lost = site_of(slip.story[0][0])
    is_repeated = sum(other.site.node is lost.node for other in trace.of(Backward)) > 1
    shares_a_turn = lost.iteration is not None and lost.loop_between(site_of(slip.shows_at)) is None
    return is_repeated and shares_a_turn and not trace.between(Step, lost.time, site_of(slip.blamed).time)


def _has_no_test_of_its_own(trace: Trace, slip: Slip) -> bool:
    """A clearing behind its own test drops a bad batch, or starts a window that the run cannot count."""
    others = (site_of(slip.shows_at), site_of(slip.story[0][0]))
    shared = {ast.dump(branch.test) for site in others for branch in site.branches()}
    own = site_of(slip.blamed).branches()
    return all(ast.dump(each.test) in shared or syntax.takes_a_remainder(each.test) for each in own)


def _runs_in_every_turn(trace: Trace, slip: Slip) -> bool:
    """A run gives an open test one answer for all turns, which is wrong if the loop changes what is tested."""
    site = site_of(slip.blamed)
    loops = (turn.loop.node for turn in site.iterations())
    bodies = (syntax.statements_in(each.body) for each in loops if isinstance(each, ast.For | ast.While))
    changed = {syntax.last_name(target) for body in bodies for each in body for target in syntax.targets_of(each)}
    tests = (each.test for each in site.branches() if not syntax.takes_a_remainder(each.test))
    return not any(facts_of(test).mentions(name) for test in tests for name in changed)


def _shares_a_turn(trace: Trace, slip: Slip) -> bool:
    return site_of(slip.story[0][0]).loop_between(site_of(slip.blamed)) is None


def _follows_a_forward(trace: Trace, slip: Slip) -> bool:
    """The loop runs a model, and nothing that was out of sight has reached the optimizer's parameters."""
    step: Step = slip.shows_at.origin
    earlier = [each.site for each in trace.between(Step, 0, step.site.time) if each.optimizer is step.optimizer]
    start, end = earlier[-1].time, step.site.time
    return (
        earlier[-1].loop_between(step.site) is not None
        and bool(trace.between(LayerCall, start, end) or trace.between(UnknownCall, start, end))
        and not _is_reached_for_its_own_sake(trace, step)
        and not trace.passed_over(start, end)
        and not trace.fails()
    )


def _is_reached_for_its_own_sake(trace: Trace, step: Step) -> bool:
    """A backward that another optimizer applies may only pass through, as a generator's does through its critic."""
    reached = {tensor for tensor in (*step.held, step.optimizer.rest) if tensor.ever_reached}
    passed: set[Tensor] = set()
    for backward in trace.of(Backward) if reached else ():
        own = [each for each in backward.contributions if each.leaf in reached]
        is_for_another = any(each.stepped_by for each in backward.contributions)
        if not reached.isdisjoint(backward.possible) or any(each.used or not is_for_another for each in own):
            return True
        passed.update(each.leaf for each in own)
    return passed != reached


def _is_wholly_seen(trace: Trace, slip: Slip) -> bool:
    backward, step = slip.story[0][0].origin, slip.shows_at.origin
    is_trainable = bool(step.held) and all(each.requires_grad and each.traced for each in step.held)
    return is_trainable and bool(backward.contributions) and not backward.open and not is_open(step.optimizer)


def _is_never_allowed_for(trace: Trace, slip: Slip) -> bool:
    """A program that unscales only at times knows when its scaler is on, and one that asks for the scale may use it."""
    clip: Clip = slip.blamed.origin
    function = clip.site.frame.function
    unscalings = facts_of(function.node if function else clip.site.file.tree).calls.get("unscale_", ())
    calls = trace.of(ScalerCall)
    asks = clip.limit is None and any(not each.method for each in calls)
    return bool(slip.story) and not asks and {each.site.node for each in calls}.issuperset(unscalings)


def _is_surely_not_updated(trace: Trace, slip: Slip) -> bool:
    """Between two calls of an entry point, any function of its file that calls a plain `update()` may run."""
    second = site_of(slip.blamed)
    loop = site_of(slip.story[0][0]).loop_between(second)
    if loop is None or not isinstance(loop.node, ast.FunctionDef):
        return True
    functions = signs.of(second.file).functions.facts.values()
    return all(call.args or call.keywords for facts in functions for call in facts.calls.get("update", ()))


def _is_never_unscaled(trace: Trace, slip: Slip) -> bool:
    """With `update()` but no step of the scaler, that call is the one that raises."""
    return slip.shows_at.origin.optimizer.proved and all(each.method for each in trace.of(ScalerCall))


def _is_in_the_training_loop(trace: Trace, slip: Slip) -> bool:
    """A loop that only steps the scheduler winds it forward on purpose, as when a run is resumed."""
    advance, first = site_of(slip.blamed), slip.story[0][0].origin
    turn = advance.iteration
    if turn is None or all(other.loop is not turn.loop for other in first.site.iterations()):
        return False
    others = (step for step in real_steps(trace) if step.site.time < advance.time)
    return (
        first.optimizer not in trace.doubted(Power.USE, turn.loop.started, advance.time)
        and not any(
            may_wrap(step.optimizer.value, first.optimizer.value) or not step.optimizer.sources for step in others
        )
        and not (isinstance(slip.blamed.origin, Step) and _is_written_after(advance, first.site))
    )


def _is_written_after(advance: Site, step: Site) -> bool:
    """It came first only because the optimizer sat out a turn."""
    return advance.frame is step.frame and advance.statement.lineno > step.statement.lineno


_TESTS: Final[dict[Mistake, tuple[Callable[[Trace, Slip], bool], ...]]] = {
    mistakes.PILED: (_is_surely_not_cleared,),
    mistakes.MIXED: (_is_seen_to_reach,),
    mistakes.WINDOW_WIPED: (_is_no_warm_up, _is_no_retry, _is_lost_unseen, _has_no_test_of_its_own),
    mistakes.WIPED: (_has_no_test_of_its_own,),
    mistakes.WINDOW_CLIPPED: (_runs_in_every_turn,),
    mistakes.WINDOW_SCHEDULED: (_runs_in_every_turn,),
    mistakes.FIRST_LOST: (_is_no_turn_of_another, _is_lost_unseen, _has_no_test_of_its_own),
    mistakes.STEPPED_TWICE: (_shares_a_turn,),
    mistakes.LATE_CLIP: (_shares_a_turn,),
    mistakes.EARLY_CLIP: (_shares_a_turn,),
    mistakes.NO_BACKWARD: (_follows_a_forward,),
    mistakes.UNREACHED: (_follows_a_forward, _is_wholly_seen),
    mistakes.SCALED_CLIP: (_is_never_allowed_for,),
    mistakes.NO_UPDATE: (_is_surely_not_updated,),
    mistakes.UNSCALED_LATE: (_is_surely_not_updated,),
    mistakes.UNSCALED_TWICE: (_is_surely_not_updated,),
    mistakes.UNSCALED_EARLY: (_is_for_the_same_optimizer,),
    mistakes.BYPASSED: (_is_never_unscaled,),
    mistakes.EARLY_SCHEDULE: (_is_in_the_training_loop, _runs_in_every_turn),
}
