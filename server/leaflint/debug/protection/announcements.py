"""Where the kernel cannot hold a program's calls, the probe in each Python announces them: see `probe/writes.py`."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import threading
from multiprocessing.connection import Listener

from leaflint.debug.protection.guard import Guard
from leaflint.probe.writes import ADDRESS


def listen(guard: Guard, folder: str) -> dict[str, str]:
    """Gives the variable that makes the probe announce. Only its owner can enter the folder."""
    listener = Listener(os.path.join(folder, "guard") if os.name == "posix" else None, backlog=128)
    threading.Thread(target=_answer, args=(listener, guard), daemon=True).start()
    return {ADDRESS: str(listener.address)}


def _answer(listener: Listener, guard: Guard) -> None:
    while True:
        with contextlib.suppress(OSError, EOFError, ValueError), listener.accept() as connection:
            request, refusal = json.loads(connection.recv_bytes()), 0
            try:
                guard.before(*request)
            except OSError as error:
                refusal = error.errno or errno.EIO
            connection.send_bytes(b"%d" % refusal)
