"""A backup of single parameters that shares their memory, so that putting it back changes nothing."""

from __future__ import annotations

import weakref
from functools import partial
from typing import TYPE_CHECKING

from ....explain.story import Story, Weight
from ....record.journal import Operation, journal
from ....sites import Site
from ...findings import When, story
from ...parameters import ParameterNote
from ..base import Check, Step
from .aliases import origin

if TYPE_CHECKING:
    from ...session import Session


class Backups(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._writes: weakref.WeakKeyDictionary[ParameterNote, tuple[int, Site]] = weakref.WeakKeyDictionary()
        """When and where each parameter was last changed in place."""
        self._rebound: weakref.WeakKeyDictionary[ParameterNote, int] = weakref.WeakKeyDictionary()
        """When it was last given other memory, which leaves an older backup as it is."""

    def after_step(self, step: Step) -> None:
        self._writes.update({parameter: (journal.serial, step.site) for parameter, _ in step.served})

    def gap(self) -> None:
        self._writes.clear()

    def operations(self, recent: list[Operation]) -> None:
        for operation in recent:
            written = operation.written() if operation.name in ("copy_", "data=") else None
            parameter = self.roster.known(written) if written is not None else None
            if parameter is None or len(operation.inputs) < 2:
                continue
            backup = operation.inputs[1]
            if origin(backup).trace is written and backup.trace is not written:
                self._judge(parameter, backup.trace.made, operation)
            elif operation.name == "data=":
                self._rebound[parameter] = operation.serial
            else:
                self._writes[parameter] = operation.serial, operation.site

    def _judge(self, parameter: ParameterNote, taken: Operation, restore: Operation) -> None:
        serial, changed_at = self._writes.get(parameter, (0, ()))
        if self._rebound.get(parameter, 0) < taken.serial <= serial and parameter.updates:
            self.findings.suspect(("live", taken.site), partial(_story, taken, changed_at, restore), When.SOON)


def _story(taken: Operation, changed_at: Site, restore: Operation) -> Story:
    made = story("stale-copy", "the weights that are put back have gone on changing with the model", taken.site)
    made.add_site(taken.site, "this keeps the model's own tensors, not their values")
    made.add_site(changed_at, "they change here", Weight.DETAIL)
    made.add_site(restore.site, "so this changes nothing")
    made.advice = "Keep a `clone()` of each parameter. `.data`, `detach()`, and `cpu()` on a CPU, make no copy."
    return made
