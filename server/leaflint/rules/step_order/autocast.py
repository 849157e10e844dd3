"""The part of `step-order` about a step inside an autocast block, whose copies of the weights then go stale."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import Backward, Step
from leaflint.model.graph.tensors import Casts, Node, Tensor, mode_at, upstream
from leaflint.model.ops.optable import Trait
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.policy import Cost


def faults(trace: Trace, steps: list[Step]) -> Iterator[Diagnosis]:
    for step in steps:
        casts = mode_at(step.site).casts
        later = next((b for b in trace.of(Backward) if b.site.time > step.site.time), None) if casts else None
        if casts is None or later is None or not step.applied:
            continue
        changed = {contribution.leaf for contribution in step.applied}
        before, after = _casting(step.applied[0].backward, casts, changed), _casting(later, casts, changed)
        if before is None or after is None or after.site.time < step.site.time:
            continue
        if not any(before.site.time < time < after.site.time for time in casts.cleared):
            yield Diagnosis(
                "step-order",
                Cost.HARMS,
                "`step()` is inside this autocast block, so later forwards still use its copies of the old weights",
                site=casts.site,
                label="keeps its first copy of each weight until it ends",
                event=later,
                outcome="gives the gradient at the old weights",
                story=[(step.site, "changes the weights"), (after.site, "uses the old copy")],
                advice="put only the forward pass and the loss under autocast",
                variant="autocast",
            )


def _casting(backward: Backward, casts: Casts, weights: set[Tensor]) -> Node | None:
    """An op behind a backward that takes one of the weights from autocast's cache."""
    for node in upstream(backward.edges):
        if not isinstance(node, Node) or not mode_at(node.site).caches_casts or mode_at(node.site).casts is not casts:
            continue
        lowers = node.callee is not None or (node.entry is not None and Trait.CASTS in node.entry.traits)
        if lowers and any(edge.target in weights and "16" not in (edge.tensor.dtype or "") for edge in node.edges):
            return node
    return None
