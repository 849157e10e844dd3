"""Why it is not known whether a tensor requires grad, or is a leaf."""

from __future__ import annotations

from itertools import islice
from typing import Final

from leaflint.explore.obstacles import unknown_call, unknown_value
from leaflint.ide.facts import Remark
from leaflint.ide.recording import Snapshot
from leaflint.interpreter.state.values import Symbol, Value
from leaflint.model.graph.tensors import Node, Tensor, mode_at, upstream
from leaflint.model.world import UNSEEN_CALLER

_MOST_SEARCHED: Final = 24


def doubt_about(snapshot: Snapshot) -> Remark:
    """The nearest unknown thing behind it."""
    tensor, node = snapshot.tensor, snapshot.node
    mode = mode_at((node or tensor).site)
    if mode.enabled is None and node is not None:
        if UNSEEN_CALLER in mode.doubts:
            return Remark("no caller of this function is in sight, so grad mode may be off")
        return Remark("grad mode is not known here", mode.site.span if mode.site else None)
    behind = [node, *islice(upstream(node.edges), _MOST_SEARCHED)] if node else [tensor]
    calls = (unknown_call(part) for part in behind if isinstance(part, Node) and part.callee is not None)
    ends = (part for part in behind if isinstance(part, Tensor) and part.requires_grad is None)
    if reason := next(calls, None):
        return Remark(reason.message, reason.span)
    end = next(ends, tensor)
    if end.is_parameter:
        return Remark("a parameter behind it may have been frozen", (end.flagged_at or end.site).span)
    reason = unknown_value(end.site)
    return Remark(reason.message, reason.span)


def doubt_about_value(value: Value) -> Remark | None:
    """For one that is not even known to be a tensor."""
    if not isinstance(value, Symbol):
        return None
    reason = unknown_value(value.site)
    return Remark(reason.message, reason.span)
