"""How far the analysis saw at each `backward`, `autograd.grad` and framework training step, and what stopped it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Final

from leaflint.explore.obstacles import unknown_call, unknown_value
from leaflint.explore.reach import reach_of
from leaflint.explore.run import Run
from leaflint.explore.sites import Reason, Status, TrainingSite, best_sites
from leaflint.index import signs
from leaflint.index.facts import facts_of
from leaflint.interpreter.state.frames import Site
from leaflint.libraries.registry import LIBRARIES
from leaflint.model.events import Backward
from leaflint.model.graph.tensors import Node, leaves_behind
from leaflint.source.file import SourceFile
from leaflint.source.span import Span

_MOST_REASONS: Final = 5


class Coverage:
    """The best that any run has seen of each site. A site may lie in any file that a run went into."""

    def __init__(self) -> None:
        self._best: dict[Span, TrainingSite] = {}

    def add(self, run: Run) -> None:
        for backward in {each.site.node: each for each in reversed(run.trace.of(Backward))}.values():
            node, file = _site_of(run, backward.site), backward.site.file
            span = None if node is None else _span(file, node)
            if span is None or (span in self._best and self._best[span].status is Status.FOLLOWED):
                continue
            reasons = tuple(islice(dict.fromkeys(reasons_for(backward)), _MOST_REASONS))
            reach = None if reasons else reach_of(run.world, backward)
            self.update([TrainingSite(span, Status.PARTLY if reasons else Status.FOLLOWED, reasons, reach)])

    def update(self, sites: Iterable[TrainingSite]) -> None:
        for site in sites:
            if site.span not in self._best or site.is_better_than(self._best[site.span]):
                self._best[site.span] = site

    def seen(self) -> list[TrainingSite]:
        return list(self._best.values())

    def sites(self, file: SourceFile) -> list[TrainingSite]:
        unreached = (TrainingSite(_span(file, node), Status.UNREACHED) for node in sites_in(file))
        return best_sites([*self.seen(), *unreached])


def sites_in(file: SourceFile) -> set[ast.AST]:
    own = signs.of(file)
    found: set[ast.AST] = {
        call for facts in (facts_of(file.tree), *own.functions.facts.values()) for call in own.sites(facts)
    }
    methods = (
        entry.function
        for entry in own.functions.facts
        if entry.enclosing and getattr(entry.enclosing[-1], "bases", None)
    )
    hooks = (method for method in methods if method is not None and method.name in LIBRARIES.training_hooks)
    return found | {hook for hook in hooks if not own.sites(facts_of(hook))}


def _site_of(run: Run, site: Site) -> ast.AST | None:
    """The call that the program makes, or the method on whose result a framework runs backward."""
    if isinstance(site.node, ast.Call) and site.node in signs.of(site.file).sites(facts_of(site.node)):
        return site.node
    calls = (frame.function for frame in reversed(run.machine.frames) if frame.caller and frame.caller.time < site.time)
    hook = next((each for each in calls if each is not None and each.name in LIBRARIES.training_hooks), None)
    return hook.node if hook is not None and hook.namespace.file is site.file else None


def _span(file: SourceFile, node: ast.AST) -> Span:
    span = file.span(node)
    if not isinstance(node, ast.FunctionDef):
        return span
    return replace(span, end_line=span.line, end_column=span.column + len(f"def {node.name}"))


def reasons_for(backward: Backward) -> Iterator[Reason]:
    reached = [c.leaf for c in backward.contributions] or leaves_behind(backward.edges)
    found = False
    for doubt in sorted(backward.doubts, key=lambda each: -each.site.time):
        if isinstance(doubt, Node) or doubt in backward.roots:
            found = True
            yield unknown_call(doubt) if isinstance(doubt, Node) else unknown_value(doubt.site)
    if not (found or reached or backward.failed or backward.inputs):
        yield Reason(backward.site.span, "no parameter is seen that this reaches")
    for contribution in backward.contributions:
        if contribution.presumed and not (found or backward.failed):
            yield Reason(contribution.leaf.site.span, "it is not known which parameters this optimizer holds")
