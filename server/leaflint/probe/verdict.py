"""Judges a whole run from its ledger. Only what was watched can pass."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from . import table
from .ledger import Outcome, progress
from .wording import block, counted

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
_NOTHING_WATCHED: dict[str, Any] = {"steps": 0, "audited": 0, "passes": 0, "modules": [], "recorded_steps": []}
_NO_AUDIT = "no training step was audited"
_MAIN_CHECKS = ("silent-cut", "unoptimized-parameter", "missing-zero-grad", "step-order", "nan-gradient", "wrong-mode")


class Verdict(NamedTuple):
    word: str
    reason: str
    watched: dict[str, Any]
    """Of the process that came furthest."""
    processes: int
    not_checked: list[dict[str, str]]

    def render(self, more: Iterable[str] = ()) -> str:
        by_reason: dict[str, list[str]] = {}
        for one in self.not_checked if self.watched["audited"] else ():
            by_reason.setdefault(one["reason"], []).append(one["code"])
        unchecked = [f"not checked: {', '.join(codes)} ({reason})" for reason, codes in by_reason.items()]
        return block(self.reason, [*table.lines(self.watched["modules"]), *unchecked, *more, f"verdict: {self.word}"])


def judge(outcome: Outcome, limit: int | None, failure: str = "") -> Verdict:
    """The failure says how the program ended, if not well."""
    watched = max(outcome.watched, key=progress, default=_NOTHING_WATCHED)
    faults = sum(finding["severity"] != "hint" for finding in outcome.findings)
    steps, hints = _steps(watched), len(outcome.findings) - faults
    found = counted(faults, "finding") if faults else "no finding"
    found += f" and {counted(hints, 'hint')}" if hints and faults else f" but {counted(hints, 'hint')}" if hints else ""
    if faults:
        word, reason = FAIL, f"{found} in {steps}" if watched["audited"] else f"{found}, and no audited training step"
    elif not outcome.has_torch:
        word, reason = INCONCLUSIVE, "the program started no Python that imports torch, and so made no training step"
    elif not watched["steps"]:
        passes = f", and {counted(watched['passes'], 'backward call')}" if watched["passes"] else ""
        word, reason = INCONCLUSIVE, f"the program made no training step{passes}, so no training was audited"
    elif not watched["audited"]:
        word, reason = INCONCLUSIVE, f"the program made {steps}, of which none was audited"
        reason += f": {watched['unseen']}" if watched["unseen"] else ""
    else:
        is_cut_short = bool(failure) and (limit is None or watched["steps"] < limit)
        word = INCONCLUSIVE if is_cut_short or not watched["changed"] else PASS
        changed = f"{watched['changed']:,} of {counted(watched['parameters'], 'parameter')} changed"
        reason = f"{found} in {steps} with {counted(watched['optimizers'], 'optimizer')}; {changed}"
    processes = sum(bool(one["steps"] or one["passes"]) for one in outcome.watched)
    reported = {finding["code"] for finding in outcome.findings}
    gaps = watched["not_checked"] if watched["audited"] else [(code, _NO_AUDIT) for code in _MAIN_CHECKS]
    not_checked = [{"code": code, "reason": why} for code, why in gaps if code not in reported]
    return Verdict(word, f"{reason}; the program {failure}" if failure else reason, watched, processes, not_checked)


def _steps(watched: dict[str, Any]) -> str:
    steps = counted(watched["steps"], "training step")
    return f"the {watched['audited']:,} audited of {steps}" if 0 < watched["audited"] < watched["steps"] else steps
