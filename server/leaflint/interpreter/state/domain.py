"""What the interpreter asks of the library model that runs on top of it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from typing import Protocol

from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import Access, Instance, Library, Symbol, Value
from leaflint.source.file import SourceFile


class Domain(Protocol):
    """A method that returns a value returns MISSING to leave the matter to the interpreter."""

    @property
    def mode(self) -> object:
        """State that every site records, such as the grad mode."""

    @property
    def may_record(self) -> bool:
        """Whether what runs now could add to a graph."""

    @property
    def last_active(self) -> int:
        """The last time that anything happened which a second turn of a loop could build on."""

    def exports(self, name: str) -> bool:
        """Whether a dotted name exists, for star imports."""

    def lists_members(self, name: str) -> bool:
        """Whether the model knows what a library's class sets on its objects."""

    def is_inert(self, name: str) -> bool:
        """Whether a library function that is not modelled leaves its arguments alone."""

    def call_library(self, name: str, call: Call) -> Value: ...

    def call_object(self, callee: Value, call: Call) -> Value:
        """Calls a foreign value, a symbol, or an instance with no `__call__` in its source."""

    def call_method(self, receiver: Value, name: str, call: Call) -> Value:
        """Calls a method of a foreign value or a symbol, or one that an object inherits from a library."""

    def create(self, instance: Instance) -> None:
        """Prepares a new instance of a class with a library base."""

    def attribute(self, receiver: Value, name: str, node: ast.AST) -> Value: ...

    def store_attribute(self, receiver: Value, name: str, value: Value, node: ast.AST) -> bool:
        """Told of every attribute assignment. True if nothing is left to do."""

    def item(self, receiver: Value, index: Value, node: ast.AST) -> Value: ...

    def store_item(self, receiver: Value, index: Value, value: Value, node: ast.AST) -> bool: ...

    def operate(self, operator: str, operands: tuple[Value, ...], node: ast.AST, in_place: bool) -> Value: ...

    def typical(self, values: list[Value], node: ast.AST) -> Value:
        """A new value that stands for any one of these, if they are all alike."""

    def contents(self, value: Value, node: ast.AST) -> Value:
        """Something iterable that stands for the value's elements."""

    def is_instance(self, value: Value, name: str) -> bool | None: ...

    def has_attribute(self, value: Value, name: str) -> bool | None: ...

    def is_truthy(self, value: Value) -> bool | None: ...

    def are_same(self, left: Library, right: Library) -> bool | None:
        """Whether two different names of libraries stand for one object."""

    def within(self, context: Value, body: Callable[[Value], None], node: ast.AST) -> None:
        """Runs a `with` body inside a context that is foreign or unknown."""

    def keep(self, holder: Value, value: Value, node: ast.AST) -> None:
        """Told when a value is added to a list or a dict."""

    def annotated(self, name: str, annotation: Callable[[], Value], node: ast.AST) -> Value:
        """An unknown argument of a library's class. `name` is how the annotation ends, and spares evaluating it."""

    def packed(self, value: Value) -> Value:
        """What to hand to unseen code in place of an instance or a foreign value: itself, or one that stands for it."""

    def recall_callee(self, callee: Symbol, node: ast.Call) -> Value:
        """What an audit met at a call of an unknown value, or else that value."""

    def recall_member(self, receiver: Symbol, node: ast.Call) -> Value:
        """The same for a call of an attribute of an unknown value."""

    def recall_value(self, target: ast.expr | ast.arg, value: Symbol) -> Value:
        """What an audit met in a target that is given an unknown value, or else that value."""

    def parts(self, value: Value) -> Iterable[Value]:
        """The values that a foreign value, a symbol or an instance holds out of the interpreter's sight."""

    def doubt(self, values: list[Value], access: Access, node: ast.AST) -> tuple[Value, ...]:
        """Code that is not followed reaches these values here. Gives those that matter if it keeps them."""

    def pass_over(self, code: ast.AST | None, node: ast.AST) -> None:
        """Code that the real program would run here is left out. None if it may be anything."""

    def is_lasting(self, value: Value) -> bool:
        """Whether a variable that holds this is presumed to keep it, though other code may assign that variable."""

    def has_lasting_effects(self, file: SourceFile) -> bool:
        """Whether importing this module changes the ambient state."""

    def at_top_level(self, run: Callable[[], None]) -> None:
        """Runs an imported module's statements in the state that a program starts in."""
