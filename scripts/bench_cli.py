"""Measures the processor time of `leaflint check`, beside `ast.parse`, a bare Python and two other linters.

Usage: python scripts/bench_cli.py [--peers] [--repeats 3] [FOLDER ...]
       python scripts/bench_cli.py --clones FOLDER    a first and a second check of real projects, beside the release
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import gc
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import venv
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

if not __package__:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts import beside_release, shapes
from scripts.bench_session import FAULT, HEADER

RELEASE = "badb3c7"
PEERS_HOME = Path(__file__).resolve().parents[1] / ".cache" / "peers"
PEER_PACKAGES = ("torch-preflight==0.5.0", "torchfix==0.7.0")
PEERS = {"torch-preflight": ("check", "--jobs", "1"), "torchfix": ("--jobs", "1")}
LEAFLINT = (sys.executable, "-m", "leaflint", "check", "--no-cache")
PARSE_ONLY = """\
import ast, contextlib, json, pathlib
for path in pathlib.Path().rglob("*.py"):
    with contextlib.suppress(SyntaxError, ValueError, OSError):
        ast.parse(path.read_bytes())
for path in pathlib.Path().rglob("*.ipynb"):
    with contextlib.suppress(ValueError, OSError):
        for cell in json.loads(path.read_bytes()).get("cells", ()):
            with contextlib.suppress(SyntaxError):
                ast.parse("".join(cell["source"]) if cell["cell_type"] == "code" else "")
"""
CORRECT = HEADER + "model = nn.Linear(4, 1)\nF.mse_loss(model(torch.ones(4)), torch.ones(1)).backward()\n"


def processor_seconds(
    command: tuple[str | Path, ...], environment: Mapping[str, str], cwd: Path | None = None
) -> float:
    """With those of the command's own children."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True, check=False)
    # A real project may hold a file that cannot be read, which gives 2 after the summary.
    if (done.returncode not in (0, 1) and "Checked " not in done.stderr) or "Traceback" in done.stderr:
        raise SystemExit(f"{command} failed:\n{done.stderr[-2000:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


class Stopwatch:
    def __init__(self, scratch: Path, repeats: int) -> None:
        self.scratch, self._repeats = scratch, repeats
        # Installed programs have their bytecode, so it is written on a first run that is not timed.
        self._environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(scratch / "pyc")}

    def once(self, *command: str | Path) -> float:
        return processor_seconds(command, self._environment)

    def best(self, *measures: Callable[[], float], times: int = 1) -> list[float]:
        """The measures take turns, so that a busy spell of the machine falls on them all."""
        rounds = [[measure() for measure in measures] for _ in range(self._repeats * times)]
        return [min(samples) for samples in zip(*rounds, strict=True)]

    def checking(self, path: Path) -> Callable[[], float]:
        return lambda: self.once(*LEAFLINT, "--jobs", "1", path)

    def file(self, name: str, text: str) -> Path:
        (self.scratch / name).write_text(text, encoding="utf-8")
        return self.scratch / name


def parse_seconds(sources: list[bytes]) -> float:
    """The parser at its best: the text is in memory, and the collector is off."""
    gc.disable()
    started = time.process_time()
    for source in sources:
        with contextlib.suppress(SyntaxError, ValueError):
            ast.parse(source)
    gc.enable()
    return time.process_time() - started


def start_up(watch: Stopwatch) -> None:
    clean, faulty = watch.file("clean.py", CORRECT), watch.file("faulty.py", HEADER + FAULT)
    watch.checking(faulty)()
    bare, *checks = watch.best(
        lambda: watch.once(sys.executable, "-c", "pass"), watch.checking(clean), watch.checking(faulty), times=4
    )
    print(f"bare Python: {bare * 1000:.0f} ms")
    for name, seconds in zip(("a small clean file", "a small file with a fault to fix"), checks, strict=True):
        print(f"{name}: {seconds * 1000:.0f} ms, {seconds / bare:.1f} times that")


def scaling(watch: Stopwatch) -> None:
    print("| shape | short, s | ten times as long, s | ratio |\n|---|---|---|---|")
    for name, shape in shapes.SHAPES.items():
        folders = [shapes.write(shape(size), watch.scratch / f"{name}{size}") for size in (1, 10)]
        short, long = watch.best(*map(watch.checking, folders))
        _print_row(name, [short, long, long / short])


def package(watch: Stopwatch, folder: Path, peers: list[tuple[str | Path, ...]]) -> None:
    sources = [path.read_bytes() for path in sorted(folder.rglob("*.py"))]
    lines = sum(source.count(b"\n") for source in sources)
    parse, check = watch.best(lambda: parse_seconds(sources), watch.checking(folder))
    cells = [folder.name, f"{lines:,}", f"{parse:.2f}", f"{check:.2f}", f"{check / parse:.1f}", f"{lines / check:,.0f}"]
    cells += [f"{watch.once(*peer, folder) / check:.1f}" for peer in peers]
    print(f"| {' | '.join(cells)} |", flush=True)


def real_projects(scratch: Path, trees: list[Path]) -> None:
    """The release and this tree check each project with an empty cache, and this tree then checks it again."""
    release, now = beside_release.environments(scratch, RELEASE).values()
    check = (sys.executable, "-m", "leaflint", "check", "--jobs", "1")
    print(f"| project | parse, s | {RELEASE}, s | now, s | again, s | now / parse | now / {RELEASE} | again / now |")
    print(f"|{'---|' * 8}")
    rows = []
    for tree in trees:
        for environment in (release, now):
            shutil.rmtree(environment["LEAFLINT_CACHE_DIR"], ignore_errors=True)
        commands = [((sys.executable, "-c", PARSE_ONLY), now), (check, release), (check, now), (check, now)]
        rows.append([processor_seconds(command, environment, tree) for command, environment in commands])
        _print_row(tree.name.partition("@")[0], [*rows[-1], *_ratios(rows[-1])])
    total = [sum(column) for column in zip(*rows, strict=True)]
    _print_row("all", [*total, *_ratios(total)])
    for name, pick in (("the median", statistics.median), ("the worst", max)):
        _print_row(f"{name} | | | |", [pick(column) for column in zip(*map(_ratios, rows), strict=True)])


def _ratios(seconds: list[float]) -> list[float]:
    parse, release, now, again = seconds
    return [now / parse, now / release, again / now]


def _print_row(name: str, cells: list[float]) -> None:
    print(f"| {name} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)


def installed_peers(watch: Stopwatch) -> list[tuple[str | Path, ...]]:
    """Each one's command. They have an environment of their own, without torch."""
    if not all((PEERS_HOME / "bin" / name).exists() for name in PEERS):
        venv.create(PEERS_HOME, with_pip=True)
        subprocess.run([PEERS_HOME / "bin" / "python", "-m", "pip", "install", "-q", *PEER_PACKAGES], check=True)
    commands: list[tuple[str | Path, ...]] = [(PEERS_HOME / "bin" / name, *rest) for name, rest in PEERS.items()]
    for command in commands:
        watch.once(*command, watch.file("clean.py", CORRECT))
    return commands


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, help="packages; with none, start-up and scaling are measured")
    parser.add_argument("--peers", action="store_true", help="install the other linters, and run each once")
    parser.add_argument("--repeats", type=int, default=3, help="the best of so many runs counts")
    beside_release.add_options(parser)
    options = parser.parse_args()
    if options.repeats < 1 or not all(any(folder.rglob("*.py")) for folder in options.folders):
        parser.error("it needs at least one repeat, and Python files in each folder")
    warnings.simplefilter("ignore")  # `ast.parse` warns of others' escape sequences.
    with tempfile.TemporaryDirectory() as scratch:
        if options.clones:
            real_projects(Path(scratch), beside_release.projects(options, "wild"))
            return
        watch = Stopwatch(Path(scratch), options.repeats)
        if not options.folders:
            start_up(watch)
            scaling(watch)
            return
        watch.checking(watch.file("faulty.py", HEADER + FAULT))()
        peers = installed_peers(watch) if options.peers else []
        titles = ["package", "lines", "parse, s", "check, s", "check / parse", "lines a second"]
        titles += [f"{name} / check" for name in PEERS if peers]
        print(f"| {' | '.join(titles)} |\n|{'---|' * len(titles)}")
        for folder in options.folders:
            package(watch, folder, peers)


if __name__ == "__main__":
    main()
