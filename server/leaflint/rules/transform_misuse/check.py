"""Code that `torch.func` or `torch.compile` transforms is differentiated in a way that the transform refuses."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.model.events import Backward
from leaflint.model.graph.tensors import Node, mode_at, upstream
from leaflint.model.graph.transform_limits import Act, TransformRefused
from leaflint.model.graph.walks import Target, walk_from
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, raises
from leaflint.rules.policy import Cost

_FLAG = "... inside of a function being transformed by a functorch transform"
# For each act: what it is, what PyTorch says, and the advice.
_TEXTS: dict[Act, tuple[str, str, str]] = {
    "backward": (
        "`backward()`",
        "backward() called inside a functorch transform",
        "return the loss, and differentiate it with `torch.func.grad`",
    ),
    "grad": (
        "`autograd.grad` of what is mapped over",
        "element 0 of tensors does not require grad and does not have a grad_fn",
        "use `torch.func.grad` or `torch.func.vjp`",
    ),
    "requires_grad_": ("`requires_grad_()`", _FLAG, "remove it, and differentiate with `torch.func.grad`"),
    "functional": ("`torch.autograd.functional`", _FLAG, "use `vjp`, `jvp`, `jacrev` or `hessian` of `torch.func`"),
    "function": (
        "an `autograd.Function` with no `setup_context`",
        "... it must override the setup_context staticmethod",
        "move what `forward` does with `ctx` into `setup_context`",
    ),
    "checkpoint": ("a checkpoint", "", "turn checkpointing off for this call"),
}


def check(trace: Trace) -> Iterator[Diagnosis]:
    yield from _inside_transforms(trace)
    yield from _second_derivatives(trace)


def _second_derivatives(trace: Trace) -> Iterator[Diagnosis]:
    for first in trace.of(Backward):
        compiled = _compiled_on_the_way(first) if first.create and not first.accumulates and not first.failed else None
        later = trace.between(Backward, first.site.time, trace.events[-1].site.time + 1) if compiled else ()
        second = next((each for each in later if _differentiates(each, first)), None)
        if compiled is not None and second is not None:
            yield Diagnosis(
                "transform-misuse",
                Cost.RAISES,
                "this gradient comes through compiled code, so it cannot be differentiated again",
                site=first.site,
                label="",
                event=second,
                outcome=raises("torch.compile with aot_autograd does not currently support double backward"),
                story=[(compiled, "compiled here")],
                advice="compute what this gradient is taken of with the model that is not compiled",
                variant="compiled",
                presumes=[Presumption(Ground.USUAL)],  # The compiler may give up, and run the code as it is.
            )


def _compiled_on_the_way(backward: Backward) -> Site | None:
    """A gradient that is taken inside the compiled code is traced with it."""
    if mode_at(backward.site).compiled_at is not None:
        return None
    wanted: set[Target] = {tensor.node or tensor for tensor in backward.inputs or ()}
    passed = (each for each in walk_from(backward.edges, wanted).sure if isinstance(each, Node) and each not in wanted)
    return next(filter(None, (mode_at(node.site).compiled_at for node in passed if node.frees)), None)


def _differentiates(second: Backward, first: Backward) -> bool:
    """Whatever is computed from a gradient that has a graph leads back to it."""
    return any(isinstance(each, Node) and each.site is first.site for each in upstream(second.edges))


def _inside_transforms(trace: Trace) -> Iterator[Diagnosis]:
    first = {refused.transform: refused for refused in reversed(trace.of(TransformRefused))}
    for transform, refused in first.items():
        what, quote, advice = _TEXTS[refused.act]
        yield Diagnosis(
            "transform-misuse",
            Cost.RAISES,
            f"{what} cannot be used inside `torch.func.{transform.name}`",
            site=refused.site,
            label="",
            event=refused,
            outcome=raises(quote) if quote else "raises",
            story=[] if transform.site.node is refused.site.node else [(transform.site, "the transform runs it")],
            advice=advice,
            variant="inside-transform",
        )
