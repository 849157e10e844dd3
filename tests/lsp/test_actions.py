import pytest
from lsprotocol import types

from tests.lsp.programs import CARRIED_STATE, GRAD_OF_RESULT, WRITE_TO_SAVED


@pytest.mark.parametrize(
    ("program", "code", "repair"),
    [
        (WRITE_TO_SAVED, "inplace-saved", ".clone()"),
        (CARRIED_STATE, "second-backward", ".detach()"),
        (GRAD_OF_RESULT, "nonleaf-grad", ".retain_grad()"),
    ],
    ids=["clone", "detach", "retain_grad"],
)
async def test_the_preferred_fix_clears_the_finding(editor, tmp_path, program, code, repair):
    uri = editor.open(tmp_path / "train.py", program.replace("\n", "\r\n"))
    (found,) = await editor.shows(uri, code)
    first, *others = await editor.actions(uri, found, only=["quickfix"])
    assert first.is_preferred
    assert not any(other.is_preferred for other in others)
    editor.apply(first.edit)
    assert await editor.diagnostics(uri) == []
    assert repair in editor.buffers[uri]
    assert "\n" not in editor.buffers[uri].replace("\r\n", "")


async def test_ignoring_a_finding_comes_after_its_fixes(editor, tmp_path):
    uri = editor.open(tmp_path / "gate.py", WRITE_TO_SAVED)
    (found,) = await editor.diagnostics(uri)
    *_, ignore, in_file, in_project = await editor.actions(uri, found, only=["quickfix"])
    assert [action.title.removeprefix("Ignore inplace-saved ") for action in (ignore, in_file, in_project)] == [
        "on this line",
        "in this file",
        "in the project",
    ]
    editor.apply(ignore.edit)
    assert await editor.diagnostics(uri) == []
    assert "opening[0] = 1.0  # leaflint: ignore[inplace-saved]\n" in editor.buffers[uri]


async def test_fix_all_applies_the_safe_fixes_to_text_that_was_just_typed(editor, tmp_path):
    uri = editor.open(tmp_path / "train.py", CARRIED_STATE)
    editor.splice(uri, 0, 0, WRITE_TO_SAVED + GRAD_OF_RESULT)
    (action,) = await editor.actions(uri, only=["source.fixAll"], trigger_kind=types.CodeActionTriggerKind.Automatic)
    assert action.kind == "source.fixAll.leaflint"
    editor.apply(action.edit)
    assert [found.code for found in await editor.diagnostics(uri)] == ["second-backward"]
    assert not await editor.actions(uri, only=["source.fixAll"])
    assert not await editor.actions(uri, only=["refactor"])


async def test_an_editor_without_action_literals_gets_commands(start, tmp_path):
    editor = await start(capabilities={"workspace": {"applyEdit": True}})
    uri = editor.open(tmp_path / "gate.py", WRITE_TO_SAVED)
    (found,) = await editor.diagnostics(uri)
    command = (await editor.actions(uri, found))[0]
    assert command.command in editor.server.execute_command_provider.commands
    await editor.client.workspace_execute_command_async(types.ExecuteCommandParams(command.command, command.arguments))
    assert await editor.diagnostics(uri) == []
