"""`train()` and `eval()`, for known and unknown modules, and the forward passes that run in each mode."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Final, Literal

from leaflint.index import syntax
from leaflint.interpreter.state.frames import Call, Site
from leaflint.interpreter.state.values import MISSING, Instance, Symbol, Value
from leaflint.model.events import Event, ModeSwitch
from leaflint.model.graph.tensors import Maybe
from leaflint.model.nn import modules
from leaflint.model.nn.modules import ModuleState
from leaflint.model.unknown.notes import notes_of
from leaflint.model.world import World

Dependence = Literal["dropout", "batch norm", "test", "unknown"]
"""Why the mode matters to a module. A `test` is its own code reading `training`."""

DROPOUT_FUNCTIONS: Final = frozenset(f"torch.nn.functional.dropout{rank}" for rank in ("", "1d", "2d", "3d"))
"""Their `training` is True unless it is given."""


@dataclass(eq=False, slots=True)
class ModeUse:
    """Something runs whose result depends on the mode."""

    site: Site
    module: Instance | Symbol | None
    """None for a function."""
    dependence: Dependence
    training: Maybe
    switch: ModeSwitch | None


@dataclass(eq=False, slots=True)
class Forward(Event):
    """A module is called from outside any other."""

    module: Instance | Symbol
    training: Maybe
    switch: ModeSwitch | None
    uses: list[ModeUse] = field(default_factory=list)
    result: Value = None
    ended: int = 0


def switch(w: World, module: Instance | Symbol, training: Maybe, node: ast.AST, implied: bool = False) -> ModeSwitch:
    """Sets the mode of one module. The parts of an unknown one follow it, and the caller sees to those of a known."""
    event = w.trace.add(ModeSwitch(w.m.site(node), module, training, implied))
    adopt(module, event)
    if training is False and (backward := w.last_backward) is not None:
        # Validation every so many steps shows its effect only on the step after it.
        is_first = sum(other.site.node is node for other in w.trace.of(ModeSwitch)) == 1
        for turn in set(event.site.iterations()) & set(backward.site.iterations()) if is_first else ():
            turn.loop.owes_a_turn |= turn.last and turn.loop.shortened
    return event


def adopt(module: Value, event: ModeSwitch) -> None:
    if isinstance(module, Symbol):
        notes_of(module).switch = event
    elif (state := modules.state_of(module)) is not None:
        state.training, state.switch = event.training, event
        adopt(state.foreign_parts, event)


def forget(module: Symbol, site: Site) -> None:
    """Code that is not followed may have switched it. Its own methods that are called for a result do not."""
    if module.notes is not None and (notes := notes_of(module)).switch and notes.own_call is not site.node:
        notes.switch = ModeSwitch(site, module, None)


def is_apart_from_the_evaluation(w: World, call: Site) -> bool:
    """Nobody relies on a call with a period of its own, such as one that saves, to end an evaluation with another."""
    switches = w.trace.of(ModeSwitch)
    if call.iteration is None or not switches or switches[-1].training is not False:
        return False
    evaluation = _periodic_branches(switches[-1].site)
    return bool(evaluation) and not _periodic_branches(call) <= evaluation


def _periodic_branches(site: Site) -> set[ast.If]:
    return {each for each in site.branches() if syntax.takes_a_remainder(each.test)}


def last_switch(module: Symbol) -> ModeSwitch | None:
    """Of an unknown module, or of one that it is a part of."""
    switches = (notes_of(whole).switch for whole in module.lineage() if whole.notes is not None)
    return max(filter(None, switches), key=lambda each: each.site.time, default=None)


def begin(w: World, instance: Instance, state: ModuleState, node: ast.AST) -> Forward | None:
    """A known module is called. Gives the event that is to get its result, if it is the outermost."""
    forward = None if w.running else w.trace.add(Forward(w.m.site(node), instance, state.training, state.switch))
    if (dependence := _dependence(w, instance, state)) is not None:
        _use(w, ModeUse(w.m.site(node), instance, dependence, state.training, state.switch))
    return forward


def _dependence(w: World, instance: Instance, state: ModuleState) -> Dependence | None:
    if state.layer is None:
        return None
    if "BatchNorm" in state.kind:
        return "batch norm" if instance.attributes.get("running_mean") is not None else None
    rate = instance.attributes.get("p" if "Dropout" in state.kind else "dropout", 0)
    rate = rate.likely if isinstance(rate, Symbol) and rate.likely is not MISSING else rate
    return "dropout" if rate and state.settings.get("num_layers") != 1 else None


def _use(w: World, use: ModeUse) -> None:
    for forward in w.trace.of(Forward)[-1:]:
        if not forward.ended:
            forward.uses.append(use)


def note_test(w: World, instance: Instance, state: ModuleState, node: ast.AST) -> None:
    if w.running:
        _use(w, ModeUse(w.m.site(node), instance, "test", state.training, state.switch))


def note_dropout(w: World, call: Call) -> None:
    """One of `DROPOUT_FUNCTIONS` is called."""
    state = modules.state_of(w.running[-1]) if w.running else None
    if state is None or w.m.likely(call.get(1, "p", 0.5)) == 0:
        return
    site = w.m.site(call.node)
    if call.get(2, "training") is None:
        _use(w, ModeUse(site, None, "dropout", True, None))
    for forward in w.trace.of(Forward)[-1:]:
        if forward.uses and (test := forward.uses[-1]).dependence == "test" and test.site.statement is site.statement:
            test.dependence = "dropout"


def note_dropout_off(layer: Symbol) -> None:
    """The rate of an unknown layer is set to zero, as in a loop over a model's `modules()`."""
    for whole in layer.lineage():
        notes_of(whole).has_no_dropout = True
        if whole.how == "method" and isinstance(model := whole.sources[0], Symbol):
            notes_of(model).has_no_dropout = True


def note_unknown_call(w: World, module: Symbol, site: Site, result: Value) -> None:
    """An unknown object computes something. Only one that has been given a mode is taken for a module."""
    if (last := last_switch(module)) is None and not (module.notes and notes_of(module).weights):
        return
    use = ModeUse(site, module, "unknown", None if last is None else last.training, last)
    if w.running:
        _use(w, use)
    else:
        w.trace.add(Forward(site, module, use.training, last, [use], result, w.m.clock))


def note_own_method(w: World, module: Symbol, call: Call) -> None:
    """Such as `model.generate(...)`."""
    if last_switch(module) is not None and not (site := w.m.site(call.node)).is_whole_statement:
        notes_of(module).own_call = call.node
        if call.values() or call.more_keywords:
            note_unknown_call(w, module, site, None)
