"""leaflint agrees with the examples of the rule pages."""

import pytest

from leaflint.analysis import check_text
from leaflint.rules.catalog import all_pages
from scripts.forked import run_forked
from tests.probe.audited import codes
from tests.rules.examples import example

PAGES = list(all_pages().values())
ONLY_RUN = "Only `leaflint run` finds this."


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.code)


@each([page for page in PAGES if ONLY_RUN not in page.markdown])
def test_faulty_example_gets_the_code(page):
    assert {finding.code for finding in check_text(example(page, "Faulty"))} == {page.code}


@each(PAGES)
def test_repaired_example_gets_no_finding(page):
    assert check_text(example(page, "Repaired")) == []


@each([page for page in PAGES if ONLY_RUN in page.markdown])
@pytest.mark.parametrize("heading", ["Faulty", "Repaired"])
def test_a_run_agrees_where_reading_cannot_tell(page, heading, tmp_path):
    program = tmp_path / "program.py"
    program.write_text(example(page, heading))
    assert codes(run_forked(program, LEAFLINT_PYTHON="")) == [page.code] * (heading == "Faulty")
