import json

from lsprotocol import types

from tests.lsp.editor import cell_of
from tests.lsp.programs import HELPERS

CELLS = [
    "%matplotlib inline\n!pip list\nimport torch",
    "# Notes",
    "point = torch.randn(3, requires_grad=True)\ntotal = (point**2).sum()",
    "total.backward()",
    "print(total.grad)",
]


async def test_state_flows_between_cells_and_a_fix_lands_in_one(editor, tmp_path):
    assert editor.server.notebook_document_sync is not None
    imports, _, made, backward, read = editor.open_notebook((tmp_path / "lab.ipynb").as_uri(), CELLS)
    (found,) = await editor.shows(made, "nonleaf-grad")
    assert editor.text_at(made, found.range) == "(point**2).sum()"
    last = found.related_information[-1].location
    assert (last.uri, editor.text_at(read, last.range)) == (read, "total.grad")
    assert await editor.diagnostics(imports) == []
    assert "(cell 3, line 2)" in (await editor.hover(backward, "|total")).contents.value

    editor.apply((await editor.actions(made, found))[0].edit)
    await editor.shows(made)
    assert "total.retain_grad()" in (editor.buffers[made] + "\n" + editor.buffers[backward]).splitlines()


async def test_cells_that_are_added_and_removed(editor):
    notebook = "untitled:Untitled-1.ipynb"
    _, _, made, _, _ = editor.open_notebook(notebook, CELLS)
    await editor.shows(made, "nonleaf-grad")

    def restructure(start, removed=(), added=()):
        array = types.NotebookCellArrayChange(start, len(removed), [cell_of(item) for item in added])
        closed = [types.TextDocumentIdentifier(uri) for uri in removed]
        editor.change_cells(notebook, structure=types.NotebookDocumentCellChangeStructure(array, list(added), closed))

    retain = editor.new_cell(notebook, "total.retain_grad()")
    restructure(3, added=[retain])
    await editor.shows(made)
    restructure(3, removed=[retain.uri])
    await editor.shows(made, "nonleaf-grad")
    restructure(2, removed=[made])
    del editor.versions[made]
    await editor.shows(made)


async def test_each_cell_gets_its_own_hints_and_follows_an_edit_to_another(start, tmp_path):
    editor = await start(options={"inlayHints": True})
    cells = ["import torch\nweight = torch.ones(2, requires_grad=True)", "# Notes", "%time row = weight.detach()\n"]
    first, _, second = editor.open_notebook((tmp_path / "lab.ipynb").as_uri(), cells)
    assert (await editor.hints(first), await editor.hints(second)) == ([("weight", "leaf")], [("row", "graph cut")])
    editor.replace(first, ", requires_grad=True)", ")\n\n")
    assert await editor.hints(second) == [("row", "no grad")]


async def test_a_closed_notebook_is_named_by_its_cells_and_never_edited(editor, tmp_path):
    sources = [
        "import torch\nfrom helpers import shift",
        "weight = torch.randn(3, requires_grad=True)\nscale = weight.exp()",
        "shift(scale).sum().backward()",
    ]
    notebook = tmp_path / "lab.ipynb"
    cells = [{"cell_type": "code", "source": source} for source in sources]
    notebook.write_text(json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}, indent=1))
    uri = editor.open(tmp_path / "helpers.py", HELPERS)
    (found,) = await editor.shows(uri, "inplace-saved")

    actions = await editor.actions(uri, found)
    edited = {action.edit.document_changes[-1].text_document.uri for action in actions}
    assert edited == {uri, (tmp_path / "pyproject.toml").as_uri()}
    saved = found.related_information[0]
    assert saved.message == "cell 2, line 2: exp saves its result for backward"
    assert (saved.location.uri, saved.location.range.end) == (notebook.as_uri(), types.Position(0, 0))
