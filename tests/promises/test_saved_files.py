"""Ignore comments and settings as the release wrote and read them."""

import csv
import re
import shutil

import pytest

from tests.promises.released import CODES, ROOT

RELEASED = ROOT / "fixtures/released"


@pytest.fixture
def programs(tmp_path):
    return shutil.copytree(RELEASED / "ignores", tmp_path / "ignores")


@pytest.fixture
def unsilenced(programs):
    for path in programs.iterdir():
        path.write_text(re.sub(r"  # leaflint: ignore\[[a-z, -]+\]", "", path.read_text()))


def test_ignore_comments_still_silence(programs, findings):
    assert findings("--select", ",".join(CODES)) == []


def test_findings_keep_their_codes_and_lines(unsilenced, findings):
    with (RELEASED / "silenced.tsv").open() as table:
        silenced = {(f"ignores/{path}", *rest) for path, *rest in list(csv.reader(table, delimiter="\t"))[1:]}
    found = {(each["path"], str(each.get("cell", "")), str(each["line"]), each["code"]) for each in findings()}
    assert silenced - found == set()


def test_a_comment_may_name_several_codes_and_give_a_reason(tmp_path, findings):
    line = "torch.ones(1, requires_grad=True).numpy()  # leaflint: ignore[{}] it is for the plot\n"
    (tmp_path / "both.py").write_text("import torch\n" + line.format("no-graph, numpy-grad"))
    (tmp_path / "other.py").write_text("import torch\n" + line.format("no-graph"))
    found = findings("--select", ",".join(CODES))
    assert [(each["path"], each["code"]) for each in found] == [("other.py", "numpy-grad")]


def test_every_setting(unsilenced, tmp_path, findings):
    shutil.copy(RELEASED / "pyproject.toml", tmp_path)
    assert {(each["path"].removeprefix("ignores/"), each["code"], each["severity"]) for each in findings()} == {
        ("inplace_saved.py", "inplace-saved", "error"),
        ("integer_grad.py", "integer-grad", "warning"),
        ("numpy_grad.py", "numpy-grad", "hint"),
        ("placement.py", "integer-grad", "warning"),
        ("second_backward.py", "second-backward", "error"),
    }
