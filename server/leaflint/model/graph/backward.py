"""`backward` and `autograd.grad`: the walk through the graph."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.interpreter.objects import escape, iteration
from leaflint.interpreter.state.frames import Call, Site
from leaflint.interpreter.state.values import MISSING, Extent, Instance, Seq, Stream, Symbol, Table, Value
from leaflint.model.events import Backward, FreedWalk, Optimizer, Overwritten, Refused, StaleWalk
from leaflint.model.graph import checkpoints, grads, graph, transform_limits
from leaflint.model.graph.tensors import Cut, Edge, Node, Tensor, leaves_behind, upstream
from leaflint.model.graph.walks import Target, Walk, flowing, walk_from
from leaflint.model.ops.optable import Trait
from leaflint.model.optim import optimizers
from leaflint.model.unknown import crossings, shadows
from leaflint.model.world import World

_SAVED_SOMETHING: Final = "if the graph of the loss saves a tensor, as nearly all do"


def _listed(w: World, value: Value, call: Call) -> tuple[list[Tensor], Extent]:
    if isinstance(value, Stream | Instance):
        value = iteration.collect(w.m, value, call.node)
    extent = value.extent if isinstance(value, (Seq, Table)) else Extent.EXACT
    return shadows.tensors_in(w, value), Extent.OPEN if isinstance(value, Symbol) and not value.meaning else extent


def _begin(
    w: World, call: Call, roots: list[Tensor], seed: Value, flags: tuple[Value, Value], accumulates: bool
) -> Backward:
    site = w.m.site(call.node)
    create = w.flag(flags[1])
    retain = create if flags[0] is None else w.flag(flags[0])
    for root in roots:
        graph.refresh(w, root, site)
        if root.requires_grad is not False:
            w.hindsight.note_differentiated(root, w.m.iteration)
            shadows.learn_requires_grad(w, root)
    backward = w.trace.add(Backward(site, roots, graph.edges_to(w, roots), accumulates, retain, create))
    backward.cuts = [root.cut for root in roots if root.cut is not None]
    backward.failed = transform_limits.note_backward(w, backward)
    for root in roots:
        if root.requires_grad and seed is None and any(size is not None and size > 1 for size in root.shape or ()):
            _fail(w, backward, Refused(site, "non-scalar", root, backward))
    for root in roots:
        if root.requires_grad is False or (root.is_hollow and root.traced):
            _fail(w, backward, Refused(site, "no-graph", root, backward))
    return backward


def _fail(w: World, backward: Backward, fault: Refused | FreedWalk | Overwritten) -> None:
    if not backward.failed:
        w.trace.add(fault)
    backward.failed = True


def _run(w: World, backward: Backward, walk: Walk, stops: set[Target]) -> None:
    """Runs the nodes, latest first, as the engine does."""
    nodes = sorted((t for t in walk.sure if isinstance(t, Node) and t not in stops), key=lambda n: -n.site.time)
    for node in nodes:
        if not backward.failed:
            _check(w, backward, node, walk)
        if node.on_backward is not None and not backward.failed:
            node.on_backward(backward)
    if not backward.failed and backward.accumulates:
        _check_staleness(w, backward, nodes, walk)
    for node in nodes:
        node.walked_by = backward
        if backward.retain is False and node.freed_by is None:
            node.freed_by = backward
    backward.doubts = [target for target in upstream(backward.edges) if _is_unknown(target)]
    if not backward.failed and backward.open:
        _check_losses(w, backward, walk)
    for root in backward.roots:
        _mark_as_loss(root, backward)
    backward.constant_terms = _constant_terms(backward)


def _is_unknown(target: Target) -> bool:
    return target.callee is not None if isinstance(target, Node) else not target.traced


def _mark_as_loss(root: Tensor, backward: Backward) -> None:
    """So is what the root is a constant multiple of, as under a scaler."""
    tensor: Tensor | None = root
    while tensor is not None and backward.retain is False and backward.accumulates:
        tensor.loss_of = tensor.loss_of or backward
        node = tensor.node
        edges = node.edges if node is not None and node.linear else []
        tensor = edges[0].tensor if len(edges) == 1 and edges[0].sure and edges[0].tensor.node is not node else None


def _check_losses(w: World, backward: Backward, walk: Walk) -> None:
    """What a loss's graph saved may be out of sight, but nearly every one saves something."""
    edges = (edge for node in walk.sure if isinstance(node, Node) for edge in node.edges)
    for edge in (*backward.edges, *edges):
        loss, earlier = edge.tensor, edge.tensor.loss_of
        if earlier is None or not edge.sure or edge.target not in walk.sure or edge.target is not (loss.node or loss):
            continue
        # What is read from an unknown object may be a new tensor each time.
        may_be_new = not isinstance(loss.site.node, ast.Call | ast.BinOp) and w.last_unseen > earlier.site.time
        # Nobody computes a loss in a constructor: what is made there is an engine with a `backward` of its own.
        is_an_engine = loss.site.frame.function is not None and loss.site.frame.function.name == "__init__"
        if may_be_new or is_an_engine or loss.has_own_flag:
            continue
        if loss.node is not None and loss.node.site.time > earlier.site.time:
            continue
        if any(map(_is_unknown, upstream([edge]))) and w.m.assume(_SAVED_SOMETHING, backward.site.node):
            _fail(w, backward, FreedWalk(backward.site, backward, earlier, edge, walk.sure[edge.target][0]))
            return


def _bridge(walk: Walk, node: Node, earlier: Backward) -> tuple[Node | None, Edge]:
    """The first edge on the way to a node that leads to something made before an earlier backward."""
    steps = walk.route(node)
    old = (step for step in steps if isinstance(step[1].target, Node) and step[1].target.site.time < earlier.site.time)
    return next(old, steps[-1])


def _check(w: World, backward: Backward, node: Node, walk: Walk) -> None:
    if node.freed_by is not None and node.frees:
        user, bridge = _bridge(walk, node, node.freed_by)
        presumes = crossings.on_the_way_to(node, walk) + crossings.on_walking_again(node, walk, node.freed_by)
        _fail(w, backward, FreedWalk(backward.site, backward, node.freed_by, bridge, user, presumes=presumes))
        return
    for saved in node.saved:
        if len(saved.writes) != saved.version:
            fault = Overwritten(backward.site, backward, node, saved, saved.writes[saved.version])
            fault.presumes = crossings.on_the_way_to(node, walk)
            fault.presumes += crossings.on_needing(saved.tensor, node, walk, fault.write.step)
            if node.walked_by is not None:
                fault.user, fault.bridge = _bridge(walk, node, node.walked_by)
            _fail(w, backward, fault)
            return


def _check_staleness(w: World, backward: Backward, nodes: list[Node], walk: Walk) -> None:
    fresh_code = {node.site.node for node in nodes if node.walked_by is None}
    for node in nodes:
        earlier = node.walked_by
        if earlier is None or not earlier.accumulates or node.frees is not False:
            continue
        user, bridge = _bridge(walk, node, earlier)
        if bridge.tensor.base is not None and bridge.tensor.base.is_leaf:
            continue
        writes = (
            write for leaf in leaves_behind([bridge]) for write in leaf.writes if write.site.time > node.site.time
        )
        write = next(writes, None)
        grows = node.site.node in fresh_code and node.freed_by is not None and earlier.site.node is backward.site.node
        if write is not None or grows:
            w.trace.add(StaleWalk(backward.site, backward, earlier, bridge, user, write))
        return


def _constant_terms(backward: Backward) -> list[Cut]:
    pending = list(backward.edges)
    seen: set[Node] = set()
    terms: list[Cut] = []
    while pending:
        node = pending.pop().target
        if isinstance(node, Node) and node.linear and node not in seen:
            seen.add(node)
            terms += node.constant_terms
            pending += node.edges
    return terms


def _sought(w: World, tensor: Tensor, site: Site | None = None) -> Target:
    """Where the gradient of an input arrives. For a hollow view, that is a node to which nothing leads."""
    target = graph.edge_to(w, tensor, site).target
    return Node("view", tensor.site, []) if tensor.is_hollow else target


def _is_one_node(target: Target) -> bool:
    """`backward(inputs=...)` runs an input's own node too, but of an op that is several nodes, only the last."""
    if isinstance(target, Tensor):
        return False
    if target.on_backward is not None or (target.entry is not None and Trait.ONE_NODE in target.entry.traits):
        return True
    return bool(target.saved) and all(saved.is_result for saved in target.saved)


def run_backward(w: World, roots: Value, call: Call) -> None:
    """`call` holds the arguments that follow the tensors."""
    seed = call.get(0, "gradient", call.keywords.get("grad_tensors"))
    old_spelling = call.keywords.get("retain_variables")
    flags = call.get(1, "retain_graph", old_spelling), call.get(2, "create_graph", False)
    backward = _begin(w, call, shadows.tensors_in(w, roots), seed, flags, accumulates=True)
    wanted: set[Target] | None = None
    if (inputs := call.get(None, "inputs")) not in (None, MISSING):
        backward.inputs, extent = _listed(w, inputs, call)
        wanted = {_sought(w, tensor) for tensor in backward.inputs}
        for tensor in backward.inputs:
            if tensor.requires_grad is False:
                _fail(w, backward, Refused(backward.site, "retain-without-grad", tensor, backward))
            else:
                grads.keep(tensor, backward.site)
        if extent is Extent.OPEN or not all(tensor.traced for tensor in backward.inputs):
            for edge in backward.edges:
                edge.sure = False
            wanted = None
    checkpoints.recompute(w, backward)
    walk = walk_from(backward.edges, wanted)
    _run(w, backward, walk, {end for end in walk.ends(wanted) if not _is_one_node(end)})
    nonzero = flowing(backward.edges)
    for target in walk.possible:
        for tensor in target.retainers if isinstance(target, Node) else (target,):
            grads.accumulate(w, tensor, backward, target in walk.sure and not backward.failed, target in nonzero)
    if backward.open or backward.failed:
        grads.blur_reachable(w, backward)
    optimizers.presume_reached(w, backward, w.trace.of(Optimizer))
    w.last_backward = backward


def autograd_grad(w: World, call: Call) -> Value:
    roots = shadows.tensors_in(w, call.get(0, "outputs"))
    given = call.get(1, "inputs")
    is_one = isinstance(given, Tensor)
    inputs, extent = _listed(w, given, call)
    flags = call.get(3, "retain_graph"), call.get(4, "create_graph", False)
    seed = call.get(2, "grad_outputs")
    backward = _begin(w, call, roots, seed, flags, accumulates=False)
    backward.inputs = inputs
    lenient = (
        w.flag(call.get(6, "allow_unused")) is not False or w.flag(call.get(None, "materialize_grads")) is not False
    )
    targets = [_sought(w, tensor, backward.site) for tensor in inputs]
    checkpoints.recompute(w, backward)
    walk = walk_from(backward.edges, set(targets))
    for tensor in inputs:
        if tensor.requires_grad is False:
            _fail(w, backward, Refused(backward.site, "input-without-grad", tensor, backward))
    _run(w, backward, walk, walk.ends(set(targets)))
    for node in walk.possible:
        for retainer in node.retainers if isinstance(node, Node) else ():
            grads.accumulate(w, retainer, backward, sure=False, flowing=True)
    results: list[Value] = []
    for tensor, target in zip(inputs, targets, strict=True):
        tensor.ever_reached = True
        is_unused = _is_unused(w, backward, tensor, target, walk)
        if is_unused and not lenient:
            _fail(w, backward, Refused(backward.site, "unused-input", tensor, backward))
        is_vague = (lenient and target not in walk.sure) or (backward.failed and backward.create is not False)
        results.append(
            w.m.unknown(call.node, *roots) if is_vague else _gradient(w, backward, tensor, walk, target, seed)
        )
    if not is_one and (extent is Extent.OPEN or isinstance(given, Symbol)):
        return Seq("tuple", results, Extent.SAMPLED)
    return Seq("tuple", results, extent)


def _is_reached(backward: Backward, tensor: Tensor, target: Target, walk: Walk) -> bool:
    if target not in walk.possible or tensor.view_limit != "multiple" or backward.open:
        return target in walk.possible
    # The pieces of one split share a node.
    edges = (edge for node in walk.possible if isinstance(node, Node) for edge in node.edges)
    return any(edge.tensor is tensor for edge in (*backward.edges, *edges))


def _is_unused(w: World, backward: Backward, tensor: Tensor, target: Target, walk: Walk) -> bool:
    if tensor.is_hollow and (tensor.traced or tensor.view_limit == "no_grad"):
        return True
    if (
        _is_reached(backward, tensor, target, walk)
        or not tensor.requires_grad
        or not tensor.traced
        or tensor.stands_for is not None
    ):
        return False
    roots = backward.roots
    if w.trace.passed_over(tensor.site.time) or not roots or not all(root.traced for root in roots):
        return False
    # The weight of an unknown layer is there long before the run first meets it.
    is_newer = tensor.lost_at is not tensor.site and all(tensor.site.time > root.site.time for root in roots)
    return not backward.open or (is_newer and not any(root.writes for root in roots))


def _gradient(w: World, backward: Backward, tensor: Tensor, walk: Walk, target: Target, seed: Value) -> Tensor:
    result = graph.new_tensor("grad", backward.site).copy_layout(tensor)
    result.contiguous = None
    if backward.create is False:
        result.cut = graph.cut_behind(
            w, "grad", backward.site, backward.roots, "input" if tensor.has_own_flag and not tensor.is_parameter else ""
        )
        result.cut = graph.join(backward.site, [result.cut, shadows.cut_of(w, seed)])
        return result
    if seed is None and not backward.open and all(map(_is_linear, walk.possible.keys() - {target})):
        return result
    factors = walk.factors(target) if backward.create and not result.inference else []
    edges = [Edge(factor.target, factor.tensor, True) for factor in factors]
    edges += [Edge(edge.target, edge.tensor, False) for edge in backward.edges]
    edges += graph.edges_to(w, shadows.tensors_in(w, seed), sure=False)
    result.requires_grad = True if factors else None
    result.node = Node("grad", backward.site, edges, frees=True if factors else None)
    result.cut, result.computed = graph.join(backward.site, backward.cuts), True
    return result


def _is_linear(target: Target) -> bool:
    """Whether the gradient that it passes on is a constant."""
    if isinstance(target, Tensor):
        return True
    return (target.linear or target.frees is False) and not any(
        edge.tensor.hooked or edge.tensor.exposed_at for edge in target.edges
    )


def run_for_library(w: World, loss: Value, call: Call) -> None:
    """`engine.backward(loss, ...)`."""
    escape.wake(w.m)
    run_backward(w, loss, call.skip(1))
