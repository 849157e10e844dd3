"""Writes each call into torch to the journal. This runs for every operation, so it is written for speed."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C._autograd import _get_sequence_nr as next_node

from ..sites import OWNERS, Owner, Site, capture
from .grad_mode import grad_switch
from .journal import Backward, Flagging, MissingGradient, Operation, Trace, Use, journal, new_use

ESCAPES = frozenset({"item", "tolist", "numpy", "__array__", "__float__", "__int__"})
"""These turn a tensor into plain numbers."""
_FROM_NUMBERS = frozenset({"", "tensor", "as_tensor", "asarray", "new_tensor"})
_NO_DATA_FROM_FIRST = frozenset(
    [f"{kind}_like" for kind in ("zeros", "ones", "empty", "full", "rand", "randn", "randint")]
    + [f"new_{kind}" for kind in ("zeros", "ones", "empty", "full", "tensor")]
)
_DATA_ONLY_FROM_FIRST = frozenset({"to", "type_as", "view_as", "expand_as", "reshape_as"})
_WRITING_LISTS = frozenset(name for name in dir(torch) if "_foreach_" in name and name.endswith("_"))
DRAWS = frozenset({"uniform_", "normal_", "kaiming_uniform_", "kaiming_normal_", "rand", "randn", "randn_like"})
LOADS = frozenset({"copy_", "data=", "__setitem__"})
_FILLING = DRAWS | LOADS | {"zero_", "fill_", "constant_"}
_LAYER_SETTINGS = ("inplace", "max_norm", "reduction")
_SHORT = 8
SUMS = frozenset({"add", "add_", "sub", "sub_", "rsub", "__radd__", "__rsub__"})
BY_MODE = frozenset({"batch_norm", "dropout", "dropout1d", "dropout2d", "dropout3d", "multi_head_attention_forward"})
"""These do something else in evaluation."""
PRODUCTS = frozenset({"mul", "mul_", "__rmul__", "multiply"})
QUOTIENTS = frozenset({"div", "div_", "__truediv__", "true_divide", "divide"})
LOSSES = frozenset(
    [name for name in vars(torch.nn.functional) if name.endswith("_loss")]
    + ["cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div"]
)
_WITH_FACTOR = PRODUCTS | QUOTIENTS
_WITH_DETAIL = SUMS | BY_MODE | {"tensor", "as_tensor"}

_traces = journal.traces
_size = Tensor.size  # A subclass may have a `shape` of its own, and a lazy parameter's raises.


def begin(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> tuple[Operation, list[Tensor]]:
    """Notes an operation's inputs before it runs. Gives them back too, for `finish`."""
    operation = journal.begin(name, capture(frame), None if is_grad_enabled() else grad_switch.off_at)
    operation.first_node = next_node()
    if name in _NO_DATA_FROM_FIRST:
        args = args[1:]
    elif name in _DATA_ONLY_FROM_FIRST:
        args = args[:1]
    tensors = tensors_in(args)
    if kwargs:
        tensors += tensors_in(kwargs.values())
        if kwargs.get("inplace") or kwargs.get("max_norm") or kwargs.get("reduction") == "none":
            operation.layer = _layer_behind(frame, kwargs)
        elif "tensor" in kwargs and frame.f_back is not None and frame.f_back.f_globals is vars(torch.nn.init):
            operation.grad_off = operation.grad_off or ()  # These turn it off themselves, out of the mode's sight.
    uses: list[Use] = []
    operation.inputs = uses
    for tensor in tensors:
        trace = _traces.get(id(tensor)) or first_sight(tensor, operation.site)
        source, requires_grad = trace.latest, tensor.requires_grad
        uses.append(new_use((trace, source, -1 if tensor.is_inference() else tensor._version, requires_grad)))
        if requires_grad and not source.tracked and source.grad_off is not None and _has_history(tensor):
            _adopt(source)
    if name in _WITH_DETAIL:
        operation.detail = _detail(name, args, kwargs)
        if kwargs and isinstance(kwargs.get("alpha"), (int, float)):
            operation.factor = kwargs["alpha"]
    elif name in _WITH_FACTOR:
        if len(uses) == 1 and len(args) == 2 and isinstance(args[1], (int, float)):
            operation.factor = args[1]
    elif name == "log_softmax":
        dimension = args[1] if len(args) > 1 else kwargs.get("dim")
        operation.detail = dimension if type(dimension) is int else None
    elif name in LOSSES:
        operation.settings = {key: value for key, value in kwargs.items() if isinstance(value, (int, float, str))}
    if name in _WRITING_LISTS and args:
        for use in uses[: len(args[0])]:
            use.trace.unversioned += 1
    if name in _FROM_NUMBERS and not uses:
        operation.after_escape = journal.last_escape
    journal.keep(operation)
    return operation, tensors


def _detail(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> float | None:
    if name not in BY_MODE:
        return float(args[-1]) if args and isinstance(args[-1], float) else None
    if name == "batch_norm":
        matters = len(args) > 1 and args[1] is not None  # It keeps running statistics.
    else:
        matters = bool(kwargs.get("p") or (name.startswith("multi") and len(args) > 10 and args[10]))
    return bool(kwargs.get("training")) if matters else None


def finish(operation: Operation, tensors: list[Tensor], result: Any) -> None:
    outputs: list[Use] = []
    operation.outputs = outputs
    for tensor, (trace, _, version, _) in zip(tensors, operation.inputs):
        # The version of an operand also moves when it only shares memory with the first, which is the one written.
        if (
            version >= 0
            and tensor._version != version
            and not (trace.writes and trace.writes[-1].operation is operation)
        ):
            _note_write(operation, outputs, tensor, trace)
    for tensor in (result,) if isinstance(result, Tensor) else tensors_in((result,)):
        if id(tensor) not in _traces:
            _note_result(operation, outputs, tensor, tensors)
    if isinstance(result, Tensor) and result.ndim < 2:
        operation.rank = int(result.numel() != 1)
    operation.end_node = next_node()
    if operation.name in _FILLING:
        _note_filling(operation, tensors)
    elif operation.name in ESCAPES and operation.inputs:
        operation.detail = result if type(result) is float else None
        backward = journal.last_backward
        if backward is None or operation.inputs[0].source.serial > backward.operation.serial:
            journal.last_escape = operation


def _note_filling(operation: Operation, tensors: list[Tensor]) -> None:
    trace = operation.written()
    if trace is None:
        return
    source = operation.inputs[-1].source
    if operation.name != "data=" or not source.inputs or source.inputs[0].trace is not trace:
        trace.filled = source if source.name in DRAWS and len(tensors) > 1 else operation
    elif tensors[0].element_size() == 2 and trace.converted is None:
        trace.converted = operation


def finish_flag(operation: Operation, tensors: list[Tensor], result: Any) -> None:
    """After `requires_grad_()`, `detach_()` or an assignment to `requires_grad`."""
    trace, _, _, required_grad = operation.inputs[0]
    requires_grad = tensors[0].requires_grad
    if operation.name == "detach_":
        trace.latest = operation
        operation.outputs = [Use(trace, operation, -1, False)]
    elif requires_grad != required_grad:
        trace.flagged = Flagging(requires_grad, operation)


def finish_backward(operation: Operation, roots: Any, kwargs: dict[str, Any], result: Any) -> None:
    retained = kwargs.get("retain_graph")
    retained = bool(kwargs.get("create_graph") if retained is None else retained)
    partial = operation.name == "grad" or kwargs.get("inputs") is not None
    journal.backwards.append(Backward(operation, retained, partial))
    journal.last_escape = None
    if operation.name == "grad":
        finish(operation, [], result)
        for gradient, use in zip(result, operation.inputs[len(tensors_in((roots,))) :]):
            if gradient is None:
                journal.missing_gradients.append(MissingGradient(use.trace, operation))


def note_gradient_read(tensor: Tensor, gradient: Tensor | None, frame: FrameType) -> None:
    if id(gradient) in _traces:
        return
    operation, tensors = begin(".grad", (tensor,), {}, frame)
    if gradient is None:
        journal.missing_gradients.append(MissingGradient(operation.inputs[0].trace, operation))
    else:
        finish(operation, tensors, gradient)


def note_gradient_set(tensor: Tensor, gradient: Tensor | None, frame: FrameType) -> None:
    trace = _traces.get(id(tensor))
    if trace is not None and gradient is not None:
        trace.given += 1
    elif trace is not None:
        trace.cleared = journal.begin("zero_grad", capture(frame))


def note_step(parameters: Iterable[Tensor], site: Site) -> None:
    operation = journal.begin("step", site, ())
    for parameter in parameters:
        trace = _traces.get(id(parameter))
        if trace is not None and parameter.grad is not None:
            journal.add_write(trace, parameter._version, operation)


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        # A long list of numbers is not worth searching.
        elif isinstance(value, (tuple, list)) and (len(value) <= _SHORT or isinstance(value[0], Tensor)):
            tensors += tensors_in(value)
    return tensors


def first_sight(tensor: Tensor, site: Site) -> Trace:
    """Starts the trace of a tensor whose making was not seen, such as a parameter or one from `from_numpy`."""
    unseen = journal.begin("", site)
    unseen.rank = 0 if tensor.numel() == 1 else 2
    if not isinstance(tensor, torch.nn.Parameter):
        unseen.after_escape = journal.last_escape
    base = _traces.get(id(tensor._base))
    trace = journal.add_trace(tensor, unseen, base.writes if base else [])
    trace.shape = None if tensor.is_nested else _size(tensor)
    return trace


def _note_result(operation: Operation, outputs: list[Use], tensor: Tensor, inputs: list[Tensor]) -> None:
    # A view shares its version counter with its base, and so does the result of `detach`.
    base = inputs[0] if operation.name == "detach" else tensor._base
    alias = None
    if base is not None:
        alias = _traces.get(id(inputs[0] if inputs and base is inputs[0]._base else base))
    trace = journal.add_trace(tensor, operation, alias.writes if alias else [])
    trace.shape = None if tensor.is_nested else _size(tensor)
    requires_grad = tensor.requires_grad
    outputs.append(new_use((trace, operation, -1 if tensor.is_inference() else tensor._version, requires_grad)))
    if requires_grad:
        _note_history(operation, tensor)


def _note_write(operation: Operation, outputs: list[Use], tensor: Tensor, trace: Trace) -> None:
    journal.add_write(trace, tensor._version, operation)
    if tensor.requires_grad and (operation.grad_off is not None or tensor.is_leaf):
        return  # Its history stays what it was.
    outputs.append(new_use((trace, operation, tensor._version, tensor.requires_grad)))
    trace.latest = operation
    trace.shape = None if tensor.is_nested else _size(tensor)
    _note_history(operation, tensor)
    base = tensor._base
    if base is not None and id(base) in _traces:
        base_trace = _traces[id(base)]
        operation.inputs = [*operation.inputs, Use(base_trace, base_trace.latest, -1, base.requires_grad)]
        base_trace.latest = operation
        _note_history(operation, base)


def _note_history(operation: Operation, tensor: Tensor) -> None:
    if operation.grad_off is None and not tensor.is_leaf:
        operation.tracked = True


def _has_history(tensor: Tensor) -> bool:
    # With grad off, asking a view would rebuild its node, and could reorder the backward pass.
    return is_grad_enabled() and not tensor.is_leaf


def _adopt(last: Operation) -> None:
    """The body of a custom `Function` runs with grad off, and its result is given a history out of sight."""
    waiting = [last]
    while waiting:
        operation = waiting.pop()
        if not operation.tracked and operation.grad_off is not None and operation.first_node == last.first_node:
            operation.tracked = True
            waiting += [use.source for use in operation.inputs]


def _layer_behind(frame: FrameType | None, kwargs: dict[str, Any]) -> tuple[str, Site] | None:
    while frame is not None and OWNERS[frame.f_code.co_filename] is Owner.TORCH:
        if frame.f_code.co_name == "forward":
            setting = next(name for name in _LAYER_SETTINGS if kwargs.get(name))
            return f"{setting}={kwargs[setting]!r}", journal.built_at(frame.f_locals.get("self"))
        frame = frame.f_back
    return None
