"""`leaflint coverage`."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from leaflint.cli.formats.places import Places
from leaflint.cli.options import add_analysis_options, parse_with_paths
from leaflint.cli.outcome import distinct_sites
from leaflint.cli.paths import files_of
from leaflint.cli.runner import Job, check_files, tune_collector
from leaflint.cli.terminal import Painter, complain, escaped
from leaflint.explore.sites import Status, TrainingSite
from leaflint.ide.sites import advice_for, headline, tally
from leaflint.interpreter.state.faults import INTERNAL_ERROR
from leaflint.project.environment import find_python
from leaflint.project.project import absolute
from leaflint.project.settings import SettingsError
from leaflint.source.span import Span

_STYLES = {Status.FOLLOWED: "good", Status.PARTLY: "warning", Status.UNREACHED: "error"}


def main(argv: list[str]) -> int:
    options = parse_with_paths(_parser(), argv, argparse.Namespace())
    named = [absolute(Path(name)) for name in options.paths or ["."]]
    tune_collector()
    python = options.python or find_python(named[0]) or find_python(Path.cwd())
    job = Job(Path.cwd(), python, not options.no_cache, lessons=options.summary)
    project = job.project()
    problems: list[tuple[Path, str]] = []
    try:
        outcomes = check_files(files_of(named, project, problems), job, project, options.jobs)
    except SettingsError as error:
        complain(str(error))
        return 2
    problems += [(outcome.path, outcome.problem) for outcome in outcomes if outcome.problem]
    sites, places = distinct_sites(outcomes), Places(project)
    if options.output_format == "json":
        print(json.dumps([_as_json(site, places) for site in sites], indent=2))
    else:
        paint = Painter.for_stream(sys.stdout)
        sys.stdout.writelines(f"{line}\n" for site in sites for line in _as_text(site, places, paint))
    sys.stdout.flush()
    faults = [(outcome.path, note) for outcome in outcomes for note in outcome.notes if INTERNAL_ERROR in note]
    for path, problem in (*faults, *problems):
        complain(f"{places.name(path)}: {problem}")
    if not outcomes and not problems:
        complain("found no Python file or notebook to check")
    elif options.output_format == "full" and any(not outcome.problem for outcome in outcomes):
        print(tally(sites), file=sys.stderr)
    return 2 if problems else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="leaflint coverage",
        description="Lists every backward, autograd.grad and framework training step, with how far the analysis saw.",
        epilog="Exit status: 0, or 2 for bad usage or input that cannot be checked.",
        allow_abbrev=False,
    )
    parser.add_argument("paths", nargs="*", metavar="PATH", help="files and folders (default: .)")
    parser.add_argument("--output-format", choices=["full", "json"], default="full", help="default: full")
    add_analysis_options(parser)
    return parser


def _as_text(site: TrainingSite, places: Places, paint: Painter) -> Iterator[str]:
    yield f"{escaped(str(places.of(site.span)))}: {paint(_STYLES[site.status], escaped(headline(site)))}"
    yield from (escaped(f"  {places.of(reason.span)}: {reason.message}") for reason in site.unknown)
    if advice := advice_for(site):
        yield escaped(f"  help: {advice}")


def _as_json(site: TrainingSite, places: Places) -> dict[str, object]:
    def place(span: Span) -> dict[str, object]:
        own = places.of(span)
        return {"path": own.path, **({} if own.cell is None else {"cell": own.cell}), "line": own.line}

    return {
        **place(site.span),
        "column": site.span.column,
        "status": site.status,
        "unknown": [{"message": reason.message, **place(reason.span)} for reason in site.unknown],
    }
