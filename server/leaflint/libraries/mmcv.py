"""The building blocks of OpenMMLab's models, from mmcv and mmengine."""

from __future__ import annotations

import ast
from functools import partial
from typing import Final

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Instance, Library, Table, Value
from leaflint.libraries import ready_made
from leaflint.model.descriptions import Base, Description
from leaflint.model.world import World

_BLOCK: Final = "mmcv.cnn.ConvBlock"
"""Stands for `ConvModule` itself. A subclass may end in anything."""
_PACKAGES: Final = ("mmcv.runner", "mmcv.runner.base_module", "mmengine.model", "mmengine.model.base_module")
_MAY_WORK_IN_PLACE: Final = ("ReLU", "LeakyReLU", "ReLU6", "ELU", "SiLU")
_OTHER_ACTIVATIONS: Final = ("Sigmoid", "Tanh", "GELU")


def _container(name: str, w: World, call: Call) -> Value:
    keywords = {key: value for key, value in call.keywords.items() if key != "init_cfg"}
    plain = Call(call.node, call.arguments, keywords, call.more_arguments, call.more_keywords)
    return calls.invoke(w.m, Library(f"torch.nn.{name}"), plain)


def _conv_module(w: World, call: Call) -> Value:
    block = ready_made.build(w, _BLOCK, call.node)
    activation = _activation(w, call.get(10, "act_cfg", "ReLU"), call.get(11, "inplace", True), call.node)
    if call.get(14, "order") is None and activation is not MISSING:
        block.attributes["activate"] = activation
    return block


def _activation(w: World, config: Value, in_place: Value, node: ast.AST) -> Value:
    config = w.m.likely(config)
    settings = dict(config.entries.values()) if isinstance(config, Table) else {"type": config}
    kind, in_place = w.m.likely(settings.get("type")), settings.get("inplace", in_place)
    if not isinstance(kind, str) or kind not in (*_MAY_WORK_IN_PLACE, *_OTHER_ACTIVATIONS) or in_place is MISSING:
        return MISSING
    keywords: dict[str, Value] = {"inplace": in_place} if kind in _MAY_WORK_IN_PLACE else {}
    return calls.invoke(w.m, Library(f"torch.nn.{kind}"), Call(node, [], keywords))


def _conv_layer(w: World, call: Call) -> Value:
    is_plain = call.arguments and w.m.likely(call.arguments[0]) is None
    return calls.invoke(w.m, Library("torch.nn.Conv2d"), call.skip(1)) if is_plain else MISSING


def _forward(w: World, block: Instance, call: Call) -> Value:
    result = ready_made.forward_to_tensor(w, block, Call(call.node, [call.get(0, "x")]))
    activation = block.attributes.get("activate")
    if isinstance(activation, Instance) and w.flag(call.get(1, "activate", True)):
        return calls.invoke(w.m, activation, Call(call.node, [result]))
    return result


DESCRIPTION: Final = Description(
    {
        **{
            f"{package}.{name}": partial(_container, name)
            for package in _PACKAGES
            for name in ("ModuleList", "ModuleDict", "Sequential")
        },
        **dict.fromkeys(("mmcv.cnn.ConvModule", "mmcv.cnn.bricks.ConvModule"), _conv_module),
        "mmcv.cnn.*build_activation_layer": lambda w, call: _activation(w, call.get(0, "cfg"), False, call.node),
        "mmcv.cnn.*build_conv_layer": _conv_layer,
    },
    bases=(
        Base(" ".join(f"{package}.BaseModule" for package in _PACKAGES), is_module=True),
        Base(
            _BLOCK, is_module=True, methods=ready_made.METHODS | {"forward": _forward}, attribute=ready_made.attribute
        ),
    ),
)
