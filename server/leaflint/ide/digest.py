"""What the runs of one entry point showed of a file. A run takes about 4 kB a statement, so only this is kept."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from leaflint.ide.backward_facts import Call, backward_fact, calls_in
from leaflint.ide.facts import Facts, IsCancelled
from leaflint.ide.paths import Paths
from leaflint.ide.recording import Origin
from leaflint.ide.tensor_facts import Seen, tensor_fact
from leaflint.index.syntax import FunctionNode
from leaflint.interpreter.state.errors import Cancelled
from leaflint.source.file import SourceFile


@dataclass
class Digest:
    origin: Origin
    tensors: defaultdict[ast.AST, Seen] = field(default_factory=lambda: defaultdict(Seen))
    backwards: defaultdict[ast.Call, list[Call]] = field(default_factory=lambda: defaultdict(list))
    reached: set[FunctionNode] = field(default_factory=set)
    steps: int = 0

    def has_seen(self, lines: range) -> bool:
        return any(_is_on(node, lines) for node in (*self.tensors, *self.backwards))


def digest_of(origin: Origin, cancelled: IsCancelled) -> Digest:
    digest, paths = Digest(origin), Paths(origin, cancelled)
    for recording in paths:
        for node in recording.nodes():
            if cancelled is not None and cancelled():
                raise Cancelled
            digest.tensors[node].add(recording, node)
        for node, call in calls_in(recording):
            digest.backwards[node].append(call)
        digest.reached |= recording.world.m.reached
    digest.steps = paths.steps
    for seen in digest.tensors.values():
        seen.is_sample &= paths.is_sample
    for call in (call for calls in digest.backwards.values() for call in calls):
        call.is_sample &= paths.is_sample
        call.is_covered = paths.is_covered or not call.is_sample
    return digest


def facts_from(digests: Iterable[Digest], file: SourceFile, lines: range) -> Facts:
    """What holds in all of them, of the code that lies on some lines, wholly or in part."""
    tensors: defaultdict[ast.AST, list[Seen]] = defaultdict(list)
    backwards: defaultdict[ast.Call, list[Call]] = defaultdict(list)
    for digest in digests:
        for node, seen in digest.tensors.items():
            if _is_on(node, lines):
                tensors[node].append(seen)
        for call, calls in digest.backwards.items():
            if _is_on(call, lines):
                backwards[call] += calls
    of_tensors = (tensor_fact(file, node, seen) for node, seen in tensors.items())
    of_backwards = (backward_fact(file, node, calls) for node, calls in backwards.items())
    return Facts(
        tuple(sorted(filter(None, of_tensors), key=lambda fact: fact.span)),
        tuple(sorted(of_backwards, key=lambda fact: fact.span)),
    )


def _is_on(node: Any, lines: range) -> bool:
    return bool(node.lineno < lines.stop and lines.start <= node.end_lineno)
