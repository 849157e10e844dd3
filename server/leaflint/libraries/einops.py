"""einops."""

from __future__ import annotations

import re
from functools import partial
from typing import Final

from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import Seq, Value
from leaflint.model.descriptions import Description
from leaflint.model.graph import graph
from leaflint.model.unknown import shadows
from leaflint.model.world import World

_MERGES: Final = re.compile(r"\(\s*\w+\s+\w|\([^)]*\.\.\.")
"""A group of several axes."""


def _einops(name: str, w: World, call: Call) -> Value:
    sources = [tensor for value in call.arguments for tensor in shadows.tensors_in(w, value)]
    if not sources or any(tensor.requires_grad is None and not tensor.computed for tensor in sources):
        # It takes NumPy arrays as well, so the result is no more known than that of a method of its operand.
        like = "reshape" if name in ("rearrange", "repeat") else "sum"
        return w.m.derive("method", like, tuple(call.arguments), call.node)
    result = graph.result_of(w, "einops", w.m.site(call.node), sources, frees=None)
    result.dtype, result.traced = sources[0].dtype, all(tensor.traced for tensor in sources)
    if name == "rearrange" and not isinstance(call.get(0), Seq):  # It stacks a list.
        if sources[0].view_limit and _merges_nothing(call.get(1, "pattern")):
            graph.make_view(result, sources[0])
        else:
            graph.may_view(result, sources[0])
    elif name in ("repeat", "reduce"):
        graph.may_alias(result, sources[0])
    return result


def _merges_nothing(pattern: Value) -> bool:
    """Splitting and reordering axes needs no copy."""
    return isinstance(pattern, str) and not _MERGES.search(pattern.partition("->")[2])


DESCRIPTION: Final = Description(
    {f"einops.{name}": partial(_einops, name) for name in ("rearrange", "repeat", "reduce", "einsum")}
)
