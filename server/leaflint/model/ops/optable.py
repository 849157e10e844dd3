"""The shape of the op table, whose contents are measured on real torch. `None` means "it depends"."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Literal

Alias = Literal["fresh", "view", "self", "view-or-copy", "self-or-copy", "self-or-view", "unknown"]
DtypeRule = Literal["first", "promote", "float", "int", "bool", "unknown"]
ShapeRule = Literal["first", "broadcast", "reduce", "scalar", "same-rank", "unknown"]
Option = bool | str

NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
"""PyTorch's argument parser takes these too."""


class Variant(StrEnum):
    """A way to call an op in which it behaves as another."""

    SCALAR = "scalar"
    """The second operand is a Python number."""
    REFLECTED = "reflected"
    """The first operand is a Python number."""
    DIM = "dim"
    OTHER = "other"
    """A second tensor stands where `dim` could."""
    EVAL = "eval"
    UNUSUAL = "unusual"
    """Only what holds for any value of the arguments in `Op.usual`."""
    INPLACE = "inplace"
    ROUNDING_MODE = "rounding_mode"
    RETURN_INDICES = "return_indices"
    RETURN_INVERSE = "return_inverse"
    RETURN_COUNTS = "return_counts"
    AS_TUPLE = "as_tuple"


SWITCHES = (
    Variant.INPLACE, Variant.ROUNDING_MODE, Variant.RETURN_INDICES, Variant.RETURN_INVERSE, Variant.RETURN_COUNTS,
    Variant.AS_TUPLE,
)  # fmt: skip
"""Each applies when the argument of its name is true."""


class Trait(StrEnum):
    LINEAR = "linear"
    """It passes the gradient on unchanged but for one constant factor."""
    ADDS = "adds"
    """It gives the sum of its first two arguments."""
    JOINS = "joins"
    """It lays a list of tensors end to end."""
    REARRANGES = "rearranges"
    """It gives the values of its first operand, or some of them, in another layout, and saves nothing."""
    ONE_NODE = "one-node"
    """It adds a single node to PyTorch's graph."""
    SCALES = "scales"
    """Its last node multiplies or divides."""
    CASTS = "casts"
    """Autocast gives it copies of its operands in lower precision."""


@dataclass(frozen=True, slots=True)
class Gradient:
    """What an op keeps for backward when one operand requires grad. For several operands, take the union."""

    saves: tuple[str, ...]
    """Operands, and results as `result0`, `result1`..., whose version backward checks in every sample."""
    frees: bool | None
    """Whether a second backward through the op raises."""
    zero: bool = False
    """The gradient is zero in every sample (`round`, `sign`, `normal`)."""
    factors: tuple[str, ...] = ()
    """The operands that the gradient's own graph leads to, under `create_graph`."""


@dataclass(frozen=True, slots=True)
class Case:
    """One setting of an op's options, under which it saves more than it does under all."""

    setting: tuple[Option, ...]
    """A value for each of `Op.options`."""
    saves: Mapping[str, tuple[str, ...]]
    """By operand, in place of `Gradient.saves`."""


@dataclass(frozen=True, slots=True)
class Output:
    alias: Alias
    """How it relates to the first operand."""
    differentiable: bool | None
    dtype: DtypeRule
    """`first`: as the first operand. `promote`: the widest operand. `float`: floating point, even for integers."""
    shape: ShapeRule
    """`reduce`: follows `dim` and `keepdim`, and is a scalar with no `dim`."""
    contiguous: bool | None = None
    """Whether it is contiguous when the operands are."""
    widens: bool = False
    """Small integers give `int64`."""


@dataclass(frozen=True)
class Op:
    name: str
    parameters: tuple[str, ...]
    """Keyword names in positional order. A method's first is `self`; one that starts with `*` takes the rest."""
    gradients: Mapping[str, Gradient]
    """By parameter; a list of tensors (`cat`) is one operand."""
    constants: tuple[str, ...]
    """Tensor parameters that no gradient reaches."""
    outputs: tuple[Output, ...]
    returns: Literal["tensor", "tuple", "sequence"] = "tensor"
    """A `sequence` has any number of results, each like `outputs[0]` (`split`, `unbind`)."""
    fields: tuple[str, ...] = ()
    """The names of a tuple's results (`values`, `indices`)."""
    writes: tuple[str, ...] = ()
    """Operands whose version it bumps."""
    keyword_only: int = 0
    """How many of the last parameters cannot be given by position."""
    unmeasured: tuple[str, ...] = ()
    """Parameters that take a tensor in some overload, but are in neither `gradients` nor `constants`."""
    copies: Mapping[str, int] = field(default_factory=dict)
    """Operands of which a copy may be saved when they are not contiguous, each with the lowest rank that shows it."""
    traits: frozenset[Trait] = frozenset()
    usual: Mapping[str, tuple[bool | float | str, ...]] = field(default_factory=dict)
    """Arguments that can change what the op does, each with the values that are known not to."""
    options: Mapping[str, Option] = field(default_factory=dict)
    """The flags and words that decide what it saves, with their defaults."""
    cases: tuple[Case, ...] = ()
    variants: Mapping[Variant, Op] = field(default_factory=dict)

    # What follows is worked out once, since an op is applied many thousands of times.

    @cached_property
    def label(self) -> str:
        """`add` for `torch.add` and `Tensor.__add__`."""
        return self.name.rpartition(".")[2].removeprefix("__").removesuffix("__")

    @cached_property
    def positions(self) -> tuple[str, ...]:
        """The parameters that take one positional argument each."""
        named = self.parameters[: len(self.parameters) - self.keyword_only]
        return named[: named.index(f"*{self.rest}")] if self.rest else named

    @cached_property
    def rest(self) -> str:
        return next((name[1:] for name in self.parameters if name.startswith("*")), "")

    @cached_property
    def keywords(self) -> frozenset[str]:
        names = {name.lstrip("*") for name in self.parameters}
        return frozenset(names | {alias for alias, name in NUMPY_NAMES.items() if name in names})

    @cached_property
    def operands(self) -> frozenset[str]:
        return frozenset((*self.gradients, *self.constants, *self.unmeasured))

    @cached_property
    def switches(self) -> tuple[Variant, ...]:
        return tuple(switch for switch in SWITCHES if switch in self.variants)

    @cached_property
    def by_setting(self) -> Mapping[tuple[object, ...], Op]:
        """The op as it is in each of its cases."""

        def gradients(case: Case) -> dict[str, Gradient]:
            return {name: replace(g, saves=case.saves.get(name, g.saves)) for name, g in self.gradients.items()}

        return {case.setting: replace(self, gradients=gradients(case), cases=()) for case in self.cases}

    @cached_property
    def adds(self) -> bool:
        return Trait.ADDS in self.traits

    @cached_property
    def is_linear(self) -> bool:
        return Trait.LINEAR in self.traits

    @cached_property
    def gathers(self) -> bool:
        is_weighted_sum = self.label.removesuffix("_") in ("add", "lerp")
        return Trait.ADDS in self.traits or Trait.JOINS in self.traits or is_weighted_sum

    @cached_property
    def may_do_nothing(self) -> bool:
        return self.outputs[0].alias.startswith("self-or")

    @cached_property
    def is_dropout(self) -> bool:
        return "dropout" in self.name.lower()

    @cached_property
    def has_flat_gradient(self) -> bool:
        return any(gradient.zero for gradient in self.gradients.values())

    @cached_property
    def is_discrete(self) -> bool:
        return all(output.differentiable is False for output in self.outputs)


@dataclass(frozen=True, slots=True)
class Slot:
    """A parameter or buffer that a layer's constructor makes."""

    name: str
    needs: tuple[str, ...]
    """Constructor arguments that must be true for it to exist; otherwise the attribute is `None`."""
    shape: tuple[str | int | None, ...] | None = None
    """Each size as a constructor argument's name, a number, or unknown."""


@dataclass(frozen=True)
class Layer:
    """A `torch.nn` module class."""

    name: str
    arguments: tuple[str, ...]
    """Constructor keywords in positional order."""
    defaults: Mapping[str, bool | int | float | str | None]
    parameters: tuple[Slot, ...]
    buffers: tuple[Slot, ...]
    forward: Op
    """In training mode. Its operands are `forward`'s parameters, and the slots by name."""

    @cached_property
    def keywords(self) -> frozenset[str]:
        return frozenset(self.arguments)

    @cached_property
    def slots(self) -> tuple[str, ...]:
        return tuple(slot.name for slot in (*self.parameters, *self.buffers))
