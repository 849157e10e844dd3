"""Optimizers and gradient clipping."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import partial
from typing import Final, Literal

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.objects import attributes, containers, iteration
from leaflint.interpreter.state.frames import Call, Site
from leaflint.interpreter.state.values import MISSING, Builtin, Extent, Instance, Method, Seq, Symbol, Table, Value
from leaflint.model.events import Backward, Clip, EmptyOptimizer, Optimizer, Refused, Step, UsedUp
from leaflint.model.graph import grads, graph
from leaflint.model.graph.tensors import Contribution, Mode, Tensor
from leaflint.model.nn import modules
from leaflint.model.optim.groups import held_by as held_by
from leaflint.model.optim.groups import is_open as is_open
from leaflint.model.optim.groups import optimizer_of as optimizer_of
from leaflint.model.optim.groups import rests_around, unclaimed
from leaflint.model.trace import Power
from leaflint.model.unknown import shadows
from leaflint.model.world import UNSEEN_CALLER, Model, World

BASE: Final = "torch.optim.Optimizer"
METHODS: Final = frozenset({"__init__", "step", "zero_grad", "add_param_group", "state_dict", "load_state_dict"})


def create(w: World, instance: Instance) -> None:
    if UNSEEN_CALLER in w.mode.doubts:
        w.hindsight.recording.add(UNSEEN_CALLER)  # Who builds an optimizer is about to train.
    searches = any(base.endswith(".LBFGS") for base in instance.cls.foreign)
    instance.meaning = _new(w, instance, instance.site, evaluations=2 if searches else 1)
    instance.open = True
    if (own := attributes.special(w.m, instance, "step")) is not MISSING:
        instance.attributes["step"] = Builtin(partial(_own_step, w, instance.meaning, own))


def _own_step(w: World, optimizer: Optimizer, method: Value, call: Call) -> Value:
    """A step that the project wrote applies the gradients as any other does, unless it leaves that to another."""
    if call.get(0, "closure") not in (None, MISSING):
        return step(w, optimizer, call, counts_versions=False)  # What it does between evaluations is its own affair.
    steps_before = len(w.trace.of(Step))
    result = calls.invoke(w.m, method, call)
    if len(w.trace.of(Step)) == steps_before:
        _apply(w, optimizer, w.m.site(call.node), counts_versions=False)
    return result


def _new(w: World, value: Instance | Symbol, site: Site, evaluations: int = 1) -> Optimizer:
    rest = Tensor("Parameter", site, True)
    rest.traced = False
    return w.trace.add(Optimizer(site, value, Seq("list", []), rest, evaluations=evaluations))


def presume(w: World, symbol: Symbol, given: list[Tensor]) -> Optimizer:
    """An unknown object is used as an optimizer. `given` are the parameters that it was made from, if any."""
    optimizer = _new(w, symbol, symbol.site)
    optimizer.proved = bool(given)
    if given:
        _add_group(w, optimizer, Table({"params": ("params", Seq("list", list(given)))}), symbol.site.node)
    else:
        optimizer.groups.extent, optimizer.rest.grad_known = Extent.OPEN, False
    if (backward := w.last_backward) is not None and w.last_unseen < backward.site.time:
        presume_reached(w, backward, [optimizer])
    return optimizer


def presume_reached(w: World, backward: Backward, optimizers: Iterable[Optimizer]) -> None:
    """What is in an optimizer trains, so a backward that may reach it is taken to."""
    filled = {contribution.leaf for contribution in backward.contributions if not contribution.presumed}
    holdings = {optimizer: held_by(optimizer) for optimizer in w.trace.of(Optimizer)}
    is_for_another = any(not filled.isdisjoint(held) for held in holdings.values())
    for optimizer in optimizers:
        held = holdings[optimizer]
        if not filled.isdisjoint(held):
            continue
        may_reach = is_open(optimizer) and not filled.isdisjoint(unclaimed(w))
        if (
            may_reach
            or not backward.possible.isdisjoint(held)
            or (backward.open and (is_open(optimizer) or not is_for_another))
        ):
            grads.accumulate(w, optimizer.rest, backward, sure=True, flowing=True)
            backward.contributions[-1].presumed = True


def _take_all(w: World, given: Value, taker: Literal["clip", "optimizer"], node: ast.AST) -> Seq:
    if isinstance(given, Tensor):
        return Seq("list", [given])
    if (emptied_at := iteration.used_up_at(given)) is not None:
        w.trace.add(UsedUp(w.m.site(node), taker, emptied_at))
    taken = iteration.collect(w.m, given, node)
    iteration.use_up(w.m, given, node)
    return taken


def _add_group(w: World, optimizer: Optimizer, group: Table, node: ast.AST) -> None:
    given = group.entries.get("params", (None, w.m.unknown(node)))[1]
    members = _take_all(w, given, "optimizer", node)
    containers.put(w.m, group, "params", members)  # PyTorch puts the list into the caller's own dict.
    optimizer.groups.items.append(Table(dict(group.entries), Extent.OPEN))
    for position, member in enumerate(members.items):
        if isinstance(member, Seq) and len(member.items) == 2:
            member = members.items[position] = member.items[1]
        tensor = shadows.known_tensor(member)
        if tensor is None or not tensor.traced:
            optimizer.groups.extent = Extent.OPEN
        elif tensor.is_leaf is False and tensor.retains is False:
            w.trace.add(Refused(w.m.site(node), "non-leaf-optimized", tensor))
    if members.extent is Extent.OPEN:
        optimizer.groups.extent = Extent.OPEN
    held = set(held_by(optimizer))
    optimizer.sources = [
        module for module, listed in w.listed if listed and held >= {t for t in listed if t.requires_grad}
    ]


def _knows_all_parameters(w: World) -> bool:
    """If a filter leaves nothing of a sample or of a stand-in, it may still leave something of the real ones."""
    states = (modules.state_of(module) for module, _ in w.listed)
    return (
        not any(leaf.stands_for for leaf in w.leaves)
        and not any(state and state.extended for state in states)
        and all(modules.extent_of(module) is Extent.EXACT for module, _ in w.listed)
        and not any(modules.holds_unknowns(module) for module, _ in w.listed)
    )


def _initialise(w: World, optimizer: Optimizer, call: Call) -> None:
    given = _take_all(w, call.get(0, "params"), "optimizer", call.node)
    if not given.items and given.extent is Extent.EXACT and _knows_all_parameters(w):
        w.trace.add(EmptyOptimizer(w.m.site(call.node)))
    if call.keywords.get("max_iter") == 1:
        optimizer.evaluations = 1
    optimizer.fused = w.flag(call.get(None, "fused")) is not False
    groups = [item for item in given.items if isinstance(item, Table)]
    if len(groups) < len(given.items) or not groups:
        plain = Seq("list", [item for item in given.items if not isinstance(item, Table)], given.extent)
        groups.append(Table({"params": ("params", plain)}))
    own = (
        attributes.special(w.m, optimizer.value, "add_param_group")
        if isinstance(optimizer.value, Instance)
        else MISSING
    )
    for group in groups:
        if own is MISSING:
            _add_group(w, optimizer, group, call.node)
        else:
            calls.invoke(w.m, own, Call(call.node, [group]))
    if given.extent is Extent.OPEN:
        optimizer.groups.extent = Extent.OPEN


def step(w: World, optimizer: Optimizer, call: Call, counts_versions: bool = True) -> Value:
    closure, result = call.get(0, "closure"), None
    if closure not in (None, MISSING):
        with w.switched(Mode()):
            for _ in range(optimizer.evaluations):
                result = calls.invoke(w.m, closure, Call(call.node))
                for tensor in (*held_by(optimizer), optimizer.rest) if optimizer.evaluations > 1 else ():
                    grads.doubt(tensor, Power.USE)
    # An optimizer from another package may well write through `.data`.
    counts_versions = counts_versions and not optimizer.fused and isinstance(optimizer.value, Instance)
    _apply(w, optimizer, w.m.site(call.node), counts_versions)
    return result


def _apply(w: World, optimizer: Optimizer, site: Site, counts_versions: bool) -> None:
    event = w.trace.add(Step(site, optimizer, held_by(optimizer)))
    for tensor in (*event.held, optimizer.rest):
        if tensor.grad is None:
            event.sure = event.sure and tensor.grad_known
            continue
        event.writes = True
        if counts_versions:
            graph.bump(tensor, site, event)
        for contribution in tensor.contributions:
            earlier = contribution.stepped_by
            if earlier is None:
                contribution.stepped_by = event
                event.applied.append(contribution)
            elif earlier.optimizer is optimizer:
                event.repeated.append((contribution, earlier))
    optimizer.stepped, optimizer.proved = True, optimizer.proved or optimizer.cleared
    for leaf in unclaimed(w) if is_open(optimizer) else ():
        grads.doubt(leaf, Power.USE)
    _tell_aliases(w, optimizer, Power.USE)


def zero_grad(w: World, optimizer: Optimizer, call: Call) -> None:
    site, to_none = w.m.site(call.node), w.flag(call.get(0, "set_to_none", True))
    grads.clear(w, [*held_by(optimizer), optimizer.rest], site, to_none, optimizer)
    optimizer.cleared, optimizer.proved = True, optimizer.proved or optimizer.stepped
    for leaf in unclaimed(w) if is_open(optimizer) else ():
        leaf.grad, leaf.grad_known, leaf.contributions = None, False, ()
    _tell_aliases(w, optimizer, Power.CLEAR)


def _tell_aliases(w: World, optimizer: Optimizer, power: Power) -> None:
    """An unknown object that was made from an optimizer, or is a part of one, may pass a call on to it."""
    for other in w.trace.of(Optimizer):
        if other is not optimizer and (
            may_wrap(optimizer.value, other.value) or may_wrap(other.value, optimizer.value)
        ):
            for tensor in (*held_by(other), other.rest):
                grads.doubt(tensor, power)


def may_wrap(outer: Value, inner: Value) -> bool:
    if not isinstance(outer, Symbol):
        return False
    return any(whole is inner or any(held is inner for held in whole.holds) for whole in outer.lineage())


def attribute(instance: Instance, optimizer: Optimizer, name: str) -> Value:
    if name == "param_groups":
        return Seq("tuple", optimizer.groups.items, optimizer.groups.extent)
    return Method(instance, name) if name in METHODS else MISSING


def call_method(w: World, optimizer: Optimizer, name: str, call: Call) -> Value:
    if name == "step":
        return step(w, optimizer, call)
    if name == "__init__":
        _initialise(w, optimizer, call)
    elif name == "zero_grad":
        zero_grad(w, optimizer, call)
    elif name == "add_param_group":
        group = call.get(0, "param_group")
        _add_group(w, optimizer, group if isinstance(group, Table) else Table(extent=Extent.OPEN), call.node)
    elif name in METHODS:
        return w.m.unknown(call.node, sort="text")
    else:
        return MISSING
    return None


def _is_applied(contribution: Contribution) -> bool:
    """An unknown optimizer applies its stand-in's share of a backward, and only reads the rest."""
    others = contribution.backward.contributions if contribution.read else ()
    return contribution.stepped_by is not None or any(other.presumed and other.stepped_by for other in others)


def _clip(w: World, call: Call) -> Value:
    found = _take_all(w, call.get(0, "parameters"), "clip", call.node)
    held = [tensor for value in found.items if (tensor := shadows.known_tensor(value)) is not None]
    covered = (*held, *rests_around(w, held))
    contributions = [contribution for tensor in covered for contribution in tensor.contributions]
    is_sure = (
        bool(held) and len(held) == len(found.items) and all(t.grad_known or t.cleared_at or t.stands_for for t in held)
    )
    is_sure = is_sure and all(t.grad is None or t.contributions for t in held)  # The rest were set by hand.
    pending = [contribution for contribution in contributions if not _is_applied(contribution)]
    site = w.m.site(call.node)
    limit = w.m.likely(call.get(1, "max_norm", call.keywords.get("clip_value")))
    w.trace.add(Clip(site, held, pending, is_sure, limit if isinstance(limit, int | float) else None))
    norm = graph.new_tensor("norm", site)
    norm.shape = ()
    return norm


MODELS: Final[dict[str, Model]] = {
    "torch.nn.utils.clip_grad_norm_": _clip,
    "torch.nn.utils.clip_grad_norm": _clip,
    "torch.nn.utils.clip_grad_value_": _clip,
}
