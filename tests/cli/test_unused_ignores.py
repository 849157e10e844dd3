"""The hint for an ignore comment that silences nothing."""

import json

import pytest

from tests.cli.programs import GATE, SCRIPT, cloned
from tests.project.trees import write_tree


def commented(text, comment):
    return text.replace("= 1.0\n", f"= 1.0{comment}\n")


def hints(leaflint, *paths):
    run = leaflint("check", "--output-format", "json", *paths)
    assert run.status == 0
    return [(each["code"], each["line"]) for each in json.loads(run.out)]


@pytest.mark.parametrize(
    ("text", "before", "after"),
    [
        (cloned(GATE), "  # leaflint: ignore[inplace-saved] it is meant", ""),
        (cloned(GATE), "  # leaflint: ignore[inplace-saved]  # noqa", "  # noqa"),
        (cloned(GATE), "  # opens it # leaflint: ignore[inplace-saved]", "  # opens it"),
        (GATE, "  # leaflint: ignore[no-graph, inplace-saved] why", "  # leaflint: ignore[inplace-saved] why"),
    ],
)
def test_it_gets_a_hint_and_a_fix(leaflint, tmp_path, text, before, after):
    write_tree(tmp_path, {"a.py": commented(text, before)})
    assert hints(leaflint) == [("unused-ignore", 6)]
    leaflint("check", "--fix")
    assert (tmp_path / "a.py").read_text() == commented(text, before)
    leaflint("check", "--fix", "--unsafe-fixes")
    assert (tmp_path / "a.py").read_text() == commented(text, after)


def test_a_comment_is_in_use_while_any_script_needs_it(leaflint, tmp_path):
    model = "def gate(features):\n    return features.numpy()  # leaflint: ignore[numpy-grad]\n"
    write_tree(tmp_path, {"model.py": model, "train.py": SCRIPT})
    assert hints(leaflint, "model.py") == []
    write_tree(tmp_path, {"train.py": SCRIPT.replace(", requires_grad=True)).backward()", "))")})
    assert hints(leaflint, "model.py") == [("unused-ignore", 2)]


def test_a_rule_that_is_off_does_not_make_its_comment_unused(leaflint, tmp_path):
    write_tree(tmp_path, {"a.py": commented(GATE, "  # leaflint: ignore[inplace-saved]")})
    assert hints(leaflint, "--ignore", "inplace-saved") == []


def test_nothing_is_said_of_a_file_that_was_not_seen_whole(leaflint, tmp_path):
    write_tree(tmp_path, {"a.py": commented(cloned(GATE), "  # leaflint: ignore[inplace-saved]") + "half = (\n"})
    assert hints(leaflint) == [("syntax-skipped", 11)]
