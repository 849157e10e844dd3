"""Looks up what a run has presumed, once a finding rests on it: in the project's callers, and through jedi.

Each function gives what is still presumed afterwards, or None if the presumption has turned out wrong.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Final

from leaflint.explore import callers
from leaflint.explore.entry_points import caches, differentiation, evaluation, given_layers, unseen_caller
from leaflint.explore.runs import Explorer, Run
from leaflint.index import signs
from leaflint.index.assignments import is_in_place_method, may_be_true
from leaflint.index.facts import Facts, facts_of
from leaflint.index.functions import Entry
from leaflint.interpreter.evaluation.annotations import Parameter
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Ground, PlainStepClaim, Presumption
from leaflint.interpreter.state.paths import Basis, Decision
from leaflint.model.events import ComparedWithLabel, Event, GradRead, LayerCall, Optimizer, Overwritten, Refused
from leaflint.model.world import ON_A_GPU
from leaflint.project.project import Project
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.policy import Cost
from leaflint.source.errors import SourceError

_MOST_SLIPS: Final = 2
_REFUSED_WRITES: Final = frozenset({"view-write", "stale-view", "view-detach"})
_REFUSED_FOR_ANY_GRAPH: Final = frozenset({"numpy", "non-leaf-copy", "non-leaf-optimized", "out-argument"})
"""These fail for any tensor with a graph. A function that does one to its argument must expect plain data."""


def settle_claims(project: Project, presumptions: Iterable[Presumption]) -> list[Presumption] | None:
    """A known class confirms or ends each claim about the type of an expression."""
    left = []
    for presumption in presumptions:
        claim = presumption.claim
        if isinstance(claim, PlainStepClaim):
            left.append(replace(presumption, ground=Ground.GUESSED) if _has_a_clearing_step(project) else presumption)
            continue
        classes = () if claim is None else _classes_of(project, claim.site)
        if claim is None or not classes:
            left.append(presumption)
        elif claim.classes.isdisjoint(classes):
            return None
    return left


def settle_decision(explorer: Explorer, run: Run, decision: Decision, diagnosis: Diagnosis) -> list[Presumption] | None:
    if decision.basis is Basis.TYPE:
        return _settle_library_result(explorer.project, run, decision.label)
    if decision.basis is Basis.CALLER and not _callers_agree(explorer, run, decision.label):
        return None
    if decision.basis is Basis.ARGUMENT and not _argument_may_have_a_graph(explorer, run, decision, diagnosis):
        return None
    condition = "with no GPU" if decision.label == ON_A_GPU and not decision.taken else decision.label
    return [Presumption(Ground.GUESSED if decision.basis is Basis.GUESS else Ground.USUAL, condition)]


def _has_a_clearing_step(project: Project) -> bool:
    """Whether the project wraps an optimizer in a class whose `step` clears the gradients too."""
    for path in project.files_mentioning("zero_grad"):
        with suppress(SourceError):
            methods = signs.of(project.load(path)).functions.facts.items()
            steps = (facts for entry, facts in methods if entry.owner and entry.called_as == "step")
            if any("zero_grad" in facts.calls and "backward" not in facts.calls for facts in steps):
                return True
    return False


def _classes_of(project: Project, expression: Site) -> tuple[str, ...]:
    span = expression.span
    return project.classes_at(span.path, span.end_line, span.end_column - 1)


def _settle_library_result(project: Project, run: Run, maker: str) -> list[Presumption] | None:
    """What a library function gives is a trainable module if its type says so, or failing that, its use."""
    ask = project.ask_types
    if maker in run.world.asked_for_weights or (maker in run.world.held_by_modules and not ask("ancestry", maker)):
        by_use = Presumption(Ground.USUAL, f"if what `{maker}` gives has parameters that require grad")
        return [] if ask("is_module", maker) else [by_use]
    return [] if ask("is_module", maker) and not ask("may_be_weightless", maker) else None


def _callers_agree(explorer: Explorer, run: Run, presumed: str) -> bool:
    if presumed == caches.FILLED_IN_INFERENCE:
        return bool(explorer.project.files_mentioning("inference_mode"))
    found = list(callers.callers_of(explorer, run.entry))
    if presumed.endswith(given_layers.AS_ANNOTATED):
        return not any(map(given_layers.may_pass_a_container_of_torch, found))
    if not found and any(_is_argument(each, run) for each in run.trace.of(Optimizer)):
        return False  # Who passes an optimizer in may well use it too, and is out of sight.
    if presumed == evaluation.CALLER_RECORDS:
        return evaluation.callers_record(found)
    if presumed == unseen_caller.CALLER_DOES_NOT_CLEAR:
        return not any(map(signs.clears, found))
    return not any(_uses_gradients(caller, run.entry) for caller in found)


def _is_argument(optimizer: Optimizer, run: Run) -> bool:
    return isinstance(optimizer.value, Parameter) and optimizer.value.function.node is run.entry.function


def _uses_gradients(caller: Facts, entry: Entry) -> bool:
    given = (node for call in caller.calls.get("step", ()) for argument in call.args for node in ast.walk(argument))
    names = {node.id if isinstance(node, ast.Name) else getattr(node, "attr", None) for node in given}
    is_closure = entry.function is not None and entry.function.name in names
    return is_closure or bool(signs.steps(caller)) or "grad" in caller.attributes or "backward" in caller.calls


def _argument_may_have_a_graph(explorer: Explorer, run: Run, decision: Decision, diagnosis: Diagnosis) -> bool:
    event, name = diagnosis.event, run.entry.function.name if run.entry.function else ""
    if isinstance(event, GradRead) or (isinstance(event, Refused) and event.why in _REFUSED_FOR_ANY_GRAPH):
        return False
    if isinstance(event, Refused) and event.why == "non-leaf-flag" and _turns_a_flag_on(event.site):
        return False  # Nobody asks for gradients on what is expected to have a graph.
    if isinstance(event, Overwritten) and any(
        use.tensor is diagnosis.tensor for use in run.trace.of(ComparedWithLabel)
    ):
        return False  # Whole numbers have no graph.
    if diagnosis.cost is Cost.FREEZES:
        return False  # Which of its arguments are meant to learn is for the caller to say.
    if decision.label == differentiation.is_differentiated(name):
        is_likely = _is_unlikely_on_plain_data(event) and not _saves_memory_throughout(run)
        return is_likely and callers.may_be_given_a_graph(explorer, run.entry)
    layers = run.trace.of(LayerCall)
    comes_before_the_layers = bool(layers) and diagnosis.site.time < layers[0].site.time
    return not (comes_before_the_layers and callers.is_given_data(explorer, run.entry))


def _saves_memory_throughout(run: Run) -> bool:
    """One in-place method is a slip. Code that is full of them is written for data without a graph."""
    calls = (facts_of(function).calls for function in run.machine.reached)
    return sum(len(made) for each in calls for name, made in each.items() if is_in_place_method(name)) > _MOST_SLIPS


def _turns_a_flag_on(site: Site) -> bool:
    return isinstance(site.statement, ast.Assign) and may_be_true(site.statement.value)


def _is_unlikely_on_plain_data(event: Event) -> bool:
    """Code that is only ever given plain data rarely shows these: they need ops that save, or a flag that is set."""
    return isinstance(event, Overwritten) or (
        isinstance(event, Refused) and event.why in (*_REFUSED_WRITES, "inference-saved", "non-leaf-flag")
    )
