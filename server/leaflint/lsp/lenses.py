"""A code lens on each training site: how far the analysis saw, a click for the reason, and one for what would help."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

from lsprotocol import types

from leaflint.explore.sites import Status, TrainingSite
from leaflint.ide.sites import reach_in_words
from leaflint.index import addresses, syntax
from leaflint.lsp.diagnostics import Problem
from leaflint.lsp.documents import same_uri
from leaflint.lsp.inspection import Subject
from leaflint.lsp.places import Places
from leaflint.project.project import Project
from leaflint.rules.finding import Severity
from leaflint.source.span import Span

EXPLAIN = "leaflint.explainStep"
AUDIT = "leaflint.audit"
"""The editor's own command, which takes a script's URI."""
_ASK_WHICH = "ask"
"""In the place of that URI, if no script is seen to run the file."""
_MOST_NAMED = 8


def code_lenses(subject: Subject, sites: Iterable[TrainingSite], stories: list[Problem]) -> list[types.CodeLens]:
    lenses: list[types.CodeLens] = []
    for site in sites:
        location = subject.places.location(site.span)
        if same_uri(location.uri, subject.uri):
            line = types.Range(location.range.start, location.range.start)
            lenses += (types.CodeLens(line, command) for command in _commands(subject, site, stories))
    return lenses


def _commands(subject: Subject, site: TrainingSite, stories: list[Problem]) -> Iterator[types.Command]:
    places = subject.places
    project = subject.workspace.analysis(subject.path).project
    told = _of_failure(site, stories, places) or _of_followed(site, is_taught=subject.path in project.lessons.files)
    if told is None:
        is_audited = _is_audited(project, site.span)
        script = None if is_audited else _script_to_audit(project, subject)
        if not is_audited and subject.workspace.client.audits:
            title = f"Audit {script.name if script else 'a script'} to follow this step"
            yield types.Command(_plain(title), AUDIT, arguments=[script.as_uri() if script else _ASK_WHICH])
        told = _of_unfollowed(site, places, _help(site, script, is_audited=is_audited))
    title, explanation, cause = told
    yield types.Command(_plain(title), EXPLAIN, arguments=[explanation, *([places.location(cause)] if cause else ())])


def _of_failure(site: TrainingSite, stories: list[Problem], places: Places) -> tuple[str, str, Span | None] | None:
    for finding in (problem.finding for problem in stories):
        failure = finding.failure
        if (
            finding.severity is Severity.ERROR
            and failure
            and (failure.path, failure.line) == (site.span.path, site.span.line)
        ):
            return f"fails: {finding.code} at {places.name(finding.span, failure.path)}", finding.message, finding.span
    return None


def _of_followed(site: TrainingSite, *, is_taught: bool) -> tuple[str, str, Span | None] | None:
    if site.status is not Status.FOLLOWED:
        return None
    if site.reach is None:
        return "followed", "The whole graph behind this step was seen", None
    title, missed = ("followed: " if is_taught else "") + reach_in_words(site.reach), site.reach.missed
    if not missed:
        return title, "The whole graph was seen, and no parameter of its models is left out", None
    names = ", ".join(own.message for own in missed[:_MOST_NAMED])
    more = f" and {len(missed) - _MOST_NAMED} more" if len(missed) > _MOST_NAMED else ""
    return title, f"On the path that was followed, it does not reach {names}{more}", missed[0].span


def _of_unfollowed(site: TrainingSite, places: Places, help_first: str) -> tuple[str, str, Span | None]:
    reasons = "; ".join(f"{own.message} ({places.name(own.span, site.span.path)})" for own in site.unknown)
    first = site.unknown[0]
    extent = "not reached" if site.status is Status.UNREACHED else "partly seen"
    return f"{extent}: {first.message}", f"{help_first} What hides it: {reasons}", first.span


def _help(site: TrainingSite, script: Path | None, *, is_audited: bool) -> str:
    """It names no command line, since the extension brings none."""
    if is_audited:
        return "The last audit checked this step as it ran; reading sees only part of it."
    named = script.name if script else "the script that trains this"
    # One annotation would not be enough, unless it is the only obstacle.
    other = f" Or {site.unknown[0].advice}." if len(site.unknown) == 1 and site.unknown[0].advice else ""
    return f"Audit a run of {named}, and leaflint learns the classes and the settings that it uses.{other}"


def _is_audited(project: Project, site: Span) -> bool:
    """Whether a run went through this very code, so that another would teach nothing new."""
    known, tree = project.lessons.files.get(site.path), project.load(site.path).tree
    scope = f"{addresses.scope_at(tree, site.line)}: "
    is_same = known is not None and known.tree == addresses.digest_of(tree)
    return known is not None and is_same and any(name.startswith(scope) for name in (*known.calls, *known.tensors))


def _script_to_audit(project: Project, subject: Subject) -> Path | None:
    """The file itself if it plainly is a program, or else the nearest one that imports it."""
    tree = project.load(subject.path).tree
    is_program = syntax.has_main_guard(tree) or any(isinstance(each, ast.For | ast.While) for each in tree.body)
    may_be_one = any(isinstance(each, ast.Expr) and isinstance(each.value, ast.Call) for each in tree.body)
    candidates = [subject.path] if is_program else [*subject.callers, *([subject.path] if may_be_one else ())]
    return next((path for path in candidates if path.is_file()), None)


def _plain(title: str) -> str:
    """VS Code would draw `$(name)` as an icon."""
    return title.replace("$(", "$ (")
