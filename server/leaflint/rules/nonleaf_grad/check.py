"""`.grad` is read on a non-leaf, or a non-leaf is given to an optimizer."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.interpreter.state.frames import Site
from leaflint.model.events import GradRead, LateRetain, Refused, UnknownGradRead
from leaflint.model.graph.tensors import Tensor
from leaflint.model.trace import Power, Trace
from leaflint.model.unknown.shadows import known_tensor
from leaflint.rules.diagnosis import Diagnosis, callers, name_of, raises, subject
from leaflint.rules.policy import Cost

CODE = "nonleaf-grad"
_WARNS = 'warns "The .grad attribute of a Tensor that is not a leaf Tensor is being accessed", and gives None'


def check(trace: Trace) -> Iterator[Diagnosis]:
    for read in trace.of(GradRead):
        if read.absent == "non-leaf":
            yield _read(read, read.tensor)
    for unknown in trace.of(UnknownGradRead):
        if (tensor := known_tensor(unknown.owner)) is not None and _is_a_computed_loss(tensor):
            yield _read(unknown, tensor)
    for late in trace.of(LateRetain):
        if late.node.walked_by is late.backward and late.tensor not in trace.doubted(Power.FILL, late.site.time):
            yield _late(trace, late)
    for refused in trace.refusals("non-leaf-optimized"):
        yield _optimized(refused)


def _origin(tensor: Tensor) -> Site:
    return tensor.site if tensor.node is None or tensor.base is not None else tensor.node.site


def _is_a_computed_loss(tensor: Tensor) -> bool:
    """A backward from a leaf would fill only that leaf, so one that trains parameters starts at a non-leaf."""
    backward = None if tensor.node is None else tensor.node.walked_by
    if backward is None or tensor.retains or not (tensor.loss_of or tensor in backward.roots):
        return False
    if tensor.is_leaf is False or any(each.leaf is not tensor for each in backward.contributions):
        return True
    # While gradients accumulate, a path may end before it meets the optimizer.
    function = backward.site.frame.function
    return function is not None and bool(signs.steps(facts_of(function.node)))


def _read(read: GradRead | UnknownGradRead, tensor: Tensor) -> Diagnosis:
    name, origin = subject(read.site), _origin(tensor)
    return Diagnosis(
        CODE,
        Cost.WASTES if _only_asks_whether_to_clear(read.site) else Cost.RAISES,
        f"{name} is not a leaf, so its `.grad` stays None",
        origin,
        "this result has a history, which makes it a non-leaf",
        read,
        _WARNS,
        callers(read.site, origin),
        "call `retain_grad()` on it before backward, or read `.grad` on the leaf that it was computed from",
        variant="read",
        tensor=tensor,
    )


def _only_asks_whether_to_clear(read: Site) -> bool:
    """As in `if x.grad is not None: x.grad.zero_()`, where None does no harm."""
    branch = read.statement
    if not isinstance(branch, ast.If) or branch.orelse:
        return False
    changes = [each for each in syntax.statements_in(branch.body) if not isinstance(each, ast.If)]
    clears = [signs.clears(facts_of(each)) for each in changes if "print" not in facts_of(each).calls]
    return bool(clears) and all(clears)


def _late(trace: Trace, late: LateRetain) -> Diagnosis:
    read = next((r for r in trace.of(GradRead) if r.tensor is late.tensor and r.absent == "late-retain"), None)
    return Diagnosis(
        CODE,
        Cost.HARMS,
        f"`retain_grad()` comes after backward, so the `.grad` of {subject(late.site)} stays None",
        late.site,
        "too late",
        late,
        story=[(late.backward.site, "backward has already run"), *([(read.site, "this is None")] if read else [])],
        advice="call `retain_grad()` before backward",
        variant="late",
        tensor=late.tensor,
    )


def _optimized(refused: Refused) -> Diagnosis:
    tensor = refused.tensor
    return Diagnosis(
        CODE,
        Cost.RAISES,
        f"{name_of(tensor)} is given to an optimizer, but it is not a leaf",
        _origin(tensor),
        "this makes a new tensor, with the leaf behind it",
        refused,
        raises("can't optimize a non-leaf Tensor"),
        advice="compute, cast and move the values first, and ask for gradients last",
        variant="optimized",
        tensor=tensor,
    )
