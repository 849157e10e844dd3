"""From each time that some code was seen, to what holds of it every time."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from leaflint.ide.doubts import doubt_about, doubt_about_value
from leaflint.ide.drawing import draw_tensor
from leaflint.ide.facts import FEW_NODES, Graph, IsCancelled, Remark, TensorFact
from leaflint.ide.paths import Paths
from leaflint.ide.recording import Origin, Recording, Snapshot
from leaflint.ide.wording import SAMPLED, brief, cut_name, focus_of
from leaflint.interpreter.state.values import Value
from leaflint.model.graph.tensors import Cut, Maybe, Tensor
from leaflint.model.unknown import outputs, shadows
from leaflint.source.file import SourceFile
from leaflint.source.span import Label

T = TypeVar("T", bound=Hashable)

_KINDS = {
    (True, True): "a leaf that requires grad",
    (False, True): "a non-leaf that requires grad",
    (True, False): "a tensor that does not require grad",
}


@dataclass(frozen=True, slots=True)
class _State:
    """What holds of one snapshot. By default nothing is known."""

    leaf: Maybe = None
    requires_grad: Maybe = None
    made: Label | None = None
    view_of: Label | None = None
    cut_by: Label | None = None
    saved_by: tuple[Label, ...] = ()
    grad: Remark | None = None
    hint: str | None = None
    grad_mode: Maybe = None
    doubt: Remark | None = None


@dataclass(slots=True)
class Seen:
    """Every time that the runs of one entry point met one piece of code."""

    states: set[_State] = field(default_factory=set)
    origin: Origin | None = None
    """None if it was never a tensor."""
    is_sample: bool = False
    is_at_times_no_tensor: bool = False
    is_guessed: bool = False

    def add(self, recording: Recording, node: ast.AST) -> None:
        self.is_at_times_no_tensor |= node in recording.others
        for snapshot in _snapshots(recording, node):
            if not isinstance(snapshot, Snapshot):
                self.states.add(snapshot)
                continue
            self.states.add(_state(recording, snapshot, is_target=_is_target(node)))
            self.is_sample |= snapshot.time >= recording.first_choice
            self.is_guessed |= snapshot.is_guess
            self.origin = recording.origin


def tensor_fact(file: SourceFile, node: ast.AST, seen: list[Seen]) -> TensorFact | None:
    """None if the code is not known ever to give a tensor."""
    origins = [(own.origin, any(state.requires_grad for state in own.states)) for own in seen if own.origin]
    if not origins:
        return None
    draw = partial(_draw, node, *max(origins, key=lambda pair: pair[1]))
    span = file.span(node)
    if isinstance(node, ast.arg):
        span = replace(span, end_line=span.line, end_column=span.column + len(node.arg))

    def fact_of(states: set[_State]) -> TensorFact:
        agreed = _agreed(states)
        return TensorFact(
            span=span,
            focus=focus_of(file, node) if isinstance(node, ast.Call) else span,
            name=brief(file.text_at(span)),
            assigned=_is_target(node),
            leaf=agreed.leaf,
            requires_grad=agreed.requires_grad,
            made=agreed.made,
            view_of=agreed.view_of,
            cut_by=agreed.cut_by,
            saved_by=agreed.saved_by,
            grad=agreed.grad,
            hint=None if any(own.is_at_times_no_tensor for own in seen) else agreed.hint,
            caveats=tuple(_caveats(seen, states)),
            draw=draw,
            doubts=tuple(sorted({state.doubt for state in states if state.doubt}, key=repr)),
        )

    states = {state for own in seen for state in own.states}
    fact = fact_of(states)
    if (fact.requires_grad is None or fact.hint is None) and (recorded := {each for each in states if each.grad_mode}):
        # A model is mostly evaluated too. Its hints are then about training, as its hovers are.
        in_training = fact_of(recorded)
        is_telling = fact.requires_grad is None and in_training.requires_grad is not None
        return replace(fact, in_training=in_training if is_telling else None, hint=fact.hint or in_training.hint)
    return fact


def _caveats(seen: list[Seen], states: set[_State]) -> Iterator[str]:
    if any(own.is_at_times_no_tensor for own in seen):
        yield "at times it is no tensor"
    elif any(own.is_guessed for own in seen):
        yield "it may be no tensor"
    kinds = {(state.leaf, state.requires_grad) for state in states}
    if len(kinds) > 1 and (known := [f"at times {words}" for kind, words in _KINDS.items() if kind in kinds]):
        yield f"it varies between paths, calls or iterations: {', '.join(known)}"
    if any(own.is_sample for own in seen):
        yield SAMPLED


def _snapshots(recording: Recording, node: ast.AST) -> Iterator[Snapshot | _State]:
    """A bare state for a value that is not known to be a tensor."""
    yield from map(_with_hindsight, recording.snapshots.get(node, ()))
    for value, grad_mode in recording.unknowns.get(node, ()):
        yield _as_tensor(recording, value, grad_mode) or _State(grad_mode=grad_mode, doubt=doubt_about_value(value))


def _draw(
    node: ast.AST, origin: Origin, has_graph: bool, cancelled: IsCancelled = None, most_nodes: int = FEW_NODES
) -> Graph:
    for recording in Paths(origin, cancelled):
        # Backwards, so that a loop is drawn as in its last turn, when carried state shows.
        for snapshot in reversed(list(_snapshots(recording, node))):
            if isinstance(snapshot, Snapshot) and (snapshot.requires_grad or not has_graph):
                return draw_tensor(recording, snapshot, most_nodes)
    raise LookupError("the second run differs from the first")


def _is_target(node: ast.AST) -> bool:
    return isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)


def _agreed(states: set[_State]) -> _State:
    if len(states) == 1:
        return next(iter(states))
    savers = _in_order({label for state in states for label in state.saved_by})
    return _State(
        leaf=_same(state.leaf for state in states),
        requires_grad=_same(state.requires_grad for state in states),
        made=_same(state.made for state in states),
        view_of=_same(state.view_of for state in states),
        cut_by=_same(state.cut_by for state in states),
        saved_by=tuple(
            label
            if all(label in state.saved_by for state in states)
            else Label(label.span, f"{label.message} at times")
            for label in savers
        ),
        grad=_same(state.grad for state in states),
        hint=_same(state.hint for state in states) or _same(map(_plain_hint, states)),
    )


def _plain_hint(state: _State) -> str | None:
    """What is left to say if a tensor is a view, or is cut, only at times."""
    return state.hint and ("no grad" if state.requires_grad is False else "leaf" if state.leaf else None)


def _in_order(labels: set[Label]) -> tuple[Label, ...]:
    return tuple(sorted(labels, key=lambda label: (label.span, label.message)))


def _same(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _as_tensor(recording: Recording, value: Value, grad_mode: Maybe) -> Snapshot | None:
    """The engine takes any unknown operand for a tensor. Only one that is differentiated surely is.

    The result of an unknown call that a backward goes through likely is, and its hover has to say what hid it.
    """
    tensor = shadows.known_tensor(value)
    if tensor is None or tensor.flagged_at is not None or tensor.writes:
        return None
    if not tensor.requires_grad and tensor.node not in recording.unknown_calls:
        return None
    snapshot = recording.snapshot(tensor, tensor.site.time, tensor.site.statement, grad_mode)
    return replace(snapshot, is_guess=not tensor.requires_grad or outputs.is_record(value))


def _with_hindsight(snapshot: Snapshot) -> Snapshot:
    """A later `backward()` shows that a tensor required grad all along."""
    tensor = snapshot.tensor
    is_unchanged = tensor.node is snapshot.node and tensor.flagged_at is None and len(tensor.writes) == snapshot.version
    if snapshot.requires_grad is None and tensor.requires_grad and is_unchanged:
        return replace(snapshot, requires_grad=True, leaf=tensor.is_leaf)
    return snapshot


def _state(recording: Recording, snapshot: Snapshot, *, is_target: bool) -> _State:
    tensor = snapshot.tensor
    maker = snapshot.node or tensor
    base = tensor.base
    base_name = recording.names.of(base) if base else ""
    cut = _own_cut(snapshot)
    savers = recording.savers.get((tensor, snapshot.version), ())
    saved_by = {Label(node.site.span, f"`{node.op}`") for node in savers}
    return _State(
        leaf=snapshot.leaf,
        requires_grad=snapshot.requires_grad,
        made=Label(maker.site.span, f"`{maker.op}`") if tensor.traced else None,
        view_of=Label(base.site.span, f"`{base_name}`") if base else None,
        cut_by=Label(cut.site.span, f"`{cut_name(cut)}`") if cut else None,
        saved_by=_in_order(saved_by),
        grad=_grad(recording, snapshot),
        hint=_hint(snapshot, cut, base_name) if is_target else None,
        grad_mode=snapshot.grad_mode,
        doubt=doubt_about(snapshot) if None in (snapshot.requires_grad, snapshot.leaf) else None,
    )


def _own_cut(snapshot: Snapshot) -> Cut | None:
    """The one cut that keeps a tensor from having a history, if there surely was a history to keep."""
    if snapshot.node is not None or snapshot.cut is None:
        return None
    cuts = [cut for cut in snapshot.cut.history(past_cuts=False) if any(edge.sure for edge in cut.edges)]
    return cuts[0] if len(cuts) == 1 else None


def _hint(snapshot: Snapshot, cut: Cut | None, base_name: str) -> str | None:
    if cut and cut.site.statement is snapshot.statement and cut.kind not in ("no_grad", "discrete"):
        return "graph cut"
    if base_name:
        return f"view of {base_name}"
    if snapshot.requires_grad is False:
        return "no grad"
    return "leaf" if snapshot.requires_grad and snapshot.leaf else None


def _grad(recording: Recording, snapshot: Snapshot) -> Remark | None:
    tensor = snapshot.tensor
    if backward := recording.filled_by.get(tensor):
        return Remark("`.grad` is filled by `backward()`", backward.site.span)
    if tensor.ever_reached:
        return None
    if snapshot.requires_grad is False:
        if tensor.requires_grad is False:
            return Remark("no backward fills `.grad`, because it does not require grad")
        return None
    if not snapshot.requires_grad:
        return None
    if tensor.view_limit == "no_grad" and snapshot.node is None and tensor.flagged_at is None and tensor.view_site:
        return Remark("`.grad` stays None, because the view was taken under `no_grad`", tensor.view_site.span)
    if snapshot.leaf:
        return Remark(_unreached(recording, tensor))
    if snapshot.leaf is None:
        return None
    if tensor.retained_at is None:
        return Remark("`.grad` stays None, because it is not a leaf, unless `retain_grad()` comes before backward")
    return Remark("`.grad` is filled only by a backward that comes after `retain_grad()`", tensor.retained_at.span)


def _unreached(recording: Recording, leaf: Tensor) -> str:
    world = recording.world
    saw_everything = world.m.is_program and not (
        world.trace.fails() or world.trace.passed_over() or recording.has_short_loop
    )
    if saw_everything and leaf.grad_known and leaf.exposed_at is None:
        return "`.grad` stays None, because no backward in this program reaches it"
    return "`.grad` is filled if a backward reaches it; none is seen to"
