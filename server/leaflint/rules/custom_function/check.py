"""An `autograd.Function` breaks its contract."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.events import BrokenContract
from leaflint.model.graph.custom_backward import IncomingIgnored
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, name_of, raises
from leaflint.rules.policy import Cost

# For each way to break it: the message, what PyTorch says, and the advice.
_TEXTS = {
    "instance-called": (
        "an `autograd.Function` is called as an instance",
        "Legacy autograd function with non-static forward method is deprecated",
        "call the class's `apply`",
    ),
    "saved-non-tensor": (
        "`save_for_backward` is given something that is not a tensor",
        "save_for_backward can only save variables",
        "keep other values as attributes of `ctx`",
    ),
    "gradient-count": (
        "`backward` returns {got} value(s), but `apply` was given {expected} argument(s)",
        "... returned an incorrect number of gradients",
        "return one value for each argument, with None for those that take no gradient",
    ),
    "gradient-for-non-tensor": (
        "`backward` returns a gradient for an argument that is not a tensor",
        "... returned a gradient different than None at position ...",
        "return the gradients in the order of the arguments, with None for those that are not tensors",
    ),
    "no-backward": (
        "this `autograd.Function` has no `backward`",
        "You must implement either the backward or vjp method for your custom autograd.Function",
        "write its `backward`",
    ),
    "argument-count": (
        "`backward` takes {got} gradient(s), but `forward` returns {expected} value(s)",
        "backward() ... positional argument ...",
        "take one gradient for each value that `forward` returns",
    ),
    "dirty-not-returned": (
        "a tensor is marked dirty, but `forward` does not return it",
        "Some elements marked as dirty during the forward method were not returned as output",
        "return every tensor that is changed in place",
    ),
    "saved-count": (
        "`backward` unpacks {got} saved tensor(s), but `forward` saves {expected}",
        "... values to unpack",
        "unpack exactly what `save_for_backward` was given",
    ),
}


def check(trace: Trace) -> Iterator[Diagnosis]:
    for broken in trace.of(BrokenContract):
        message, quote, advice = _TEXTS[broken.why]
        yield Diagnosis(
            "custom-function",
            Cost.RAISES,
            message.format(got=broken.got, expected=broken.expected),
            site=broken.cause,
            label="",
            event=broken,
            outcome=raises(quote),
            advice=advice,
            variant=broken.why,
        )
    for ignored in trace.of(IncomingIgnored):
        name = name_of(ignored.gradient, f"the gradient for argument {ignored.position + 1}")
        yield Diagnosis(
            "custom-function",
            Cost.HARMS,
            f"`backward` returns {name}, which does not depend on the incoming gradient",
            site=ignored.cause,
            label="right only if the incoming gradient is always 1",
            event=ignored,
            outcome="misses any factor on the way, such as a loss scale, a weight or a share of an accumulated batch",
            story=[(ignored.gradient.site, "made here")],
            advice="multiply it by the incoming gradient",
            variant="incoming-ignored",
        )
