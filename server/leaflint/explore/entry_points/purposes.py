"""Which functions are written to be differentiated, and which of their arguments then bring a graph."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from enum import Enum, auto

from leaflint.explore.entry_points import calls
from leaflint.explore.entry_points.outline import Outline, is_own_part
from leaflint.explore.entry_points.outlining import outline_of
from leaflint.index.assignments import may_write
from leaflint.index.facts import facts_of
from leaflint.index.functions import Entry
from leaflint.index.signs import Signs
from leaflint.model.ops import traits


class Purpose(Enum):
    FORWARD = auto()
    LOSS = auto()
    """It calls one of torch's loss functions."""
    COMPUTATION = auto()
    """Its result is computed from a tensor that it is given. Only a change to a tensor can go wrong in it."""


def purpose_of(file: Signs, entry: Entry) -> Purpose | None:
    function, owner = entry.function, entry.owner
    if function is None:
        return None
    if function.name == "forward" and owner is not None:
        return Purpose.FORWARD if owner.bases else None
    is_called_by_python = function.name.startswith("__") and function.name != "__call__"
    if is_called_by_python or (function.name == "backward" and owner is not None):
        return None
    if calls.computes_a_loss(file, file.functions.facts[entry]):
        return None if file.may_train(function) else Purpose.LOSS
    writes = (may_write(file.functions.facts[each]) for each in file.functions.called_from(entry))
    sets_a_flag = "requires_grad_" in facts_of(function).calls or "requires_grad" in facts_of(function).assigned
    if (sets_a_flag or any(writes)) and _computed_with(outline_of(file, function)) and not file.may_train(function):
        return Purpose.COMPUTATION
    return None


def is_loss(file: Signs, function: ast.AST, owner: ast.ClassDef | None) -> bool:
    """Whether it calls one of torch's losses, or is a method of a class that derives from them."""
    bases = [calls.imported_name(file, base) for base in owner.bases] if owner else []
    is_derived = any(traits.is_loss(base) or base in traits.BASES_OF_LOSSES for base in bases)
    return is_derived or calls.computes_a_loss(file, facts_of(function))


def arguments_with_a_graph(outline: Outline, purpose: Purpose | None) -> set[str]:
    """The first, which is what an earlier layer gave, and any that becomes a loss's prediction."""
    candidates = _computed_with(outline) if purpose is Purpose.COMPUTATION else outline.arguments
    return {*candidates[:1], *outline.predictions}


def with_a_graph(outline: Outline, sources: Iterable[str]) -> set[str]:
    """Those of a function's sources that would have one in training."""
    arguments = arguments_with_a_graph(outline, Purpose.FORWARD)
    return {source for source in sources if source in arguments or is_own_part(source)}


def _computed_with(outline: Outline) -> list[str]:
    return [
        name for name in outline.arguments if name in outline.tensors | outline.unflagged and name in outline.returned
    ]
