"""What a Python expression can stand for. Constants stand for themselves."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from types import EllipsisType
from typing import TYPE_CHECKING, Final, Literal, TypeAlias

from leaflint.index.syntax import FunctionNode

if TYPE_CHECKING:
    from leaflint.index.syntax import AttributeWrites
    from leaflint.interpreter.state.frames import Call, Frame, Iteration, Namespace, Site
    from leaflint.interpreter.state.paths import Setting


class Entity:
    """Any value that is more than a constant."""

    __slots__ = ()


class Missing(Enum):
    """No value at all: an argument that was not given, or a question that is left to another part."""

    MISSING = auto()


Constant: TypeAlias = int | float | complex | str | bytes | EllipsisType | None
Value: TypeAlias = Constant | slice | Entity | Missing
Consumer: TypeAlias = Callable[[Value], bool]
"""Takes one element, and says whether it wants more."""

MISSING: Final = Missing.MISSING
CONSTANT_TYPES: Final = frozenset({int, float, complex, bool, str, bytes, type(None), type(...)})

Derivation: TypeAlias = Literal["unknown", "input", "attribute", "item", "element", "call", "method", "operator"]
PARTS: Final = frozenset({"attribute", "item", "element"})
"""The derivations that give a part of their first source."""
Sort: TypeAlias = Literal["", "number", "text", "array"]


def is_constant(value: Value) -> bool:
    return type(value) in CONSTANT_TYPES


class Access(Enum):
    """How code that is not followed comes by a value."""

    COMPUTE = auto()
    """It computes a result from the value, and leaves it as it is."""
    CALL = auto()
    """It is given the value now, and may change it."""
    SHARE = auto()
    """The value is put where other code can reach it."""
    LOSE = auto()
    """The same, and that code may change it."""

    def __init__(self, number: int) -> None:
        self.changes = self._name_ in ("CALL", "LOSE")


class Asked(Enum):
    """A question about a symbol, as a key of its memo. An attribute's key is its name."""

    __hash__ = object.__hash__  # An enumeration's own is written in Python.

    ITEM = auto()
    MEMBER = auto()
    PATTERN = auto()
    LENGTH = auto()
    TYPE = auto()
    IS_INSTANCE = auto()
    IS_IN = auto()
    CONTAINS = auto()
    HAS_ATTRIBUTE = auto()


class Symbol(Entity):
    """An unknown value that remembers where it came from, and what this run has assumed of it."""

    # Symbols are made by the million, so the rarely used fields are class-level defaults.
    sort: Sort = ""
    inert = False
    """It comes from a library that leaves its arguments alone."""
    is_plural = False
    """It stands for the names of many things at once, so a test of it holds for some and fails for others."""
    truth: bool | None = None
    known: Value = MISSING
    likely: Value = MISSING
    pattern: str = ""
    """A text that is known but for some numbers, each of which is `#` here."""
    start: str = ""
    """How a text begins whose rest is not known."""
    setting: Setting | None = None
    negates: Symbol | None = None
    equates: tuple[Symbol, Value] | None = None
    offset: tuple[Symbol, int] | None = None
    derived: dict[Hashable, Value] | None = None
    """Attributes, items and comparisons, so that asking twice gives one answer."""
    stored: dict[Hashable, Value] | None = None
    holds: tuple[Value, ...] = ()
    """What the code that made it was given, and that it may therefore be, or use later."""
    meaning: object = None
    """What the domain has learned that it is."""
    notes: object = None
    """What else the domain has learned of it."""

    def __init__(self, how: Derivation, name: str, sources: tuple[Value, ...], site: Site) -> None:
        self.how = how
        self.name = name
        self.sources = sources
        self.site = site

    def lineage(self) -> Iterator[Symbol]:
        """Itself, and the unknown values that it is a part of."""
        part: Value = self
        while isinstance(part, Symbol):
            yield part
            part = part.sources[0] if part.how in PARTS and part.sources else None

    def memo(self) -> dict[Hashable, Value]:
        if self.derived is None:
            self.derived = {}
        return self.derived


class Count(Symbol):
    """A counter of a loop that is run short. `value` is what it holds in the short run."""

    sort = "number"

    def __init__(self, value: int, iteration: Iteration, is_index: bool, site: Site) -> None:
        super().__init__("unknown", "", (), site)
        self.value = value
        self.iteration = iteration
        self.is_index = is_index
        """It is the loop's own position plus a constant, not a tally kept by hand."""


class Phase(Symbol):
    """`count % period`."""

    sort = "number"

    def __init__(self, count: Count, period: Value, site: Site) -> None:
        super().__init__("unknown", "", (), site)
        self.count = count
        self.period = period


class Member(Symbol):
    """A member of an enumeration. It is unknown in all but which of the others it equals."""

    def __init__(self, enumeration: Class, value: Value, site: Site) -> None:
        super().__init__("unknown", "", (), site)
        self.enumeration = enumeration
        self.value = value


class Extent(Enum):
    """How much of a container is known."""

    EXACT = auto()
    SAMPLED = auto()
    """Filled by a loop that was run short: there are more items like these."""
    OPEN = auto()
    """It may hold anything else as well."""


@dataclass(eq=False, slots=True)
class Seq(Entity):
    kind: Literal["list", "tuple", "set", "deque", "iterator"]
    items: list[Value]
    extent: Extent = Extent.EXACT
    born: int = 0
    fields: tuple[str, ...] = ()
    length: Symbol | None = None
    bounded: bool = False
    """A deque that drops its oldest items."""
    limit: int | None = None
    """Its `maxlen`, if that is known."""
    node: ast.AST | None = None
    used_up_at: Site | None = None
    """Where an iterator gave its last item."""
    last_seen: tuple[int, list[Value]] | None = None
    """When code that is not followed first got it, and what it held then."""


@dataclass(eq=False, slots=True)
class Table(Entity):
    """A dict. Each entry keeps its key as a value beside the item."""

    entries: dict[Hashable, tuple[Value, Value]] = field(default_factory=dict)
    extent: Extent = Extent.EXACT
    born: int = 0
    default: Value = None
    node: ast.AST | None = None
    is_settings: bool = False
    """Its items are attributes too, and code that is not followed is presumed only to read it."""
    home: Namespace | None = None
    """The module that made it, if it is a registry, which the importers of that module fill."""


@dataclass(eq=False, slots=True)
class Items(Entity):
    """Something that can be walked by position: a range, a zip, a loader."""

    get: Callable[[int, Iteration], Value]
    length: Value
    """The true length, as a number or a symbol."""
    visits: int | None = None
    """How many elements must be visited because they differ in kind; None when any will do as a sample."""
    extent: Extent = Extent.EXACT
    holds: tuple[Value, ...] = ()
    taken: int = 0


@dataclass(eq=False, slots=True)
class Stream(Entity):
    """A generator. It pushes its elements, so its body interleaves with the loop that reads it."""

    run: Callable[[Consumer], None]
    source: Value = None
    """What it reads, and so uses up along with itself."""
    rest: Seq | None = None


@dataclass(eq=False, slots=True)
class Function(Entity):
    node: FunctionNode
    namespace: Namespace
    closure: Frame | None
    owner: Class | None = None
    defaults: dict[ast.expr, Value] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "<lambda>" if isinstance(self.node, ast.Lambda) else self.node.name


@dataclass(eq=False, slots=True)
class Class(Entity):
    name: str
    node: ast.ClassDef | None
    frame: Frame | None
    """The scope of the class body, which is run one member at a time, on demand."""
    lineage: list[Class] = field(default_factory=list)
    """The method resolution order, as far as the source can be read."""
    foreign: tuple[str, ...] = ()
    """Dotted names of the bases from libraries; `?` for one that is unknown."""
    metaclass: Class | None = None
    is_record: bool = False
    writes: AttributeWrites | None = None
    meaning: object = None


@dataclass(eq=False, slots=True)
class Instance(Entity):
    cls: Class
    site: Site
    attributes: dict[str, Value] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)
    """Attributes assigned after construction."""
    built: bool = False
    open: bool = False
    """It may have attributes that were not seen being set."""
    meaning: object = None


@dataclass(frozen=True, slots=True)
class Library(Entity):
    """A name from a package that is not followed."""

    name: str


@lru_cache(maxsize=4096)
def library_member(owner: str, name: str) -> Library:
    """Making it anew would take several times as long, and programs name the same few all the time."""
    return Library(f"{owner}.{name}")


@dataclass(eq=False, slots=True)
class Bound(Entity):
    """A callable with its first arguments filled in: a method or a `partial`."""

    target: Value
    arguments: tuple[Value, ...]
    keywords: dict[str, Value] | None = None


@dataclass(eq=False, slots=True)
class Method(Entity):
    """A method that is modelled, not read from source."""

    receiver: Value
    name: str


@dataclass(eq=False, slots=True)
class Builtin(Entity):
    run: Callable[[Call], Value]
    holds: tuple[Value, ...] = ()


@dataclass(eq=False, slots=True)
class Descriptor(Entity):
    kind: Literal["static", "class", "property", "cached"]
    function: Value
    setter: Value = None


@dataclass(eq=False, slots=True)
class Guarded(Entity):
    """A function that a decorator runs inside a context."""

    function: Value
    context: Value


@dataclass(eq=False, slots=True)
class Context(Entity):
    """A modelled context manager: it is given the `with` body, to run once with the `as` value."""

    run: Callable[[Callable[[Value], None]], None]


@dataclass(eq=False, slots=True)
class Super(Entity):
    after: Class
    receiver: Value


class Foreign(Entity):
    """A value that belongs to the domain."""

    __slots__ = ()


def pack(*items: Value) -> Seq:
    return Seq("tuple", list(items))
