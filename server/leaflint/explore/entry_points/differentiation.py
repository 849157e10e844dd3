"""Checks code that is written to be differentiated, such as a `forward` or a loss, as it would run in training."""

from __future__ import annotations

import ast
import math
from dataclasses import replace

from leaflint.explore.entry_points import caches, purposes
from leaflint.explore.entry_points.constant_losses import constants_returned
from leaflint.explore.entry_points.outlining import outline_of
from leaflint.explore.entry_points.purposes import Purpose
from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.interpreter.evaluation import annotations as annotated
from leaflint.interpreter.evaluation import functions
from leaflint.interpreter.objects import classes
from leaflint.interpreter.state.frames import Call, unknown_call
from leaflint.interpreter.state.paths import Basis
from leaflint.interpreter.state.values import Class, Function, Instance, Library, Seq, Symbol, Value
from leaflint.model import library
from leaflint.model.events import Backward, BufferTracked, Returned
from leaflint.model.graph import backward, graph
from leaflint.model.graph.tensors import Edge, Node, Tensor, leaves_behind
from leaflint.model.nn import modules
from leaflint.model.unknown import presumed_graphs, shadows
from leaflint.model.world import World


def is_presumed_trained(w: World, function: Function) -> bool:
    purpose, owner, name = _purpose(function), function.owner, function.name
    if purpose is Purpose.FORWARD and owner is not None:
        is_module = modules.module_kind(w, owner, library.bases_of(owner)) is not None
        return is_module and w.m.assume(f"when `{owner.name}` is trained", function.node)
    if purpose is Purpose.COMPUTATION:
        return w.m.assume(is_differentiated(name), function.node, Basis.ARGUMENT)
    return purpose is Purpose.LOSS and w.m.assume(f"when the result of `{name}` is differentiated", function.node)


def is_differentiated(name: str) -> str:
    return f"when `{name}` is differentiated"


def is_mere_computation(function: Function) -> bool:
    """It is neither a `forward` nor a loss, so only an argument is presumed to bring it a graph."""
    return _purpose(function) is Purpose.COMPUTATION


def _purpose(function: Function) -> Purpose | None:
    if function.name == "forward" and function.owner is not None:
        return Purpose.FORWARD
    file = signs.of(function.namespace.file)
    entry = next((each for each in file.functions.facts if each.function is function.node), None)
    return None if entry is None else purposes.purpose_of(file, entry)


def inherited_forward(owner: Class, method: str) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    """The `forward` of a base class, if it calls this method."""
    cls, forward = next(((cls, m) for cls, m in classes.methods_of(owner) if m.name == "forward"), (owner, None))
    if forward is None or cls is owner or cls.frame is None or owner.frame is None:
        return None
    return forward if cls.frame.namespace is owner.frame.namespace and method in facts_of(forward).calls else None


def prepare(w: World, function: Function, receiver: Value) -> None:
    """Listing a module's parameters, as for an optimizer, shows that its unknown parts are layers."""
    if isinstance(receiver, Instance) and modules.state_of(receiver) and w.mode.enabled:
        parameters = modules.parameters(w, receiver)
        for parameter in parameters if is_mere_computation(function) else ():
            parameter.requires_grad, parameter.flagged_at = None, parameter.site


def arguments(w: World, function: Function) -> Call:
    """All are unknown. Those that an earlier layer would have given are presumed to have a graph."""
    node, call = function.node, unknown_call(function.node)
    if isinstance(node, ast.Lambda) or not is_presumed_trained(w, function):
        return call
    outline = outline_of(signs.of(function.namespace.file), node)
    presumed = purposes.arguments_with_a_graph(outline, _purpose(function))
    for parameter, default, by_position in functions.parameters(node.args):
        if parameter.arg not in presumed or default is not None:
            continue
        given = annotated.unknown_argument(w.m, function, parameter)
        if given.sort or not w.m.assume(f"if `{parameter.arg}` requires grad", node, Basis.ARGUMENT):
            continue
        tensor = given.meaning = graph.unknown_tensor("call", given.site)
        tensor.node = Node("argument", given.site, [], callee=given)
        tensor.requires_grad = tensor.computed = w.presumes_graphs = True
        if parameter.arg in outline.unflagged:
            tensor.traced = w.m.assume(f"if `{parameter.arg}` is the result of a computation", node, Basis.ARGUMENT)
        if by_position and parameter.arg == outline.arguments[0]:
            call.arguments.append(given)
        else:
            call.keywords[parameter.arg] = given
    return call


def differentiate(w: World, function: Function, receiver: Value, result: Value) -> None:
    """Runs backward from the first result. The others may be there only to be looked at."""
    end = functions.last_return(w.m, function.node)
    results = shadows.tensors_in(w, _unwrapped(result))
    w.trace.returned += results
    if not results or end is None or _has_trained_by_itself(w, results[0]):
        return
    w.m.statement, first = end, results[0]
    graph.refresh(w, first)
    roots: list[Value] = [*presumed_graphs.rewritten_on_the_way(w, first, end)]
    if first.requires_grad is not False and first.node is not None and (first.requires_grad or first.computed):
        roots.insert(0, first)
    if roots:
        backward.run_backward(w, Seq("list", roots), Call(end, [first, leaves_a_graph_in_a_buffer(w)]))
    own = modules.parameters(w, receiver) if isinstance(receiver, Instance) else []
    returned = Returned(w.m.site(end), results, own)
    file, owner = signs.of(function.namespace.file), function.owner.node if function.owner else None
    if function.name == "forward" and owner is not None and isinstance(function.node, syntax.FUNCTIONS):
        returned.is_loss = purposes.is_loss(file, function.node, owner)
        others = constants_returned(file, function.node, owner) if first.likely_has_graph else []
        returned.constants = [replace(w.m.site(each.value or each), statement=each) for each in others]
        caches.note_saved_tables(w)
    w.trace.add(returned)


def _has_trained_by_itself(w: World, result: Tensor) -> bool:
    """A `forward` that runs its own backward, as in adapting at test time, leaves none for its caller.

    One whose result comes from weights that this backward has not reached still needs the caller's.
    """
    own = w.trace.between(Backward, w.trace.entered, math.inf)
    if not any(each.accumulates and each.retain is False for each in own):
        return False
    weights = leaves_behind([Edge(result.node, result, True)]) if result.node else []
    return all(each.ever_reached for each in weights if each.is_parameter)


def leaves_a_graph_in_a_buffer(w: World) -> bool:
    """If so, it is called again to show the harm. The graph is retained, since a real caller may detach it."""
    tracked = w.trace.between(BufferTracked, w.trace.entered, math.inf)
    return any(each.tensor.node and each.module.attributes.get(each.name) is each.tensor for each in tracked)


def _unwrapped(result: Value) -> Value:
    """A record of outputs stands for what it was given."""
    if isinstance(result, Instance) and any(cls.is_record for cls in result.cls.lineage):
        return Seq("tuple", list(result.attributes.values()))
    maker = result.sources[0] if isinstance(result, Symbol) and result.how == "call" and result.sources else None
    is_class = isinstance(maker, Library) and maker.name.rpartition(".")[2][:1].isupper()
    return Seq("tuple", list(result.sources[1:])) if isinstance(result, Symbol) and is_class else result
