"""Models that a library builds. One leaf stands for their parameters, beside the layers that the program puts in."""

from __future__ import annotations

import ast
from collections.abc import Collection, Set
from typing import Final

from leaflint.index import syntax
from leaflint.interpreter.objects import attributes, classes
from leaflint.interpreter.state.frames import Call, Site
from leaflint.interpreter.state.values import MISSING, Asked, Instance, Library, Symbol, Value
from leaflint.libraries import driving
from leaflint.model.descriptions import Body, ByName, Inherited
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import Node, Tensor
from leaflint.model.nn import module_api, modules, training_modes
from leaflint.model.unknown import outputs, shadows, unknown_modules
from leaflint.model.unknown.notes import notes_of
from leaflint.model.world import World

_STEMS: Final = frozenset({"conv1", "conv_in"})
_HEADS: Final = frozenset({"fc", "classifier", "head", "heads", "lm_head", "score"})
"""The layers that programs replace, at either end of a model."""
_HEAD_BY_MAKER: Final[ByName[Set[str]]] = ByName(
    {
        **{f"torchvision.*.{name}*": {"fc"} for name in ("resne", "wide_resnet", "regnet", "shufflenet")},
        **{
            f"torchvision.*.{name}*": {"classifier"}
            for name in ("vgg", "alexnet", "densenet", "mobilenet", "efficientnet")
        },
        **{f"transformers.*{name}Model": _HEADS for name in ("Head", "Heads", "PreTrained")},
        "transformers.*Model": frozenset(),
    }
)
"""A forward pass never uses a layer that is put in under another name."""
_FEATURES: Final = ("hidden_states", "last_hidden_state", "pooler_output", "attentions", "past_key_values")
"""The outputs that come before the head."""
_SUBMODULES: Final = {
    *_STEMS,
    *_HEADS,
    *("features", "backbone", "blocks", "stem", "layer1", "layer2", "layer3", "layer4", "base_model", "model"),
    *("encoder", "decoder", "embeddings", "transformer", "bert", "roberta", "vision_model", "text_model"),
}
"""Wherever these libraries use one of these names, it is that of a module and not of a parameter."""
_SETTINGS: Final = frozenset(
    {"config", "generation_config", "peft_config", "device", "dtype", "name_or_path", "hf_device_map"}
    | {"num_features", "num_classes", "embed_dim", "default_cfg", "pretrained_cfg", "feature_info"}
)
_BEFORE_HEAD: Final = "before the head"
_LOADED_TRAINABLE: Final = "if the pretrained parameters require grad, as they do by default"
_PLAIN_INPUTS: Final = "unless the frozen model's input requires grad"


def build(w: World, name: str, node: ast.AST, maker: str = "") -> Instance:
    """`name` is that of its class. `maker` is the function that the program calls, if it calls no class."""
    model = Instance(classes.library_class(w.m, name), w.m.site(node), built=True)
    modules.create(w, model, "")
    new_body(w, model, maker or name, node).requires_grad = True
    return model


def new_body(w: World, model: Instance, maker: str, node: ast.AST) -> Tensor:
    """Gives the model a new stand-in."""
    state = modules.state_of(model)
    assert state is not None
    state.foreign_parts = Body("call", "", (Library(maker),), w.m.site(node))
    return weights_of(w, model)


def body_of(model: Instance) -> Symbol:
    state = modules.state_of(model)
    assert state is not None and state.foreign_parts is not None
    return state.foreign_parts


def weights_of(w: World, model: Instance) -> Tensor:
    return unknown_modules.weights_of(w, body_of(model))


def is_ready_made(value: Value) -> bool:
    state = modules.state_of(value)
    return isinstance(value, Instance) and value.cls.node is None and state is not None and not state.kind


def load(w: World, model: Instance, call: Call) -> Instance:
    """What Hugging Face's `from_pretrained` does to the model that it has built."""
    switch = training_modes.switch(w, model, False, call.node, implied=True)
    for _, part in modules.descendants(model):
        training_modes.adopt(part, switch)
    if (dtype := call.keywords.get("dtype", call.keywords.get("torch_dtype"))) is not None:
        module_api.cast(w, modules.parameters(w, model), "to", Call(call.node, [dtype]))
    if is_ready_made(model) and not w.m.assume(_LOADED_TRAINABLE, call.node):
        weights = weights_of(w, model)
        weights.requires_grad, weights.flagged_at = None, switch.site
    return model


def build_loaded(w: World, name: str, call: Call) -> Instance:
    return load(w, build(w, name, call.node), call)


def attribute(w: World, model: Instance, name: str, node: ast.AST) -> Value:
    state = modules.state_of(model)
    if name in _SETTINGS:
        return w.m.shared.setdefault((model, name), driving.bystander(w, node))
    if state is None or not is_ready_made(model) or name == "training" or name.startswith("_"):
        return MISSING
    return MISSING if module_api.has_method(state, name) else _part(w, model, name, node)


def _part(w: World, model: Instance, name: str, node: ast.AST) -> Value:
    part = model.attributes[name] = attributes.get(w.m, body_of(model), name, node)
    if isinstance(part, Symbol):
        part.holds = (weights_of(w, model),)
        notes_of(part).is_called |= name in _SUBMODULES
    return part


def gives_a_part(name: str) -> Inherited:
    return lambda w, model, call: _part(w, model, name, call.node) if is_ready_made(model) else MISSING


def features(w: World, model: Instance, call: Call, constants: Collection[str] = ()) -> Symbol:
    """All of a forward pass but a head that the program has put in. `constants` are never differentiated."""
    weights, body = weights_of(w, model), body_of(model)
    if weights.requires_grad is False and weights.flagged_at and not _covers_all(weights.flagged_at):
        weights.requires_grad = weights.flagged_at = None  # Whatever was picked out, the rest trains.
    given = {name: value for name, value in call.keywords.items() if name not in constants}
    result = unknown_modules.call(w, body, Call(call.node, call.arguments, given))
    assert isinstance(result, Symbol)
    tensor = shadows.known_tensor(result)
    if tensor is not None and tensor.node is not None:
        inner = {name: each for name, each in _own_parameters(w, model).items() if _layer(name) not in _HEADS}
        _add_own_layers(w, inner, _STEMS, tensor, tensor.node)
        if tensor.requires_grad is None and _records_nothing(w, model, tensor.node):
            tensor.requires_grad, tensor.node, tensor.traced = False, None, True
    training_modes.note_unknown_call(w, body, result.site, result)
    return result


def forward(w: World, model: Instance, call: Call, constants: Collection[str] = ()) -> Value:
    """Gives a record of outputs."""
    before = features(w, model, call, constants)
    names = _HEAD_BY_MAKER.get(driving.maker_of(body_of(model)))
    heads = {
        n: each for n, each in _own_parameters(w, model).items() if _layer(n) in (_HEADS if names is None else names)
    }
    source = shadows.known_tensor(before)
    if source is None or w.mode.enabled is False or all(each.requires_grad is False for each in heads.values()):
        return before
    result = w.m.derive("call", "", before.sources, call.node)
    tensor = result.meaning = graph.unknown_tensor("call", result.site)
    tensor.computed, tensor.cut = True, source.cut
    tensor.node = Node("call", result.site, graph.edges_to(w, [source]), callee=body_of(model))
    _add_own_layers(w, heads, _HEADS, tensor, tensor.node)
    result.memo().update({name: attributes.get(w.m, before, name, call.node) for name in _FEATURES})
    result.memo()[_BEFORE_HEAD] = before
    for passed in w.trace.of(training_modes.Forward)[-1:]:
        passed.result = result if passed.result is before else passed.result
    return result


def before_head(record: Symbol) -> Value:
    return record.memo().get(_BEFORE_HEAD, record)


def forward_to_record(w: World, model: Instance, call: Call, constants: Collection[str] = ()) -> Value:
    """Hugging Face's records are tuples too, whose first item is a tensor."""
    record = forward(w, model, call, constants)
    if isinstance(record, Symbol) and (first := outputs.tensor_in(w, record, "output")) is not None:
        record.memo()[Asked.ITEM, 0] = first
    return record


def forward_to_tensor(w: World, model: Instance, call: Call) -> Value:
    result = forward(w, model, call)
    return outputs.tensor_in(w, result, "output") or result


def _covers_all(flagged: Site) -> bool:
    """Whether a flag was set on a whole model, and not on parameters that a test or a slice picked out."""
    loop = None if flagged.iteration is None else flagged.iteration.loop.node
    if isinstance(loop, ast.ListComp | ast.GeneratorExp):
        return False
    if not isinstance(loop, ast.For) or not any(each is flagged.statement for each in syntax.statements_in(loop.body)):
        return True
    leaves_early = any(isinstance(each, ast.Continue | ast.Break) for each in syntax.statements_in(loop.body))
    is_whole = isinstance(loop.iter, ast.Call) and syntax.last_name(loop.iter) in ("parameters", "named_parameters")
    return is_whole and flagged.statement in loop.body and not leaves_early


def _own_parameters(w: World, model: Instance) -> dict[str, Tensor]:
    """Of the layers that the program has put in, and of the parts whose parameters it has asked for."""
    named = modules.named_tensors(w, model) if is_ready_made(model) else {}
    return {name: parameter for name, parameter in named.items() if parameter is not weights_of(w, model)}


def _layer(parameter: str) -> str:
    return parameter.partition(".")[0]


def _add_own_layers(w: World, own: dict[str, Tensor], used: Set[str], result: Tensor, node: Node) -> None:
    for name, parameter in own.items():
        node.edges += graph.edges_to(w, [parameter], sure=_layer(name) in used and parameter.stands_for is None)
    trainable = (edge.tensor for edge in node.edges if edge.tensor.requires_grad)
    if w.mode.enabled and result.requires_grad is None and any(trainable):
        unknown_modules.presume_ordinary(w, result, node, None)


def _records_nothing(w: World, model: Instance, node: Node) -> bool:
    """It is all frozen, the program has not reached into it, and it is given plain data."""
    if not is_ready_made(model) or weights_of(w, model).requires_grad is not False:
        return False
    if any(isinstance(part, Symbol) and not part.inert for part in model.attributes.values()):
        return False
    has_sources = any(leaf.requires_grad is not False for leaf in w.leaves) or not w.m.is_program
    if has_sources and any(edge.tensor.likely_has_graph or edge.tensor.is_parameter for edge in node.edges):
        return False
    return w.m.assume(_PLAIN_INPUTS, node.site.node)


METHODS: Final[dict[str, Inherited]] = {
    name: gives_a_part(f"{name}()") for name in ("children", "named_children", "modules", "named_modules")
}
