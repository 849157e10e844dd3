"""A fresh adapter of peft, where a tuned one was meant."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import nn

from ....record.journal import ModuleNote
from ....record.wrapping import Call
from ....sites import Site, capture
from ...findings import When, story
from ...models import note_of
from ..base import Check

if TYPE_CHECKING:
    from ...session import Session


class Adapters(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._tuned: list[tuple[ModuleNote, Site]] = []
        """The layers of the adapter that is being replaced, if it was loaded or trained."""

    def before_adapter(self, call: Call) -> None:
        self._tuned = [
            (note, note.site)
            for layer, note in _layers(call)
            if note.loaded or any(self.roster.of(one).updates for one in layer.parameters())
        ]

    def after_adapter(self, call: Call) -> None:
        site, notes = capture(call.caller), [note for _, note in _layers(call)]
        config = call.args[0].peft_config[call.argument(2, "adapter_name")]
        replaced = [made_at for note, made_at in self._tuned if note not in notes]
        if replaced:
            made = story("lost-state", "a tuned adapter is replaced by a fresh one", site)
            made.add_site(replaced[0], "the model gets the tuned adapter here")
            made.add_site(site, "this makes a new one under the same name")
            made.advice = "Go on with the model that has the adapter. To train it, load it with `is_trainable=True`."
        elif config.inference_mode:  # As is every configuration that was saved.
            made = story("lost-state", "an adapter is made for inference, but is never given its tuned weights", site)
            made.add_site(site, "this takes only the configuration, and makes fresh weights")
            made.advice = "Open it with `PeftModel.from_pretrained(model, path)`."
        else:
            return
        suspicion = self.findings.suspect(("adapter", site), made, When.STOPPED)
        suspicion.holds = lambda: bool(notes) and not any(note.loaded for note in notes)


def _layers(call: Call) -> list[tuple[nn.Module, ModuleNote]]:
    """Each adapted layer keeps its adapters in dictionaries, by name."""
    name, tables = call.argument(2, "adapter_name"), call.argument(1, "model").modules()
    layers = [table[name] for table in tables if isinstance(table, nn.ModuleDict) and name in table]
    return [(layer, note) for layer in layers if (note := note_of(layer)) and any(True for _ in layer.parameters())]
