"""Scores the run-time stories on folders of cases: python -m scripts.score_run [--static] [--show] FOLDER...

A case counts when it raises and has a cause marked on a line other than the failing one. Its story is right when it
names such a line, in at most six lines of the program. A silent case counts when it has a finding.
Every program, faulty or correct, must give the same output,
warnings, traceback and exit code with the probe as without it, and every correct one the same gradients.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from leaflint.probe.explain.story import MOST_LINES
from scripts.forked import Outcome, run_forked

_MARKER = re.compile(r"\s*# <- ([^#]*).*")
_HEADER_LINES = 3


@dataclass(frozen=True)
class Case:
    text: str
    """With the labels taken out, and the line numbers kept."""
    raises: bool
    is_silent: bool
    causes: set[int]
    """Other than the failing line."""

    @classmethod
    def read(cls, path: Path) -> Case:
        lines = path.read_text().splitlines()
        marks = {number: mark[1] for number, line in enumerate(lines, 1) if (mark := _MARKER.search(line))}
        text = "\n" * _HEADER_LINES + "".join(_MARKER.sub("", line) + "\n" for line in lines[_HEADER_LINES:])
        causes = {number for number, mark in marks.items() if "cause" in mark and "fails" not in mark}
        return cls(text, lines[1].startswith("# symptom: raises"), lines[1].startswith("# symptom: silent"), causes)

    def is_told_by(self, outcome: Outcome, program: Path) -> bool:
        named = outcome.lines_named(program)
        return bool(named & self.causes) and len(named) <= MOST_LINES


def score(folder: Path, program: Path, *, static: bool, show: bool) -> Counter[str]:
    tally: Counter[str] = Counter()
    for path in sorted(folder.rglob("*.py")):
        case = Case.read(path) if path.name.endswith(".bad.py") else None
        program.write_text(case.text if case else path.read_text())
        outcome = run_forked(program, gradients=not case, LEAFLINT_PYTHON=sys.executable if static else "")
        verdicts = ["programs"]
        if outcome.without_stories() != run_forked(program, probe=False, gradients=not case):
            verdicts.append("changed by the probe")
        if case is None and outcome.stories:
            verdicts.append("correct programs with a remark")
        if case is not None and case.raises and case.causes:
            verdicts += ["cases", "cause named" if case.is_told_by(outcome, program) else "missed"]
        if case is not None and case.is_silent:
            verdicts += ["silent cases", "reported" if outcome.stories else "not reported"]
        tally.update(verdicts)
        faults = [
            verdict
            for verdict in verdicts
            if verdict not in ("programs", "cases", "cause named", "silent cases", "reported")
        ]
        if faults or (show and outcome.stories):
            print(f"{path.name}: {', '.join(faults)}")
            print(outcome.stories if show else "", end="")
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--static", action="store_true", help="merge in the static analysis, as `leaflint run` does")
    parser.add_argument("--show", action="store_true", help="print the stories")
    parser.add_argument("folders", nargs="+", type=Path)
    options = parser.parse_args()
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as scratch:
            tally = score(folder, Path(scratch).resolve() / "program.py", static=options.static, show=options.show)
        print(f"{folder}:", ", ".join(f"{count} {name}" for name, count in tally.items()))


if __name__ == "__main__":
    main()
