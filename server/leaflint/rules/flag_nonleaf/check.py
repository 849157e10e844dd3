"""A non-leaf is treated as a leaf: its flag is set, it is deep-copied, or it replaces a parameter."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from leaflint.model.graph.tensors import Tensor, leaves_behind
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, Note, made, name_of, quoted, raises, subject
from leaflint.rules.policy import Cost

_TEXTS = {
    "non-leaf-flag": (
        "`requires_grad` is changed on {name}, which is not a leaf",
        "you can only change requires_grad flags of leaf variables",
        "use `detach()` to get a tensor with no graph; a non-leaf already requires grad",
    ),
    "non-leaf-copy": (
        "{name} has a graph, so `deepcopy` cannot copy it",
        "Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol",
        "keep a detached tensor, or copy with `detach().clone()`",
    ),
    "non-leaf-parameter": (
        "a plain tensor is assigned to {name}, which is a parameter",
        "cannot assign 'torch.FloatTensor' as parameter",
        "change the parameter in place under `torch.no_grad()`, or give the result another name",
    ),
}


def check(trace: Trace) -> Iterator[Diagnosis]:
    for refused in trace.refusals(*_TEXTS):
        message, quote, advice = _TEXTS[refused.why]
        tensor, site, label = refused.tensor, refused.site, ""
        name = quoted(site, site.node) if refused.why == "non-leaf-parameter" else subject(site)
        if refused.why == "non-leaf-copy" and tensor.stored_at is not None:
            site, label = tensor.stored_at, "kept here with its graph"
            name = quoted(site, site.node) if isinstance(site.node, ast.Attribute) else name_of(tensor)
        yield Diagnosis(
            "flag-nonleaf",
            Cost.RAISES,
            message.format(name=name),
            site,
            label,
            refused,
            raises(quote),
            [*_flags_behind(tensor), made(tensor, "computed here")],
            advice,
            variant=refused.why,
            tensor=tensor,
        )


def _flags_behind(tensor: Tensor) -> list[Note]:
    """Where another function made an input require grad, which the caller may not expect of its result."""
    leaves = leaves_behind(tensor.node.edges) if tensor.node else []
    flags = (leaf.flagged_at for leaf in leaves if leaf.flagged_at and not leaf.is_parameter)
    return [(site, "its graph starts here") for site in flags if site.frame is not tensor.site.frame][:1]
