"""Reads the op table that `scripts/measure_ops.py` writes. An entry is decoded when it is first asked for."""

from __future__ import annotations

import json
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from leaflint.model.ops.optable import Case, Gradient, Layer, Op, Output, Slot, Trait, Variant

TABLE = Path(__file__).with_name("ops.json")


@lru_cache(maxsize=4096)
def find_op(name: str) -> Op | None:
    """By a name such as `torch.sigmoid`, `Tensor.add_`, `Tensor.__add__` or `torch.nn.functional.relu`."""
    return _stored_op(name) if f"op {name}" in _lines() else None


@lru_cache(maxsize=4096)
def find_layer(name: str) -> Layer | None:
    """By a name such as `torch.nn.Linear`."""
    return _stored_layer(name) if f"layer {name}" in _lines() else None


@cache
def tensor_attributes() -> frozenset[str]:
    return frozenset(_entry("tensor attributes"))


@cache
def optimizer_names() -> frozenset[str]:
    return frozenset(_entry("optimizers"))


@cache
def _lines() -> dict[str, str]:
    """Each entry's undecoded text. The file has one `"key": value,` on a line, between its braces."""
    entries = (line.partition('": ') for line in TABLE.read_text(encoding="utf-8").split("\n"))
    return {key[1:]: value for key, _, value in entries if value}


def _entry(key: str) -> Any:
    return json.loads(_lines()[key].removesuffix(","))


@cache
def _stored_op(name: str) -> Op:
    return _op(name, _entry(f"op {name}"))


@cache
def _stored_layer(name: str) -> Layer:
    data = _entry(f"layer {name}")
    return Layer(
        name,
        arguments=tuple(data["arguments"]),
        defaults=data.get("defaults", {}),
        parameters=tuple(map(_slot, data["parameters"])),
        buffers=tuple(map(_slot, data["buffers"])),
        forward=_op(name, data["forward"]),
    )


def _op(name: str, data: dict[str, Any]) -> Op:
    return Op(
        name,
        parameters=tuple(data["parameters"]),
        gradients={operand: _gradient(found) for operand, found in data.get("gradients", {}).items()},
        constants=tuple(data["constants"]),
        outputs=tuple(Output(**output) for output in data["outputs"]),
        returns=data.get("returns", "tensor"),
        fields=tuple(data.get("fields", ())),
        writes=tuple(data.get("writes", ())),
        keyword_only=data.get("keyword_only", 0),
        unmeasured=tuple(data.get("unmeasured", ())),
        copies=data.get("copies", {}),
        traits=frozenset(map(Trait, data.get("traits", ()))),
        usual={argument: tuple(values) for argument, values in data.get("usual", {}).items()},
        options=data.get("options", {}),
        cases=tuple(map(_case, data.get("cases", ()))),
        variants={Variant(variant): _op(name, found) for variant, found in data.get("variants", {}).items()},
    )


def _gradient(data: dict[str, Any]) -> Gradient:
    return Gradient(tuple(data["saves"]), data["frees"], data.get("zero", False), tuple(data.get("factors", ())))


def _case(data: dict[str, Any]) -> Case:
    return Case(tuple(data["setting"]), {operand: tuple(saved) for operand, saved in data["saves"].items()})


def _slot(data: dict[str, Any]) -> Slot:
    return Slot(data["name"], tuple(data["needs"]), tuple(data["shape"]) if "shape" in data else None)
