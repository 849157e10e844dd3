"""A freeze does nothing, goes too far, or is never undone."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final

from leaflint.index.facts import facts_of
from leaflint.interpreter.objects import classes
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Instance, Symbol
from leaflint.model.graph.tensors import Tensor
from leaflint.model.nn.freezing import FLAG, IdleFlag, Refrozen, differs
from leaflint.model.trace import Trace
from leaflint.model.unknown.notes import notes_of
from leaflint.rules.bad_freeze import everything
from leaflint.rules.diagnosis import Diagnosis, earlier, subject
from leaflint.rules.evidence.freezes import LastingFreeze, lasting_freezes
from leaflint.rules.policy import Cost

CODE = "bad-freeze"
_LISTS_MODULES: Final = frozenset({"children", "modules", "named_children", "named_modules"})


def check(trace: Trace) -> Iterator[Diagnosis]:
    for flag in trace.of(IdleFlag):
        if _is_in_vain(flag) and not _is_own_setting(flag):
            yield _does_nothing(flag)
    yield from everything.faults(trace, CODE)
    yield from map(_never_undone, lasting_freezes(trace))
    yield from (_frozen_again(event) for event in trace.of(Refrozen) if not event.is_undone)


def _is_in_vain(flag: IdleFlag) -> bool:
    """Whether the assignment was meant for parameters, and nothing sets their flags properly afterwards."""
    receiver = flag.receiver
    if not isinstance(receiver, Symbol):
        return all(
            differs(each, flag.wanted) and (each.flagged_at is None or each.flagged_at.time < flag.site.time)
            for each in flag.parameters
        )
    notes = notes_of(receiver)
    if flag.wanted or (notes.weights is not None and notes.weights.requires_grad is False):
        return False
    if flag.name != FLAG:
        return notes.weights is not None or _is_listed(receiver, {*_LISTS_MODULES, "parameters", "named_parameters"})
    is_module = (
        notes.is_called or notes.switch is not None or (notes.weights is not None and not notes.may_be_no_module)
    )
    return is_module or _is_listed(receiver, _LISTS_MODULES) or _is_called_by_its_holder(receiver, flag.site)


def _is_called_by_its_holder(part: Symbol, site: Site) -> bool:
    """Whether the object that is being built keeps it in an attribute, and calls that in one of its methods."""
    holder = site.frame.receiver
    if not isinstance(holder, Instance):
        return False
    names = {name for name, value in holder.attributes.items() if value is part}
    return any(not names.isdisjoint(facts_of(method).calls) for _, method in classes.methods_of(holder.cls))


def _is_listed(symbol: Symbol, methods: set[str] | frozenset[str]) -> bool:
    """Whether it is an item of what one of these methods gave, as `layer` is in `for layer in model.children()`."""
    whole = next((each for each in symbol.lineage() if each.how not in ("item", "element")), symbol)
    return whole is not symbol and whole.name.removesuffix("()") in methods


def _is_own_setting(flag: IdleFlag) -> bool:
    """As in `self.requires_grad = requires_grad`, where a module only stores an argument."""
    value = getattr(flag.site.statement, "value", None)
    return flag.site.frame.receiver is flag.receiver and not isinstance(value, ast.Constant)


def _does_nothing(flag: IdleFlag) -> Diagnosis:
    name, verb = subject(flag.site, "this"), "unfreezes" if flag.wanted else "freezes"
    if flag.name == f"{FLAG}_":
        why, variant = f"`{flag.name}` is a method, and this replaces it", "method"
    elif flag.name != FLAG:
        why, variant = f"PyTorch has no `{flag.name}`", "misspelt"
    elif isinstance(flag.receiver, Tensor):
        why, variant = f"{name} is not the parameter itself", "copy"
    else:
        why, variant = f"{name} is a module, and only tensors have this flag", "module"
    owner = flag.receiver.site if isinstance(flag.receiver, Instance) else None
    return Diagnosis(
        CODE,
        Cost.HARMS,
        f"this {verb} nothing: {why}",
        site=flag.site,
        label="changes no parameter",
        event=flag,
        story=[] if owner is None else [(owner, "its parameters are made here")],
        advice=f"call `requires_grad_({flag.wanted})` on the module or on its parameters",
        variant=variant,
    )


def _frozen_again(event: Refrozen) -> Diagnosis:
    if event.victims == "adapters":
        return Diagnosis(
            CODE,
            Cost.HARMS,
            "this freezes the adapters too, so they never learn",
            site=event.site,
            label="freezes every parameter",
            event=event,
            story=[(event.unfrozen_at, "the adapters are added here")],
            advice="prepare the model once, before the adapters are added",
            variant="refrozen",
        )
    return Diagnosis(
        CODE,
        Cost.HARMS,
        "this unfreezes nothing for long: adding adapters freezes all other parameters again",
        site=event.unfrozen_at,
        label="unfrozen here",
        event=event,
        outcome="freezes all but the adapters",
        advice="unfreeze them after the adapters are added",
        variant="refrozen",
    )


def _never_undone(freeze: LastingFreeze) -> Diagnosis:
    return Diagnosis(
        CODE,
        Cost.FREEZES,
        f"this freeze is never undone, so nothing that {subject(freeze.step.site, 'the optimizer')} holds learns again",
        site=freeze.site,
        label=f"frozen here{earlier(freeze.site, freeze.step.site)}",
        event=freeze.step,
        outcome="has no gradients to apply",
        advice="unfreeze them before the forward pass that trains them",
        variant="lasting",
    )
