"""A tensor that requires grad is turned into a NumPy array."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from leaflint.model.events import Refused
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, made, name_of, quoted, raises, subject
from leaflint.rules.policy import Cost


def check(trace: Trace) -> Iterator[Diagnosis]:
    for refused in trace.refusals("numpy"):
        tensor = refused.tensor
        yield Diagnosis(
            "numpy-grad",
            Cost.RAISES,
            f"{_offender(refused)} requires grad, so it cannot become a NumPy array",
            site=refused.site,
            label="",
            event=refused,
            outcome=raises("Can't call numpy() on Tensor that requires grad"),
            story=[made(tensor, "this requires grad")],
            advice="detach it if no gradient has to pass through the array; otherwise stay with torch functions",
            tensor=tensor,
        )


def _offender(refused: Refused) -> str:
    site = refused.site
    if refused.argument and isinstance(site.node, ast.Call):
        return quoted(site, next(iter(site.node.args[refused.argument :]), None), "this tensor")
    if isinstance(site.node, ast.BinOp):
        return quoted(site, site.node.left)
    is_named = isinstance(site.node, ast.Call) and not any(keyword.arg == "p" for keyword in site.node.keywords)
    return subject(site) if is_named else name_of(refused.tensor)
