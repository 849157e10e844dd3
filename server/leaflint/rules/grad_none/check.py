"""`.grad` is used while it is None."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from leaflint.model.events import AbsentGradUsed
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, Note, callers, earlier, quoted, raises
from leaflint.rules.policy import Cost

_REASONS = {
    "no-backward": ("no backward has filled it yet", ""),
    "cleared": ("it has been cleared", "sets it to None"),
    "no-requires-grad": ("that tensor does not require grad", "does not require grad from here on"),
    "unreached": ("backward did not reach that tensor", "this backward does not reach it"),
}


def check(trace: Trace) -> Iterator[Diagnosis]:
    first_uses: dict[ast.AST, AbsentGradUsed] = {}
    for use in trace.of(AbsentGradUsed):
        if use.read.absent in _REASONS:
            first_uses.setdefault(use.read.site.node, use)
    for use in first_uses.values():
        read = use.read
        reason, label = _REASONS[read.absent]
        story: list[Note] = [] if read.cause is None else [(read.cause, label + earlier(read.cause, use.site))]
        yield Diagnosis(
            "grad-none",
            Cost.RAISES,
            f"{quoted(read.site, read.site.node, '`.grad`')} is None here, because {reason}",
            site=read.site,
            label="this is None",
            event=use,
            outcome=raises("'NoneType' object has no attribute ...")
            if isinstance(use.site.node, ast.Call | ast.Attribute)
            else "raises a TypeError about 'NoneType'",
            story=story + callers(use.site, read.tensor.site),
            advice="use `.grad` only after a backward has filled it, and skip tensors whose `.grad` is None",
            variant=read.absent,
            tensor=read.tensor,
            # If each side of a test leaves out another tensor, a loop that takes both sides leaves out none.
            concerns=read.tensor.site.node if read.absent == "unreached" else None,
        )
