"""Learns what an unknown value is from the way that it is used."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.objects import attributes, escape
from leaflint.interpreter.objects.containers import parts_of
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Library, Seq, Symbol, Table, Value, is_constant
from leaflint.model.graph import grads
from leaflint.model.graph.tensors import Tensor
from leaflint.model.nn import training_modes
from leaflint.model.ops import arrays, ops, tensor_api
from leaflint.model.ops.opdata import find_op
from leaflint.model.optim import scalers, schedulers
from leaflint.model.trace import Power
from leaflint.model.unknown import doubts, only_owner, outputs, presumed_graphs, roles, shadows, unknown_modules
from leaflint.model.world import World

_ONLY_ON_TENSORS: Final = frozenset({"detach", "detach_", "retain_grad", "numpy", "long", "register_hook"})
_PICKS: Final = frozenset({"argmax", "argmin", "argsort"})
_MOVES: Final = frozenset({"to", "cuda", "cpu", "float", "double", "half", "contiguous"})
_READ_ONLY: Final = frozenset(
    {"size", "dim", "numel", "state_dict", "items", "keys", "values", "get", "format", "modules", "named_modules"}
    | {"children", "named_children", "new_zeros", "new_ones", "new_full", "new_empty", "type_as", "type", "int", "bool"}
)
_DEEPEST_DATA: Final = 4
_LAYER_TENSORS: Final = frozenset({"weight", "bias"})


def attribute(w: World, symbol: Symbol, name: str, node: ast.AST) -> Value:
    if symbol.sort:
        return MISSING
    if symbol.known is None and ops.note_absent(w, symbol, node):
        return w.m.unknown(node)
    if (instance := unknown_modules.presumed_instance(w, symbol)) is not None:
        return attributes.get(w.m, instance, name, node)
    if (output := outputs.field(w, symbol, name)) is not MISSING:
        return output
    if name in ("requires_grad", "grad_fn") and not unknown_modules.weights_known(symbol):
        shadows.as_tensor(w, symbol)
    tensor = shadows.tensor_with_known_flag(symbol)
    if name == "data" and tensor is None and (shadow := shadows.known_tensor(symbol)) is not None and shadow.computed:
        tensor = shadow
    if tensor is not None and name in ("grad", "data", "requires_grad", "T", "is_leaf", "grad_fn"):
        return tensor_api.attribute(w, tensor, name, node)
    if name == "is_cuda":
        return w.has_gpu(node)
    if name in ("shape", "ndim"):
        return symbol.memo().setdefault(name, w.m.unknown(node, sort="number"))
    if name == "grad" and (tensor := shadows.known_tensor(symbol)) is not None:
        grads.doubt(tensor, Power.ALL)
    if name == "grad":
        roles.doubt_hidden_gradients(w, node, Power.USE)
        if symbol.sources and symbol.how != "element":
            grads.note_unknown_read(w, symbol, node)
    if name == "param_groups":
        roles.optimizer_for(w, symbol).proved = True
    if name in _LAYER_TENSORS and w.mode.enabled and not symbol.inert and name not in symbol.memo():
        return _layer_tensor(w, symbol, name, node)
    return MISSING


def _layer_tensor(w: World, layer: Symbol, name: str, node: ast.AST) -> Value:
    """The `weight` or `bias` of an unknown object, which is presumed to be a parameter as in PyTorch's layers."""
    symbol = layer.memo()[name] = w.m.derive("attribute", name, (layer,), node)
    whole = unknown_modules.weights_of(w, layer) if unknown_modules.weights_known(layer) else None
    if (whole is None or whole.flagged_at is None) and w.m.assume(
        f"if `{ast.unparse(node)}` is a parameter that requires grad", node
    ):
        parameter = symbol.meaning = Tensor("Parameter", symbol.site, True)
        parameter.is_parameter, parameter.name = True, name
        parameter.exposed_at = parameter.lost_at = symbol.site
        parameter.grad_known = False
    return symbol


def store_attribute(w: World, symbol: Symbol, name: str, value: Value, node: ast.AST) -> bool:
    if symbol.known is None and ops.note_absent(w, symbol, node):
        return True
    if (instance := unknown_modules.presumed_instance(w, symbol)) is not None:
        attributes.store(w.m, instance, name, value, node)
        return True
    if name == "p" and value == 0:
        training_modes.note_dropout_off(symbol)
    if name == "grad" and shadows.known_tensor(symbol) is None:
        roles.doubt_hidden_gradients(w, node, Power.ALL)
    elif name == "requires_grad" or (name in ("grad", "data") and shadows.tensor_with_known_flag(symbol)):
        roles.note_freezing(w, symbol)
        if (tensor := shadows.as_tensor(w, symbol)) is not None:
            tensor_api.store_attribute(w, tensor, name, value, node)
            return True
    return False


def call_method(w: World, symbol: Symbol, name: str, call: Call) -> Value:
    if symbol.known is None and ops.note_absent(w, symbol, call.node):
        return w.m.unknown(call.node)
    if name == "step" and (scheduler := schedulers.scheduler_of(symbol)) is not None:
        return schedulers.call_method(w, scheduler, name, call)
    if symbol.sort:
        return arrays.call_method(w, symbol, name, call)
    if (instance := unknown_modules.presumed_instance(w, symbol)) is not None:
        return calls.call_method(w.m, instance, name, call)
    if symbol.meaning is None and roles.is_used_as_scaler(w, name, call):
        symbol.meaning = scalers.Scaler()
    if isinstance(symbol.meaning, scalers.Scaler):
        return scalers.call_method(w, symbol.meaning, name, call)
    if name == "backward":
        return roles.call_backward(w, symbol, call)
    if name == "detach_" and symbol.how in ("item", "element") and symbol.sources:
        whole = shadows.as_tensor(w, symbol.sources[0])
        if whole is not None and not whole.traced:
            whole.node = None  # What is done to one part of an unknown state is taken as done to all.
    tensor = shadows.tensor_with_known_flag(symbol)
    if tensor is None and (name in _ONLY_ON_TENSORS or (name == "item" and not call.values())):
        tensor = shadows.as_tensor(w, symbol)
    if tensor is None and name in _PICKS and _is_computed(symbol):
        tensor = shadows.as_tensor(w, symbol)
    if tensor is None and name == "requires_grad_" and not unknown_modules.weights_known(symbol):
        roles.note_freezing(w, symbol)
        if isinstance(call.node, ast.Call) and call.get(0, "requires_grad", True) is True:
            tensor = shadows.as_tensor(w, symbol)
    if tensor is not None and (tensor.node is None or tensor.node.callee is None or tensor_api.knows(name)):
        return tensor_api.call_method(w, tensor, name, call)
    if (result := roles.call_method(w, symbol, name, call)) is not MISSING:
        return result
    if name in _MOVES and (symbol.meaning is None or unknown_modules.weights_known(symbol)):
        return symbol
    if name in ("size", "dim", "numel"):
        return w.m.unknown(call.node, sort="number")
    if name in _READ_ONLY or name in _MOVES or (not name.endswith("_") and find_op(f"Tensor.{name}") is not None):
        return w.m.derive("method", name, (symbol, *call.values()), call.node)
    if name == "zero_":
        roles.doubt_hidden_gradients(w, call.node, Power.ALL)
    if (result := only_owner.call_method(w, symbol, name, call)) is not MISSING:
        return result
    training_modes.note_own_method(w, symbol, call)
    return _computing_method(w, symbol, name, call) if w.presumes_graphs else MISSING


def _computing_method(w: World, symbol: Symbol, name: str, call: Call) -> Value:
    """A method such as `encode`, of a model that is out of sight."""
    if symbol.inert or name.endswith("_") or w.m.site(call.node).is_whole_statement or _is_computed(symbol):
        return MISSING
    if not presumed_graphs.passes_on(w, shadows.tensors_in(w, call.get(0)), name, call.node):
        return MISSING
    result = calls.opaque(w.m, symbol, call, name)
    if (tensor := shadows.as_tensor(w, result)) is not None and tensor.node is not None:
        tensor.op = "call"
        unknown_modules.presume_ordinary(w, tensor, tensor.node, None)
    return result


def _is_computed(symbol: Symbol) -> bool:
    """It is what a model or the like gave, or a part of that."""
    return any((tensor := shadows.known_tensor(whole)) is not None and tensor.computed for whole in symbol.lineage())


def call(w: World, symbol: Symbol, call: Call) -> Value:
    if symbol.inert or symbol.sort:
        return MISSING
    if (instance := unknown_modules.presumed_instance(w, symbol, call)) is not None:
        return calls.invoke(w.m, instance, call)
    site, is_module = w.m.site(call.node), unknown_modules.weights_known(symbol)
    if site.is_whole_statement and not is_module:
        if symbol.how == "input":
            roles.doubt_hidden_gradients(w, call.node, Power.ALL)  # A callback, which may hold any unknown object.
        return MISSING
    if not all(map(_is_data, call.values())) or _makes_or_changes(symbol, call):
        return MISSING
    if (owner := calls.owner_of(symbol)) is not None and not is_module:
        escape.escape(w.m, owner, thorough=False)
    result = unknown_modules.call(w, symbol, call)
    if owner is not None and owner in w.running:
        unknown_modules.presume_part_of_forward(w, symbol, result, call)
    training_modes.note_unknown_call(w, symbol, site, result)
    return result


def _makes_or_changes(callee: Symbol, call: Call) -> bool:
    """Whether it looks like a factory or a set-up call: it is given nothing, or models, optimizers or parameters."""
    if not call.values() and not (call.more_arguments or call.more_keywords):
        return not unknown_modules.weights_known(callee)
    lists = (value.items for value in call.values() if isinstance(value, Seq))
    return any(map(doubts.is_lasting, call.values())) or any(
        isinstance(item, Table) or (isinstance(item, Tensor) and item.is_parameter) for items in lists for item in items
    )


def _is_data(value: Value, depth: int = 0) -> bool:
    if isinstance(value, (Seq, Table)):
        return depth < _DEEPEST_DATA and all(_is_data(part, depth + 1) for part in parts_of(value))
    return is_constant(value) or isinstance(value, (Symbol, Tensor, Library))
