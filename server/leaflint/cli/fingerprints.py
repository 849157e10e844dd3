"""What a finding is, apart from where its lines are."""

from __future__ import annotations

import ast
import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from leaflint.index.syntax import DEFINITIONS
from leaflint.rules.finding import Finding
from leaflint.source.file import SourceFile


@dataclass(frozen=True, slots=True)
class Fingerprint:
    code: str
    path: str
    scope: tuple[str, ...]
    """The classes and functions around it."""
    statement: str
    """The tree of its statement, so layout and comments do not count."""
    shape: str
    """The same without the names of variables and the values of constants."""
    neighbours: tuple[str, ...]
    """The statements before and after it."""

    @classmethod
    def of(cls, finding: Finding, file: SourceFile, path: str) -> Fingerprint:
        line = finding.span.line
        around = [node for node in _enclosing(file.tree, line) if isinstance(node, ast.stmt)]
        scope = tuple(node.name for node in around if isinstance(node, DEFINITIONS))
        if not around:
            return cls(finding.code, path, scope, file.line(line).strip(), "", ())
        block = [node for node in ast.iter_child_nodes([file.tree, *around][-2]) if isinstance(node, ast.stmt)]
        position = block.index(around[-1]) if around[-1] in block else -2
        neighbours = tuple(_described(node) for node in block[max(position - 1, 0) : position + 2])
        return cls(finding.code, path, scope, _described(around[-1]), _described(around[-1], names=False), neighbours)


def digests(fingerprints: Iterable[Fingerprint]) -> list[str]:
    """A text for each, which stays the same when lines move. Twins are numbered in their order."""
    seen: Counter[str] = Counter()
    texts = []
    for each in fingerprints:
        digest = hashlib.sha256(ascii((each.code, each.path, each.scope, each.statement)).encode()).hexdigest()[:20]
        seen[digest] += 1
        texts.append(f"{digest}:{seen[digest]}")
    return texts


def _enclosing(node: ast.AST, line: int) -> list[ast.AST]:
    """From the outermost statement inwards."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.match_case) and (inner := _enclosing(child, line)):
            return inner
        if isinstance(child, ast.stmt | ast.ExceptHandler) and child.lineno <= line <= (child.end_lineno or 0):
            return [child, *_enclosing(child, line)]
    return []


def _described(statement: ast.stmt, *, names: bool = True) -> str:
    """Without the blocks under it. Unlike `ast.dump`, it reads the same on every Python."""
    words = []
    pending: list[ast.AST] = [statement]
    while pending:
        node = pending.pop()
        words.append(type(node).__name__)
        if isinstance(node, ast.Attribute):
            words.append(node.attr)
        elif names and isinstance(node, ast.Name | ast.Constant):
            words.append(node.id if isinstance(node, ast.Name) else type(node.value).__name__ + _short(node.value))
        pending += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt))
    return " ".join(words)


def _short(constant: object) -> str:
    return hex(constant) if isinstance(constant, int) else repr(constant)  # Python refuses huge decimal numbers.
