"""Why no run came to a training step."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Set
from dataclasses import replace

from leaflint.explore.sites import Reason
from leaflint.index import signs, syntax
from leaflint.source.file import SourceFile
from leaflint.source.span import Span


def reason_for(file: SourceFile, site: ast.AST, executed: Set[ast.stmt], shortfalls: Iterable[str]) -> Reason:
    """`shortfalls` are what ran out of budget or what Python refused, each after its path and line."""
    line = getattr(site, "lineno", 0)
    functions = [e.function for e in signs.of(file).functions.facts if e.function and _holds(e.function, line)]
    scope = functions[-1] if functions else file.tree
    chain = [each for each in syntax.statements_in(scope.body) if _holds(each, line)]
    if site is scope and not executed.isdisjoint(scope.body):
        return Reason(_head(file, site), "it runs, but is not seen to return a loss to a trainer")
    if chain and chain[-1] in executed:
        return Reason(file.span(site), "this call runs, but is not known to be PyTorch's backward")
    if (reason := _shortfall(file, scope, line, shortfalls)) is not None:
        return reason
    if not isinstance(scope, ast.Module) and executed.isdisjoint(scope.body):
        return Reason(_head(file, scope), f"no run gets into `{scope.name}`, from a caller or by itself")
    block = scope.body
    for statement in chain:
        if statement not in executed:
            break
        block = next(each for each in syntax.blocks(statement) if any(_holds(inner, line) for inner in each))
        if executed.isdisjoint(block):
            return Reason(_head(file, statement), _why_not_entered(statement, block))
    last = next((each for each in reversed(block) if each in executed and each.lineno < line), block[0])
    return Reason(_head(file, last), "every path that was tried leaves here, by an error, an exit or a jump")


def _holds(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or statement.lineno)


def _head(file: SourceFile, statement: ast.AST) -> Span:
    """Its first line."""
    span = file.span(statement)
    return replace(span, end_line=span.line, end_column=len(file.line(span.line).rstrip()))


def _shortfall(file: SourceFile, scope: ast.AST, line: int, shortfalls: Iterable[str]) -> Reason | None:
    for note in shortfalls:
        number, _, what = note.removeprefix(f"{file.path}:").partition(": ")
        if number.isdecimal() and getattr(scope, "lineno", 0) <= int(number) <= line:
            return Reason(Span(file.path, int(number), 0, int(number), len(file.line(int(number)).rstrip())), what)
    return None


def _why_not_entered(statement: ast.stmt, block: list[ast.stmt]) -> str:
    if isinstance(statement, ast.If):
        return f"this test is {'false' if block is statement.body else 'true'} on every path that was tried"
    if isinstance(statement, ast.For | ast.AsyncFor | ast.While):
        return "this loop has no turn on any path that was tried"
    if isinstance(statement, ast.Try | ast.TryStar):
        return "the step is in a handler, which runs only after an error"
    return "no path that was tried gets into this block"
