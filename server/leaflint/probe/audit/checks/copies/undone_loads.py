"""A load that leaves a model at its random start: it is never made, brings nothing new, or is overwritten."""

from __future__ import annotations

import ast
from collections import deque
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor, nn

from ....explain import source
from ....explain.story import Story, Weight
from ....record.journal import Trace, journal
from ....record.wrapping import Call
from ....sites import OWNERS, Owner, Place, Site, capture, place_of
from ...findings import When, story
from ...models import is_random
from ..base import Check, Step

if TYPE_CHECKING:
    from ...session import Session

_MOST_LOADS = 8
_MOSTLY = 0.75
"""To start a head or the last few layers afresh is meant."""


class UndoneLoads(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._loads: deque[tuple[Site, int, list[Trace]]] = deque(maxlen=_MOST_LOADS)
        """Those before the first step, each with its serial and the matrices that it filled."""
        self._read: set[Site] = set()

    def state_taken(self, call: Call) -> None:
        site = capture(call.caller)[:1]
        if site not in self._read and OWNERS[call.caller.f_code.co_filename] is Owner.PROGRAM:
            self._read.add(site)
            for change in _changes_that_are_dropped(place_of(site[0])):
                self.findings.suspect(("never loaded", change), _never_loaded(site, change), When.SOON)

    def before_load(self, call: Call) -> None:
        module, state = call.args[0], call.argument(1, "state_dict")
        if self.session.steps or not self.session.is_watching or not isinstance(state, dict):
            return
        matrices, site = _matrices(module), capture(call.caller)
        given = [trace for name, tensor in matrices.items() if name in state and (trace := journal.trace(tensor))]
        if not all(_is_as_taken(state[name], tensor) for name, tensor in module.named_parameters() if name in state):
            self._loads.append((site, journal.serial, given))
        elif given and all(map(is_random, matrices.values())) and (merges := _merges_into_state(call)):
            self.findings.suspect(("own state", site), partial(_own_state, merges, site), When.SOON)

    def before_step(self, step: Step) -> None:
        while self._loads:
            site, serial, loaded = self._loads.pop()
            later = [trace for trace in loaded if trace.filled is not None and trace.filled.serial > serial]
            drawn = [trace for trace in later if (tensor := trace.alive()) is not None and is_random(tensor)]
            if drawn and len(drawn) >= _MOSTLY * len(loaded):
                drawn_at = step.models.filled_at(drawn[0].alive())
                suspicion = self.findings.suspect(("drawn again", site), _drawn_again(site, drawn_at), When.SOON)
                for tensor in map(Trace.alive, drawn):
                    suspicion.add(self.roster.of(tensor), step.models.lineage(tensor))


def _matrices(module: nn.Module) -> dict[str, Tensor]:
    return {name: one for name, one in module.named_parameters() if type(one) is nn.Parameter and one.dim() > 1}


def _is_as_taken(entry: object, tensor: Tensor) -> bool:
    """Whether an entry of a state is the parameter's own, and has not been written to."""
    trace = journal.trace(entry)
    if trace is None or trace.owner() is not journal.trace(tensor):
        return False
    return all(write.operation.serial < trace.made.serial for write in trace.writes)


def _changed_dictionary(statement: ast.AST | None) -> ast.expr | None:
    """What a statement such as `state[name] = ...` or `state.update(...)` puts other entries into."""
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Subscript):
        return statement.targets[0].value
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == "update":
        return call.func.value
    return None


def _changes_that_are_dropped(taken: Place) -> list[Place]:
    """Those to the dictionary of a `state_dict()` that is used for nothing else."""
    statement, scope = source.statement_at(taken), source.scope_at(taken)
    if source.called(_changed_dictionary(statement) or scope) == "state_dict":
        return [taken]
    names = source.targets(statement) if source.called(getattr(statement, "value", scope)) == "state_dict" else []
    if len(names) != 1 or not isinstance(names[0], ast.Name):
        return []
    name = names[0].id
    changes = [one for one in source.statements_in(scope) if getattr(_changed_dictionary(one), "id", "") == name]
    last = max((one.end_lineno or 0 for one in changes), default=0)
    uses = [node.lineno for node in ast.walk(scope) if isinstance(node, ast.Name) and node.id == name]
    is_dropped = changes and max(uses) <= last and not any(_hands_on(node, name) for node in ast.walk(scope))
    return [Place(taken.path, changes[-1].lineno)] if is_dropped else []


def _hands_on(node: ast.AST, name: str) -> bool:
    """Whether it gives a whole dictionary to other code, which may load it."""
    if isinstance(node, (ast.Subscript, ast.Attribute, ast.Compare, ast.For, ast.comprehension)):
        return False
    names = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.Name))
    return any(child.id == name and isinstance(child.ctx, ast.Load) for child in names)


def _merges_into_state(call: Call) -> list[Place]:
    """The statements that were to put other weights into the dictionary that is loaded, and those that chose them."""
    if OWNERS[call.caller.f_code.co_filename] is not Owner.PROGRAM:
        return []
    load = place_of(capture(call.caller)[0])
    calls = [node for node in source.nodes_at(load) if isinstance(node, ast.Call) and node.args]
    names = {ast.unparse(node.args[0]) for node in calls if source.called(node) == "load_state_dict"}
    found = []
    for statement in source.statements_in(source.scope_at(load)):
        place, changed = Place(load.path, statement.lineno), _changed_dictionary(statement)
        if place < load and changed is not None and ast.unparse(changed) in names:
            chosen = (source.last_binding(name, place) for name in sorted(source.names_read(place) - names))
            found += [*filter(None, chosen), place]
    return found


def _never_loaded(taken: Site, change: Place) -> Story:
    made = story("lost-state", "weights are put into the result of `state_dict()`, and never reach the model")
    made.add_site(taken, "this makes a new dictionary")
    made.add(change, "this changes only that dictionary")
    made.advice = "Give the dictionary to `load_state_dict`, or write into its tensors with `copy_`."
    return made


def _own_state(merges: list[Place], load: Site) -> Story:
    made = story("lost-state", "nothing is loaded: the state holds only the model's own random weights", load)
    for place in merges[-3:]:
        made.add(place, "no other weight gets through here")
    made.add_site(load, "so this changes nothing")
    made.advice = "Compare the checkpoint's names with the model's. They may have a prefix, such as `module.`."
    return made


def _drawn_again(load: Site, drawn_at: Site) -> Story:
    made = story("lost-state", "the weights of {} are loaded, and then initialised at random", drawn_at)
    made.add_site(load, "they are loaded here", Weight.DETAIL)
    made.add_site(drawn_at, "this overwrites them")
    made.advice = "Initialise the model first, and load it afterwards."
    return made
