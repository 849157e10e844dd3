"""A backward goes through a graph that an earlier one has already been through."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from leaflint.interpreter.state.frames import Site
from leaflint.model.events import Backward, FreedWalk, GradRead, StaleWalk
from leaflint.model.graph.tensors import Edge, Node
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, Note, earlier, name_of, quoted, raises, subject
from leaflint.rules.policy import Cost

CODE = "second-backward"
_ADVICE = "detach what is carried over, compute it again, or add the losses and call backward once"


def check(trace: Trace) -> Iterator[Diagnosis]:
    for walk in trace.of(FreedWalk):
        site, label, name = carried(walk.bridge, walk.user, walk.backward)
        when = earlier(walk.earlier.site, walk.site)
        yield Diagnosis(
            CODE,
            Cost.RAISES,
            f"{name} still has the graph that a backward{when} has freed",
            site=site,
            label=label,
            event=walk,
            outcome=raises("Trying to backward through the graph a second time"),
            story=[
                *bridge_story(walk.bridge, walk.user),
                (walk.earlier.site, f"frees the graph{when}"),
                *_two_calls(walk),
            ],
            advice=_ADVICE,
            variant="freed",
            tensor=walk.bridge.tensor,
        )
    # A loop that reads `.grad` of a non-leaf has this fault only as a consequence of that one.
    misread = {read.tensor for read in trace.of(GradRead) if read.absent == "non-leaf"}
    for stale in trace.of(StaleWalk):
        if stale.bridge.tensor in misread:
            continue
        site, label, name = carried(stale.bridge, stale.user, stale.backward)
        story = bridge_story(stale.bridge, stale.user)
        if stale.write is not None:
            story.append((stale.write.site, "changes the values that it was computed from"))
        yield Diagnosis(
            CODE,
            Cost.HARMS,
            f"{name} still has the graph of an earlier step, so its gradient is counted again",
            site=site,
            label=label,
            event=stale,
            outcome="walks the old graph again, and raises nothing",
            story=story,
            advice=_ADVICE,
            variant="stale",
            tensor=stale.bridge.tensor,
        )


def _two_calls(walk: FreedWalk) -> list[Note]:
    """If both times it is the same `backward` in a helper: the two calls of that helper."""
    first, second = (list(site.stack())[::-1] for site in (walk.earlier.site, walk.site))
    parting = next(((a, b) for a, b in zip(first, second, strict=False) if a.node is not b.node), None)
    if parting is None or walk.earlier.site.node is not walk.site.node:
        return []
    return [(parting[0], "calls it first"), (parting[1], "calls it again")]


def carried(bridge: Edge, user: Node | None, backward: Backward) -> tuple[Site, str, str]:
    """Where the tensor that ties a new graph to an old one is kept or made, with a label and its name."""
    tensor = bridge.tensor
    if user is None:
        return backward.site, "", subject(backward.site, "the loss")
    stored = tensor.stored_at
    if stored is not None:
        name = quoted(stored, stored.node) if isinstance(stored.node, ast.Attribute) else subject(stored)
        if isinstance(stored.node, ast.Call) and isinstance(stored.node.func, ast.Attribute):
            name = quoted(stored, stored.node.func.value)
        return stored, "kept here with its graph", name
    site = bridge.target.site
    return site, f"made here{earlier(site, backward.site)}", name_of(tensor, "this result")


def bridge_story(bridge: Edge, user: Node | None) -> list[Note]:
    story: list[Note] = [(bridge.target.site, "the shared part of the graph is made here")]
    return story if user is None else [*story, (user.site, "used here again")]
