"""How adapters are put into a model."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial
from typing import Final

from leaflint.interpreter.objects import escape
from leaflint.interpreter.state.frames import Call, Site
from leaflint.interpreter.state.values import MISSING, Builtin, Extent, Instance, Seq, Symbol, Value
from leaflint.libraries import driving, ready_made
from leaflint.libraries.settings import Settings, setting
from leaflint.model.descriptions import Body, is_described
from leaflint.model.events import Backward, FlagSet
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import Maybe, Tensor
from leaflint.model.nn import modules, proxies, training_modes
from leaflint.model.nn.freezing import Refrozen
from leaflint.model.nn.renewals import Renewed
from leaflint.model.ops import creation
from leaflint.model.unknown.notes import notes_of
from leaflint.model.world import World

WRAPPER: Final = "peft.AdaptedModule"
"""Stands for a `PeftModel` around one of the program's own modules."""
_MAKER: Final = "peft"
_SLOT: Final = "adapter.weight"
_ADAPTABLE: Final = ("Linear", "Embedding", "Conv1d", "Conv2d", "Conv3d", "MultiheadAttention")


def adapt(w: World, base: Value, config: Value, trainable: Maybe, node: ast.AST) -> Value:
    """Gives what `get_peft_model` does. That is taken for the model itself, if a library has built it."""
    if isinstance(base, Symbol):
        escape.escape(w.m, base)
        base = ready_made.build(w, "peft.PeftModel", node)
    if not isinstance(base, Instance) or modules.state_of(base) is None:
        return MISSING
    add_to(w, base, config, trainable, node)
    if ready_made.is_ready_made(base):
        training_modes.switch(w, base, None, node, implied=True)
    model = base if ready_made.is_ready_made(base) else proxies.wrap(w, WRAPPER, base, node, "model")
    if model is not None and (state := modules.state_of(model)) is not None:
        state.wrapped_as, model.attributes["peft_config"] = "PeftModel", driving.bystander(w, node)
    return model


def add_to(w: World, model: Instance, config: Value, trainable: Maybe, node: ast.AST) -> None:
    """Freezes the model, and gives it adapters. Those of a library's model become its stand-in."""
    site, old = w.m.site(node), modules.parameters(w, model)
    parts = (part for each in old if each.stands_for is not None for part in notes_of(each.stands_for).parts)
    old = list(dict.fromkeys([*old, *filter(None, (notes_of(part).weights for part in parts))]))
    keeps_heads = setting(w, config, "modules_to_save") is not None or "CLS" in str(setting(w, config, "task_type"))
    unfrozen = [] if keeps_heads and isinstance(config, Settings) else _unfrozen(w, old)
    for parameter in old:
        # A head may be among the `modules_to_save`.
        graph.set_requires_grad(w, parameter, None if keeps_heads and parameter.stands_for is None else False, site)
    new = [
        adapter
        for path, part in list(modules.descendants(model))
        for adapter in _put_into(w, part, _is_target(w, config, path), node)
    ]
    for adapter in new:
        adapter.requires_grad, adapter.flagged_at = trainable, None if trainable else site
    model.attributes["peft_config"] = driving.bystander(w, node)
    if not new:
        escape.escape(w.m, model)  # The layers that it aims at are out of sight.
    for flagged in unfrozen[:1]:
        w.trace.add(Refrozen(w.m.site(node), flagged, "model", w.leaves))
    w.trace.add(Renewed(site, old, new))


def _unfrozen(w: World, parameters: list[Tensor]) -> list[Site]:
    """Where the program has asked for some of a library's model to train, with no training since."""
    is_whole_thawed = any(flag.tensor in parameters for flag in w.trace.of(FlagSet))
    asked = (each for each in parameters if each.stands_for is not None and each.requires_grad)
    sites = (each.flagged_at for each in asked if is_whole_thawed or not isinstance(each.stands_for, Body))
    return [site for site in sites if site is not None and not w.trace.between(Backward, site.time, w.m.clock)]


def _is_target(w: World, config: Value, path: str) -> Maybe:
    targets = setting(w, config, "target_modules")
    if not isinstance(targets, Seq) or targets.extent is not Extent.EXACT or "#" in path or "?" in path:
        return None
    names = [name for name in targets.items if isinstance(name, str)]
    return any(f".{path}".endswith(f".{name}") for name in names) if len(names) == len(targets.items) else None


def _put_into(w: World, part: Value, is_target: Maybe, node: ast.AST) -> Iterator[Tensor]:
    state = modules.state_of(part)
    if isinstance(part, Symbol) and not is_described(part) and (weights := notes_of(part).weights) is not None:
        weights.requires_grad = None
    if not isinstance(part, Instance) or state is None:
        return
    if ready_made.is_ready_made(part) or (isinstance(state.foreign_parts, Body) and part.cls.node is not None):
        part.attributes = {name: held for name, held in part.attributes.items() if not _is_part(held)}
        yield ready_made.new_body(w, part, _MAKER, node)
    elif state.kind.endswith(_ADAPTABLE) and is_target is not False:
        adapter = state.hidden[_SLOT] = creation.make_parameter(w, Call(node), "adapter", None)
        adapter.owner = part
        state.hooks.append(Builtin(partial(_add_its_term, w, is_target is True)))
        yield adapter


def _is_part(value: Value) -> bool:
    return isinstance(value, Symbol) and value.how == "attribute"


def _add_its_term(w: World, is_sure: bool, call: Call) -> Value:
    state, output = modules.state_of(call.get(0)), call.get(2)
    if state is None or not isinstance(output, Tensor):
        return None
    site = w.m.site(call.node)
    term = graph.result_of(w, "adapter", site, [state.hidden[_SLOT]], frees=True, sure=is_sure)
    return graph.result_of(w, "adapter", site, [output, term], frees=False).copy_layout(output)


def adapters_of(w: World, model: Value) -> list[Tensor]:
    named = modules.named_tensors(w, model) if isinstance(model, Instance) else {}
    return [each for name, each in named.items() if name.endswith(_SLOT) or driving.maker_of(each.stands_for) == _MAKER]


def set_flags(w: World, parameters: list[Tensor], trainable: Maybe, node: ast.AST) -> None:
    site = w.m.site(node)
    for parameter in parameters:
        graph.set_requires_grad(w, parameter, trainable, site)
