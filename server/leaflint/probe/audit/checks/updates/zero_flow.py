"""Watches one backward, to find the nodes at which a gradient turns into zeros."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....guard import harmless
from ....record.journal import Trace, journal
from ....record.nodes import Walk
from ... import values

_MOST_STOPS = 4


class Stop(NamedTuple):
    """A node that was given a gradient, and passed only zeros on to one of its operands."""

    node: int
    cancels: bool = False
    """Whether it passed on a gradient after all, which another one cancelled."""


class ZeroFlow:
    def __init__(self, graph: Walk) -> None:
        self._edges = {number: [_end(one) for one, _ in node.next_functions] for number, node in graph.nodes.items()}
        self._flows: dict[tuple[int, int], Tensor | None] = {}
        """Whether a gradient has any value but zero, by its node and the edge. Edges below 0 lead into the node."""
        self._handles = [node.register_hook(partial(self._note, number)) for number, node in graph.nodes.items()]

    def _note(self, number: int, given: tuple[Tensor | None, ...], taken: tuple[Tensor | None, ...]) -> None:
        with harmless, torch._C.DisableTorchFunction():
            for edge, gradient in (*enumerate(given), *enumerate(taken, -len(taken))):
                if gradient is not None:
                    plain = values.readable(gradient)
                    self._flows[number, edge] = None if plain is None else plain.any()

    def unhook(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def stops(self) -> dict[Trace, list[Stop]]:
        """For each leaf: why its gradient is zero, if it is."""
        known = {key: flow for key, flow in self._flows.items() if flow is not None}
        flows = {**dict.fromkeys(self._flows, 1.0), **dict(zip(known, values.read(list(known.values()))))}
        fed = {number for (number, edge), flow in flows.items() if edge < 0 and flow}
        found: dict[int | Trace | None, list[Stop]] = {}
        for number, ends in self._edges.items():  # A node comes before those that it feeds.
            for edge, end in enumerate(ends):
                if (number, edge) in flows:
                    own = [Stop(number, bool(flows[number, edge]))] if number in fed else found.get(number, [])
                    found[end] = list(dict.fromkeys([*found.get(end, []), *own]))[:_MOST_STOPS]
        return {end: stops for end, stops in found.items() if isinstance(end, Trace)}


def _end(node: Any) -> int | Trace | None:
    if type(node).__name__ == "AccumulateGrad":
        return journal.trace(node.variable)
    return None if node is None else int(node._sequence_nr())
