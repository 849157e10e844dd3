"""An iterator of parameters that has run out, which `step-order` and `stale-optimizer` both report."""

from __future__ import annotations

from leaflint.model.events import UsedUp
from leaflint.rules.diagnosis import Diagnosis, earlier
from leaflint.rules.policy import Cost


def given_nothing(code: str, used: UsedUp, consequence: str, label: str = "") -> Diagnosis:
    return Diagnosis(
        code,
        Cost.HARMS,
        f"this iterator of parameters has run out, so {consequence}",
        site=used.site,
        label=label,
        event=used,
        story=[(used.emptied_at, f"takes all its items{earlier(used.emptied_at, used.site)}")],
        advice="keep the parameters in a list",
        variant="used-up",
        concerns=used.emptied_at.node,
    )
