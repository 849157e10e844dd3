"""Lays a run's summary out as a page."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from leaflint.cli.page import charts
from leaflint.cli.page.markup import Markup, prose, tag
from leaflint.probe import table
from leaflint.probe.explain.pages import wording
from leaflint.probe.wording import counted

_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
"""
_MOST_PLAIN_ROWS, _MOST_FILES = 40, 200


def render(summary: dict[str, Any], command: list[str]) -> str:
    """Each finding also has its `advice`, and each place the `quote` of its line."""
    style = Markup(Path(__file__).with_name("style.css").read_text(encoding="utf-8"))
    title = tag("title", f"{summary['verdict']}: leaflint audit of {shlex.join(command)}")
    return f"{_HEAD}{title}{tag('style', style)}{tag('main', _sections(summary, command))}\n</html>\n"


def _sections(summary: dict[str, Any], command: list[str]) -> Iterator[Markup]:
    reason, modules, steps = summary["reason"], summary["modules"], summary["recorded_steps"]
    facts = f"{summary['processes']:,} processes, and the numbers are of one" if summary["processes"] > 1 else ""
    yield tag(
        "header",
        tag("h1", tag("span", summary["verdict"], class_=f"badge {summary['verdict']}"), tag("span", prose(reason))),
        tag("p", "leaflint audit of ", tag("code", shlex.join(command)), facts and f" in {facts}", class_="quiet"),
        (tag("p", note, class_="note") for note in summary["notes"]),
    )
    if summary["findings"]:
        yield _section("Findings", "", *(_story(finding) for finding in summary["findings"]))
    if modules:
        flow = charts.through_layers(modules, steps, "gradient_norm", has_map=True)
        yield _section("Gradient flow", "The norm of each module's gradient, in the model's order.", flow)
        updates = charts.through_layers(modules, steps, "update_ratio", has_map=False)
        yield _section("Updates", "The norm of each update, as a share of the norm of the weights.", updates)
        if rates := charts.rates(modules, steps):
            yield _section("Learning rates", "", rates)
    if summary["not_checked"]:
        gaps = (tag("li", tag("code", one["code"]), ": ", prose(one["reason"])) for one in summary["not_checked"])
        yield _section("Not checked", "", tag("ul", gaps))
    if any(summary["files"].values()):
        yield _section("Files", "", *_files(summary["files"]))
    if modules:
        yield _section("Modules", "Gradient and update are those of the last step.", *_tables(modules))


def _section(title: str, caption: str, *parts: Markup) -> Markup:
    return tag("section", tag("h2", title), caption and tag("p", caption, class_="quiet"), parts)


def _story(finding: dict[str, Any]) -> Markup:
    steps = [
        tag("li", tag("span", _place(one), class_="place"), prose(one["message"]), _code(one["quote"]))
        for one in finding["related"] or [{**finding, "message": ""}]
    ]
    advice = next((fix["title"] for fix in finding["fixes"]), finding["advice"] or wording(finding["code"]).advice)
    return tag(
        "article",
        tag("h3", tag("span", f"{finding['severity']}: {finding['code']}", class_="code"), prose(finding["message"])),
        tag("ol", steps),
        advice and tag("p", tag("b", "Fix: "), prose(advice)),
        class_=finding["severity"],
    )


def _place(place: dict[str, Any]) -> str:
    return ":".join([place["path"], *([f"cell {place['cell']}"] if "cell" in place else []), str(place["line"])])


def _code(line: str) -> str:
    return line.strip() and tag("pre", line.strip().expandtabs())


def _tables(modules: list[table.Module]) -> Iterator[Markup]:
    yield from (tag("p", line, class_="note") for line in table.unchanged(modules))
    yield tag("div", map(_cell, table.HEADINGS), class_="row heading")
    if len(modules) <= _MOST_PLAIN_ROWS:
        yield from (_row("div", module["name"], [module]) for module in modules)
        return
    for block, run in itertools.groupby(modules, charts.block_of):
        members = list(run)
        rows = [_row("div", module["name"], [module]) for module in members]
        heading = _row("summary", f"{block} ({counted(len(members), 'module')})", members)
        yield tag("details", heading, rows) if len(rows) > 1 else rows[0]


def _row(element: str, name: str, members: list[table.Module]) -> Markup:
    is_odd = any(one["changed"] < one["trainable"] or one["not_finite_steps"] for one in members)
    kind = " odd" if is_odd else "" if any(one["trainable"] for one in members) else " quiet"
    return tag(element, map(_cell, (name, *table.cells(members))), class_=f"row{kind}")


def _cell(text: str) -> Markup:
    return tag("span", text)


def _files(files: dict[str, Any]) -> Iterator[Markup]:
    for field, meaning in (("protected", "changed by the program, and put back"), ("created", "made by the program")):
        if names := files[field]:
            items = [tag("li", tag("code", name)) for name in names[:_MOST_FILES]]
            items += [tag("li", f"and {len(names) - _MOST_FILES:,} more")] if len(names) > _MOST_FILES else []
            heading = tag("summary", f"{len(names):,} {field}: {meaning}")
            yield tag("details", heading, tag("ul", items), open="" if len(names) <= 8 else None)
    if files["kept_in"]:
        yield tag("p", "What the program wrote was moved to ", tag("code", files["kept_in"]), class_="quiet")
