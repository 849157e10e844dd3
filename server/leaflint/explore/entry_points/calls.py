"""What a call in a file's tree does, by its resolved name and the op table."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache

from leaflint.index import syntax
from leaflint.index.facts import Facts, facts_of
from leaflint.index.signs import Signs
from leaflint.libraries.registry import LIBRARIES
from leaflint.model import library
from leaflint.model.nn import distributed
from leaflint.model.ops import creation, traits
from leaflint.model.ops.opdata import find_layer, find_op, optimizer_names
from leaflint.model.ops.optable import Op


class GraphEffect(Enum):
    """What becomes of the graphs of a call's operands."""

    KEEPS_GRAPH = auto()
    CUTS = auto()
    LEAVES_AUTOGRAD = auto()
    """A cut that can be a fault whatever else reaches the result: NumPy, a sample, another process."""
    IGNORES_VALUES = auto()
    """The result depends only on shapes and types."""


def imported_name(file: Signs, node: ast.expr) -> str:
    """`torch.nn.Linear` for `nn.Linear`, however it was imported. Empty for the program's own names."""
    return library.canonical(file.imported(node))


def op_of(dotted: str, method: str) -> Op | None:
    return find_op(dotted) if dotted else traits.method_op(method) if method else None


def effect_of(file: Signs, call: ast.Call, dotted: str, method: str) -> GraphEffect:
    """`dotted` names a function that is imported, and `method` any other attribute that is called."""
    if dotted.startswith("numpy.") or dotted in distributed.MODELS or method in ("numpy", "sample"):
        return GraphEffect.LEAVES_AUTOGRAD
    if (op := op_of(dotted, method)) is not None:
        switched = (op.variants[each] for each in op.switches if any(given.arg == each for given in call.keywords))
        op = next(switched, op)
        return GraphEffect.KEEPS_GRAPH if traits.passes_gradient(op) or op.writes else GraphEffect.CUTS
    if dotted in traits.COPIES_WITHOUT_GRAPH or dotted.startswith("math.") or _is_tensor_class(dotted):
        return GraphEffect.CUTS
    if method in traits.VALUES_WITHOUT_GRAPH or method == "new_tensor" or traits.names_whole_numbers(method):
        return GraphEffect.CUTS
    if method in traits.SAME_VALUES and _asks_for_whole_numbers(file, call):
        return GraphEffect.CUTS
    is_new = dotted in creation.MODELS and dotted != "torch.from_numpy"
    is_about_type = dotted in ("builtins.len", "builtins.isinstance", "builtins.range")
    return (
        GraphEffect.IGNORES_VALUES
        if is_new or is_about_type or traits.only_describes(method)
        else GraphEffect.KEEPS_GRAPH
    )


def gives_unsaved_tensor(file: Signs, node: ast.expr) -> bool:
    """Whether it gives a tensor with memory of its own, which its own op has not saved."""
    if isinstance(node, ast.BinOp):
        return not isinstance(node.op, ast.Pow | ast.Div)
    if not isinstance(node, ast.Call):
        return isinstance(node, ast.Constant)
    dotted = imported_name(file, node.func)
    method = node.func.attr if isinstance(node.func, ast.Attribute) and not dotted else ""
    if (op := op_of(dotted, method)) is None:
        is_new = dotted in creation.MODELS and effect_of(file, node, dotted, method) is GraphEffect.IGNORES_VALUES
        return is_new or method.startswith("new_") or dotted.startswith("numpy.")
    saved = (name for each in (op, *op.variants.values()) for one in each.gradients.values() for name in one.saves)
    return op.outputs[0].alias == "fresh" and not (op.cases or op.switches) and "result0" not in saved


def _is_tensor_class(dotted: str) -> bool:
    return dotted.startswith("torch.") and dotted.endswith("Tensor")


def _asks_for_whole_numbers(file: Signs, call: ast.Call) -> bool:
    given = (imported_name(file, each) for each in (*call.args, *(keyword.value for keyword in call.keywords)))
    return any(traits.names_whole_numbers(dotted.rpartition(".")[2]) for dotted in given)


def may_give_whole_numbers(file: Signs, call: ast.Call) -> bool:
    dotted = imported_name(file, call.func)
    is_integral = dotted in traits.MAY_MAKE_WHOLE_NUMBERS or traits.names_whole_numbers(syntax.last_name(call))
    return is_integral or _asks_for_whole_numbers(file, call)


def switches_grad_mode(file: Signs, context: ast.expr) -> bool:
    """Whether a decorator, or the subject of a `with`, may turn grad mode off."""
    return imported_name(file, context.func if isinstance(context, ast.Call) else context) in traits.GRAD_MODE_SWITCHES


def names_a_tensor(file: Signs, annotation: ast.expr | None) -> bool:
    return annotation is not None and _is_tensor_class(imported_name(file, annotation))


def names_called(file: Signs, facts: Facts) -> Iterator[str]:
    """The dotted names of what a piece of code calls in other modules."""
    return (library.canonical(name) for name in file.imported_calls(facts))


def calls_to(file: Signs, facts: Facts, dotted: str) -> list[ast.Call]:
    spelt = file.calls(facts, {dotted.rpartition(".")[2]})
    return [call for call in spelt if imported_name(file, call.func) == dotted]


def builds_an_optimizer(file: Signs, facts: Facts) -> bool:
    return any(imported_name(file, call.func) in optimizer_names() for call in file.calls(facts, _optimizers()))


def turns_grad_mode_on(file: Signs, facts: Facts) -> bool:
    """Itself, or through a solver that does so to evaluate a model."""
    return any(name == "torch.enable_grad" or name.startswith("torchdiffeq.") for name in names_called(file, facts))


def changes_training(file: Signs, facts: Facts) -> bool:
    """Whether it touches flags, modes or gradients, or calls what torch or a described library has for training."""
    if "grad" in facts.attributes or "requires_grad" in facts.assigned or "requires_grad_" in facts.calls:
        return True
    if any(not call.args for call in facts.calls.get("eval", ())):
        return True
    return any(
        name.startswith(("torch.nn.utils.", "torch.nn.parallel.")) or LIBRARIES.model_of(name) is not None
        for name in names_called(file, facts)
    )


def computes_a_loss(file: Signs, facts: Facts) -> bool:
    """Whether it calls one of torch's loss functions."""
    return any(name.startswith("torch.nn.functional.") and traits.is_loss(name) for name in names_called(file, facts))


def makes_parameters(file: Signs, facts: Facts) -> bool:
    """Whether it makes a `Parameter`, or one of torch's layers that has some."""
    layers = {name: find_layer(name) for name in names_called(file, facts)}
    return "torch.nn.Parameter" in layers or any(layer and layer.parameters for layer in layers.values())


@syntax.per_node
def parameter_names(file: Signs) -> frozenset[str]:
    """The attributes under which the file keeps a `Parameter`, and those under which torch's layers do."""
    linear = find_layer("torch.nn.Linear")
    makers = (e.function for e, facts in file.functions.facts.items() if calls_to(file, facts, "torch.nn.Parameter"))
    return frozenset(linear.slots if linear else ()).union(
        target.attr
        for function in filter(None, makers)
        for statement in syntax.statements_in(function.body)
        if calls_to(file, facts_of(statement), "torch.nn.Parameter")
        for target in syntax.targets_of(statement)
        if isinstance(target, ast.Attribute)
    )


@syntax.per_node
def buffer_names(file: Signs) -> frozenset[str]:
    made = (call for facts in file.functions.facts.values() for call in facts.calls.get("register_buffer", ()))
    return frozenset(str(getattr(call.args[0], "value", "")) for call in made if call.args)


@cache
def _optimizers() -> frozenset[str]:
    return frozenset(name.rpartition(".")[2] for name in optimizer_names())
