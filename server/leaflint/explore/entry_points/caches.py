"""A module that keeps a table for later calls, and would keep an inference tensor if such a call filled it."""

from __future__ import annotations

import ast
import math
from dataclasses import replace
from typing import Final

from leaflint.index import syntax
from leaflint.index.facts import facts_of
from leaflint.interpreter.state.paths import Basis
from leaflint.model.events import Backward, CacheSaved, Stored
from leaflint.model.graph.tensors import Node, Tensor, upstream
from leaflint.model.unknown import shadows
from leaflint.model.world import World

FILLED_IN_INFERENCE: Final = "if it is filled under `inference_mode`"


@syntax.per_node
def filling_statements(method: ast.FunctionDef | ast.AsyncFunctionDef) -> set[ast.stmt]:
    """Those that set attributes under a test of one of the same attributes, as in `if n > self.length:`."""
    found: set[ast.stmt] = set()
    for branch in syntax.statements_in(method.body) if facts_of(method).assigned else ():
        if isinstance(branch, ast.If) and not _tests_inference_mode(branch):
            assignments = [each for each in syntax.statements_in(branch.body) if isinstance(each, ast.Assign)]
            if any(not facts_of(branch.test).attributes.isdisjoint(facts_of(each).assigned) for each in assignments):
                found.update(each for each in assignments if facts_of(each).assigned and facts_of(each).calls)
    return found


def _tests_inference_mode(branch: ast.If) -> bool:
    return any("inference" in name for name in facts_of(branch).calls)


def note_saved_tables(w: World) -> None:
    """Call after the backward of a `forward` that is judged alone."""
    filled = {
        table: stored
        for stored in w.trace.between(Stored, w.trace.entered, math.inf)
        if (table := shadows.known_tensor(stored.value)) is not None and _fills_a_cache(stored)
        if table.site.time > w.trace.entered and not table.requires_grad and not table.computed
    }
    backwards = w.trace.of(Backward)[-1:] if filled else []
    nodes = (each for backward in backwards for each in upstream(backward.edges, sure_only=True))
    for node in (each for each in nodes if isinstance(each, Node)):
        for stored in filter(None, (filled.get(_whole(saved.tensor)) for saved in node.saved)):
            if w.m.assume(FILLED_IN_INFERENCE, stored.site.node, Basis.CALLER):
                w.trace.add(CacheSaved(replace(node.site, time=w.m.clock), stored))
            return


def _fills_a_cache(stored: Stored) -> bool:
    function = stored.site.frame.function
    if function is None or isinstance(function.node, ast.Lambda):
        return False
    is_guarded = any("inference" in syntax.last_name(each) for each in function.node.decorator_list)
    return not is_guarded and stored.site.statement in filling_statements(function.node)


def _whole(tensor: Tensor) -> Tensor:
    return tensor.base or tensor
