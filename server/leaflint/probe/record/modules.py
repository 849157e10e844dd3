"""Notes where each module was built, whether it was given weights, and who switched its mode."""

from __future__ import annotations

from types import CodeType

from torch import nn
from torch._C._autograd import _get_sequence_nr as next_node

from ..sites import OWNERS, Owner, capture
from .journal import Switch, journal
from .recorder import first_sight
from .wrapping import Call, Note, watch

EMPTIED = "to_empty"
_TRAIN = nn.Module.train.__code__

on_built: list[Note] = []
on_switch: list[Note] = []


def install() -> None:
    watch(nn.Module, "__init__", after=_note_built)
    watch(nn.Module, "__setstate__", after=_note_copied)
    watch(nn.Module, "load_state_dict", after=_note_loaded)
    watch(nn.Module, "register_parameter", after=_note_registered)
    watch(nn.Module, "to_empty", after=_note_emptied)
    watch(nn.Module, "train", before=_note_switch)


def _note_built(call: Call) -> None:
    module, frame = call.args[0], call.caller
    # The place of interest is the call of the class, not its own `super().__init__()`.
    constructors = {getattr(vars(kind).get("__init__"), "__code__", None) for kind in type(module).__mro__}
    while frame.f_code in constructors and frame.f_back is not None:
        frame = frame.f_back
    journal.add_module(module, capture(frame), OWNERS[frame.f_code.co_filename])
    for listener in on_built:
        listener(call)


def _note_copied(call: Call) -> None:
    _note_built(call)
    journal.modules[id(call.args[0])].loaded = True


def _note_loaded(call: Call) -> None:
    for module in call.args[0].modules():
        if id(module) in journal.modules:
            journal.modules[id(module)].loaded = True


def _note_registered(call: Call) -> None:
    tensor = call.argument(2, "param")
    if journal.recording and type(tensor) is nn.Parameter and journal.trace(tensor) is None:
        first_sight(tensor, capture(call.caller))


def _note_emptied(call: Call) -> None:
    site = capture(call.caller)
    for tensor in call.args[0].parameters(call.kwargs.get("recurse", True)) if journal.recording else ():
        (journal.trace(tensor) or first_sight(tensor, site)).filled = journal.begin(EMPTIED, site)


def _is_method_of(module: nn.Module, code: CodeType) -> bool:
    kinds = type(module).__mro__ if code.co_name in ("train", "eval") else ()
    return any(getattr(vars(kind).get(code.co_name), "__code__", None) is code for kind in kinds)


def _note_switch(call: Call) -> None:
    frame, is_eval = call.caller, False
    # The place of interest is the call of the module's method, which may be an override that hands on to this one.
    while frame.f_code is not _TRAIN and frame.f_back is not None and _is_method_of(call.args[0], frame.f_code):
        frame, is_eval = frame.f_back, is_eval or frame.f_code.co_name == "eval"
    if frame.f_code is _TRAIN:
        return  # A parent passes it on.
    site, note = capture(frame), journal.modules.get(id(call.args[0]))
    for listener in on_switch:
        listener(call)
    training, caller = bool(call.argument(1, "mode", True)), OWNERS[frame.f_code.co_filename]
    # Lightning evaluates a model in whatever mode it is, and then gives each module its own back.
    restores = caller is Owner.LIBRARY and not training and (not is_eval or not call.args[0].training)
    if note is not None and not restores:
        note.switch = Switch(training, journal.begin("train", site), next_node(), caller)
