"""A constructor's argument that is annotated as a plain container of layers, such as `list[nn.Module]`."""

from __future__ import annotations

import ast

from leaflint.explore.entry_points import calls
from leaflint.index import signs, syntax
from leaflint.index.facts import Facts, facts_of
from leaflint.index.signs import Signs
from leaflint.interpreter.objects import classes
from leaflint.interpreter.state.frames import Call, unknown_call
from leaflint.interpreter.state.paths import Basis
from leaflint.interpreter.state.values import Extent, Instance, Seq, Table, Value
from leaflint.model.ops import creation
from leaflint.model.ops.opdata import find_layer
from leaflint.model.world import World

AS_ANNOTATED = "as it is annotated"
_MODULE = "torch.nn.Module"
_REGISTERING = ("ModuleList", "ModuleDict", "Sequential")


def may_pass_a_container_of_torch(caller: Facts) -> bool:
    """Such a container is often passed for a `list` or a `dict`, and its layers are registered."""
    return any(map(caller.mentions, _REGISTERING))


def kept_for_forward(
    file: Signs, constructor: ast.FunctionDef | ast.AsyncFunctionDef, owner: ast.ClassDef
) -> list[ast.arg]:
    """The arguments that it keeps under a name that `forward` uses, whole or item by item in a plain container."""
    annotated = [each for each in (*constructor.args.args, *constructor.args.kwonlyargs) if _container(file, each)]
    forwards = syntax.binders(owner).get("forward", ()) if annotated else ()
    used = {name for forward in forwards for name in facts_of(forward).attributes}
    kept = set()
    for statement in syntax.statements_in(constructor.body) if used else ():
        facts = facts_of(statement)
        if isinstance(statement, ast.For) and "append" in facts.calls and not used.isdisjoint(facts.attributes):
            kept |= facts_of(statement.iter).names
        elif any(syntax.last_name(each) in used for each in syntax.targets_of(statement)):
            kept |= set() if may_pass_a_container_of_torch(facts) else facts.names
    return [each for each in annotated if each.arg in kept]


def constructor_call(w: World, constructor: ast.FunctionDef | ast.AsyncFunctionDef, owner: ast.ClassDef | None) -> Call:
    """Every other argument is unknown."""
    file, call = signs.of(w.m.file), unknown_call(constructor)
    for parameter in kept_for_forward(file, constructor, owner) if owner else ():
        kind = _container(file, parameter)
        if w.m.assume(f"if `{parameter.arg}` is a {kind}, {AS_ANNOTATED}", parameter, Basis.CALLER):
            layer, other = _layer(w, parameter), _layer(w, parameter)
            call.keywords[parameter.arg] = (
                Table({"?": ("?", layer)}, Extent.OPEN)
                if kind == "dict"
                else Seq("list", [layer, other], Extent.SAMPLED)
            )
    return call


def _layer(w: World, parameter: ast.arg) -> Value:
    layer = classes.instantiate(w.m, classes.library_class(w.m, _MODULE), Call(parameter))
    assert isinstance(layer, Instance)
    layer.attributes["weight"] = creation.make_parameter(w, Call(parameter), "weight", None)
    return layer


def _container(file: Signs, parameter: ast.arg) -> str:
    """`list`, `tuple` or `dict`, if its items are modules."""
    annotation = parameter.annotation
    match annotation:
        case ast.BinOp(inner, ast.BitOr(), ast.Constant(None)):
            annotation = inner
        case ast.Subscript(outer, inner) if calls.imported_name(file, outer) == "typing.Optional":
            annotation = inner
    if not isinstance(annotation, ast.Subscript):
        return ""
    kind = calls.imported_name(file, annotation.value).rpartition(".")[2].lower()
    items = annotation.slice.elts if isinstance(annotation.slice, ast.Tuple) else [annotation.slice]
    return kind if kind in ("list", "tuple", "dict") and any(_names_a_module(file, each) for each in items) else ""


def _names_a_module(file: Signs, node: ast.expr) -> bool:
    dotted = calls.imported_name(file, node)
    if dotted in (_MODULE, "torch.nn.Sequential") or ((layer := find_layer(dotted)) and layer.parameters):
        return True
    defined = syntax.binders(file.tree).get(node.id, ()) if isinstance(node, ast.Name) else ()
    return any(isinstance(each, ast.ClassDef) and "forward" in syntax.binders(each) for each in defined)
