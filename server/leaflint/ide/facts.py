"""Facts about one file's tensors. `None` always means unknown."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from leaflint.source.span import Label, Span

IsCancelled = Callable[[], bool] | None
FEW_NODES = 80
"""As many as a picture can show with nothing folded."""


@dataclass(frozen=True, slots=True)
class GraphNode:
    label: str
    kind: Literal["operation", "leaf", "constant", "unknown"]
    span: Span | None
    variable: str | None = None
    """The name that its result was given."""
    group: int | None = None


@dataclass(frozen=True, slots=True)
class GraphGroup:
    """One call of a module."""

    label: str
    """The module's name in the one that called it."""
    kind: str
    """Its class."""
    variable: str | None
    parent: int | None


@dataclass(frozen=True, slots=True)
class GraphEdge:
    """Data flows from `source` to `target`, both indices into the graph's nodes."""

    source: int
    target: int
    state: Literal["live", "cut", "freed", "overwritten"]


@dataclass(frozen=True, slots=True)
class Graph:
    """The graph behind one tensor, which is node 0."""

    nodes: tuple[GraphNode, ...]
    edges: tuple[GraphEdge, ...]
    truncated: bool = False
    groups: tuple[GraphGroup, ...] = ()
    """Each comes after its parent."""


class Draw(Protocol):
    def __call__(self, cancelled: IsCancelled = None, most_nodes: int = FEW_NODES) -> Graph:
        """Runs the code again."""


@dataclass(frozen=True, slots=True)
class Remark:
    """Words, with the place that they end on if there is one."""

    text: str
    span: Span | None = None


@dataclass(frozen=True, slots=True)
class TensorFact:
    """What holds of an expression or an assignment's target every time that it is a tensor."""

    span: Span
    focus: Span
    """The part to point at: of a call, only the function's name."""
    name: str
    assigned: bool
    leaf: bool | None
    requires_grad: bool | None
    made: Label | None
    view_of: Label | None
    cut_by: Label | None
    saved_by: tuple[Label, ...]
    grad: Remark | None
    """Whether `.grad` will be filled, and why not."""
    hint: str | None
    """An inlay hint to show after the span: `leaf`, `no grad`, `view of x` or `graph cut`."""
    caveats: tuple[str, ...]
    draw: Draw = field(compare=False)
    doubts: tuple[Remark, ...] = ()
    """Why it is, at least at times, not known whether it requires grad or is a leaf."""
    in_training: TensorFact | None = None
    """If it is not known whether it always requires grad: what holds whenever grad mode is on, if that tells."""


@dataclass(frozen=True, slots=True)
class BackwardFact:
    span: Span
    focus: Span
    reached: tuple[str, ...]
    """Names of the parameters that always get a gradient."""
    possible: tuple[str, ...]
    missed: tuple[tuple[str, Remark], ...]
    """Names of those that never do, each with the reason."""
    complete: bool
    """False when part of the graph is unknown, so that more parameters may get a gradient."""
    caveats: tuple[str, ...]
    draw: Draw = field(compare=False)
    doubts: tuple[Remark, ...] = ()
    """What those parts are."""
    is_followed_at_times: bool = False
    """On some path no part is unknown."""


Fact = TensorFact | BackwardFact


@dataclass(frozen=True, slots=True)
class Facts:
    tensors: tuple[TensorFact, ...] = ()
    backwards: tuple[BackwardFact, ...] = ()
