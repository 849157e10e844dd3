"""How much each micro-batch weighs in a step that applies several."""

from __future__ import annotations

import ast
import math
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from ....explain import source
from ....explain.story import Story, Weight
from ....record.journal import Operation, Use, journal
from ....record.nodes import Walk
from ....record.recorder import PRODUCTS, QUOTIENTS
from ....sites import Place, Site, places_of
from ... import values
from ...findings import When, hint, story
from ...parameters import OptimizerNote, Pass
from ..base import Check, NotChecked, Step
from .sums import Term, size_of, terms_of

if TYPE_CHECKING:
    from ...session import Session

_UNEVEN = 1.25
"""From this ratio between the weights of two samples."""
_MOST_KEPT, _MOST_TERMS = 1024, 16


class Share(NamedTuple):
    """How one term of one micro-batch's loss is weighted."""

    site: Site
    averaged_at: Site | None
    items: float
    """Over how many samples or tokens it is averaged."""
    factors: tuple[float, ...]
    is_mean: bool
    """Whether torch averaged it. A sum that the program divides may be divided by the size of the whole batch."""

    @property
    def factor(self) -> float:
        return abs(math.prod(self.factors))


class Accumulation(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._shares: dict[Pass, list[Share]] = {}
        self._stepped: dict[OptimizerNote, int] = {}
        """When each optimizer last stepped."""
        self._passes_in_round = 0
        self._may_accumulate = True
        self._tally: Counter[tuple[str, Site]] = Counter()
        self._is_unseen = False

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        if not begun.fills:
            return
        self._passes_in_round += 1
        # Counting tokens waits for the device, which a program that does not accumulate is spared.
        self._may_accumulate |= self._passes_in_round > 2
        is_weighted_by_hand = len(journal.operations[-1].inputs) > len(losses)
        terms = terms_of(begun.roots) if self._may_accumulate and not is_weighted_by_hand else []
        self._shares[begun] = [_share(term, begun) for term in terms] if len(terms) <= _MOST_TERMS else []
        if len(self._shares) > _MOST_KEPT:
            del self._shares[next(iter(self._shares))]

    def next_round(self) -> None:
        self._may_accumulate, self._passes_in_round = self._passes_in_round > 1, 0
        self._shares = {done: shares for done, shares in self._shares.items() if not done.applied_by}

    def gap(self) -> None:
        self._shares = {}

    def before_step(self, step: Step) -> None:
        since, self._stepped[step.optimizer] = self._stepped.get(step.optimizer, 0), journal.serial
        last = max(step.passes, key=lambda done: done.serial, default=None)
        if last is None or len(step.passes) < 2 or not self.session.is_whole:
            return
        passes = [done for done in self._shares if done.serial > since and done.wiped_at is None]
        passes = [done for done in passes if done.filled == last.filled]
        batches = [self._shares[done] for done in passes]
        self._is_unseen |= not all(batches)
        # Different losses that reach the same parameters are meant to add up.
        if len(batches) < 2 or not batches[0] or len({tuple(share.site for share in one) for one in batches}) > 1:
            return
        self._tally["steps", last.site] += 1
        count, shares = len(batches), [share for batch in batches for share in batch]
        is_summed = not last.is_read and any(all(map(_is_undivided, column)) for column in zip(*batches))
        if all(share.factors.count(1 / count) > 1 for share in shares):
            self.findings.suspect(("divided twice", last.site), partial(_divided_twice, last, count), When.SOON)
        elif is_summed and self._tally["steps", last.site] == 1 and _counts(last, step.site):
            self.findings.suspect(("summed", last.site), partial(_summed, last, step, count), When.SOON)
        averaged = [column for column in zip(*batches) if column[0].averaged_at is not None]
        if averaged and all(map(_is_uneven, averaged)):
            self._tally["uneven", last.site] += 1
            suspicion = self.findings.suspect(("uneven", last.site), partial(_uneven, last, averaged[0]), When.AUDITED)
            # The last batch of an epoch is as a rule short, and that does little harm.
            suspicion.holds = lambda: 2 * self._tally["uneven", last.site] > self._tally["steps", last.site]

    def not_checked(self) -> list[NotChecked]:
        reason = "the terms of an accumulated loss could not be read"
        return [NotChecked("accumulation-scale", reason)] if self._is_unseen else []


def _share(term: Term, begun: Pass) -> Share:
    items, factors = _items_in(term.source), []
    averaged_at = term.source.site if items is not None else None
    is_mean = items is not None or any(link.operation.name == "mean" for link in term.links)
    for link in term.links:
        operation = link.operation
        count = link.shrinks_by() if operation.name == "mean" else None
        if operation.name in QUOTIENTS and not is_mean and _is_a_sum(operation.inputs[0].source):
            count = operation.factor or _value(operation.inputs[-1])
        if count is not None:
            items, averaged_at = (items or 1) * count, averaged_at or operation.site
        elif operation.name in PRODUCTS | QUOTIENTS and operation.factor is None:
            value = _value(operation.inputs[1 - link.operand]) if len(operation.inputs) == 2 else math.nan
            factors.append(value if operation.name in PRODUCTS else 1 / (value or math.nan))
        elif operation.factor is not None:
            factors.append(link.weight())
    if begun.scale in factors:
        factors.remove(begun.scale)
    return Share(term.source.site, averaged_at, items or 1, tuple(factors), is_mean)


def _is_a_sum(operation: Operation) -> bool:
    """As in `(losses * mask).sum() / mask.sum()`."""
    return operation.name == "sum" or (operation.settings or {}).get("reduction") == "sum"


def _items_in(source: Operation) -> float | None:
    """How many values it averages, if it does."""
    if not source.inputs or not source.outputs:
        return None
    if source.name == "mean":
        return size_of(source.inputs[0]) / (size_of(source.outputs[0]) or 1)
    if source.settings is None or source.settings.get("reduction") not in ("mean", "batchmean"):
        return None
    if "ignore_index" in source.settings and len(source.inputs) > 1:
        tensor = source.inputs[1].trace.alive()
        labels = None if tensor is None else values.readable(tensor)
        if labels is not None and not labels.is_floating_point():
            return values.read([(labels != source.settings["ignore_index"]).sum()])[0]
        return size_of(source.inputs[1])
    return size_of(source.inputs[0])


def _value(use: Use) -> float:
    tensor = use.trace.alive()
    number = None if tensor is None else values.readable(tensor)
    return math.nan if number is None or number.is_complex() else values.read([number.sum()])[0]


def _is_undivided(share: Share) -> bool:
    return share.is_mean and share.factor == 1


def _is_uneven(column: tuple[Share, ...]) -> bool:
    """Whether micro-batches of different sizes all get the same weight."""
    sizes = [share.items for share in column]
    is_counted = all(size > 0 and float(size).is_integer() for size in sizes)
    return is_counted and len({share.factor for share in column}) == 1 and max(sizes) >= _UNEVEN * min(sizes)


def _counts(done: Pass, step: Site) -> list[tuple[ast.expr, Place]]:
    """What sets the number of micro-batches in the source. A loop over tasks or views has no such count."""
    found = []
    for place in places_of(step):
        nodes = [node for test in source.tests_around(place) for node in ast.walk(test)]
        periods = [node.right for node in nodes if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)]
        limits = [node.comparators[0] for node in nodes if isinstance(node, ast.Compare)]
        found += [(count, place) for count in periods or limits]
    for place in [] if found else [place for place in places_of(done.site) if source.loops_around(place)][:1]:
        loop = source.loops_around(place)[0]
        calls = [node for node in ast.walk(getattr(loop, "iter", loop)) if isinstance(node, ast.Call) and node.args]
        found += [(call.args[-1], place) for call in calls if source.called(call) in ("split", "chunk")]
        # A fixed number of turns is as a rule one of tasks, views or refinements.
        ranges = [(call.args[-1], place) for call in calls if source.called(call) == "range"]
        found += [count for count in ranges if _is_a_setting(*count)]
    return found


def _is_a_setting(count: ast.expr, place: Place) -> bool:
    """The learning rate may have been chosen for a count that is fixed."""
    for node in ast.walk(count):
        binding = source.last_binding(node.id, place) if isinstance(node, ast.Name) else None
        if binding is not None and _is_a_setting(
            getattr(source.statement_at(binding), "value", ast.Constant(0)), binding
        ):
            return True
        if isinstance(node, (ast.Attribute, ast.Subscript)) or source.is_argument(getattr(node, "id", ""), place):
            return True
    return False


def _summed(done: Pass, step: Step, count: int) -> Story:
    headline = f"the mean losses of {count} micro-batches are summed, so the gradient is {count} times too large"
    made = story("accumulation-scale", headline, done.site)
    made.add_site(done.site, "each backward adds the whole gradient of a mean")
    made.add_site(step.site, "this step applies their sum")
    made.advice = "Divide each loss by the number of micro-batches before its backward."
    # Adam and its kin move as far for any scale of the gradient.
    is_proportional = isinstance(step.torch_optimizer, (torch.optim.SGD, torch.optim.ASGD))
    return made if is_proportional and any(_is_a_setting(*count) for count in _counts(done, step.site)) else hint(made)


def _divided_twice(done: Pass, count: int) -> Story:
    made = story("accumulation-scale", f"each loss is divided twice by the {count} micro-batches of a step", done.site)
    links = (link for term in terms_of(done.roots)[:1] for link in reversed(term.links))
    for link in (link for link in links if link.operation.factor is not None and link.weight() == 1 / count):
        made.add_site(link.operation.site, "it is divided here")
    made.add_site(done.site, f"the gradient is {count} times too small", Weight.DETAIL)
    made.advice = "Divide once. Accelerate, Lightning and the `Trainer` of transformers do it for you."
    return made


def _uneven(done: Pass, column: tuple[Share, ...]) -> Story:
    least, most = (int(pick(share.items for share in column)) for pick in (min, max))
    headline = f"micro-batches of {least} and of {most} values weigh the same, so a value of the first counts more"
    made = story("accumulation-scale", headline, column[0].averaged_at)
    made.add_site(column[0].averaged_at, "each is averaged by itself here")
    for root in done.roots:
        made.add_site(root.site, "its weight does not depend on its size", Weight.DETAIL)
    made.add_site(done.site, "backward adds the averages up")
    made.advice = "Sum the loss of each micro-batch, and divide it by the samples or tokens of the whole step."
    return made
