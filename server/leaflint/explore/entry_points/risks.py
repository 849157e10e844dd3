"""What could go wrong in a function if it were differentiated. Without any such risk, it is not run."""

from __future__ import annotations

import ast

from leaflint.explore.entry_points import caches, calls, purposes
from leaflint.explore.entry_points.constant_losses import constants_returned
from leaflint.explore.entry_points.outline import is_own_part
from leaflint.explore.entry_points.outlining import Function, outline_of
from leaflint.explore.entry_points.purposes import Purpose
from leaflint.index import syntax
from leaflint.index.assignments import may_be_true, may_write
from leaflint.index.facts import Facts, facts_of
from leaflint.index.functions import Entry
from leaflint.index.signs import Signs


def is_at_risk(file: Signs, entry: Entry, purpose: Purpose) -> bool:
    """In itself, or in a function of the file that it calls."""
    called = [each.function for each in file.functions.called_from(entry) if each.function]
    if purpose is Purpose.COMPUTATION:
        # A method's helpers are judged by themselves, so that its object need not be built.
        near = called if entry.owner is None else called[:1]
        return bool(outline_of(file, called[0]).unflagged) or any(_writes(file, each) for each in near)
    if any(
        _writes(file, each) or _builds_or_infers(file, facts_of(each)) or _keeps_state(file, each) for each in called
    ):
        return True
    if entry.owner is not None and constants_returned(file, called[0], entry.owner):
        return True
    is_loss = purposes.is_loss(file, called[0], entry.owner)
    if is_loss and _calls_another_file(file, facts_of(called[0])):
        return True
    return _has_layers_that_write(file, entry) or bool(_cuts_that_matter(file, called[0], is_loss))


def risky_statements(file: Signs, function: Function) -> set[ast.stmt]:
    """Those that could go wrong if the function were differentiated: writes, new parameters, and cuts that matter."""
    outline, facts = outline_of(file, function), facts_of(function)
    found = outline.writes | outline.carried | _cuts_that_matter(file, function, calls.computes_a_loss(file, facts))
    statements = syntax.statements_in(function.body) if calls.makes_parameters(file, facts) else ()
    simple = (each for each in statements if not hasattr(each, "body"))
    return found | {each for each in simple if calls.makes_parameters(file, facts_of(each))}


def _keeps_state(file: Signs, function: Function) -> bool:
    """For later calls: a table that it fills once, or a buffer that it gives a graph."""
    if caches.filling_statements(function):
        return True
    facts = facts_of(function)
    may_store = bool(facts.assigned) or "register_buffer" in facts.calls or "setattr" in facts.calls
    return may_store and bool(outline_of(file, function).carried)


def _calls_another_file(file: Signs, facts: Facts) -> bool:
    """It may be one of the project's, and cut the graph."""
    return any(name.partition(".")[0] not in ("torch", "builtins") for name in calls.names_called(file, facts))


def _builds_or_infers(file: Signs, facts: Facts) -> bool:
    return calls.makes_parameters(file, facts) or bool(calls.calls_to(file, facts, "torch.inference_mode"))


def _cuts_that_matter(file: Signs, function: Function, is_loss: bool) -> set[ast.stmt]:
    """A layer must not be cut off from the result, nor a loss from its prediction."""
    outline = outline_of(file, function)
    cut_off = outline.cut_off if is_loss else set(filter(is_own_part, outline.cut_off))
    lost = purposes.with_a_graph(outline, outline.dropped | cut_off)
    own = {statement for statement, sources in outline.cuts.items() if not sources.isdisjoint(lost)}
    return own or ({function.body[0]} if lost else set())  # The cut itself is in a function that it calls.


def _writes(file: Signs, function: Function) -> bool:
    return may_write(facts_of(function)) and bool(outline_of(file, function).writes)


def _has_layers_that_write(file: Signs, method: Entry) -> bool:
    own = (file.functions.facts[each] for each in file.functions.constructors_of(method.owner))
    return any(may_be_true(flag) for facts in own for flag in facts.keywords.get("inplace", ()))
