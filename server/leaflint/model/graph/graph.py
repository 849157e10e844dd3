"""Builds the graph: results, views, cuts and in-place writes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Final, Literal

from leaflint.interpreter.state.frames import Site
from leaflint.model.events import AbsentGradUsed, BufferTracked, FlagSet, Refused, Step
from leaflint.model.graph.tensors import Cut, CutKind, Edge, Maybe, Node, Saved, Tensor, Write, either, mode_at
from leaflint.model.world import World

_NO_COPY: Final = "if reshaping it makes no copy, which can depend on the size of the batch"


def refuse(w: World, fault: Refused) -> None:
    """Records a fault, unless its statement has already stumbled over a `.grad` that is None."""
    site, last = fault.site, next((use.site for use in reversed(w.trace.of(AbsentGradUsed))), None)
    if last is None or (last.statement, last.frame, last.iteration) != (site.statement, site.frame, site.iteration):
        w.trace.add(fault)


def new_tensor(op: str, site: Site, requires_grad: Maybe = False) -> Tensor:
    tensor = Tensor(op, site, requires_grad)
    if mode_at(site).inference:
        tensor.inference = tensor.versionless = True
    return tensor


def unknown_tensor(op: str, site: Site) -> Tensor:
    tensor = Tensor(op, site, None)
    tensor.traced = tensor.grad_known = False
    tensor.retains = None
    return tensor


def refresh(w: World, view: Tensor, site: Site | None = None) -> None:
    """After its base is written, a view takes its history from the base again. `site` is an op that uses it."""
    base = view.base
    if base is None:
        if view.possible_base is not None and view.version_seen != len(view.possible_base.writes):
            _lose_track(view, view.possible_base)
        return
    if view.node is None and not view.has_own_flag and view.traced:
        view.requires_grad = base.requires_grad
    elif view.requires_grad is False and base.requires_grad is not False:
        view.requires_grad = None
    is_used = site is not None and mode_at(site).enabled is True
    if is_used:
        view.history_is_latent = False
    if view.version_seen == len(view.writes) or (view.node is None and base.requires_grad is False):
        return
    if view.view_limit:
        if site is None or mode_at(site).enabled is False:
            return
        if (base.requires_grad or view.requires_grad) and mode_at(site).enabled:
            refuse(w, Refused(site, "stale-view", view))
        view.view_limit, view.traced = "", False
    if view.node is None and not is_used:
        view.history_is_latent = True
    view.version_seen = len(view.writes)
    view.requires_grad = either((base.requires_grad, view.node is not None and view.requires_grad))
    view.node = Node("view", view.site, edges_to(w, [base]), frees=False, linear=True)
    _move_retainer(view)
    view.cut = join(view.site, [view.cut, base.cut])


def _lose_track(tensor: Tensor, written: Tensor) -> None:
    tensor.version_seen = len(written.writes)
    if written.requires_grad is not False:
        old = [] if tensor.node is None else [Edge(tensor.node, tensor, False)]
        tensor.node = Node("view", tensor.site, [*old, Edge(written.node or written, written, False)])
        tensor.requires_grad, tensor.traced = tensor.requires_grad or None, False


def _move_retainer(tensor: Tensor) -> None:
    if tensor.retains and tensor.node is not None:
        tensor.node.retainers += (tensor,)


def edge_to(w: World, tensor: Tensor, site: Site | None = None, sure: bool = True) -> Edge:
    if tensor.base is not None or tensor.possible_base is not None:
        refresh(w, tensor, site)
    # Whether an op tracks an inference tensor that requires grad depends on its other operands.
    return Edge(tensor.node or tensor, tensor, sure and tensor.requires_grad is True and not tensor.inference)


def edges_to(w: World, tensors: Iterable[Tensor], site: Site | None = None, sure: bool = True) -> list[Edge]:
    edges = []
    for tensor in tensors:
        if tensor.requires_grad is not False or tensor.base is not None or tensor.possible_base is not None:
            edge = edge_to(w, tensor, site, sure)
            if tensor.requires_grad is not False:
                edges.append(edge)
    return edges


def join(site: Site, cuts: Sequence[Cut | None]) -> Cut | None:
    only = None
    for cut in cuts:
        if only is None:
            only = cut
        elif cut is not None and cut is not only:
            return Cut("", site, (), tuple(dict.fromkeys(filter(None, cuts))))
    return only


def cut_behind(w: World, kind: CutKind, site: Site, sources: list[Tensor], op: str = "") -> Cut | None:
    """The history of a value that is computed from these tensors without a graph."""
    earlier = join(site, [source.cut for source in sources])
    edges = tuple(edges_to(w, sources))
    # Who detaches a derivative means it to have no graph, although it had none anyway.
    nearest = earlier.history(past_cuts=False) if kind == "detach" and earlier is not None else ()
    if not edges and not any(cut.kind == "grad" for cut in nearest):
        return earlier
    w.has_cuts = True
    if kind == "no_grad" and (mode := mode_at(site)).checkpoint is not None and mode.checkpoint is mode.site:
        kind, site = "checkpoint", mode.checkpoint
    return Cut(kind, site, edges, () if earlier is None else (earlier,), op)


def tracked(site: Site, edges: list[Edge]) -> Maybe:
    """Whether the result of an op on these operands requires grad."""
    enabled = mode_at(site).enabled
    for edge in edges:
        if edge.sure:
            return enabled
    return None if edges and enabled is not False else False


def result_of(w: World, op: str, site: Site, sources: list[Tensor], frees: Maybe, sure: bool = True) -> Tensor:
    """The result of an op that is differentiable in all its operands, and whose saved tensors are not tracked."""
    edges = edges_to(w, sources, site, sure)
    result = new_tensor(op, site, tracked(site, edges))
    if result.requires_grad is False:
        result.cut = cut_behind(w, "no_grad", site, sources)
    else:
        result.node = Node(op, site, edges, frees)
        result.cut = join(site, [source.cut for source in sources])
        result.computed = any(source.likely_has_graph for source in sources)
    if sources:
        result.device = sources[0].device
    return result


def save(w: World, node: Node, tensor: Tensor, is_result: bool = False) -> None:
    mode = mode_at(node.site)
    if tensor.inference and mode.enabled:
        w.trace.add(Refused(node.site, "inference-saved", tensor))
    elif not mode.packs_saves and (is_result or not mode.hides_saves):
        node.saved.append(Saved(tensor, tensor.writes, len(tensor.writes), is_result))


def make_view(view: Tensor, source: Tensor, multiple: bool = False) -> Tensor:
    mode = mode_at(view.site)
    view.writes, view.version_seen = source.writes, len(source.writes)
    view.inference = view.versionless = source.inference
    view.view_site = view.site
    if source.inference:
        # It shares the memory, but autograd does not know it as a view.
        view.detached_from, view.node, view.requires_grad = source, None, False
        return view
    view.base, view.possible_base, view.traced = source.base or source, None, source.traced
    if mode.enabled is False:
        view.view_limit = "inference" if mode.inference else "no_grad"
        view.requires_grad = view.base.requires_grad
        if view.cut is not None and view.cut.site is view.site:
            view.cut.kind = "no_grad_view"
    elif source.view_limit:
        view.view_limit, view.view_site = source.view_limit, source.view_site
    elif multiple and mode.enabled:
        view.view_limit = "multiple"
    if mode.enabled is None or (source.base is None and source.possible_base is not None):
        view.traced = False
    return view


def may_alias(tensor: Tensor, source: Tensor) -> None:
    tensor.possible_base, tensor.possible_self = source.base or source, source
    tensor.version_seen = len(source.writes)
    if source.inference != tensor.inference:
        tensor.inference = False
    tensor.versionless = tensor.versionless and source.versionless


def may_view(tensor: Tensor, source: Tensor) -> None:
    """For a reshape, which copies only if the layout forces it to."""
    may_alias(tensor, source)
    tensor.limited_source = source if source.view_limit else (source.base or source).limited_source


def detach(w: World, tensor: Tensor, site: Site, kind: Literal["detach", "data"] = "detach") -> Tensor:
    result = Tensor(kind, site).copy_layout(tensor)
    result.inference, result.detached_from = tensor.inference, tensor
    result.versionless = tensor.versionless and mode_at(site).inference and kind == "detach"
    result.cut = cut_behind(w, kind, site, [tensor])
    if kind == "detach":
        result.writes = tensor.writes
    return result


def may_write(w: World, target: Tensor, site: Site, brings_grad: Maybe) -> bool:
    """Whether PyTorch allows an in-place write. If it surely does not, the refusal is recorded."""
    mode = mode_at(site)
    fault = None
    if (target.base or target.detached_from or target).op in ("to", "cuda", "cpu"):
        w.try_without_gpu()
    if target.requires_grad is None and target.computed and mode.enabled is not False:
        w.hindsight.wrote_to_unknown = True
    if target.versionless and not mode.inference and mode.enabled is not None:
        fault = Refused(site, "inference-write", target)
    elif mode.enabled:
        fault = _autograd_objection(w, target, site, brings_grad)
    if fault is not None:
        refuse(w, fault)
    return fault is None


def _autograd_objection(w: World, target: Tensor, site: Site, brings_grad: Maybe) -> Refused | None:
    refresh(w, target)
    limited = (target.base or target).limited_source
    if limited is not None and limited.requires_grad and target.requires_grad and w.m.assume(_NO_COPY, site.node):
        return Refused(site, "view-write", limited)
    if target.base is not None:
        if target.view_limit and (target.requires_grad or target.base.requires_grad or brings_grad):
            return Refused(site, "view-write", target)
        if target.requires_grad and target.base.is_leaf and (target.base.requires_grad or target.node is not None):
            return Refused(site, "leaf-view-write", target)
    return Refused(site, "leaf-write", target) if target.requires_grad and target.is_leaf else None


def bump(target: Tensor, site: Site, step: Step | None = None) -> None:
    target.writes.append(Write(site, target, step))
    if target.op == "data" and target.detached_from is not None:
        target.detached_from.data_writes += (site,)
    if target.possible_base is not None:
        target.version_seen = len(target.possible_base.writes)


def rewrite_history(w: World, target: Tensor, node: Node, requires_grad: Maybe) -> None:
    """An in-place op becomes the last step in the history of its target, and of the target's base."""
    base = target.base
    owner = base or target
    if base is not None:
        node.edges = [edge for edge in node.edges if edge.tensor is not target] + edges_to(w, [base])
        node.frees, node.linear = (True if requires_grad else None), False
        base.cut = join(node.site, [base.cut, target.cut])
    if owner.is_integral:
        return
    if requires_grad is None and owner.is_leaf:
        owner.traced = False
    if owner.node is not None:
        owner.node.retainers = tuple(tensor for tensor in owner.node.retainers if tensor is not owner)
    owner.node, owner.requires_grad = node, either((requires_grad, owner.requires_grad))
    owner.computed = owner.computed or not all(edge.tensor.inference for edge in node.edges)
    _move_retainer(owner)
    if w.presumes_graphs:
        w.rewritten.append(owner)
    if owner.buffer_of is not None and owner.requires_grad:
        w.trace.add(BufferTracked(node.site, *owner.buffer_of, owner, node))
    other = owner.possible_base
    if other is not None and other.requires_grad and other.is_leaf and requires_grad:
        owner.possible_base = None  # The write would raise if they shared memory.
    elif other is not None:
        _lose_track(other, owner)
    if base is not None:
        refresh(w, target, node.site)


def detach_in_place(w: World, tensor: Tensor, site: Site) -> None:
    if mode_at(site).inference:
        return  # Autograd's own kernel does the work, and inference mode skips it.
    if tensor.base is not None and tensor.base.possible_base is None:
        w.trace.add(Refused(site, "view-detach", tensor))
    tensor.base = None
    tensor.cut = cut_behind(w, "detach", site, [tensor])
    tensor.requires_grad = None if tensor.inference and tensor.requires_grad is not False else False
    tensor.node, tensor.traced, tensor.retains, tensor.has_own_flag = None, True, False, False
    tensor.flagged_at = site


def set_requires_grad(w: World, tensor: Tensor, wanted: Maybe, site: Site, by_attribute: bool = False) -> None:
    refresh(w, tensor)
    if tensor.is_leaf is False:
        if (by_attribute or wanted is False) and not tensor.history_is_latent:
            w.trace.add(Refused(site, "non-leaf-flag", tensor))
        return
    if wanted and tensor.is_integral:
        w.trace.add(Refused(site, "integer-flag", tensor))
        return
    if wanted and tensor.inference and not mode_at(site).inference:
        w.trace.add(Refused(site, "inference-flag", tensor))
        return
    if wanted is None and tensor.is_integral:
        return
    if by_attribute and wanted is not None and tensor.is_leaf is None:
        tensor.node, tensor.traced = None, True  # The assignment would raise on anything but a leaf.
    was_on = tensor.requires_grad and not tensor.is_hollow
    if tensor.requires_grad is not wanted or tensor.is_hollow or (wanted and tensor.stands_for is not None):
        tensor.flagged_at = site
    if wanted and not was_on:
        w.trace.add(FlagSet(site, tensor, tensor.detached_from))
        w.leaves.append(tensor)
    if wanted is False:
        tensor.node = None
    elif tensor.requires_grad is None and tensor.node is not None:
        tensor.traced = False  # If its operands needed no gradient, it becomes a leaf here.
        if wanted and not tensor.computed:
            tensor.node = None  # They are plain data, then: the flag would be idle otherwise.
    tensor.requires_grad, tensor.has_own_flag = wanted, wanted is not False
    refresh(w, tensor)
