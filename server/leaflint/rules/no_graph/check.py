"""Backward starts from a tensor that has no graph, or such a tensor is to keep its gradient."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.model.events import Backward, FlagSet, LayerCall, Returned
from leaflint.model.graph.tensors import Node, Tensor, mode_at, upstream
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, callers, cut_label, cut_notes, earlier, made, name_of, raises, subject
from leaflint.rules.evidence.freezes import freeze_behind, mistaken_cut
from leaflint.rules.policy import Cost

CODE = "no-graph"
_FETCHES = ("pop", "get")
"""Methods that only take a tensor out of a batch, and so bring no parameters into the graph."""
_RAISES = {
    "no-graph": "element 0 of tensors does not require grad and does not have a grad_fn",
    "retain-without-grad": "can't retain_grad on Tensor that has requires_grad=False",
}


def check(trace: Trace) -> Iterator[Diagnosis]:
    for refused in trace.refusals(*_RAISES):
        tensor, site = refused.tensor, refused.site
        is_input = refused.backward is not None and tensor not in refused.backward.roots
        name = name_of(tensor, "an input") if is_input else subject(site, name_of(tensor))
        diagnosis = Diagnosis(CODE, Cost.RAISES, "", site, "", refused, raises(_RAISES[refused.why]))
        diagnosis.variant, diagnosis.tensor = refused.why, tensor
        cut = None if freeze_behind(trace, tensor) else mistaken_cut(trace, tensor)
        switch = mode_at(tensor.site)
        if switch.enabled is False and switch.site is not None and (cut is None or cut.kind.startswith("no_grad")):
            diagnosis.message = f"{name} has no graph, because it is computed with grad mode off"
            diagnosis.site, diagnosis.label = switch.site, f"grad mode is turned off here{earlier(switch.site, site)}"
            diagnosis.story = [made(tensor, "computed here"), *callers(tensor.site, switch.site)]
            diagnosis.advice = "turn grad mode on for the forward pass, with `torch.enable_grad()` if need be"
        elif cut is not None and refused.why == "no-graph":
            diagnosis.message = f"{name} has no graph, because it is cut on the way"
            diagnosis.site, diagnosis.label, diagnosis.story = cut.site, cut_label(cut), cut_notes(cut)
            diagnosis.advice = (
                "keep the graph from the parameters to the loss; `requires_grad_()` on the loss trains nothing"
            )
            if switch.enabled is False and cut.kind.startswith("no_grad"):
                _blame_the_trainer(diagnosis, name, switch.inference)
        elif refused.why == "no-graph":
            _blame_freezing(trace, diagnosis, name)
        else:
            diagnosis.message = f"{name} does not require grad"
            diagnosis.story = [(tensor.flagged_at or tensor.site, "it does not require grad from here on")]
            diagnosis.advice = "call `requires_grad_()` on it before it is used in the forward pass"
        diagnosis.cut = cut
        yield diagnosis
    yield from (_constant_loss(end, site) for end in trace.of(Returned) for site in end.constants)
    if not trace.fails():
        yield from filter(None, (_only_data_is_left(trace, backward) for backward in trace.of(Backward)))


def _constant_loss(end: Returned, site: Site) -> Diagnosis:
    return Diagnosis(
        CODE,
        Cost.RAISES,
        "this is returned in place of the loss, but has no graph for backward to start from",
        site,
        raises(_RAISES["no-graph"]),
        end,
        story=[(end.site, "the usual result, which has a graph")],
        advice="return the model's output times zero, or make the constant with `requires_grad=True`",
        variant="constant",
        presumes=[Presumption(Ground.OPTION, "when this branch runs")],
    )


def _only_data_is_left(trace: Trace, backward: Backward) -> Diagnosis | None:
    """All that the next step holds is frozen, and only unknown data, such as labels, could give the loss a graph."""
    if not backward.accumulates or len(backward.roots) != 1 or not (frozen := freeze_behind(trace, backward.roots[0])):
        return None
    for target in upstream(backward.edges):
        is_call = isinstance(target, Node) and target.callee is not None and target.op not in _FETCHES
        if is_call or (isinstance(target, Tensor) and (target.traced or target.computed)):
            return None
    message = "the loss has no graph, because every parameter is frozen and the rest is taken for plain data"
    diagnosis = Diagnosis(CODE, Cost.HARMS, message, frozen, "the parameters are frozen here", backward)
    diagnosis.outcome, diagnosis.advice = raises(_RAISES["no-graph"]), "leave the parameters to be trained unfrozen"
    return diagnosis


def _blame_the_trainer(diagnosis: Diagnosis, name: str, inference: bool) -> None:
    """For grad mode that a framework turned off, so that no line of the program is to blame."""
    how = "in inference mode" if inference else "with grad mode off"
    diagnosis.message = f"{name} has no graph, because the trainer evaluates {how}"
    diagnosis.advice = "use `torch.enable_grad()`" + (", and give the trainer `inference_mode=False`" * inference)


def _blame_freezing(trace: Trace, diagnosis: Diagnosis, name: str) -> None:
    site = diagnosis.site
    diagnosis.message = f"{name} has no graph, because nothing that it is computed from requires grad"
    diagnosis.advice = "make the tensors to be trained require grad before the forward pass"
    diagnosis.story = [made(diagnosis.tensor, "computed here")] if diagnosis.tensor else []
    layers = [call.layer for call in trace.of(LayerCall) if call.site.time < site.time]
    weights = (value for layer in reversed(layers) for value in layer.attributes.values() if isinstance(value, Tensor))
    frozen = next((w.flagged_at for w in weights if w.is_parameter and w.requires_grad is False and w.flagged_at), None)
    computed = site.time if diagnosis.tensor is None else diagnosis.tensor.site.time
    late = next((flag.site for flag in trace.of(FlagSet) if computed < flag.site.time < site.time), None)
    if late is not None:
        diagnosis.site, diagnosis.label = late, "this comes after the forward pass"
    elif frozen is not None:
        diagnosis.site, diagnosis.label = frozen, "the parameters are frozen here"
