import json
import re

import pytest

MODEL = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.spare = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)

    def forward(self, x):
        return self.body(x)
"""
ENGINE = """\
def step(actor, batch):
    actor(batch).sum().backward()
"""
TRAIN = """\
import torch
from engine import step
from model import Net

net = Net()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
step(net, torch.ones(2))
optimizer.step()
"""
DEAD = "import torch\nif False:\n    torch.ones(1).backward()\n"


@pytest.fixture
def project(tmp_path):
    def write(**texts):
        for name, text in {"model": MODEL, "engine": ENGINE, **texts}.items():
            (tmp_path / f"{name}.py").write_text(text)

    return write


def test_each_step_is_listed_with_what_hid_it(leaflint, project):
    project(dead=DEAD)
    done = leaflint("coverage", "--output-format", "json")
    dead, engine = json.loads(done.out)
    assert (done.status, done.err) == (0, "")
    why = {"message": "this test is false on every path that was tried", "path": "dead.py", "line": 2}
    assert dead == {"path": "dead.py", "line": 3, "column": 5, "status": "unreached", "unknown": [why]}
    (reason,) = engine.pop("unknown")
    assert engine == {"path": "engine.py", "line": 2, "column": 5, "status": "partly"}
    assert "the class of `actor` is not known" in reason.pop("message")
    assert reason == {"path": "engine.py", "line": 1}


def test_the_annotation_that_it_asks_for_helps(leaflint, project):
    project()
    assert "help: annotate `actor` with its class" in leaflint("coverage").out
    project(engine="from model import Net\n" + ENGINE.replace("actor,", "actor: Net,"))
    assert leaflint("coverage").out.startswith("engine.py:3:5: followed")


def test_it_asks_for_no_annotation_beside_one(leaflint, project):
    project(engine="from elsewhere import Net\n" + ENGINE.replace("actor,", "actor: Net,"))
    said = leaflint("coverage").out
    assert "its annotation `Net` is not seen to be" in said and "annotate" not in said


def test_a_step_counts_once_as_its_best_caller_saw_it_and_check_sums_up(leaflint, project):
    project(train=TRAIN, dead=DEAD)
    summary = "Training steps: 1 followed, 0 partly followed, 1 not reached.\n"
    done = leaflint("coverage")
    assert done.out.endswith("engine.py:2:5: followed: reaches 2 of 3 parameters\n")
    assert done.err == summary
    assert leaflint("check").err.endswith(summary)
    assert leaflint("check", "model.py").err.endswith("No training step was found.\n")


@pytest.mark.parametrize(
    "layers",
    [
        "nn.Linear(2, 2), nn.LayerNorm(2), nn.Linear(2, 2, bias=False)",
        "nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 2)",
        "*[nn.Linear(2, 2) for _ in range(40)]",
        "nn.Linear(2, 2), nn.TransformerEncoderLayer(2, 1, 4)",
    ],
)
def test_a_count_of_parameters_is_torchs(leaflint, tmp_path, layers):
    text = f"import torch\nfrom torch import nn\nnet = nn.Sequential({layers})\nheld = list(net.parameters())\n"
    text += "net(torch.ones(3, 2)).sum().backward()\n"
    (tmp_path / "train.py").write_text(text)
    exec(text, ran := {})
    trained = [weight.grad is not None for weight in ran["held"] if weight.requires_grad]
    said = re.fullmatch(r"train.py:5:1: followed: reaches (.*)\n", leaflint("coverage").out)[1]
    is_sampled = "range" in layers or "Transformer" in layers
    assert said == f"{sum(trained)} of {len(trained)} parameters" or (is_sampled and said == "every parameter in sight")


def test_a_notebooks_step_names_its_cell(leaflint, tmp_path):
    cells = [{"cell_type": "code", "source": text} for text in ("import torch", ENGINE)]
    (tmp_path / "lab.ipynb").write_text(json.dumps({"nbformat": 4, "metadata": {}, "cells": cells}))
    (site,) = json.loads(leaflint("coverage", "--output-format", "json").out)
    assert (site["cell"], site["line"], site["unknown"][0]["cell"]) == (2, 2, 2)


def test_bad_input_is_named_and_the_rest_is_still_listed(leaflint, project, tmp_path):
    project()
    done = leaflint("coverage", "gone.py", "engine.py")
    assert done.status == 2 and "gone.py: cannot be read" in done.err and "engine.py:2:5" in done.out
    assert leaflint("coverage", "--output-format", "sarif").status == 2
    (tmp_path / "pyproject.toml").write_text("[tool.leaflint]\nselct = []\n")
    done = leaflint("coverage")
    assert done.status == 2 and "selct" in done.err


def test_a_step_that_fails_was_still_followed(leaflint, project):
    project(model=MODEL.replace("self.body(x)", "self.body(x).exp().add_(1)"), train=TRAIN)
    assert leaflint("coverage").out == "engine.py:2:5: followed\n"


@pytest.mark.parametrize(
    ("elsewhere", "status"),
    [("self.pool = pool", "followed"), ("net.pool = pool", "partly followed")],
)
def test_a_part_that_nothing_gives_the_model_is_taken_to_be_absent(leaflint, tmp_path, elsewhere, status):
    (tmp_path / "train.py").write_text("from model import Net\ndef train(net: Net, x):\n    net(x).sum().backward()\n")
    (tmp_path / "model.py").write_text(
        f"""\
import torch
class Other:
    def attach(self, net, pool):
        {elsewhere}
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.only = torch.nn.Linear(2, 2)
    def forward(self, x):
        return self.pool(self.only(x)) if hasattr(self, "pool") else self.only(x)
"""
    )
    assert leaflint("coverage").out.startswith(f"train.py:3:5: {status}")
