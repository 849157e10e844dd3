"""Why two ranks hold different weights, although no exchange was left out."""

from __future__ import annotations

from functools import partial

from ....explain import branches
from ....explain.story import Story, Weight
from ....sites import Place, place_of
from ...findings import hint, story
from .exchange import CODE, Lapse, Update
from .replicas import Pairing, are_close

_TOGETHER = "Make the same change on every rank, or broadcast the weights afterwards."


def lapse_between(pairing: Pairing) -> Lapse:
    first = pairing.agreements().index(False)
    before, after, ranks = pairing.readings[max(first - 1, 0)], pairing.readings[first], pairing.ranks
    written_at = after[0].written_at or after[1].written_at
    if after[0].backwards != after[1].backwards:
        tell = partial(_skipped_step, ranks[after[0].backwards < after[1].backwards])
    elif after[0].written_at != after[1].written_at:
        cause = f"only rank {ranks[after[0].written_at is None]} changes them here"
        tell = partial(_differ, cause, _TOGETHER, written_at)
    elif first == 0:
        tell = partial(_differ, "they start from different values", _TOGETHER, written_at)
    elif before[0].rate != before[1].rate:
        tell = partial(_rates_differ, dict(zip(ranks, (one.rate for one in before))))
    elif not are_close(before[0].gradient_norm, before[1].gradient_norm):
        tell = partial(_gradients_differ)
    elif written_at is not None:
        tell = partial(_differ, "each rank changes them in its own way", _TOGETHER, written_at)
    else:
        tell = partial(_unknown)
    return Lapse("differ", partial(tell, pairing), needs_proof=True)


def _differ(cause: str, advice: str, written_at: Place | None, pairing: Pairing, update: Update) -> Story:
    one, other = sorted(pairing.ranks)
    first = pairing.steps[pairing.agreements().index(False)]
    made = story(CODE, f"ranks {one} and {other} hold different weights of {{}} at step {first}: {cause}", update.site)
    made.add_site(update.optimizer_at, "the optimizer is made here", Weight.DETAIL)
    made.add(written_at, "the weights are written here")
    made.add_site(update.site, "each rank updates its own weights here")
    made.blame, made.advice = written_at or made.blame, advice
    return made


def _add_branches(made: Story, place: Place) -> None:
    for branch in branches.ways_past(place)[-2:]:
        made.add(branch, "this can go another way on each rank")
        made.blame = branch


def _skipped_step(rank: int, pairing: Pairing, update: Update) -> Story:
    advice = "Decide on all ranks together whether to step, as with an `all_reduce` of the condition."
    made = _differ(f"rank {rank} has skipped a step", advice, None, pairing, update)
    _add_branches(made, place_of(update.site[0]))
    return made


def _gradients_differ(pairing: Pairing, update: Update) -> Story:
    advice = "Average every gradient, and afterwards change it only in ways that are the same on every rank."
    made = _differ("the step is given another gradient on each", advice, None, pairing, update)
    made.add_site(update.backward_at, "the gradient is computed here", Weight.DETAIL)
    return made


def _rates_differ(rates: dict[int, float | None], pairing: Pairing, update: Update) -> Story:
    cause = "the learning rate is " + " and ".join(f"{rates[rank] or 0:g} on rank {rank}" for rank in sorted(rates))
    made = _differ(cause, "Step the scheduler on every rank, and with the same value.", None, pairing, update)
    if pairing.scheduled_at is not None:
        made.blame = pairing.scheduled_at
        _add_branches(made, pairing.scheduled_at)
        made.add(pairing.scheduled_at, "a scheduler sets the rate here")
    return made


def _unknown(pairing: Pairing, update: Update) -> Story:
    advice = "Look for optimizer state that only one rank loads, and for changes that only one rank makes."
    made = _differ("their gradients and rates agree, and the cause is not known", advice, None, pairing, update)
    return made if update.is_by_torch else hint(made)  # Another optimizer may round at random.


def unwrapped(shares_data: bool, update: Update) -> Story:
    """With no sign that the ranks share one task, they may be the members of an ensemble."""
    headline = "the ranks start from the same weights of {}, and drift apart: nothing averages their gradients"
    made = story(CODE, headline, update.optimizer_at)
    made.add_site(update.optimizer_at, "the optimizer is made here, for a model that is in no wrapper")
    made.add_site(update.backward_at, "backward runs here")
    made.add_site(update.site, "each rank steps with its own gradient here")
    made.advice = "Wrap the model in `DistributedDataParallel` or `fully_shard`, and call the wrapper."
    return made if shares_data else hint(made)
