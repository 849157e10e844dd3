"""What the assignments of a function may do, judged without running it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final

from leaflint.index import syntax
from leaflint.index.facts import Facts

_DISPLAYS: Final = (ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp)
_CONTAINER_TYPES: Final = frozenset({"list", "dict", "OrderedDict", "defaultdict"})

Function = ast.FunctionDef | ast.AsyncFunctionDef


def may_write_a_tensor(function: Function, write: ast.AugAssign | ast.Subscript) -> bool:
    """Not if the function's own text shows that it fills a container, or counts."""
    if isinstance(write, ast.Subscript):
        return _may_index_a_tensor(function, write)
    return not (
        _makes_container(write.value) or _is_container(function, write.target) or _is_tally(function, write.target)
    )


def may_write(facts: Facts) -> bool:
    """Whether it changes anything in place, a list as much as a tensor."""
    return bool(facts.writes) or _calls_in_place(facts)


def _calls_in_place(facts: Facts) -> bool:
    return any(map(is_in_place_method, facts.calls)) or any(map(may_be_true, facts.keywords.get("inplace", ())))


def is_in_place_method(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__") and name != "requires_grad_"


def may_be_true(node: ast.expr) -> bool:
    return not isinstance(node, ast.Constant) or bool(node.value)


def _is_tally(function: Function, node: ast.expr) -> bool:
    """A local variable that only ever holds a number."""
    if not isinstance(node, ast.Name) or any(node.id == parameter.arg for parameter in function.args.args):
        return False
    binders = syntax.binders(function).get(node.id, ())
    return bool(binders) and all(
        isinstance(getattr(binder, "value", None), ast.Constant)
        or (isinstance(binder, ast.AugAssign) and isinstance(binder.op, ast.Add) and _is_plain_number(binder.value))
        for binder in binders
    )


def _is_plain_number(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and syntax.last_name(node) in ("len", "item", "int", "float", "size")


def may_list_layers(method: Function, owner: ast.ClassDef, module: ast.Module) -> bool:
    """Whether it puts what may be new layers in a plain container that it, or the constructor, keeps."""
    own = _plain_containers(method)
    constructors = (each for each in syntax.binders(owner).get("__init__", ()) if isinstance(each, syntax.FUNCTIONS))
    kept = set(own).union(*map(_plain_containers, constructors))
    if not kept:
        return False
    statements = syntax.statements_in(method.body)
    added = [value for statement in statements for name, value in _additions(statement) if name in kept]
    binders = syntax.binders(method)
    added += [
        getattr(binders[n.id][0], "value", None) or n for n in added if isinstance(n, ast.Name) and n.id in binders
    ]
    nodes = (node for value in (*own.values(), *added) for node in ast.walk(value))
    return any(isinstance(node, ast.Call) and _may_build_a_layer(node.func, module) for node in nodes)


@syntax.per_node
def _plain_containers(constructor: Function) -> dict[str, ast.expr]:
    """By the names of the attributes that get them, and of the variables that they come from."""
    return {
        name: statement.value
        for statement in syntax.statements_in(constructor.body)
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None
        for target in syntax.targets_of(statement)
        if isinstance(target, ast.Attribute)
        and (_makes_container(statement.value) or _is_container(constructor, statement.value))
        for name in (target.attr, syntax.last_name(statement.value))
    }


def _additions(statement: ast.stmt) -> Iterator[tuple[str, ast.expr]]:
    """The names of the containers that a statement adds to, each with what it adds."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(holder, "append" | "extend" | "insert"), [*_, value])):
            yield syntax.last_name(holder), value
        case ast.AugAssign(holder, _, value) | ast.Assign([ast.Subscript(holder)], value):
            yield syntax.last_name(holder), value


def _may_build_a_layer(callee: ast.expr, module: ast.Module) -> bool:
    """A class, a function of this file, or a method of the object's own."""
    name = syntax.last_name(callee)
    if isinstance(callee, ast.Attribute):
        return name[:1].isupper() or syntax.last_name(callee.value) == "self"
    return name[:1].isupper() or any(
        isinstance(each, syntax.FUNCTIONS) for each in syntax.binders(module).get(name, ())
    )


def _may_index_a_tensor(function: Function, target: ast.expr) -> bool:
    if not isinstance(target, ast.Subscript):
        return False
    has_text_key = isinstance(target.slice, ast.JoinedStr) or isinstance(getattr(target.slice, "value", None), str)
    return not has_text_key and not _is_container(function, target.value)


def _is_container(function: Function, node: ast.expr) -> bool:
    """Whether it is a local variable that is only ever given a new list, tuple or dict."""
    if not isinstance(node, ast.Name) or any(node.id == parameter.arg for parameter in function.args.args):
        return False
    binders = [each for each in syntax.binders(function).get(node.id, ()) if not isinstance(each, ast.AugAssign)]
    return bool(binders) and all(_assigns_container(binder) for binder in binders)


def _assigns_container(binder: ast.stmt) -> bool:
    if isinstance(binder, ast.Assign):
        return all(isinstance(target, ast.Name) for target in binder.targets) and _makes_container(binder.value)
    return isinstance(binder, ast.AnnAssign) and _makes_container(binder.value)


def _makes_container(node: ast.expr | None) -> bool:
    if isinstance(node, ast.BinOp):
        return _makes_container(node.left)
    if isinstance(node, ast.IfExp):
        return _makes_container(node.body) and isinstance(node.orelse, (*_DISPLAYS, ast.Constant))
    return isinstance(node, _DISPLAYS) or (isinstance(node, ast.Call) and syntax.last_name(node) in _CONTAINER_TYPES)
