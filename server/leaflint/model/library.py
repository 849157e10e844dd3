"""Calls of library functions, by dotted name."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Final

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.objects import classes
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Class, Instance, Library, Seq, Symbol, Value, is_constant
from leaflint.interpreter.stdlib.wrappers import transparent
from leaflint.model.descriptions import Effect, Libraries
from leaflint.model.graph import backward, checkpoints, custom_functions, grads, graph, modes, transforms
from leaflint.model.graph.tensors import Tensor
from leaflint.model.nn import distributed, hooks, layers, modules, proxies, reparametrisations, training_modes
from leaflint.model.ops import arrays, copying, creation, datasets, distributions, ops, recurrent
from leaflint.model.ops.opdata import find_layer, find_op, optimizer_names
from leaflint.model.optim import optimizers, scalers, schedulers
from leaflint.model.unknown import shadows
from leaflint.model.world import Model, World

# The modules in which torch defines things, and the shorter names under which it exports them.
_ALIASES: Final = (
    (r"torch\.nn\.(?:modules\.(?:[a-z_]+\.)?|parameter\.)(?=[A-Z])", "torch.nn."),
    (r"torch\.nn\.parallel\.(?:data_parallel\.)?(?=DataParallel)", "torch.nn."),
    (r"torch\.nn\.parallel\.distributed\.", "torch.nn.parallel."),
    (r"torch\.nn\.utils\.clip_grad\.", "torch.nn.utils."),
    (r"torch\.optim\.(?!lr_scheduler|swa_utils)[a-z_]+\.(?=[A-Z])", "torch.optim."),
    (r"torch\.utils\.data\.(?:dataloader|dataset)\.", "torch.utils.data."),
    (r"torch\.autograd\.(?:function\.(?=Function$)|variable\.)", "torch.autograd."),
    (r"torch\.autograd\.(?:grad_mode\.)?(?=(?:no_grad|enable_grad|set_grad_enabled|inference_mode)$)", "torch."),
    (r"torch\.distributions\.[a-z_]+\.", "torch.distributions."),
    (r"torch\.(?:cuda\.)?amp\.(?:grad_scaler|autocast_mode)\.", "torch.amp."),
)
_COMPUTING: Final = ("torch", "torch.nn.functional", "torch.linalg", "torch.fft", "torch.special", "torch.nn.utils.rnn")
_TO_NUMBERS: Final = (
    "builtins.float", "builtins.int",
    *(f"math.{name}" for name in ("exp", "log", "log2", "log10", "log1p", "sqrt", "sin", "cos", "tan", "tanh", "pow")),
)  # fmt: skip
_ANSWERING: Final = ("torch.numel", "torch.equal", "torch.allclose", "torch.is_complex")
_PLOTTING: Final = "matplotlib.pyplot."


@cache
def canonical(name: str) -> str:
    for pattern, short in _ALIASES if name.startswith("torch.") else ():
        if found := re.match(pattern, name):
            return short + name[found.end() :]
    return name


def bases_of(cls: Class) -> tuple[str, ...]:
    """The library classes that a class derives from."""
    return _all_canonical(cls.foreign)


@cache
def _all_canonical(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(canonical, names))


def is_autograd_function(cls: Class) -> bool:
    return not custom_functions.BASES.isdisjoint(_all_canonical(cls.foreign))


def exports(name: str) -> bool:
    name = canonical(name)
    return name in _models() or _is_class(name) or find_op(name) is not None


def _is_class(name: str) -> bool:
    return name in modules.BASES or name in optimizer_names() or find_layer(name) is not None


def _device(w: World, call: Call) -> Value:
    named = call.get(0, "type")
    return named if isinstance(named, (str, Symbol)) else w.m.unknown(call.node, sort="text")


def _wrapped(w: World, call: Call) -> Value:
    first = call.get(0, "model")
    return first if isinstance(first, (Instance, Symbol, Class)) else transparent(w.m, call)


def _is_tensor(w: World, call: Call) -> Value:
    return classes.is_instance(w.m, call.get(0), Library("torch.Tensor"), call.node)


def _as_number(w: World, call: Call) -> Value:
    tensor = shadows.known_tensor(call.get(0))
    return MISSING if tensor is None else arrays.leave(w, tensor, call.node, "item", "number")


def _as_method(name: str, w: World, call: Call) -> Value:
    return calls.call_method(w.m, call.get(0, "input"), name, call.skip(1))


def _change_defaults(w: World, call: Call) -> None:
    w.has_usual_defaults = False


def _autograd_backward(w: World, call: Call) -> None:
    backward.run_backward(w, call.get(0, "tensors"), call.skip(1))


def _initialise(w: World, call: Call) -> Value:
    """`nn.init` writes under `no_grad`."""
    value = call.get(0, "tensor")
    with w.switched(replace(w.mode, enabled=False)):
        site = w.m.site(call.node)
        if isinstance(value, Tensor) and graph.may_write(w, value, site, False):
            graph.bump(value, site)
    return value


@cache
def _models() -> dict[str, Model]:
    parts = (
        checkpoints,
        creation,
        datasets,
        distributed,
        hooks,
        modes,
        optimizers,
        proxies,
        recurrent,
        reparametrisations,
        scalers,
        transforms,
    )
    return {name: model for part in parts for name, model in part.MODELS.items()} | {
        "copy.deepcopy": copying.deepcopy,
        **dict.fromkeys(_TO_NUMBERS, _as_number),
        "torch.autograd.grad": backward.autograd_grad,
        "torch.autograd.backward": _autograd_backward,
        "torch.cuda.is_available": lambda w, call: w.has_gpu(call.node),
        "torch.device": _device,
        "torch.is_tensor": _is_tensor,
        "torch.Size": lambda w, call: call.get(0),
        **{f"torch.{name}": partial(_as_method, name) for name in ("detach", "is_floating_point")},
        **{f"torch.set_default_{name}": _change_defaults for name in ("dtype", "device", "tensor_type")},
        "torch.get_default_dtype": lambda w, call: w.m.derive("attribute", "dtype", (), call.node),
        **dict.fromkeys(_ANSWERING, lambda w, call: w.m.unknown(call.node, sort="number")),
        "torch.jit.is_scripting": lambda w, call: False,
        "torch.jit.is_tracing": lambda w, call: False,
        "torch.nn.Embedding.from_pretrained": lambda w, call: layers.from_pretrained(
            w, call_library(w, "torch.nn.Embedding", replace(call, arguments=[], keywords={})), call
        ),
    }


_BY_EFFECT: Final[dict[Effect | None, Model]] = {Effect.WRAPS: _wrapped, Effect.SCHEDULER: schedulers.make}


def call_library(w: World, name: str, call: Call) -> Value:
    model = _model_of(w.libraries, name)
    return MISSING if model is None else model(w, call)


@lru_cache(maxsize=4096)
def _model_of(libraries: Libraries, spelling: str) -> Model | None:
    name = canonical(spelling)
    package, _, rest = name.partition(".")
    model = _models().get(name) or libraries.model_of(name) or _BY_EFFECT.get(libraries.effect_of(name))
    if model is not None:
        return partial(_or_unmeasured, model, name) if package == "torch" and rest else model
    if package == "numpy" or name.startswith(_PLOTTING):
        return lambda w, call: arrays.call_numpy(w, rest.removeprefix("pyplot."), call)
    return (lambda w, call: _call_torch(w, name, call)) if package == "torch" else None


def _or_unmeasured(model: Model, name: str, w: World, call: Call) -> Value:
    result = model(w, call)
    return ops.unmeasured(w, name, call) if result is MISSING else result


def _call_torch(w: World, name: str, call: Call) -> Value:
    if name in training_modes.DROPOUT_FUNCTIONS:
        training_modes.note_dropout(w, call)
    if (op := find_op(name)) is not None:
        return ops.call_op(w, op, call)
    if _is_class(name):
        return classes.instantiate(w.m, classes.library_class(w.m, name), call)
    owner, _, last = name.rpartition(".")
    if owner == "torch.nn.init":
        return _initialise(w, call) if "calculate" not in last else w.m.unknown(call.node, sort="number")
    if owner == "torch.distributions":
        return distributions.build(w, last, call)
    if _is_unbound_method(owner, call):
        return calls.call_modelled(w.m, call.arguments[0], last, call.skip(1))
    if last.startswith("_foreach_") and last.endswith("_"):
        _write_each(w, call)
    is_data = all(is_constant(value) or isinstance(value, (Tensor, Symbol, Seq, Library)) for value in call.values())
    is_computation = owner in _COMPUTING and last != "load" and w.libraries.effect_of(name) is not Effect.READS
    return ops.unmeasured(w, name, call) if is_data and is_computation else MISSING


def _write_each(w: World, call: Call) -> None:
    site = w.m.site(call.node)
    for written in shadows.tensors_in(w, call.get(0)):
        grads.note_overwritten(w, written, site, erased=False)
        if graph.may_write(w, written, site, None):
            graph.bump(written, site)


def _is_unbound_method(owner: str, call: Call) -> bool:
    """As in `Tensor.add(x, y)` or `nn.Module.__init__(self)`."""
    if not call.arguments:
        return False
    return owner == "torch.Tensor" or (_is_class(canonical(owner)) and isinstance(call.arguments[0], Instance))
