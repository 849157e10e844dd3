"""Cuts that keep a part from learning, as its author most likely wants."""

from __future__ import annotations

from leaflint.model.events import Backward, Loaded
from leaflint.model.nn import modules
from leaflint.model.trace import Trace
from leaflint.model.unknown.shadows import known_tensor
from leaflint.rules.evidence.losses import losses, nodes_behind, only_weighs
from leaflint.rules.evidence.starved import Starved


def may_be_meant(trace: Trace, starved: Starved) -> bool:
    """Nothing has unfrozen the part, which would show that it is to learn."""
    if starved.cut.kind not in ("no_grad", "detach") or any(leaf.flagged_at for leaf in starved.parameters):
        return False
    return _is_a_fixed_backbone(trace, starved) or _gives_the_target(trace, starved)


def _is_a_fixed_backbone(trace: Trace, starved: Starved) -> bool:
    """Its weights come from elsewhere, and it runs with grad mode off before new layers that learn."""
    if starved.cut.kind != "no_grad" or not isinstance(starved.backward, Backward):
        return False
    loaded = {tensor for each in trace.of(Loaded) for tensor in modules.tensors_below(each.module)}
    learning = (each.leaf for each in starved.backward.contributions if each.leaf.is_parameter and each.stepped_by)
    return not loaded.issuperset(learning) and all(leaf.stands_for or leaf in loaded for leaf in starved.parameters)


def _gives_the_target(trace: Trace, starved: Starved) -> bool:
    """Its result is what a loss compares the prediction with, as in distilling a random network."""
    roots = next((roots for end, roots in losses(trace) if end is starved.backward), [])
    targets = (known_tensor(node.arguments.get("target")) for node in nodes_behind(roots, only_weighs))
    return any(
        each and each.cut and each.requires_grad is False and starved.cut in each.cut.history() for each in targets
    )
