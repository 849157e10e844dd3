"""Watches one run, and notes each value as it was when the code met it. The engine's tensors change afterwards."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from leaflint.ide.module_calls import ModuleCall, ModuleCalls
from leaflint.ide.names import Names
from leaflint.index.functions import Entry
from leaflint.interpreter.state.values import Library, Symbol, Value
from leaflint.model.events import Backward
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import Cut, Maybe, Node, Tensor, upstream
from leaflint.model.unknown import shadows
from leaflint.model.world import World
from leaflint.project.project import Project
from leaflint.source.file import SourceFile


@dataclass(frozen=True, slots=True)
class Origin:
    """An entry point of a script, and the file whose code is watched while it runs."""

    project: Project
    script: SourceFile
    entry: Entry
    watched: SourceFile


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A tensor as it was at one moment of a run."""

    tensor: Tensor
    time: int
    statement: ast.stmt
    leaf: Maybe
    requires_grad: Maybe
    node: Node | None
    cut: Cut | None
    version: int
    grad_mode: Maybe
    is_guess: bool = False
    """It is not sure to be a tensor."""


class Recording:
    def __init__(self, world: World, origin: Origin) -> None:
        self.world = world
        self.origin = origin
        self.module_calls = world.running = ModuleCalls(world.m)
        self.variables: dict[Node, dict[ModuleCall | None, dict[Tensor, ast.expr]]] = {}
        """The names that each op's results were given, in each call of a module that it passed through."""
        self.names = Names(world)
        self.snapshots: dict[ast.AST, list[Snapshot]] = {}
        """Of the file that is watched, as are the next three."""
        self.unknowns: dict[ast.AST, list[tuple[Value, Maybe]]] = {}
        """Each with the grad mode."""
        self.others: set[ast.AST] = set()
        """Where something was seen that is surely no tensor."""
        self.backwards: dict[Backward, dict[Tensor, Maybe]] = {}
        """Each with the parameters of that moment, and whether they required grad."""
        self.cuts: dict[Node | Tensor, Cut | None] = {}
        """The cuts behind each leaf, and behind each node's result."""
        self.has_short_loop = False

    def observe(self, node: ast.AST, value: Value) -> None:
        m = self.world.m
        is_here = m.frame.namespace.file is self.origin.watched
        self.has_short_loop |= m.shortened is not None
        if isinstance(getattr(node, "ctx", None), ast.Store) or isinstance(node, ast.arg):
            self.names.note(node, value)
        if (tensor := shadows.known_tensor(value)) is not None:
            graph.refresh(self.world, tensor)
            self.cuts.setdefault(tensor.node or tensor, tensor.cut)
            if tensor.node and isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
                in_call = self.variables.setdefault(tensor.node, {}).setdefault(self.module_calls.current, {})
                in_call.setdefault(tensor, node)
        if not is_here:
            return
        if isinstance(value, Tensor):
            self.snapshots.setdefault(node, []).append(
                self.snapshot(value, m.clock, m.statement, self.world.mode.enabled)
            )
        elif isinstance(value, Library) or (isinstance(value, Symbol) and not value.sort):
            self.unknowns.setdefault(node, []).append((value, self.world.mode.enabled))
        else:
            self.others.add(node)
        backward = self.world.last_backward
        if backward is not None and backward.site.node is node and backward not in self.backwards:
            self.backwards[backward] = {tensor: tensor.requires_grad for tensor in self.world.leaves}

    @staticmethod
    def snapshot(tensor: Tensor, time: int, statement: ast.stmt, grad_mode: Maybe) -> Snapshot:
        leaf, version = tensor.is_leaf, len(tensor.writes)
        return Snapshot(
            tensor, time, statement, leaf, tensor.requires_grad, tensor.node, tensor.cut, version, grad_mode
        )

    def nodes(self) -> Iterable[ast.AST]:
        """The code that was seen."""
        return self.snapshots | self.unknowns | dict.fromkeys(self.others)

    @cached_property
    def first_choice(self) -> float:
        """The time from which another path may differ. Ask once the run has ended."""
        return min((choice.site.time for choice in self.world.m.path.decisions.values()), default=0)

    def required_grad(self, leaf: Tensor) -> Maybe:
        """Whether a tensor that an edge ends on did, whatever has become of it since."""
        return True if leaf in self._leaves else leaf.requires_grad if leaf.node is None else None

    @cached_property
    def unknown_calls(self) -> set[Node]:
        """Those that some backward goes through. Ask once the run has ended."""
        doubts = (doubt for backward in self.world.trace.of(Backward) for doubt in backward.doubts)
        return {doubt for doubt in doubts if isinstance(doubt, Node) and doubt.callee is not None}

    @cached_property
    def savers(self) -> dict[tuple[Tensor, int], list[Node]]:
        """The nodes that saved each version of each tensor. Ask once the run has ended."""
        seen = [node for node in self.cuts if isinstance(node, Node)]
        edges = [edge for backward in self.world.trace.of(Backward) for edge in backward.edges]
        edges += (edge for node in seen for edge in node.edges)
        found: dict[tuple[Tensor, int], list[Node]] = {}
        for node in {*seen, *(target for target in upstream(edges) if isinstance(target, Node))}:
            for saved in node.saved:
                found.setdefault((saved.tensor, saved.version), []).append(node)
        return found

    @cached_property
    def filled_by(self) -> dict[Tensor, Backward]:
        """The first backward that surely fills each tensor's `.grad`. Ask once the run has ended."""
        backwards = reversed(self.world.trace.of(Backward))
        return {added.leaf: backward for backward in backwards for added in backward.contributions}

    @cached_property
    def _leaves(self) -> set[Tensor]:
        return set(self.world.leaves)
