"""The attributes, methods and operators of a tensor."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Final

from leaflint.interpreter.objects import escape
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Library, Seq, Symbol, Value, is_constant
from leaflint.model.events import Kept, Refused
from leaflint.model.graph import backward, grads, graph, transform_limits
from leaflint.model.graph.tensors import Edge, Node, Tensor, mode_at, upstream
from leaflint.model.ops import arrays, conversions, creation, ops, shapes
from leaflint.model.ops.opdata import find_op, tensor_attributes
from leaflint.model.trace import Power
from leaflint.model.unknown import roles, shadows
from leaflint.model.world import World

_CASTS: Final = frozenset({"float", "double", "half", "bfloat16", "long", "int", "short", "char", "byte", "bool"})
_VIEW_PROPERTIES: Final = frozenset({"T", "mT", "H", "mH", "real", "imag"})
_PLAIN_PROPERTIES: Final = frozenset(
    {"layout", "name", "names", "itemsize", "nbytes", "output_nr", "grad_dtype", "volatile", "_version", "_base"}
    | {f"is_{kind}" for kind in ("cuda", "cpu", "mps", "xpu", "xla", "ipu", "maia", "mtia", "vulkan", "meta")}
    | {f"is_{kind}" for kind in ("sparse", "sparse_csr", "mkldnn", "quantized", "nested")}
)
_NO_OPERANDS: Final = frozenset({Seq, str, type(None)})
_MIRRORED: Final = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NUMBER_METHODS: Final = frozenset(
    {"numel", "nelement", "element_size", "data_ptr", "get_device", "stride", "storage_offset", "equal", "allclose"}
)


def _size(w: World, tensor: Tensor, node: ast.AST) -> Value:
    if tensor.shape is None:
        return w.m.unknown(node, sort="number")
    return Seq("tuple", [w.m.unknown(node, sort="number") if size is None else size for size in tensor.shape])


def _fact(w: World, fact: bool | None, node: ast.AST) -> Value:
    return w.m.unknown(node, sort="number") if fact is None else fact


def _graph_fact(w: World, tensor: Tensor, name: str, node: ast.AST) -> Value:
    graph.refresh(w, tensor)
    fact = tensor.requires_grad if name == "requires_grad" else tensor.is_leaf
    if fact is None and isinstance(node, ast.Attribute) and _is_settled(tensor):
        # Only one answer ever comes, so a fault that needs it is no more than a suspicion.
        claim = "requires grad" if name == "requires_grad" else "is a leaf"
        fact = w.m.assume(f"if `{ast.unparse(node.value)}` {claim}", node)
    if name == "grad_fn":
        return None if fact else w.m.unknown(node, sort="text" if fact is False else "")
    return _fact(w, fact, node)


def _is_settled(tensor: Tensor) -> bool:
    """The program fixes its whole history, so what is unknown of it is unknown only to this model."""
    source = tensor.base or tensor
    source = source.possible_base or source
    return mode_at(tensor.site).enabled is not None and all(
        target.callee is None if isinstance(target, Node) else target.traced and target.requires_grad is not None
        for target in upstream([Edge(source.node or source, source, sure=False)])
    )


def _vague_dtype(w: World, tensor: Tensor, node: ast.AST) -> Symbol:
    dtype = w.m.derive("attribute", "dtype", (), node)
    if tensor.dtype is not None:
        dtype.memo()["is_floating_point"] = "float" in tensor.dtype
    return dtype


def attribute(w: World, tensor: Tensor, name: str, node: ast.AST) -> Value:
    if name == "shape":
        return _size(w, tensor, node)
    if name == "grad":
        return grads.read(w, tensor, node)
    if name == "data":
        return graph.detach(w, tensor, w.m.site(node), "data")
    if name in ("requires_grad", "is_leaf", "grad_fn"):
        return _graph_fact(w, tensor, name, node)
    if name == "is_cuda" and tensor.device == "cpu":
        return False
    if name == "retains_grad":
        return _fact(w, tensor.retains, node)
    if name == "dtype":
        is_exact = tensor.dtype in shapes.DTYPES.values()
        return Library(f"torch.{tensor.dtype}") if is_exact else _vague_dtype(w, tensor, node)
    if name == "device":
        device = w.m.derive("attribute", name, (tensor,), node)
        device.sort, device.inert = "text", True
        return device
    if name == "ndim":
        return w.m.unknown(node, sort="number") if tensor.shape is None else len(tensor.shape)
    if name == "__class__":
        return Library("torch.nn.Parameter" if tensor.is_parameter else "torch.Tensor")
    if name in _VIEW_PROPERTIES and (op := find_op(f"Tensor.{name}")) is not None:
        return ops.apply(w, op, {"self": tensor}, node)
    if name in _PLAIN_PROPERTIES:
        return w.m.unknown(node, sort="number")
    if name not in tensor_attributes():
        return (tensor.extras or {}).get(name, w.m.unknown(node, tensor))
    return MISSING


def store_attribute(w: World, tensor: Tensor, name: str, value: Value, node: ast.AST) -> None:
    if name == "requires_grad":
        graph.set_requires_grad(w, tensor, w.flag(value), w.m.site(node), by_attribute=True)
    elif name == "grad":
        grads.assign(w, tensor, value, node)
    elif name == "data":
        creation.assign_data(w, tensor, value, Call(node))
    else:
        tensor.extras = (tensor.extras or {}) | {name: value}


def _requires_grad_(w: World, tensor: Tensor, call: Call) -> Value:
    transform_limits.note(w, "requires_grad_", w.m.site(call.node))
    wanted = call.get(0, "requires_grad", call.keywords.get("mode", True))
    graph.set_requires_grad(w, tensor, w.flag(wanted), w.m.site(call.node))
    return tensor


def _detach_(w: World, tensor: Tensor, call: Call) -> Value:
    graph.detach_in_place(w, tensor, w.m.site(call.node))
    return tensor


def _numpy(w: World, tensor: Tensor, call: Call) -> Value:
    if w.flag(call.get(None, "force", False)) is False:
        arrays.to_numpy(w, tensor, w.m.site(call.node))
    return arrays.from_tensor(w, tensor, call.node)


def _sized(w: World, tensor: Tensor, call: Call) -> Value:
    dim = call.get(0, "dim")
    if dim is None:
        return _size(w, tensor, call.node)
    at = None if tensor.shape is None else shapes.axis(w, dim, len(tensor.shape))
    size = None if at is None or tensor.shape is None else tensor.shape[at]
    return w.m.unknown(call.node, sort="number") if size is None else size


def _type(w: World, tensor: Tensor, call: Call) -> Value:
    wanted = call.get(0, "dtype")
    if wanted is None:
        return w.m.unknown(call.node, sort="text")
    if not isinstance(wanted, Library):
        return conversions.convert(w, tensor, call.node, None, None, "type")
    dtype = shapes.dtype_named(wanted)
    return conversions.convert(w, tensor, call.node, dtype, "gpu" if ".cuda." in wanted.name else "same", "type")


def _type_as(w: World, tensor: Tensor, call: Call) -> Value:
    other = shadows.as_tensor(w, call.get(0, "other"))
    if other is None:
        return conversions.convert(w, tensor, call.node, None, None, "type_as")
    return conversions.convert(w, tensor, call.node, other.dtype, other.device, "type_as")


def _is_floating_point(w: World, tensor: Tensor, call: Call) -> Value:
    return _fact(w, None if tensor.dtype is None else not tensor.is_integral, call.node)


def _register_hook(w: World, tensor: Tensor, call: Call) -> Value:
    graph.refresh(w, tensor)
    if tensor.requires_grad is False:
        w.trace.add(Refused(w.m.site(call.node), "retain-without-grad", tensor))
    tensor.hooked = True
    escape.escape(w.m, *call.values(), thorough=False)
    return w.m.unknown(call.node, sort="text")


def _backward(w: World, tensor: Tensor, call: Call) -> None:
    backward.run_backward(w, tensor, call)


_METHODS: Final[dict[str, Callable[[World, Tensor, Call], Value]]] = {
    "backward": _backward,
    "requires_grad_": _requires_grad_,
    "retain_grad": lambda w, tensor, call: grads.retain(w, tensor, w.m.site(call.node)),
    "detach": lambda w, tensor, call: graph.detach(w, tensor, w.m.site(call.node)),
    "detach_": _detach_,
    "item": lambda w, tensor, call: arrays.leave(w, tensor, call.node, "item", "number"),
    "tolist": lambda w, tensor, call: arrays.leave(w, tensor, call.node, "item", "array"),
    "numpy": _numpy,
    "size": _sized,
    "dim": lambda w, tensor, call: attribute(w, tensor, "ndim", call.node),
    "ndimension": lambda w, tensor, call: attribute(w, tensor, "ndim", call.node),
    "is_floating_point": _is_floating_point,
    "to": conversions.to,
    "cuda": lambda w, tensor, call: conversions.convert(w, tensor, call.node, "same", "gpu", "cuda"),
    "cpu": lambda w, tensor, call: conversions.convert(w, tensor, call.node, "same", "cpu", "cpu"),
    "type": _type,
    "type_as": _type_as,
    "register_hook": _register_hook,
    "share_memory_": lambda w, tensor, call: tensor,
}


def _may_be_a_gradient(tensor: Tensor) -> bool:
    """What an unknown `.grad` gave, perhaps detached since."""
    source = tensor.detached_from if tensor.op in ("detach", "data") and tensor.detached_from else tensor
    return isinstance(source.site.node, ast.Attribute) and source.site.node.attr == "grad"


def call_method(w: World, tensor: Tensor, name: str, call: Call) -> Value:
    if (method := _METHODS.get(name)) is not None:
        return method(w, tensor, call)
    if name in _CASTS:
        return conversions.convert(w, tensor, call.node, shapes.DTYPES[name], "same", name)
    if name == "new" or name.startswith("new_"):
        return creation.new_like(w, tensor, name, call)
    if name == "numel" and (total := shapes.count(tensor.shape)) is not None:
        return total
    if name in _NUMBER_METHODS or name.startswith("is_"):
        return w.m.unknown(call.node, sort="number")
    if name == "zero_" and _may_be_a_gradient(tensor):
        roles.doubt_hidden_gradients(w, call.node, Power.ALL)
    if name in ("zero_", "fill_", "copy_", "mul_"):
        grads.note_overwritten(w, tensor, w.m.site(call.node), erased=name in ("zero_", "fill_"))
    op = find_op(f"Tensor.{name}")
    return ops.unmeasured(w, name, call.prepend(tensor)) if op is None else ops.call_op(w, op, call.prepend(tensor))


def operate(w: World, name: str, operands: tuple[Value, ...], node: ast.AST, in_place: bool) -> Value:
    """An operator, at least one of whose operands is known to be a tensor."""
    left, right = operands[0], operands[-1]
    if (left is None or right is None) and name not in ("eq", "ne"):
        # Python would refuse it, so the real program has something else here, or never takes this path.
        w.computes_with_none.add(w.m.statement)
        return w.m.unknown(node)
    if type(left) in _NO_OPERANDS or type(right) in _NO_OPERANDS:
        return MISSING
    if shadows.known_tensor(left) is not None:
        arrays.note_operands(w, name, left, right, node)
        op = find_op(f"Tensor.__i{name}__") if in_place else None
    elif is_constant(left) or (isinstance(left, Symbol) and left.sort == "number"):
        operands, name = (right, left), _MIRRORED.get(name, f"r{name}")
        op = None
    else:
        op = None
        if in_place:
            return _maybe_in_place(w, name, operands, node)
    op = op or find_op(f"Tensor.__{name}__")
    if op is None:
        return MISSING
    if op.writes and name == "mul" and isinstance(left, Tensor):
        grads.note_overwritten(w, left, w.m.site(node), erased=right == 0)
    return ops.call_op(w, op, Call(node, [shadows.known_tensor(operand) or operand for operand in operands]))


def _maybe_in_place(w: World, name: str, operands: tuple[Value, ...], node: ast.AST) -> Value:
    """`unknown += tensor` writes in place only if the unknown value is a tensor."""
    result = operate(w, name, operands, node, in_place=False)
    old = shadows.known_tensor(operands[0])
    if isinstance(result, Tensor) and old is not None:
        graph.may_alias(result, old)
    return result


def operate_on_unknowns(w: World, operands: tuple[Value, ...], node: ast.AST) -> Value:
    """A sum of results of unknown calls. It may be a running total of losses, which shows only later."""
    total = w.m.derive("operator", "add", operands, node)
    tensor = shadows.as_tensor(w, total)
    if tensor is not None and tensor.node is not None:
        w.trace.add(Kept(total.site, tensor, None, Edge(tensor.node, tensor, False)))
    return total


def knows(name: str) -> bool:
    return name in tensor_attributes()
