"""How long a store of graphs lives, which decides what its freed nodes cost."""

from __future__ import annotations

import ast

from leaflint.index.facts import facts_of
from leaflint.index.syntax import FunctionNode, binders, statements_in
from leaflint.interpreter.state.frames import Loop, Site
from leaflint.interpreter.state.values import Seq
from leaflint.model.events import Kept
from leaflint.model.graph.tensors import upstream
from leaflint.rules.diagnosis import assigned_to
from leaflint.rules.evidence.kept import Store
from leaflint.rules.evidence.passes import written_loops


def lasts_one_epoch(store: Store, kept: Kept) -> bool:
    site = kept.site
    return _is_seen_to_start_anew(store, kept) or _is_local_to_one_pass(store, site) or _is_written_to_start_anew(site)


def expression_of(site: Site) -> ast.expr | None:
    """How the statement that adds to a store names it."""
    match site.node:
        case ast.Subscript(container) | ast.Call(ast.Attribute(container)) if assigned_to(site) is None:
            return container
    return assigned_to(site)


def _is_seen_to_start_anew(store: Store, kept: Kept) -> bool:
    epochs = [loop for loop in written_loops(kept.site)[1:] if loop.length != 1]
    if store.container is not None:
        return any(loop.started < store.container.born <= kept.site.time for loop in epochs)
    later = [each for each in store.additions if each.site.time > kept.site.time]
    in_later_epochs = ([e.edge for e in later if kept.site.loop_between(e.site) is loop] for loop in epochs)
    return any(edges and kept.edge.target not in upstream(edges) for edges in in_later_epochs)


def _is_written_to_start_anew(site: Site) -> bool:
    """A loop around it sets it to a constant, each epoch or whenever it is logged. A short run may not get there."""
    name = expression_of(site)
    while isinstance(name, ast.Subscript):
        name = name.value
    loops = (loop.node for loop in written_loops(site) if loop.started > _called_at(site))
    inside = (each for loop in loops if isinstance(loop, ast.For | ast.While) for each in statements_in(loop.body))
    resets = (each for each in inside if isinstance(each, ast.Assign) and not facts_of(each.value).names)
    targets = (part for each in resets for target in each.targets for part in getattr(target, "elts", [target]))
    return name is not None and ast.unparse(name) in map(ast.unparse, targets)


def _called_at(site: Site) -> int:
    return 0 if site.frame.caller is None else site.frame.caller.time


def _is_local_to_one_pass(store: Store, site: Site) -> bool:
    """A function's own total or list ends with its call. A dict or an object is made to be handed on."""
    function, name = site.frame.function, expression_of(site)
    if function is None or not isinstance(name, ast.Name) or name.id not in site.frame.variables:
        return False
    called_at = _called_at(site)
    if store.container is not None and not (isinstance(store.container, Seq) and store.container.born >= called_at):
        return False
    own = [loop for loop in written_loops(site) if loop.started > called_at]
    return len(own) == 1 and _walks_data(own[0], function.node)


def _walks_data(loop: Loop, function: FunctionNode) -> bool:
    """A loop that counts, or waits for a condition, may go on for the whole training."""
    if not isinstance(loop.node, ast.For):
        return False
    source = loop.node.iter
    # As after `bar = tqdm(range(steps))`.
    makers = [] if isinstance(function, ast.Lambda) else binders(function).get(getattr(source, "id", ""), [])
    calls = {name for each in (source, *makers) for name in facts_of(each).calls}
    return "len" in calls or calls.isdisjoint(("range", "trange", "count", "cycle"))
