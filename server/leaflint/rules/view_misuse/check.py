"""A view that autograd cannot follow is changed, or is relied on for a gradient."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import Refused
from leaflint.model.graph.tensors import Tensor
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, Note, mode_note, raises, subject
from leaflint.rules.evidence.starved import starved_by_cuts
from leaflint.rules.policy import Cost

CODE = "view-misuse"
_ORIGINS = {
    "no_grad": ("was taken with grad mode off", "A view was created in no_grad mode and is being modified inplace"),
    "inference": ("was taken in inference mode", "A view was created in inference mode and is being modified inplace"),
    "multiple": ("is one of several views from one op", "... is a view and is being modified inplace"),
    "hook": ("has passed a module with a full backward hook", "... is a view and is being modified inplace"),
    "": ("autograd cannot follow", "... is a view and its base or another view of its base has been modified inplace"),
}


def check(trace: Trace) -> Iterator[Diagnosis]:
    for refused in trace.refusals("view-write", "stale-view", "view-detach"):
        yield _written(refused)
    for refused in trace.refusals("unused-input"):
        if is_untracked_view(refused.tensor):
            yield _differentiated(refused)
    for starved in starved_by_cuts(trace):
        if starved.cut.kind == "no_grad_view":
            yield Diagnosis(
                CODE,
                Cost.HARMS,
                f"this slice is taken with grad mode off, so {starved.names} never gets a gradient",
                starved.cut.site,
                "claims to require grad, but has no graph",
                starved.backward,
                "stops at the slice, and raises nothing",
                mode_note(starved.cut.site),
                "take the slice outside `no_grad`",
                variant="starved",
                cut=starved.cut,
            )


def is_untracked_view(tensor: Tensor) -> bool:
    return tensor.view_limit == "no_grad" and tensor.node is None


def _written(refused: Refused) -> Diagnosis:
    view, site = refused.tensor, refused.site
    origin = view.view_site or view.site
    taken = "makes views of the module's inputs and outputs" if view.view_limit == "hook" else "the view is taken here"
    story: list[Note] = [*mode_note(origin), (origin, taken)]
    diagnosis = Diagnosis(CODE, Cost.RAISES, "", site, "", refused, story=story, variant=refused.why, tensor=view)
    if refused.why == "view-detach":
        diagnosis.message = f"{subject(site)} is a view, which cannot be detached in place"
        diagnosis.outcome, diagnosis.advice = raises("Can't detach views in-place"), "use `detach()`"
    elif refused.why == "view-write":
        what, quote = _ORIGINS[view.view_limit or "multiple"]
        advice = "compute a new tensor" + ("" if view.view_limit == "hook" else ", or write through a plain slice")
        if view.node is not None and view.node.on_backward is not None:
            what, advice = "is an input, or a view of one, returned by an `autograd.Function`", "clone it first"
        name = "a tensor" if view.view_limit == "hook" else subject(site)  # The write may lie inside a layer.
        diagnosis.message = f"{name} {what}, so it cannot be changed in place"
        diagnosis.outcome, diagnosis.advice = raises(quote), advice
    else:
        write = next(write for write in reversed(view.writes) if write.site.time < site.time)
        diagnosis.site, diagnosis.label = write.site, "changed here"
        diagnosis.message = f"{subject(write.site)} is changed in place under a view that autograd cannot follow"
        diagnosis.outcome, diagnosis.advice = (
            raises(_ORIGINS[""][1]),
            "compute a new tensor, or take the view afterwards",
        )
    return diagnosis


def _differentiated(refused: Refused) -> Diagnosis:
    view = refused.tensor
    origin = view.view_site or view.site
    return Diagnosis(
        CODE,
        Cost.RAISES,
        "this gradient is taken with respect to a view that was made with grad mode off, which no graph can reach",
        refused.site,
        "",
        refused,
        raises("... appears to not have been used in the graph"),
        [*mode_note(origin), (origin, "the view claims to require grad, but has no graph")],
        "when grad mode was off on entry, and only then, use `detach().requires_grad_()` on the input",
        variant="differentiated",
        tensor=view,
    )
