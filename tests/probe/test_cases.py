"""The benchmark cases, each run with and without the probe."""

from pathlib import Path

import pytest

from scripts.forked import run_forked
from scripts.score_run import Case

CASES = Path(__file__).parents[2] / "fixtures" / "cases"
FAULTY = sorted(CASES.rglob("*.bad.py"))
CORRECT = sorted([*CASES.rglob("*.good.py"), *CASES.rglob("*.ok.py")])


def test_the_cases_are_there():
    assert len(FAULTY) >= 64 and len(CORRECT) >= 91


@pytest.mark.parametrize("path", FAULTY, ids=lambda path: path.name)
def test_the_cause_is_named_and_the_traceback_stays(path, tmp_path):
    case, program = Case.read(path), tmp_path / "program.py"
    program.write_text(case.text)
    outcome = run_forked(program, LEAFLINT_PYTHON="")
    assert outcome.without_stories() == run_forked(program, probe=False)
    if case.raises and case.causes:
        assert case.is_told_by(outcome, program), outcome.stories


@pytest.mark.parametrize("path", CORRECT, ids=lambda path: path.name)
def test_a_correct_program_is_left_alone(path):
    plain = run_forked(path, probe=False, gradients=True)
    assert plain.code == 0
    outcome = run_forked(path, gradients=True, LEAFLINT_UNTRAINED="0")
    assert outcome.without_stories() == plain
    assert all(line.endswith("(hint)") for line in outcome.stories.splitlines() if not line.startswith(" "))
