"""Where and when something happens in a run."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from leaflint.index.syntax import branches_in
from leaflint.interpreter.state.values import MISSING, Class, Consumer, Entity, Function, Value

if TYPE_CHECKING:
    from pathlib import Path

    from leaflint.source.file import SourceFile
    from leaflint.source.span import Span


@dataclass(eq=False, slots=True)
class Namespace(Entity):
    """A module of the project, as one run sees it."""

    path: Path
    file: SourceFile
    variables: dict[str, Value] = field(default_factory=dict)
    started: bool = False
    """Its top level is running, or has run."""
    pending: set[str] = field(default_factory=set)
    asked: set[str] = field(default_factory=set)
    """The names that were looked for in its text, found or not."""
    read_whole: bool = False

    def whole_file(self) -> SourceFile:
        """For whatever depends on more of the file than the definitions that the run has asked for."""
        self.read_whole = True
        return self.file

    def frame(self) -> Frame:
        return Frame(self, self.variables, is_main_line=True)


@dataclass(eq=False, slots=True)
class Frame:
    """One scope: a module, a call, a class body or a comprehension."""

    namespace: Namespace
    variables: dict[str, Value]
    closure: Frame | None = None
    function: Function | None = None
    caller: Site | None = None
    depth: int = 0
    receiver: Value = None
    """The first argument, for `super()`."""
    defining: Class | None = None
    """Set in a class body."""
    result: Value = None
    consumer: Consumer | None = None
    outer_names: dict[str, dict[str, Value]] | None = None
    """Names declared `global` or `nonlocal`, with the variables that they live in."""
    is_main_line: bool = False
    """It is on the way to training, so each of its statements has a budget of its own."""

    def enclosing_method(self) -> tuple[Class, Value] | None:
        """The class and the receiver of the method that this code is written in."""
        frame: Frame | None = self
        while frame is not None:
            if frame.function is not None and frame.function.owner is not None:
                return frame.function.owner, frame.receiver
            frame = frame.closure
        return None


@dataclass(eq=False, slots=True)
class Loop:
    node: ast.AST
    started: int
    shortened: bool
    length: Value = None
    periodic: bool = False
    """Its counter was tested with `%`, so it needs enough turns to skip and take that branch twice."""
    has_milestone: bool = False
    """Its counter was compared with one particular number."""
    has_threshold: bool = False
    """A test of its counter was left open, so it needs one more turn to show what that branch changes."""
    turning_points: tuple[ast.stmt, ...] = ()
    """The statements that test whether its counter has passed some number, which it does only once."""
    uses_counter: bool = False
    """Its turns may differ in what they do, because it tests its counter or picks items by it."""
    owes_a_turn: bool = False
    """Its last turn changed what the next would see, so a sample of its items is begun again."""
    told_last: bool = False
    """The program was told that this turn is the last, so no more may follow."""


@dataclass(eq=False, slots=True)
class Iteration:
    loop: Loop
    index: int
    last: bool
    parent: Iteration | None


@dataclass(eq=False, slots=True)
class Site:
    """One evaluation of one piece of syntax."""

    node: ast.AST
    statement: ast.stmt
    frame: Frame
    iteration: Iteration | None
    time: int
    ambient: object
    """The domain's surrounding state at that moment."""
    catching: tuple[str, ...]
    """Names of the exceptions that enclosing code would swallow."""

    @property
    def file(self) -> SourceFile:
        return self.frame.namespace.file

    @property
    def span(self) -> Span:
        return self.file.span(self.node)

    @property
    def text(self) -> str:
        return self.file.segment(self.node)

    def at(self, node: ast.AST) -> Site:
        """The same moment, at another piece of the same statement."""
        return Site(node, self.statement, self.frame, self.iteration, self.time, self.ambient, self.catching)

    @property
    def is_whole_statement(self) -> bool:
        """A call whose result is dropped is there for what else it does."""
        return isinstance(self.statement, ast.Expr) and self.statement.value is self.node

    def stack(self) -> Iterator[Site]:
        """This site, then the calls that led to it, innermost first."""
        site: Site | None = self
        while site is not None:
            yield site
            site = site.frame.caller

    def branches(self) -> Iterator[ast.If]:
        """The `if` statements that it, and the calls that lead to it, are in."""
        for step in self.stack():
            scope, line = step.frame.function.node if step.frame.function else step.file.tree, step.statement.lineno
            yield from (each for each in branches_in(scope) if each.lineno <= line <= (each.end_lineno or 0))

    def iterations(self) -> Iterator[Iteration]:
        iteration = self.iteration
        while iteration is not None:
            yield iteration
            iteration = iteration.parent

    def loop_between(self, later: Site) -> Loop | None:
        """The loop that went round between this site and a later one, if both are inside it."""
        turns = {iteration.loop: iteration.index for iteration in self.iterations()}
        for iteration in later.iterations():
            if turns.get(iteration.loop, iteration.index) != iteration.index:
                return iteration.loop
        return None


@dataclass(eq=False, slots=True)
class Call:
    node: ast.AST
    arguments: list[Value] = field(default_factory=list)
    keywords: dict[str, Value] = field(default_factory=dict)
    more_arguments: bool = False
    """An unknown `*args` was passed."""
    more_keywords: bool = False
    is_as_written: bool = False
    """These are exactly the arguments that the program gives, with no `*` and nothing of a library in between."""

    def get(self, position: int | None, name: str = "", default: Value = None) -> Value:
        """An argument, by position or keyword; MISSING if an unknown `*args` or `**kwargs` may hold it."""
        if position is not None and position < len(self.arguments):
            return self.arguments[position]
        if name in self.keywords:
            return self.keywords[name]
        if (self.more_keywords and name) or (self.more_arguments and position is not None):
            return MISSING
        return default

    def values(self) -> list[Value]:
        return [*self.arguments, *self.keywords.values()]

    def prepend(self, *first: Value) -> Call:
        arguments = [*first, *self.arguments]
        return Call(self.node, arguments, self.keywords, self.more_arguments, self.more_keywords, self.is_as_written)

    def skip(self, count: int) -> Call:
        return Call(self.node, self.arguments[count:], self.keywords, self.more_arguments, self.more_keywords)


def unknown_call(node: ast.AST) -> Call:
    return Call(node, more_arguments=True, more_keywords=True)
