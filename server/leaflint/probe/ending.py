"""The last thing that the probe does in a process."""

from __future__ import annotations

import os
import sys

from .guard import harmless

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

FIRST_PROCESS = os.getpid()
"""The one in which the probe started. A fork has another number."""

duties: list[Callable[[], None]] = []
last_duty: Callable[[], None] | None = None


def end() -> None:
    run_duties()
    with harmless:
        _say_last_words()
    if last_duty is not None:
        last_duty()
    if was_interrupted():
        # Python dies by SIGINT if the last text that it ran was interrupted, and an import by the probe can run text.
        try:  # noqa: SIM105
            exec("raise KeyboardInterrupt")
        except KeyboardInterrupt:
            pass


def run_duties() -> None:
    while duties:
        with harmless:
            duties.pop()()


def _say_last_words() -> None:
    folder = os.environ.get("LEAFLINT_RUN", "")
    if os.environ.get("LEAFLINT_KEEPER") == str(os.getpid()) and os.path.isdir(folder):
        from . import ledger, unattended, verdict

        outcome, error = ledger.close(folder), getattr(sys, "last_value", None)
        failure = "" if error is None else f"ended with {type(error).__name__}"
        judged = verdict.judge(outcome, None, failure)
        # A variable reaches every Python of a job, and most were never meant to train.
        if judged.processes or not unattended.is_on():
            sys.stderr.write("".join(outcome.untold) + judged.render())


def was_interrupted() -> bool:
    """Whether a KeyboardInterrupt has left the program's outermost frame."""
    trace = getattr(sys, "last_traceback", None)
    if trace is None or getattr(sys, "last_type", None) is not KeyboardInterrupt or hasattr(sys, "ps1"):
        return False
    return trace.tb_frame.f_globals.get("__name__") in ("__main__", "runpy")
