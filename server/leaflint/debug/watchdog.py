"""A process that outlives a killed `leaflint run --steps`, to end the program and put the files back."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

from leaflint.debug import processes
from leaflint.debug.protection.undo import undo
from leaflint.debug.protection.vault import Vault
from leaflint.debug.protection.wording import describe
from leaflint.probe.wording import block

# It imports nothing until the end of its input shows that leaflint has gone.
_COMMAND = """\
import sys
if not sys.stdin.read():
    sys.path.insert(0, sys.argv[1])
    from leaflint.debug.watchdog import main
    main(*sys.argv[2:])
"""


def start(run_folder: str, vault: Vault | None) -> subprocess.Popen[bytes]:
    """In a session of its own, it is spared when a whole group is killed."""
    arguments = [str(Path(__file__).parents[2]), run_folder, str(vault.folder) if vault else ""]
    command = [sys.executable, "-P", "-c", _COMMAND, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)


def dismiss(watchdog: subprocess.Popen[bytes]) -> None:
    watchdog.communicate(b"done")


def main(run_folder: str, vault_folder: str) -> None:
    processes.end_all(processes.of_run(run_folder))
    shutil.rmtree(run_folder, ignore_errors=True)
    with contextlib.suppress(OSError):  # The next audit has been quicker, or nobody is left to read this.
        if vault_folder:
            undone = undo(Vault(Path(vault_folder)))
            sys.stderr.write(block("the audit was killed, and its writes are undone", describe(undone)))
