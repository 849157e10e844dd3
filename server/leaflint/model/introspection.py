"""What `isinstance`, `hasattr`, `bool` and `==` say of tensors, modules and dtypes."""

from __future__ import annotations

from typing import Final

from leaflint.interpreter.state.values import MISSING, Extent, Foreign, Instance, Library, Seq, Symbol, Value
from leaflint.model import library
from leaflint.model.graph.tensors import Maybe, Tensor
from leaflint.model.nn import module_api, modules
from leaflint.model.ops import recurrent, shapes
from leaflint.model.ops.opdata import find_layer, tensor_attributes
from leaflint.model.unknown import shadows

_UNMODELLED_MEMBERS: Final = frozenset(
    {
        "training",
        "T_destination",
        "call_super_init",
        "dump_patches",
        "get_buffer",
        "set_submodule",
        "ipu",
        "mtia",
        "xpu",
    }
    | {"get_extra_state", "set_extra_state", "register_full_backward_pre_hook"}
    | {f"register_{what}state_dict_{when}_hook" for what in ("", "load_") for when in ("pre", "post")}
)


def is_instance(value: Value, name: str) -> Maybe:
    name = library.canonical(name)
    if isinstance(value, Symbol) and value.known is not MISSING and name.startswith("torch."):
        return False
    if (tensor := shadows.single_tensor(value)) is not None:
        return _tensor_is(tensor, name)
    if (
        name == "torch.Tensor"
        and (tensor := shadows.known_tensor(value))
        and tensor.node
        and tensor.node.op == "argument"
    ):
        return True  # It is presumed to require grad.
    if isinstance(value, Symbol):
        return False if value.sort and name.startswith("torch.") else None
    if name == recurrent.PACKED and recurrent.is_packed(value):
        return True
    if (state := modules.state_of(value)) is not None:
        return _module_is(state, name)
    is_protocol = name.startswith(("collections.", "typing."))
    return False if _has_only_own_bases(value) and not is_protocol else None


def _tensor_is(tensor: Tensor, name: str) -> Maybe:
    if name in ("torch.Tensor", "torch.autograd.Variable"):
        return True
    if name == "torch.nn.Parameter":
        return tensor.is_parameter if tensor.traced else None
    return None if name.endswith(("Tensor", "Iterable", "Sized")) else False


def _module_is(state: modules.ModuleState, name: str) -> Maybe:
    if name in ("torch.nn.Module", state.kind) or (state.wrapped_as and f".{state.wrapped_as}" in name):
        return True
    is_other_torch_class = bool(state.kind) and (library.exports(name) or name == "torch.Tensor")
    return False if is_other_torch_class or name.startswith("builtins.") else None


def has_attribute(value: Value, name: str) -> Maybe:
    if (tensor := shadows.single_tensor(value)) is not None:
        return not name or name in tensor_attributes() or name in (tensor.extras or ()) or None
    state = modules.state_of(value)
    if state is None:
        return None
    if module_api.has_method(state, name) or name in _UNMODELLED_MEMBERS or name in module_api.REGISTRIES:
        return True
    return None if state.extended else False


def is_truthy(value: Value) -> Maybe:
    if isinstance(value, Tensor):
        return None
    if isinstance(value, Library):
        owner, _, name = value.name.rpartition(".")
        dtype = _torch_dtype(owner) if name == "is_floating_point" else None
        return None if dtype is None else "float" in dtype
    state = modules.state_of(value)
    if state is not None and isinstance(state.items, Seq):
        return bool(state.items.items) or (None if state.items.extent is Extent.OPEN else False)
    return True if isinstance(value, Foreign) or state or _has_only_own_bases(value) else None


def are_same(left: Library, right: Library) -> Maybe:
    first, second = _identity(left.name), _identity(right.name)
    return None if first is None or second is None else first == second


def _identity(name: str) -> str | None:
    """The one name of a dtype or a layer that torch offers under several."""
    name = library.canonical(name)
    return name if find_layer(name) is not None else _torch_dtype(name)


def _torch_dtype(name: str) -> str | None:
    return shapes.DTYPES.get(name.removeprefix("torch.")) if name.startswith("torch.") else None


def _has_only_own_bases(value: Value) -> bool:
    return isinstance(value, Instance) and not value.cls.foreign
