"""Gradients are asked of an integer or boolean tensor."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import FlagSet, UsedAsIndex
from leaflint.model.ops import traits
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, made, raises
from leaflint.rules.policy import Cost

CODE = "integer-grad"
_RAISES = raises("only Tensors of floating point dtype can require gradients")
_ADVICE = "indices, labels and masks take no gradient: do not ask for one, or make the values floating point"


def check(trace: Trace) -> Iterator[Diagnosis]:
    for refused in trace.refusals("integer-flag", "integer-data"):
        tensor, is_data = refused.tensor, refused.why == "integer-data"
        kind = "booleans" if tensor.dtype == "bool" else "integers"
        source = tensor.detached_from or tensor
        yield Diagnosis(
            CODE,
            Cost.RAISES,
            f"a tensor that requires grad is given {kind}" if is_data else f"a tensor of {kind} cannot require grad",
            site=refused.site,
            label="",
            event=refused,
            outcome=raises("data set to a tensor that requires gradients must be floating point")
            if is_data
            else _RAISES,
            story=[made(source, f"holds {kind}")],
            advice=_ADVICE,
            variant=refused.why,
            tensor=tensor,
        )
    yield from _learned_from_use(trace)


def _keeps_values(op: str) -> bool:
    return traits.rearranges(op) or op in traits.SAME_VALUES


def _learned_from_use(trace: Trace) -> Iterator[Diagnosis]:
    """A tensor of unknown dtype that is later used as an index must be an integer."""
    flags = {flag.tensor: flag for flag in trace.of(FlagSet) if flag.tensor.dtype is None}
    for use in trace.of(UsedAsIndex) if flags else ():
        tensor = use.tensor
        while tensor not in flags and tensor.node and _keeps_values(tensor.op) and len(tensor.node.edges) == 1:
            if tensor.dtype is not None or (tensor.op == "to" and tensor.node.edges[0].tensor.device == tensor.device):
                break
            tensor = tensor.node.edges[0].tensor
        if (flag := flags.get(tensor)) is not None:
            yield Diagnosis(
                CODE,
                Cost.RAISES,
                "this tensor is used as indices, so it holds integers and cannot require grad",
                site=flag.site,
                label="",
                event=flag,
                outcome=_RAISES,
                story=[(use.site, "used as indices here")],
                advice=_ADVICE,
                variant="index",
                tensor=tensor,
            )
