"""The `.grad` attribute: filled, read, assigned and cleared."""

from __future__ import annotations

import ast

from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Symbol, Value
from leaflint.model.events import Backward, Clear, GradRead, LateRetain, Optimizer, Refused, UnknownGradRead
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import Contribution, Maybe, Node, Tensor
from leaflint.model.optim import groups
from leaflint.model.trace import Power
from leaflint.model.unknown import shadows
from leaflint.model.world import World


def accumulate(w: World, tensor: Tensor, backward: Backward, sure: bool, flowing: bool) -> None:
    if tensor.requires_grad is False or tensor.is_hollow:
        return
    tensor.ever_reached = tensor.ever_reached or flowing
    if not sure:
        backward.possible.add(tensor)
        if tensor.grad is None:
            tensor.grad_known = False
        return
    if tensor.grad is None or tensor.node is not None:  # Only a leaf's gradient is added to in place.
        tensor.grad = graph.new_tensor("grad", backward.site).copy_layout(tensor)
        tensor.grad.detached_from = tensor
        tensor.grad_known = True
    elif backward.create is False:
        if tensor.grad.versionless and not w.mode.inference and w.mode.enabled is not None:
            w.trace.add(Refused(backward.site, "inference-write", tensor.grad, backward))
        graph.bump(tensor.grad, backward.site)
    if backward.create is not False:
        tensor.grad = graph.unknown_tensor("grad", backward.site)
    contribution = Contribution(backward, tensor, read=tensor.hooked or w.has_backward_hooks)
    contribution.is_first = not tensor.contributions
    tensor.contributions += (contribution,)
    backward.contributions.append(contribution)


def blur_reachable(w: World, backward: Backward) -> None:
    """Through the unknown part of its graph, a backward may reach any leaf that has been out of sight."""
    filled = {contribution.leaf for contribution in backward.contributions}
    for leaf in w.leaves:
        is_lost = leaf.lost_at is not None or backward.failed
        if (is_lost or leaf.exposed_at is not None) and leaf not in filled:
            accumulate(w, leaf, backward, sure=False, flowing=is_lost)


def doubt(tensor: Tensor, powers: Power) -> None:
    """Gives up what is known of a gradient that unseen code could have done these things to."""
    if powers.uses or powers.clears:
        for contribution in tensor.contributions:
            contribution.read = True
    if powers.clears:
        tensor.grad, tensor.grad_known, tensor.contributions = None, False, ()
    elif powers.fills and tensor.grad is None:
        tensor.grad_known = False


def retain(w: World, tensor: Tensor, site: Site) -> None:
    graph.refresh(w, tensor)
    if tensor.requires_grad is False:
        w.trace.add(Refused(site, "retain-without-grad", tensor))
    node = keep(tensor, site)
    if node is not None and node.walked_by is not None and node.walked_by.accumulates:
        w.trace.add(LateRetain(site, tensor, node, node.walked_by))


def keep(tensor: Tensor, site: Site) -> Node | None:
    """Makes a non-leaf keep its gradient. Gives its node, if that changes anything."""
    if tensor.node is None or tensor.retains:
        return None
    tensor.retains, tensor.retained_at = True, site
    tensor.node.retainers += (tensor,)
    return tensor.node


def read(w: World, tensor: Tensor, node: ast.AST) -> Value:
    graph.refresh(w, tensor)
    site = w.m.site(node)
    if not _is_bookkeeping(site):
        for each in (tensor, *groups.rests_around(w, [tensor])):
            doubt(each, Power.USE)
        for contribution in tensor.contributions:
            contribution.surely_read = True
    if tensor.grad is not None:
        return tensor.grad
    value = _missing_or_unknown(w, tensor, site)
    if not tensor.is_leaf and isinstance(value, Symbol) and not isinstance(value.meaning, shadows.AbsentGrad):
        note_unknown_read(w, tensor, node)
    return value


def note_unknown_read(w: World, owner: Value, node: ast.AST) -> None:
    if w.m.assume("unless code that is not followed calls `retain_grad()` on it", node):
        w.trace.add(UnknownGradRead(w.m.site(node), owner))


def _missing_or_unknown(w: World, tensor: Tensor, site: Site) -> Value:
    """What a read gives if no gradient is known to be there."""
    node = site.node
    if not tensor.grad_known or tensor.stands_for is not None:
        if tensor.extras is None:
            tensor.extras = {}
        return tensor.extras.setdefault(f"grad {tensor.cleared_at and tensor.cleared_at.time}", w.m.unknown(node))
    event = GradRead(site, tensor, "no-backward")
    if w.trace.passed_over((tensor.cleared_at or tensor.site).time) or (
        not tensor.is_leaf and (tensor.retains is None or not _has_known_past(tensor))
    ):
        return w.m.unknown(node)
    if tensor.is_leaf is None or tensor.history_is_latent:
        unexplained = w.m.unknown(node)
        unexplained.known = None
        return unexplained
    if tensor.is_leaf is False and not tensor.retains:
        event.absent = "non-leaf"
    elif tensor.node is not None and tensor.node.walked_by is not None and tensor.cleared_at is None:
        event.absent = "late-retain"
    elif tensor.requires_grad is False:
        event.absent, event.cause = "no-requires-grad", tensor.flagged_at or tensor.site
    elif tensor.cleared_at is not None and (not w.last_backward or w.last_backward.site.time < tensor.cleared_at.time):
        event.absent, event.cause = "cleared", tensor.cleared_at
    elif w.last_backward is not None and w.last_backward.site.time > tensor.site.time:
        if tensor.lost_at is not None:
            return w.m.unknown(node)  # Code that is not followed may have put it into that graph.
        event.absent, event.cause = "unreached", w.last_backward.site
    absent = w.m.unknown(node)
    absent.known, absent.meaning = None, shadows.AbsentGrad(w.trace.add(event))
    return absent


def _has_known_past(tensor: Tensor) -> bool:
    """It does not matter to `.grad` whether a tensor is another or a copy of it, while that one has no gradient."""
    other = tensor.possible_self
    if tensor.traced or other is None:
        return tensor.traced
    return other.traced and other.grad_known and other.grad is None and other.exposed_at is None


def _is_bookkeeping(site: Site) -> bool:
    """`p.grad is None` and `p.grad.zero_()` do not use the gradient's value."""
    statement = site.statement
    if isinstance(statement, ast.If):
        return any(
            isinstance(test, ast.Compare) and test.left is site.node and isinstance(test.ops[0], (ast.Is, ast.IsNot))
            for test in ast.walk(statement.test)
        )
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == "zero_"


def assign(w: World, tensor: Tensor, value: Value, node: ast.AST) -> None:
    if w.m.likely(value) is None:
        clear(w, [tensor], w.m.site(node), to_none=True)
    elif value is not tensor.grad or tensor.contributions:
        for each in (tensor, *groups.rests_around(w, [tensor])):
            doubt(each, Power.ALL)
        tensor.grad, tensor.ever_reached = shadows.known_tensor(value), True
        tensor.grad_known = tensor.grad is not None
        w.trace.add(Clear(w.m.site(node)))


def clear(w: World, tensors: list[Tensor], site: Site, to_none: Maybe, by: Optimizer | None = None) -> None:
    w.trace.add(Clear(site, by, tensors))
    if by is None:
        for rest in groups.rests_around(w, tensors):
            doubt(rest, Power.CLEAR)
    for tensor in tensors:
        for contribution in tensor.contributions:
            contribution.discarded_at = site
        tensor.contributions = ()
        if to_none:
            if tensor.grad is not None or not tensor.grad_known:
                tensor.cleared_at = site
            tensor.grad, tensor.grad_known = None, True
        elif to_none is None and tensor.grad is not None:
            tensor.grad, tensor.grad_known = None, False


def note_overwritten(w: World, written: Tensor, site: Site, erased: bool) -> None:
    """Writing over a gradient, as in `p.grad.zero_()` or `p.grad.data.mul_(0.9)`, takes charge of it."""
    while written.op in ("data", "detach") and written.detached_from is not None:
        written = written.detached_from
    owner = written.detached_from if written.op == "grad" else None
    if owner is None or owner.grad is not written:
        return
    if erased or any(contribution.stepped_by for contribution in owner.contributions):
        clear(w, [owner], site, to_none=False)
