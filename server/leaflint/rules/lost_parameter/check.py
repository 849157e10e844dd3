"""A module holds a tensor that was meant to be a parameter, but is not one."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import Backward, Optimizer, Stored
from leaflint.model.graph.tensors import Tensor, leaves_behind
from leaflint.model.optim import optimizers
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, quoted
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
        elif not (has_unknown_optimizer or trace.fails() or leaf.exposed_at) and _gets_unread_gradients(leaf):
            optimizer = optimizer_over(trace, stored.module)
            if optimizer is not None and not leaf.writes and not leaf.data_writes:
                yield Diagnosis(
                    CODE,
                    Cost.HARMS,
                    f"{name} requires grad but is not an `nn.Parameter`, so it is never trained",
                    site=tensor.site,
                    label="a plain tensor, which `parameters()` leaves out",
                    event=stored,
                    story=[(optimizer.site, "this optimizer does not get it")],
                    advice="wrap it in `nn.Parameter`",
                    variant="plain",
                    tensor=tensor,
                )


def _gets_unread_gradients(leaf: Tensor) -> bool:
    return not leaf.is_parameter and leaf.ever_reached and not any(c.read for c in leaf.contributions)


def _leaf_behind(tensor: Tensor) -> Tensor | None:
    """The one leaf that a tensor is, or is computed from."""
    if not tensor.requires_grad or not tensor.traced:
        return None
    leaves = [tensor] if tensor.node is None else leaves_behind(tensor.node.edges)
    return leaves[0] if len(leaves) == 1 else None
