"""What the variables of the program's frames held: settings, tensors and modules."""

from __future__ import annotations

from types import CodeType, FrameType
from typing import Any

from ..sites import Spot, place_of
from . import callees
from .frames import variables_of
from .settings import NOTHING, setting_in
from .tensors import Facts, Tensors


class Variables:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._settings: dict[CodeType, dict[str, Any]] = {}
        self._lines: dict[tuple[CodeType, int], tuple[dict[str, Facts], dict[str, list[callees.Met]]]] = {}
        """The tensors that a line's frame held when it was first met, and the modules that it has held."""
        self._attributes: dict[tuple[str, str], list[callees.Met]] = {}
        """By a class's file, and `Class.name`."""
        self._script: str | None = None
        self._line_of: dict[Spot, int] = {}
        self._last_read: dict[CodeType, tuple[int, int]] = {}

    def read(self, frame: FrameType, *, is_building: bool) -> None:
        code, spot = frame.f_code, (frame.f_code, frame.f_lasti)
        if spot not in self._line_of:
            self._line_of[spot] = place_of(spot).line
        line = self._line_of[spot]
        is_new = (code, line) not in self._lines
        # A constructor that seems to be at the same line still may have been called again, with other settings.
        is_unmoved = self._last_read.get(code) == (id(frame), line) and not is_building
        if not is_new and (is_unmoved or code.co_name == "<module>"):
            return
        self._last_read[code] = id(frame), line
        if frame.f_globals.get("__name__") == "__main__":
            self._script = code.co_filename
        tensors, modules = self._lines.setdefault((code, line), ({}, {}))
        with variables_of(frame) as everything:
            names = (*code.co_names, *code.co_varnames, *code.co_cellvars)
            variables = {name: everything[name] for name in names if name in everything}
        self._note_settings(self._settings.setdefault(code, {}), variables)
        own = variables.pop("self", None)
        for name, value in variables.items():
            if callees.is_module(value):
                callees.add_to(modules.setdefault(name, []), callees.describe_object(value))
        if own is not None and type(own).__dictoffset__:
            attributes = object.__getattribute__(own, "__dict__")
            held = {**attributes, **attributes.get("_modules", {}), **attributes.get("_parameters", {})}
            held = {name: held[name] for name in code.co_names if name in held}
            variables.update((f"self.{name}", value) for name, value in held.items())
            self._note_attributes(type(own), held)
        for name, value in variables.items() if is_new else ():
            facts = self._tensors.facts_of(value)
            if facts is not None:
                tensors[name] = facts

    def record(self) -> dict[str, Any]:
        """A variable that has held modules of several classes says nothing of any."""
        return {
            "script": self._script,
            "settings": [
                [code.co_filename, code.co_firstlineno, code.co_name, name, value]
                for code, settings in self._settings.items()
                for name, value in settings.items()
                if value is not NOTHING
            ],
            "lines": [
                [code.co_filename, line, tensors, {name: met[0] for name, met in modules.items() if len(met) == 1}]
                for (code, line), (tensors, modules) in self._lines.items()
            ],
            "attributes": [[path, name, met[0]] for (path, name), met in self._attributes.items() if len(met) == 1],
        }

    @staticmethod
    def _note_settings(settings: dict[str, Any], variables: dict[str, Any]) -> None:
        for name, value in variables.items():
            seen = setting_in(value)
            settings[name] = _agreed(settings[name], seen) if name in settings else seen

    def _note_attributes(self, kind: type, held: dict[str, Any]) -> None:
        owner = callees.name_of(kind)
        for name, value in held.items() if "path" in owner else ():
            if callees.is_module(value):
                known = self._attributes.setdefault((owner["path"], f"{kind.__name__}.{name}"), [])
                callees.add_to(known, callees.describe_object(value))


def _agreed(one: Any, other: Any) -> Any:
    """What two readings of a variable have in common. An empty dictionary marks an entry in which they differ."""
    if type(one) is dict and type(other) is dict:
        parts = ((key, _agreed(value, other.get(key, value))) for key, value in one.items())
        return {**other, **{key: {} if value is NOTHING else value for key, value in parts}}
    return one if type(one) is type(other) and one == other else NOTHING
