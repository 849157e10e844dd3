"""Repairs for `zero_grad`, clipping and `step` in the wrong order."""

from __future__ import annotations

import ast
from dataclasses import replace
from itertools import islice

from leaflint.fixes.editing import sites, statements, syntax, variables
from leaflint.fixes.editing.attempt import Unfit, expect, fix, present, require
from leaflint.fixes.repairs import iterators, updates
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Function
from leaflint.model.events import Backward, Step
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.finding import Fix
from leaflint.source.file import SourceFile


def _only_calls(statement: ast.stmt, site: Site) -> bool:
    """Whether a statement does nothing but lead to a site, if under a condition or in a loop over parameters."""
    if isinstance(statement, ast.If | ast.For | ast.With):
        inner = [*statement.body, *getattr(statement, "orelse", ())]
        return len(inner) == 1 and _only_calls(inner[0], site)
    return any(step.statement is statement for step in site.stack())


def _own_backward(diagnosis: Diagnosis) -> Site | None:
    """The one just after the step, if the gradients that are cleared were for another optimizer, as in a GAN."""
    step, others = diagnosis.event.site, diagnosis.events_of(Step)
    if diagnosis.variant != "wiped" or not any(
        sites.origin(diagnosis).time < each.site.time < diagnosis.site.time for each in others
    ):
        return None
    later = (each.site for each in diagnosis.events_of(Backward) if each.site.time > step.time)
    return next((each for each in islice(later, 1) if step.loop_between(each) is None), None)


def clear_before_backward(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant in ("wiped", "first-lost"))
    site, backward, clear = sites.side_by_side(sites.origin(diagnosis), diagnosis.site)
    require(clear in syntax.following(site.file, backward) and _only_calls(clear, diagnosis.site))
    require(_own_backward(diagnosis) is None)
    if any(syntax.same(each, clear) for each in syntax.preceding(site.file, backward)):
        return fix("Keep these gradients for the step: remove this clearing", statements.remove(site.file, [clear]))
    require(not isinstance(clear, ast.For) or "None" in site.file.segment(clear))
    clears = _with_its_fellows(site.file, clear, diagnosis.event.site)
    return fix("Clear the gradients before backward", statements.move_before(site.file, clears, backward))


def _with_its_fellows(file: SourceFile, clear: ast.stmt, step: Site) -> list[ast.stmt]:
    """A clearing, and those beside it for the optimizers that step along with its own."""
    steps = updates.run_of(step.file, step.statement)
    stepped = variables.reads(steps) - {"self"}
    return [each for each in updates.run_of(file, clear) if each is clear or _receiver(each) in stepped]


def _receiver(call: ast.stmt) -> str | None:
    return syntax.path_of(syntax.receiver(expect(call, ast.Expr).value))


def clear_when_done(diagnosis: Diagnosis) -> Fix:
    """For a helper that clears and then steps, and does not have the backward."""
    require(diagnosis.variant == "wiped")
    site, clear, step = sites.side_by_side(diagnosis.site, diagnosis.event.site)
    require(sites.seen_from(sites.origin(diagnosis), site) is None and _only_calls(clear, diagnosis.site))
    clears, last = _with_its_fellows(site.file, clear, diagnosis.event.site), updates.run_of(site.file, step)[-1]
    return fix("Clear the gradients after the step", statements.move_after(site.file, clears, last))


def step_in_each_turn(diagnosis: Diagnosis) -> Fix:
    """For a step just after the loop that clears, unless that loop shows that it gathers the parts of one batch."""
    require(diagnosis.variant == "accumulation")
    origin, step = sites.origin(diagnosis), diagnosis.event.site
    site, loop, statement = sites.side_by_side(origin, step)
    require(
        isinstance(loop, ast.For) and statement is step.statement and not syntax.between(site.file, loop, statement)
    )
    backward = present(next((each for each in diagnosis.events_of(Backward) if each.site is origin), None))
    is_a_share = any(getattr(edge.target, "op", "") in ("div", "truediv", "mul") for edge in backward.edges)
    require(not is_a_share and not syntax.calls([sites.scope(site)], "chunk", "split"))
    require(
        len(syntax.loops_around(site.file, loop)) == 2 and isinstance(syntax.loops_around(site.file, loop)[1], ast.For)
    )
    outer = expect(syntax.loops_around(site.file, loop)[1], ast.For)
    # The turns of an epoch, whose batches do not depend on which epoch it is.
    require(variables.binds([outer.target]).isdisjoint(variables.reads([loop])))
    last = syntax.holder_in(site.file, expect(loop, ast.For).body, present(sites.seen_from(origin, site)).node)
    edits = statements.move_after(site.file, [statement], updates.end_of_gradients(site, last))
    return fix("Step after each backward", edits)


def step_after_backward(diagnosis: Diagnosis) -> Fix:
    own = _own_backward(diagnosis)
    require(diagnosis.variant == "early-step" or own)
    site, step, backward = sites.side_by_side(diagnosis.event.site, own or sites.origin(diagnosis))
    require(_only_calls(step, diagnosis.event.site))
    require(backward in syntax.following(site.file, step))
    last = updates.end_of_gradients(site, backward)
    return fix("Step after backward", statements.move_after(site.file, updates.run_of(site.file, step), last))


def clear_after_the_step(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant in ("accumulation", "wiped", "early-step"))
    clear, step = sites.meeting(diagnosis.site, diagnosis.event.site)
    file, statement = step.file, expect(clear.statement, ast.Expr)
    require(clear.node is diagnosis.site.node and statement not in syntax.block_of(file, step.statement))
    clears, steps = _with_its_fellows(file, statement, step), updates.run_of(file, step.statement)
    if any(syntax.same(each, statement) for each in syntax.block_of(file, step.statement)):
        return fix("Add up the gradients until the step: remove this clearing", statements.remove(file, clears))
    edits = statements.move_after(file, clears, updates.end_of_scaled_step(replace(step, statement=steps[-1])))
    return fix("Add up the gradients until the step: clear them after it", edits)


def add_the_step(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant == "no-step")
    optimizer = sites.result_of(sites.origin(diagnosis))
    for site in diagnosis.site.stack():
        if (name := sites.name_for(site, optimizer)) is not None:
            require("scale" not in site.text)
            code, last = f"{name}.step()", updates.end_of_steps(site, updates.end_of_gradients(site, site.statement))
            return fix(f"Apply the gradients: call `{code}`", statements.insert_after(site.file, last, code))
    raise Unfit


def add_the_scaled_step(diagnosis: Diagnosis) -> Fix:
    """For `scaler.scale(loss).backward()`. The step goes before the scaler's update."""
    require(diagnosis.variant == "no-step")
    site = diagnosis.site
    scaling = syntax.receiver(site.node)
    require(syntax.called(scaling) == "scale")
    scaler, optimizer = (
        site.file.segment(syntax.receiver(scaling)),
        sites.name_for(site, sites.result_of(sites.origin(diagnosis))),
    )
    later = syntax.following(site.file, site.statement)
    update = present(next((each for each in later if ast.unparse(each) == f"{scaler}.update()"), None))
    code, last = f"{scaler}.step({present(optimizer)})", updates.end_of_gradients(site, site.statement)
    require(update in syntax.following(site.file, last))
    return fix(f"Apply the gradients: call `{code}`", statements.insert_after(site.file, last, code))


def add_the_brackets(diagnosis: Diagnosis) -> Fix:
    return updates.call_it(
        diagnosis.site, present({"no-backward": "backward", "no-step": "step"}.get(diagnosis.variant))
    )


def add_the_backward(diagnosis: Diagnosis) -> Fix:
    """From the last number with a graph that the step's own block computes."""
    require(diagnosis.variant == "no-backward")
    site = diagnosis.site
    earlier = syntax.preceding(site.file, site.statement)
    require(not syntax.uses_attribute([sites.scope(site)], "backward") and not expect(site.node, ast.Call).args)
    targets = [each.targets[0] for each in earlier if isinstance(each, ast.Assign)]
    losses = [each for each in targets if (held := sites.tensor_of(site, each)) and held.shape == () and held.node]
    loss = present(next(reversed(losses), None))
    # Any other must be a term of it.
    flows = (variables.dependants(earlier, [syntax.statement_of(site.file, each)]) for each in losses)
    require(all(syntax.statement_of(site.file, loss) in flow for flow in flows))
    code, steps = f"{site.file.segment(loss)}.backward()", updates.run_of(site.file, site.statement)
    first = next((each for each in earlier if syntax.called_by(each).startswith("clip_grad")), steps[0])
    return fix(f"Compute the gradients: call `{code}`", statements.insert_before(site.file, first, code))


def clip_before_the_step(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant in ("late-clip", "early-clip"))
    stepped = sites.origin(diagnosis)
    site, clip, _ = sites.side_by_side(diagnosis.site, stepped)
    step = sites.meeting(diagnosis.site, stepped)[1]
    require(_only_calls(clip, diagnosis.site) and step.node is stepped.node and step.statement is not clip)
    clips = updates.run_of(site.file, clip) if step.statement not in updates.run_of(site.file, clip) else [clip]
    code, call = statements.code_of(site.file, clips), expect(step.node, ast.Call)
    if call.args and not syntax.calls([sites.scope(site)], "unscale_"):
        # `scaler.step(optimizer)`: the gradients are still multiplied by the loss scale.
        require(not isinstance(sites.value_of(site, call.args[0]), Function))
        code = f"{_unscaling(site, call)}\n{code}"
    edits = statements.insert_before(site.file, step.statement, code)
    return fix("Clip between backward and `step()`", edits + statements.remove(site.file, clips, comments=True))


def unscale_before_clipping(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant == "scaled-clip")
    clip, step = sites.meeting(diagnosis.site, diagnosis.event.site)
    call = expect(step.node, ast.Call)
    require(call is diagnosis.event.site.node and call.args)
    require(_unscaling(step, call) not in ast.unparse(sites.scope(step)))
    # It may be called only once for a step, so it goes before the first clipping, and outside any loop of them.
    first = present(next((each for each in syntax.preceding(step.file, step.statement) if _clips(each, clip)), None))
    return fix(
        "Unscale the gradients before clipping", statements.insert_before(step.file, first, _unscaling(step, call))
    )


def _clips(statement: ast.stmt, clip: Site) -> bool:
    return any(node is clip.node or syntax.called(node).startswith("clip_grad") for node in ast.walk(statement))


def _unscaling(site: Site, step: ast.Call) -> str:
    return f"{site.file.segment(syntax.receiver(step))}.unscale_({site.file.segment(step.args[0])})"


REPAIRS = (
    clear_before_backward,
    clear_when_done,
    step_after_backward,
    step_in_each_turn,
    clear_after_the_step,
    add_the_brackets,
    add_the_step,
    add_the_scaled_step,
    add_the_backward,
    clip_before_the_step,
    unscale_before_clipping,
    iterators.keep_in_a_list,
)
