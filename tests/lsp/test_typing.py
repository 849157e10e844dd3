"""While a person types, the editor waits for them. No test waits for a timer: a pause is either endless or over."""

import asyncio
from itertools import groupby

import pytest
from lsprotocol import types

from leaflint.lsp.documents import Document
from leaflint.lsp.options import Options
from leaflint.lsp.patience import Candidate, Patience
from leaflint.lsp.text import Text
from leaflint.rules.finding import Lack
from tests.lsp.editor import WITH_STATUS

ENDLESS = {"typingPause": 3600}
START = """\
import torch
from torch import nn

model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
losses = []
"""
LOOP = """\
for x in torch.randn(20, 4):
    loss = model(x).sum()
    loss.backward()
    opt.step()
    opt.zero_grad()
    losses.append(loss.item())
"""
CLEARS_FIRST = """\
for x in torch.randn(20, 4):
    opt.zero_grad()
    loss = model(x).sum()
    loss.backward()
    opt.step()
"""
FORGETFUL = START + CLEARS_FIRST.replace("    opt.zero_grad()\n", "")


@pytest.fixture
async def patient(start):
    return await start(capabilities=WITH_STATUS, options=ENDLESS)


async def opened(editor, tmp_path, text):
    uri = editor.open(tmp_path / "train.py", text)
    await editor.settled(uri)
    await editor.lenses(uri)
    return uri


@pytest.mark.parametrize("loop", [LOOP, CLEARS_FIRST])
async def test_a_correct_loop_is_typed_in_silence(patient, tmp_path, loop):
    uri = await opened(patient, tmp_path, START)
    patient.status_history.clear()
    await patient.type(uri, "losses = []\n|", loop)
    assert {code for codes in patient.codes_shown(uri) for code in codes} == set()
    assert patient.status_history == []
    await patient.lenses(uri)
    patient.save(uri)
    await patient.until(lambda: "1 followed" in str(patient.statuses[uri].details))


async def test_also_in_an_editor_that_closes_brackets_and_types_over_them(patient, tmp_path):
    uri = await opened(patient, tmp_path, FORGETFUL.replace("opt.step()\n", "opt.step"))
    end = len(patient.buffers[uri])
    patient.splice(uri, end, end, "()")
    patient.splice(uri, end + 1, end + 2, ")")
    assert await patient.settled(uri) == []
    patient.save(uri)
    await patient.shows(uri, "missing-zero-grad")


async def test_a_proved_error_shows_at_once(patient, tmp_path):
    uri = await opened(patient, tmp_path, START + LOOP)
    await patient.type(uri, "opt.step()\n|", "    loss.numpy()\n", settle=False)
    assert await patient.settled(uri) == ["numpy-grad"]


async def test_so_does_a_wrong_order(patient, tmp_path):
    uri = await opened(patient, tmp_path, START + CLEARS_FIRST)
    await patient.type(uri, "loss.backward()\n|", "    opt.zero_grad()\n", settle=False)
    assert await patient.settled(uri) == ["step-order"]


@pytest.mark.parametrize("then", ["save", "edit elsewhere", "edit another file", "read from disk"])
async def test_what_is_missing_is_told_when_the_person_is_done(patient, tmp_path, then):
    other = patient.open(tmp_path / "other.py", "")
    uri = await opened(patient, tmp_path, START + CLEARS_FIRST)
    patient.replace(uri, "    opt.zero_grad()\n", "")
    assert await patient.settled(uri) == []
    await patient.type(uri, "opt.step()\n|", "    print(x)\n")
    assert await patient.settled(uri) == []
    if then == "save":
        patient.save(uri)
    elif then == "edit elsewhere":
        patient.replace(uri, "lr=0.1", "lr=0.2")
    elif then == "edit another file":
        patient.splice(other, 0, 0, "pass")
    else:
        (tmp_path / "train.py").write_text(FORGETFUL)
        patient.replace(uri, "    print(x)\n", "")
    await patient.shows(uri, "missing-zero-grad")


async def test_or_when_they_pause(start, tmp_path):
    editor = await start(options={"typingPause": 0.01})
    uri = await opened(editor, tmp_path, START + LOOP)
    editor.replace(uri, "    opt.zero_grad()\n    losses.append(loss.item())", "    losses.append(loss)")
    await editor.shows(uri, "missing-zero-grad", "graph-leak")


async def test_the_rest_of_a_line_is_waited_for_only_on_that_line(patient, tmp_path):
    uri = await opened(patient, tmp_path, START + CLEARS_FIRST)
    await patient.type(uri, "opt.step()\n|", "    losses.append(loss)\n")
    assert await patient.settled(uri) == []
    await patient.type(uri, "append(loss)\n|", "    pass")
    assert await patient.settled(uri) == ["graph-leak"]


async def test_a_finding_that_was_there_stays_steady_until_it_is_mended(patient, tmp_path):
    uri = await opened(patient, tmp_path, FORGETFUL)
    await patient.type(uri, "4):\n|", "\n")
    await patient.type(uri, "4):\n|", "    print(model.weight, opt.defaults)")
    await patient.type(uri, "loss.backward(|", "retain_graph=False")
    await patient.type(uri, "opt.step()\n|", "    opt.zero_grad()")
    assert [codes for codes, _ in groupby(patient.codes_shown(uri))] == [["missing-zero-grad"], []]
    published = [params for params in patient.history if params.diagnostics]
    assert published[-1].version == patient.versions[uri] - 1
    assert patient.text_at(uri, published[-1].diagnostics[0].range).startswith("loss.backward(")


async def test_a_notebook_cell_is_waited_for_too(patient, tmp_path):
    notebook = (tmp_path / "lab.ipynb").as_uri()
    _, cell = patient.open_notebook(notebook, [START, CLEARS_FIRST])
    await patient.settled(cell)
    patient.replace(cell, "    opt.zero_grad()\n", "")
    assert await patient.settled(cell) == []
    saved = types.DidSaveNotebookDocumentParams(types.NotebookDocumentIdentifier(notebook))
    patient.client.notebook_document_did_save(saved)
    await patient.shows(cell, "missing-zero-grad")


async def test_the_rest_of_a_line_gets_two_seconds_and_a_statement_ten(tmp_path, monkeypatch):
    timers = {}
    later = asyncio.get_running_loop().call_later

    def noted(seconds, *call):
        timers[seconds] = call
        return later(3600, *call)

    monkeypatch.setattr(asyncio.get_running_loop(), "call_later", noted)
    texts = FORGETFUL, FORGETFUL + "    losses.append(loss)"
    before, now = (Document("a", tmp_path, (Text("a", 1, text),)) for text in texts)
    true = [
        types.Diagnostic(types.Range(place, place), "", code=code, source="leaflint")
        for code, place in [("missing-zero-grad", types.Position(8, 4)), ("graph-leak", types.Position(10, 4))]
    ]
    patience = Patience(on_change=lambda: None)
    patience.edited(before, now, Options().typing_pause)
    candidates = [Candidate(true[0], Lack.STATEMENT), Candidate(true[1], Lack.REST_OF_LINE)]
    shown = {0: patience.to_show("a", candidates)}
    for seconds, (callback, *arguments) in timers.items():
        callback(*arguments)
        shown[seconds] = patience.to_show("a", candidates)
    assert shown == {0: [], 2: true[1:], 10: true}
