"""Code actions: a finding's verified fixes, silencing it, and all the safe fixes at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from lsprotocol import types

from leaflint.lsp.diagnostics import OBSERVED_SOURCE, SOURCE, Problem
from leaflint.lsp.documents import same_uri
from leaflint.lsp.worker import IsCancelled
from leaflint.lsp.workspace import Workspace
from leaflint.project.codes import SYNTAX_SKIPPED
from leaflint.rules.finding import Finding, Fix, Safety
from leaflint.source.span import Edit

QUICK_FIX = "quickfix"
FIX_ALL = "source.fixAll.leaflint"
APPLY_EDIT = "leaflint.applyEdit"


def wanted(context: types.CodeActionContext) -> tuple[bool, bool]:
    """Whether quick fixes are asked for, and whether fix-all is. A moving cursor never asks for the second."""
    if not context.only:
        return True, not _is_automatic(context)
    return _is_among(QUICK_FIX, context.only), _is_among(FIX_ALL, context.only)


def is_unprompted(context: types.CodeActionContext) -> bool:
    """Whether the editor only asks because the cursor moved. Fix-all is automatic too, but a save waits for it."""
    _, wants_fix_all = wanted(context)
    return _is_automatic(context) and not wants_fix_all


def shows_finding(context: types.CodeActionContext) -> bool:
    return any(diagnostic.source in (SOURCE, OBSERVED_SOURCE) for diagnostic in context.diagnostics)


def on_lines(problems: Iterable[Problem], uri: str, selection: types.Range) -> list[Problem]:
    """The problems with a step on the selected lines. First come those whose main span is nearest the selection."""

    def distance(problem: Problem) -> int:
        if not _is_on_lines(types.Location(problem.uri, problem.diagnostic.range), uri, selection):
            return 2
        return 0 if _touches(problem.diagnostic.range, selection) else 1

    near = (p for p in problems if distance(p) < 2 or any(_is_on_lines(step, uri, selection) for step in p.steps))
    return sorted(near, key=distance)


def quick_fixes(
    workspace: Workspace, problems: list[Problem], path: Path, uri: str, selection: types.Range, cancelled: IsCancelled
) -> list[types.CodeAction]:
    def action(problem: Problem, title: str, edits: Iterable[Edit], *, preferred: bool = False) -> types.CodeAction:
        edit = workspace.places(problem.entry).workspace_edit(edits)
        shown = [problem.diagnostic] if same_uri(problem.uri, uri) else None
        if problem.echo and same_uri(problem.echo[0], uri):
            shown = [problem.echo[1]]
        return types.CodeAction(title, QUICK_FIX, shown, is_preferred=preferred, edit=edit)

    def repair(problem: Problem, fix: Fix, *, is_first: bool) -> types.CodeAction:
        places = workspace.places(problem.entry)
        elsewhere = (edit.span for edit in fix.edits if not same_uri(places.location(edit.span).uri, uri))
        names = " and ".join(dict.fromkeys(places.text_name(span, path) for span in elsewhere))
        title = fix.title[:1].upper() + fix.title[1:] + (f" (edits {names})" if names else "")
        return action(problem, title, fix.edits, preferred=is_first and fix.automatic)

    def ignore(problem: Problem) -> types.CodeAction:
        finding = problem.finding
        is_here = _is_on_lines(types.Location(problem.uri, problem.diagnostic.range), uri, selection)
        place = "on this line" if is_here else f"at {workspace.places(problem.entry).name(finding.span, path)}"
        edit = workspace.analysis(problem.entry).ignore_edit(finding)
        return action(problem, f"Ignore {finding.code} {place}", [edit])

    def turn_off(code: str, file: Path, *, everywhere: bool) -> types.CodeAction | None:
        from leaflint.lsp.ignoring import ignoring_edit  # Its TOML library is slow to import.

        if (edit := ignoring_edit(code, file, workspace.analysis(file).project.root, everywhere=everywhere)) is None:
            return None
        places = workspace.places(file)
        change = (
            places.workspace_edit([edit]) if edit.span.path.exists() else places.new_file(edit.span.path, edit.text)
        )
        where = "the project" if everywhere else "this file" if file == path else file.name
        return types.CodeAction(f"Ignore {code} in {where}", QUICK_FIX, edit=change) if change else None

    repairs = [
        repair(problem, fix, is_first=rank == 0)
        for problem in problems
        for rank, fix in enumerate(workspace.fixes(problem, cancelled))
    ]
    # A comment cannot be placed reliably in text that does not parse.
    ignorable = {
        (problem.finding.code, problem.finding.span.path, problem.finding.span.line): problem
        for problem in problems
        if problem.finding.code != SYNTAX_SKIPPED
        and workspace.places(problem.entry).has_positions(problem.finding.span.path)
    }
    # An untitled document has no name for the settings to know it by.
    rules = list(dict.fromkeys((code, file) for code, file, _ in ignorable if file.is_file()))
    in_settings = [
        *(turn_off(code, file, everywhere=False) for code, file in rules),
        *(turn_off(code, file, everywhere=True) for code, file in dict(rules).items()),
    ]
    return [*repairs, *map(ignore, ignorable.values()), *filter(None, in_settings)]


def fix_all(workspace: Workspace, problems: list[Problem], cancelled: IsCancelled) -> list[types.CodeAction]:
    """The preferred fixes that are safe and hold together. Editors run this on save, so it changes no other file."""
    repaired: dict[Path, list[Finding]] = {}
    edits: list[Edit] = []
    for problem in problems:
        finding, entry = problem.finding, problem.entry
        fix = next((fix for fix in workspace.fixes(problem, cancelled) if fix.automatic), None)
        if fix is None or fix.safety is not Safety.SAFE or any(e.span.path != finding.span.path for e in fix.edits):
            continue
        findings = [*repaired.get(entry, ()), finding]
        together = list(dict.fromkeys([*edits, *fix.edits]))
        if not edits or workspace.analysis(entry).verifier(entry, cancelled=cancelled).repairs(findings, together):
            repaired[entry], edits = findings, together
    if not edits:
        return []
    edit = workspace.places(problems[0].entry).workspace_edit(edits)
    return [types.CodeAction("Apply all of leaflint's safe fixes", FIX_ALL, edit=edit)]


def as_command(action: types.CodeAction) -> types.Command:
    """For an editor that knows no code action literals. It sends the command back, and is then given the edit."""
    return types.Command(action.title, APPLY_EDIT, arguments=[action.edit])


def _is_automatic(context: types.CodeActionContext) -> bool:
    return context.trigger_kind == types.CodeActionTriggerKind.Automatic


def _is_among(kind: str, prefixes: Sequence[str]) -> bool:
    return any(not prefix or f"{kind}.".startswith(f"{prefix}.") for prefix in prefixes)


def _is_on_lines(place: types.Location, uri: str, selection: types.Range) -> bool:
    start, end = place.range.start.line, place.range.end.line
    return same_uri(place.uri, uri) and start <= selection.end.line and selection.start.line <= end


def _touches(one: types.Range, other: types.Range) -> bool:
    return one.start <= other.end and other.start <= one.end
