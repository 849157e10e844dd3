"""A term that is computed for the loss, and then overwritten or left out."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from ....explain import flow, source
from ....explain.story import Story, Weight
from ....record.journal import Operation, Trace, journal
from ....record.nodes import Walk
from ....record.recorder import ESCAPES, LOSSES, QUOTIENTS, SUMS
from ....sites import Place, Site, place_of
from ...findings import When, hint, story
from ...parameters import Pass
from ..base import Check
from .sums import REDUCING, Term, has_graph, terms_of

if TYPE_CHECKING:
    from ...session import Session

_LOGGING = ESCAPES | {"detach", ".data"}
_SCORING = LOSSES | REDUCING | {"norm", "linalg_norm", "linalg_vector_norm"}
_MOST_KEPT = 1024
_ROUNDS = 4
"""How often the number from one instruction is looked into."""


class DroppedTerms(Check):
    """To compute a number with a graph and only log it is common. So the source has to show that more was meant."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._numbers: list[Operation] = []
        """The single numbers with a graph that were made since the last training step."""
        self._passes: list[Pass] = []
        self._looks: dict[Site, int] = {}
        self._summed_before: dict[Operation, Pass] = {}
        """The parts of the last training step's losses."""

    def operations(self, recent: list[Operation]) -> None:
        self._numbers += [one for one in recent if one.rank == 0 and one.tracked]
        del self._numbers[:-_MOST_KEPT]

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        self._passes = [*self._passes[-_MOST_KEPT:], begun]

    def gap(self) -> None:
        self._numbers, self._passes, self._summed_before = [], [], {}

    def next_round(self) -> None:
        passes, self._passes = self._passes, []
        if not passes:
            return
        # The forward pass of the next step has run by now.
        numbers = [one for one in self._numbers if one.serial < passes[-1].serial]
        self._numbers = self._numbers[len(numbers) :]
        if not self.session.is_whole:
            return
        terms = [(done, term) for done in passes for term in terms_of(done.roots)]
        summed = {one: done for done, term in terms for one in _parts(term)}
        earlier, self._summed_before = self._summed_before, summed
        for one in summed:
            self.findings.acquit(("left out", one.site))
        others = [one for one in numbers if one not in summed and self._looks.get(one.site, 0) < _ROUNDS]
        if not others:
            return
        for site in {one.site for one in others}:
            self._looks[site] = self._looks.get(site, 0) + 1
        reached = flow.in_graph(root for done in passes for root in done.roots)
        used = {use.source for one in journal.operations if one.name not in _LOGGING for use in one.inputs}
        ends = [one for one in others if one not in reached and one not in used]
        for end in {one.site: one for one in ends}.values():
            scores = [term.source for term in terms_of([end]) if _is_a_score(term)]
            lost = [one for one in scores if one not in reached and one not in earlier]
            twin = next((one for one in summed if one.site == end.site and one.serial > end.serial), None)
            if lost and twin is not None:
                self._judge_turns(twin, 1 + sum(one.site == end.site for one in ends), summed[twin])
            elif lost and _is_thrown_away(end):
                self.findings.suspect(("thrown away", end.site), partial(_thrown_away, end), When.SOON)
            elif lost and (done := _too_late_for(end, earlier)) is not None:
                self.findings.suspect(("late", end.site), partial(_added_late, end, done), When.SOON)
            elif lost:
                self._judge(end, lost[0], summed, reached)

    def _judge_turns(self, last: Operation, turns: int, done: Pass) -> None:
        """One line computed so many losses, and only the last reached a backward."""
        if (place := _overwritten_in_loop(last, done)) is not None:
            self.findings.suspect(("turns", place), partial(_last_turn, place, done), When.SOON)
        elif last.name in QUOTIENTS and last.factor == turns and len(self.session.round) == 1:
            self.findings.suspect(("turns", last.site), partial(_last_batch, last, turns, done), When.SOON)

    def _judge(self, end: Operation, lost: Operation, summed: dict[Operation, Pass], reached: set[Operation]) -> None:
        for later in sorted(summed, key=lambda one: one.serial):
            places = _overwritten_by(end, later) if later.serial > end.serial else None
            if places is not None and _shares_forward(lost, reached):
                # One that is computed from the same tensors is another form of the same loss.
                is_meant = _given(lost) <= {trace for one in reached for trace in _operands(one)}
                is_meant &= end.name not in SUMS and _given(later) <= _given(lost) and lost.name in LOSSES
                build = partial(_overwritten, *places, summed[later], is_meant=is_meant)
                self.findings.suspect(("overwritten", places), build, When.SOON)
                return
        trained = next((summed[one] for term in terms_of([end]) for one in _parts(term) if one in summed), None)
        if trained is not None and end.name in SUMS:
            self.findings.suspect(("left out", end.site), partial(_left_out, end, lost, trained), When.STOPPED, times=2)


def _parts(term: Term) -> list[Operation]:
    return [*(link.operation for link in term.links), term.source]


def _is_a_score(term: Term) -> bool:
    """As opposed to a layer's output for a batch of one. A term with a weight of 0 is turned off."""
    return term.weight() != 0 and any(one.name in _SCORING for one in _parts(term))


def _operands(operation: Operation) -> set[Trace]:
    return {use.trace for use in operation.inputs}


def _given(term: Operation) -> set[Trace]:
    return {trace for one in terms_of([term]) for trace in _operands(one.source)}


def _shares_forward(lost: Operation, reached: set[Operation]) -> bool:
    """A loss from a forward pass of its own, which is read out, is an evaluation."""
    if not flow.in_graph([lost]).isdisjoint(reached):
        return True
    readers = (one for one in journal.operations if one.name in _LOGGING and one.inputs)
    return not any(has_graph(one.inputs[0]) and lost in flow.in_graph([one.inputs[0].source]) for one in readers)


def _assignments(operation: Operation) -> Iterator[tuple[Place, ast.Assign | ast.AugAssign, str]]:
    """The statements that assign an operation's result: its own, and those of the callers that it is returned to."""
    for place in map(place_of, operation.site):
        statement = source.statement_at(place)
        if isinstance(statement, (ast.Assign, ast.AugAssign)):
            target = source.targets(statement)[0]
            # An item whose key varies is another one each time.
            if not isinstance(target, ast.Subscript) or isinstance(target.slice, ast.Constant):
                yield place, statement, ast.unparse(target)
        if source.returner(place) is None:
            return


def _overwritten_in_loop(end: Operation, done: Pass) -> Place | None:
    running = source.loops_of(done.site)
    for place, _, _ in _assignments(end):
        if any((place.path, loop.lineno) not in running for loop in source.loops_around(place)):
            return place
    return None


def _is_thrown_away(end: Operation) -> bool:
    """As by a line that begins with `+`, and was meant to continue the one before."""
    statement = source.statement_at(place_of(end.site[0])) if end.site else None
    return isinstance(statement, ast.Expr) and isinstance(statement.value, (ast.UnaryOp, ast.BinOp))


def _too_late_for(end: Operation, earlier: dict[Operation, Pass]) -> Pass | None:
    """The backward that had already run on a variable when a term was added to that variable."""
    done = next((earlier[use.source] for use in end.inputs if use.source in earlier), None)
    if done is None or end.name not in SUMS or not done.site:
        return None
    backward = place_of(done.site[0])
    is_same = (
        name in source.names_read(backward) and source.scope_at(place) is source.scope_at(backward)
        for place, _, name in _assignments(end)
    )
    return done if any(is_same) else None


def _overwritten_by(end: Operation, later: Operation) -> tuple[Place, Place] | None:
    for first, earlier, name in _assignments(end):
        for second, statement, target in _assignments(later):
            if target != name or second <= first or source.scope_at(first) is not source.scope_at(second):
                continue
            reads = any(ast.unparse(node) == name for node in ast.walk(statement.value) if isinstance(node, ast.expr))
            if statement is earlier or reads or isinstance(statement, ast.AugAssign):
                continue
            # Separate loops, as for evaluation and for training, only happen to use one name.
            loops, later_loops = (set(source.loops_around(place)) for place in (first, second))
            if loops <= later_loops or (end.name in SUMS and later_loops <= loops):
                return first, second
    return None


def _last_turn(place: Place, done: Pass) -> Story:
    made = story("loss-term", "the loss is overwritten in each turn of a loop, so only the last turn trains")
    made.blame = place
    made.add(place, "each turn replaces what the turn before computed")
    made.add_site(done.site, "this backward comes after the loop")
    made.advice = "Add the turns up with `+=`, starting from 0 before the loop, or call backward inside it."
    return made


def _last_batch(last: Operation, turns: int, done: Pass) -> Story:
    made = story("loss-term", f"only the last of {turns} micro-batches gets a backward, so the others train nothing")
    made.add_site(last.site, f"each loss is divided by {turns} here, as if all were added up")
    made.add_site(done.site, "this backward runs for only one of them")
    made.advice = "Call backward for every micro-batch, and only the step for the last."
    return made


def _thrown_away(end: Operation) -> Story:
    made = story("loss-term", "a term is computed and thrown away, so it trains nothing", end.site)
    made.add_site(end.site, "this is a statement of its own, whose result is not kept")
    made.advice = "Put brackets around a sum that goes over several lines."
    return made


def _added_late(total: Operation, done: Pass) -> Story:
    made = story("loss-term", "a term is added to the loss after its backward, so it trains nothing", total.site)
    made.add_site(done.site, "backward runs here")
    made.add_site(total.site, "the term is added here")
    made.advice = "Add every term before backward."
    return made


def _overwritten(first: Place, second: Place, done: Pass, *, is_meant: bool) -> Story:
    made = story("loss-term", "a term of the loss is overwritten before backward, so it trains nothing")
    made.blame = second
    made.add(first, "the term is computed here")
    made.add(second, "this assignment replaces it")
    made.add_site(done.site, "backward gets only the second", Weight.DETAIL)
    made.advice = "Add to the loss with `+=`, or do not compute the term that is replaced."
    return hint(made) if is_meant else made


def _left_out(total: Operation, lost: Operation, done: Pass) -> Story:
    made = story("loss-term", "a term is added to the loss, but backward gets the loss without it", total.site)
    made.add_site(lost.site, "the term is computed here", Weight.DETAIL)
    made.add_site(total.site, "this sum reaches no backward")
    made.add_site(done.site, "this backward gets only a part of it")
    made.advice = "Call backward on the whole sum."
    return made
