"""Reads a loss as a weighted sum of terms."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ....record.journal import Operation, Use
from ....record.recorder import PRODUCTS, QUOTIENTS, SUMS

ADDING = frozenset({"add", "add_", "__radd__"})
SCALING = PRODUCTS | QUOTIENTS | {"neg"}
KEEPING = frozenset({"to", "float", "double", "clone", "squeeze", "view", "reshape", "unsqueeze", "contiguous"})
GATHERING = frozenset({"stack", "cat"})
REDUCING = frozenset({"sum", "mean"})
_MOST_LINKS = 512


class Link(NamedTuple):
    """An operation that passes one of its operands on, unchanged but for a weight."""

    operation: Operation
    operand: int

    def weight(self) -> float:
        """Of one element of the operand. NaN stands for a weight that is a tensor."""
        operation, name = self.operation, self.operation.name
        if name in PRODUCTS or name in QUOTIENTS:
            factor = operation.factor
            return math.nan if factor is None else factor if name in PRODUCTS else 1 / (factor or math.nan)
        if name == "mean":
            return 1 / self.shrinks_by()
        if name in SUMS:
            is_subtracted = name not in ADDING and self.operand == (0 if "rsub" in name else 1)
            factor = operation.factor if self.operand and operation.factor is not None else 1
            return (-factor if is_subtracted else factor) / self.shrinks_by()
        return -1 if name == "neg" else 1

    def shrinks_by(self) -> float:
        outputs = self.operation.outputs
        return (size_of(self.operation.inputs[self.operand]) or 1) / ((size_of(outputs[0]) if outputs else 1) or 1)


class Term(NamedTuple):
    """One way by which a value goes into the loss."""

    source: Operation
    links: tuple[Link, ...]
    """From the loss inwards."""

    def weight(self) -> float:
        return math.prod(link.weight() for link in self.links)


def size_of(use: Use) -> int:
    return math.prod(use.trace.shape or ())


def has_graph(use: Use) -> bool:
    return use.requires_grad and use.source.tracked


def terms_of(roots: list[Operation]) -> list[Term]:
    """None at all for a sum that is too long to read whole."""
    waiting = [Term(root, ()) for root in roots if root.tracked]
    terms: list[Term] = []
    for _ in range(_MOST_LINKS):
        if not waiting:
            return terms
        term = waiting.pop()
        links = list(_links(term.source))
        waiting += [Term(link.operation.inputs[link.operand].source, (*term.links, link)) for link in links]
        if not links:
            terms.append(term)
    return []


def _links(operation: Operation) -> Iterator[Link]:
    """The reading ends at a value for each sample: a larger one is a layer's output, not a term."""
    name, inputs = operation.name, operation.inputs
    operands = [index for index, use in enumerate(inputs) if has_graph(use)]
    if any(inputs[index].source.rank > 1 for index in operands):
        return
    if name in SCALING:
        weights = [use for index, use in enumerate(inputs) if index not in operands[:1]]
        is_divisor = name in QUOTIENTS and operands != [0]
        if is_divisor or any(use.requires_grad or size_of(use) > 1 for use in weights):
            return
    elif not (name in SUMS or name in GATHERING or name in REDUCING or name in KEEPING):
        return
    yield from (Link(operation, index) for index in operands)
