"""A fault whose story runs through several lines, cells or files, seen from each of them."""

from lsprotocol import types

from tests.lsp.programs import GATE, GRAD_OF_RESULT, TRAINS_GATE, WRITE_TO_SAVED


async def test_opening_the_model_keeps_the_story_that_its_script_gave(editor, tmp_path):
    (tmp_path / "model.py").write_text(GATE)
    train = editor.open(tmp_path / "train.py", TRAINS_GATE)
    (alone,) = await editor.shows((tmp_path / "model.py").as_uri(), "inplace-saved")
    model = editor.open(tmp_path / "model.py")
    assert await editor.diagnostics(model) == [alone]
    assert alone.severity == types.DiagnosticSeverity.Error
    assert alone.related_information[-1].location.uri == train


async def test_a_closed_script_sharpens_the_models_own_finding(editor, tmp_path):
    (tmp_path / "train.py").write_text(TRAINS_GATE)
    model = editor.open(tmp_path / "model.py", GATE)
    await editor.diagnostics(model)
    await editor.until(lambda: [found.severity for found in editor.latest(model)] == [types.DiagnosticSeverity.Error])


async def test_the_backward_that_fails_leads_to_the_cause_and_its_fix(editor, tmp_path):
    (tmp_path / "model.py").write_text(GATE)
    train = editor.open(tmp_path / "train.py", TRAINS_GATE)
    (note,) = await editor.shows(train, "inplace-saved")
    assert note.severity == types.DiagnosticSeverity.Information
    assert editor.text_at(train, note.range).endswith(".backward()")
    assert "the cause is at model.py:12" in note.message
    fix, *_, ignore, in_the_file, _ = await editor.actions(train, note)
    assert fix.title.endswith("(edits model.py)")
    assert ignore.title == "Ignore inplace-saved at model.py:12"
    assert in_the_file.title == "Ignore inplace-saved in model.py"
    editor.apply(fix.edit)
    await editor.shows(train)


async def test_facts_in_a_models_file_come_from_the_script_that_calls_it(start, tmp_path):
    evaluation = "with torch.no_grad():\n    net(torch.randn(2, 3))\n"
    (tmp_path / "train.py").write_text(TRAINS_GATE)
    editor = await start(options={"inlayHints": True})
    model = editor.open(tmp_path / "model.py", GATE.replace("        opening[:, 0] = 1.0\n", "        copy = x + 0\n"))
    said = (await editor.hover(model, "open|ing =")).contents.value
    assert said.startswith("`opening`: non-leaf tensor, requires grad\n")
    assert "the calls from `train.py`" in said
    assert await editor.hints(model) == [("copy", "no grad")]
    graph = await editor.graph(model, "open|ing =")
    assert "net.mix.weight" in [node.label for node in graph.nodes]

    await editor.diagnostics(editor.open(tmp_path / "train.py", TRAINS_GATE + evaluation))
    said = (await editor.hover(model, "open|ing =")).contents.value
    assert said.startswith("`opening`: non-leaf tensor, requires grad while grad mode is on\n")


async def test_the_light_bulb_works_on_every_line_of_a_story_and_no_other(editor, tmp_path):
    uri = editor.open(tmp_path / "train.py", GRAD_OF_RESULT + "print()\n")
    for line in ("tot|al = ", "print(total.gr|ad)"):
        assert "retain_grad()" in (await editor.actions_at(uri, line))[0].title
    assert not await editor.actions_at(uri, "pri|nt()")
    assert "nonleaf-grad" in (await editor.hover(uri, "total.gr|ad")).contents.value


async def test_a_fix_in_another_cell_names_it(editor, tmp_path):
    *start, end = WRITE_TO_SAVED.splitlines(keepends=True)
    first, second = editor.open_notebook((tmp_path / "lab.ipynb").as_uri(), ["".join(start), end])
    assert (await editor.actions_at(second, "back|ward"))[0].title.endswith("(edits cell 1)")
    assert "(edits" not in (await editor.actions_at(first, "opening[|0]"))[0].title
