"""The use of an unknown object gives it a role in training: a loss, an optimizer, a module or a scaler."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.interpreter.evaluation.annotations import Parameter
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Asked, Bound, Function, Guarded, Symbol, Value
from leaflint.model.events import Clear, Optimizer, Step
from leaflint.model.graph import backward, grads, graph
from leaflint.model.graph.tensors import Tensor
from leaflint.model.nn import module_api, training_modes
from leaflint.model.nn.states import StateTaken
from leaflint.model.ops.opdata import tensor_attributes
from leaflint.model.optim import groups, optimizers, scalers
from leaflint.model.trace import Power
from leaflint.model.unknown import doubts, shadows, unknown_modules
from leaflint.model.unknown.notes import notes_of, register_with_owners
from leaflint.model.world import World

_RUNS_BACKWARD: Final = "if `backward(loss)` differentiates what it is given"
_HOOK_METHODS: Final = frozenset({"register_backward_hook", "register_full_backward_hook"})


def representative(symbol: Symbol) -> Symbol:
    """The members of an unknown container are one object here, unless a known key tells them apart."""
    holder = symbol.sources[0] if symbol.sources else None
    is_any_member = symbol.how == "element" or (symbol.how == "item" and isinstance(symbol.sources[1], Symbol))
    if not is_any_member or not isinstance(holder, Symbol):
        return symbol
    if holder.how == "method" and isinstance(holder.sources[0], Symbol):
        holder = holder.sources[0]  # As in `optimizers.values()`.
    member = holder.memo().setdefault(Asked.MEMBER, symbol)
    return member if isinstance(member, Symbol) else symbol


def _is_another_pick(symbol: Symbol) -> bool:
    """Whether it is taken from an unknown container by an unknown key, and one was taken by another such key before.

    `optimizers[a]` and `optimizers[b]` may be one object or two, so a call on one tells nothing of the other.
    """
    if symbol.how != "item" or not all(isinstance(source, Symbol) for source in symbol.sources):
        return False
    notes = notes_of(representative(symbol))
    notes.first_pick = notes.first_pick or symbol
    return notes.first_pick.sources[1] is not symbol.sources[1]


def optimizer_for(w: World, symbol: Symbol) -> Optimizer:
    symbol = representative(symbol)
    notes = notes_of(symbol)
    if notes.optimizer is None:
        is_given_parameters = symbol.how == "call" and not any(map(doubts.is_lasting, symbol.holds))
        given = [held for held in reversed(symbol.holds) if isinstance(held, Tensor) and is_given_parameters]
        notes.optimizer = optimizers.presume(w, symbol, given)
        register_with_owners(symbol)
    return notes.optimizer


def doubt_hidden_gradients(w: World, node: ast.AST, powers: Power) -> None:
    """The program uses or clears the `.grad` of an unknown value.

    That value may be any leaf that unseen code has had, or one that only a stand-in represents.
    """
    site = w.m.site(node)
    if powers.clears:
        w.trace.add(Clear(site))
    if w.touched_all.get(powers) == (state := (w.last_backward, len(w.leaves), len(w.trace.of(Step)))):
        return  # As in a loop over parameters: there is no more doubt to cast.
    w.touched_all[powers] = state
    hidden = [leaf for leaf in w.leaves if leaf.exposed_at is not None or leaf.stands_for is not None]
    doubts.note(w, site, powers, [*hidden, *(optimizer.rest for optimizer in w.trace.of(Optimizer))])


def note_freezing(w: World, symbol: Symbol) -> None:
    """`requires_grad` is set on an unknown value, so it is no longer known for any leaf that the value may be."""
    wholes = [symbol]
    while wholes[-1].how != "call" and wholes[-1].sources and isinstance(wholes[-1].sources[0], Symbol):
        wholes.append(wholes[-1].sources[0])
    affected = [notes_of(whole).weights for whole in wholes[1:] if whole.notes is not None]
    affected += (leaf for whole in wholes for leaf in shadows.leaves_held_by(whole))
    if symbol.how in ("element", "item", "unknown"):
        affected += (leaf for leaf in w.leaves if leaf.lost_at is not None and leaf.is_parameter)
    for leaf in filter(None, affected):
        leaf.requires_grad, leaf.flagged_at = None, symbol.site


def is_used_as_scaler(w: World, name: str, call: Call) -> bool:
    """`x.scale(loss).backward()`, or `x.step(optimizer)`."""
    if name in ("step", "unscale_"):
        return groups.optimizer_of(call.get(0, "optimizer")) is not None
    outer = getattr(w.m.statement, "value", None)
    method = outer.func if isinstance(outer, ast.Call) and name == "scale" else None
    return isinstance(method, ast.Attribute) and method.attr == "backward" and method.value is call.node


def call_backward(w: World, symbol: Symbol, call: Call) -> Value:
    """`loss.backward()`, `output.backward(gradient)` or `engine.backward(loss)`."""
    is_no_tensor = notes_of(symbol).is_engine or _has_other_attributes(symbol)
    own, first = None if is_no_tensor else shadows.known_tensor(symbol), call.get(0)
    if first is None or (own is not None and own.op != "call" and (own.computed or own.requires_grad is not None)):
        if (tensor := shadows.as_tensor(w, symbol)) is None:
            return MISSING
        backward.run_backward(w, tensor, call)
        return None
    # Some engines are also given the model and the optimizer.
    is_plain = w.m.site(call.node).is_whole_statement and all(map(_may_be_model_or_optimizer, call.arguments[1:]))
    given = shadows.as_tensor(w, first) if is_plain else None
    if given is not None and own is not None and given.requires_grad is False and given.cut is None:
        backward.run_backward(w, own, call)
    elif given is not None and own is None and (given.likely_has_graph or given.cut or isinstance(first, Parameter)):
        # A model that is called, and then given `backward(gradient)`, does its calculus by hand.
        if notes_of(symbol).is_called or not w.m.assume(_RUNS_BACKWARD, call.node):
            return MISSING
        notes_of(symbol).is_engine = True
        backward.run_backward(w, scalers.scaled(w, given, call), Call(call.node, [], call.keywords))
    else:
        return MISSING
    return None


def _has_other_attributes(symbol: Symbol) -> bool:
    """It got a shadow only because something was computed from one of them, as from `engine.args.weight`."""
    return any(isinstance(name, str) and name not in tensor_attributes() for name in symbol.derived or ())


def _may_be_model_or_optimizer(value: Value) -> bool:
    """Whether it may be a model or an optimizer, and not a tensor or a number."""
    return doubts.is_lasting(value) or (
        isinstance(value, Symbol) and value.meaning is None and not value.sort and value.how != "operator"
    )


def call_method(w: World, symbol: Symbol, name: str, call: Call) -> Value:
    if symbol.inert:
        return MISSING
    if name in ("parameters", "named_parameters"):
        return unknown_modules.parameters_list(w, symbol, call.node, named=name != "parameters")
    if name in ("train", "eval") and len(call.values()) <= (name == "train"):
        unknown_modules.note_module(w, symbol)
        training_modes.switch(w, symbol, name == "train" and w.flag(call.get(0, "mode", True)), call.node)
        return symbol
    if name == "requires_grad_":
        wanted = w.flag(call.get(0, "requires_grad", True))
        graph.set_requires_grad(w, unknown_modules.weights_of(w, symbol), wanted, w.m.site(call.node))
        return symbol
    if name == "state_dict" and notes_of(symbol).optimizer is None and unknown_modules.is_used_as_module(symbol):
        w.trace.add(StateTaken(w.m.site(call.node), symbol))
    if name == "load_state_dict":
        return w.m.unknown(call.node, sort="text")
    if name in ("zero_grad", "step") and _is_another_pick(symbol):
        doubt_hidden_gradients(w, call.node, Power.CLEAR if name == "zero_grad" else Power.USE)
        return w.m.unknown(call.node)
    if name == "zero_grad":
        _zero_grad(w, symbol, call)
        return None
    if name == "step":
        return _step(w, symbol, call)
    if name == "forward":
        return unknown_modules.call(w, symbol, call)
    if name in module_api.RETURN_SELF and (weights := notes_of(symbol).weights) is not None:
        module_api.cast(w, [weights], name, call)
    elif name in module_api.RETURN_SELF and module_api.may_cast(name, call):
        notes_of(symbol).halved_at = w.m.site(call.node) if module_api.halves(name, call) else None
    w.has_backward_hooks |= name in _HOOK_METHODS
    notes_of(symbol).has_other_methods |= name not in optimizers.METHODS
    return symbol if name in module_api.RETURN_SELF and unknown_modules.weights_known(symbol) else MISSING


def _zero_grad(w: World, symbol: Symbol, call: Call) -> None:
    if not unknown_modules.is_used_as_module(symbol):
        optimizers.zero_grad(w, optimizer_for(w, symbol), call)
        return
    site = w.m.site(call.node)
    parts = (notes_of(part).weights for part in notes_of(symbol).parts)
    own = [unknown_modules.weights_of(w, symbol), *filter(None, parts)]
    grads.clear(w, own, site, w.flag(call.get(0, "set_to_none", True)))
    # It may also be, or be part of, a module that is known under another name, whose gradients it then clears.
    wholes = (notes_of(whole).weights for whole in symbol.lineage())
    others = [*filter(None, wholes), *shadows.leaves_held_by(symbol), *(leaf for leaf in w.leaves if leaf.lost_at)]
    unlinked = [optimizer.rest for optimizer in w.trace.of(Optimizer)]
    doubts.note(w, site, Power.CLEAR, [*(leaf for leaf in others if leaf not in own), *unlinked])


def _step(w: World, symbol: Symbol, call: Call) -> Value:
    notes, closure = notes_of(symbol), call.get(0, "closure")
    if notes.optimizer is None and (notes.is_engine or unknown_modules.is_used_as_module(symbol)):
        doubt_hidden_gradients(w, call.node, Power.ALL)
        return MISSING
    if call.values() and not (len(call.values()) == 1 and isinstance(closure, (Function, Bound, Guarded))):
        return MISSING
    optimizer = optimizer_for(w, symbol)
    optimizer.proved |= bool(call.values())
    result = optimizers.step(w, optimizer, call)
    return result if call.values() else w.m.unknown(call.node)
