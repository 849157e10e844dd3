"""One supervised run of a program. Under `--steps` it also ends all of the program, and undoes its writes."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from dataclasses import dataclass, field

from leaflint.debug import processes, watchdog
from leaflint.debug.protection import announcements, syscalls
from leaflint.debug.protection.guard import Guard
from leaflint.debug.protection.undo import Undone, undo
from leaflint.debug.protection.vault import Vault
from leaflint.debug.supervisor import Supervisor
from leaflint.debug.trackers import without_trackers
from leaflint.probe import ledger, stopping

_SECONDS_OF_SILENCE = 10
"""For so long after the last sign of life, the processes that have not stopped are waited for."""
_SECONDS_FOR_RANKS, _SECONDS_TO_SAVE = 30, 120
_SECONDS_FOR_BACKGROUND, _SECONDS_BETWEEN_SURVEYS = 2, 1
_PYTHON_ONLY = "this system lets leaflint protect files only from Python code, not from other programs or native code"
_NO_PROBE = (
    "the program was ended, because it ran torch without the probe: keep the old PYTHONPATH, "
    "as in PYTHONPATH=src:$PYTHONPATH, and do not give Python -I, -E or -S"
)


@dataclass
class Ended:
    status: int
    """It is negative for death by a signal."""
    files: Undone = field(default_factory=Undone)
    notes: list[str] = field(default_factory=list)

    @property
    def failure(self) -> str:
        if self.status < 0:
            return f"was ended by a signal: {signal.strsignal(-self.status)}"
        return f"exited with status {self.status}" if self.status else ""


def run_to_its_end(command: list[str], environment: dict[str, str]) -> Ended:
    supervisor = Supervisor()
    program = supervisor.start(command, environment)
    supervisor.relay_until(program, lambda: program.poll() is not None)
    supervisor.close()
    return Ended(program.returncode)


class LimitedJob:
    """The program has a limit of steps. Without a vault its writes stand."""

    def __init__(self, folder: str, vault: Vault | None) -> None:
        self._folder, self._vault = folder, vault
        self._guard = Guard(vault, folder) if vault else None
        self._supervisor = Supervisor()
        self._watchdog = watchdog.start(folder, vault)
        self._ended = Ended(0)
        self._stages: dict[int, stopping.Stage] = {}
        self._sees_all_writes = self._is_lost = False
        self._last_news = self._last_running = self._last_survey = time.monotonic()

    def run(self, command: list[str], environment: dict[str, str]) -> Ended:
        program = None
        try:
            processes.adopt_orphans()
            stopping.ask_to_wait(self._folder)
            program = started = self._supervisor.start(command, self._protect(environment))
            self._supervisor.relay_until(started, lambda: self._is_over(started))
            self._ended.status = started.returncode or self._ended.status
        finally:
            processes.end_all([os.getpid(), *([program.pid] if program else [])], self._own_processes())
            if self._guard and self._vault:
                self._guard.close()
                self._ended.files = undo(self._vault)
                refusals = self._guard.refusals.items()
                self._ended.notes += [f"the program was kept from changing {path}: {why}" for path, why in refusals]
            watchdog.dismiss(self._watchdog)
            self._supervisor.close()
        return self._ended

    def _protect(self, environment: dict[str, str]) -> dict[str, str]:
        if self._guard is None:
            return environment
        self._sees_all_writes = self._supervisor.starter.submit(syscalls.hold_this_thread, self._guard).result()
        if not self._sees_all_writes:
            self._ended.notes.append(_PYTHON_ONLY)
            environment = environment | announcements.listen(self._guard, self._folder)
        return without_trackers(environment, self._folder)

    def _own_processes(self) -> list[int]:
        return [*self._supervisor.own_processes, self._watchdog.pid]

    def _living(self) -> list[int]:
        return [one for one in processes.descendants([os.getpid()]) if one not in self._own_processes()]

    def _is_over(self, program: subprocess.Popen[bytes]) -> bool:
        now, stages = time.monotonic(), stopping.stages(self._folder)
        if stages != self._stages:
            self._stages, self._last_news = stages, now
        if self._guard and self._vault:
            self._vault.show_life()
            if self._sees_all_writes:
                self._guard.settle()
        processes.reap_orphans([program.pid, *self._own_processes()])
        if program.poll() is None:
            self._last_running = now
        elif not self._trains_in_background(program):
            return True
        if any(stage.is_at_limit for stage in stages.values()):
            return self._have_all_stopped(now - self._last_news)
        return self._has_lost_the_probe(now)

    def _trains_in_background(self, program: subprocess.Popen[bytes]) -> bool:
        """As after a shell script that ends in `python train.py &`."""
        if program.returncode or self._supervisor.last_signal or not (living := self._living()):
            return False
        if self._stages or ledger.torch_processes(self._folder):
            return any(one in living for one in self._stages or ledger.torch_processes(self._folder))
        is_starting = time.monotonic() - self._last_running < _SECONDS_FOR_BACKGROUND
        return is_starting or any(map(processes.has_torch, living))

    def _have_all_stopped(self, silence: float) -> bool:
        late = {process: stage for process, stage in self._stages.items() if not stage.has_stopped}
        if late and os.name == "posix":
            living = self._living()
            late = {process: stage for process, stage in late.items() if process in living}
        if self._guard is None and any(stage.is_at_limit for stage in late.values()):
            return silence > _SECONDS_TO_SAVE  # It may be writing a checkpoint that the user wants.
        if len(self._stages) < max(stage.ranks for stage in self._stages.values()):
            return silence > _SECONDS_FOR_RANKS
        return not late or silence > _SECONDS_OF_SILENCE

    def _has_lost_the_probe(self, now: float) -> bool:
        """Nothing would stop such a program, and all its work would be undone in the end."""
        if now - self._last_survey < _SECONDS_BETWEEN_SURVEYS or ledger.torch_processes(self._folder):
            return False
        self._last_survey = now
        users = [one for one in self._living() if processes.has_torch(one)]
        # The variables of a process that has just ended are empty too, so one survey is not enough.
        was_lost, self._is_lost = self._is_lost, bool(users) and not any(map(processes.loads_probe, users))
        if was_lost and self._is_lost:
            self._ended.notes.append(_NO_PROBE)
        return was_lost and self._is_lost
