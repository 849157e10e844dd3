"""The options of `leaflint check`."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TypeVar

from leaflint.cli.terminal import escaped
from leaflint.project.lessons import Lessons, LessonsError
from leaflint.project.settings import valid_codes

STDIN = "-"
N = TypeVar("N", bound=argparse.Namespace)


class Options(argparse.Namespace):
    paths: list[str]
    output_format: str
    fix: bool
    unsafe_fixes: bool
    diff: bool
    add_ignores: bool
    since: str | None
    select: frozenset[str] | None
    ignore: frozenset[str] | None
    python: Path | None
    summary: Lessons | None
    no_cache: bool
    force_exclude: bool
    stdin_filename: str | None
    jobs: int | None
    verbose: bool

    @property
    def reads_stdin(self) -> bool:
        return self.paths == [STDIN]


def parse_options(argv: list[str]) -> Options:
    parser = _parser()
    options = parse_with_paths(parser, argv, Options())
    options.paths = options.paths or [STDIN if options.stdin_filename else "."]
    if (STDIN in options.paths or options.stdin_filename) and not options.reads_stdin:
        parser.error("stdin cannot be checked together with other paths")
    if options.add_ignores and options.fix:
        parser.error("--add-ignores cannot be combined with --fix: fix first, then ignore what is left")
    if options.since is not None and (options.fix or options.diff or options.add_ignores):
        parser.error("--since only reports: it cannot be combined with --fix, --diff or --add-ignores")
    return options


def parse_with_paths(parser: argparse.ArgumentParser, argv: list[str], namespace: N) -> N:
    # Intermixed parsing allows options between paths, but loses what `--` means.
    parse = parser.parse_args if "--" in argv else parser.parse_intermixed_args
    return parse(argv, namespace)


def add_analysis_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--python", type=_interpreter, metavar="EXE", help="the environment to resolve imports in; it is not run")
    add("--summary", type=_lessons, metavar="FILE", help="use what an audit learned: a file of `run --summary`")
    add("--no-cache", action="store_true", help="keep and use nothing between runs")
    add("-j", "--jobs", type=positive, metavar="N", help="processes to use (default: all cores, on a large tree)")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="leaflint check",
        description="Checks files, notebooks and folders for autograd bugs, without running them.",
        epilog="Exit status: 0 if clean, 1 for an error or warning, 2 for bad usage or input that cannot be checked.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files and folders (default: .), or - for stdin")
    add("--output-format", choices=["full", "concise", "json", "sarif", "github"], default="full", help="default: full")
    add("--fix", action="store_true", help="apply each finding's preferred fix, if it is safe")
    add("--unsafe-fixes", action="store_true", help="with --fix or --diff: also fixes that pick a likely intent")
    add("--diff", action="store_true", help="print the changes that --fix or --add-ignores would make")
    add("--add-ignores", action="store_true", help="silence every error and warning with a comment")
    add("--since", metavar="REV", help="report only the findings that this git revision does not have")
    add("--select", action=_Codes, metavar="CODES", help="report only these rules (comma-separated)")
    add("--ignore", action=_Codes, metavar="CODES", help="do not report these rules")
    add("--force-exclude", action="store_true", help="apply the `exclude` setting to named files too")
    add("--stdin-filename", metavar="PATH", help="the file whose text is on stdin")
    add_analysis_options(parser)
    add("-v", "--verbose", action="store_true", help="say on stderr what was skipped, and how long it all took")
    return parser


class _Codes(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: object, flag: str | None = None
    ) -> None:
        try:
            codes = valid_codes(str(values).replace(",", " ").split(), str(flag))
        except ValueError as error:
            parser.error(escaped(str(error)))
        if not codes:
            parser.error(f"{flag} needs at least one code")
        setattr(namespace, self.dest, codes.union(getattr(namespace, self.dest) or ()))


def _interpreter(name: str) -> Path:
    from shutil import which

    found = name if os.path.exists(name) else which(name)
    if found is None:
        raise argparse.ArgumentTypeError(f"`{escaped(name)}` does not exist")
    return Path(found).absolute()


def _lessons(name: str) -> Lessons:
    """The summary's paths are relative to the folder in which leaflint is run."""
    import json

    try:
        summary = json.loads(Path(name).read_bytes())
        if not isinstance(summary, dict) or "learned" not in summary:
            raise LessonsError("it is no summary of `leaflint run --summary`")
        return Lessons.of([(Path.cwd(), summary["learned"])])
    except OSError as error:
        problem = f"cannot read `{name}`: {error.strerror}"
    except (ValueError, RecursionError) as error:
        problem = f"`{name}` is not JSON: {error}"
    except LessonsError as error:
        problem = f"cannot use `{name}`: {error}"
    raise argparse.ArgumentTypeError(escaped(problem))


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number, 1 or more")
    return int(text)
