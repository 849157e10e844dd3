"""What the benchmarks need to measure this tree beside a released commit, on the yardstick's real code."""

from __future__ import annotations

import argparse
import compileall
import os
import shutil
from pathlib import Path

from scripts.yardstick.store import Store
from scripts.yardstick.trees import Unmeasured, read_table, repository_tree, write_commit

REPOSITORY = Path(__file__).resolve().parents[1]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--clones", type=Path, metavar="FOLDER", help="clones of the corpus, as for scripts.yardstick")
    add("--work", type=Path, default=REPOSITORY / ".cache/yardstick", metavar="FOLDER", help="keeps their code")
    add("--every", type=int, default=3, metavar="N", help="measure every Nth project of the corpus (default: 3)")


def projects(options: argparse.Namespace, table: str = "projects") -> list[Path]:
    rows = read_table(REPOSITORY / f"scripts/yardstick/tables/{table}.tsv")[options.every - 1 :: options.every]
    try:
        return [repository_tree(store_of(options), options.clones, row["repo"], row["commit"]) for row in rows]
    except Unmeasured as error:
        raise SystemExit(str(error)) from error


def store_of(options: argparse.Namespace) -> Store:
    return Store(options.work.absolute())


def environments(scratch: Path, release: str) -> dict[str, dict[str, str]]:
    """For the release and for this tree, each copied and compiled as if installed, with a cache of its own."""
    write_commit(REPOSITORY, release, scratch / release, lambda path: path.startswith("server/leaflint/"))
    shutil.copytree(REPOSITORY / "server/leaflint", scratch / "now/server/leaflint")
    found = {}
    for name in (release, "now"):
        compileall.compile_dir(scratch / name, quiet=1)
        own = {"PYTHONPATH": str(scratch / name / "server"), "LEAFLINT_CACHE_DIR": str(scratch / name / "cache")}
        found[name] = os.environ | own
    return found
