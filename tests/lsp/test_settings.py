"""Turning a rule off from the editor, and mistakes in the settings."""

import sys

import pytest

from leaflint.lsp.ignoring import ignoring_edit
from leaflint.lsp.options import read_options
from leaflint.project.settings import read_settings
from leaflint.source.edits import apply_edits
from tests.lsp.programs import WRITE_TO_SAVED

OWN_LAYOUT = """\
# Why this project exists.
[project]
name   = 'gates'  # aligned

[tool.leaflint]
ignore = [
    "graph-leak",  # on purpose
]

[tool.ruff]
line-length = 100
"""


async def choose(editor, uri, title):
    (found,) = await editor.shows(uri, "inplace-saved")
    (action,) = [action for action in await editor.actions(uri, found) if action.title.endswith(title)]
    editor.apply_on_disk(action.edit)


async def test_a_rule_is_ignored_in_one_file_and_then_in_the_project(editor, tmp_path):
    settings = tmp_path / "pyproject.toml"
    settings.write_text(OWN_LAYOUT)
    first, second = (editor.open(tmp_path / name, WRITE_TO_SAVED) for name in ("gate[1].py", "old/gate[1].py"))
    await choose(editor, first, "in this file")
    await editor.shows(first)
    assert await editor.settled(second) == ["inplace-saved"]
    await choose(editor, second, "in the project")
    await editor.shows(second)
    added = [line for line in settings.read_text().splitlines() if line not in OWN_LAYOUT.splitlines()]
    assert added == [
        '    "inplace-saved",',
        "[tool.leaflint.per-file-ignores]",
        r'"/gate\\[1\\].py" = ["inplace-saved"]',
    ]
    assert set(OWN_LAYOUT.splitlines()) <= set(settings.read_text().splitlines())


async def test_a_project_without_settings_gets_the_file(editor, tmp_path):
    uri = editor.open(tmp_path / "src" / "gate.py", WRITE_TO_SAVED)
    await choose(editor, uri, "in the project")
    await editor.shows(uri)
    assert (tmp_path / "pyproject.toml").read_text() == '[tool.leaflint]\nignore = ["inplace-saved"]\n'


@pytest.mark.parametrize("everywhere", [True, False])
@pytest.mark.parametrize(
    "before",
    [
        None,
        "",
        "[project]\r\nname = 'x'\r\n",
        "[tool.ruff]\nfix = true\n\n[project]\nname = 'x'\n\n[tool.mypy]\nstrict = true",
        "[tool]\nleaflint = { exclude = ['old'] }\n",
        "[tool]\nleaflint.exclude = ['old']\nruff.fix = true\n",
        "tool.leaflint.ignore = []\n",
        "[tool.leaflint.severity]\ngraph-leak = 'hint'\n",
        "[tool.leaflint]\nper-file-ignores = { '/a.py' = ['graph-leak'] }\n",
    ],
)
def test_any_way_to_write_the_table_takes_a_rule(tmp_path, before, everywhere):
    settings, file = tmp_path / "pyproject.toml", tmp_path / "a.py"
    if before is not None:
        settings.write_bytes(before.encode())
    after = apply_edits(before or "", [ignoring_edit("no-graph", file, tmp_path, everywhere=everywhere)])
    settings.write_bytes(after.encode())
    assert not read_settings(settings).reports("no-graph", file)
    assert read_settings(settings).reports("no-graph", tmp_path / "b.py") != everywhere
    assert after.count("no-graph") == 1
    characters = iter(after)
    assert all(character in characters for character in before or "")
    assert after.count("\r\n") in (0, after.count("\n"))


async def test_broken_settings_are_marked_on_their_line_and_left_as_they_are(editor, tmp_path):
    settings = tmp_path / "pyproject.toml"
    settings.write_text(OWN_LAYOUT.replace("ignore =", "disable ="))
    uri = editor.open(tmp_path / "gate.py", WRITE_TO_SAVED)
    (mistake,) = await editor.shows(settings.as_uri(), None)
    assert editor.text_at(settings.as_uri(), mistake.range).strip() == "disable = ["
    assert "`ignore`" in mistake.message
    (found,) = await editor.diagnostics(uri)
    assert (await editor.actions(uri, found, only=["quickfix"]))[-1].title.endswith("on this line")


async def test_a_python_that_is_none_gets_a_message(start, tmp_path):
    (tmp_path / "notes.txt").write_text("")
    editor = await start(options={"python": "notes.txt"})
    await editor.until(lambda: editor.client.messages)
    assert "notes.txt, which is neither a Python nor the folder of one" in editor.client.messages[0].message
    for name, is_python in {"sh": False, str(tmp_path): False, sys.executable: True, sys.prefix: True}.items():
        complaints = []
        assert bool(read_options([{"python": name}], tmp_path, complaints.append).python) == is_python
        assert bool(complaints) != is_python
