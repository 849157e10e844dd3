"""The tensors in the record that a model returns, such as `outputs.logits`."""

from __future__ import annotations

from leaflint.interpreter.state.values import MISSING, Symbol, Value
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import Tensor
from leaflint.model.unknown import shadows
from leaflint.model.world import World


def tensor_in(w: World, record: Value, name: str) -> Tensor | None:
    """One of the results of a call that is not followed, if it is known whether that call recorded a graph."""
    whole = shadows.tensor_with_known_flag(record)
    if whole is None or whole.op != "call" or not whole.traced:
        return None
    tensor = graph.result_of(w, name, whole.site, [whole], frees=False)
    tensor.computed, tensor.shape = True, () if name == "loss" else None
    return tensor


def is_record(value: Value) -> bool:
    """Whether it holds tensors, and so is none itself."""
    return isinstance(value, Symbol) and any(isinstance(part, Tensor) for part in value.memo().values())


def field(w: World, record: Value, name: Value) -> Value:
    """An attribute or item under which libraries' models return a tensor."""
    if not isinstance(record, Symbol) or not isinstance(name, str) or name not in w.libraries.outputs:
        return MISSING
    if name not in record.memo() and (tensor := tensor_in(w, record, name)) is not None:
        record.memo()[name] = tensor
    found = record.memo().get(name)
    return found if isinstance(found, Tensor) else MISSING
