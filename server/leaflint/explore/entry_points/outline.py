"""How graphs flow through one function, read from its tree. It errs towards seeing a risk.

An outline costs far less than a run, which must first build the function's object, so it decides what is worth one.
"""

from __future__ import annotations

from ast import stmt
from dataclasses import dataclass, field
from typing import Final, NamedTuple

OWN_PART: Final = "self."
"""How the name of a source starts if it is no tensor argument, but a parameter or something that is called."""
NO_SOURCES: Final[frozenset[str]] = frozenset()


class Flow(NamedTuple):
    """The sources that a value is computed from: arguments, and own parts."""

    live: frozenset[str] = NO_SOURCES
    """Those that its gradient goes back to."""
    cut: frozenset[str] = NO_SOURCES
    """Those that reach it through a cut."""
    subject: str = ""
    """The argument that it is mainly made of: `x` for `softmax(x / t)`."""


PLAIN_DATA: Final = Flow()


@dataclass(eq=False, slots=True)
class Outline:
    arguments: list[str]
    """Without a method's `self`."""
    tensors: set[str] = field(default_factory=set)
    """The arguments that it computes with as it could with nothing but a tensor."""
    predictions: set[str] = field(default_factory=set)
    """The arguments of which it makes the input of one of torch's losses."""
    returned: set[str] = field(default_factory=set)
    """The sources that the gradient of its result goes back to."""
    cut_off: set[str] = field(default_factory=set)
    """The sources that reach its result, on some path, only through a cut."""
    cuts: dict[stmt, frozenset[str]] = field(default_factory=dict)
    """The statements that cut a graph, each with the sources behind it."""
    dropped: set[str] = field(default_factory=set)
    """The sources behind a cut that may be a fault whatever else reaches the result, as in a term of a sum."""
    writes: set[stmt] = field(default_factory=set)
    """The statements that change in place what backward may need."""
    carried: set[stmt] = field(default_factory=set)
    """The statements that leave a value with a graph in a buffer of the object."""
    unflagged: set[str] = field(default_factory=set)
    """The arguments whose `requires_grad` it turns off, and which it uses as nothing but a tensor."""
    passes_graphs_to: set[str] = field(default_factory=set)
    """The last names of what it calls with a value that may have a graph."""


def is_own_part(source: str) -> bool:
    return source.startswith(OWN_PART)


def joined(flows: list[Flow]) -> Flow:
    """Of a value that is computed from all of these."""
    found = [flow for flow in flows if flow is not PLAIN_DATA]
    if len(found) < 2:
        return found[0] if found else PLAIN_DATA
    live, cut, subjects = zip(*found, strict=True)
    return Flow(NO_SOURCES.union(*live), NO_SOURCES.union(*cut), next(filter(None, subjects), ""))


def either(first: Flow, second: Flow) -> Flow:
    """Of a value that comes by one of two paths. A source that is cut off on one counts as cut off."""
    both = joined([first, second])
    return both._replace(live=both.live - (first.cut - first.live) - (second.cut - second.live))
