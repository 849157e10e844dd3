"""In a file that takes long to check, an edit is first answered from the loop or function that it touched."""

from itertools import groupby

import pytest
from lsprotocol import types

ERROR, WARNING = types.DiagnosticSeverity.Error, types.DiagnosticSeverity.Warning
SLOW_START = "import torch\nbatches, scale, flags = torch.load('saved.pt')\n" + "count = 0\n" * 600
LOOP = """\
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in batches:
    optimizer.zero_grad()
    loss = model(batch).sum()
    loss.backward()
    optimizer.step()
"""
FAULT_ELSEWHERE = "torch.ones(3, requires_grad=True).numpy()\n"
WRITE_TO_SAVED = """\
def learn():
    gate = torch.ones(3, requires_grad=True).sigmoid()
    gate = gate + 1
    gate.sum().backward()
"""


async def answers(editor, uri, old, new):
    """Each change of what shows after an edit, up to the whole answer, which a code action waits for."""
    editor.replace(uri, old, new)
    await editor.diagnostics(uri)
    await editor.actions(uri)
    own = (params for params in editor.history if (params.uri, params.version) == (uri, editor.versions[uri]))
    shown = ([(found.code, found.severity) for found in params.diagnostics] for params in own)
    return [each for each, _ in groupby(shown)]


async def opened(editor, tmp_path, text):
    uri = editor.open(tmp_path / "train.py", SLOW_START + text)
    await editor.diagnostics(uri)
    return uri


@pytest.mark.parametrize("header", ["def learn():", "for step in range(3):"])
async def test_a_new_error_is_first_a_warning_and_others_stay(editor, tmp_path, header):
    uri = await opened(editor, tmp_path, WRITE_TO_SAVED.replace("def learn():", header) + FAULT_ELSEWHERE)
    assert await answers(editor, uri, "gate = gate + 1", "gate += 1") == [
        [("inplace-saved", WARNING), ("numpy-grad", ERROR)],
        [("inplace-saved", ERROR), ("numpy-grad", ERROR)],
    ]
    assert await answers(editor, uri, "+= 1", "+= 12") == [[("inplace-saved", ERROR), ("numpy-grad", ERROR)]]
    assert await answers(editor, uri, "gate += 12", "pass") == [[("numpy-grad", ERROR)]]


async def test_an_error_that_needs_the_whole_story_neither_blinks_nor_lingers(editor, tmp_path):
    uri = await opened(editor, tmp_path, LOOP.replace("model(batch).sum()", "model(batch).sum() * scale"))
    whole = await answers(editor, uri, "    optimizer.step()\n", "    optimizer.step()\n    model.weight += 1\n")
    assert whole[-1] == [("inplace-leaf", ERROR)]
    assert await answers(editor, uri, "* scale", "* scale * 2") == [[("inplace-leaf", ERROR)]]
    assert await answers(editor, uri, "model.weight +=", "model.weight.data +=") == [[]]


async def test_a_guess_that_was_taken_back_is_not_made_again(editor, tmp_path):
    uri = await opened(editor, tmp_path, "few_batches = [torch.ones(4)]\n" + LOOP.replace("batches", "few_batches"))
    assert await answers(editor, uri, "batches:\n    optimizer.zero_grad()", "batches:\n    pass") == [
        [("missing-zero-grad", WARNING)],
        [],
    ]
    assert await answers(editor, uri, "model(batch)", "model(batch * 2)") == [[]]


async def test_no_answer_carries_a_finding_that_its_version_has_mended(editor, tmp_path):
    forgetful = LOOP.replace("    optimizer.zero_grad()\n", "")
    uri = await opened(editor, tmp_path, WRITE_TO_SAVED + forgetful + FAULT_ELSEWHERE)
    whole = editor.buffers[uri]
    in_two_places = whole.replace("gate + 1", "gate + 2").replace(").numpy()", ").detach().numpy()")
    assert await answers(editor, uri, whole, in_two_places) == [[("missing-zero-grad", WARNING)]]
    assert await answers(editor, uri, "    loss =", "    optimizer.zero_grad()\n    loss =") == [[]]


async def test_nor_one_that_was_mended_from_afar(editor, tmp_path):
    uri = await opened(editor, tmp_path, "w = torch.ones(3, requires_grad=True)\nv = w * 2\npass\nv.numpy()\n")
    assert await answers(editor, uri, "pass", "v = v.detach()") == [[]]


async def test_a_loss_whose_code_lies_outside_the_loop_is_known_by_its_use(editor, tmp_path):
    loop = LOOP.replace("model(batch).sum()", "criterion(model(batch), batch)")
    uri = await opened(editor, tmp_path, "criterion = torch.nn.MSELoss()\nbatches = torch.ones(9, 4)\n" + loop)
    assert await answers(editor, uri, "backward()\n", "backward()\n    print(loss.grad)\n") == [
        [("nonleaf-grad", WARNING)],
        [("nonleaf-grad", ERROR)],
    ]


async def test_a_fault_on_the_edited_line_shows_though_the_loop_has_too_many_tests_to_try(editor, tmp_path):
    tests = "".join(f"    if flags[{number}]:\n" + "        count += 1\n" * 5 for number in range(40))
    loop = LOOP.replace("    loss =", f"{tests}    loss =").replace("model(batch)", "batch.exp()")
    uri = await opened(editor, tmp_path, loop)
    quick, *_ = await answers(editor, uri, "backward()\n", "backward()\n    print(loss.grad)\n")
    assert quick == [("nonleaf-grad", WARNING)]


async def test_a_finding_that_a_print_cannot_mend_does_not_hold_the_answer_up(editor, tmp_path):
    unseen_by_the_loop = LOOP.replace("model(batch).sum()", "model(batch).sum() + 1") + "    model.weight += 1\n"
    uri = await opened(editor, tmp_path, unseen_by_the_loop)
    quick, _ = await answers(editor, uri, "backward()\n", "backward()\n    print(loss.grad)\n")
    assert quick == [("nonleaf-grad", WARNING), ("inplace-leaf", ERROR)]
    assert await answers(editor, uri, "print(loss.grad)", "print(loss)") == [[("inplace-leaf", ERROR)]]


async def test_a_loss_is_known_by_its_use_on_a_path_that_only_accumulates(editor, tmp_path):
    loop = """\
for batch in batches:
    loss = flags(batch) / scale
    if batch.is_last:
        loss.backward(retain_graph=False)
        optimizer.step()
    else:
        loss.backward()
"""
    uri = await opened(editor, tmp_path, "optimizer = flags.optimizer\n" + loop)
    quick, *_ = await answers(editor, uri, "backward()\n", "backward()\n        print(loss.grad)\n")
    assert ("nonleaf-grad", WARNING) in quick
