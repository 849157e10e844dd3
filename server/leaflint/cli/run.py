"""`leaflint run`: becomes plain Python with the probe on its path or, to judge the outcome, waits for the program."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from leaflint.cli import run_results
from leaflint.cli.options import positive
from leaflint.cli.terminal import complain
from leaflint.debug import commands, job, supervisor
from leaflint.debug.environment import BOOT, probe_variables
from leaflint.debug.protection.undo import undo
from leaflint.debug.protection.vault import Vault, remove_old_vaults, vaults_folder
from leaflint.debug.protection.wording import describe
from leaflint.probe import ledger, verdict
from leaflint.probe.hosts import notebook
from leaflint.probe.wording import block

_TAKE_A_VALUE = ("--python", "--steps", *run_results.OPTIONS)
_STRICT_STATUS = {verdict.PASS: 0, verdict.FAIL: 1, verdict.INCONCLUSIVE: 3}


def main(argv: list[str]) -> int:
    parser = _parser()
    own, program = _split(argv)
    options, unknown = parser.parse_known_args(own)
    if unknown:
        parser.error(f"unknown option {unknown[0]!r}; Python's own options go after `--`: leaflint run -- -u train.py")
    if options.notebook_line:
        print(f'%run "{BOOT.joinpath("_leaflint_notebook.py").as_posix()}" "{Path(sys.executable).as_posix()}"')
        return 0
    if options.probe_path:
        print(BOOT / "job")
        return 0
    if program in ([], ["-m"]):
        parser.error("give a script, a notebook, a command, or -m and a module")
    _undo_killed_audits()
    try:
        files = run_results.ResultFiles(options, program)
        command = commands.resolve(program, options.python)
    except (commands.CommandError, run_results.ResultError) as error:
        parser.error(str(error))

    # It is made only when there is something to put in it, so a program that is killed mostly leaves nothing behind.
    folder = os.path.join(tempfile.gettempdir(), f"leaflint-run-{os.urandom(12).hex()}")
    waits = options.steps or options.strict or files.are_wanted or not command.is_python or os.name != "posix"
    environment = os.environ | probe_variables(os.environ.get("PYTHONPATH")) | command.variables
    environment |= {
        ledger.FOLDER: folder,
        ledger.KEEPER: "" if waits else str(os.getpid()),
        notebook.NAMED: json.dumps(_notebooks_in(program)),
        "LEAFLINT_STEPS": str(options.steps or ""),
        "LEAFLINT_LEARN": "1" if options.summary else "",
        "LEAFLINT_ROOT": os.getcwd(),
    }
    try:
        vault = Vault.create() if options.steps and not options.keep_writes else None
    except OSError as error:
        complain(f"cannot protect files, since {vaults_folder()} cannot be used: {error.strerror}; set XDG_STATE_HOME")
        return 2
    try:
        if not waits:
            os.execve(command.words[0], command.words, environment)
        os.mkdir(folder, 0o700)
        environment = environment if command.is_python else commands.with_shims(environment, folder)
        run = job.LimitedJob(folder, vault).run if options.steps else job.run_to_its_end
        ended = run(command.words, environment)
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        complain(f"cannot start {command.words[0]!r}: {error.strerror}")
        return 2
    return _conclude(ledger.close(folder), ended, files, options)


def _conclude(
    outcome: ledger.Outcome, ended: job.Ended, files: run_results.ResultFiles, options: argparse.Namespace
) -> int:
    judged = verdict.judge(outcome, options.steps, ended.failure)
    are_written = files.write(outcome, judged, ended)
    notes = [f"note: {note}" for note in ended.notes]
    sys.stderr.write("".join(outcome.untold) + judged.render([*notes, *describe(ended.files)]))
    if ended.status:
        return supervisor.end_like(ended.status)
    if not are_written:
        return 2
    return _STRICT_STATUS[judged.word] if options.strict else 0


def _undo_killed_audits() -> None:
    for vault in Vault.abandoned():
        lines = describe(undo(vault, is_late=True))
        sys.stderr.write(block("an earlier audit was killed, and its writes are now undone", lines) if lines else "")
    remove_old_vaults()


def _notebooks_in(words: list[str]) -> list[str]:
    return [os.path.abspath(word) for word in words if word.endswith(".ipynb") and os.path.isfile(word)]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="leaflint run",
        usage="%(prog)s [OPTIONS] [-- PYTHON OPTIONS] (SCRIPT | -m MODULE | NOTEBOOK | COMMAND) [ARGS...]",
        description="Runs a program, audits its training steps, and explains its autograd errors and warnings.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--steps", type=positive, metavar="N", help="end the program after N training steps, and undo its writes")
    add("--keep-writes", action="store_true", help="with --steps: let the program's writes stand, and trackers run")
    add("--strict", action="store_true", help="exit with 1 if the verdict is fail, and with 3 if it is inconclusive")
    for option, description in run_results.OPTIONS.items():
        add(option, type=Path, metavar="FILE", help=description)
    add("--python", metavar="EXE", help="the interpreter (default: the nearest one that has torch)")
    add("--notebook-line", action="store_true", help="print a line that starts the probe in a kernel without leaflint")
    add("--probe-path", action="store_true", help="print a folder that, on PYTHONPATH, audits a job however it starts")
    return parser


def _split(argv: list[str]) -> tuple[list[str], list[str]]:
    """Everything from the script or `-m` on belongs to the program, whatever it looks like."""
    index = 0
    while index < len(argv) and argv[index].startswith("-") and argv[index] != "-" and argv[index][:2] != "-m":
        if argv[index] == "--":
            return argv[:index], argv[index + 1 :]
        index += 2 if argv[index] in _TAKE_A_VALUE else 1
    return argv[:index], argv[index:]
