"""What code that is not followed could do to the values that it reaches, at the time that it runs."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Final

from leaflint.index import signs
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Access, Instance, Symbol, Value
from leaflint.model.events import Optimizer
from leaflint.model.graph import grads, modes
from leaflint.model.graph.tensors import Node, Tensor
from leaflint.model.nn import modules, training_modes
from leaflint.model.ops import distributions, shapes
from leaflint.model.optim import groups, scalers
from leaflint.model.trace import Power, Unseen
from leaflint.model.unknown import shadows, unknown_modules
from leaflint.model.unknown.notes import notes_of
from leaflint.model.unknown.parcels import Parcel, hidden_parts
from leaflint.model.world import World

_NOT_FROZEN: Final = "unless code that is not followed freezes the parameters"
_PACKED_FOR_THE_PRICE_OF_ONE: Final = 4
"""In the budget, so many tensors of an unchanged parcel count as one that had to be walked."""


def parts(value: Value) -> Iterable[Value]:
    """What code that holds the value can also reach, beyond its attributes."""
    if isinstance(value, Tensor):
        return ()
    if isinstance(value, distributions.Distribution):
        return value.tensors
    if isinstance(value, Parcel):
        return value.loose
    if (state := modules.state_of(value)) is not None:
        return hidden_parts(state)
    held: list[Value] = [] if (optimizer := groups.optimizer_of(value)) is None else list(groups.held_by(optimizer))
    if isinstance(value, Symbol):
        held.append(shadows.known_tensor(value))
        if value.notes is not None:
            notes = notes_of(value)
            held += (notes.weights, unknown_modules.instance_presumed_so_far(value), *notes.parts)
    return held


def is_lasting(value: Value) -> bool:
    """Whether it is a model, an optimizer or the like: an object that is set up once and never replaced."""
    if isinstance(value, Symbol):
        return value.notes is not None and notes_of(value).has_role
    return isinstance(value, Parcel) or (isinstance(value, Instance) and value.meaning is not None)


def doubt(w: World, values: list[Value], access: Access, node: ast.AST) -> tuple[Value, ...]:
    """Unseen code gets these values now. Gives those that its result may go on holding."""
    site = w.m.site(node)
    optimizers = [optimizer for value in values if (optimizer := groups.optimizer_of(value)) is not None]
    if access is Access.COMPUTE:
        powers = Power.NONE
    elif access is Access.CALL and (optimizers or site.is_whole_statement):
        powers = Power.ALL
    else:
        powers = Power.FILL_AND_USE  # Nobody relies on a call that is made for its result to clear gradients.
    if access in (Access.COMPUTE, Access.CALL):
        w.last_unseen = site.time
    parcels = [value for value in values if type(value) is Parcel]
    switches = access.changes and not training_modes.is_apart_from_the_evaluation(w, site)
    changed = [parcel for parcel in parcels if not parcel.has_had((access, powers, switches))]
    unpacked = [*values, *(member for parcel in changed for member in (*parcel.modules, *parcel.tensors))]
    tensors = [value for value in unpacked if isinstance(value, Tensor)]
    for value in unpacked:
        _forget_state(w, value, access, site, switches)
    behind = [leaf for tensor in tensors for leaf in _expose_graph(tensor, access, site)]
    if access is Access.CALL and any(isinstance(value, Symbol) and not value.inert for value in values):
        behind += (optimizer.rest for optimizer in w.trace.of(Optimizer) if groups.is_open(optimizer))
    note(w, site, Power.FILL if powers.fills else Power.NONE, behind)
    as_before = [*chain.from_iterable(parcel.tensors for parcel in parcels if parcel not in changed)]
    note(w, site, powers, tensors, optimizers, as_before)
    for parcel in changed:
        parcel.note_had((access, powers, switches))
    w.m.count_work(len(unpacked) + len(as_before) // _PACKED_FOR_THE_PRICE_OF_ONE)
    return tuple(value for value in values if access is not Access.COMPUTE and _is_worth_holding(value))


def note(
    w: World,
    site: Site,
    powers: Power,
    tensors: list[Tensor],
    optimizers: Iterable[Optimizer] = (),
    as_before: Sequence[Tensor] = (),
) -> None:
    """Unseen code may do these things, now, to some tensors and to what some optimizers hold.

    It also reaches the tensors in `as_before`. The same doubt has been cast on those, so they are only recorded.
    """
    optimizers = list(optimizers)
    if powers is Power.NONE or not (tensors or optimizers or as_before):
        return
    tensors = [*tensors, *(tensor for each in optimizers for tensor in (*groups.held_by(each), each.rest))]
    tensors += groups.rests_around(w, filter(attrgetter("is_parameter"), chain(tensors, as_before)))
    if any(map(groups.is_open, optimizers)):
        tensors += groups.unclaimed(w)
    for tensor in tensors:
        grads.doubt(tensor, powers)
    w.trace.unseen.append(Unseen(site, powers, {*tensors, *as_before, *optimizers}))


def note_for_all(w: World, site: Site, powers: Power) -> None:
    note(w, site, powers, w.leaves, w.trace.of(Optimizer))


def pass_over(w: World, code: ast.AST | None, node: ast.AST) -> None:
    """The run leaves out some code, or unknown code if that is None, which may reach any gradient."""
    may_train = code is None or signs.of(w.m.frame.namespace.file).may_train(code)
    site, powers = w.m.site(node), Power.ALL if may_train else Power.FILL
    for tensor in (*w.leaves, *(optimizer.rest for optimizer in w.trace.of(Optimizer))) if may_train else ():
        grads.doubt(tensor, powers)
    w.trace.add_gap(site, powers)
    w.last_unseen = site.time


def _is_worth_holding(value: Value) -> bool:
    """Whether a later call on the result could use it to train. Plain data cannot be used so."""
    if isinstance(value, Tensor):
        return value.is_parameter or (value.has_own_flag and value.node is None)
    if isinstance(value, Symbol):
        is_data = value.meaning is not None or value.inert or value.how in ("operator", "method")
        return not is_data or is_lasting(value)
    return is_lasting(value)


def _forget_state(w: World, value: Value, access: Access, site: Site, switches: bool) -> None:
    """Makes unknown what unseen code could change in a value, apart from its gradient. It `switches` modes too."""
    if isinstance(value, Tensor):
        _expose(value, access, site)
        if value.retains is False:
            value.retains = None
        if access is Access.COMPUTE and value.grad is None:
            value.grad_known = False
        if access.changes and value.is_leaf and not value.is_integral:
            _forget_flag_and_dtype(w, value, site)
    elif isinstance(value, Symbol):
        if access.changes and value.how == "item" and (state := shadows.as_tensor(w, value)) is not None:
            w.handed_over.add(state)
        if switches:
            training_modes.forget(value, site)
        if isinstance(value.meaning, scalers.Scaler):
            scalers.expose(w, value.meaning, site)
    elif isinstance(value, scalers.Scaler):
        scalers.expose(w, value, site)
    elif isinstance(value, modes.Switch):
        w.mode = modes.doubtful(w, w.mode, w.m.statement)
    elif (module := modules.state_of(value)) is not None:
        module.extended = True
        if switches:
            module.training = module.switch = None
        if access.changes:
            module.backward_hooks.clear()


def _forget_flag_and_dtype(w: World, leaf: Tensor, site: Site) -> None:
    if not leaf.requires_grad or (leaf.is_parameter and not w.m.assume(_NOT_FROZEN, site.node)):
        leaf.requires_grad = None
    if leaf.is_parameter and leaf.dtype is not None:
        leaf.dtype = shapes.SOME_FLOAT


def _expose(tensor: Tensor, access: Access, site: Site) -> None:
    tensor.exposed_at = tensor.exposed_at or site
    if access in (Access.SHARE, Access.LOSE):
        tensor.lost_at = tensor.lost_at or site


def _expose_graph(tensor: Tensor, access: Access, site: Site) -> Iterator[Tensor]:
    """Code that holds a tensor may run backward from it. Gives the tensors whose gradients that would fill."""
    pending = [] if tensor.node is None else [tensor.node]
    while pending:
        node = pending.pop()
        if node.exposed is access or node.exposed is Access.LOSE:
            continue
        node.exposed = access
        for each in (*node.retainers, *(edge.target for edge in node.edges)):
            if isinstance(each, Node):
                pending.append(each)
                continue
            each.grad_known = each.grad is not None
            _expose(each, access, site)
            yield each
