"""How far the analysis saw at each `backward`, `autograd.grad` and framework training step, and what stopped it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from itertools import chain, islice
from typing import Final

from leaflint.explore import unreached
from leaflint.explore.obstacles import unknown_call, unknown_value
from leaflint.explore.reach import reach_of, widened
from leaflint.explore.run import Run
from leaflint.explore.sites import Reason, Status, TrainingSite, best_sites
from leaflint.index import signs
from leaflint.index.facts import facts_of
from leaflint.index.signs import Signs
from leaflint.index.syntax import last_name
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Library, Symbol
from leaflint.libraries.registry import LIBRARIES
from leaflint.model.descriptions import is_described
from leaflint.model.events import Backward, Optimizer
from leaflint.model.graph.tensors import Node, leaves_behind
from leaflint.model.ops.opdata import tensor_attributes
from leaflint.model.optim.groups import held_by
from leaflint.model.trace import Power, Trace
from leaflint.rules.evidence.optimizers import real_steps
from leaflint.source.file import SourceFile
from leaflint.source.span import Span

_MOST_REASONS: Final = 5
_TRAINS: Final = ("train", "fit")


class Coverage:
    """The best that any run has seen of each site. A site may lie in any file that a run went into."""

    def __init__(self, executed: Set[ast.stmt]) -> None:
        """`executed` grows with the runs."""
        self._best: dict[Span, TrainingSite] = {}
        self._executed = executed
        self._shortfalls: dict[str, None] = {}

    def add(self, run: Run) -> None:
        refusals = (f"{e.site.file.path}:{e.site.span.line}: {e.reason}" for e in run.machine.mistakes if e.site)
        self._shortfalls |= dict.fromkeys([*run.machine.skipped, *refusals])
        for backward in {each.site.node: each for each in reversed(run.trace.of(Backward))}.values():
            node = _site_of(run, backward.site)
            span = _call_of_trainer(run, backward.site) if node is None else _span(backward.site.file, node)
            if span is None:
                continue
            if span not in self._best or self._best[span].status is not Status.FOLLOWED:
                self.update([_judged(run, backward, span)])
            if (site := self._best[span]).reach and site.reach.missed:
                turns = (each for each in run.trace.of(Backward) if each.site.node is backward.site.node)
                self._best[span] = replace(site, reach=widened(site.reach, run.world, turns))

    def update(self, sites: Iterable[TrainingSite]) -> None:
        for site in sites:
            if site.span not in self._best or site.is_better_than(self._best[site.span]):
                self._best[site.span] = site

    def seen(self) -> list[TrainingSite]:
        return list(self._best.values())

    def sites(self, file: SourceFile) -> list[TrainingSite]:
        missed = {span: node for node in sites_in(file) if (span := _span(file, node)) not in self._best}
        reasons = {span: unreached.reason_for(file, missed[span], self._executed, self._shortfalls) for span in missed}
        return best_sites([*self.seen(), *(TrainingSite(span, Status.UNREACHED, (reasons[span],)) for span in missed)])


def _judged(run: Run, backward: Backward, span: Span) -> TrainingSite:
    found = dict.fromkeys(chain(reasons_for(backward), _unseen_step(run.trace, backward)))
    reasons = tuple(islice(found, _MOST_REASONS))
    reach = None if reasons else reach_of(run.world, backward)
    return TrainingSite(span, Status.PARTLY if reasons else Status.FOLLOWED, reasons, reach)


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
    return found | {hook for hook in hooks if not _leads_to_a_site(own, hook)}


def _leads_to_a_site(own: Signs, hook: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    entry = next(each for each in own.functions.facts if each.function is hook)
    called = (each for each in own.functions.called_from(entry) if each.owner is entry.owner)
    return any(own.sites(own.functions.facts[each]) for each in called)


def _site_of(run: Run, site: Site) -> ast.AST | None:
    """The call that the program makes, or the method on whose result a framework runs backward."""
    if isinstance(site.node, ast.Call) and site.node in signs.of(site.file).sites(facts_of(site.node)):
        return site.node
    calls = (frame.function for frame in reversed(run.machine.frames) if frame.caller and frame.caller.time < site.time)
    hook = next((each for each in calls if each is not None and each.name in LIBRARIES.training_hooks), None)
    return hook.node if hook is not None and hook.namespace.file is site.file else None


def _call_of_trainer(run: Run, site: Site) -> Span | None:
    """A script that only calls `trainer.train()` has its training step there."""
    frames = (frame for frame in run.machine.frames if frame.function and frame.function.name in _TRAINS)
    own = {frame.caller.node for frame in frames if frame.caller}
    calls = (each for each in site.stack() if isinstance(each.node, ast.Call) and each.node not in own)
    return next((each.span for each in calls if last_name(each.node) in _TRAINS), None)


def _span(file: SourceFile, node: ast.AST) -> Span:
    span = file.span(node)
    if not isinstance(node, ast.FunctionDef):
        return span
    return replace(span, end_line=span.line, end_column=span.column + len(f"def {node.name}"))


def reasons_for(backward: Backward) -> Iterator[Reason]:
    reached = [c.leaf for c in backward.contributions] or leaves_behind(backward.edges)
    found = False
    for doubt in sorted(backward.doubts, key=lambda each: -each.site.time):
        if isinstance(doubt, Node) and (is_described(doubt.callee) or (reached and _only_brings_data(doubt))):
            continue
        if isinstance(doubt, Node) or doubt in backward.roots:
            found = True
            yield unknown_call(doubt) if isinstance(doubt, Node) else unknown_value(doubt.site)
    if not (found or reached or backward.failed or backward.inputs):
        yield Reason(backward.site.span, "no parameter is seen that this reaches")
    for contribution in backward.contributions:
        if contribution.presumed and not (found or backward.failed):
            yield Reason(contribution.leaf.site.span, "it is not known which parameters this optimizer holds")


def _only_brings_data(node: Node) -> bool:
    """It loads, picks or converts a value that no parameter has gone into. A model or a method of one may hold some."""
    callee = node.callee
    is_plain = (
        not isinstance(node.site.node, ast.Call)
        or isinstance(callee, Library)
        or (
            isinstance(callee, Symbol)
            and callee.how == "method"
            and (callee.inert or _is_a_method_of_data(callee.name))
        )
    )
    return is_plain and not any(leaf.requires_grad for leaf in leaves_behind(node.edges, sure_only=False))


def _is_a_method_of_data(name: str) -> bool:
    return name in tensor_attributes() or hasattr(dict, name)


def _unseen_step(trace: Trace, backward: Backward) -> Iterator[Reason]:
    """A step that is written around the backward, or that unseen code may take, belongs to what must be seen."""
    if not backward.accumulates or backward.failed or any(s.site.time > backward.site.time for s in real_steps(trace)):
        return
    for site in backward.site.stack():
        scope = site.frame.function.node if site.frame.function else site.file.tree
        for call in signs.steps(facts_of(scope)):
            if call.lineno > site.statement.lineno or site.iteration is not None:
                yield Reason(site.file.span(call), "this `step()` is not seen to apply the gradients")
                return
    reached = {each.leaf for each in backward.contributions}
    for optimizer in trace.of(Optimizer):
        if not reached.isdisjoint(held_by(optimizer)) and optimizer in trace.doubted(Power.USE, backward.site.time):
            yield Reason(optimizer.site.span, "this optimizer's step is in code that is not followed, if anywhere")
