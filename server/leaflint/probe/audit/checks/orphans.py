"""A parameter that gets gradients and is in no optimizer, and one that trains though it was meant to be frozen."""

from __future__ import annotations

import ast
import difflib
import weakref
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor, nn

from ...explain import source
from ...explain.names import live_modules, members
from ...explain.story import Story, Weight
from ...record.journal import Operation, journal
from ...record.nodes import Walk
from ...sites import Place, Site, place_of, places_of
from ..findings import When, story
from ..models import note_of
from ..parameters import ParameterNote, Pass
from .base import Check, Step

if TYPE_CHECKING:
    from ..session import Session


class Orphans(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._suspects: list[ParameterNote] = []
        self._frozen_aliases: weakref.WeakKeyDictionary[ParameterNote, Site] = weakref.WeakKeyDictionary()

    def operations(self, recent: list[Operation]) -> None:
        """`.data`, a slice and an entry of a `state_dict()` are other tensors, each with a flag of its own."""
        for operation in recent:
            if operation.name == "requires_grad=" and not operation.inputs[0].requires_grad:
                alias = operation.inputs[0].trace
                tensor = alias.owner().alive()
                if alias.flagged is None and isinstance(tensor, nn.Parameter) and tensor.requires_grad:
                    self._frozen_aliases[self.roster.of(tensor)] = operation.site

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        # What a derivative is taken with respect to needs gradients for that, as the points of a PINN do.
        for use in () if begun.fills or not journal.operations else journal.operations[-1].inputs:
            tensor = use.trace.alive()
            if tensor is not None and tensor.is_leaf and not isinstance(tensor, nn.Parameter):
                self.roster.of(tensor).is_explained = True

    def before_step(self, step: Step) -> None:
        self._suspects = [
            parameter for parameter in self._suspects if _is_orphan(parameter) and parameter.trace.alive() is not None
        ]
        for parameter in self._suspects:
            parameter.has_moved(parameter.trace.alive())
        # An optimizer that is handed its gradients trains copies of the model's parameters.
        if any(parameter.is_handed for parameter, _ in step.pairs):
            return
        for parameter, tensor in self.roster.alive():
            if parameter.fills and not parameter.is_judged:
                parameter.is_judged = True
                if parameter.optimizer is not None:
                    self._judge_freeze(parameter, tensor, step)
                elif _is_orphan(parameter) and not _is_left_out_on_purpose(tensor, step):
                    self._suspect(parameter, tensor, step)

    def _suspect(self, parameter: ParameterNote, tensor: Tensor, step: Step) -> None:
        made = _story(parameter, tensor, step, self.session.last_pass)
        if made is None:
            return
        self._suspects.append(parameter)
        suspicion = self.findings.suspect(("orphan", made.code, made.blame), made, When.AUDITED)
        suspicion.add(parameter, step.models.lineage(tensor))
        # A second step shows whether the program updates it in some other way.
        suspicion.concerns = _is_orphan
        if made.code == "stale-optimizer":
            for held, _ in step.pairs:
                held.is_explained |= not held.is_fresh

    def _judge_freeze(self, parameter: ParameterNote, tensor: Tensor, step: Step) -> None:
        if (site := self._frozen_aliases.get(parameter)) and parameter.trace.flagged is None:
            suspicion = self.findings.suspect(("idle freeze", site), _frozen_alias(site, step), When.AUDITED)
            suspicion.add(parameter, step.models.lineage(tensor))
            suspicion.concerns = lambda one: one.has_changed
        for holder in (tensor, *step.models.around(tensor)):
            flags = [name for name, value in vars(holder).items() if value is False and name != "training"]
            for name in difflib.get_close_matches("requires_grad", flags, n=1, cutoff=0.85):
                build = partial(_idle_freeze, holder, name, tensor, step)
                suspicion = self.findings.suspect(("idle freeze", name), build, When.AUDITED)
                suspicion.add(parameter, step.models.lineage(tensor))
                suspicion.concerns = lambda one: one.has_changed
                return


def _is_orphan(parameter: ParameterNote) -> bool:
    return parameter.optimizer is None and not parameter.has_changed and not parameter.is_explained


def _is_left_out_on_purpose(tensor: Tensor, step: Step) -> bool:
    """A teacher, a target network or a perceptual loss only wastes time if it is not frozen."""
    around = step.models.around(tensor)
    trained = next((step.models.around(one) for _, one in step.served), [])
    if around and not around[0].training and (not trained or trained[0].training or around[-1] is not trained[-1]):
        return True
    is_copy = any(note and note.loaded for note in map(note_of, around))
    if is_copy and trained and not any(around[-1] in step.models.around(one) for _, one in step.served):
        return True  # It was trained elsewhere, and is no part of what trains here.
    served = {id(one) for _, one in step.served}
    return is_copy and any(id(twin) in served for twin in step.models.twins(tensor))


def _story(parameter: ParameterNote, tensor: Tensor, step: Step, last: Pass | None) -> Story | None:
    models, optimizer = step.models, step.optimizer
    around, made_at, flagged = models.around(tensor), models.made_at(tensor), parameter.trace.flagged
    note = note_of(around[0]) if around else None
    is_parameter, verb = isinstance(tensor, nn.Parameter), "it is made"
    if not is_parameter and not around:
        return None  # An input can want gradients of its own.
    if is_parameter and parameter.trace.made.serial > optimizer.serial and _is_made_in_forward(made_at) and not around:
        made = story("unregistered-module", "a layer is made anew in each forward pass, so it never trains", made_at)
    elif not is_parameter or (not around and _was_converted(parameter)):
        made = story("lost-parameter", "{} gets gradients, but no module has it among its parameters", made_at)
    elif not around:
        made = story("unoptimized-parameter", "{} gets gradients, but is in no optimizer", optimizer.site)
    elif (holder := _plain_holder(around[-1])) is not None:
        made = story(
            "unregistered-module", f"{{}} gets gradients, but is in {holder}, where no optimizer finds it", made_at
        )
    elif note is not None and note.serial < optimizer.serial < parameter.trace.made.serial:
        made_at = parameter.trace.made.site or made_at
        how = "sharding replaced" if hasattr(tensor, "placements") else "new tensors replaced"
        made = story("stale-optimizer", f"{how} the parameters of {{}} after the optimizer was made", made_at)
        if not any(step.models.around(held) == [] for _, held in step.pairs):
            made.headline = "{} gets gradients, but was made after the optimizer, which lacks it"
        verb = "the new parameters are made"
    elif (
        flagged is not None
        and optimizer.serial < flagged.operation.serial
        and parameter.trace.made.serial < optimizer.serial
    ):
        made = story(
            "stale-optimizer", "{} was unfrozen after the optimizer was made without it", flagged.operation.site
        )
        made.add_site(flagged.operation.site, "it is unfrozen here")
    elif note is not None and note.serial > optimizer.serial:
        made = story("stale-optimizer", "{} gets gradients, but was made after the optimizer, which lacks it", made_at)
    else:
        made = story(
            "unoptimized-parameter", "{} gets gradients, but is in no optimizer, so it never trains", optimizer.site
        )
    made.add_site(made_at[:2], f"{verb} here", Weight.DETAIL)
    made.add_site(optimizer.site, "the optimizer is made without it here")
    made.add_site(last.site if last else (), "this backward gives it gradients", Weight.DETAIL)
    return made


def _was_converted(parameter: ParameterNote) -> bool:
    """Whether a module holds a tensor that was computed from this parameter."""
    held = (
        journal.trace(value) for module in live_modules() for _, value in members(module) if isinstance(value, Tensor)
    )
    made = [trace.made for trace in held if trace is not None and trace.made.tracked]
    return any(use.trace is parameter.trace for operation in made for use in operation.inputs)


def _plain_holder(layer: nn.Module) -> str | None:
    for module in live_modules():
        for name, value in vars(module).items():
            items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
            if name != "_modules" and any(item is layer for item in items):
                return f"the plain {type(value).__name__} `{name}`"
    return None


def _is_made_in_forward(site: Site) -> bool:
    return any(code.co_name == "forward" for code, _ in site[:1])


def _frozen_alias(site: Site, step: Step) -> Story:
    made = story("bad-freeze", "{} trains: the flag is set on another tensor that only shares its values", site)
    made.add_site(site, "this freezes nothing")
    made.add_site(step.site, "the optimizer changes it here")
    made.advice = "Set `requires_grad` on the parameter itself. A part of one cannot be frozen by its flag."
    return made


def _idle_freeze(holder: object, name: str, tensor: Tensor, step: Step) -> Story:
    what = "a module" if isinstance(holder, nn.Module) else "a parameter"
    made = story("bad-freeze", f"{{}} trains: setting `{name}` on {what} freezes nothing")
    real = {
        place
        for trace in list(journal.traces.values())
        if trace.flagged
        for place in places_of(trace.flagged.operation.site[:1])
    }
    sites = [journal.built_at(module) for module in step.models.around(tensor)] + [step.optimizer.site, step.site]
    for path in dict.fromkeys(place_of(spot).path for site in sites for spot in site):
        for place in source.attribute_bindings(name, path):
            if place not in real and made.blame is None and _can_be_false(place):
                made.blame = place
                made.add(place, "this sets an attribute that nothing reads")
    made.add_site(step.site, "the optimizer changes it here")
    made.advice = "Call `requires_grad_(False)` on the module, or on each of its parameters."
    return made


def _can_be_false(place: Place) -> bool:
    value = getattr(source.statement_at(place), "value", None)
    return not (isinstance(value, ast.Constant) and value.value is True)
