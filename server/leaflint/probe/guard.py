"""Keeps the probe's own faults away from the program, and lets every other exception through."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

_FOLDER = os.path.dirname(__file__)
_USED_PACKAGES = ("builtins", "torch", "json", "subprocess", "re")
"""Those whose exceptions the probe's own work can raise."""


class _Harmless:
    """A `with` block whose errors are dropped. `LEAFLINT_PROBE_DEBUG=1` prints them."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception) and not is_interruption(error):
            drop_fault(error)
            return True
        return False


def drop_fault(error: Exception) -> None:
    """For an `except` clause. What is no fault of the probe is raised again."""
    if is_interruption(error):
        raise error
    if os.environ.get("LEAFLINT_PROBE_DEBUG") and sys.__stderr__ is not None:
        import traceback

        where = "".join(traceback.format_tb(error.__traceback__))
        sys.__stderr__.write(f"leaflint probe fault: {error!r}\n{where}")


def is_interruption(error: BaseException) -> bool:
    """Whether a signal handler or another thread raised it, in code of the probe that happened to be running."""
    frames, trace = [], error.__traceback__
    while trace is not None:
        frames.append(trace.tb_frame)
        trace = trace.tb_next
    if any(_is_signal_handler(frame, caller) for caller, frame in zip(frames, frames[1:])):
        return True
    # One that is sent from another thread has no frame of its own, and is known by its class.
    is_foreign = type(error) is TimeoutError or type(error).__module__.partition(".")[0] not in _USED_PACKAGES
    return is_foreign and all(_is_used_by_probe(frame) for frame in frames)


def _is_used_by_probe(frame: FrameType) -> bool:
    from .sites import OWNERS, Owner

    return OWNERS[frame.f_code.co_filename] not in (Owner.PROGRAM, Owner.LIBRARY)


def _is_signal_handler(frame: FrameType, caller: FrameType) -> bool:
    """A handler may have uninstalled itself, or deleted its arguments, so either sign is enough."""
    import signal

    if frame.f_code.co_filename.startswith(_FOLDER):
        return False
    for number in signal.valid_signals():
        handler = signal.getsignal(number)
        handler = getattr(handler, "func", handler)
        if frame.f_code in (getattr(one, "__code__", None) for one in (handler, type(handler).__call__)):
            return True
    arguments = [one for value in frame.f_locals.values() for one in (value if type(value) is tuple else (value,))]
    return any(type(number) is int and given is caller for number, given in zip(arguments, arguments[1:]))


harmless = _Harmless()
