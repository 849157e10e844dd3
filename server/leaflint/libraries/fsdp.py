"""FSDP and FSDP2, which put shards in place of a model's parameters."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Builtin, Instance, Library, Value
from leaflint.libraries import driving
from leaflint.model.descriptions import Base, Description
from leaflint.model.nn import modules, proxies, renewals
from leaflint.model.world import World

_PACKAGES: Final = ("torch.distributed.fsdp", "torch.distributed._composable.fsdp")
_WRAPPER: Final = "torch.distributed.fsdp.FullyShardedDataParallel"
_WRAPPERS: Final = (_WRAPPER, "torch.distributed.fsdp.fully_sharded_data_parallel.FullyShardedDataParallel")
_ON_THE_WRAPPER: Final = ("state_dict_type", "set_state_dict_type", "summon_full_params", "optim_state_dict")
_SWITCHES: Final = (
    *("set_requires_gradient_sync", "set_requires_all_reduce", "set_reshard_after_backward", "set_is_last_backward"),
    *("set_reshard_after_forward", "set_modules_to_forward_prefetch", "set_modules_to_backward_prefetch"),
    *("set_gradient_divide_factor", "reshard", "unshard"),
)
"""The methods that `fully_shard` adds to a module."""


def _wrap(w: World, call: Call) -> Value:
    inner = call.get(0, "module")
    wrapper = proxies.wrap(w, _WRAPPER, inner, call.node)
    if wrapper is None:
        return MISSING
    keeps_them = w.flag(call.get(None, "use_orig_params", False)) is not False
    renewals.renew(w, wrapper, call.node, renewals.is_on_meta if keeps_them else lambda _: True)
    _note_precision(w, wrapper, call.get(None, "mixed_precision"))
    return wrapper


def _fully_shard(w: World, call: Call) -> Value:
    """It changes the module in place."""
    given = call.get(0, "module")
    for module in driving.members(w, given, call.node):
        if isinstance(module, Instance) and modules.state_of(module) is not None:
            renewals.renew(w, module, call.node)
            _note_precision(w, module, call.get(None, "mp_policy"))
            module.attributes |= dict.fromkeys(_SWITCHES, Builtin(lambda _: None))
    return given


def _note_precision(w: World, module: Instance, policy: Value) -> None:
    if w.m.likely(policy) is not None:
        driving.lower_precision(module)


def _clip(w: World, wrapper: Instance, call: Call) -> Value:
    parameters = calls.call_method(w.m, wrapper, "parameters", Call(call.node))
    return calls.invoke(w.m, Library("torch.nn.utils.clip_grad_norm_"), call.prepend(parameters))


def _attribute(w: World, wrapper: Instance, name: str, node: ast.AST) -> Value:
    return modules.proxied(wrapper) if name == "_fsdp_wrapped_module" else MISSING


def _looks_on(w: World, call: Call) -> Value:
    return driving.bystander(w, call.node)


DESCRIPTION: Final = Description(
    {
        **dict.fromkeys(_WRAPPERS, _wrap),
        **{f"{wrapper}.{name}": _looks_on for wrapper in _WRAPPERS for name in _ON_THE_WRAPPER},
        **{f"{package}.fully_shard": _fully_shard for package in _PACKAGES},
        **{f"{package}.*{end}": _looks_on for package in _PACKAGES for end in ("Policy", "Precision", "Config")},
        "torch.distributed.*init_device_mesh": _looks_on,
        "torch.distributed.checkpoint.state_dict.get_*": _looks_on,
        # They wrap layers in checkpoints that are not reentrant, which keep the graph.
        "torch.distributed.algorithms.*.apply_activation_checkpointing": _looks_on,
        "torch.distributed.algorithms.*.checkpoint_wrapper": lambda w, call: call.get(0, "module"),
    },
    bases=(
        Base(
            _WRAPPER,
            methods={"clip_grad_norm_": _clip, **dict.fromkeys(_ON_THE_WRAPPER, driving.inert)},
            attribute=_attribute,
        ),
    ),
)
