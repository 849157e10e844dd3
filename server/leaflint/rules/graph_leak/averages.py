"""The part of `graph-leak` about moving averages that are updated with grad mode on."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final

from leaflint.index import syntax
from leaflint.index.facts import facts_of
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Instance
from leaflint.model.events import BufferTracked, Kept, Returned, Step
from leaflint.model.graph.tensors import Node, Tensor, upstream
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, earlier, name_of
from leaflint.rules.policy import Cost

_BLENDS: Final = frozenset({"add", "sub", "rsub", "lerp", "mul", "rmul", "imul", "div", "copy", "clone"})
_LONGEST_UPDATE: Final = 12


def of_weights(trace: Trace) -> Iterator[Diagnosis]:
    if not trace.of(Step):
        return
    reported: set[ast.AST] = set()
    for kept in trace.of(Kept):
        node = kept.edge.target
        if kept.holder is not None or not isinstance(node, Node) or kept.site.node in reported or not kept.edge.sure:
            continue
        nodes, parameters = _blended(node)
        before = next((each for each in nodes[1:] if each.site.node is node.site.node), None)
        steps = [] if before is None else trace.between(Step, before.site.time, node.site.time)
        if before is not None and steps and parameters and not trace.fails():
            reported.add(kept.site.node)
            yield Diagnosis(
                "graph-leak",
                Cost.HARMS,
                "this average of weights is updated with grad mode on, so its graph grows with every step",
                site=kept.site,
                label=f"records an edge to {name_of(parameters[0], 'a parameter')}",
                event=kept,
                story=[(before.site, f"the graph so far ends here{earlier(before.site, kept.site)}")],
                advice="update it under `torch.no_grad()`",
                variant="average",
                tensor=kept.tensor,
            )


def in_buffers(trace: Trace) -> Iterator[Diagnosis]:
    """A `forward` with no caller in sight blends each batch into a buffer, and no backward is seen to free it."""
    latest: dict[tuple[Instance, str], Node] = {}
    for stored in trace.of(BufferTracked) if trace.of(Returned) and not trace.fails() else ():
        before, latest[stored.module, stored.name] = latest.get((stored.module, stored.name)), stored.node
        if before is None or before.site.loop_between(stored.site) is None:
            continue
        if before in upstream(stored.node.edges, sure_only=True) and not _runs_only_once(stored.site):
            yield Diagnosis(
                "graph-leak",
                Cost.HARMS,
                f"the buffer `{stored.name}` keeps the graph of every call alive, so memory grows with each step",
                site=stored.site,
                label="kept here with its graph",
                event=stored,
                story=[(before.site, f"the graph so far ends here{earlier(before.site, stored.site)}")],
                advice="update it from detached values, or under `torch.no_grad()`",
                variant="average",
                tensor=stored.tensor,
            )


def _runs_only_once(site: Site) -> bool:
    """Its branch assigns what it tests, as in setting a constant from the first batch."""
    function = site.frame.function
    body = function.node.body if function and not isinstance(function.node, ast.Lambda) else []
    branches = (each for each in syntax.statements_in(body) if isinstance(each, ast.If) and site.statement in each.body)
    return any(
        facts_of(branch.test).mentions(syntax.last_name(target))
        for branch in branches
        for statement in branch.body
        if statement is not site.statement
        for target in syntax.targets_of(statement)
    )


def _blended(last: Node) -> tuple[list[Node], list[Tensor]]:
    """The nodes and the parameters of a weighted sum of parameters that no backward has gone through."""
    nodes, parameters = [last], []
    for node in nodes:
        if node.walked_by is not None or not (node.linear or node.op.removesuffix("_") in _BLENDS):
            return [], []
        parameters += [
            e.target for e in node.edges if isinstance(e.target, Tensor) and e.target.is_parameter and e.sure
        ]
        if len(nodes) < _LONGEST_UPDATE:
            nodes += [edge.target for edge in node.edges if isinstance(edge.target, Node)]
    return nodes, parameters
