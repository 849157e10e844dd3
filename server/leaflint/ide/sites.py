"""How far the analysis saw at training sites, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Final

from leaflint.explore.sites import Reach, Status, TrainingSite

_WORDS: Final = {Status.FOLLOWED: "followed", Status.PARTLY: "partly followed", Status.UNREACHED: "not reached"}
_AUDIT: Final = "`leaflint run --steps 3` sees what reading cannot, and passes it on through `--summary`"


def tally(sites: Sequence[TrainingSite]) -> str:
    if not sites:
        return "No training step was found."
    counts = Counter(site.status for site in sites)
    return f"Training steps: {', '.join(f'{counts[status]:,} {words}' for status, words in _WORDS.items())}."


def headline(site: TrainingSite) -> str:
    words = _WORDS[site.status]
    return f"{words}: {reach_in_words(site.reach)}" if site.reach else words


def reach_in_words(reach: Reach) -> str:
    missed = len(reach.missed)
    if reach.total is not None:
        return f"reaches {reach.total - missed:,} of {reach.total:,} parameter{'' if reach.total == 1 else 's'}"
    return f"misses {missed:,} of the parameters in sight" if missed else "reaches every parameter in sight"


def advice_for(site: TrainingSite) -> str:
    """What would let the analysis see more."""
    if site.status is Status.FOLLOWED:
        return ""
    return "; ".join([*[reason.advice for reason in site.unknown if reason.advice][:1], _AUDIT])
