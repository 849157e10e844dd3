"""Finds each rule's check and repairs in its folder."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from importlib import import_module

from leaflint.fixes.editing import targets
from leaflint.fixes.editing.attempt import Repair, Unfit, require
from leaflint.interpreter.state.faults import Contained
from leaflint.project.codes import RULE_FOLDERS
from leaflint.rules.diagnosis import Diagnosis, Rule
from leaflint.rules.finding import Finding, Fix, Lack


def has_check(code: str) -> bool:
    """Whether reading can find the fault. Some show only in a run."""
    return code in RULE_FOLDERS and (RULE_FOLDERS[code] / "check.py").exists()


@cache
def checks() -> list[Rule]:
    folders = (folder for code, folder in RULE_FOLDERS.items() if has_check(code))
    return [import_module(f"leaflint.rules.{folder.name}.check").check for folder in folders]


@cache
def repairs_of(code: str) -> tuple[Repair, ...]:
    """Imported when a rule's first finding asks, since most runs need few of them."""
    folder = RULE_FOLDERS[code]
    return import_module(f"leaflint.rules.{folder.name}.fix").REPAIRS if (folder / "fix.py").exists() else ()


def lack_of(finding: Finding) -> Lack | None:
    """A rule that says that something is missing sets `LACKS` in its `__init__.py`, once or for each variant."""
    lacks: Lack | dict[str, Lack] | None
    lacks = getattr(import_module(f"leaflint.rules.{RULE_FOLDERS[finding.code].name}"), "LACKS", None)
    return lacks.get(finding.variant) if isinstance(lacks, dict) else lacks


def fixes_for(diagnosis: Diagnosis, guard: Contained) -> list[Fix]:
    """The preferred fix first. They are yet to be verified."""
    fixes: dict[object, Fix] = {}
    for repair in repairs_of(diagnosis.code):
        with guard, suppress(Unfit):  # The finding is worth more than its fix.
            fix = repair(diagnosis)
            require(targets.can_all_be_assigned(fix.edits, diagnosis.places))
            fixes.setdefault(fix.edits, fix)
    return list(fixes.values())
