"""A term that is added to a sum which holds it already."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from functools import partial

from torch import Tensor

from ....explain.story import Story, Weight
from ....record.journal import Operation
from ....record.nodes import Walk
from ....record.recorder import SUMS
from ....sites import Site
from ...findings import When, hint, story
from ...parameters import Pass
from ..base import Check
from .sums import GATHERING, Link, Term, terms_of


class DoubledTerms(Check):
    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        terms = terms_of(begun.roots) if begun.fills else []
        ways: dict[Hashable, list[Term]] = defaultdict(list)
        for term in terms:
            ways[_identity(term.source)].append(term)
        for first, second in (both for both in ways.values() if len(both) == 2):
            fork = next((pair for pair in zip(first.links, second.links) if pair[0] != pair[1]), None)
            if fork is None or not _ratio(first, second) > 0:
                continue  # It is taken away again, as in a decomposition of a divergence.
            one, other = ({_identity(term.source) for term in terms if link in term.links} for link in fork)
            # Two losses may each have the same penalty, and `x + x` only scales a loss.
            if (one <= other or other <= one) and (len(ways) > 1 or first.source is not second.source):
                build = partial(_story, first, second, fork[0].operation, begun)
                self.findings.suspect(("doubled", fork[0].operation.site), build, When.SOON)


def _identity(source: Operation) -> Hashable:
    """Two calls of a loss with the same arguments give the same term."""
    if source.settings is None:
        return source
    return source.name, tuple(use[:3] for use in source.inputs), tuple(source.settings.items())


def _ratio(first: Term, second: Term) -> float:
    """Of their weights. One that both have cancels out, even if it is a tensor whose value is not known."""
    one, other = (
        math.prod(link.weight() for link in own.links if link not in theirs.links)
        for own, theirs in ((first, second), (second, first))
    )
    return one / other if other else 0


def _added_at(links: tuple[Link, ...]) -> Site:
    """The innermost sum on a term's way."""
    sums = (link.operation for link in reversed(links))
    return next(one.site for one in sums if one.name in SUMS or one.name in GATHERING)


def _story(first: Term, second: Term, total: Operation, begun: Pass) -> Story:
    made = story("loss-term", "a term is added to the loss twice", total.site)
    sites = [_added_at(term.links) for term in (first, second)]
    for term in (first, second):
        made.add_site(term.source.site, "the term is computed here", Weight.DETAIL)
    for site in sites:
        if site != total.site:
            made.add_site(site, "it is added here")
    made.add_site(total.site, "this adds it to a sum that has it already")
    made.add_site(begun.site, "backward counts both", Weight.CONTEXT)
    made.advice = "Add each term in one place."
    functions = {site[0][0] for site in sites if site}
    # Within one function, a second and different weight is a way to write their sum.
    return made if math.isclose(_ratio(first, second), 1) or len(functions) > 1 else hint(made)
