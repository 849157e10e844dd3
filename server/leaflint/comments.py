"""Hints about ignore comments: those that are miswritten, and those that silence nothing."""

from __future__ import annotations

from collections.abc import Iterable

from leaflint.project.codes import SYNTAX_SKIPPED, UNUSED_IGNORE
from leaflint.project.ignores import IgnoreComments
from leaflint.rules import registry
from leaflint.rules.finding import Finding, Fix, Safety, Severity
from leaflint.source.file import SourceFile


def miswritten(file: SourceFile) -> list[Finding]:
    mistakes = IgnoreComments(file).mistakes()
    return [Finding(SYNTAX_SKIPPED, Severity.HINT, mistake.message, mistake.span) for mistake in mistakes]


def unused(file: SourceFile, findings: Iterable[Finding], *, fixes: bool) -> list[Finding]:
    """`findings` is read only until every comment has shown its use. Codes that only a run can give are left alone."""
    comments = IgnoreComments(file)
    idle = {(line, code) for line, code in comments.named() if registry.has_check(code)}
    for finding in findings if idle else ():
        if finding.span.path == file.path:
            idle -= {(line, finding.code) for line in comments.lines_for(finding.span)}
        if not idle:
            return []
    hints = []
    for line in sorted({line for line, _ in idle}):
        codes = sorted(code for at, code in idle if at == line)
        names = " or ".join(f"`{code}`" for code in codes)
        span, edit = comments.removal(line, codes)
        title = "Remove the ignore comment" if not edit.text else f"Remove {names} from the ignore comment"
        # The comment may be there for `leaflint run`.
        offered = (Fix(title, Safety.UNSAFE, (edit,)),) if fixes else ()
        hints.append(Finding(UNUSED_IGNORE, Severity.HINT, f"no {names} is found here to ignore", span, fixes=offered))
    return hints
