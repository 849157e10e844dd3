"""Finds in the source the statements that blend one set of weights into another."""

from __future__ import annotations

import ast
import math
from typing import NamedTuple

from ....explain import source
from ....sites import Place, Site, place_of

_LERPS = frozenset({"lerp", "lerp_", "_foreach_lerp_"})
_WEIGHTS = frozenset({"parameters", "named_parameters", "state_dict"})


class Blend(NamedTuple):
    place: Place
    function: str
    """Empty at the top level."""


def is_blend(place: Place) -> bool:
    """Whether a statement mixes two values, and works on a model's weights."""
    nodes, loops = source.nodes_at(place), source.loops_around(place)
    if not _mixes(nodes):
        return False
    if any(source.last_name(node).startswith("_foreach_") for node in nodes):
        return True
    ranges = [node.iter for node in (*nodes, *loops[:1]) if isinstance(node, (ast.For, ast.comprehension))]
    return not _names_of_weights(place.path).isdisjoint(
        source.last_name(node) for one in ranges for node in ast.walk(one)
    )


def blends_for(made_at: Site) -> list[Blend]:
    """Those of the class that made a copy, or else of its file and of the functions that the file imports by name."""
    if not made_at:
        return []
    place = place_of(made_at[0])
    tree = source.module_of(place.path)
    classes = [one for one in ast.walk(tree) if isinstance(one, ast.ClassDef) and _holds(one, place.line)]
    for scope in (*classes[-1:], tree):
        if found := _blends_in(scope, place.path):
            return found
    imported = {one.name for one in ast.walk(tree) if isinstance(one, ast.alias)}
    others = (blend for path in source.program_files(()) for blend in _blends_in(source.module_of(path), path))
    return [blend for blend in others if blend.function in imported]


def is_mentioned(function: str, site: Site) -> bool:
    """Whether the program names a function anywhere. A library calls those that override its own hooks."""
    nodes = (node for path in source.program_files(site) for node in ast.walk(source.module_of(path)))
    return (
        not function or function.startswith(("__", "on_")) or any(source.last_name(node) == function for node in nodes)
    )


def _blends_in(scope: ast.AST, path: str) -> list[Blend]:
    simple = (one for one in ast.walk(scope) if isinstance(one, (ast.Assign, ast.AugAssign, ast.Expr)))
    likely = (one for one in simple if _mixes(list(ast.walk(one))))
    places = filter(is_blend, (Place(path, one.lineno) for one in likely))
    return [Blend(place, getattr(source.scope_at(place), "name", "")) for place in places]


def _holds(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def _mixes(nodes: list[ast.AST]) -> bool:
    """By a `lerp`, by `1 - decay`, or by two numbers that add up to 1."""
    shares = [node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is float]
    is_spelled_out = len(shares) == 2 and all(shares) and math.isclose(sum(shares), 1)
    return is_spelled_out or any(_is_complement(node) or source.last_name(node) in _LERPS for node in nodes)


def _is_complement(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub) and getattr(node.left, "value", None) == 1


def _names_of_weights(path: str) -> set[str]:
    """The methods that give a model's weights, and what the file assigns their results to."""
    names = set(_WEIGHTS)
    for statement in ast.walk(source.module_of(path)):
        if isinstance(statement, ast.Assign) and not _WEIGHTS.isdisjoint(
            map(source.last_name, ast.walk(statement.value))
        ):
            names.update(map(source.last_name, source.targets(statement)))
    return names - {""}
