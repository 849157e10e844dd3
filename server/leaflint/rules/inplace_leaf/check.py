"""A leaf that requires grad, or a view of one, is changed in place."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, Note, callers, made, raises, subject
from leaflint.rules.policy import Cost


def check(trace: Trace) -> Iterator[Diagnosis]:
    for refused in trace.refusals("leaf-write", "leaf-view-write"):
        tensor, site = refused.tensor, refused.site
        leaf = tensor if refused.why == "leaf-write" else tensor.base or tensor
        what = "a leaf" if leaf is tensor or isinstance(site.node, ast.Subscript) else "a view of a leaf"
        quote = "a leaf" if leaf is tensor else "a view of a leaf"
        origin = leaf.flagged_at if leaf.flagged_at and leaf.flagged_at.time <= site.time else leaf.site
        story: list[Note] = [(origin, "the leaf requires grad from here on"), *callers(site, origin)]
        if leaf is not tensor and tensor.site.statement is not site.statement:
            story.append(made(tensor, "the view is taken here"))
        yield Diagnosis(
            "inplace-leaf",
            Cost.RAISES,
            f"{subject(site)} is {what} that requires grad, and is changed in place with grad mode on",
            site,
            "",
            refused,
            raises(f"{quote} Variable that requires grad is being used in an in-place operation"),
            story,
            "to set its values, write under `torch.no_grad()`; to compute with it, make a new tensor",
            variant=refused.why,
            tensor=tensor,
        )
    for refused in trace.refusals("out-argument"):
        yield Diagnosis(
            "inplace-leaf",
            Cost.RAISES,
            "`out=` is given while an operand requires grad and grad mode is on",
            refused.site,
            "",
            refused,
            raises("functions with out=... arguments don't support automatic differentiation"),
            [made(refused.tensor, "this requires grad")],
            "use the result that the function returns, or call it under `torch.no_grad()`",
            variant=refused.why,
        )
