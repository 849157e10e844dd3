"""What the runs of a file do well, and whether they still do after a fix."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

from leaflint.explore.runs import Run
from leaflint.fixes.repairs import old_graphs, origins, updates
from leaflint.index.functions import Entry
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Asked, Sort, Symbol, Value
from leaflint.model.events import Backward, Step
from leaflint.model.graph.tensors import Node, Tensor, upstream
from leaflint.model.ops import opdata
from leaflint.rules.finding import Fix
from leaflint.source.file import SourceFile
from leaflint.verifier.lines import Line, Shift

Place = tuple[tuple[SourceFile, ast.stmt], ...]
"""A statement, and those of the calls that led to it."""
Leaf = tuple[Place, str]
"""With the code that built its layer, which tells it from others of the same statement."""
Key = tuple[Line, ...]
"""A place by its lines in the text after the edits, where both versions can be compared."""
Harm = tuple[frozenset[Line], Callable[[Fix], bool]]
"""The lines that it concerns, before the edits, and whether a fix means to do it."""


@dataclass(slots=True)
class _Training:
    """Of one entry point, over all its paths."""

    learners: set[Leaf] = field(default_factory=set)
    """The parameters whose gradients are used, or would be if their backward did not raise."""
    reached: set[Leaf] = field(default_factory=set)
    """The leaves that get gradients."""
    taught: defaultdict[Place, set[Leaf]] = field(default_factory=lambda: defaultdict(set))
    """The learners behind each term of a loss."""
    behind: defaultdict[Place, set[Leaf]] = field(default_factory=lambda: defaultdict(set))
    """The leaves behind each op that a backward goes through."""
    idle: set[Place] = field(default_factory=set)
    """Terms that teach no parameter, in a loss that does."""
    wasted: set[Place] = field(default_factory=set)
    """Each backward that, in some turn, has all its gradients cleared before they are used."""


class Conduct:
    """A witness of the runs of one file."""

    def __init__(self, *, watches_values: bool = True) -> None:
        self.watches_values = watches_values
        """If not, nothing is known of `misused`."""
        self.training: defaultdict[tuple[str, ...], _Training] = defaultdict(_Training)
        self.misused: set[Place] = set()
        """Where a number or an array is used as a tensor."""

    def observer(self, run: Run) -> Callable[[ast.AST, Value], None]:
        sorts: dict[ast.AST, Sort] = {}

        def observe(node: ast.AST, value: Value) -> None:
            if isinstance(value, Symbol) and value.sort:
                sorts[node] = _untested_sort(value)
            elif node in sorts:
                del sorts[node]
            used = node.func if type(node) is ast.Call else node
            if type(used) is ast.Attribute and used.value in sorts and _lacks(sorts[used.value], used.attr):
                self.misused.add(((run.machine.frame.namespace.file, run.machine.statement),))

        return observe

    def ran(self, run: Run) -> None:
        training = self.training[_name(run.entry)]
        held = {tensor for step in run.trace.of(Step) for tensor in step.held}
        for backward in run.trace.of(Backward):
            meant = {tensor for step in updates.steps_after(backward, run.trace.events) for tensor in step.held}
            _record(training, backward, held, meant)


def _untested_sort(value: Symbol) -> Sort:
    """A run may take either side of a test of its type, and code under such a test is right."""
    questions = (key[0] if isinstance(key, tuple) else key for key in value.derived or ())
    return value.sort if {Asked.HAS_ATTRIBUTE, Asked.IS_INSTANCE, Asked.TYPE}.isdisjoint(questions) else ""


def _lacks(sort: Sort, attribute: str) -> bool:
    if sort == "number":
        return attribute in opdata.tensor_attributes() and not hasattr(0.0, attribute)
    return sort == "array" and origins.only_tensors_have(attribute)


def _name(entry: Entry) -> tuple[str, ...]:
    return tuple(scope.name for scope in (*entry.enclosing, entry.function) if scope is not None)


def _place(site: Site) -> Place:
    return tuple((step.file, step.statement) for step in site.stack())


def _leaf(tensor: Tensor) -> Leaf:
    is_of_a_layer = tensor.owner is not None and tensor.owner.cls.node is None
    return _place(tensor.site), tensor.site.text if is_of_a_layer else ""


def _record(training: _Training, backward: Backward, held: set[Tensor], meant: set[Tensor]) -> None:
    used = {each.leaf for each in backward.contributions if each.used}
    wanted = meant & backward.possible if backward.failed else held & used
    targets = list(upstream(backward.edges))
    leaves = {leaf: _leaf(leaf) for leaf in targets if isinstance(leaf, Tensor)}
    behind = _leaves_behind(targets)
    training.reached.update(leaves.values())
    training.learners.update(leaves[leaf] for leaf in wanted if leaf in leaves)
    for node, found in behind.items():
        training.behind[_place(node.site)].update(leaves[leaf] for leaf in found)
    for term in (edge.target for edge in old_graphs.terms(backward) if isinstance(edge.target, Node)):
        training.taught[_place(term.site)].update(leaves[leaf] for leaf in behind[term] & wanted)
        if wanted and behind[term] & held and behind[term].isdisjoint(used):
            training.idle.add(_place(term.site))
    if backward.contributions and not used and all(each.discarded_at for each in backward.contributions):
        training.wasted.add(_place(backward.site))


def _leaves_behind(targets: list[Node | Tensor]) -> dict[Node, frozenset[Tensor]]:
    behind: dict[Node, frozenset[Tensor]] = {}
    pending = [node for node in targets if isinstance(node, Node)]
    entered: set[Node] = set()
    while pending:
        node = pending.pop()
        sources = [edge.target for edge in node.edges]
        if node not in entered:
            entered.add(node)
            pending += [node, *(each for each in sources if isinstance(each, Node) and each not in entered)]
        elif node not in behind:
            parts = ({each} if isinstance(each, Tensor) else behind.get(each, ()) for each in sources)
            behind[node] = frozenset().union(*parts)
    return behind


def harms(before: Conduct, after: Conduct, shift: Shift) -> Iterator[Harm]:
    @cache
    def moved(place: Place) -> Key | None:
        """None for code that the edits have rewritten or moved, which cannot be told again."""
        lines = [(file.path, shift.line_of(file.span(statement))) for file, statement in place]
        known = tuple((path, line) for path, line in lines if line is not None)
        return known if len(known) == len(lines) else None

    def missing(old: set[Leaf], new: Iterable[Leaf]) -> list[Place]:
        found = {(_key(place), code) for place, code in new}
        return [place for place, code in old if moved(place) is not None and (moved(place), code) not in found]

    for key in set(map(_key, after.misused)) - set(map(moved, before.misused)):
        yield shift.back(key), lambda fix: False
    for name in before.training.keys() & after.training.keys():
        old, new = before.training[name], after.training[name]
        for place in missing(old.learners, new.reached):
            yield frozenset(_key(place)), _is_manual
        behind: defaultdict[Key | None, set[Leaf]] = defaultdict(set)
        for op, leaves in new.behind.items():
            behind[_key(op)].update(leaves)
        for term, leaves in old.taught.items():
            if moved(term) is not None and missing(leaves, behind[moved(term)]):
                yield frozenset(_key(term)), lambda fix: _is_manual(fix) or fix.stops_a_gradient
        idle = {_key(term) for term in new.idle if not new.taught[term]} - set(map(moved, old.behind))
        for key in idle | (set(map(_key, new.wasted)) - set(map(moved, old.wasted))):
            yield shift.back(key), _is_manual


def _key(place: Place) -> Key:
    return tuple((file.path, statement.lineno) for file, statement in place)


def _is_manual(fix: Fix) -> bool:
    return not fix.automatic
