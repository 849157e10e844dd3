"""What one audit teaches the editor, and `check --summary`. The project is audited once, on real torch."""

import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pygls.exceptions import JsonRpcInvalidParams

from tests.lsp.editor import WITH_STATUS, audit

LOAD = "leaflint.loadReport"
PROJECT = Path(__file__).parents[2] / "fixtures" / "configured"
EXTENSION = WITH_STATUS | {"experimental": {"leaflintStatus": True, "leaflintAudit": True}}
STEP = "loss.backward()"
# Only the run shows that `act` is a `Tanh`, which saves its result.
MISTAKE = "self.act(x))", "self.act(x).mul_(2))"
SIZED_BY_SETTINGS = """\
import argparse
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--depth", type=int, default=1)
parser.add_argument("--heads", default="4,4")
args = parser.parse_args()
widths = [4] * args.depth + [int(width) for width in args.heads.split(",")]
model = torch.nn.Sequential(*[torch.nn.Linear(4, width) for width in widths])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.randn(9, 4):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
"""


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = shutil.copytree(PROJECT, tmp_path_factory.mktemp("audited") / "project")
    asyncio.run(audit(folder, "train.py", "--config", "config.json", "--api-token", "gate"))
    return folder


@pytest.fixture
def summary(audited, tmp_path):
    shutil.copytree(audited, tmp_path, dirs_exist_ok=True)
    return str(tmp_path / "summary.json")


async def lens_of(editor, uri):
    return (await editor.lenses(uri))[STEP]


async def test_the_advice_is_a_button_and_following_it_makes_the_step_followed(start, tmp_path, summary):
    editor = await start(capabilities=EXTENSION)
    engine, model = editor.open(tmp_path / "engine.py"), editor.open(tmp_path / "networks.py")
    button, reason = await editor.all_lenses(engine)
    assert (button.title, button.command) == ("Audit train.py to follow this step", "leaflint.audit")
    assert list(button.arguments) == [(tmp_path / "train.py").as_uri()]
    assert reason.title.startswith("partly seen: the class of")
    assert reason.arguments[0].startswith("Audit a run of train.py")
    assert "leaflint run" not in reason.arguments[0]

    assert await editor.command(LOAD, summary) == {"shown": 0, "outdated": 0}
    (followed,) = await editor.all_lenses(engine)
    assert followed.title.startswith("followed")
    await editor.until(lambda: editor.statuses[engine].state == "checked")
    assert await editor.settled(engine) == await editor.settled(model) == []

    editor.replace(model, *MISTAKE)
    (found,) = await editor.shows(model, "inplace-saved")
    assert "with the classes that the audit met" in found.message


async def test_it_outlasts_edits_and_a_restart_until_it_is_cleared(start, tmp_path, summary):
    await (await start()).command(LOAD, summary)
    for name in ("engine.py", "networks.py", "train.py"):
        (tmp_path / name).write_text("# moved\nimport os\n" + (tmp_path / name).read_text().replace("0.1", "0.2"))
    editor = await start()
    uri = editor.open(tmp_path / "engine.py")
    assert (await lens_of(editor, uri)).title.startswith("followed")
    await editor.command(LOAD)
    assert (await lens_of(editor, uri)).title.startswith("partly seen")


async def test_it_does_not_hold_for_an_object_that_is_now_made_otherwise(editor, tmp_path, summary):
    await editor.command(LOAD, summary)
    script, engine = editor.open(tmp_path / "train.py"), editor.open(tmp_path / "engine.py")
    editor.replace(script, 'build(config["model"])', "torch.load(args.config)")
    editor.replace(engine, "def train(model,", "def train(network,")
    editor.replace(engine, "model(inputs)", "network(inputs)")
    await editor.settled(script)
    assert (await lens_of(editor, engine)).title.startswith("partly seen")


async def test_hovers_add_what_was_observed(editor, tmp_path, summary):
    await editor.command(LOAD, summary)
    engine, model = editor.open(tmp_path / "engine.py"), editor.open(tmp_path / "networks.py")

    async def says(uri, marked):
        return (await editor.hover(uri, marked)).contents.value

    # The gradient of a loss with respect to itself is 1.
    assert (
        "observed in a run: shape `[]`, `float32`, on `cpu`, gradient norm 1\n" in await says(engine, "|loss =") + "\n"
    )
    assert "shape `[16, 3]`, `float32`, on `cpu`, gradient norm 0." in await says(engine, "|scores =")
    assert "shape `[16]`, `int64`, on `cpu`, no gradient" in await says(engine, "(scores, |labels)")
    assert "shape `[16, 8]`" in await says(model, "torch.sig|moid(")
    editor.replace(model, "nn.Linear(4, width)", "nn.Linear(4, width, bias=False)")
    assert "observed before the code was last changed" in await says(engine, "|scores =")


def test_check_uses_a_summary_only_when_it_is_given_one(tmp_path, summary):
    def leaflint(*words):
        return subprocess.run([sys.executable, "-m", "leaflint", *words], cwd=tmp_path, capture_output=True, text=True)

    model = tmp_path / "networks.py"
    model.write_text(model.read_text().replace(*MISTAKE))
    assert "1 followed" in leaflint("coverage", "--summary", summary).stderr
    found = json.loads(leaflint("check", "--summary", summary, "--output-format", "json").stdout)
    assert [(each["code"], each["path"]) for each in found] == [("inplace-saved", "networks.py")]
    done = leaflint("check")
    assert (done.returncode, "1 partly followed" in done.stdout + done.stderr) == (0, True)

    (tmp_path / "list.json").write_text("[]")
    for name, cause in {"gone.json": "cannot read", "train.py": "is not JSON", "list.json": "is no summary"}.items():
        done = leaflint("check", "--summary", name)
        assert (done.returncode, cause in done.stderr) == (2, True)


def test_a_summary_holds_the_settings_and_no_secret(summary):
    settings = json.loads(Path(summary).read_text())["learned"]["files"]["train.py"]["settings"]
    assert settings[": config"]["model"]["name"] == "Gated"
    assert "api_token" not in settings[": args"]
    assert "hunter2" not in Path(summary).read_text()


async def test_a_damaged_summary_is_refused(editor, tmp_path, summary):
    content = json.loads(Path(summary).read_text())
    for damage, cause in [({"format": 0}, "another version"), ({"files": {"train.py": []}}, "is damaged")]:
        (tmp_path / "bad.json").write_text(json.dumps(content | {"learned": content["learned"] | damage}))
        with pytest.raises(JsonRpcInvalidParams, match=cause):
            await editor.command(LOAD, "bad.json")


async def test_the_audited_script_is_checked_with_a_file_that_only_a_run_imports(start, tmp_path, summary):
    editor = await start()
    model = editor.open(tmp_path / "networks.py")
    await editor.command(LOAD, summary)
    editor.replace(model, *MISTAKE)

    def files_of_stories():
        return {step.location.uri for found in editor.latest(model) or () for step in found.related_information}

    await editor.until(lambda: (tmp_path / "engine.py").as_uri() in files_of_stories())


async def test_the_button_asks_for_a_script_if_none_imports_the_file(start, tmp_path):
    editor = await start(capabilities=EXTENSION)
    button, _ = await editor.all_lenses(editor.open(tmp_path / "engine.py", (PROJECT / "engine.py").read_text()))
    assert (button.title, list(button.arguments)) == ("Audit a script to follow this step", ["ask"])


def test_a_setting_that_the_run_saw_gives_the_length_of_a_list(tmp_path):
    (tmp_path / "train.py").write_text(SIZED_BY_SETTINGS)
    summary = asyncio.run(audit(tmp_path))
    for options, ending in ([], "every parameter in sight"), (["--summary", summary], "6 of 6 parameters"):
        command = [sys.executable, "-m", "leaflint", "coverage", *options]
        assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.strip().endswith(ending)
