"""A graph that lives on from step to step: one that grows, many that are collected, or one that is walked again."""

from __future__ import annotations

import ast
import gc
import itertools
import re
from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ...explain import source, steps
from ...explain.names import operation_name
from ...explain.story import Story, Weight
from ...record.journal import Operation, Trace
from ...record.nodes import Walk, maker_of
from ...sites import Site, place_of, places_of
from ..findings import When, story
from ..parameters import Pass
from .base import Check, Step

if TYPE_CHECKING:
    from ..session import Session

_STEPS = 3
"""So many steps in one graph, or in one container, make a leak. Two can be this one and the last."""
_SPARE_NOTES = 256
_VIEWS = re.compile(
    r"View|Reshape|UnsafeView|T(ranspose)?B|Slice|Select|Expand|Permute|(Uns|S)queeze|AsStrided|Alias|Unbind|Split|Diagonal"
)


class Leaks(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._growing: dict[Site, Operation] = {}
        self._kept: dict[Trace, int] = {}
        """Recent tensors with a graph that are still alive, oldest first, each with the step in which it was made."""
        self._prune_at = _SPARE_NOTES
        self._searched: set[Site] = set()

    def operations(self, recent: list[Operation]) -> None:
        clock = self.session.steps
        for operation in recent:
            if not operation.tracked:
                continue
            sources = [use.source for use in operation.inputs if use.requires_grad]
            newest = max([one.newest if one.tracked else clock for one in sources], default=clock)
            span = max([one.span + (one.newest < newest) for one in sources if one.tracked], default=0)
            operation.newest, operation.span = newest, span
            if span == _STEPS - 1 and all(one.span < span for one in sources):
                self._suspect_growth(operation)
            for use in operation.outputs:
                if use.trace.tensor is not None and use.trace.tensor() is not None and use.trace.alive() is not None:
                    self._kept.pop(use.trace, None)
                    self._kept[use.trace] = clock
        if len(self._kept) > self._prune_at:  # A program may never step.
            self._prune()

    def _prune(self) -> None:
        self._kept = {trace: clock for trace, clock in self._kept.items() if _has_graph(trace)}
        self._prune_at = 2 * len(self._kept) + _SPARE_NOTES

    def _suspect_growth(self, operation: Operation) -> None:
        site = operation.site

        def build() -> Story:
            place = place_of(site[0]) if site else None
            targets = source.targets(source.statement_at(place)) if place else []
            holder = f"`{ast.unparse(targets[0])}`" if targets else f"the result of {operation_name(operation)}"
            made = story("graph-leak", f"{holder} keeps the graph of every step, so memory grows with each", site)
            made.add_site(site, "this joins a step's graph to those of the steps before it")
            for place in places_of(site[1:2]):
                made.add(place, "this call gives it a tensor with a graph", Weight.DETAIL)
            return made

        self._growing[site] = operation
        self.findings.suspect(("growing", site), build, When.AUDITED)

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        # A graph that a backward comes for was kept on purpose, as in an unrolled inner loop.
        for site, operation in list(self._growing.items()):
            if operation.first_node in graph.nodes or not graph.whole:
                self.findings.acquit(("growing", site))
                del self._growing[site]
        for trace, _ in itertools.takewhile(lambda kept: kept[1] < self.session.steps - 1, self._kept.items()):
            if trace.latest.end_node - 1 in graph.nodes:
                self.findings.acquit(("kept", trace.latest.site))

    def before_step(self, step: Step) -> None:
        self._prune()
        by_site: dict[Site, dict[int, Trace]] = {}
        for trace, clock in self._kept.items():
            by_site.setdefault(trace.latest.site, {})[clock] = trace
        for site, traces in by_site.items():
            # What is made after the step is counted a step late.
            if len(traces) >= _STEPS and site not in self._searched and len(self._searched) < 16:
                self._searched.add(site)
                self._suspect_collection(list(traces.values())[:2])
        self._kept = {trace: clock for trace, clock in self._kept.items() if trace.latest.site not in self._searched}

    def gap(self) -> None:
        self._kept = {}

    def _suspect_collection(self, traces: list[Trace]) -> None:
        container, operation = _container_of(*traces), traces[0].latest
        if container is None or getattr(container, "maxlen", None) is not None:
            return
        made = story(
            "graph-leak", f"a {type(container).__name__} keeps a graph from every step, so memory grows with each"
        )
        made.add_site(
            operation.site[:1], f"{operation_name(operation)} makes a tensor with a graph here", Weight.DETAIL
        )
        steps.add_keepers(made, operation)
        for place in places_of(operation.site):
            if holder := source.collector(place):
                made.add(place, f"it is kept in `{holder}`", Weight.DETAIL)
        keepers = [one for one in made.steps if one.text.startswith("it is kept")]
        for name in () if keepers else _names_of(container):
            for path in dict.fromkeys(place.path for place in places_of(operation.site)):
                for place in source.collectors_into(name, path)[:1]:
                    made.add(place, f"it is kept in `{name}`", Weight.DETAIL)
        keepers = [one for one in made.steps if one.text.startswith("it is kept")]
        made.blame = keepers[-1].place if keepers else place_of(operation.site[0])
        self.findings.suspect(("kept", operation.site), made, When.AUDITED)


def _has_graph(trace: Trace) -> bool:
    tensor = trace.alive()
    return tensor is not None and trace.latest.tracked


def _container_of(one: Trace, other: Trace) -> Any:
    """The list or dictionary that holds both tensors, perhaps inside items of its own."""
    levels = [[one.alive()], [other.alive()]]
    seen: list[dict[int, Any]] = [{}, {}]
    for _ in range(3):
        for side in (0, 1):
            ours = {id(levels), id(seen), *map(id, levels), *map(id, seen)}
            level = tuple(levels[side])
            holders = [each for each in gc.get_referrers(*level) if id(each) not in ours and each is not level]
            levels[side] = [each for each in holders if _holds_data(each)][:32]
            seen[side].update((id(each), each) for each in levels[side])
            del holders, level
        shared = [each for key, each in seen[0].items() if key in seen[1] and isinstance(each, (list, deque, dict))]
        # Variables and attributes are each their own holder, as the first and the best of all losses are.
        shared = [
            each for each in shared if not isinstance(each, dict) or not all(isinstance(key, str) for key in each)
        ]
        if shared:
            return shared[0]
    return None


def _holds_data(holder: object) -> bool:
    if isinstance(holder, dict):
        return "__builtins__" not in holder
    return isinstance(holder, (list, tuple, deque)) or hasattr(type(holder), "__dataclass_fields__")


def _names_of(container: object) -> list[str]:
    holders = (
        each if isinstance(each, dict) else getattr(each, "__dict__", {}) for each in gc.get_referrers(container)
    )
    return [
        key for holder in holders for key, value in list(holder.items()) if value is container and isinstance(key, str)
    ]


class OldGraphs(Check):
    """A second backward raises nothing if the nodes that it goes through saved nothing, or were retained."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._walked: set[int] = set()
        self._before: set[int] = set()

    def next_round(self) -> None:
        self._before, self._walked = self._walked, set()

    def gap(self) -> None:
        self._before, self._walked = set(), set()

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        if not begun.fills:
            return
        if len(self._walked) < 2**16:
            self._walked.update(graph.nodes)
        for number in sorted(self._before.intersection(graph.nodes), reverse=True):
            node = graph.nodes[number]
            if not _VIEWS.match(type(node).__name__) and self._is_out_of_date(node):
                build = partial(_walked_again, number, node, begun)
                self.findings.suspect(("old", begun.site), build, When.SOON, times=2, in_a_row=True)
                return

    def _is_out_of_date(self, node: Any) -> bool:
        leaves = (getattr(parent, "variable", None) for parent, _ in node.next_functions)
        return any(
            self.roster.of(leaf).has_changed and self.roster.of(leaf).updates for leaf in leaves if leaf is not None
        )


def _walked_again(number: int, node: Any, begun: Pass) -> Story:
    maker = maker_of(number)
    site = maker.site if maker else ()
    if (
        type(node).__name__.startswith("ToCopy")
        and maker is not None
        and maker.name not in ("to", "half", "float", "double")
    ):
        made = story(
            "second-backward", "the forward pass uses autocast's copy of the weights from before the step", site
        )
        made.add_site(site, "autocast makes a copy here, and keeps it until its block ends")
        made.advice = "Enter `autocast` anew for each step, around the forward pass only."
    else:
        made = story("second-backward", "backward goes on into the graph of an earlier step", site)
        made.add_site(site, "this was computed from the weights as they were before the last step")
        if maker is not None:
            steps.add_keepers(made, maker)
    made.add_site(begun.site, "this backward goes through it again")
    return made
