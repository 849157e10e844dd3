"""A module holds a tensor that was meant to be a parameter, but is not one."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from leaflint.index.facts import facts_of
from leaflint.interpreter.objects import classes
from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.model.events import Backward, Optimizer, Stored
from leaflint.model.graph.tensors import Tensor, leaves_behind
from leaflint.model.optim import optimizers
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, Note, quoted
from leaflint.rules.evidence.stacks import runs_in
from leaflint.rules.evidence.untrained import optimizer_over
from leaflint.rules.policy import Cost

CODE = "lost-parameter"


def check(trace: Trace) -> Iterator[Diagnosis]:
    held = {tensor for optimizer in trace.of(Optimizer) for tensor in optimizers.held_by(optimizer)}
    held |= {tensor for backward in trace.of(Backward) for tensor in backward.inputs or ()}
    has_unknown_optimizer = any(optimizers.is_open(optimizer) for optimizer in trace.of(Optimizer))
    for stored in trace.of(Stored):
        tensor = stored.value
        if not isinstance(tensor, Tensor) or tensor.is_parameter or not runs_in(stored.site, "__init__"):
            continue
        name, leaf = quoted(stored.site, stored.site.node), _leaf_behind(tensor)
        if leaf is None or leaf in held or leaf.site.frame is not stored.site.frame:
            continue
        if leaf.is_parameter and leaf.owner is None and leaf.site.statement is stored.site.statement:
            message = f"{name} is a copy of the Parameter, not the Parameter, so it is never trained"
            yield Diagnosis(
                CODE,
                Cost.HARMS,
                message,
                site=tensor.site,
                label="gives a plain tensor, which `parameters()` leaves out",
                event=stored,
                advice="wrap the finished tensor in `nn.Parameter`",
                variant="copied",
                tensor=tensor,
            )
        elif not (has_unknown_optimizer or trace.fails() or leaf.exposed_at or leaf.writes or leaf.data_writes):
            optimizer = optimizer_over(trace, stored.module)
            if optimizer is not None and _gets_unread_gradients(leaf):
                yield _plain_tensor(stored, tensor, [(optimizer.site, "this optimizer does not get it")])
            elif leaf is tensor and not trace.of(Optimizer) and not trace.of(Backward) and _is_only_a_weight(stored):
                by_name = Presumption(Ground.USUAL, "unless an optimizer is given it by name")
                yield replace(_plain_tensor(stored, tensor, []), presumes=[by_name])


def _plain_tensor(stored: Stored, tensor: Tensor, story: list[Note]) -> Diagnosis:
    return Diagnosis(
        CODE,
        Cost.HARMS,
        f"{quoted(stored.site, stored.site.node)} requires grad but is not an `nn.Parameter`, so it is never trained",
        site=tensor.site,
        label="a plain tensor, which `parameters()` leaves out",
        event=stored,
        story=story,
        advice="wrap it in `nn.Parameter`",
        variant="plain",
        tensor=tensor,
    )


def _is_only_a_weight(stored: Stored) -> bool:
    """`forward` computes with it, and nothing in its class hands it out, replaces it or looks at its gradient."""
    methods = [method for _, method in classes.methods_of(stored.module.cls)]
    users = [method for method in methods if stored.name in facts_of(method).attributes]
    if {method.name for method in users} != {"__init__", "forward"}:
        return False
    if any("grad" in facts_of(method).attributes or "backward" in facts_of(method).calls for method in users):
        return False
    in_constructor = (node for method in users if method.name == "__init__" for node in ast.walk(method))
    is_read = any(getattr(node, "attr", "") == stored.name and node is not stored.site.node for node in in_constructor)
    return not is_read and not any(stored.name in facts_of(each).assigned for each in users if each.name == "forward")


def _gets_unread_gradients(leaf: Tensor) -> bool:
    return not leaf.is_parameter and leaf.ever_reached and not any(c.read for c in leaf.contributions)


def _leaf_behind(tensor: Tensor) -> Tensor | None:
    """The one leaf that a tensor is, or is computed from."""
    if not tensor.requires_grad or not tensor.traced:
        return None
    leaves = [tensor] if tensor.node is None else leaves_behind(tensor.node.edges)
    return leaves[0] if len(leaves) == 1 else None
