"""The state of one run."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path as FilePath
from typing import TYPE_CHECKING, Final

from leaflint.index.syntax import FunctionNode
from leaflint.interpreter.state.errors import Cancelled, Overdue, PythonRefuses
from leaflint.interpreter.state.frames import Frame, Iteration, Namespace, Site
from leaflint.interpreter.state.paths import ASSUMES_MORE, Basis, Decision, Path
from leaflint.interpreter.state.values import MISSING, Derivation, Function, Instance, Sort, Symbol, Value

if TYPE_CHECKING:
    from leaflint.interpreter.state.domain import Domain
    from leaflint.project.project import Project
    from leaflint.source.file import SourceFile

STEPS_PER_UNIT: Final = 4_000
"""Statements that one statement of the main line may run before calls are no longer followed."""
STEPS_PER_RUN: Final = 8_000
_SMALL_BUDGET: Final = 200
"""For a statement that has used up its budget before, and for all once the run has used up its own."""
MAX_DEPTH: Final = 28
_CANCEL_INTERVAL: Final = 64
_VALUES_PER_STEP: Final = 24

Observer = Callable[[ast.AST, Value], None]


class Machine:
    domain: Domain
    frame: Frame

    def __init__(self, project: Project, file: SourceFile, path: Path, cancelled: Callable[[], bool] | None) -> None:
        self.project = project
        self.file = file
        self.path = path
        self.cancelled = cancelled
        self.lessons = project.taught()
        """What audits have met in each file."""
        self.observer: Observer | None = None
        """Told the value of each expression and assignment target."""
        self.namespaces: dict[FilePath, Namespace] = {}
        self.data_files: set[FilePath] = set()
        """The other files that the run has read, or looked for."""
        self.registering = False
        """It is running the statements that fill a registry."""
        self.is_program = False
        """The run began at a module's top level, so global state is fully known."""
        self.statement: ast.stmt = ast.Pass(lineno=1, col_offset=0, end_lineno=1, end_col_offset=0)
        self.iteration: Iteration | None = None
        self.shortened: Iteration | None = None
        """The turn of the innermost loop that is being run short."""
        self.loop_weight = 1
        self.catching: tuple[str, ...] = ()
        self.clock = 0
        self.steps = 0
        self._next_look = _CANCEL_INTERVAL
        self.allowance = STEPS_PER_RUN
        self.deadline = math.inf
        """Past this many steps, a call raises `Overdue`."""
        self._overdue: set[Hashable] = set()
        self.hurries_housekeeping = False
        """The run is only about one module, so what else its constructor sets off may be cut short."""
        self.steps_per_unit = self.step_limit = STEPS_PER_UNIT
        self._budgeted: ast.stmt | None = None
        self._costly: set[ast.stmt] = set()
        self.plain_loops: dict[ast.AST, bool] = {}
        """The loops that have been run, and whether each has so far made no use of its counter."""
        self.frames: list[Frame] = []
        """Of each call."""
        self.executed: set[ast.stmt] = set()
        self.reached: set[FunctionNode] = set()
        self.skipped: list[str] = []
        self.raised_at: Site | None = None
        """Where the program raised, if that ended the run."""
        self.mistakes: list[PythonRefuses] = []
        """What Python would refuse on this path."""
        self.refused: Value = None
        """The value that last made a check of the program fail."""
        self.exposed: dict[Function | Instance, Instance | None] = {}
        """Callbacks, each with its `self`, and objects, that unseen code holds and may use at any time."""
        self.shared: dict[Hashable, Value] = {}
        """Values that must be the same wherever the run meets them."""

    @property
    def exhausted(self) -> bool:
        return self.steps > self.step_limit

    @property
    def has_steps_left(self) -> bool:
        """Past this, even the main line is cut short."""
        return self.steps < 2 * self.allowance

    @property
    def must_stop_looping(self) -> bool:
        return not self.has_steps_left or (self.exhausted and not self.frame.is_main_line)

    def step(self, statement: ast.stmt) -> None:
        self.statement = statement
        self.executed.add(statement)
        self.steps += 1
        if self.steps >= self._next_look and self.cancelled is not None:
            self._next_look = self.steps + _CANCEL_INTERVAL
            if self.cancelled():
                raise Cancelled

    def count_work(self, values: int) -> None:
        """One statement can take as long as thousands, so going through many values counts as steps too."""
        self.steps += values // _VALUES_PER_STEP

    def renew_budget(self, statement: ast.stmt | None = None) -> None:
        """So that set-up code never spends what the training step needs."""
        if self.exhausted and self._budgeted is not None:
            self._costly.add(self._budgeted)
        is_short = statement in self._costly or self.steps > self.allowance
        if self.has_steps_left:
            self.step_limit = self.steps + min(_SMALL_BUDGET if is_short else STEPS_PER_UNIT, self.steps_per_unit)
        self._budgeted = statement

    @contextmanager
    def at_most(self, steps: int, work: Hashable) -> Iterator[None]:
        """Raises `Overdue` if the work takes longer, or at once if it did before and no registry may depend on it."""
        if work in self._overdue and not (self.is_program or self.registering):
            raise Overdue
        saved, self.deadline = self.deadline, min(self.deadline, self.steps + steps)
        try:
            yield
        except Overdue:
            if self.deadline < saved:
                self._overdue.add(work)
            raise
        finally:
            self.deadline = saved

    def give_up(self, what: str, node: ast.AST) -> None:
        self.domain.pass_over(node, node)
        if len(self.skipped) < 5:
            self.skipped.append(f"{self.frame.namespace.file.path}:{getattr(node, 'lineno', 1)}: {what}")

    def site(self, node: ast.AST) -> Site:
        self.clock += 1
        return Site(node, self.statement, self.frame, self.iteration, self.clock, self.domain.mode, self.catching)

    def unknown(self, node: ast.AST, *sources: Value, sort: Sort = "") -> Symbol:
        symbol = Symbol("unknown", "", sources, self.site(node))
        if sort:
            symbol.sort = sort
            symbol.inert = True
        return symbol

    def derive(self, how: Derivation, name: str, sources: tuple[Value, ...], node: ast.AST) -> Symbol:
        return Symbol(how, name, sources, self.site(node))

    def decide(
        self,
        key: Hashable,
        prefer: bool,
        node: ast.AST,
        basis: Basis = Basis.UNKNOWN,
        label: str = "",
    ) -> Decision:
        decision = self.path.decisions.get(key)
        if decision is None:
            decision = Decision(key, self.path.plan.get(key, prefer), basis, self.site(node), label)
            self.path.decisions[key] = decision
        return decision

    def assume(self, label: str, node: ast.AST, basis: Basis = Basis.ASSUMPTION) -> bool:
        """Goes on as if something likely were true. A finding that needs it becomes a warning that names it."""
        return self.decide(label, self.path.plan.get(ASSUMES_MORE, True), node, basis, label).taken

    def observed(self, value: Value) -> Value:
        """As `likely`, where a mere default is too little to go on: for the length of a list."""
        is_observed = isinstance(value, Symbol) and value.setting is not None and value.setting.is_observed
        return self.likely(value) if is_observed else value

    def likely(self, value: Value) -> Value:
        """The constant that a value holds on this path, counting defaults; otherwise the value itself."""
        if isinstance(value, Symbol):
            if value.known is not MISSING:
                return value.known
            setting = value.setting
            if setting is not None and value.likely is not MISSING and not setting.left_default:
                setting.pinned = True
                return value.likely
        return value
