"""A module that is given a model and returns its loss, but on some path returns a new number."""

from __future__ import annotations

import ast

from leaflint.explore.entry_points import calls
from leaflint.index import syntax
from leaflint.index.facts import facts_of
from leaflint.index.signs import Signs
from leaflint.model.unknown.unknown_modules import outermost_models


def constants_returned(
    file: Signs, forward: ast.FunctionDef | ast.AsyncFunctionDef, owner: ast.ClassDef
) -> list[ast.Return]:
    """A criterion that is given predictions is left out: its result is mostly one term of a sum, which has a graph."""
    early = (each for each in syntax.statements_in(forward.body[:-1]) if isinstance(each, ast.Return))
    found = [each for each in early if isinstance(each.value, ast.Call) and _is_a_new_number(file, each.value)]
    is_given_a_model = bool(found) and not _given_to_constructor(owner).isdisjoint(facts_of(forward).calls)
    return found if is_given_a_model and not _is_part_of_another(file, owner) else []


def _is_part_of_another(file: Signs, owner: ast.ClassDef) -> bool:
    """Then its result is one term of that module's loss."""
    return owner not in outermost_models(file.tree)


def _is_a_new_number(file: Signs, call: ast.Call) -> bool:
    if any(keyword.arg == "requires_grad" for keyword in call.keywords):
        return False
    match calls.imported_name(file, call.func) or syntax.last_name(call), call.args:
        case ("torch.tensor" | "new_tensor", [ast.Constant()]):
            return True
        case ("torch.zeros" | "new_zeros", [ast.Constant(1) | ast.Tuple([]) | ast.List([])]):
            return True
        case ("to" | "cuda" | "float", _) if isinstance(inner := getattr(call.func, "value", None), ast.Call):
            return _is_a_new_number(file, inner)
    return False


def _given_to_constructor(owner: ast.ClassDef) -> set[str]:
    """The attributes that hold one of the constructor's required arguments as it is."""
    found = set()
    for constructor in (
        each for each in syntax.binders(owner).get("__init__", ()) if isinstance(each, ast.FunctionDef)
    ):
        parameters = constructor.args.args
        required = {each.arg for each in parameters[1 : len(parameters) - len(constructor.args.defaults)]}
        for statement in (each for each in syntax.statements_in(constructor.body) if isinstance(each, ast.Assign)):
            sides = (getattr(side, "elts", [side]) for side in (statement.targets[0], statement.value))
            found |= {
                syntax.last_name(to) for to, value in zip(*sides, strict=False) if getattr(value, "id", "") in required
            }
    return found
