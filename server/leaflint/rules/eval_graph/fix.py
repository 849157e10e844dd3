"""The repair for an evaluation that records graphs."""

from __future__ import annotations

from leaflint.fixes.editing import sites, syntax
from leaflint.fixes.editing.attempt import fix, require
from leaflint.fixes.repairs import grad_mode
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.evidence.passes import written_loops
from leaflint.rules.finding import Fix


def evaluate_without_grad(diagnosis: Diagnosis) -> Fix:
    loop = written_loops(diagnosis.site)[0]
    site = sites.in_loop(diagnosis.site, loop)
    statement = syntax.statement_of(site.file, loop.node)
    # The same loop may train when it is called with other arguments.
    require(not syntax.calls([statement], "backward", "grad", "step"))
    require(written_loops(sites.origin(diagnosis))[:1] != [loop])
    return fix("Evaluate under `torch.no_grad()`", grad_mode.wrap(site.file, [statement], "no_grad"))


REPAIRS = (evaluate_without_grad,)
