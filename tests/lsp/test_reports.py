"""`leaflint.loadReport`: what a run observed, as diagnostics."""

import json
import os
import random

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from leaflint.lsp.line_map import LineMap
from leaflint.lsp.observed import Observations
from leaflint.source.file import SourceFile
from tests.lsp.editor import audit

LOAD = "leaflint.loadReport"
SCRIPT = "model = build()\noptimizer = make()\nfor batch in data:\n    step(batch)\n"


def place(line, path="train.py"):
    return {"path": path, "line": line, "column": 1, "end_line": line, "end_column": 6}


def write_report(folder, *stories):
    """Each story is its main line, and those of its other steps."""
    findings = [
        {"code": "step-order", "severity": "warning", "message": f"at {main}", **place(main), "fixes": []}
        | {"related": [{"message": "a step", **place(line)} for line in others]}
        for main, *others in stories
    ]
    (folder / "report.json").write_text(json.dumps(findings))
    return folder / "report.json"


async def test_observed_findings_follow_their_lines_and_go_with_them(editor, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    loaded = await editor.command(LOAD, str(write_report(tmp_path, (1,), (2, 4))))
    assert loaded == {"shown": 2, "outdated": 0}
    uri = (tmp_path / "train.py").as_uri()
    first, _ = await editor.shows(uri, "step-order", "step-order")
    assert (first.source, first.message) == ("leaflint run", "observed in a run: at 1")

    editor.open(tmp_path / "train.py")
    editor.splice(uri, 0, 0, "import torch\n")
    assert [found.range.start.line for found in await editor.diagnostics(uri)] == [1, 2]
    editor.replace(uri, "optimizer = make()\n", "")
    assert [found.message.rpartition(": ")[2] for found in await editor.diagnostics(uri)] == ["at 1"]
    await editor.command(LOAD)
    await editor.shows(uri)


async def test_a_file_that_was_saved_after_the_report_is_left_out(editor, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    report = write_report(tmp_path, (1,))
    os.utime(report, (1, 1))
    assert await editor.command(LOAD, report.as_uri(), tmp_path.as_uri()) == {"shown": 0, "outdated": 1}


async def test_a_bad_report_is_refused_with_its_cause_and_the_last_one_stays(editor, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    await editor.command(LOAD, write_report(tmp_path, (1,)).name)
    faults = {"[": "is not JSON", "{}": "not a list", '[{"code": "x"}]': "has no 'severity'", "[1]": "not a report"}
    for text, cause in faults.items():
        (tmp_path / "bad.json").write_text(text)
        with pytest.raises(JsonRpcInvalidParams, match=cause):
            await editor.command(LOAD, "bad.json")
    for argument, cause in [("gone.json", "cannot read the report"), (7, "takes a report's path")]:
        with pytest.raises(JsonRpcInvalidParams, match=cause):
            await editor.command(LOAD, argument)
    await editor.shows((tmp_path / "train.py").as_uri(), "step-order")


UNTRAINED_HEAD = """\
import torch
import torch.nn as nn
import torch.nn.functional as F

body = nn.Sequential(nn.Linear(4, 16), nn.ReLU())
head = nn.Linear(16, 2)
params = list(body.parameters())
opt = torch.optim.SGD(params, lr=0.1)
for step in range(100):
    x, y = torch.randn(8, 4), torch.randint(0, 2, (8,))
    loss = F.cross_entropy(head(body(x)), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
"""


async def test_a_real_finding_is_listed_once_outlives_a_comment_and_not_its_repair(editor, tmp_path):
    uri = editor.open(tmp_path / "train.py", UNTRAINED_HEAD)
    await editor.command(LOAD, await audit(tmp_path))
    await editor.settled(uri)
    (found,) = editor.latest(uri)
    assert (found.code, found.source) == ("unoptimized-parameter", "leaflint run")
    editor.replace(uri, "lr=0.1)", "lr=0.1)  # a comment")
    await editor.settled(uri)
    assert [each.message for each in editor.latest(uri)] == [found.message]
    for old, new in [
        ("list(body.parameters())", "[*body.parameters(), *head.parameters()]"),
        ("for step", 'opt.add_param_group({"params": head.parameters()})\nfor step'),
    ]:
        editor.replace(uri, old, new)
        await editor.settled(uri)
        (stale,) = editor.latest(uri)
        assert (stale.message[:11], stale.severity) == ("out of date", types.DiagnosticSeverity.Hint)
        editor.replace(uri, new, old)
        await editor.settled(uri)
        assert [each.message for each in editor.latest(uri)] == [found.message]


async def test_an_edit_to_an_imported_file_counts_and_an_ignore_comment_silences(editor, tmp_path):
    helpers = editor.open(tmp_path / "helpers.py", "def build():\n    return 1\n")
    uri = editor.open(tmp_path / "train.py", "import torch\nfrom helpers import build\nbuild().backward()\n" + SCRIPT)
    await editor.command(LOAD, str(write_report(tmp_path, (5,))))
    editor.replace(helpers, "1", "torch.ones(1)")
    await editor.until(lambda: any(each.message.startswith("out of date") for each in editor.latest(uri) or ()))
    editor.replace(uri, "make()", "make()  # leaflint: ignore[step-order]")
    assert "step-order" not in await editor.settled(uri)


@pytest.mark.parametrize(
    ("old", "new", "is_outdated"),
    [
        ("model = build()", "model  =  build( )  # why", False),
        ("    step(batch)", "    step(batch)\n    print(batch)", False),
        ("model =", "import os\nTITLE = 'x'\ndef spare():\n    return 2\nmodel =", False),
        ("    step(batch)", "    step(batch, 1)", True),
        ("    step(batch)", "    pass\nstep(batch)", True),
        ("for batch", "torch.set_grad_enabled(False)\nfor batch", True),
        ("model =", "def build():\n    return 2\nmodel =", True),
    ],
)
def test_only_code_that_can_matter_makes_a_finding_out_of_date(tmp_path, old, new, is_outdated):
    path = tmp_path / "train.py"
    path.write_text(SCRIPT)
    observations = Observations(write_report(tmp_path, (1,)), tmp_path)
    now = SourceFile(path, SCRIPT.replace(old, new))
    (finding,) = observations.as_of_now(lambda _: now)
    assert finding.message.startswith("out of date") == is_outdated
    assert now.text_at(finding.span).startswith("model")


async def test_an_audit_that_saw_no_step_says_so(editor, tmp_path):
    (tmp_path / "train.py").write_text("print('nothing trains')\n")
    assert await editor.command(LOAD, await audit(tmp_path)) == {"shown": 0, "outdated": 0}
    (shown,) = editor.client.messages
    assert shown.type == types.MessageType.Warning
    assert "the audit saw no training step" in shown.message


def test_after_any_edits_each_untouched_line_is_found_again():
    original = [f"line_{number}" for number in range(20)]
    for seed in range(100):
        chance, lines = random.Random(seed), list(original)
        for _ in range(chance.randint(1, 5)):
            start = chance.randrange(len(lines) + 1)
            lines[start : start + chance.randint(0, 2)] = ["new"] * chance.randint(0, 2)
        moves = LineMap(original, lines)
        kept = {text: moves.get(number) for number, text in enumerate(original) if number not in moves.removed}
        assert kept == {text: number for number, text in enumerate(lines) if text != "new"}
        assert moves.added == [number for number, text in enumerate(lines) if text == "new"]
