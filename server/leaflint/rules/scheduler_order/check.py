"""A scheduler steps before its optimizer has, or more often."""

from __future__ import annotations

from collections.abc import Iterator

from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.order import weighing


def check(trace: Trace) -> Iterator[Diagnosis]:
    return weighing.diagnoses(trace, "scheduler-order")
