"""How a library that is built on PyTorch is described to the model. The descriptions are in `libraries/`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import cache, partial
from importlib import import_module
from typing import Generic, Literal, TypeVar

from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, PARTS, Class, Foreign, Instance, Symbol, Value
from leaflint.model.world import Model, World

Meaning = TypeVar("Meaning")
Inherited = Callable[[World, Instance, Call], Value]
"""A method of a library's class. It returns MISSING for a call that it cannot model."""


class Effect(Enum):
    """All that autograd needs to know of a plain library function."""

    READS = auto()
    """It leaves its arguments alone."""
    WRAPS = auto()
    """It gives back the function or module that it is given, as far as autograd is concerned."""
    MODULE = auto()
    """It gives a module with parameters."""
    WEIGHTLESS = auto()
    """It gives something that is called like a module, but has no parameters."""
    SCHEDULER = auto()


@dataclass(frozen=True, slots=True)
class Hook:
    """A method that a framework calls."""

    drive: Callable[[World, Instance, ast.AST], None]
    """Does with the object what the framework would, when nothing is seen to ask it to."""
    role: Literal["trains", "prepares", "evaluates"] = "trains"


@dataclass(frozen=True, slots=True)
class Base:
    """A library's class, which programs use as it is or derive from."""

    names: str
    """Its dotted names, with `*`."""
    is_module: bool = False
    hooks: Mapping[str, Hook] = field(default_factory=dict)
    methods: Mapping[str, Inherited] = field(default_factory=dict)
    class_methods: Mapping[str, Callable[[World, Class, Call], Value]] = field(default_factory=dict)
    attribute: Callable[[World, Instance, str, ast.AST], Value] = lambda *_: MISSING
    """For the attributes that the program has not set."""


@dataclass(frozen=True, slots=True)
class Description:
    functions: Mapping[str, Model] = field(default_factory=dict)
    """By dotted name, which may have `*`."""
    families: Mapping[str, Callable[[str, World, Call], Value]] = field(default_factory=dict)
    """The same, for models that are told which name was called."""
    bases: tuple[Base, ...] = ()
    annotations: Mapping[str, Callable[[World, ast.AST], Value]] = field(default_factory=dict)
    """What an unknown argument is, by the dotted name of the class that it is annotated with."""


class Described(Foreign):
    """A library's object that answers for itself. MISSING leaves a matter to the interpreter."""

    def attribute(self, w: World, name: str, node: ast.AST) -> Value:
        return MISSING

    def call_method(self, w: World, name: str, call: Call) -> Value:
        return MISSING


class Body(Symbol):
    """What a described library's model holds and computes. Its code is not read, but its behaviour is known."""


def is_described(callee: Value) -> bool:
    """Whether the code that a node of the graph stands for is such a model's, or that of one of its parts."""
    while isinstance(callee, Symbol) and not isinstance(callee, Body):
        callee = callee.sources[0] if callee.sources and callee.how in (*PARTS, "method") else None
    return isinstance(callee, Body)


class ByName(Generic[Meaning]):
    """A table whose keys are dotted names, or patterns for them with `*`. Of those, the first that fits counts."""

    def __init__(self, entries: Mapping[str, Meaning]) -> None:
        self._patterns = [(name.partition("*")[0], name, meaning) for name, meaning in entries.items() if "*" in name]
        self._found: dict[str, Meaning | None] = {name: found for name, found in entries.items() if "*" not in name}

    def get(self, name: str) -> Meaning | None:
        if name not in self._found:
            # Most patterns are of other packages, and need not be compiled.
            likely = ((pattern, meaning) for start, pattern, meaning in self._patterns if name.startswith(start))
            self._found[name] = next((meaning for pattern, meaning in likely if fnmatchcase(name, pattern)), None)
        return self._found[name]


class _Tables:
    """A description, made ready for lookups."""

    def __init__(self, description: Description) -> None:
        self.functions, self.families = ByName(description.functions), ByName(description.families)
        self.bases = ByName({name: base for base in description.bases for name in base.names.split()})
        self.annotations = description.annotations


@cache
def _load(module: str) -> _Tables:
    return _Tables(import_module(module).DESCRIPTION)


@dataclass(eq=False)
class Libraries:
    """All the descriptions together. Each is imported when a name that it covers is first looked up."""

    modules: Mapping[str, tuple[str, ...]]
    """The modules that hold them, each with how the names that it covers begin or, after a `*`, end."""
    effects: ByName[Effect]
    outputs: frozenset[str]
    """The attributes under which their models return what they compute."""
    annotated_names: frozenset[str]
    training_hooks: frozenset[str]
    entry_hooks: frozenset[str]
    """A class that defines one of these is worth driving."""
    _lineages: dict[tuple[str, ...], tuple[Base, ...]] = field(default_factory=dict)

    def _covering(self, name: str) -> Iterator[_Tables]:
        for module, marks in self.modules.items():
            if any(name.endswith(mark[1:]) if mark[0] == "*" else name.startswith(mark) for mark in marks):
                yield _load(module)

    def model_of(self, name: str) -> Model | None:
        covering = list(self._covering(name))
        function = next(filter(None, (each.functions.get(name) for each in covering)), None)
        family = next(filter(None, (each.families.get(name) for each in covering)), None)
        return function or (None if family is None else partial(family, name))

    def annotation_of(self, name: str) -> Callable[[World, ast.AST], Value] | None:
        return next(filter(None, (each.annotations.get(name) for each in self._covering(name))), None)

    def effect_of(self, name: str) -> Effect | None:
        return self.effects.get(name)

    def bases_of(self, cls: Class) -> tuple[Base, ...]:
        if (found := self._lineages.get(cls.foreign)) is None:
            found = self._lineages[cls.foreign] = tuple(filter(None, map(self._base, cls.foreign)))
        return found

    def _base(self, name: str) -> Base | None:
        return next(filter(None, (each.bases.get(name) for each in self._covering(name))), None)

    def hook_of(self, cls: Class, name: str) -> Hook | None:
        return next((base.hooks[name] for base in self.bases_of(cls) if name in base.hooks), None)
