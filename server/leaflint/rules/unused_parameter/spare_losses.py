"""The part of `unused-parameter` about a part that an optimizer holds, and whose own loss is never differentiated."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from leaflint.index import syntax
from leaflint.index.facts import facts_of
from leaflint.interpreter.state.frames import Site
from leaflint.model.events import Backward, LossComputed, Step
from leaflint.model.graph.tensors import Tensor, leaves_behind
from leaflint.model.trace import Power, Trace
from leaflint.rules.diagnosis import Diagnosis, name_of
from leaflint.rules.policy import Cost


def faults(trace: Trace) -> Iterator[Diagnosis]:
    """A loss shows that the part is meant to learn, which a layer whose output is merely unused does not."""
    spare = [each for each in trace.of(LossComputed) if each.node.walked_by is None]
    for loss in spare if not trace.fails() else ():
        step = next((each for each in trace.of(Step) if each.site.time > loss.site.time and each.applied), None)
        if step is None or loss.site.iteration is None or loss.site.loop_between(step.site) is not None:
            continue
        backward, filled = step.applied[-1].backward, trace.doubted(Power.FILL, loss.site.time)
        starved = [leaf for leaf in leaves_behind(loss.node.edges) if leaf in step.held and not leaf.ever_reached]
        if not starved or any(map(_adds_a_term_at_times, (*loss.site.stack(), *backward.site.stack()))):
            continue
        if not any(leaf in filled or _may_be_reached(trace, leaf) for leaf in starved):
            yield Diagnosis(
                "unused-parameter",
                Cost.HARMS,
                f"{name_of(starved[0], 'a parameter')} is in the optimizer but never learns, "
                "because this loss is not part of what backward starts from",
                site=loss.site,
                label="is computed, but not differentiated",
                event=step,
                story=[(starved[0].site, "made here"), (backward.site, "does not reach it")],
                advice="add this loss to the one that is differentiated, or take the part out of the optimizer",
                variant="spare-loss",
                tensor=starved[0],
            )


def _adds_a_term_at_times(site: Site) -> bool:
    """Its function has a branch that adds to a sum or a collection, which may be where this loss joins the others."""
    scope = site.frame.function.node if site.frame.function else site.file.tree
    statements = syntax.statements_in(scope.body) if isinstance(scope.body, list) else ()
    for inner in (
        each for branch in statements if isinstance(branch, ast.If) for each in syntax.statements_in([branch])
    ):
        facts = facts_of(inner) if isinstance(inner, ast.Assign | ast.AugAssign | ast.Expr | ast.Return) else None
        is_a_sum = facts and ("append" in facts.calls or any(isinstance(node, ast.Add) for node in ast.walk(inner)))
        if facts and is_a_sum and facts.calls.keys().isdisjoint({"item", "detach", "print"}):
            return True
    return False


def _may_be_reached(trace: Trace, leaf: Tensor) -> bool:
    """A cut on the way is another rule's to report."""
    return any(
        leaf in backward.possible
        or any(leaf in leaves_behind(cut.edges, sure_only=False) for root in backward.cuts for cut in root.history())
        for backward in trace.of(Backward)
    )
