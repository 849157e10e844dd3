"""A library's record of settings, such as `TrainingArguments` or `LoraConfig`."""

from __future__ import annotations

from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Instance, Library, Symbol, Value
from leaflint.model.world import World


class Settings(Symbol):
    """What the program did not give is unknown to it, but a description can ask with the library's default."""

    inert = True

    def __init__(self, name: str, w: World, call: Call) -> None:
        super().__init__("call", "", (Library(name),), w.m.site(call.node))
        self.given = call
        self.memo().update(call.keywords)


def setting(w: World, record: Value, name: str, default: Value = None) -> Value:
    """The constant or the object that it likely is. MISSING if that is not known."""
    if isinstance(record, Symbol) and record.stored and name in record.stored:
        value = record.stored[name]
    elif isinstance(record, Settings):
        value = record.given.get(None, name, default)
    elif isinstance(record, Instance):
        value = record.attributes.get(name, MISSING)
    else:
        value = default if record is None else MISSING
    value = w.m.likely(value)
    return MISSING if isinstance(value, Symbol) else value
