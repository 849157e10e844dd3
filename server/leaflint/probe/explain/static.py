"""Asks leaflint itself, in a process of its own, for the settings, a fix, and what leaves no trace at run time."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from ..guard import is_interruption
from ..sites import OWNERS, Owner, Place
from .story import CALLED_FROM, Step, Story, Weight

_SECONDS = 20
_PROBE = Path(__file__).resolve().parents[1]
_COMMAND = "import sys; sys.path[0] = sys.argv[1]; from leaflint.debug.static import main; main(sys.argv[2])"


def consult(story: Story) -> dict[str, Any]:
    """Adds the analysis's lines to a story, and gives its verdict: see `debug/static.py`."""
    python = os.environ.get("LEAFLINT_PYTHON")
    stack, told = _in_files(story.ending), _in_files([story.blamed(), *(step.place for step in story.told())])
    if not python or not told or not (stack or story.silent):
        return {}
    root = os.environ.get("LEAFLINT_ROOT") or os.getcwd()
    question = {"code": story.code, "silent": story.silent, "stack": stack, "told": told, "root": root}
    script = getattr(sys.modules.get("__main__"), "__file__", "<string>")
    entries = [script] if OWNERS[script] is Owner.PROGRAM and os.path.isfile(script) else []
    answer = _ask(python, json.dumps({**question, "entries": entries, "blind": story.is_blind}))
    _merge(story, [one for one in answer if "text" in one])
    return next((one for one in answer if "text" not in one), {})


def _in_files(places: list[Any]) -> list[tuple[str, int]]:
    return [(os.path.abspath(place.path), place.line) for place in places if place and os.path.isfile(place.path)]


def _merge(story: Story, labels: list[dict[str, Any]]) -> None:
    by_weight = sorted(story.steps, key=lambda step: step.weight)
    known = {(os.path.realpath(step.place.path), step.place.line): step for step in by_weight}
    told = {(os.path.realpath(path), line) for path, line in story.ending[:1]}
    position = 0
    for label in labels:
        key = (os.path.realpath(label["path"]), label["line"])
        step, text = known.pop(key, None), f"{label['text']} (from the source)"
        if step is not None:
            index = story.steps.index(step)
            if step.weight < Weight.STATIC:
                story.steps[index] = Step(step.place, text, Weight.STATIC)
            position = max(position, index + 1)
        elif key not in told:
            while position < len(story.steps) and story.steps[position].text == CALLED_FROM:
                position += 1
            story.steps.insert(position, Step(Place(label["path"], label["line"]), text, Weight.STATIC))
            position += 1
        told.add(key)


@functools.lru_cache(maxsize=32)
def _ask(python: str, question: str) -> list[dict[str, Any]]:
    # The program's own import path, with the probe on it, is nothing for the analysis.
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    debugger = sys.modules.get("_pydev_bundle.pydev_monkey")
    try:
        with debugger.skip_subprocess_arg_patch() if debugger else contextlib.nullcontext():
            done = subprocess.run(
                [python, "-c", _COMMAND, str(_PROBE.parents[1]), question],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS,
                check=True,
            )
        labels: list[dict[str, Any]] = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        if is_interruption(error):
            raise
        return []
    return labels
