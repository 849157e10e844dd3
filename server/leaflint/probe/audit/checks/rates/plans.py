"""How often the program means to come to the present call, read from the loops that are running."""

from __future__ import annotations

import ast
import operator
import sys
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ....explain import source
from ....explain.failure import Failure, peek
from ....sites import SITE_DEPTH, Place, Site

_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_PASSING_ON = ("enumerate", "tqdm", "iter", "reversed")
_LEAVING = (ast.Break, ast.Continue, ast.Return, ast.Yield)


def planned_turns(made_at: Site) -> list[int]:
    """The lengths of the loops that began after `made_at`, the innermost first, as far out as they are sure."""
    moment = Failure.here("", sys._getframe())
    outer = source.loops_of(made_at)
    turns: list[int] = []
    try:
        for index, (frame, place) in enumerate(moment.program[:SITE_DEPTH]):
            is_direct = index == 0 or moment.program[index - 1][0].f_back is frame
            if not is_direct or source.tests_around(place):
                break
            for loop in source.loops_around(place):
                length = _length(loop.iter, frame) if isinstance(loop, ast.For) and not _may_leave(loop) else None
                if length is None or (place.path, loop.lineno) in outer:
                    return turns
                turns.append(length)
                if source.tests_around(Place(place.path, loop.lineno)):
                    return turns
            if any(isinstance(one, ast.Return) and one.lineno < place.line for one in ast.walk(source.scope_at(place))):
                break
    finally:
        moment.release()
    return turns


def _may_leave(loop: ast.For) -> bool:
    return any(
        isinstance(node, _LEAVING) or source.called(node) in ("exit", "_exit", "quit") for node in ast.walk(loop)
    )


def _length(node: ast.expr, frame: FrameType) -> int | None:
    if isinstance(node, ast.Call) and node.args:
        if source.called(node) in _PASSING_ON:
            return _length(node.args[0], frame)
        bounds: list[Any] = [_number(argument, frame) for argument in node.args]
        return len(range(*bounds)) if source.called(node) in ("range", "trange") and None not in bounds else None
    value = peek(node, frame)
    is_loader = type(value) is DataLoader and not isinstance(value.dataset, IterableDataset)
    try:
        return len(value) if is_loader or type(value) in (list, tuple, range) else None
    except TypeError:  # Its sampler has no length.
        return None


def _number(node: ast.expr, frame: FrameType) -> int | None:
    if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
        left, right = _number(node.left, frame), _number(node.right, frame)
        return None if left is None or right is None else _ARITHMETIC[type(node.op)](left, right)
    if isinstance(node, ast.Call) and source.called(node) == "len" and node.args:
        return _length(node.args[0], frame)
    value = node.value if isinstance(node, ast.Constant) else peek(node, frame)
    return value if type(value) is int else None
