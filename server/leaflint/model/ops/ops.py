"""Applies an op of the measured table."""

from __future__ import annotations

import ast
from itertools import islice
from typing import Final

from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import Extent, Seq, Symbol, Value
from leaflint.model.events import AbsentGradUsed, ComparedWithLabel, Refused, UsedAsIndex
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import Maybe, Node, Tensor, either
from leaflint.model.ops import einsum, shapes
from leaflint.model.ops.application import Application, is_number, record
from leaflint.model.ops.op_results import finish_write, results_of
from leaflint.model.ops.optable import NUMPY_NAMES, Op, Option, Variant
from leaflint.model.unknown import shadows
from leaflint.model.world import World

_LOOKUPS: Final = frozenset({"embedding", "Embedding", "EmbeddingBag", "embedding_bag", "one_hot"})


def bind(op: Op, call: Call) -> dict[str, Value]:
    if len(call.arguments) == 1 and op.positions:
        arguments = {op.positions[0]: call.arguments[0]}
    else:
        arguments = dict(zip(op.positions, call.arguments))  # noqa: B905  (a keyword makes `zip` half as quick)
    if op.rest:
        extent = Extent.OPEN if call.more_arguments else Extent.EXACT
        arguments[op.rest] = Seq("tuple", call.arguments[len(op.positions) :], extent)
    if call.keywords:
        for name, value in call.keywords.items():
            arguments[NUMPY_NAMES.get(name, name)] = value
    return arguments


def call_op(w: World, op: Op, call: Call) -> Value:
    arguments = bind(op, call)
    if type(out := arguments.get("out")) is Tensor:
        return _into(w, op, out, arguments, call)
    if op.label == "where" and len(arguments) == 1:
        return w.m.unknown(call.node)  # A tuple of indices.
    if op.label == "einsum" and (contraction := einsum.as_op(spread := einsum.spread(call))) is not None:
        return apply(w, contraction, bind(contraction, spread), call.node)
    variant = pick_variant(w, op, arguments) if op.variants else op
    if variant is not None and variant is not op and variant.parameters != op.parameters:
        arguments = bind(variant, call)
    if variant is not None and variant.usual:
        variant = _for_options(w, variant, arguments)
    if variant is None or out is not None or not _describes(variant, call, arguments):
        return unmeasured(w, op.name, call, writes=bool(op.writes) and op.outputs[0].alias == "self")
    return apply(w, variant, arguments, call.node, call.more_keywords)


def _describes(op: Op, call: Call, arguments: dict[str, Value]) -> bool:
    """Whether a call has a form that was measured. Another overload may do anything."""
    if not op.rest and (call.more_arguments or len(call.arguments) > len(op.positions)):
        return False
    if call.keywords and not call.keywords.keys() - {"out"} <= op.keywords:
        return False
    if call.more_keywords and (op.switches or not op.operands <= arguments.keys()):
        return False
    if call.arguments and type(call.arguments[0]) in (int, float, bool):
        return op.parameters[0] not in op.gradients and op.parameters[0] not in op.constants
    # A dtype where a size was measured, as in `x.view(torch.int32)`.
    return op.label not in ("view", "view_copy") or not any(map(shapes.may_be_dtype, call.arguments[1:2]))


def _for_options(w: World, op: Op, arguments: dict[str, Value]) -> Op | None:
    for name, usual in op.usual.items():
        value = w.m.likely(arguments.get(name))
        if value is not None and value not in usual:
            return op.variants.get(Variant.UNUSUAL)
    return op


def _for_setting(w: World, op: Op, arguments: dict[str, Value]) -> Op:
    setting = tuple(w.m.likely(arguments.get(name, default)) for name, default in op.options.items())
    return op.by_setting.get(setting, op) if all(isinstance(value, Option) for value in setting) else op


def _into(w: World, op: Op, out: Tensor, arguments: dict[str, Value], call: Call) -> Tensor:
    """The result has no history, since PyTorch refuses `out=` where a graph would be recorded."""
    site = w.m.site(call.node)
    tracked = (tensor for name in op.gradients for tensor in shadows.tensors_in(w, arguments.get(name)))
    if w.mode.enabled and (source := next((tensor for tensor in tracked if tensor.requires_grad), None)):
        graph.refuse(w, Refused(site, "out-argument", source))
    graph.bump(out, site)
    out.cut = graph.join(site, [shadows.cut_of(w, value) for value in call.values()])
    return out


def unmeasured(w: World, name: str, call: Call, writes: bool = False) -> Value:
    """A torch function of which nothing is known, except that it calls no backward, and perhaps that it writes."""
    target = shadows.as_tensor(w, call.keywords.get("out", call.get(0) if writes or name.endswith("_") else None))
    if target is not None:
        site = w.m.site(call.node)
        if writes and not graph.may_write(w, target, site, None):
            return target
        sources = [tensor for value in call.values() for tensor in shadows.tensors_in(w, value)]
        edges = graph.edges_to(w, sources, sure=False) if w.mode.enabled is not False else []
        if writes:
            graph.bump(target, site)
        if edges:
            graph.rewrite_history(w, target, Node(name, site, edges), None)
        if writes:
            return target
    symbol = w.m.derive("call", "", (None, *call.values()), call.node)
    symbol.inert = True
    if w.presumes_graphs and w.mode.enabled is False and target is None:
        sources = [tensor for value in call.values() for tensor in shadows.tensors_in(w, value)]
        result = symbol.meaning = graph.unknown_tensor("call", symbol.site)
        result.requires_grad, result.computed = False, True
        result.cut = graph.cut_behind(w, "no_grad", symbol.site, sources)
    return symbol


def pick_variant(w: World, op: Op, arguments: dict[str, Value], training: Maybe = True) -> Op | None:
    """None if it depends on something unknown."""
    for switch in op.switches:
        if switch in arguments and (is_on := w.flag(arguments[switch])) is not False:
            if is_on is None or switch not in op.variants:
                return None
            op = op.variants[switch]
    if Variant.EVAL in op.variants:
        mode = "training" if "training" in arguments else "train"
        training = w.flag(arguments[mode]) if mode in arguments else training
        if op.is_dropout and w.m.likely(arguments.get("p")) == 0:
            training = False
        if training is None and op.is_dropout:
            return None
        op = op.variants[Variant.EVAL] if training is False else op
    variants = op.variants
    if not variants or len(op.parameters) < 2:
        return op
    second = arguments.get(op.parameters[1], arguments.get("other"))
    if Variant.DIM in variants:
        if isinstance(second, Tensor) or ((tensor := shadows.known_tensor(second)) and tensor.requires_grad):
            return variants.get(Variant.OTHER)
        return op if second is None else variants[Variant.DIM] if is_number(second) else None
    if Variant.SCALAR in variants and is_number(second):
        return variants[Variant.SCALAR]
    is_reflected = Variant.REFLECTED in variants and is_number(arguments.get(op.parameters[0]))
    return variants[Variant.REFLECTED] if is_reflected else op


def note_absent(w: World, value: Value, node: ast.AST) -> bool:
    """Records the use of a `.grad` that is None."""
    if isinstance(value, Symbol) and isinstance(value.meaning, shadows.AbsentGrad):
        w.trace.add(AbsentGradUsed(w.m.site(node), value.meaning.read))
        return True
    return False


def apply(w: World, op: Op, arguments: dict[str, Value], node: ast.AST, vague: bool = False) -> Value:
    site = w.m.site(node)
    if op.cases and not vague:
        op = _for_setting(w, op, arguments)
    operands: dict[str, list[Tensor]] = {}
    tensors: list[Tensor] = []
    may_be_tensors = op.operands
    for name, value in arguments.items():
        if type(value) is Tensor:
            operands[name] = [value]
            tensors.append(value)
        elif name in may_be_tensors and not isinstance(value, (int, float, str)):
            if _cannot_be_so(w, op, name, arguments, node):
                return w.m.unknown(node)
            if value is not None:
                operands[name] = shadows.tensors_in(w, value)
                tensors += operands[name]
    use = Application(op, site, arguments, operands, tensors)
    if use.name in _LOOKUPS and tensors:
        w.trace.add(UsedAsIndex(site, tensors[0]))
    elif w.presumes_graphs and use.name in ("eq", "ne") and tensors and any(map(_is_a_label, arguments.values())):
        w.trace.add(ComparedWithLabel(site, tensors[0]))
    if op.writes and (written := [tensor for name in op.writes for tensor in operands.get(name, ())]):
        return _write(w, use, written, vague)
    if op.outputs[0].alias != "fresh" and (same := _unchanged(w, use)) is not None:
        return same
    record(w, use)
    return results_of(w, use, vague)


def _is_a_label(value: Value) -> bool:
    return type(value) is int and value not in (0, 1)


def _cannot_be_so(w: World, op: Op, name: str, arguments: dict[str, Value], node: ast.AST) -> bool:
    """PyTorch would refuse this operand: a `.grad` that is None, or a None that the real program cannot have."""
    value = arguments[name]
    if value is None:
        return name in op.gradients and name == next(iter(arguments))
    if name not in islice(arguments, 2):
        return False
    return (
        any(note_absent(w, part, node) for part in value.items)
        if isinstance(value, Seq)
        else note_absent(w, value, node)
    )


def _write(w: World, use: Application, written: list[Tensor], vague: bool) -> Value:
    target = written[0] if use.op.outputs[0].alias == "self" else None
    if target is not None:
        others = either(tensor.requires_grad for tensor in use.tensors if tensor is not target)
        if not graph.may_write(w, target, use.site, others):
            return target
    record(w, use)
    for tensor in written:
        graph.bump(tensor, use.site)
    return results_of(w, use, vague) if target is None else finish_write(w, use, target)


def _unchanged(w: World, use: Application) -> Tensor | None:
    """The operand itself, for an op that has nothing to do."""
    if not use.tensors:
        return None
    first = use.tensors[0]
    if use.op.outputs[0].alias == "self" and use.op.returns == "tensor":
        return first
    if use.name == "contiguous" and first.contiguous and len(use.arguments) == 1:
        return first
    if use.name in ("flatten", "Flatten") and first.shape:
        flat = shapes.rule_for("flatten", "unknown")(w, first.shape, use.arguments, use.tensors)
        return first if flat is not None and len(flat) == len(first.shape) else None
    return None
