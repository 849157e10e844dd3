import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from lsprotocol import types

from tests.lsp.editor import WITH_STATUS
from tests.lsp.programs import HELPERS, LAYERS, USES_HELPERS, USES_LAYERS, WRITE_TO_SAVED


async def test_unsaved_text_counts_until_its_buffer_is_closed(editor, tmp_path):
    layers = editor.open(tmp_path / "layers.py", LAYERS)
    train = editor.open(tmp_path / "train.py", USES_LAYERS)
    (found,) = await editor.shows(train, "inplace-saved")
    places = [step.location for step in found.related_information]
    assert [editor.text_at(layers, place.range) for place in places if place.uri == layers] == ["torch.exp(values)"]
    editor.replace(layers, "torch.exp(values)", "values + 1")
    await editor.shows(train)
    editor.close(layers)
    await editor.shows(train, "inplace-saved")


async def test_scripts_that_import_the_open_file_run_in_the_background(editor, tmp_path):
    (tmp_path / "train.py").write_text(USES_HELPERS)
    helpers = editor.open(tmp_path / "helpers.py", HELPERS)
    await editor.shows(helpers, "inplace-leaf")
    editor.splice(helpers, 0, 0, "\n\n")
    # The first answer for the new version has it: it does not blink.
    assert [found.range.start.line for found in await editor.diagnostics(helpers)] == [3]
    assert {published.uri for published in editor.history} == {helpers}
    (tmp_path / "train.py").unlink()
    editor.report_disk(tmp_path / "train.py", types.FileChangeType.Deleted)
    await editor.shows(helpers)


async def test_a_finding_in_a_closed_file_shows_once_and_while_its_script_is_open(editor, tmp_path):
    (tmp_path / "helpers.py").write_text(HELPERS)
    helpers = (tmp_path / "helpers.py").as_uri()
    scripts = [editor.open(tmp_path / name, USES_HELPERS) for name in ("train.py", "tune.py")]
    for script in scripts:
        await editor.shows(script)
    await editor.shows(helpers, "inplace-leaf")
    for script in scripts:
        editor.close(script)
    await editor.shows(helpers)


async def test_files_that_come_change_and_go_on_disk(editor, tmp_path):
    train = editor.open(tmp_path / "train.py", USES_LAYERS)
    await editor.shows(train)
    await editor.until(lambda: types.WORKSPACE_DID_CHANGE_WATCHED_FILES in editor.registered)
    package = tmp_path / "layers"
    package.mkdir()
    (package / "__init__.py").write_text(LAYERS)
    editor.report_disk(package, types.FileChangeType.Created)
    await editor.shows(train, "inplace-saved")
    for text, codes in [(LAYERS.replace("torch.exp", "torch.clone"), ()), (LAYERS, ("inplace-saved",))]:
        (package / "__init__.py").write_text(text)
        editor.report_disk(package / "__init__.py")
        await editor.shows(train, *codes)
    shutil.rmtree(package)
    editor.report_disk(package, types.FileChangeType.Deleted)
    await editor.shows(train)


async def test_an_editor_that_watches_no_files_still_follows_the_disk(start, tmp_path):
    editor = await start(capabilities={})
    train = editor.open(tmp_path / "train.py", USES_LAYERS)
    await editor.shows(train)
    (tmp_path / "layers.py").write_text(LAYERS)
    await editor.shows(train, "inplace-saved")
    (tmp_path / "pyproject.toml").write_text('[tool.leaflint]\nignore = ["inplace-saved"]\n')
    await editor.shows(train)


async def test_an_editor_that_watches_no_files_still_finds_a_new_script(start, tmp_path):
    (tmp_path / "jobs").mkdir()
    editor = await start(capabilities={})
    helpers = editor.open(tmp_path / "helpers.py", HELPERS)
    await editor.shows(helpers)
    assert await editor.hover(helpers, "def shi|ft") is None  # By now the scripts have been looked for.
    (tmp_path / "jobs" / "train.py").write_text(USES_HELPERS)
    await editor.shows(helpers, "inplace-leaf")


async def test_each_folder_has_its_own_modules_and_one_can_be_added(start, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    for folder, layers in [(first, LAYERS.replace("torch.exp", "torch.clone")), (second, LAYERS)]:
        folder.mkdir()
        (folder / "layers.py").write_text(layers)
    editor = await start(folders=[first])
    one, other = (editor.open(folder / "scripts" / "train.py", USES_LAYERS) for folder in (first, second))
    await editor.shows(other)
    event = types.WorkspaceFoldersChangeEvent(added=[types.WorkspaceFolder(second.as_uri(), "second")], removed=[])
    editor.client.workspace_did_change_workspace_folders(types.DidChangeWorkspaceFoldersParams(event))
    await editor.shows(other, "inplace-saved")
    assert await editor.diagnostics(one) == []


async def test_the_projects_settings_apply_and_a_mistake_in_them_is_shown_once(editor, tmp_path):
    def write_settings(table):
        (tmp_path / "pyproject.toml").write_text(f"[tool.leaflint]\n{table}\n")
        editor.report_disk(tmp_path / "pyproject.toml")

    write_settings('severity = { inplace-saved = "warning" }')
    uri = editor.open(tmp_path / "old" / "gate.py", WRITE_TO_SAVED)
    assert [found.severity for found in await editor.diagnostics(uri)] == [types.DiagnosticSeverity.Warning]
    write_settings('exclude = ["old"]')
    await editor.shows(uri)
    write_settings('ignore = ["inplace-savd"]')
    await editor.shows(uri, "inplace-saved")
    editor.splice(uri, 0, 0, "\n")
    await editor.shows(uri, "inplace-saved")
    (shown,) = editor.client.messages
    assert "pyproject.toml" in shown.message
    assert "`inplace-saved`" in shown.message
    settings = (tmp_path / "pyproject.toml").as_uri()
    write_settings("\nignore = nothing")
    await editor.until(lambda: [found.range.start.line for found in editor.latest(settings)] == [2])
    write_settings("")
    await editor.shows(settings)


async def test_a_finding_that_needs_a_type_from_the_chosen_environment_comes_later(editor, tmp_path_factory, tmp_path):
    environment = tmp_path_factory.mktemp("environment")
    packages = environment / "lib" / "python3.11" / "site-packages"
    packages.mkdir(parents=True)
    (packages / "torch.pth").write_text(str(Path(find_spec("torch").origin).parents[1]))
    (packages / "zoo.py").write_text("from torch import nn\n\ndef tiny():\n    return nn.Linear(2, 2)\n")
    program = "import torch, zoo\nmodel = zoo.tiny()\nscores = model(torch.ones(2))\nprint(scores.numpy())\n"
    uri = editor.open(tmp_path / "predict.py", program)
    await editor.shows(uri)
    editor.configure({"python": str(environment)}, folder=tmp_path)
    editor.splice(uri, 0, 0, "\n")
    assert await editor.diagnostics(uri) == []
    await editor.shows(uri, "numpy-grad")


async def test_bad_editor_settings_are_shown_and_left_out(start, tmp_path):
    editor = await start(options={"python": str(tmp_path / "gone" / "python"), "inlayHints": "yes"})
    await editor.shows(editor.open(tmp_path / "gate.py", WRITE_TO_SAVED), "inplace-saved")
    await editor.until(lambda: len(editor.client.messages) == 2)
    hints, python = (shown.message for shown in editor.client.messages)
    assert "`leaflint.inlayHints` must be true or false" in hints
    assert "does not exist" in python


async def test_a_mistake_in_the_editors_settings_goes_when_mended_and_comes_when_made_again(start, tmp_path):
    editor = await start(capabilities=WITH_STATUS)
    for count, python in enumerate(["/gone/python", None, "/gone/python"], 1):
        editor.configure({"python": python}, folder=tmp_path)
        await editor.until(lambda count=count: len(editor.mistakes) == count)
    assert [len(mistakes) for mistakes in editor.mistakes] == [1, 0, 1]
    assert "/gone/python, which does not exist" in editor.mistakes[0][0].message
    assert editor.client.messages == []


async def test_the_status_says_how_far_each_file_was_checked(start, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.leaflint]\nexclude = ["old.py"]\n')
    texts = {
        "checked": WRITE_TO_SAVED,
        "excluded": WRITE_TO_SAVED,
        "skipped": "#" * 20_000_000,
        "partly checked": WRITE_TO_SAVED + "x = = 1\n",
        "out of budget": "".join(f"def f{n}(x):\n    return f{n + 1}(x)\n" for n in range(99))
        + "import torch\nf0(torch.ones(1, requires_grad=True)).backward()\n",
    }
    editor = await start(capabilities=WITH_STATUS)
    for state, text in texts.items():
        uri = editor.open((tmp_path / ("old.py" if state == "excluded" else f"{state}.py")).as_uri(), text)
        await editor.diagnostics(uri)
        assert editor.statuses[uri].state == state
        assert bool(editor.statuses[uri].details) == (state != "checked")


@pytest.mark.parametrize("way", ["link to the file", "link to a folder", "above the folder"])
async def test_a_file_that_the_editor_does_not_watch_is_kept_fresh(start, tmp_path, way):
    opened, real = tmp_path / "opened", tmp_path / "shared" / "layers.py"
    opened.mkdir()
    real.parent.mkdir()
    real.write_text(LAYERS)
    (tmp_path / "pyproject.toml").touch()
    script = USES_LAYERS
    if way == "link to the file":
        (opened / "layers.py").symlink_to(real)
    elif way == "link to a folder":
        (opened / "tools").symlink_to(real.parent)
        script = script.replace("from layers", "from tools.layers")
    else:
        script = 'import sys\nsys.path.append("../shared")\n' + script
    editor = await start([opened])
    uri = editor.open(opened / "train.py", script)
    await editor.shows(uri, "inplace-saved")
    real.write_text(LAYERS.replace("torch.exp(values)", "values + 1"))
    await editor.shows(uri)

    editor.replace(editor.open(real), "values + 1", "values.exp()")
    await editor.shows(uri, "inplace-saved")
