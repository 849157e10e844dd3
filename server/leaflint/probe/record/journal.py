"""The notes: recent operations, what is known of each live tensor, and the passes of backward."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from ..sites import Owner, Site

RECENT_OPERATIONS = 8192
WRITES_KEPT = 8
BACKWARDS_KEPT = 64
_ASSIGNING = frozenset({"data=", "__setitem__"})
_ALIASING = frozenset({".data", "detach", "__getitem__", "view", "t", ".T", "narrow"})


class Operation:
    """One call into torch. With no name, it stands for the unseen making of a tensor that was first used here."""

    __slots__ = (
        "after_escape",
        "detail",
        "end_node",
        "factor",
        "first_node",
        "grad_off",
        "inputs",
        "layer",
        "name",
        "newest",
        "outputs",
        "rank",
        "serial",
        "settings",
        "site",
        "span",
        "tracked",
    )

    def __init__(self, serial: int, name: str, site: Site, grad_off: Site | None) -> None:
        self.serial = serial
        self.name = name
        self.site = site
        self.grad_off = grad_off
        """Where grad mode had been turned off: None if it was on, empty if that was not seen."""
        self.tracked = False
        """Whether it added to the graph."""
        self.rank = 2
        """Of its result: 0 for one number, 1 for a vector, and 2 for anything else."""
        self.newest = self.span = 0
        """For an audit: the last training step whose weights are in its graph, and how many earlier ones are."""
        self.first_node = self.end_node = 0
        """The range of the sequence numbers of the nodes that it made. See `nodes.py` for why no node is touched."""
        self.inputs: Sequence[Use] = ()
        self.outputs: Sequence[Use] = ()
        self.layer: tuple[str, Site] | None = None
        """The setting of a layer that decided what this did, and where that layer was built."""
        self.detail: Any = None
        """A plain number that it added, made or gave out, or the dimension of a `log_softmax`.

        For dropout and batch norm, whether it ran as in training.
        """
        self.factor: float | None = None
        """The plain number by which it multiplied or divided."""
        self.settings: dict[str, Any] | None = None
        """For one of torch's losses: its arguments that are no tensors."""
        self.after_escape: Operation | None = None
        """For a tensor built from plain numbers: the last call that turned a tensor into such numbers."""

    def written(self) -> Trace | None:
        """The tensor that it changes in place, also through `.data` or a view."""
        is_write = self.name in _ASSIGNING or (self.name[-1:] == "_" and self.name[:1] != "_")
        if not is_write or not self.inputs or self.name in ("requires_grad_", "detach_"):
            return None
        return self.inputs[0].trace.owner()


class Write(NamedTuple):
    version: int
    operation: Operation


class Trace:
    """What happened to one tensor."""

    __slots__ = (
        "alias",
        "cleared",
        "converted",
        "filled",
        "flagged",
        "given",
        "latest",
        "made",
        "shape",
        "tensor",
        "unversioned",
        "writes",
    )

    def __init__(self, tensor: weakref.ref[Any], made: Operation, writes: list[Write]) -> None:
        self.tensor: weakref.ref[Any] | None = tensor
        self.alias: weakref.ref[Any] | None = None
        """Another tensor that stands for it."""
        self.made = made
        self.shape: tuple[int, ...] | None = None
        self.latest = made
        """What last gave it a value or a history."""
        self.writes = writes
        """The latest writes. Tensors that share a version counter share this list."""
        self.flagged: Flagging | None = None
        """The last change of `requires_grad`."""
        self.filled: Operation | None = None
        """What last initialised or loaded it."""
        self.converted: Operation | None = None
        """Where its module first turned it into a type of 16 bits."""
        self.cleared: Operation | None = None
        """Where `.grad` was last set to None."""
        self.given = 0
        """How often a tensor was assigned to `.grad`."""
        self.unversioned = 0
        """How often it was written as one of a list, which moves no version of a DTensor, or in a dispatch mode."""

    def owner(self) -> Trace:
        """The tensor whose memory it shares, or itself."""
        trace = self
        while trace.made.name in _ALIASING and trace.made.inputs:
            trace = trace.made.inputs[0].trace
        return trace

    def alive(self) -> Any:
        tensor = self.tensor() if self.tensor is not None else None
        if tensor is not None and hasattr(tensor, "_fix_weakref"):
            tensor._fix_weakref()  # torch asks for this after a weak reference to a tensor is followed.
        return tensor


class Use(NamedTuple):
    """A tensor as an operation met it."""

    trace: Trace
    source: Operation
    """What had last given it its value."""
    version: int
    requires_grad: bool


new_use = partial(tuple.__new__, Use)
"""Takes the fields as one tuple. It runs for every operand, and `Use(...)` would add a Python call."""


class Flagging(NamedTuple):
    requires_grad: bool
    operation: Operation


class MissingGradient(NamedTuple):
    trace: Trace
    operation: Operation


class Backward(NamedTuple):
    operation: Operation
    retained: bool
    partial: bool
    """With `inputs`, it frees only what lies on the way to them."""


class Switch(NamedTuple):
    """A call of `train()` or `eval()`."""

    training: bool
    operation: Operation
    next_node: int
    caller: Owner


class ModuleNote:
    __slots__ = ("builder", "loaded", "module", "serial", "site", "switch")

    def __init__(self, module: weakref.ref[Any], site: Site, serial: int, builder: Owner) -> None:
        self.module = module
        self.site = site
        self.serial = serial
        self.builder = builder
        """Whose code called its class."""
        self.loaded = False
        """Whether it is a copy, or was given a state."""
        self.switch: Switch | None = None


class Journal:
    def __init__(self) -> None:
        self.recording = False
        self.why_off = "recording is off"
        self.serial = 0
        self.operations: deque[Operation] = deque()
        self.traces: dict[int, Trace] = {}
        self.backwards: deque[Backward] = deque(maxlen=BACKWARDS_KEPT)
        self.last_escape: Operation | None = None
        self.last_compiled_call: Operation | None = None
        self.missing_gradients: deque[MissingGradient] = deque(maxlen=32)
        """Where the program asked for a gradient and got None."""
        self.modules: dict[int, ModuleNote] = {}
        self.scaler_has_stepped = False

    @property
    def last_backward(self) -> Backward | None:
        return self.backwards[-1] if self.backwards else None

    def begin(self, name: str, site: Site, grad_off: Site | None = None) -> Operation:
        self.serial += 1
        return Operation(self.serial, name, site, grad_off)

    def keep(self, operation: Operation) -> None:
        self.operations.append(operation)
        if len(self.operations) > RECENT_OPERATIONS:
            # Operations refer to those before them, so this is what bounds the memory.
            oldest = self.operations.popleft()
            oldest.inputs = oldest.outputs = ()
            oldest.after_escape = None

    def trace(self, tensor: object) -> Trace | None:
        return self.traces.get(id(tensor))

    def add_trace(self, tensor: object, made: Operation, writes: list[Write]) -> Trace:
        key = id(tensor)
        # The callback is no Python function, in which a KeyboardInterrupt would be lost.
        trace = self.traces[key] = Trace(weakref.ref(tensor, partial(self.traces.pop, key)), made, writes)
        return trace

    def add_alias(self, tensor: object, trace: Trace) -> None:
        """From now on, what happens to this tensor is noted as happening to another."""
        key = id(tensor)
        self.traces[key] = trace
        trace.alias = weakref.ref(tensor, partial(self.traces.pop, key))

    def forget(self, tensor: object) -> None:
        trace = self.traces.pop(id(tensor), None)
        if trace is not None:
            trace.tensor = None

    def add_write(self, trace: Trace, version: int, operation: Operation) -> None:
        writes = trace.writes
        if not writes or writes[-1].version != version:
            writes.append(Write(version, operation))
            del writes[:-WRITES_KEPT]

    def add_module(self, module: object, site: Site, builder: Owner) -> None:
        key = id(module)
        self.serial += 1
        self.modules[key] = ModuleNote(weakref.ref(module, partial(self.modules.pop, key)), site, self.serial, builder)

    def built_at(self, module: object) -> Site:
        note = self.modules.get(id(module))
        return note.site if note else ()

    def forget_operations(self) -> None:
        """What is left from before a gap in the recording would tell a false story."""
        for operation in self.operations:
            operation.inputs = operation.outputs = ()
            operation.after_escape = None
        for notes in (self.operations, self.backwards, self.missing_gradients):
            notes.clear()
        self.last_escape = None


journal = Journal()
