"""What a module learns outside its `state_dict()`, so that loading does not bring it back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor, nn

from ....explain import flow
from ....explain.names import live_modules
from ....explain.story import Story
from ....record.journal import Operation, Trace, Use, journal
from ....record.recorder import first_sight
from ....record.wrapping import Call
from ....sites import Owner, Site, capture
from ...findings import When, story
from ...models import note_of
from ..base import Check, Step
from .aliases import SHARING, origin

if TYPE_CHECKING:
    from ...session import Session

Attribute = tuple[type, str]

_SETTING = frozenset({"copy_", "fill_", "data=", "set_"})
_JUDGED_STEPS = (1, 2, 3)
_MOST_KEPT = 64


class UnsavedAttributes(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._learned: dict[Attribute, Site] = {}
        """Those that build on their own last value and go into the loss, each with the line that changes it."""
        self._loaded: dict[Trace, tuple[Attribute, Site]] = {}
        """The fresh ones of modules that were loaded, until they are set or used."""
        self._lost: dict[Attribute, tuple[Site, Site]] = {}

    def before_load(self, call: Call) -> None:
        module = call.args[0]
        if not self.session.is_watching or len(self._loaded) > _MOST_KEPT:
            return
        for attribute, tensor in (pair for part in module.modules() for pair in _unsaved(part)):
            trace = journal.trace(tensor) or first_sight(tensor, ())
            has_trained = any(self.roster.of(one).updates for one in module.parameters() if one.is_leaf)
            if not has_trained and not _is_from_a_fresh_model(call):
                self._loaded[trace] = (attribute, capture(call.caller))

    def operations(self, recent: list[Operation]) -> None:
        for operation in recent if self._loaded else ():
            for trace in (origin(use).trace for use in operation.inputs if operation.name not in SHARING):
                if trace in self._loaded:
                    attribute, site = self._loaded.pop(trace)
                    if operation.name not in _SETTING:
                        self._lost[attribute] = (trace.made.site, site)
        self._judge()

    def before_step(self, step: Step) -> None:
        if step.optimizer.steps not in _JUDGED_STEPS:
            return
        unsaved = [(attribute, journal.trace(one)) for module in live_modules() for attribute, one in _unsaved(module)]
        behind = flow.upstream(root for done in step.passes for root in done.roots) if unsaved else []
        sites = {use.source.site for operation in behind for use in operation.inputs}
        traces = {use.trace for operation in behind for use in operation.inputs}
        for attribute, trace in unsaved[:_MOST_KEPT]:
            update = None if trace is None else _builds_on_itself(trace)
            if update is not None and (trace in traces or update.site in sites):
                self._learned[attribute] = update.site
        self._judge()

    def _judge(self) -> None:
        for attribute in [one for one in self._lost if one in self._learned]:
            build = partial(_story, attribute, self._learned[attribute], *self._lost.pop(attribute))
            self.findings.suspect(("unsaved", attribute), build, When.SOON)


def _is_from_a_fresh_model(call: Call) -> bool:
    """As when a target network is given the weights of the model beside it, before either has trained."""
    state = call.argument(1, "state_dict")
    traces = (journal.trace(one) for one in list(state.values())[:1] if isinstance(one, Tensor))
    return any(trace is not None and trace.made.name == "detach" and not _was_stepped(trace) for trace in traces)


def _was_stepped(trace: Trace) -> bool:
    return any(write.operation.name == "step" for write in trace.writes)


def _unsaved(module: nn.Module) -> Iterator[tuple[Attribute, Tensor]]:
    own, note = vars(module), note_of(module)
    if note is None or note.builder is Owner.LIBRARY or type(module).get_extra_state is not nn.Module.get_extra_state:
        return
    buffers = ((name, own["_buffers"].get(name)) for name in own["_non_persistent_buffers_set"])
    for name, value in (*own.items(), *buffers):
        if isinstance(value, Tensor):
            yield (type(module), name), value


def _builds_on_itself(trace: Trace) -> Operation | None:
    """A cache is computed afresh, and a hidden state goes through the layers. This is carried on outside the graph."""
    written = [write.operation for write in trace.writes]
    if len(written) > 1 and any(one.site == written[-1].site for one in written[:-1]):
        is_overwritten = any(one.name in ("zero_", "fill_") for one in written)
        is_copied = written[-1].name == "copy_" and not _recurs(written[-1], written[-1].inputs[1:])
        return None if is_overwritten or is_copied else written[-1]
    return trace.latest if trace.latest.name and _recurs(trace.latest, trace.latest.inputs) else None


def _recurs(update: Operation, operands: Sequence[Use]) -> bool:
    waiting, seen = [use.source for use in operands], set()
    while waiting:
        operation = waiting.pop()
        if operation.site == update.site and operation.name == update.name:
            return True
        if operation not in seen and not operation.tracked:
            seen.add(operation)
            waiting += [use.source for use in operation.inputs]
    return False


def _story(attribute: Attribute, update: Site, made_at: Site, load: Site) -> Story:
    kind, name = attribute
    headline = f"`{kind.__name__}.{name}` changes in training, but loading does not bring it back"
    made = story("lost-state", headline, made_at)
    made.add_site(made_at[:1], "it is made here, and is no part of the `state_dict()`")
    made.add_site(update[:1], "training changes it here")
    made.add_site(load, "this leaves it as it began")
    made.advice = "Keep it in a persistent buffer, with `register_buffer`."
    return made
