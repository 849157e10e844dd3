"""The table by module, the summary's `modules`, the page, and an audit that no `leaflint run` starts."""

import json
import os
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from leaflint.cli.page import sections
from leaflint.probe import table
from tests.debug.audits import LEAFLINT, TRAIN_BY_HAND, audit

HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J"
PROGRAM = f"""\
import json, torch
from torch import nn
torch.manual_seed(0)
parts = {{"embed": nn.Linear(4, 4).requires_grad_(False), "wide": nn.Linear(4, 9000), {HOSTILE!r}: nn.Linear(9000, 1)}}
model = nn.ModuleDict({{**parts, "spare": nn.Linear(2, 2)}})
groups = [{{"params": model.wide.parameters(), "lr": 1e-3}}, {{"params": model.spare.parameters()}}]
optimizer = torch.optim.SGD([*groups, {{"params": parts[{HOSTILE!r}].parameters()}}], lr=1e-4)
flat = lambda tensors: torch.cat([one.detach().flatten() for one in tensors])
while True:
    optimizer.zero_grad()
    nn.Sequential(*parts.values())(torch.randn(8, 4)).pow(2).mean().backward()  # <script>
    before = flat(model.wide.parameters())
    optimizer.step()
    update = (flat(model.wide.parameters()) - before).norm() / before.norm()
    print(json.dumps([flat(one.grad for one in model.wide.parameters()).norm().item(), update.item()]))
"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    (folder / "train.py").write_text(PROGRAM)
    return audit(folder, "--steps", "3", "--html", "audit.html", "train.py"), (folder / "audit.html").read_text()


def test_the_numbers_are_those_that_the_program_measures(audited):
    done, _ = audited
    embed, wide, _, spare = done.summary["modules"]
    gradients, updates = zip(*map(json.loads, done.stdout.splitlines()), strict=True)
    assert wide["gradient_norm"] == pytest.approx(gradients, rel=1e-3)
    assert wide["update_ratio"] == pytest.approx(updates, rel=0.05)
    fields = ("name", "parameters", "trainable", "changed", "dtype", "learning_rate")
    assert [[one[field] for field in fields] for one in (embed, wide, spare)] == [
        ["embed", 20, 0, 0, "float32", None],
        ["wide", 45000, 45000, 45000, "float32", 1e-3],
        ["spare", 6, 6, 0, "float32", 1e-4],
    ]


def test_the_last_lines_name_what_did_not_change_and_what_was_not_checked(audited):
    done, _ = audited
    assert re.search(r"^  wide +45,000 +45,000 +45,000 +0.001 ", done.stderr, re.MULTILINE)
    assert "  did not change: spare\n  frozen: embed\n" in done.stderr and "\x1b" not in done.stderr
    assert {"code": "wrong-mode", "reason": "no evaluation ran"} in done.summary["not_checked"]


def test_the_page_keeps_names_as_text_and_loads_nothing(audited):
    done, text = audited
    page = Page(text)
    assert "<img src=x onerror=alert(1)>" in page.text and done.summary["reason"] in page.text
    assert "svg" in page.tags and not page.tags & {"img", "script", "link"}
    assert not page.attributes & {"src", "href", "onerror"} and "url(" not in text


def test_a_thousand_modules(audited):
    summary = audited[0].summary
    embed, wide = summary["modules"][:2]
    parts = {"attention.base": embed, "attention.lora": wide, "mlp.up": embed, "mlp.down": embed}
    modules = [{**one, "name": f"blocks.{index}.{part}"} for index in range(250) for part, one in parts.items()]
    lines = table.lines(modules)
    assert [line.split()[:2] for line in lines[1:3]] == [
        ["blocks.*.attention.base", "5,000"],
        ["blocks.*.attention.lora", "11,250,000"],
    ]
    assert lines[5:] == ["frozen: blocks.*.attention.base, blocks.*.mlp"]
    text = sections.render({**summary, "findings": [], "modules": modules}, ["train.py"])
    assert text.count("<details><summary") == 250 and "blocks.249.mlp.down" in text and len(text) < 1e6


@pytest.mark.parametrize("way", ["variable", "line"])
def test_a_job_that_another_launches(way, tmp_path):
    line = "import leaflint.audit\n" * (way == "line")
    never_ends = "train(7)\nimport os\nos._exit(0)\n"
    (tmp_path / "train.py").write_text(line + TRAIN_BY_HAND.replace("weight.grad = None", "pass") + never_ends)
    path = subprocess.check_output([*LEAFLINT, "run", "--probe-path"], text=True).strip()
    variables = {"LEAFLINT_AUDIT": "5", "TMPDIR": str(tmp_path)} | ({} if line else {"PYTHONPATH": path})
    done = subprocess.run([sys.executable, "train.py"], cwd=tmp_path, env=os.environ | variables, stderr=-1, text=True)
    assert done.stderr.startswith("leaflint: missing-zero-grad") and done.stderr.endswith("  verdict: fail\n")
