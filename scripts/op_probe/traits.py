"""What the graph of a call looks like when all its operands require grad."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from leaflint.model.ops.optable import Trait
from scripts.op_probe.gradients import Trial, checked_versions
from scripts.op_probe.sample import Place, Run, attempt, copy, strided, tensors_in


@dataclass(frozen=True, slots=True)
class Graph:
    traits: frozenset[Trait]
    factors: dict[str, set[str]]
    """For each operand, those that the graph of its gradient leads to."""
    copied: dict[str, int]
    """The operands that are saved only while they are contiguous, with their ranks."""


def graph_of(function: Callable[..., Any], parameters: Sequence[str], plain: Run, tracked: set[str]) -> Graph | None:
    def again(layout: Callable[[Tensor], Tensor]) -> Run | None:
        def convert(place: Place, tensor: Tensor) -> Tensor:
            fresh = layout(copy(place, tensor))
            return fresh.requires_grad_().clone() if place[0] in tracked and fresh.is_floating_point() else fresh

        return attempt(function, parameters, plain.sample, convert)

    with _slots_tracked(plain, tracked):
        run, other = again(lambda tensor: tensor), again(strided)
        if run is None or not run.results[0].requires_grad:
            return None
        # Whether oneDNN takes over an op in bfloat16 depends on the processor.
        with torch.autocast("cpu"), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            lowered = again(lambda tensor: tensor)
        try:
            lost = _saved(run) - _saved(other) if other is not None else set()
            factors = _factors(run)
        except RuntimeError:
            return None
    found = {
        Trait.ADDS: _adds(plain),
        Trait.JOINS: _joins(plain),
        Trait.ONE_NODE: all(len(_inputs(node)) <= 1 and _is_start(node) for node in _inputs(run.results[0].grad_fn)),
        Trait.SCALES: type(run.results[0].grad_fn).__name__ in ("MulBackward0", "DivBackward0"),
        Trait.CASTS: lowered is not None and lowered.results[0].dtype == torch.bfloat16,
    }
    copied = {name: min(run.operands[place].ndim for place in lost if place[0] == name) for name, _ in lost}
    return Graph(frozenset(trait for trait, holds in found.items() if holds), factors, copied)


@contextmanager
def _slots_tracked(run: Run, tracked: set[str]) -> Iterator[None]:
    layer = run.sample.layer
    slots = [] if layer is None else [slot for name, slot in layer.named_parameters() if name in tracked]
    try:
        for slot in slots:
            slot.requires_grad_(True)
        yield
    finally:
        for slot in slots:
            slot.requires_grad_(False)


def _inputs(node: Any) -> list[Any]:
    return [] if node is None else [earlier for earlier, _ in node.next_functions if earlier is not None]


def _is_start(node: Any) -> bool:
    """A slot, or the clone that stands for an operand."""
    return hasattr(node, "variable") or (node.name() == "CloneBackward0" and hasattr(_inputs(node)[0], "variable"))


def _leaves(tensor: Tensor | None) -> list[Tensor]:
    nodes = [] if tensor is None or tensor.grad_fn is None else [tensor.grad_fn]
    for node in nodes:
        nodes += [earlier for earlier in dict.fromkeys(_inputs(node)) if earlier not in nodes]
    return [node.variable for node in nodes if hasattr(node, "variable")]


def _gradients(run: Run, sources: list[Tensor], create_graph: bool) -> Sequence[Tensor | None]:
    root = run.results[0].clone()
    seed = torch.ones_like(root)
    return torch.autograd.grad(root, sources, seed, retain_graph=True, create_graph=create_graph, allow_unused=True)


def _saved(run: Run) -> set[Place]:
    watched = {place: tensor for place, tensor in run.operands.items() if place[0] not in run.written}
    return checked_versions(watched, lambda: _gradients(run, _leaves(run.results[0]), create_graph=False))


def _factors(run: Run) -> dict[str, set[str]]:
    names: dict[Tensor, str] = {}
    # A written operand leads to all the others by now, so it comes last and keeps the leaf that is left.
    for (name, _), tensor in sorted(run.operands.items(), key=lambda entry: entry[0][0] in run.written):
        for leaf in _leaves(tensor) or ([tensor] if tensor.requires_grad else []):
            names.setdefault(leaf, name)
    factors: dict[str, set[str]] = {}
    for name, gradient in zip(names.values(), _gradients(run, list(names), create_graph=True), strict=True):
        reached = {names[leaf] for leaf in _leaves(gradient) if leaf in names}
        factors[name] = factors.get(name, reached) & reached
    return factors


def _adds(run: Run) -> bool:
    terms, total = run.sample.args[:2], run.results[0]
    if len(terms) < 2 or not all(isinstance(term, Tensor | int | float) for term in terms):
        return False
    try:
        return torch.equal(torch.add(*terms), total)
    except RuntimeError:
        return False


def _joins(run: Run) -> bool:
    parts, whole = tensors_in(run.sample.args[0]), run.results[0]
    is_list = isinstance(run.sample.args[0], list | tuple) and isinstance(run.returned, Tensor)
    return is_list and whole.numel() == sum(part.numel() for part in parts) and whole.ndim == parts[0].ndim


def _rearranges(run: Run) -> bool:
    parts = tensors_in(run.sample.args[0])
    if run.written or not parts or any(result.dtype != parts[0].dtype for result in run.results):
        return False
    values = torch.cat([part.flatten() for part in parts])
    return all(torch.isin(result, values).all() for result in run.results)


def common_traits(runs: Sequence[Run], graphs: Sequence[Graph], trials: Sequence[Trial]) -> frozenset[Trait]:
    """Joining and casting say what an op is for, so one sample shows them. The others must hold in all."""
    walks = [trial.backward for trial in trials if trial.backward is not None]
    is_linear = walks and all(walk.uniform and not walk.saved and not walk.zero for walk in walks)
    seen = [trait for graph in graphs for trait in graph.traits]
    found = {trait for trait in seen if trait in (Trait.JOINS, Trait.CASTS) or seen.count(trait) == len(graphs)}
    # One that picks by value, as `max` does, saves what it picked.
    if walks and not any(walk.frees or walk.zero for walk in walks) and all(map(_rearranges, runs)):
        found.add(Trait.REARRANGES)
    is_linear = is_linear and (Trait.SCALES in found or not any(walk.frees for walk in walks))
    return frozenset(found | {Trait.LINEAR} if is_linear else found)


def common_factors(graphs: Sequence[Graph], operand: str) -> tuple[str, ...]:
    """An optional operand counts only where it was passed."""
    seen = [graph.factors for graph in graphs if operand in graph.factors]
    found = {name for factors in seen for name in factors[operand]}
    return tuple(sorted(found - {name for factors in seen for name in factors.keys() - factors[operand]}))


def lowest_copying_ranks(graphs: Sequence[Graph]) -> dict[str, int]:
    return dict(sorted((entry for graph in graphs for entry in graph.copied.items()), reverse=True))
