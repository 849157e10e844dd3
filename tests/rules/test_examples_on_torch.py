"""The examples of the rule pages do on real PyTorch what the pages say."""

import pytest

from leaflint.rules.catalog import all_pages, pages_for_message
from tests.fixtures.runner import run_on_torch
from tests.rules.examples import example

pytestmark = pytest.mark.parametrize("page", all_pages().values(), ids=list(all_pages()))


def test_faulty_example_fails_as_its_page_says(page):
    text = example(page, "Faulty")
    if page.code == "unused-ignore":
        assert run_on_torch(text).events == []
        return
    [event] = run_on_torch(text).events
    if page.code == "syntax-skipped":
        assert event.category == "SyntaxError"
    elif text.splitlines()[-1].startswith("assert "):
        assert (event.category, event.line) == ("AssertionError", text.count("\n"))
    else:
        assert pages_for_message(f"{event.category}: {event.message}")[:1] == [page]


def test_repaired_example_runs_clean(page):
    assert run_on_torch(example(page, "Repaired")).events == []
