"""Repairs for gradients that are never cleared."""

from __future__ import annotations

import ast

from leaflint.fixes.editing import aliases, sites, statements, syntax, variables
from leaflint.fixes.editing.attempt import Unfit, expect, fix, present, require
from leaflint.fixes.repairs import updates, writes
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Function
from leaflint.model.events import Step
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.finding import Fix

_TITLE = "Start each step from zero: call `{}`"


def _clearing(diagnosis: Diagnosis) -> str:
    require(isinstance(diagnosis.event, Step) or diagnosis.variant == "piled")
    require(not (isinstance(diagnosis.event, Step) and _is_cleared_by_its_model(diagnosis.event)))
    require(syntax.called(diagnosis.event.site.node) == "step")
    return f"{_optimizer(diagnosis.event.site)}.zero_grad()"


def _may_accumulate(diagnosis: Diagnosis) -> bool:
    """A library that runs the backward, or an optimizer that is not torch's own, may skip steps to add gradients up."""
    step = diagnosis.event
    if not isinstance(step, Step) or not all(_is_torchs_backward(each.backward.site) for each in step.applied):
        return True
    built, site = step.optimizer.site, diagnosis.site
    if aliases.qualified(built.file, built.node).startswith("torch.optim."):
        return False
    blocks = ((each.file, outer) for each in site.stack() for outer in syntax.enclosing(each.file, each.statement))
    contexts = [(file, item.context_expr) for file, outer in blocks for item in getattr(outer, "items", ())]
    is_in_a_window = any(not aliases.qualified(file, context).startswith("torch.") for file, context in contexts)
    # Code that looks at the gradients after the step needs them to be still there.
    return is_in_a_window or not syntax.uses_attribute([site.file.tree], "grad")


def _is_torchs_backward(site: Site) -> bool:
    call = expect(site.node, ast.Call)
    return aliases.qualified(site.file, call).startswith("torch.") or not (call.args or syntax.keyword(call, "loss"))


def add_the_brackets(diagnosis: Diagnosis) -> Fix:
    return updates.call_it(diagnosis.event.site, "zero_grad")


def clear_after_the_step(diagnosis: Diagnosis) -> Fix:
    """A wrapper that skips a step skips this clearing with it, whereas one before the backward would drop a batch."""
    step, code = diagnosis.event.site, _clearing(diagnosis)
    require(not _has_a_closure(diagnosis) and (_may_accumulate(diagnosis) or _first_backward(diagnosis) is None))
    expect(step.statement, ast.Expr)
    return fix(
        f"{_TITLE.format(code)} after it", statements.insert_after(step.file, updates.end_of_scaled_step(step), code)
    )


def _has_a_closure(diagnosis: Diagnosis) -> bool:
    return any(each.node is diagnosis.event.site.node for each in diagnosis.site.stack())


def clear_before_backward(diagnosis: Diagnosis) -> Fix:
    file, code, first = diagnosis.event.site.file, _clearing(diagnosis), present(_first_backward(diagnosis))
    # Gradients that another phase leaves behind can only be cleared here.
    require(_has_a_closure(diagnosis) or _is_torchs_backward(diagnosis.site))
    require(_has_a_closure(diagnosis) or not _may_accumulate(diagnosis) or _has_other_steps(diagnosis))
    title = _TITLE.format(code)
    block = syntax.block_of(file, first)
    late = [each for each in block[block.index(first) :] if ast.unparse(each).startswith(code.removesuffix(")"))]
    if not late:
        return fix(title, statements.insert_before(file, first, code))
    # Another backward adds to these gradients after they are cleared.
    earlier = syntax.preceding(file, first)
    steps = [index for index, each in enumerate(earlier) if syntax.calls([each], "step", "backward")]
    has_docstring = isinstance(getattr(block[0], "value", None), ast.Constant) and isinstance(block[0], ast.Expr)
    anchor = block[steps[-1] + 1 if steps else has_docstring]
    return fix("Clear the gradients before their backward", statements.move_before(file, late[:1], anchor))


def _has_other_steps(diagnosis: Diagnosis) -> bool:
    step = diagnosis.event.site
    return any(syntax.called(node) == "step" and node is not step.node for node in ast.walk(sites.scope(step)))


def clear_by_hand(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant == "by-hand")
    site = sites.origin(diagnosis)
    block, edits = syntax.block_of(site.file, site.statement), []
    for statement in block:
        grads = {path for path in variables.reads([statement]) if path.endswith(".grad")}
        later = variables.reads(syntax.following(site.file, statement)) | variables.binds(block)
        if writes.is_only_a_write(statement) and len(grads) == 1 and grads.isdisjoint(later):
            edits += statements.insert_after(site.file, statement, f"{grads.pop()}.zero_()")
    return fix("Start each step from zero: clear `.grad` after the update", edits)


def _is_cleared_by_its_model(step: Step) -> bool:
    """Then the optimizer holds parameters that the model has dropped, and clearing them mends nothing."""
    site, sources = step.site, step.optimizer.sources
    block = syntax.walk(syntax.block_of(site.file, site.statement))
    clears = (node for node in block if isinstance(node, ast.Attribute) and node.attr == "zero_grad")
    cleared = [sites.value_of(site, clear.value) for clear in clears]
    return bool(sources) and all(source in cleared for source in sources)


def _optimizer(step: Site) -> str:
    """`optimizer.step()`, `optimizer.step(closure)` or `scaler.step(optimizer)`."""
    call = expect(step.node, ast.Call)
    for given in call.args[:1]:
        if syntax.is_plain(given) and not isinstance(sites.value_of(step, given), Function):
            return present(syntax.path_of(given))
    return present(syntax.path_of(syntax.receiver(call)))


def _first_backward(diagnosis: Diagnosis) -> ast.stmt | None:
    """The statement from which a step's gradients are computed, if it runs exactly once for each step."""
    event, step = diagnosis.event, diagnosis.event.site
    backwards = [each.backward.site for each in event.applied] if isinstance(event, Step) else [diagnosis.site]
    last = max(backwards, key=lambda site: site.time)
    if any(each.node is step.node for each in last.stack()):
        # The optimizer calls a closure, perhaps several times in one step.
        return last.statement if syntax.is_inside(last.file, last.node, sites.scope(step)) else None
    try:
        _, first, holder = sites.side_by_side(last, step)
    except Unfit:
        return None
    if holder is not step.statement or first is holder:
        return None
    own = {sites.seen_from(each, step) for each in backwards}
    made = {statement for site in own if site is not None for statement in syntax.enclosing(step.file, site.node)}
    for statement in reversed(syntax.preceding(step.file, first)):
        if syntax.calls([statement], "step"):
            break
        first = statement if statement in made else first
    return first


REPAIRS = (add_the_brackets, clear_after_the_step, clear_before_backward, clear_by_hand)
