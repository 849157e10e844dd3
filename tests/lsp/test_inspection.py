from pathlib import Path

from lsprotocol import types

from tests.lsp.programs import GRAD_OF_RESULT, LAYERS, USES_LAYERS

KINDS = """\
import torch

weight = torch.randn(3, 2, requires_grad=True)
row = weight[0]
fixed = row.detach()
"""


async def test_hover_on_a_tensor_a_backward_and_neither(editor, tmp_path):
    uri = editor.open(tmp_path / "train.py", GRAD_OF_RESULT)
    tensor = await editor.hover(uri, "to|tal =")
    assert editor.text_at(uri, tensor.range) == "total"
    assert tensor.contents.kind == types.MarkupKind.Markdown
    assert tensor.contents.value.startswith("`total`: non-leaf tensor, requires grad\n\n- made by `sum` (line 4)")
    assert "a gradient goes to `point`" in (await editor.hover(uri, ".back|ward")).contents.value
    assert await editor.hover(uri, "im|port") is None

    editor.replace(uri, "requires_grad=True", "")
    assert "does not require grad" in (await editor.hover(uri, "to|tal =")).contents.value


async def test_inlay_hints_are_off_until_a_folder_asks_for_them(editor, tmp_path):
    uri = editor.open(tmp_path / "train.py", KINDS)
    assert await editor.hints(uri) == []
    editor.configure({"inlayHints": True}, folder=tmp_path)
    await editor.until(lambda: editor.hint_refreshes)
    assert await editor.hints(uri) == [("weight", "leaf"), ("row", "view of weight"), ("fixed", "graph cut")]
    assert await editor.hints(editor.open(tmp_path.parent / f"{tmp_path.name}.py", KINDS)) == []


async def test_settings_from_an_editor_that_cannot_be_asked(start, tmp_path):
    editor = await start(capabilities={}, options={"inlayHints": True})
    uri = editor.open(tmp_path / "train.py", KINDS)
    assert ("weight", "leaf") in await editor.hints(uri)
    settings = {"leaflint": {"inlayHints": False}}
    editor.client.workspace_did_change_configuration(types.DidChangeConfigurationParams(settings))
    assert await editor.hints(uri) == []


async def test_the_graph_has_places_in_other_files_and_marks_what_was_overwritten(editor, tmp_path):
    (tmp_path / "layers.py").write_text(LAYERS)
    uri = editor.open(tmp_path / "train.py", USES_LAYERS)
    graph = await editor.graph(uri, "back|ward")
    assert (graph.title, graph.truncated) == ("backward()", False)
    exp = next(node for node in graph.nodes if node.label == "exp")
    assert (exp.kind, exp.location.uri) == ("operation", (tmp_path / "layers.py").as_uri())
    assert editor.text_at(exp.location.uri, exp.location.range) == "torch.exp(values)"
    (edge,) = (edge for edge in graph.edges if edge.state != "live")
    assert (graph.nodes[edge.source].label, graph.nodes[edge.target], edge.state) == ("weight", exp, "overwritten")
    assert await editor.graph(uri, "im|port") is None


async def test_the_hover_agrees_with_the_lens_on_tied_weights_and_a_method_has_its_hints(start, tmp_path):
    editor = await start(options={"inlayHints": True})
    text = (Path(__file__).parents[2] / "fixtures/hovers/tied_weights.py").read_text()
    text = text.replace("        return ", "        fixed = self.out.weight.detach()\n        return ", 1)
    uri = editor.open(tmp_path / "train.py", text)
    hover = (await editor.hover(uri, ".back|ward")).contents.value
    assert "a gradient goes to" in hover and "no gradient" not in hover
    assert [lens.title for lens in await editor.all_lenses(uri)] == ["reaches 3 of 3 parameters"]
    assert ("fixed", "graph cut") in await editor.hints(uri)
