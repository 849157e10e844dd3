"""Measures the working tree against a commit, on real code: python -m scripts.yardstick CLONES

parts:
  seeded    mistakes found, when put into real projects one at a time
  unseen    the same, in projects that are kept for scoring (only when asked for)
  history   bugs from public histories that are found, and gone at their fix
  mined     the same, for a second list from other repositories
  wild, fresh, projects, scripts, packages
            the findings added (+), removed (-) and changed (~) in code as it is, and processor time;
            how many were judged real, harmless and false, by rule and ground; each real one that is lost

Exit status: 0, or 2 if something was left out or leaflint had an internal error.
"""

from __future__ import annotations

import argparse
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from scripts.yardstick.checker import Checker
from scripts.yardstick.history import HISTORIES
from scripts.yardstick.mistakes import GROUPS, KINDS
from scripts.yardstick.parts import TABLES, Yardstick, name_of
from scripts.yardstick.report import Measurement, table
from scripts.yardstick.store import Store
from scripts.yardstick.trees import Row, Unmeasured, read_table

_HERE = Path(__file__).resolve().parent
_REPOSITORY = _HERE.parent.parent
_RELEASE = "badb3c7"


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    groups = {title.split()[0]: kinds for title, kinds in GROUPS.items()}
    kinds = frozenset(kind for name in options.kind for kind in groups.get(name, [name]))
    store = Store(options.work.absolute())
    with ExitStack() as stack:
        try:
            rows = _chosen_rows(options, kinds)
            old, new = (
                stack.enter_context(closing(Checker(store, _REPOSITORY, commit, options.jobs)))
                for commit in (options.against, options.commit)
            )
        except Unmeasured as error:
            parser.error(str(error))
        judged = read_table(options.tables / "judged.tsv")
        yardstick = Yardstick(store, options.clones, old, new, judged, kinds, options.each, options.leave)
        return _measure(yardstick, rows, options.jobs, misses=options.misses)


def _chosen_rows(options: argparse.Namespace, kinds: frozenset[str]) -> list[tuple[str, Row]]:
    families = {row["family"] for part in HISTORIES for row in read_table(options.tables / f"{TABLES[part]}.tsv")}
    if unknown := kinds - KINDS.keys() - families:
        raise Unmeasured(f"no kind {', '.join(sorted(unknown))}; there are {', '.join([*KINDS, *sorted(families)])}")
    parts = options.part or (["seeded", *HISTORIES] if kinds else [part for part in TABLES if part != "unseen"])
    rows = [
        (part, row)
        for part in dict.fromkeys(parts)
        for row in read_table(options.tables / f"{TABLES[part]}.tsv")
        if any(word.lower() in name_of(row).lower() for word in options.project or [""])
    ]
    if not rows:
        raise Unmeasured(f"no project in {', '.join(parts)} has {' or '.join(options.project)} in its name")
    return rows


def _measure(yardstick: Yardstick, rows: list[tuple[str, Row]], jobs: int, *, misses: bool) -> int:
    measurements: list[Measurement] = []
    problems: list[str] = []
    threads = ThreadPoolExecutor(jobs)
    try:
        futures = [threads.submit(list, yardstick.measure(part, row)) for part, row in rows]
        for (part, row), future in zip(rows, futures, strict=True):
            try:
                for measurement in future.result():
                    measurements.append(measurement)
                    sys.stdout.writelines(f"{line}\n" for line in measurement.lines(misses=misses))
                sys.stdout.flush()
            except Unmeasured as error:
                problems.append(f"Left out of {part}: {name_of(row)}: {error}")
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    problems += [f"Fault in {fault}" for fault in sorted(yardstick.new.faults)]
    print(*table(measurements, yardstick.old.name, yardstick.new.name), *problems, sep="\n")
    return 2 if problems else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m scripts.yardstick", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("clones", type=Path, metavar="CLONES", help="a folder of clones, each named OWNER+NAME")
    add("--part", action="append", choices=TABLES, help="only this part; may be repeated, as may the next two")
    add(
        "--kind",
        action="append",
        default=[],
        help="only this kind of mistake or bug, or the `first` or `further` kinds",
    )
    add("--project", action="append", metavar="WORD", help="only the projects with this in their name")
    add("--against", default=_RELEASE, metavar="COMMIT", help="the version to compare with (default: the release)")
    add("--commit", help="measure this commit in place of the working tree")
    add("--misses", action="store_true", help="list each miss, and each finding that is not judged real")
    add("--leave", type=Path, metavar="FOLDER", help="leave a copy of each faulty project here, to trace a miss")
    add("--each", type=_positive, default=1, metavar="N", help="places for each kind in each project (default: 1)")
    add("-j", "--jobs", type=_positive, default=1, metavar="N", help="checks to run at once (default: 1)")
    add("--work", type=Path, default=_REPOSITORY / ".cache/yardstick", metavar="FOLDER", help="keeps code and results")
    add("--tables", type=Path, default=_HERE / "tables", metavar="FOLDER", help="other lists of what to measure")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number, 1 or more")
    return int(text)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Dying at once would leave the workers waiting.
    raise SystemExit(main())
