"""Loss scaling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.state.frames import Call, Site
from leaflint.interpreter.state.values import MISSING, Foreign, Symbol, Value
from leaflint.model.events import Event
from leaflint.model.graph.tensors import Maybe, Tensor
from leaflint.model.ops import ops
from leaflint.model.ops.opdata import find_op
from leaflint.model.optim import optimizers
from leaflint.model.unknown import shadows
from leaflint.model.world import Model, World

_PROTOCOL: Final = frozenset({"scale", "unscale_", "step", "update"})
_IDLE: Final = frozenset({"state_dict", "load_state_dict", "is_enabled"})


@dataclass(eq=False, slots=True)
class Scaler(Foreign):
    """A `GradScaler`."""

    device: Value = "cuda"
    enabled: Value = MISSING
    """As its constructor was told. MISSING for an unknown object that is used as a scaler."""


@dataclass(eq=False, slots=True)
class ScalerCall(Event):
    scaler: Scaler
    method: str
    """Empty for whatever else may look at the scale or change the scaler's state."""
    enabled: Maybe = None
    """False if the program has turned it off, or has tested its flag and found it off."""
    argument: Value = None
    """The scaled loss, the optimizer, or a new scale."""
    half: Tensor | None = None
    """A parameter in float16 whose gradient it is to unscale."""


def call_method(w: World, scaler: Scaler, name: str, call: Call) -> Value:
    if name in _IDLE:
        return scaler.enabled if name == "is_enabled" and scaler.enabled is not MISSING else _number(w, call)
    event = w.trace.add(ScalerCall(w.m.site(call.node), scaler, name if name in _PROTOCOL else "", _is_on(scaler)))
    if name == "scale":
        event.argument = scaled(w, call.get(0, "outputs"), call)
        return event.argument
    event.argument = call.get(0, "new_scale" if name == "update" else "optimizer")
    if name not in ("step", "unscale_"):
        return _number(w, call)
    event.half = _half_parameter(w, scaler, event.argument)
    result = calls.call_method(w.m, event.argument, "step", call.skip(1)) if name == "step" else None
    if (optimizer := optimizers.optimizer_of(event.argument)) is not None:
        optimizer.proved = True
    return result


def expose(w: World, scaler: Scaler, site: Site) -> None:
    """Code that is not followed has it."""
    w.trace.add(ScalerCall(site, scaler, ""))


def _number(w: World, call: Call) -> Value:
    return w.m.unknown(call.node, sort="number")


def _is_on(scaler: Scaler) -> Maybe:
    """A flag that is off by default is there to be turned on, so its default does not count."""
    flag = scaler.enabled
    if isinstance(flag, Symbol):
        return flag.truth if flag.known is MISSING else bool(flag.known)
    return bool(flag) if isinstance(flag, int) else None


def _half_parameter(w: World, scaler: Scaler, stepping: Value) -> Tensor | None:
    optimizer = optimizers.optimizer_of(stepping)
    held = [] if optimizer is None else optimizers.held_by(optimizer)
    half = next((t for t in held if t.dtype == "float16" and t.grad is not None), None)
    return half if half is not None and w.flag(scaler.enabled) is not False else None


def scaled(w: World, loss: Value, call: Call) -> Value:
    """The loss times a constant. That may be the loss itself, so no fault is drawn from the product."""
    tensor, op = shadows.as_tensor(w, loss), find_op("Tensor.clone")
    if tensor is None or op is None:
        return loss
    result = ops.apply(w, op, {"self": tensor}, call.node)
    if isinstance(result, Tensor) and result.node is not None:
        result.node.linear = True
    return result


def _flag(w: World, call: Call) -> Value:
    flag = call.get(5, "enabled", True)
    return _number(w, call) if flag is MISSING else flag


def _create(w: World, call: Call) -> Scaler:
    return Scaler(call.get(0, "device", "cuda"), _flag(w, call))


MODELS: Final[dict[str, Model]] = {
    "torch.GradScaler": _create,
    "torch.amp.GradScaler": _create,
    "torch.cuda.amp.GradScaler": lambda w, call: _create(w, call.prepend("cuda")),
}
