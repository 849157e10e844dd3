"""Leaving PyTorch: Python numbers and NumPy arrays."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Final

from leaflint.interpreter.state.frames import Call, Site
from leaflint.interpreter.state.values import MISSING, Extent, Seq, Sort, Symbol, Value
from leaflint.model.events import ReadOut, Refused
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import CutKind, Shape, Tensor
from leaflint.model.ops import shapes
from leaflint.model.unknown import shadows
from leaflint.model.unknown.notes import notes_of
from leaflint.model.world import World

# These call `__array__` on a tensor. Others, such as `np.mean(t)`, first try the tensor's own method.
CONVERTERS: Final = frozenset((
    "array", "asarray", "asanyarray", "ascontiguousarray", "copy", "float32", "zeros_like", "ones_like", "concatenate",
    "stack", "vstack", "hstack", "append", "tile", "roll", "pad", "ravel", "atleast_1d", "atleast_2d", "expand_dims",
    "meshgrid", "diag", "tril", "triu", "where", "save", "savetxt", "add", "subtract", "multiply", "divide", "power",
    "exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "square", "abs", "absolute", "sign", "floor", "ceil",
    "round", "clip", "sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh", "maximum",
    "minimum", "isnan", "isinf", "isfinite", "isclose", "allclose", "nan_to_num", "dot", "matmul", "outer", "cross",
    "convolve", "cumsum", "diff", "gradient", "argmax", "argmin", "argsort", "sort", "unique", "count_nonzero",
    "average", "median", "percentile", "quantile", "nanmean", "nansum", "histogram", "cov", "corrcoef", "linalg.norm",
    "linalg.inv", "linalg.pinv", "linalg.det", "linalg.eig", "linalg.eigh", "linalg.svd", "linalg.solve", "fft.fft",
    "fft.fft2", "fft.rfft",
))  # fmt: skip
_ARITHMETIC: Final = frozenset({"add", "sub", "mul", "truediv", "matmul", "pow"})
_LIST_CONVERTERS: Final = CONVERTERS | {"mean", "sum", "std", "var", "max", "min"}
_PLOTS: Final = frozenset({"plot", "scatter", "imshow", "hist", "semilogy", "loglog"})
_INTEGER_MAKERS: Final = frozenset({"random.randint", "argmax", "argmin", "argsort"})
_SIZE_ARGUMENTS: Final = {
    **dict.fromkeys(("zeros", "ones", "empty"), (0, "shape")),
    **dict.fromkeys(("random.normal", "random.uniform", "random.randint"), (2, "size")),
    "random.random": (0, "size"),
    "linspace": (2, "num"),
}


@dataclass(frozen=True, slots=True)
class _Array:
    dtype: str | None
    shape: Shape


def dtype_of(symbol: Symbol) -> str | None:
    return symbol.meaning.dtype if isinstance(symbol.meaning, _Array) else None


def shape_of(symbol: Symbol) -> Shape:
    return symbol.meaning.shape if isinstance(symbol.meaning, _Array) else None


def leave(w: World, tensor: Tensor, node: ast.AST, kind: CutKind, sort: Sort) -> Symbol:
    """The values of a tensor as something that has no graph."""
    symbol = w.m.unknown(node, sort=sort)
    if tensor.cut is not None:
        w.trace.add(ReadOut(symbol.site, tensor))
    # `loss.detach().item()` is another spelling of `loss.item()`.
    is_detached_for_it = kind == "item" and tensor.site.statement is symbol.site.statement and not tensor.has_own_flag
    source = tensor.detached_from if is_detached_for_it and tensor.op in ("detach", "data") else None
    cut = graph.cut_behind(w, kind, symbol.site, [source or tensor])
    if cut is not None:
        notes_of(symbol).cut = cut
    return symbol


def to_numpy(w: World, tensor: Tensor, site: Site, argument: int = 0) -> None:
    graph.refresh(w, tensor)
    if tensor.requires_grad and (w.mode.enabled or w.mode.enabled_in_vain):
        w.trace.add(Refused(site, "numpy", tensor, argument=argument))


def from_tensor(w: World, tensor: Tensor, node: ast.AST) -> Symbol:
    array = leave(w, tensor, node, "numpy", "array")
    if tensor.shape is not None:
        array.meaning = _Array(None, tensor.shape)
    return array


def note_operands(w: World, operator: str, left: Value, right: Value, node: ast.AST) -> None:
    """A tensor leaves arithmetic with an array to NumPy, which converts the tensor."""
    is_array = isinstance(right, Symbol) and shape_of(right) is not None
    if is_array and operator in _ARITHMETIC and (tensor := shadows.known_tensor(left)) is not None:
        to_numpy(w, tensor, w.m.site(node))


def note_stored(w: World, holder: Value, value: Value, node: ast.AST) -> None:
    """An array takes a single number by `float`, and converts any larger tensor."""
    tensor = shadows.known_tensor(value)
    if tensor is not None and isinstance(holder, Symbol) and shape_of(holder) and (shapes.count(tensor.shape) or 0) > 1:
        to_numpy(w, tensor, w.m.site(node))


def _converted(name: str, value: Value) -> list[Tensor]:
    if isinstance(value, Seq) and (name in _LIST_CONVERTERS or name in _PLOTS):
        return [tensor for item in value.items for tensor in _converted("array", item)]
    tensor = shadows.known_tensor(value)
    return [tensor] if tensor is not None and (name in CONVERTERS or name in _PLOTS) else []


def call_numpy(w: World, name: str, call: Call) -> Value:
    """A function of NumPy or of pyplot, by its name within the package."""
    values = call.values()
    if any(not isinstance(value, Seq | Symbol | Tensor | int | float | str | None) for value in call.arguments):
        return MISSING
    converted = {tensor: place for place, value in enumerate(call.arguments[:2]) for tensor in _converted(name, value)}
    if name == "random.choice":
        converted |= dict.fromkeys(_converted("array", call.get(3, "p")), 0)
    offender = next((tensor for tensor in converted if tensor.requires_grad), None)
    if offender is not None:
        to_numpy(w, offender, w.m.site(call.node), converted[offender])
    keeps_tensors = any(isinstance(value, Tensor) for value in values) and name not in CONVERTERS
    result = w.m.unknown(call.node, *values, sort="" if keeps_tensors else "array")
    result.inert = True
    if converted and (cut := graph.cut_behind(w, "numpy", result.site, list(converted))) is not None:
        notes_of(result).cut = cut
    dtype, shape = _result_dtype(name, call), _result_shape(w, name, call)
    if (dtype is not None or shape is not None) and not keeps_tensors:
        result.meaning = _Array(dtype, shape)
    return result


def call_method(w: World, array: Symbol, name: str, call: Call) -> Value:
    """The methods of an array that set or keep its dtype or its shape."""
    if name == "resize":
        array.meaning = None
    if name not in ("astype", "reshape", "copy", "transpose", "flatten", "squeeze"):
        return MISSING
    dtype = shapes.dtype_named(call.get(0, "dtype")) if name == "astype" else dtype_of(array)
    shape = shape_of(array) if name == "copy" or (name == "astype" and dtype is not None) else None
    if name == "reshape" and call.arguments and not call.more_arguments:
        shape = shapes.filled_in(shapes.sizes(w, call.arguments), shape_of(array))
    if dtype is None and shape is None:
        return MISSING
    result = w.m.unknown(call.node, array, sort="array")
    result.meaning = _Array(dtype, shape)
    return result


def _result_shape(w: World, name: str, call: Call) -> Shape:
    if name in ("random.rand", "random.randn"):
        return shapes.sizes(w, call.arguments) if call.arguments and not call.more_arguments else None
    dtype = call.get(1 if name in ("zeros", "ones", "empty") else None, "dtype")
    if dtype and not shapes.dtype_named(dtype):
        return None  # It may be an array of objects, which holds tensors as they are.
    size = call.get(*_SIZE_ARGUMENTS[name]) if name in _SIZE_ARGUMENTS else None
    return shapes.sizes(w, [size]) if isinstance(size, Seq | int) else None


def _result_dtype(name: str, call: Call) -> str | None:
    if "dtype" in call.keywords:
        return shapes.dtype_named(call.keywords["dtype"])
    if name in _INTEGER_MAKERS:
        return "int64"
    if name in ("array", "arange") and call.arguments and (name == "arange" or len(call.arguments) == 1):
        return "int64" if _all_integers(Seq("list", call.arguments)) else None
    return None


def _all_integers(value: Value) -> bool:
    if isinstance(value, Seq):
        return bool(value.items) and value.extent is Extent.EXACT and all(map(_all_integers, value.items))
    return type(value) is int
