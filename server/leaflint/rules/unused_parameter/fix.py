"""Repairs for a parameter that DistributedDataParallel waits for in vain."""

from __future__ import annotations

import ast

from leaflint.fixes.editing import expressions
from leaflint.fixes.editing.attempt import expect, fix, require
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.finding import Fix


def allow_it(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant != "spare-loss")
    site = diagnosis.site
    edits = expressions.set_keyword(site.file, expect(site.node, ast.Call), "find_unused_parameters", "True")
    return fix("Leave that part untrained: pass `find_unused_parameters=True`", edits, automatic=False)


REPAIRS = (allow_it,)
