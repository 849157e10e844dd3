"""Cuts a function down to its calls, and to the branches and loops around them. The file's own helpers are put in."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Final, TypeAlias

from leaflint.index import signs, syntax
from leaflint.index.facts import Facts, facts_of
from leaflint.index.functions import TOP_LEVEL, Entry
from leaflint.interpreter.state.frames import Frame, Namespace, Site
from leaflint.rules.order.flow.calls import CLIPS, Call, Kind, classify
from leaflint.rules.order.flow.conditions import Test, is_periodic, key_of_counter, read_test
from leaflint.rules.order.flow.names import SELF, Key, Scope, is_path
from leaflint.source.file import SourceFile

_DEEPEST_HELPER: Final = 3
_MOST_STATEMENTS: Final = 3_000
_WORDS: Final = ("backward", "manual_backward", "zero_grad", "step", "unscale_", "grad", *CLIPS)


@dataclass(eq=False, slots=True)
class Branch:
    test: Test
    body: Outline
    orelse: Outline


@dataclass(eq=False, slots=True)
class Repeat:
    node: ast.AST
    member: Key
    """What the keys of its targets start with."""
    body: Outline
    is_single: bool = False


@dataclass(eq=False, slots=True)
class Helper:
    body: Outline


@dataclass(eq=False, slots=True)
class Window:
    """Accelerate's `accumulate`, in which optimizers and schedulers act only at the last micro-batch."""

    body: Outline


@dataclass(eq=False, slots=True)
class Jump:
    node: ast.stmt


@dataclass(eq=False, slots=True)
class Assignment:
    target: Key
    test: Test | None = None
    """Its value, if that depends on a counter."""
    is_increment: bool = False


Item: TypeAlias = Call | Branch | Repeat | Helper | Window | Jump | Assignment
Outline: TypeAlias = list[Item]


def items_in(outline: Outline) -> Iterator[Item]:
    for item in outline:
        yield item
        yield from items_in(getattr(item, "body", []))
        yield from items_in(getattr(item, "orelse", []))


def calls_in(outline: Outline, *kinds: Kind) -> list[Call]:
    return [each for each in items_in(outline) if isinstance(each, Call) and (not kinds or each.kind in kinds)]


class TooLong(Exception):
    """A function has more statements or paths than are worth the time."""


class Outliner:
    def __init__(self, file: SourceFile) -> None:
        self._file, self._functions = file, signs.of(file).functions
        self._top = Scope(file, TOP_LEVEL, Namespace(file.path, file).frame())
        self.helpers: set[Entry] = set()
        """Those of the last outline."""
        self._statements = 0

    @cached_property
    def relevant(self) -> set[Entry]:
        """The functions that touch gradients, or call one that does."""
        return self._functions.leading_to(e for e, facts in self._functions.facts.items() if _touches(facts))

    def outline(self, entry: Entry) -> Outline:
        self.helpers, self._statements = set(), 0
        scope = self.scope_of(entry)
        return self._block(entry.chapter or scope.node.body, scope)

    def scope_of(self, entry: Entry) -> Scope:
        if entry.function is None:
            return self._top
        outers = (each for each in entry.enclosing if isinstance(each, syntax.FUNCTIONS))
        around = [each for outer in outers for each in self._by_name[outer.name] if each.function is outer]
        outer = self.scope_of(around[-1]) if around else self._top
        return Scope(self._file, entry, Frame(self._top.frame.namespace, {}), outer=outer)

    def _block(self, block: list[ast.stmt], scope: Scope) -> Outline:
        self._statements += len(block)
        if self._statements > _MOST_STATEMENTS:
            raise TooLong
        return [item for statement in block for item in self._statement(statement, scope)]

    def _statement(self, node: ast.stmt, scope: Scope) -> Iterator[Item]:
        if isinstance(node, ast.If):
            yield from self._expression(node.test, node, scope)
            body, orelse = self._block(node.body, scope), self._block(node.orelse, scope)
            yield from [Branch(read_test(node.test, scope, node), body, orelse)] if body or orelse else ()
        elif isinstance(node, ast.For | ast.AsyncFor | ast.While):
            yield from self._loop(node, scope)
        elif isinstance(node, ast.With | ast.AsyncWith):
            body = self._block(node.body, scope)
            yield from [Window(body)] if any(_opens_a_window(each.context_expr, scope) for each in node.items) else body
        elif isinstance(node, ast.Try | ast.TryStar):
            yield from self._block([*node.body, *node.orelse, *node.finalbody], scope)
        elif isinstance(node, ast.Match):
            chain: Outline = []
            for case in reversed(node.cases):
                chain = [
                    Branch(f"{scope.key(node.subject)} {ast.dump(case.pattern)}", self._block(case.body, scope), chain)
                ]
            yield from chain
        elif not isinstance(node, syntax.DEFINITIONS):
            yield from self._expression(node, node, scope)
            yield from _assignments(node, scope)
            if isinstance(node, ast.Return | ast.Break | ast.Continue) or syntax.gives_up([node]):
                yield Jump(node)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, scope: Scope) -> Iterator[Item]:
        if isinstance(node, ast.While):
            yield Repeat(node, "", self._block(node.body, scope))
            return
        source, home = scope.meaning(node.iter)
        written_out = source.elts if isinstance(source, ast.List | ast.Tuple) else []
        if written_out and all(map(is_path, written_out)) and isinstance(node.target, ast.Name):
            for element in written_out:
                scope.members[node.target.id] = home.key(element)
                yield Repeat(node, "", self._block(node.body, scope), is_single=True)
            return
        member = _bind_members(node.target, node.iter, scope)
        is_single = ast.unparse(source) == "range(1)" or len(written_out) == 1
        yield Repeat(node, member, self._block(node.body, scope), is_single)

    def _expression(self, node: ast.AST, statement: ast.stmt, scope: Scope, is_sure: bool = True) -> Iterator[Item]:
        """`is_sure` is False for a part that may not run, or not now."""
        if isinstance(node, ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp):
            for each in node.generators:
                _bind_members(each.target, each.iter, scope)
            is_sure = is_sure and isinstance(node, ast.ListComp) and not any(each.ifs for each in node.generators)
        is_sure = is_sure and not isinstance(node, ast.Lambda | ast.IfExp | ast.BoolOp)
        method = node.func if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.Name | ast.Constant | ast.expr_context):
                yield from self._expression(
                    method.value if method and child is method else child, statement, scope, is_sure
                )
        is_dropped = isinstance(statement, ast.Expr) and statement.value is node  # Its brackets are forgotten.
        if isinstance(node, ast.Attribute) and node.attr in ("backward", "zero_grad") and not is_dropped:
            yield Call(Kind.WRITE, node, statement, scope)  # Someone else is to call it.
        elif isinstance(node, ast.Attribute) and node.attr == "grad":
            yield Call(Kind.WRITE if _writes_grad(statement) else Kind.READ, node, statement, scope)
        elif isinstance(node, ast.Call):
            found = self._call(node, statement, scope)
            is_doubtful = not is_sure and any(each.kind is not Kind.OTHER for each in calls_in(found))
            yield from [Call(Kind.WRITE, node, statement, scope)] if is_doubtful else found

    def _call(self, node: ast.Call, statement: ast.stmt, scope: Scope) -> Outline:
        entry = self._callee(node, scope)
        if entry is not None and entry not in self.relevant:
            return [] if not _is_a_hook(entry) else list(filter(None, [classify(node, statement, scope)]))
        if entry is None or entry.function is None:
            return list(filter(None, [classify(node, statement, scope)]))
        if scope.frame.depth >= _DEEPEST_HELPER or syntax.is_generator(entry.function) or _trains_alone(entry):
            return [Call(Kind.WRITE, node, statement, scope)]
        inner = self.scope_of(entry)
        inner.frame.caller, inner.frame.depth = (
            Site(node, statement, scope.frame, None, 0, None, ()),
            scope.frame.depth + 1,
        )
        if inner.outer is not None and inner.outer.node is scope.node:
            inner.outer = scope
        names = inner.parameters[bool(inner.receiver) :]
        inner.given = {name: (each, scope) for name, each in zip(names, node.args, strict=False)}
        inner.given |= {each.arg: (each.value, scope) for each in node.keywords if each.arg}
        self.helpers.add(entry)
        return [Helper(self._block(entry.function.body, inner))]

    def _callee(self, node: ast.Call, scope: Scope) -> Entry | None:
        """A function of this file: one that is in scope, or a method of the caller's own class or of its bases here."""
        name = syntax.last_name(node)
        found = self._by_name.get(name, [])
        if found and isinstance(node.func, ast.Name):
            home = scope.home_of(name).node
            found = [each for each in found if (each.enclosing[-1] if each.enclosing else self._file.tree) is home]
            return found[0] if len(found) == 1 else None
        if not found or not isinstance(node.func, ast.Attribute) or scope.key(node.func.value) != SELF:
            return None
        classes = [each for each in scope.entry.enclosing if isinstance(each, ast.ClassDef)][-1:]
        for cls in classes:
            if own := [each for each in found if each.enclosing[-1:] == (cls,)]:
                return own[-1]
            bases = (b for base in cls.bases for b in syntax.binders(self._file.tree).get(syntax.last_name(base), ()))
            classes += (each for each in bases if isinstance(each, ast.ClassDef) and each not in classes)
        return None

    @cached_property
    def _by_name(self) -> dict[str, list[Entry]]:
        found: dict[str, list[Entry]] = {}
        for entry in self._functions.facts:
            found.setdefault(entry.function.name if entry.function else "", []).append(entry)
        return found


def _touches(facts: Facts) -> bool:
    return "update" in facts.calls or not facts.attributes.isdisjoint(_WORDS) or not CLIPS.isdisjoint(facts.names)


def _is_a_hook(entry: Entry) -> bool:
    """It does nothing, so a subclass is to fill it in."""
    body = entry.function.body if entry.function else []
    return all(isinstance(s, ast.Pass | ast.Raise) or isinstance(getattr(s, "value", 0), ast.Constant) for s in body)


def _trains_alone(entry: Entry) -> bool:
    """It has a whole training loop, so its callers can add nothing."""
    body = syntax.statements_in(entry.function.body if entry.function else [])
    loops = (facts_of(each) for each in body if isinstance(each, ast.For | ast.While))
    return any("backward" in facts.calls and signs.steps(facts) for facts in loops)


def _writes_grad(statement: ast.stmt) -> bool:
    facts = facts_of(statement)
    is_assigned = "grad" in facts.assigned or any(
        facts_of(each).mentions("grad") for each in syntax.targets_of(statement)
    )
    return is_assigned or any(name.endswith("_") and not name.endswith("__") for name in facts.calls)


def _bind_members(target: ast.expr, source: ast.expr, scope: Scope) -> Key:
    match source:
        case ast.Call(ast.Attribute(inner, "values" | "items")) | ast.Call(ast.Name("enumerate"), [inner, *_]):
            source = inner
    member = f"each({scope.key(source)})"
    names = [each.id for each in ast.walk(target) if isinstance(each, ast.Name)]
    # The last is the member itself, in `for index, member in enumerate(...)` and in `for key, member in ....items()`.
    scope.members |= {name: member + "'" * position for position, name in enumerate(reversed(names))}
    return member


def _assignments(node: ast.stmt, scope: Scope) -> Iterator[Assignment]:
    value = getattr(node, "value", None)
    if isinstance(value, ast.Call) and syntax.last_name(value) == "optimizers":
        return  # Lightning gives the same ones each time.
    for target in syntax.targets_of(node):
        key = key_of_counter(target, scope)
        if isinstance(node, ast.AugAssign):
            yield Assignment(key, is_increment=isinstance(node.op, ast.Add))
        elif (
            isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add) and key_of_counter(value.left, scope) == key
        ):
            yield Assignment(key, is_increment=True)
        else:
            is_a_test = isinstance(value, ast.Compare | ast.BoolOp | ast.UnaryOp)
            test = read_test(value, scope, None) if value and is_a_test else None
            yield Assignment(key, test if test and is_periodic(test) else None)


def _opens_a_window(context: ast.expr, scope: Scope) -> bool:
    """Not if the file makes its accelerator with a window of one batch."""
    if not isinstance(context, ast.Call) or not isinstance(context.func, ast.Attribute):
        return False
    makers = [maker for maker, _ in scope.makers(context.func.value)] if context.func.attr == "accumulate" else None
    return makers is not None and (not makers or any(map(_may_accumulate, makers)))


def _may_accumulate(maker: ast.Call) -> bool:
    given = (each.value for each in maker.keywords if each.arg is None or each.arg.startswith("gradient_accumulation"))
    return syntax.last_name(maker) != "Accelerator" or any(getattr(each, "value", None) != 1 for each in given)
