"""Classic autograd is used inside a function that `torch.func` transforms."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.graph.transform_limits import Act, TransformRefused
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
