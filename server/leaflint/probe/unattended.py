"""An audit with no `leaflint run` around it. The first Python of the job keeps the ledger."""

from __future__ import annotations

import os
import sys

_VARIABLE = "LEAFLINT_UNATTENDED"


def begin() -> None:
    if os.environ.get("LEAFLINT_RUN"):
        return
    folder = os.path.join(os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp", "leaflint-run-")
    os.environ.update(LEAFLINT_RUN=folder + os.urandom(12).hex(), LEAFLINT_KEEPER=str(os.getpid()))
    os.environ.update({_VARIABLE: "1", "LEAFLINT_ROOT": os.getcwd()})
    if sys.version_info >= (3, 11):
        os.environ.setdefault("LEAFLINT_PYTHON", sys.executable)


def is_on() -> bool:
    return bool(os.environ.get(_VARIABLE))


def tell_verdict_so_far(watched: dict[str, object]) -> None:
    """A long job may never come to its own end, so this is said when the first steps have been audited."""
    from . import ledger, verdict

    ledger.save("watched", [watched])
    if ledger.claim("verdict so far"):
        sys.stderr.write(verdict.judge(ledger.gather(os.environ[ledger.FOLDER]), None).render())
