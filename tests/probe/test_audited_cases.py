"""Mistakes from public reports whose cause only a run is sure to show, each beside its repair."""

import re
from pathlib import Path

import pytest

from scripts.forked import run_forked

FAULTY = sorted((Path(__file__).parents[2] / "fixtures" / "audited").glob("*.bad.py"))
every_case = pytest.mark.parametrize("path", FAULTY, ids=lambda path: path.name.removesuffix(".bad.py"))


@every_case
def test_one_finding_names_the_cause(path):
    outcome = run_forked(path, LEAFLINT_PYTHON="")
    causes = {number for number, line in enumerate(path.read_text().splitlines(), 1) if re.search("# <-.* cause", line)}
    assert outcome.stories.count("= more: ") == 1 and "(hint)" not in outcome.stories, outcome.stderr
    assert causes & outcome.lines_named(path), outcome.stories


@every_case
def test_the_repair_gets_no_finding(path):
    outcome = run_forked(path.with_name(path.name.replace(".bad.", ".good.")), LEAFLINT_PYTHON="")
    assert outcome.code == 0 and not outcome.stories, outcome.stderr
