"""Lists the ways through an outline, each as the calls that it makes."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Final

from leaflint.interpreter.state.frames import Iteration, Loop, Site
from leaflint.rules.order.flow.calls import Call, Kind
from leaflint.rules.order.flow.conditions import SYNCS, All, Due, Not, Recalled, Test, is_periodic
from leaflint.rules.order.flow.names import Key
from leaflint.rules.order.flow.outline import (
    Assignment,
    Branch,
    Helper,
    Jump,
    Outline,
    Repeat,
    TooLong,
    Window,
    calls_in,
    items_in,
)
from leaflint.rules.order.flow.roles import Roles

_MOST_WORK: Final = 20_000
_TURNS: Final = 2
_TURNS_WITH_WINDOWS: Final = 4
_DOUBTS: Final = (Kind.READ, Kind.WRITE, Kind.OTHER)


@dataclass(eq=False, slots=True)
class Path:
    events: list[tuple[Call, Site] | Key] = field(default_factory=list)
    """A key says that its variable is assigned anew."""


def pruned(outline: Outline, roles: Roles) -> Outline:
    """Without what cannot change the order, so that few tests are left."""
    subjects = roles.steppers | roles.scalers
    tested = repr([item.test for item in items_in(outline) if isinstance(item, Branch | Assignment) and item.test])

    def prune(block: Outline, keeps_jumps: tuple[type, ...]) -> Outline:
        kept: Outline = []
        for item in block:
            if isinstance(item, Call):
                is_idle = item.kind is Kind.UPDATE and item.subject not in roles.scalers
                kept += [] if is_idle or (item.kind is Kind.OTHER and item not in roles.doubts) else [item]
            elif isinstance(item, Assignment):
                is_read = (item.is_increment or item.test is not None) and repr(item.target) in tested
                kept += [item] if is_read or any(item.target in each for each in subjects) else []
            elif isinstance(item, Jump):
                kept.append(item)
            elif isinstance(item, Branch):
                sides = prune(item.body, keeps_jumps), prune(item.orelse, keeps_jumps)
                inner = list(items_in([*sides[0], *sides[1]]))
                jumps = [each.node for each in inner if isinstance(each, Jump)]
                steers = any(isinstance(each, keeps_jumps) or is_periodic(item.test) for each in jumps)
                if _acts(inner) or (steers and not _only_ends(jumps)):
                    kept.append(Branch(item.test, *sides))
                else:
                    kept += (each for each in inner if isinstance(each, Call) or _is_rebinding(each))
            else:
                kept += nested(item, keeps_jumps)
        return kept

    def nested(item: Repeat | Helper | Window, keeps_jumps: tuple[type, ...]) -> Outline:
        """A jump that only ends training is left out. One that ends a part of a step may decide what that part does."""
        kinds = {call.kind for call in calls_in(item.body)}
        if isinstance(item, Window):
            return [Window(prune(item.body, keeps_jumps))]
        if isinstance(item, Helper):
            body = prune(item.body, () if {Kind.BACKWARD, Kind.STEP} <= kinds else (ast.Return,))
            return [Helper(body)] if _acts(list(items_in(body))) else _loose(body)
        body = prune(item.body, () if Kind.STEP in kinds else (ast.Break, ast.Return))
        picks = bool(item.member) and any(item.member in call.subject for call in calls_in(body, Kind.STEP, Kind.CLEAR))
        is_single = item.is_single or picks or Kind.BACKWARD not in kinds
        return [Repeat(item.node, item.member, body, is_single)] if _acts(list(items_in(body))) else _loose(body)

    return prune(outline, ())


def _acts(items: list) -> bool:  # type: ignore[type-arg]
    return any(isinstance(each, Call) and each.kind not in _DOUBTS for each in items)


def _is_rebinding(item: object) -> bool:
    return isinstance(item, Assignment) and item.test is None


def _loose(block: Outline) -> Outline:
    return [each for each in items_in(block) if isinstance(each, Call) or _is_rebinding(each)]


def _only_ends(jumps: list[ast.stmt]) -> bool:
    return not any(isinstance(each, ast.Return | ast.Break | ast.Continue) for each in jumps)


def paths_through(outline: Outline, root: ast.AST, roles: Roles) -> Iterator[Path]:
    """Each question has one answer for a whole path. A function whose counter is not its own is called repeatedly."""
    pending: list[dict[Hashable, bool]] = [{}]
    work, wrapped, windows = 0, roles.steppers | roles.schedulers.keys(), _arguments_that_end_a_window(outline, root)
    while pending:
        answers = pending.pop()
        known = len(answers)
        walk = _Walk(answers, _MOST_WORK - work, wrapped, windows)
        walk.repeat(Repeat(root, "", outline), 1)
        work += walk.time
        asked = list(answers.items())
        pending += ({**dict(asked[:index]), asked[index][0]: False} for index in range(known, len(asked)))
        yield walk.path


def _arguments_that_end_a_window(outline: Outline, root: ast.AST) -> set[Key]:
    """Under such a one the function steps and clears, but not runs backward. So its caller counts the batches."""
    backwards = calls_in(outline, Kind.BACKWARD)
    scopes = {call.scope for call in calls_in(outline) if call.scope.node is root} if backwards else ()
    arguments = {scope.key(ast.Name(name)) for scope in scopes for name in scope.parameters}
    branches = [each for each in items_in(outline) if isinstance(each, Branch) and each.test in arguments]
    kinds = {each: {call.kind for call in calls_in(each.body)} for each in branches}
    ending = {str(each.test) for each in branches if kinds[each] >= {Kind.STEP, Kind.CLEAR}}
    others = (each for each in branches if Kind.BACKWARD in kinds[each] or _acts(list(items_in(each.orelse))))
    return ending - {each.test for each in others}


class _Walk:
    def __init__(self, answers: dict[Hashable, bool], allowance: int, wrapped: set[Key], windows: set[Key]) -> None:
        self.path, self.time = Path(), 0
        self._answers, self._allowance, self._wrapped, self._windows = answers, allowance, wrapped, windows
        self._turn: Iteration | None = None
        self._counts: Counter[Key] = Counter()
        self._members: dict[Key, Iteration] = {}
        self._recalled: dict[Key, bool] = {}
        self._first_period: tuple[Key, Key] | None = None
        self._syncs: bool | None = None

    def repeat(self, item: Repeat, turns: int) -> ast.stmt | None:
        outer, loop, index = self._turn, Loop(item.node, self.time, shortened=True), 0
        jump = None
        while index < (_TURNS_WITH_WINDOWS if loop.periodic and not item.is_single else turns):
            self._turn = outer if item.is_single else Iteration(loop, index, False, outer)
            if self._turn is not None and item.member:
                self._members[item.member] = self._turn
            jump, index = self._block(item.body), index + 1
            if jump is not None and not isinstance(jump, ast.Continue) and outer is not None:
                break
        self._turn = outer
        return None if isinstance(jump, ast.Break | ast.Continue) else jump

    def _block(self, block: Outline) -> ast.stmt | None:
        for item in block:
            self.time += 1
            if self.time > self._allowance:
                raise TooLong
            jump = None
            if isinstance(item, Call):
                self._call(item)
            elif isinstance(item, Assignment):
                self._assign(item)
            elif isinstance(item, Branch):
                jump = self._block(item.body if self._holds(item.test) else item.orelse)
            elif isinstance(item, Repeat):
                jump = self.repeat(item, 1 if item.is_single else _TURNS)
            elif isinstance(item, Helper):
                jump = self._block(item.body)
                jump = None if isinstance(jump, ast.Return) else jump
            elif isinstance(item, Window):
                self._syncs = self._is_due(SYNCS)
                jump = self._block(item.body)
            else:
                jump = item.node
            if jump is not None:
                return jump
        return None

    def _call(self, call: Call) -> None:
        if self._syncs is False and call.kind in (Kind.STEP, Kind.CLEAR) and call.subject in self._wrapped:
            return
        site = Site(call.node, call.statement, call.scope.frame, self._turn, self.time, None, ())
        self.path.events.append((call, site))

    def _assign(self, item: Assignment) -> None:
        if item.is_increment:
            self._counts[item.target] += 1
        elif item.test is not None:
            self._recalled[item.target] = self._holds(item.test)
        else:
            self.path.events.append(item.target)

    def _holds(self, test: Test) -> bool:
        match test:
            case bool():
                return test
            case Not(inner):
                return not self._holds(inner)
            case All(tests):
                return all(map(self._holds, tests))
            case Recalled(variable, inner):
                return self._recalled[variable] if variable in self._recalled else self._holds(inner)
            case Due():
                return self._is_due(test) if test is not SYNCS else self._syncs is not False
        return self._is_due(Due(test, 1, test)) if test in self._windows else self._answers.setdefault(test, True)

    def _is_due(self, due: Due) -> bool:
        """Two counters, or two periods, may or may not be in phase."""
        self._first_period = self._first_period or (due.counter, due.period)
        is_in_phase = (due.counter, due.period) == self._first_period or self._answers.setdefault(
            (due.counter, due.period), True
        )
        turn = self._members.get(due.counter.rstrip("'"), self._turn)
        assert turn is not None
        turn.loop.periodic = True
        count = self._counts.get(due.counter, turn.index)
        return (count + due.offset + (not is_in_phase)) % 2 == 0
