"""How many of its models' parameters a backward reaches."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from leaflint.explore.sites import Reach
from leaflint.interpreter.state.values import Extent
from leaflint.model.events import Backward
from leaflint.model.graph.tensors import Tensor
from leaflint.model.nn import modules
from leaflint.model.world import World
from leaflint.source.span import Label


def widened(reach: Reach, w: World, backwards: Iterable[Backward]) -> Reach:
    """What one path or turn leaves out, as by the flip of a coin, is not missed if another reaches it."""
    reached = {added.leaf for backward in backwards for added in backward.contributions}
    models = dict.fromkeys(module for module, listed in w.listed if not reached.isdisjoint(listed))
    named = ((name, tensor) for model in models for name, tensor in modules.named_tensors(w, model).items())
    labels = {_label(name, tensor) for name, tensor in named if tensor in reached}
    return replace(reach, missed=tuple(label for label in reach.missed if label not in labels))


def _label(name: str, tensor: Tensor) -> Label:
    return Label(tensor.site.span, f"`{name.replace('?', '*')}`")


def reach_of(w: World, backward: Backward) -> Reach | None:
    """Its models are those whose `parameters()` the program asks for, and of which it reaches any."""
    reached = {added.leaf for added in backward.contributions}
    if not reached or backward.failed or backward.inputs is not None:
        return None
    models = dict.fromkeys(module for module, listed in w.listed if not reached.isdisjoint(listed))
    missed = {
        tensor: _label(name, tensor)
        for model in models
        for name, tensor in modules.named_tensors(w, model).items()
        if tensor.requires_grad and tensor not in reached and tensor not in backward.possible
    }
    # Any other leaf is an input that requires grad, unless there is nothing else.
    counted = {leaf for leaf in reached if leaf.is_parameter} or reached
    owners = {leaf.owner for leaf in counted if leaf.owner is not None}
    is_exact = (
        not any(leaf.is_parameter or leaf.stands_for for leaf in backward.possible - reached)
        and all(modules.extent_of(model) is Extent.EXACT for model in (*models, *owners))
        and all(leaf.stands_for is None for leaf in counted)
    )
    return Reach(len(counted) + len(missed) if is_exact else None, tuple(missed.values()))
