"""How the value of a parameter came to a loss, when its gradient did not come back."""

from __future__ import annotations

from typing import NamedTuple

from ...explain import flow
from ...record.journal import Operation, Trace, Use, journal
from ..parameters import Roster


class Route(NamedTuple):
    cut: Operation | None
    """The first cut on the way."""
    feeds_training: bool
    """Whether the way leads on through a layer that learns. A target's goes straight to the loss."""


def routes_to(ends: list[Operation], roster: Roster) -> dict[Trace, Route]:
    """For each leaf that went into a loss through a cut. One sweep serves all of a model's parameters."""
    routes = dict.fromkeys(ends, Route(None, False))
    found: dict[Trace, Route] = {}
    for operation in reversed(journal.operations):
        route = routes.get(operation)
        if route is None:
            continue
        cut = operation if flow.is_cut(operation) else route.cut
        learns = operation.tracked and any(_learns(use, roster) for use in operation.inputs)
        route = Route(cut, route.feeds_training or learns)
        for use in operation.inputs:
            onward = route
            if use.source.tracked and not use.requires_grad and cut is None:
                onward = route._replace(cut=use.source)  # Only the indices of a `max` or a `topk` are used.
            _extend(routes, use.source, onward)
            if use.source.after_escape is not None:
                _extend(routes, use.source.after_escape, onward)
            if use.requires_grad and not use.source.tracked and cut is not None:
                found[use.trace] = route
    return found


def _extend(routes: dict[Operation, Route], operation: Operation, route: Route) -> None:
    known = routes.get(operation, route)
    routes[operation] = Route(known.cut or route.cut, known.feeds_training or route.feeds_training)


def _learns(use: Use, roster: Roster) -> bool:
    parameter = roster.known(use.trace) if use.requires_grad else None
    return parameter is not None and parameter.is_fresh and parameter.optimizer is not None


def last_uses(since: int) -> dict[Trace, Operation]:
    """The last operation that computed with each leaf."""
    recent = (
        one for one in journal.operations if one.serial > since and one.outputs and one.name not in (".data", "detach")
    )
    return {use.trace: one for one in recent for use in one.inputs if use.requires_grad and not use.source.tracked}
