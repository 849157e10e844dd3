"""What the processes of one `leaflint run` have told and watched. They share a folder, with a file for each."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import zlib
from typing import Any, NamedTuple

FOLDER = "LEAFLINT_RUN"
KEEPER = "LEAFLINT_KEEPER"
"""The process that has the last word and removes the folder. It is empty when `leaflint run` itself waits to do so."""


class Outcome(NamedTuple):
    findings: list[dict[str, Any]]
    untold: list[str]
    """The stories that have not reached the terminal: a process was killed, or they went to a notebook's cell."""
    watched: list[dict[str, Any]]
    """Of each process that trained, and of the keeper if it imported torch."""
    has_torch: bool
    cells: dict[str, list[Any]]
    """By a kernel's name for a cell: its notebook, its number, and how many empty lines the kernel took off its top."""
    learned: dict[str, Any] | None = None
    """What `learning/` noted, in the process that noted most."""


def claim(key: object) -> bool:
    """Whether this process is the first of the run to ask for a key."""
    path = _path(f"{zlib.crc32(ascii(key).encode()):x}.told")
    try:
        if path is not None:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True


def save(part: str, value: object) -> None:
    path = _path(f"{os.getpid()}.{part}")
    if path is not None:
        with open(f"{path}.new", "w", encoding="utf-8") as file:
            json.dump(value, file)
        os.replace(f"{path}.new", path)


def _path(name: str) -> str | None:
    folder = os.environ.get(FOLDER)
    if not folder:
        return None
    os.makedirs(folder, mode=0o700, exist_ok=True)
    return os.path.join(folder, name)


def read(folder: str, part: str) -> dict[int, Any]:
    """What each process has last saved as a part."""
    found = {}
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        process, _, suffix = name.partition(".")
        if suffix == part:
            with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, name), encoding="utf-8") as file:
                found[int(process)] = json.load(file)
    return found


def note_torch() -> None:
    if os.environ.get(KEEPER) == "":
        save("torch", True)


def torch_processes(folder: str) -> list[int]:
    return list(read(folder, "torch"))


def close(folder: str) -> Outcome:
    outcome = gather(folder)
    shutil.rmtree(folder, ignore_errors=True)
    return outcome


def gather(folder: str) -> Outcome:
    def gathered(part: str) -> list[Any]:
        return [one for saved in read(folder, part).values() for one in saved]

    findings, held = ({(one["code"], *one["place"]): one for one in gathered(part)} for part in ("findings", "held"))
    untold = [one for key, one in held.items() if key not in findings]
    # Under pytest a process has a record for each test.
    watched = [max(records, key=progress) for records in read(folder, "watched").values()]
    stories = [*gathered("stories"), *(one["text"] for one in untold)]
    has_torch, cells = bool(watched or findings or torch_processes(folder)), dict(gathered("cells"))
    learned = max(read(folder, "learned").values(), key=lambda own: len(own["calls"]), default=None)
    return Outcome([*findings.values(), *untold], stories, watched, has_torch, cells, learned)


def progress(watched: dict[str, Any]) -> tuple[int, ...]:
    return watched["steps"], watched["audited"], watched["passes"], -watched["rank"]
