"""Notes the wrappers that train a model in several processes, and how often this process has used them.

The counts go on while recording rests, since a job can hang at any step.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from sys import _getframe
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch._C import DisableTorchFunction

from ..guard import harmless
from ..imports import after_import
from ..sites import Site, capture
from .journal import Trace, journal
from .mode import is_compiling
from .recorder import first_sight
from .wrapping import Call, Note, watch


class WrapperNote:
    """A `DistributedDataParallel`, or the outermost module of FSDP2."""

    def __init__(self, wrapper: nn.Module, module: nn.Module, group: Any, site: Site) -> None:
        self.wrapper, self.module, self.site = weakref.ref(wrapper), weakref.ref(module), site
        self.is_sharded, self.serial = wrapper is module, journal.serial
        self.ranks: list[int] = dist.get_process_group_ranks(group)
        self.averaged: set[Trace] = set()
        """For DDP: the parameters whose gradients it exchanges."""
        self.ignored: set[Trace] = set()
        """Those that the program told it to leave alone."""
        self.called_at: Site = ()
        """Its last forward with grad on."""
        self.will_average = False
        """Whether that forward prepared an exchange which no backward has made yet."""
        self.was_paused = False
        """Whether that forward ran with the exchange turned off."""
        self.paused_at: Site = ()
        """Its last `no_sync()`."""


class Progress:
    """What all the ranks of a wrapper must do equally often."""

    def __init__(self) -> None:
        self.shares_data = False
        """Whether a `DistributedSampler` was made."""
        self.restart()

    def restart(self) -> None:
        self.forwards = self.backwards = 0
        """Those that are part of an exchange of gradients."""
        self.forward_at: Site = ()
        self.backward_at: Site = ()
        self.dropped = 0
        """How many forwards were followed by another, with no backward in between."""
        self.dropped_at: Site = ()
        self.evaluations = (-1, 0)
        """After how many backwards a forward with grad off last needed the other ranks, and how many did then."""
        self.evaluation_at: Site = ()
        self.is_exchanging = self.awaits_backward = False
        self.may_be_uneven = False
        """Whether `Join` stands in for a rank that has run out of data."""


wrappers: list[WrapperNote] = []
progress = Progress()
paused_shards: weakref.WeakKeyDictionary[nn.Module, Site] = weakref.WeakKeyDictionary()
"""The FSDP2 modules whose exchange is turned off, each with the call that did so."""
on_wrap: list[Callable[[WrapperNote], None]] = []
on_forward: list[Callable[[WrapperNote, list[Any]], None]] = []
"""Who wants to know of each forward with grad on, and of its arguments."""

_notes: weakref.WeakKeyDictionary[Any, WrapperNote] = weakref.WeakKeyDictionary()


def install() -> None:
    if dist.is_available():
        watch(nn.parallel.DistributedDataParallel, "__init__", after=_note_ddp)
        watch(nn.parallel.DistributedDataParallel, "no_sync", before=_note_no_sync)
        watch(torch.utils.data.DistributedSampler, "__init__", after=lambda _: setattr(progress, "shares_data", True))
        after_import("torch.distributed.fsdp._fully_shard", _watch_fsdp)


def first_wrapping() -> int:
    """As a serial of the journal. DDP gives every rank the same weights at that moment."""
    return wrappers[0].serial if wrappers else 0


def _watch_fsdp(package: Any) -> None:
    watch(package._fsdp_param.FSDPParam, "init_unsharded_param", after=_note_gathered)
    watch(package._fsdp_state.FSDPState, "_root_pre_forward", before=_note_fsdp_forward)
    for name in ("set_requires_gradient_sync", "set_requires_all_reduce"):
        watch(package.FSDPModule, name, after=_note_fsdp_switch)


def _trace_of(tensor: torch.Tensor) -> Trace:
    return journal.trace(tensor) or first_sight(tensor, ())


def _note_gathered(call: Call) -> None:
    """FSDP2 computes with a gathered copy of each parameter, and hands its gradient on to the shard."""
    if journal.recording:
        journal.add_alias(call.args[0]._unsharded_param, _trace_of(call.args[0].sharded_param))


def _add(owner: Any, note: WrapperNote) -> None:
    _notes[owner] = note
    wrappers[:] = [*(one for one in wrappers if one.module() is not None), note]
    _watch_eagerly(torch.autograd, "_engine_run_backward", _note_backward)
    for listener in on_wrap:
        listener(note)


def _note_ddp(call: Call) -> None:
    ddp = call.args[0]
    if getattr(ddp, "_use_python_reducer", False) or ddp._delay_all_reduce_params:
        return  # Its exchange follows other rules.
    note = WrapperNote(ddp, ddp.module, ddp.process_group, capture(call.caller))
    for name, tensor in ddp.module.named_parameters():
        if name in ddp.parameters_to_ignore:
            note.ignored.add(_trace_of(tensor))
        elif tensor.requires_grad:
            note.averaged.add(_trace_of(tensor))
    _watch_eagerly(nn.parallel.DistributedDataParallel, "_pre_forward", _note_ddp_forward)
    _add(ddp, note)


def _note_no_sync(call: Call) -> None:
    if call.args[0] in _notes:
        _notes[call.args[0]].paused_at = capture(call.caller)


def _note_ddp_forward(call: Call) -> None:
    ddp = call.args[0]
    if ddp in _notes:
        progress.may_be_uneven |= ddp._join_config.enable
        given = [*call.args[1:], *call.kwargs.values()]
        _note_forward(_notes[ddp], call, given, ddp.require_backward_grad_sync, ddp.will_sync_module_buffers())


def _note_fsdp_forward(call: Call) -> None:
    state, module, args, kwargs = call.args
    if state._state_ctx.iter_forward_root is not None:
        return
    if state not in _notes:
        mesh = next(one.device_mesh for one in module.parameters() if hasattr(one, "device_mesh"))
        _add(state, WrapperNote(module, module, mesh.get_group(0), journal.built_at(module)))
    # Even with the exchange of gradients turned off, it gathers the weights.
    _note_forward(_notes[state], call, [*args, *kwargs.values()], True, True)


def _note_fsdp_switch(call: Call) -> None:
    module, is_on = call.args[0], next(iter([*call.args[1:], *call.kwargs.values()]))
    for inner in module.modules() if call.kwargs.get("recurse", True) else [module]:
        paused_shards.pop(inner, None)
    if not is_on:
        paused_shards[module] = capture(call.caller)


def _note_forward(note: WrapperNote, call: Call, given: list[Any], is_on: bool, needs_others: bool) -> None:
    site = capture(call.caller)
    if not torch.is_grad_enabled():
        if needs_others:
            after, count = progress.evaluations
            progress.evaluations = progress.backwards, count + 1 if after == progress.backwards else 1
            progress.evaluation_at = site
        return
    note.called_at, note.was_paused, progress.is_exchanging = site, not is_on, is_on
    if is_on:
        if progress.awaits_backward:
            progress.dropped, progress.dropped_at = progress.dropped + 1, progress.forward_at
        note.will_average = progress.awaits_backward = True
        progress.forwards, progress.forward_at = progress.forwards + 1, site
    for listener in on_forward:
        listener(note, given)


def _note_backward(call: Call) -> None:
    if progress.is_exchanging and progress.awaits_backward and call.kwargs.get("accumulate_grad"):
        progress.awaits_backward = False
        progress.backwards, progress.backward_at = progress.backwards + 1, capture(call.caller)


@functools.cache
def _watch_eagerly(owner: Any, name: str, before: Note) -> None:
    """As `watch`, for a function that runs uncompiled within `torch.compile`, which would compile a note on it."""
    import torch._dynamo  # Both wrappers have imported it.

    original = getattr(owner, name, None)

    @torch._dynamo.disable  # type: ignore[untyped-decorator]
    def note(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        with harmless, DisableTorchFunction():
            before(Call(args, kwargs, _getframe(1)))

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not is_compiling():
            note(args, kwargs)
        return original(*args, **kwargs)  # type: ignore[misc]

    if original is not None:
        torch._dynamo.eval_frame.skip_code(wrapper.__code__)
        setattr(owner, name, functools.update_wrapper(wrapper, original))
