"""Repairs for the order of a `GradScaler`'s calls."""

from __future__ import annotations

import ast

from leaflint.fixes.editing import expressions, sites, statements, syntax, variables
from leaflint.fixes.editing.attempt import expect, fix, require
from leaflint.interpreter.state.frames import Site
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.finding import Fix


def _receiver(site: Site) -> str:
    return site.file.segment(syntax.receiver(site.node))


def update_after_the_step(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant in ("step-step", "step-unscale_"))
    step = sites.origin(diagnosis)
    require(step.loop_between(diagnosis.site) is not None)
    scaler = _receiver(step)
    steps = [
        each
        for each in syntax.simple_statements(sites.scope(step).body)
        if syntax.called_by(each) == "step" and ast.unparse(each).startswith(f"{scaler}.step(")
    ]
    require(steps and all(each in syntax.block_of(step.file, step.statement) for each in steps))
    code = f"{scaler}.update()"
    return fix(f"End the scaler's step: call `{code}`", statements.insert_after(step.file, steps[-1], code))


def scale_the_loss(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant == "not-scaled")
    site, step = diagnosis.site, diagnosis.event.site
    require(site.frame is step.frame)
    edits = expressions.surround(site.file, syntax.receiver(site.node), f"{_receiver(step)}.scale(", ")")
    return fix("Scale the loss before backward", edits)


def _scaler_of(backward: Site) -> str:
    loss = syntax.receiver(backward.node)
    if isinstance(loss, ast.Name):
        loss = expect(variables.definition(backward.file, loss), ast.Assign).value
    require(syntax.called(loss) == "scale")
    return backward.file.segment(syntax.receiver(loss))


def step_through_the_scaler(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant in ("bypassed", "idle-update") and len(diagnosis.story) == 1)
    is_updated = diagnosis.variant == "idle-update"
    step, use = (sites.origin(diagnosis), diagnosis.site) if is_updated else (diagnosis.site, sites.origin(diagnosis))
    require(step.frame is use.frame and not expect(step.node, ast.Call).args)
    scaler = _receiver(use) if is_updated else _scaler_of(use)
    code = f"{scaler}.step({_receiver(step)})" + ("" if is_updated else f"\n{scaler}.update()")
    return fix("Step through the scaler", statements.replace(step.file, syntax.bare_call(step.file, step.node), code))


REPAIRS = (update_after_the_step, scale_the_loss, step_through_the_scaler)
