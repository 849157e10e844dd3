"""What a run records for the rules to judge once it has ended."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Presumption
from leaflint.interpreter.state.values import Function, Instance, Seq, Symbol, Table, Value
from leaflint.model.graph.tensors import Contribution, Cut, Edge, Maybe, Node, Saved, Tensor, Write


@dataclass(eq=False, slots=True)
class Event:
    site: Site
    presumes: tuple[Presumption, ...] = field(default=(), kw_only=True)
    """What the model took for true in concluding that it happens. A finding at this event rests on these too."""


@dataclass(eq=False, slots=True)
class Backward(Event):
    """A call of `backward` or of `autograd.grad`."""

    roots: list[Tensor]
    edges: list[Edge]
    accumulates: bool
    retain: Maybe
    create: Maybe
    inputs: list[Tensor] | None = None
    contributions: list[Contribution] = field(default_factory=list)
    possible: set[Tensor] = field(default_factory=set)
    """Leaves that it may reach, besides those that it surely does."""
    failed: bool = False
    cuts: list[Cut] = field(default_factory=list)
    doubts: list[Node | Tensor] = field(default_factory=list)
    """The unknown parts of its graph."""
    constant_terms: list[Cut] = field(default_factory=list)
    """Cuts behind terms that are added to the loss but have no graph."""

    @property
    def open(self) -> bool:
        return bool(self.doubts)


@dataclass(eq=False, slots=True)
class Optimizer(Event):
    """One is made, or an unknown object is first used as one."""

    value: Instance | Symbol
    groups: Seq
    rest: Tensor
    """A leaf that stands for whatever it holds that no backward is seen to reach."""
    fused: bool = False
    evaluations: int = 1
    """How often one step calls its closure."""
    sources: list[Instance] = field(default_factory=list)
    """The modules whose `parameters()` it was given."""
    proved: bool = True
    """If not, it has only got `step()`, as a scheduler does, or only `zero_grad()`, as a module does."""
    cleared: bool = False
    stepped: bool = False


@dataclass(eq=False, slots=True)
class Step(Event):
    optimizer: Optimizer
    held: list[Tensor]
    applied: list[Contribution] = field(default_factory=list)
    repeated: list[tuple[Contribution, Step]] = field(default_factory=list)
    """Gradients that it applies although an earlier step already has."""
    sure: bool = True
    """It is known which of its parameters have a gradient."""
    writes: bool = False
    """Some of them have one, if only of zeros."""


@dataclass(eq=False, slots=True)
class Clear(Event):
    """`zero_grad`, or the same by hand."""

    optimizer: Optimizer | None = None
    tensors: list[Tensor] = field(default_factory=list)
    """Empty if it is not known whose gradients these are."""


@dataclass(eq=False, slots=True)
class Clip(Event):
    held: list[Tensor]
    pending: list[Contribution]
    sure: bool
    limit: float | None


@dataclass(eq=False, slots=True)
class EmptyOptimizer(Event):
    """One is made from no parameters, which PyTorch refuses."""


@dataclass(eq=False, slots=True)
class UsedUp(Event):
    """An iterator of parameters is given to clipping or to an optimizer after it has run out."""

    taker: Literal["clip", "optimizer"]
    emptied_at: Site


@dataclass(eq=False, slots=True)
class Returned(Event):
    """Code that is written to be differentiated ends, with no caller in sight."""

    results: list[Tensor]
    parameters: list[Tensor]
    """Of its module."""
    is_loss: bool = False
    """It is a `forward` that calls one of torch's losses, or whose class derives from them."""
    constants: list[Site] = field(default_factory=list)
    """Where other paths return a new number in place of the loss of the model that the module was given."""


@dataclass(eq=False, slots=True)
class CacheSaved(Event):
    """An op saves for backward a table that its module fills in one call and keeps for later ones."""

    filled: Stored


@dataclass(eq=False, slots=True)
class Kept(Event):
    """A value goes into a list or a dict, or into a running total (`holder` is None)."""

    tensor: Tensor
    holder: Seq | Table | None
    edge: Edge
    lasts_an_epoch: bool = False
    """It was still there when a trainer's loop over the batches ended."""


@dataclass(eq=False, slots=True)
class LossComputed(Event):
    """One of torch's losses records a graph."""

    node: Node


@dataclass(eq=False, slots=True)
class Where(Event):
    condition: Tensor
    sides: list[Tensor]
    result: Tensor


@dataclass(eq=False, slots=True)
class LayerCall(Event):
    layer: Instance
    callers: tuple[Instance, ...]
    """The modules whose `forward` is running, outermost first."""
    evaluating: bool


@dataclass(eq=False, slots=True)
class UnknownCall(Event):
    """An unknown object computes something from data, as a model or a criterion does."""

    callee: Symbol


@dataclass(eq=False, slots=True)
class ModeSwitch(Event):
    """`train()` or `eval()`."""

    module: Instance | Symbol
    training: Maybe
    implied: bool = False
    """A library does it unasked, as `from_pretrained` does."""


@dataclass(eq=False, slots=True)
class Loaded(Event):
    """`load_state_dict`."""

    module: Instance


@dataclass(eq=False, slots=True)
class ReadOut(Event):
    """The values of a tensor become a number, a list or an array."""

    tensor: Tensor


@dataclass(eq=False, slots=True)
class Stored(Event):
    """A tensor or a module is assigned to a module's attribute."""

    module: Instance
    name: str
    value: Value


@dataclass(eq=False, slots=True)
class BufferTracked(Event):
    """A module's buffer gets a graph, by an assignment or in place."""

    module: Instance
    name: str
    tensor: Tensor
    node: Node


@dataclass(eq=False, slots=True)
class Distributed(Event):
    """A module is wrapped in DistributedDataParallel."""

    module: Instance
    parameters: list[Tensor]
    searches: bool
    """It looks for unused parameters after each forward, and does not wait for those."""


@dataclass(eq=False, slots=True)
class GradRead(Event):
    tensor: Tensor
    absent: Literal["", "non-leaf", "no-requires-grad", "cleared", "no-backward", "unreached", "late-retain"]
    cause: Site | None = None


@dataclass(eq=False, slots=True)
class UnknownGradRead(Event):
    """`.grad` is read, and what it holds is not known. The rest of the run may still show what it was read on."""

    owner: Value


@dataclass(eq=False, slots=True)
class FlagSet(Event):
    """`requires_grad` is turned on."""

    tensor: Tensor
    source: Tensor | None = None


@dataclass(eq=False, slots=True)
class UsedAsIndex(Event):
    tensor: Tensor


@dataclass(eq=False, slots=True)
class ComparedWithLabel(Event):
    """A tensor is tested for being equal to a whole number other than 0 and 1, as tokens and classes are."""

    tensor: Tensor


@dataclass(eq=False, slots=True)
class LateRetain(Event):
    tensor: Tensor
    node: Node
    backward: Backward


@dataclass(eq=False, slots=True)
class StaleWalk(Event):
    """A backward goes again through a graph that saved nothing, though its values are out of date."""

    backward: Backward
    earlier: Backward
    bridge: Edge
    user: Node | None
    write: Write | None


@dataclass(eq=False, slots=True)
class Fault(Event):
    """PyTorch raises here."""


@dataclass(eq=False, slots=True)
class FreedWalk(Fault):
    backward: Backward
    earlier: Backward
    bridge: Edge
    """Leads from the new part of the graph into the old."""
    user: Node | None
    """The new node that the bridge starts from."""


@dataclass(eq=False, slots=True)
class Overwritten(Fault):
    backward: Backward
    node: Node
    saved: Saved
    write: Write
    bridge: Edge | None = None
    """Set if the node comes from before an earlier backward: the edge that leads into that old part."""
    user: Node | None = None


@dataclass(eq=False, slots=True)
class AbsentGradUsed(Fault):
    read: GradRead


@dataclass(eq=False, slots=True)
class Refused(Fault):
    """A fault that needs only one tensor to tell."""

    why: Literal[
        "leaf-write", "leaf-view-write", "view-write", "stale-view", "inference-write", "inference-saved",
        "inference-flag", "integer-flag", "integer-data", "non-leaf-flag", "non-leaf-copy", "non-leaf-parameter",
        "non-leaf-optimized", "no-graph", "input-without-grad", "unused-input", "non-scalar", "numpy",
        "retain-without-grad", "view-detach", "out-argument",
    ]  # fmt: skip
    tensor: Tensor
    backward: Backward | None = None
    argument: int = 0
    """Which of a call's arguments holds the tensor."""


@dataclass(eq=False, slots=True)
class BrokenContract(Fault):
    """An `autograd.Function` is misused. `cause` is the place in its own code, if there is one."""

    why: Literal[
        "instance-called",
        "saved-non-tensor",
        "gradient-count",
        "gradient-for-non-tensor",
        "no-backward",
        "saved-count",
        "dirty-not-returned",
        "argument-count",
    ]
    cause: Site
    forward: Function | None = None
    expected: int = 0
    got: int = 0
