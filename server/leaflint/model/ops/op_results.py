"""The tensors that an op of the table gives back."""

from __future__ import annotations

import math
from typing import Final

from leaflint.interpreter.state.frames import Iteration
from leaflint.interpreter.state.values import MISSING, Extent, Items, Seq, Value
from leaflint.model.events import Where
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import INTEGRAL, Cut, Node, Shape, Tensor
from leaflint.model.ops import recurrent, shapes
from leaflint.model.ops.application import Application, history, note_total
from leaflint.model.ops.optable import Output
from leaflint.model.world import World

_UNREDUCED: Final = "unless the batch has a single element"
_MOST_PIECES: Final = 8


def finish_write(w: World, use: Application, target: Tensor) -> Tensor:
    if use.op.outputs[0].shape != "first":  # As `unsqueeze_` does.
        rule = shapes.rule_for(use.name.removesuffix("_"), "unknown")
        target.shape, target.contiguous = rule(w, target.shape, use.arguments, use.tensors), None
    if use.node is None:
        sources = [tensor for tensor in use.tensors if tensor is not target]
        if target.requires_grad is False:
            target.cut = graph.join(use.site, [history(w, use), graph.cut_behind(w, "no_grad", use.site, sources)])
            if (whole := target.base or target.possible_base) is not None and whole.requires_grad is False:
                whole.cut = graph.join(use.site, [whole.cut, target.cut])
        return target
    target.cut = history(w, use)
    graph.rewrite_history(w, target, use.node, use.requires_grad)
    if "result0" in use.saves:
        graph.save(w, use.node, target, is_result=True)
    note_total(w, use, target)
    return target


def results_of(w: World, use: Application, vague: bool) -> Value:
    op = use.op
    if op.returns == "tensor":
        result = _result(w, use, op.outputs[0], "result0", vague)
        if op.gathers:
            note_total(w, use, result)
        if use.name == "where" and use.node is not None and len(use.tensors) > 1:
            w.trace.add(Where(use.site, use.tensors[0], use.tensors[1:], result))
        return result
    if op.returns == "sequence":
        return _pieces(w, use)
    first, *others = (_result(w, use, output, f"result{at}", vague) for at, output in enumerate(op.outputs))
    lead = recurrent.finish(w, use, first) if use.name in recurrent.LAYERS else first
    if any("." in field for field in op.fields):
        return Seq("tuple", [lead, Seq("tuple", list(others))])
    return Seq("tuple", [lead, *others], fields=op.fields)


def _result(w: World, use: Application, output: Output, name: str, vague: bool = False) -> Tensor:
    result, node, tensors = graph.new_tensor(use.name, use.site), use.node, use.tensors
    _lay_out(w, use, output, result, vague)
    is_whole = result.dtype in INTEGRAL and (output.dtype in ("int", "bool") or use.arguments.get("dtype") is not None)
    if node is None or output.differentiable is False or is_whole:
        is_discrete = output.differentiable is False or w.mode.enabled is not False
        result.cut = graph.cut_behind(w, "discrete" if is_discrete else "no_grad", use.site, tensors, use.name)
        if w.has_cuts and len(use.arguments) > len(tensors) and shapes.leading_numbers(use.arguments):
            result.cut = graph.join(use.site, [result.cut, history(w, use)])
        if output.dtype == "bool":
            result.tests = tensors
    else:
        _attach(w, use, node, result)
        result.requires_grad = use.requires_grad if output.differentiable else None
        if result.requires_grad and result.dtype in INTEGRAL:
            result.dtype = None
    if output.alias != "fresh" and tensors:
        _alias(use, result, tensors[0], output)
    if node is not None and name in use.saves:
        graph.save(w, node, result, is_result=True)
    return result


def _attach(w: World, use: Application, node: Node, result: Tensor) -> None:
    result.node, result.cut = node, history(w, use)
    for tensor in use.tensors:
        if tensor.likely_has_graph:
            result.computed = True
            break
    if use.op.has_flat_gradient and (flat := tuple(edge for edge in node.edges if edge.flat)):
        w.has_cuts = True
        result.cut = Cut("flat", use.site, flat, (result.cut,) if result.cut else (), use.name)


def _lay_out(w: World, use: Application, output: Output, result: Tensor, vague: bool) -> None:
    """Gives a result its dtype, shape, device and layout."""
    tensors, arguments = use.tensors, use.arguments
    first = tensors[0] if tensors else None
    if arguments.get("dtype") is not None:
        dtype = shapes.dtype_named(arguments["dtype"])
    elif output.widens and first is not None and first.is_integral:
        dtype = "int64"
    else:
        dtype = shapes.dtype_by_rule(output.dtype, tensors, arguments)
    result.dtype = shapes.SOME_FLOAT if w.mode.hides_saves and dtype is not None and "float" in dtype else dtype
    if first is not None:
        result.device = first.device
    if vague:
        pass
    elif "reduction" in use.op.keywords or "reduction" in arguments:
        result.shape = _loss_shape(w, use)
    else:
        result.shape = shapes.rule_for(use.name, output.shape)(
            w, None if first is None else first.shape, arguments, tensors
        )
    for tensor in tensors:
        if not tensor.contiguous and tensor.op != "buffer":
            return
    if use.name not in ("t", "T"):
        result.contiguous = output.contiguous or None
    elif len(shape := result.shape or ()) == 2 and all(size and size > 1 for size in shape):
        result.contiguous = False


def _alias(use: Application, result: Tensor, first: Tensor, output: Output) -> None:
    is_reshape = output.alias == "view-or-copy"
    if output.alias == "view" or (is_reshape and _needs_no_copy(use, first, result)):
        graph.make_view(result, first, multiple=use.op.returns == "sequence")
    elif output.alias != "fresh" and not (use.name == "contiguous" and _is_copied(use, first)):
        (graph.may_view if is_reshape else graph.may_alias)(result, first)
        if first.is_leaf is not False and not is_reshape:
            result.traced = False
        if result.requires_grad is False and first.requires_grad is not False:
            result.requires_grad, result.traced = None, False
        result.retains = None if first.retains is not False else False


def _needs_no_copy(use: Application, source: Tensor, result: Tensor) -> bool:
    if use.name.lower() == "flatten":
        return bool(source.contiguous and source.shape)
    return bool(source.contiguous) or (use.name.startswith("reshape") and _only_splits(source.shape, result.shape))


def _only_splits(old: Shape, new: Shape) -> bool:
    """Whether each dimension becomes one or more of the new ones, which any layout allows."""
    if not old or not new or not all(old) or not all(new):
        return False
    ends = [{shapes.count(shape[: at + 1]) for at in range(len(shape))} for shape in (old, new)]
    return ends[0] - {1} <= ends[1]


def _is_copied(use: Application, tensor: Tensor) -> bool:
    return tensor.contiguous is False and len(use.arguments) == 1


def _loss_shape(w: World, use: Application) -> Shape:
    arguments = use.arguments
    reduction = w.m.likely(arguments.get("reduction", "mean"))
    if arguments.get("size_average") is not None or arguments.get("reduce") is not None:  # The old arguments win.
        reduces = True if arguments.get("reduce") is None else w.flag(arguments["reduce"])
        reduction = None if reduces is None else "mean" if reduces else "none"
    if reduction != "none":
        return () if isinstance(reduction, str) else None
    name = use.name.lower().replace("_", "")
    if name.startswith(("crossentropy", "nllloss")):
        scores = use.tensors[0].shape if use.tensors else None
        shape = None if not scores else scores[:1] + scores[2:] if len(scores) > 1 else ()
    elif any(word in name for word in ("triplet", "cosine", "ctc", "multi", "linear")):
        return None
    else:
        shape = shapes.broadcast([tensor.shape for tensor in use.tensors[:2]])
    is_open = shape is None or (None in shape and not any(size and size > 1 for size in shape))
    return (2,) if is_open and w.m.assume(_UNREDUCED, use.site.node) and shape is None else shape


def _pieces(w: World, use: Application) -> Value:
    """The results of `split`, `chunk` or `unbind`, made as they are asked for."""
    made: dict[int, Tensor] = {}
    source = use.tensors[0] if use.tensors else None
    at = shapes.axis(w, use.arguments.get("dim", 0), len(source.shape)) if source and source.shape else None
    total = source.shape[at] if source and source.shape and at is not None else None

    def piece(index: int, _: Iteration | None = None) -> Tensor:
        if index not in made:
            made[index] = _result(w, use, use.op.outputs[0], "result0")
            if source is not None and source.shape and at is not None:
                kept = () if use.name == "unbind" else (None,)
                made[index].shape = (*source.shape[:at], *kept, *source.shape[at + 1 :])
        return made[index]

    number = _piece_count(w, use, total)
    if number is not None and number <= _MOST_PIECES:
        return Seq("tuple", [piece(index) for index in range(number)])
    for index in range(4):
        piece(index)
    return Items(
        piece, w.m.unknown(use.site.node, sort="number") if number is None else number, holds=tuple(use.tensors)
    )


def _piece_count(w: World, use: Application, total: int | None) -> int | None:
    if use.name == "unbind":
        return total
    amount = next((value for name, value in use.arguments.items() if name in use.op.parameters[1:2]), MISSING)
    if isinstance(amount, Seq) and amount.extent is Extent.EXACT and use.name.startswith("split"):
        return len(amount.items)
    size = w.integer(amount)
    if not size or size < 0 or use.name not in ("chunk", "split"):
        return None
    if not total:
        return size if use.name == "chunk" else None
    return math.ceil(total / (size if use.name == "split" else math.ceil(total / size)))
