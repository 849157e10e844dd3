"""`autograd.grad` is asked about a tensor that is not in the graph, or does not require grad."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import Refused
from leaflint.model.graph.tensors import upstream
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, cut_label, cut_notes, made, mode_note, name_of, raises
from leaflint.rules.policy import Cost
from leaflint.rules.view_misuse.check import is_untracked_view

CODE = "unused-input"


def check(trace: Trace) -> Iterator[Diagnosis]:
    yield from map(_without_grad, trace.refusals("input-without-grad"))
    for refused in trace.refusals("unused-input"):
        tensor, backward = refused.tensor, refused.backward
        if is_untracked_view(tensor) or backward is None:
            continue
        name = name_of(tensor, "an input")
        diagnosis = Diagnosis(
            CODE,
            Cost.RAISES,
            f"the output does not depend on {name}",
            refused.site,
            "",
            refused,
            raises("... appears to not have been used in the graph"),
            [made(tensor, "this tensor is not used to compute the output")],
            "differentiate with respect to the very tensors that the forward pass used",
            variant="unused",
            tensor=tensor,
        )
        origin = tensor.flagged_at or tensor.site
        cuts = (cut for root in backward.cuts for cut in root.history())
        cut = next((c for c in cuts if any(t in (tensor, tensor.node) for t in upstream(c.edges))), None)
        if cut is not None:
            diagnosis.message = f"the way from {name} to the output is cut"
            diagnosis.site, diagnosis.label, diagnosis.story = cut.site, cut_label(cut), cut_notes(cut)
            diagnosis.variant, diagnosis.cut = "cut", cut
        elif all(origin.time > root.site.time for root in backward.roots) and not tensor.is_parameter:
            diagnosis.message = f"{name} is made after the forward pass, so the output does not depend on it"
            diagnosis.site, diagnosis.label, diagnosis.variant = origin, "a new tensor, which no op has used", "late"
            diagnosis.story = [made(backward.roots[0], "the output is computed here")]
        yield diagnosis


def _without_grad(refused: Refused) -> Diagnosis:
    tensor = refused.tensor
    origin = tensor.flagged_at or tensor.site
    return Diagnosis(
        CODE,
        Cost.RAISES,
        f"a gradient is asked for {name_of(tensor, 'an input')}, which does not require grad",
        refused.site,
        "",
        refused,
        raises("One of the differentiated Tensors does not require grad"),
        [*mode_note(origin), (origin, "it does not require grad from here on")],
        "call `requires_grad_()` on it before it is used in the forward pass",
        variant=refused.why,
        tensor=tensor,
    )
