"""Models whose code is out of sight."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.index import syntax
from leaflint.index.facts import facts_of
from leaflint.interpreter.evaluation import calls, namespaces
from leaflint.interpreter.evaluation.annotations import Parameter
from leaflint.interpreter.objects import attributes, classes, escape
from leaflint.interpreter.objects.containers import parts_of
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.paths import Basis
from leaflint.interpreter.state.values import MISSING, Access, Class, Extent, Instance, Library, Seq, Symbol, Value
from leaflint.model.descriptions import Effect
from leaflint.model.events import Optimizer, UnknownCall
from leaflint.model.graph import grads, graph
from leaflint.model.graph.tensors import Edge, Mode, Node, Tensor, upstream
from leaflint.model.optim import groups
from leaflint.model.trace import Power
from leaflint.model.unknown import presumed_graphs, shadows
from leaflint.model.unknown.notes import notes_of, register_with_owners
from leaflint.model.world import World

_PRETRAINED: Final = ".from_pretrained"


def weights_known(symbol: Symbol) -> bool:
    return symbol.notes is not None and notes_of(symbol).weights is not None


def is_used_as_module(value: Value) -> bool:
    notes = notes_of(value) if isinstance(value, Symbol) else None
    return notes is not None and notes.optimizer is None and (notes.weights is not None or notes.is_called)


def label_of(symbol: Symbol, node: ast.AST) -> str:
    """The user's name for an unknown object."""
    if symbol.how == "input":
        return symbol.name
    callee = node.func if isinstance(node, ast.Call) else node
    return ast.unparse(callee.value if isinstance(callee, ast.Attribute) and callee.attr == "parameters" else callee)


def weights_of(w: World, symbol: Symbol) -> Tensor:
    """One leaf that stands for all the parameters of an unknown module."""
    weights = notes_of(symbol).weights
    if weights is None:
        weights = notes_of(symbol).weights = Tensor("Parameter", symbol.site, None)
        weights.is_parameter, weights.stands_for, weights.grad_known = True, symbol, False
        weights.name = symbol.name
        if (cast_at := notes_of(symbol).halved_at) is not None:
            weights.dtype, weights.cast_at = "float16", cast_at
        w.leaves.append(weights)
        register_with_owners(symbol)
    return weights


def _weights_if_module(w: World, symbol: Symbol) -> Tensor:
    """Its stand-in, after a use that does not prove it a module, such as being called."""
    if not weights_known(symbol):
        notes_of(symbol).may_be_no_module = True
    return weights_of(w, symbol)


def weights_of_part(w: World, part: Symbol) -> Tensor:
    """The stand-in of an unknown object that a module holds. It is most likely a layer, but may be a transform."""
    w.held_by_modules.add(_maker(part).removesuffix(_PRETRAINED))
    return _weights_if_module(w, part)


def copy_of(w: World, symbol: Symbol, node: ast.AST) -> Symbol:
    """A copy of a module is frozen, or of doubtful state, if the original is."""
    copy = w.m.unknown(node)
    if weights_known(symbol):
        original, weights = weights_of(w, symbol), weights_of(w, copy)
        if original.flagged_at is not None:
            weights.requires_grad, weights.flagged_at = original.requires_grad, original.flagged_at or copy.site
    return copy


def presume_trainable(w: World, symbol: Symbol, node: ast.AST, name: str) -> Tensor:
    """The weights, taken to require grad if the object's origin or use says that it is a module."""
    weights = _weights_if_module(w, symbol)
    if weights.requires_grad is None and weights.flagged_at is None:
        maker = _maker(symbol)
        effect = w.libraries.effect_of(maker)
        if effect in (Effect.WEIGHTLESS, Effect.READS):
            is_trainable = False
        elif maker and effect is not Effect.MODULE and notes_of(symbol).may_be_no_module:
            is_trainable = w.m.assume(maker.removesuffix(_PRETRAINED), node, Basis.TYPE)
        else:
            is_trainable = w.m.assume(f"if `{name}` has parameters that require grad", node)
        weights.requires_grad = True if is_trainable else None
    return weights


def _maker(symbol: Symbol) -> str:
    """The library function whose result this is."""
    source = symbol.sources[0] if symbol.how == "call" and symbol.sources else None
    return source.name if isinstance(source, Library) else ""


def declared_type(w: World, symbol: Symbol) -> Value:
    return symbol.declared_type(w.m) if isinstance(symbol, Parameter) and symbol.annotation else MISSING


def presumed_instance(w: World, symbol: Symbol, call: Call | None = None) -> Instance | None:
    """An instance of the class that a parameter is annotated with or, failing that, of the file's only model."""
    if not isinstance(symbol, Parameter) or symbol.setting is not None:
        return instance_presumed_so_far(symbol)
    notes = notes_of(symbol)
    if notes.presumed_instance is MISSING or (notes.presumed_instance is None and call is not None):
        notes.presumed_instance = None
        cls = declared_type(w, symbol)
        if call is not None and (cls is MISSING or cls == Library("torch.nn.Module")):
            cls = _only_model(w, symbol, call)
        if isinstance(cls, Class) and attributes.member(w.m, cls.lineage, "forward") is not MISSING:
            with w.switched(Mode()):
                made = classes.construct(w.m, cls, symbol.site.node)
            if isinstance(made, Instance):
                presume_instance(w, symbol, made)
    return instance_presumed_so_far(symbol)


def presume_instance(w: World, symbol: Symbol, instance: Instance) -> None:
    """From now on the symbol is this object. An optimizer that was given its stand-in holds the real parameters."""
    notes = notes_of(symbol)
    notes.presumed_instance = instance
    if notes.weights is not None:
        listed = calls.call_method(w.m, instance, "parameters", Call(symbol.site.node))
        groups.substitute(w, notes.weights, parts_of(listed))


def _only_model(w: World, symbol: Parameter, call: Call) -> Value:
    """The class of the file's one network, if a training function calls this argument as it would that network."""
    function, namespace = symbol.function.node, symbol.function.namespace
    if isinstance(function, ast.Lambda) or "backward" not in facts_of(function).calls:
        return MISSING
    models = outermost_models(namespace.whole_file().tree)
    if len(models) != 1 or not _builds_parts(models[0]) or not _is_trained_here(function, symbol.name):
        return MISSING
    cls = namespaces.global_value(w.m, namespace, models[0].name, call.node)
    if not isinstance(cls, Class) or not _accepts(cls, call):
        return MISSING
    return cls if w.m.assume(f"if `{symbol.name}` is a `{cls.name}`", call.node) else MISSING


@syntax.per_node
def outermost_models(tree: ast.Module) -> list[ast.ClassDef]:
    """Classes with a `forward` that no other class in the file builds or extends."""
    defined = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    models = [node for node in defined if "forward" in syntax.binders(node)]
    return [node for node in models if not any(node.name in syntax.names_used(o) for o in defined if o is not node)]


def _builds_parts(cls: ast.ClassDef) -> bool:
    """A module that makes no layer and no parameter is a loss or the like, not the model."""
    return any(name[:1].isupper() and not name.endswith(("Loss", "Error")) for name in facts_of(cls).calls)


def _is_trained_here(function: ast.FunctionDef | ast.AsyncFunctionDef, name: str) -> bool:
    """Of several callable parameters, the first is taken for the model."""
    called = {
        node.func.id for node in ast.walk(function) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    }
    return next((parameter.arg for parameter in function.args.args if parameter.arg in called), None) == name


def _accepts(cls: Class, call: Call) -> bool:
    """Whether the call fits the signature of its `forward`."""
    forward = next((method for _, method in classes.methods_of(cls) if method.name == "forward"), None)
    if forward is None:
        return False
    names = [parameter.arg for parameter in forward.args.args[1:]]
    given = len(call.arguments) + len(call.keywords)
    return len(names) - len(forward.args.defaults) <= given <= len(names) and set(call.keywords) <= set(names)


def _is_module(w: World, symbol: Symbol) -> bool:
    if weights_known(symbol) or _maker(symbol):
        return True
    declared = declared_type(w, symbol)
    if isinstance(declared, Library) and not declared.name.startswith(("typing.", "collections.", "builtins.")):
        return declared.name.startswith("torch.nn.") or w.m.assume(declared.name, symbol.site.node, Basis.TYPE)
    return False


def call(w: World, symbol: Symbol, call: Call) -> Value:
    """Calls an unknown object. The result may be a tensor, or a container of them."""
    m, name = w.m, label_of(symbol, call.node)
    result = m.derive("call", "", (symbol, *call.values()), call.node)
    inputs = [tensor for value in call.values() for tensor in shadows.tensors_in(w, value)]
    escape.lend(m, Access.COMPUTE, call.node, *call.values())
    escape.wake(m)
    w.last_unseen, notes_of(symbol).is_called = m.clock, True
    w.trace.add(UnknownCall(result.site, symbol))
    if not weights_known(symbol) and not any(each.likely_has_graph for each in inputs):
        # Unlike a model or a criterion, it may be a whole training step.
        for hidden in (
            *(each.rest for each in w.trace.of(Optimizer)),
            *(t for t in w.leaves if t.stands_for or t.lost_at),
        ):
            grads.doubt(hidden, Power.FILL)
    if w.mode.enabled is False:
        tensor = graph.unknown_tensor("call", result.site)
        result.meaning, tensor.computed = tensor, True
        if _is_module(w, symbol):
            tensor.requires_grad, tensor.traced = False, True
            tensor.cut = graph.cut_behind(w, "no_grad", result.site, [*inputs, _weights_if_module(w, symbol)])
        else:
            tensor.cut = graph.join(result.site, [source.cut for source in inputs])
        return result
    tensor = result.meaning = graph.unknown_tensor("call", result.site)
    node = tensor.node = Node("call", result.site, graph.edges_to(w, inputs, sure=False), callee=symbol)
    tensor.computed, tensor.cut = True, graph.join(result.site, [source.cut for source in inputs])
    _link_carried_state(w, node, name)
    parts = filter(None, (notes_of(part).weights for part in notes_of(symbol).parts))
    node.edges += graph.edges_to(w, [*shadows.leaves_held_by(symbol), *parts], sure=False)
    has_weights = weights_known(symbol) or _maker(symbol)
    if w.mode.enabled and not has_weights and w.hindsight.is_differentiated(result.site):
        if m.assume(f"if the result of `{name}` requires grad", call.node):
            presume_ordinary(w, tensor, node, None)
    elif w.mode.enabled and _is_module(w, symbol):
        weights = presume_trainable(w, symbol, call.node, name)
        node.edges += graph.edges_to(w, [weights])
        if weights.requires_grad:
            presume_ordinary(w, tensor, node, weights)
    elif weights_known(symbol):
        node.edges += graph.edges_to(w, [weights_of(w, symbol)], sure=False)
    if notes_of(symbol).keeps_graphs and w.mode.enabled and inputs and inputs[0].requires_grad:
        presume_ordinary(w, tensor, node, None)
        node.frees = None  # A crop saves nothing.
    if tensor.requires_grad is None and presumed_graphs.passes_on(w, inputs, name, call.node):
        presume_ordinary(w, tensor, node, None)
    return result


def presume_ordinary(w: World, result: Tensor, node: Node, weights: Tensor | None) -> None:
    """An ordinary module is differentiable in its inputs, and saves its weights. `crossings.py` says how surely."""
    result.requires_grad = result.traced = node.frees = True
    result.grad_known, result.retains = True, False
    inputs = [edge for edge in node.edges if edge.tensor.requires_grad and not edge.tensor.is_parameter]
    for edge in inputs[:1]:
        edge.sure = edge.sure or edge is node.edges[0] or not _may_be_state(edge, node)
    if weights is not None:
        graph.save(w, node, weights)


def presume_part_of_forward(w: World, method: Symbol, result: Value, call: Call) -> None:
    """A method that a module inherits from a library, and gives a graph in its `forward`, computes with it."""
    tensor = shadows.known_tensor(result)
    if tensor is None or tensor.node is None or tensor.requires_grad is not None or not w.mode.enabled:
        return
    has_graph = any(edge.tensor.requires_grad and not edge.tensor.is_parameter for edge in tensor.node.edges)
    if has_graph and w.m.assume(f"if `{label_of(method, call.node)}` keeps the graph", call.node):
        presume_ordinary(w, tensor, tensor.node, None)


def _may_be_state(edge: Edge, node: Node) -> bool:
    """Whether an input may be the same model's earlier result. Models often detach such a state."""
    return any(isinstance(source, Node) and source.callee is node.callee for source in upstream([edge]))


def _link_carried_state(w: World, node: Node, name: str) -> None:
    """A model that is fed its own earlier result extends the graph of that result."""
    for edge in node.edges:
        earlier = edge.target
        if not isinstance(earlier, Node) or earlier.callee is not node.callee or earlier.freed_by is None:
            continue
        is_part = edge.tensor.op == "item" and earlier.site.node is node.site.node
        if (
            is_part
            and edge.tensor not in w.handed_over
            and w.m.assume(f"unless `{name}` detaches the state that it is given", node.site.node)
        ):
            edge.sure = earlier.frees = True


def parameter_names(w: World, node: ast.AST) -> Symbol:
    """The names of the parameters that one stand-in represents."""
    names = w.m.unknown(node, sort="text")
    names.is_plural = True
    return names


def parameters_list(w: World, symbol: Symbol, node: ast.AST, named: bool) -> Seq:
    w.asked_for_weights.add(_maker(symbol).removesuffix(_PRETRAINED))
    weights = presume_trainable(w, symbol, node, label_of(symbol, node)) if w.mode.enabled else weights_of(w, symbol)
    item = Seq("tuple", [parameter_names(w, node), weights]) if named else weights
    return Seq("iterator", [item], Extent.OPEN if shadows.leaves_held_by(symbol) else Extent.SAMPLED)


def note_module(w: World, symbol: Symbol) -> None:
    """Only modules have `train()` and `eval()`."""
    if not _maker(symbol):
        weights_of(w, symbol)


def instance_presumed_so_far(symbol: Symbol) -> Instance | None:
    found = None if symbol.notes is None else notes_of(symbol).presumed_instance
    return found if isinstance(found, Instance) else None
