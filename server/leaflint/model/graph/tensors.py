"""Tensors and the graph between them. Wherever a fact is `None`, it is unknown."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Final, Literal, TypeAlias

from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Access, Foreign, Instance, Symbol, Value

if TYPE_CHECKING:
    from leaflint.model.events import Backward, Step
    from leaflint.model.ops.optable import Op

Maybe: TypeAlias = bool | None
Shape: TypeAlias = tuple[int | None, ...] | None
CutKind: TypeAlias = Literal[
    "", "detach", "data", "item", "numpy", "copy", "no_grad", "no_grad_view", "discrete", "flat", "sample", "grad",
    "checkpoint", "collective",
]  # fmt: skip
INTEGRAL: Final = frozenset({"int", "int8", "int16", "int32", "int64", "uint8", "bool"})


@dataclass(eq=False, slots=True)
class Transform:
    """One call of a function that `torch.func` has transformed."""

    name: str
    site: Site
    rows: list[Tensor] = field(default_factory=list)
    """What `vmap` gives the function in place of the tensors that it maps over."""

    @property
    def differentiates_backwards(self) -> bool:
        return self.name not in ("vmap", "jvp", "jacfwd")


@dataclass(eq=False, slots=True)
class Casts:
    """Autocast's copies of the weights in lower precision, which last as long as its outermost block."""

    site: Site
    cleared: list[int] = field(default_factory=list)
    """When the program emptied the cache itself."""


@dataclass(eq=False, slots=True)
class Mode:
    """The grad mode."""

    enabled: Maybe = True
    inference: bool = False
    enabled_in_vain: Maybe = False
    """Grad mode is on inside inference mode, where it records nothing."""
    hides_saves: bool = False
    """Ops may save copies in place of their operands, as under autocast."""
    packs_saves: bool = False
    """Hooks hold what ops save, results too, and no version is checked."""
    site: Site | None = None
    """Where it was switched."""
    doubts: tuple[Hashable, ...] = ()
    """The unknown contexts that make `enabled` unknown."""
    checkpoint: Site | None = None
    """The reentrant checkpoint whose first run this is."""
    transform: Transform | None = None
    casts: Casts | None = None
    caches_casts: bool = False
    on_meta: bool = False
    """New tensors are made on the meta device."""
    compiled_at: Site | None = None
    """The `torch.compile` whose code is running, if its backward is compiled too."""


@dataclass(eq=False, slots=True)
class Write:
    site: Site
    tensor: Tensor
    step: Step | None = None


@dataclass(eq=False, slots=True)
class Saved:
    tensor: Tensor
    writes: list[Write]
    version: int
    is_result: bool


@dataclass(eq=False, slots=True)
class Edge:
    target: Node | Tensor
    """The operand's node at that moment, or the operand itself if it had none."""
    tensor: Tensor
    sure: bool
    flat: bool = False
    """Only zeros flow along it."""
    operand: str = ""
    """Its name in the table."""


@dataclass(eq=False, slots=True)
class Node:
    op: str
    site: Site
    edges: list[Edge]
    frees: Maybe = None
    """Whether a second backward through it raises."""
    saved: list[Saved] = field(default_factory=list)
    freed_by: Backward | None = None
    walked_by: Backward | None = None
    callee: Value = None
    """The code that is not followed, if it stands for a call of such."""
    linear: bool = False
    """It passes the gradient on unchanged but for a constant factor."""
    constant_terms: tuple[Cut, ...] = ()
    retainers: tuple[Tensor, ...] = ()
    on_backward: Callable[[Backward], None] | None = None
    entry: Op | None = None
    arguments: Mapping[str, Value] = field(default_factory=dict)
    """What the op of that entry of the table was given."""
    exposed: Access | None = None
    """How code that is not followed last came by a tensor that leads to it."""


@dataclass(eq=False, slots=True)
class Cut:
    """A place where values flow on but gradients do not flow back. One with no kind only joins others."""

    kind: CutKind
    site: Site
    edges: tuple[Edge, ...] = ()
    earlier: tuple[Cut, ...] = ()
    op: str = ""
    is_scored: bool = False
    """For a sample: `log_prob` of its distribution was taken afterwards."""

    @property
    def may_be_meant(self) -> bool:
        """Nobody keeps a layer from learning by going through a number, an array or a copy."""
        return self.kind not in ("copy", "item", "numpy")

    def history(self, past_cuts: bool = True) -> Iterator[Cut]:
        pending, seen = [self], {self}
        while pending:
            cut = pending.pop()
            if cut.kind:
                yield cut
            if past_cuts or not cut.kind:
                fresh = [earlier for earlier in cut.earlier if earlier not in seen]
                seen.update(fresh)
                pending += fresh


@dataclass(eq=False, slots=True)
class Contribution:
    """What one backward added to one `.grad`."""

    backward: Backward
    leaf: Tensor
    stepped_by: Step | None = None
    read: bool = False
    """Or within the reach of code that is not followed."""
    surely_read: bool = False
    is_first: bool = True
    """Nothing is known to have been in `.grad` before it."""
    discarded_at: Site | None = None
    presumed: bool = False
    """The way from the loss to the leaf is out of sight."""

    @property
    def used(self) -> bool:
        return self.read or self.stepped_by is not None


class Tensor(Foreign):
    # Most fields keep these defaults, which makes a tensor cheap to create.
    node: Node | None = None
    fed_a_layer = False
    """A layer with weights has taken it, so the unknown value that it stands for is no number."""
    traced = True
    """Its whole history is known, so that having no node makes it a leaf."""
    computed = False
    """Unknown, but the result of a call rather than plain data."""
    dtype: str | None = None
    shape: Shape = None
    contiguous: Maybe = None
    device: Literal["cpu", "gpu"] | None = None
    inference = False
    versionless = False
    """It has no version counter, so it can be written only in inference mode."""
    base: Tensor | None = None
    possible_base: Tensor | None = None
    possible_self: Tensor | None = None
    """The operand that its op may have returned unchanged."""
    limited_source: Tensor | None = None
    """A view with a limit, which this tensor shares unless a reshape on the way made a copy."""
    view_limit: Literal["", "no_grad", "multiple", "inference", "hook"] = ""
    """Why autograd refuses to track writes through this view."""
    view_site: Site | None = None
    version_seen = 0
    history_is_latent = False
    """A view has gained a history from its base, but some checks see a leaf until an op has used it."""
    has_own_flag = False
    """It was told to require grad. A view also claims to whenever its base does."""
    cut: Cut | None = None
    detached_from: Tensor | None = None
    tests: Sequence[Tensor] = ()
    """The operands of the comparison that made it."""
    is_parameter = False
    owner: Instance | None = None
    name = ""
    buffer_of: tuple[Instance, str] | None = None
    """The module that has it as a buffer, and under which name."""
    stands_for: Symbol | None = None
    """It represents all the parameters of this unknown module."""
    flagged_at: Site | None = None
    """Where `requires_grad` was last set."""
    cast_at: Site | None = None
    """Where its module was last cast."""
    stored_at: Site | None = None
    """Where it was last put in an attribute or a container."""
    retains: Maybe = False
    retained_at: Site | None = None
    grad: Tensor | None = None
    grad_known = True
    contributions: tuple[Contribution, ...] = ()
    cleared_at: Site | None = None
    ever_reached = False
    """Some backward gave it a gradient, or may have."""
    exposed_at: Site | None = None
    """Where code that is not followed first had it. An unknown value that is met later may be this tensor."""
    lost_at: Site | None = None
    """Where it was first put out of sight, so that no known call is needed to bring it back."""
    hooked = False
    """A hook sees its gradients."""
    data_writes: tuple[Site, ...] = ()
    """Where its values were set through `.data`, which counts no version."""
    loss_of: Backward | None = None
    extras: dict[str, Value] | None = None

    def __init__(self, op: str, site: Site, requires_grad: Maybe = False) -> None:
        self.op = op
        self.site = site
        self.requires_grad = requires_grad
        self.writes: list[Write] = []
        """Its length is the version. Views and detached tensors share the list."""

    @property
    def is_leaf(self) -> Maybe:
        if self.requires_grad is False:
            return True
        if self.node is None:
            return True if self.traced else None
        return False if self.requires_grad and self.traced else None

    @property
    def is_hollow(self) -> bool:
        """A view that claims to require grad, but has no history and collects no gradient."""
        return self.base is not None and self.node is None and bool(self.requires_grad) and not self.has_own_flag

    @property
    def likely_has_graph(self) -> bool:
        """Whether what is computed from it can be expected to have a graph."""
        return not self.inference and (self.computed or bool(self.requires_grad))

    @property
    def is_integral(self) -> bool:
        return self.dtype in INTEGRAL

    def copy_layout(self, source: Tensor) -> Tensor:
        self.dtype, self.shape, self.device = source.dtype, source.shape, source.device
        self.contiguous = source.contiguous
        return self


class Packed(Foreign):
    """Stands for many tensors that code which is not followed has been given."""

    tensors: list[Tensor]


def mode_at(site: Site) -> Mode:
    assert isinstance(site.ambient, Mode)
    return site.ambient


def either(facts: Iterable[Maybe]) -> Maybe:
    found = set(facts)
    return True if True in found else None if None in found else False


def both(first: Maybe, second: Maybe) -> Maybe:
    return False if first is False or second is False else first and second


def upstream(edges: Iterable[Edge], sure_only: bool = False) -> Iterator[Node | Tensor]:
    """Every node and leaf behind some edges."""
    pending, seen = list(edges), set()
    while pending:
        edge = pending.pop()
        target = edge.target
        if target not in seen and (edge.sure or not sure_only):
            seen.add(target)
            yield target
            if isinstance(target, Node):
                pending += target.edges


def leaves_behind(edges: Iterable[Edge], sure_only: bool = True) -> list[Tensor]:
    return [target for target in upstream(edges, sure_only) if isinstance(target, Tensor)]
