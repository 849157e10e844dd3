"""The run goes on past a fault, to find others. This drops the ones that only follow from it, or repeat it."""

from __future__ import annotations

from typing import Final

from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.evidence.passes import share_a_loop
from leaflint.rules.policy import Cost

# What a refused operation leaves undone, and so brings about later.
_LEADS_TO: Final = {
    "inside-transform": ("no-graph",),
    "integer-flag": ("grad-none", "no-graph", "unused-input"),
    "view-write": ("no-graph",),
    "optimized": ("second-backward", "inplace-saved"),
}
_LOSES_PARAMETERS: Final = ("stale-optimizer", "unregistered-module", "lost-parameter")
_STARVES: Final = (*_LOSES_PARAMETERS, "silent-cut", "constant-term", "bad-freeze", "no-graph", "checkpoint-misuse")


def without_consequences(diagnoses: list[Diagnosis]) -> list[Diagnosis]:
    errors = [diagnosis for diagnosis in diagnoses if diagnosis.cost is Cost.RAISES]
    kept = [later for later in diagnoses if not any(_follows(later, first) for first in errors)]
    return [one for one in kept if not any(_is_told_better(one, other) for other in kept)]


def _is_told_better(one: Diagnosis, other: Diagnosis) -> bool:
    """Two rules can see one mistake from two sides."""
    match one.code, other.code:
        case "eval-graph", "graph-leak":
            return other.variant == "evaluation" and share_a_loop(one.site, other.site)
        case "constant-term", "silent-cut" if one.site.node is other.site.node:
            return True
        case "silent-cut" | "constant-term", "bad-freeze":
            return other.variant == "lasting" and other.site.time < one.site.time
        case "bad-freeze", "no-graph":
            return one.variant == "lasting"
        case "step-order", _ if one.variant == "unreached":
            return other.code in _STARVES
        case "step-order", "step-order":
            return one.variant == "every-batch" and other.variant == "scaled-clip"
    return one.code == "unoptimized-parameter" and (other.code in _LOSES_PARAMETERS or other.variant == "unreached")


def _follows(later: Diagnosis, first: Diagnosis) -> bool:
    if later.event.site.time <= first.event.site.time:
        return False
    if later.event.site.node is first.event.site.node and later.site.node is first.site.node:
        return True
    is_related = later.code == "no-graph" or first.variant == "optimized" or later.tensor is first.tensor
    return is_related and later.code in _LEADS_TO.get(first.variant, ())
