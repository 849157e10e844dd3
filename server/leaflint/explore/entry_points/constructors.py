"""What could go wrong while a module is built. Without any such risk, its constructor is not run alone."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from leaflint.explore.entry_points import calls, given_layers
from leaflint.explore.entry_points.outlining import Function
from leaflint.index import syntax
from leaflint.index.assignments import is_in_place_method, may_be_true, may_list_layers, may_write
from leaflint.index.facts import Facts, facts_of
from leaflint.index.functions import Entry
from leaflint.index.signs import Signs


def is_at_risk(file: Signs, entry: Entry) -> bool:
    return may_hide_layers(file, entry) or (entry.function is not None and _may_misuse_parameters(file, entry.function))


def may_hide_layers(file: Signs, entry: Entry) -> bool:
    """Whether it may keep layers where its module does not get to know of them."""
    owner = entry.owner
    if entry.function is None or owner is None or not owner.bases:
        return False
    if not entry.is_constructor and not any(each.is_constructor for each in file.functions.callers_of(entry)):
        return False
    if entry.is_constructor and given_layers.kept_for_forward(file, entry.function, owner):
        return True
    return may_list_layers(entry.function, owner, file.tree)


def _may_misuse_parameters(file: Signs, function: Function) -> bool:
    """Whether it may write to a parameter, make one of integers, or keep something computed from a new one."""
    facts = facts_of(function)
    made = calls.calls_to(file, facts, "torch.nn.Parameter")
    if any(_may_be_whole_numbers(file, each) for each in made) or not _are_kept_as_they_are(made, function):
        return True
    names = calls.parameter_names(file)
    if names.isdisjoint(facts.attributes) and facts.calls.keys().isdisjoint(("parameters", "named_parameters")):
        return False
    statements = _with_grad_mode_on(file, function) if may_write(facts) else []
    return any(_may_be_parameter(target, names) for each in statements for target in _written(file, facts_of(each)))


def _with_grad_mode_on(file: Signs, function: Function) -> list[ast.stmt]:
    """Its simple statements, but for those under `no_grad` and its like."""
    if any(calls.switches_grad_mode(file, each) for each in function.decorator_list):
        return []
    statements = list(syntax.statements_in(function.body))
    blocks = (each for each in statements if isinstance(each, ast.With))
    off = (each for each in blocks if any(calls.switches_grad_mode(file, item.context_expr) for item in each.items))
    left_out = set(syntax.statements_in(off))
    return [each for each in statements if each not in left_out and not hasattr(each, "body")]


def _may_be_parameter(node: ast.expr, parameter_names: Collection[str]) -> bool:
    """In a function that mentions parameters, any variable may be one."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and node.attr in parameter_names)


def _written(file: Signs, facts: Facts) -> Iterator[ast.expr]:
    """What a statement changes in place. A library's function, such as one of `nn.init`, sees to grad mode itself."""
    yield from (write.target if isinstance(write, ast.AugAssign) else write for write in facts.writes)
    callees = (call.func for name in filter(is_in_place_method, facts.calls) for call in facts.calls[name])
    yield from (each.value for each in callees if isinstance(each, ast.Attribute) and not file.imported(each))


def _may_be_whole_numbers(file: Signs, parameter: ast.Call) -> bool:
    facts = facts_of(parameter)
    inner = (call for made in facts.calls.values() for call in made)
    requires_grad = all(map(may_be_true, facts.keywords.get("requires_grad", ())))
    return requires_grad and any(calls.may_give_whole_numbers(file, call) for call in inner)


def _are_kept_as_they_are(parameters: list[ast.Call], function: Function) -> bool:
    if not parameters:
        return True
    facts = facts_of(function)
    kept = {getattr(statement, "value", None) for statement in syntax.statements_in(function.body)}
    kept |= {side for value in kept if isinstance(value, ast.IfExp) for side in (value.body, value.orelse)}
    kept |= {
        given for name in ("register_parameter", "append") for call in facts.calls.get(name, ()) for given in call.args
    }
    return kept.issuperset(parameters)
