"""Weights that `to_empty()` left as raw memory, and that nothing has loaded or initialised."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from ....explain.story import Weight
from ....record.journal import Trace, journal
from ....record.modules import EMPTIED
from ....record.nodes import Walk
from ....record.wrapping import Call
from ... import values
from ...findings import When, story
from ...models import Lineage, Models
from ...parameters import Pass
from ..base import Check

if TYPE_CHECKING:
    from ...session import Session


class Unfilled(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._lineages: dict[Trace, Lineage] = {}
        """In a forward pass, FSDP2 puts other tensors in their place."""
        self._checksums: dict[Trace, int] = {}
        """A loader can write to the memory in ways that are not recorded, but not without changing it."""

    def emptied(self, call: Call) -> None:
        tensors, models = list(call.args[0].parameters()), Models()
        for tensor, checksum in zip(tensors, values.checksums(tensors)):
            trace = journal.trace(tensor)
            if trace is not None and checksum is not None and tensor.dim() > 1:
                self._checksums[trace], self._lineages[trace] = checksum, models.lineage(tensor)

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        checksums, lineages, self._checksums, self._lineages = self._checksums, self._lineages, {}, {}
        raw = [(trace, trace.filled) for trace in checksums if trace.filled and trace.filled.name == EMPTIED]
        for trace, emptied in raw:
            tensor = trace.alive()
            if tensor is None or values.checksum(tensor) != checksums[trace]:
                continue
            made = story("lost-state", "the weights of {} were never loaded or initialised", emptied.site)
            made.add_site(emptied.site, "`to_empty()` gives them whatever the memory holds")
            made.add_site(begun.site, "training starts from that here", Weight.DETAIL)
            made.advice = "After `to_empty()`, load every parameter, or call each layer's `reset_parameters()`."
            self.findings.suspect(("unfilled", emptied.site), made, When.SOON).add(
                self.roster.of(tensor), lineages[trace]
            )
            self.roster.of(tensor).is_explained = True
