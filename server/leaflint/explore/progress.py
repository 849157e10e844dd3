"""What the runs so far have seen of a file, and so which functions still need a run of their own."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

from leaflint.explore.coverage import Coverage
from leaflint.explore.entry_points import risks
from leaflint.explore.run import Run
from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.index.functions import Entry
from leaflint.index.signs import Signs
from leaflint.index.syntax import FunctionNode
from leaflint.interpreter.state.frames import Frame, Site
from leaflint.model.events import Backward
from leaflint.model.graph.tensors import Node, mode_at, upstream
from leaflint.source.file import SourceFile


class Progress:
    def __init__(self, file: SourceFile) -> None:
        self._file = file
        self.executed: set[ast.stmt] = set()
        self.reached: set[FunctionNode] = set()
        self.coverage = Coverage(self.executed)
        self._undoubted_backwards: set[ast.AST] = set()
        self._differentiated: set[FunctionNode] = set()
        self._recording: set[FunctionNode] = set()
        """The functions that were called with grad mode on, or unknown."""
        self._with_unconfirmed_faults: set[FunctionNode] = set()
        self._covered_elsewhere: set[FunctionNode] = set()

    def add(self, run: Run) -> None:
        self.executed |= run.machine.executed
        self.reached |= run.machine.reached
        self.coverage.add(run)
        self._undoubted_backwards |= _undoubted_backwards_of(run)
        self._differentiated |= _differentiated(run)
        for frame in run.machine.frames:
            if frame.function is not None and frame.caller is not None and mode_at(frame.caller).enabled is not False:
                self._recording.add(frame.function.node)

    def count_as_covered(self, functions: Iterable[FunctionNode]) -> None:
        self._covered_elsewhere.update(functions)
        self.reached |= self._covered_elsewhere

    def marks(self) -> list[set[Any]]:
        """Every set of nodes that `add` fills, for `reuse.py` to keep and to fill again."""
        return [self.executed, self.reached, self._undoubted_backwards, self._differentiated, self._recording]

    def note_unconfirmed(self, sites: Iterable[Site]) -> None:
        """A fault here could not be confirmed, so their functions get runs of their own, with fewer unknown tests."""
        self._with_unconfirmed_faults.update(
            site.frame.function.node for site in sites if site.frame.function is not None
        )

    def is_covered_by_callers(self, entry: Entry, is_differentiated: bool) -> bool:
        """Whether the runs through its callers have seen all that a run of its own could."""
        function = entry.function
        if function is None or function not in self.reached or function in self._with_unconfirmed_faults:
            return False
        if function in self._covered_elsewhere:
            return True
        own = signs.of(self._file)
        unmet = [each for each in syntax.statements_in(function.body) if each not in self.executed and _is_simple(each)]
        if any(own.trains(facts_of(each)) for each in unmet):
            return False
        if not self._undoubted_backwards.issuperset(set(own.sites(facts_of(function))) - _inner_sites(own, function)):
            return False
        if not is_differentiated or function not in self._recording:
            return True
        return function in self._differentiated and risks.risky_statements(own, function).isdisjoint(unmet)


def _is_simple(statement: ast.stmt) -> bool:
    return not hasattr(statement, "body")


def _inner_sites(own: Signs, function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[ast.Call]:
    inner = (each for each in syntax.statements_in(function.body) if isinstance(each, syntax.DEFINITIONS))
    return {site for each in inner for site in own.sites(facts_of(each))}


def _undoubted_backwards_of(run: Run) -> set[ast.AST]:
    """The calls of backward that ran in a known mode, with no doubt cast on their gradients from outside."""
    places: dict[ast.AST, list[Backward]] = {}
    for backward in run.trace.of(Backward):
        places.setdefault(backward.site.node, []).append(backward)
    clear = set()
    for node, (first, *later) in places.items():
        start, end, frame = first.site.time, (later or [first])[-1].site.time, first.site.frame
        unseen = (each for each in run.trace.unseen if start < each.site.time < end and each.powers.uses)
        is_doubted = first.open and any(each.site.frame.function is not frame.function for each in unseen)
        is_cut_short = not later and run.trace.passed_over(start)
        if mode_at(first.site).enabled is not None and not (
            is_doubted or is_cut_short or run.trace.fails(0, start - 1)
        ):
            clear.add(node)
    return clear


def _differentiated(run: Run) -> set[FunctionNode]:
    """The functions that made part of a graph which a backward went through, and their callers."""
    frames: set[Frame] = set()
    for backward in {each.site.node: each for each in reversed(run.trace.of(Backward))}.values():
        for node in upstream(backward.edges, sure_only=True):
            frame = node.site.frame
            while frame not in frames and frame.caller is not None and isinstance(node, Node):
                frames.add(frame)
                frame = frame.caller.frame
    return {frame.function.node for frame in frames if frame.function is not None}
