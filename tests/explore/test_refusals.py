"""What Python would refuse ends the path, and only that. Python itself says which programs it refuses."""

import json

import pytest
import torch

from leaflint.analysis import Analysis, check_text
from leaflint.project.project import Project
from tests.fixtures.runner import run_on_torch
from tests.project.trees import write_tree
from tests.source.notebooks import notebook

FAULT = "torch.ones(1, requires_grad=True).numpy()\n"
START = """\
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def forward(self, x, scale=1):
        return self.layer(x) * scale
class Plain: ...
def scaled(x, *, by=1):
    return x * by
net, x = Net(), torch.ones(1)
"""
PROGRAMS = [
    "model(x)",
    "def train(modle):\n    model(x)\ndef other(model): ...\ntrain(net)",
    "net.layers[0]",
    "Plain().size",
    "net(x, 1, 2)",
    "net()",
    "scaled(x, 2)",
    "scaled(x, times=2)",
    "Net(3)",
    "try:\n    unicode\nexcept NameError:\n    pass",
    "try:\n    net.module\nexcept AttributeError:\n    pass",
    "from math import *\nsqrt(2)",
    "globals()['made'] = 1\nmade",
    "def make():\n    global made\n    made = 1\nmake()\nmade",
    "if (made := 1):\n    made",
    "setattr(net, 'la' + 'ter'.lower(), 1)\nnet.later",
    "net.add_module('extra', Net())\nnet.extra",
    "import copy\ndef tag(it):\n    it.mark = 1\ncopy.copy(tag)(net)\nnet.mark",
    "scaled(*[x], **{'by': 2})",
    "import functools\nfunctools.partial(scaled, by=2)(x)",
    "def given(f):\n    return lambda: f(x)\n@given\ndef use(x): ...\nuse()",
    "\n".join(f"net.{name}" for name in dir(torch.nn.Module()) if not name.startswith("_")),
]


@pytest.mark.parametrize("middle", PROGRAMS, ids=lambda text: text[:30])
def test_a_later_fault_is_found_just_if_python_gets_there(middle):
    text = f"{START}{middle}\n{FAULT}"
    (error,) = run_on_torch(text).events
    assert [finding.code for finding in check_text(text)] == (
        ["numpy-grad"] if error.category == "RuntimeError" else []
    )


def test_nothing_is_said_to_be_missing_after_the_path_ends():
    loop = (
        "for _ in range(9):\n    optimizer.zero_grad()\n    net(x).sum().backward()\n    log(x)\n    optimizer.step()\n"
    )
    assert check_text(f"{START}optimizer = torch.optim.SGD(net.parameters(), 0.1)\n{loop}") == []


def test_a_mistake_in_one_branch_does_not_hide_the_other():
    text = f"{START}import os\nsaved = net.module if os.path.exists('many') else net\n{FAULT}"
    assert [finding.code for finding in check_text(text)] == ["numpy-grad"]


def codes_in(folder, files):
    analysis = Analysis(Project(write_tree(folder, files), cache=False))
    return [finding.code for name in files for finding in analysis.check(folder / name).findings]


def test_a_mistake_ends_only_its_cell(tmp_path):
    cells = notebook("import torch", f"deleted_since\n{FAULT}", FAULT)
    assert codes_in(tmp_path, {"a.ipynb": json.dumps(cells)}) == ["numpy-grad"]


STEP = """\
def fit(net, optimizer, rows):
    for row in rows:
        optimizer.zero_grad()
        loss = net(row)
        loss.backward()
        optimizer.zero_grad()
        optimizer.step()
"""


@pytest.mark.parametrize(
    ("files", "is_torch"),
    [
        ({"fit.py": STEP}, True),
        (
            {"fit.py": f"import numpy\n{STEP}", "main.py": "import fit\nimport net", "net.py": "from torch import nn"},
            True,
        ),
        ({"fit.py": f"import numpy\n{STEP}", "unrelated.py": "import torch"}, False),
        ({"fit.py": STEP, "main.py": "import fit\nfrom tinygrad import Tensor"}, False),
        ({"fit.py": f"class Value:\n    def backward(self): ...\n{STEP}"}, False),
    ],
)
def test_code_that_never_touches_torch_gets_no_finding(tmp_path, files, is_torch):
    assert codes_in(tmp_path, files) == (["step-order"] if is_torch else [])


def test_a_network_in_numpy_gets_no_finding():
    text = """import numpy as np
def practise(net, rows, answers):
    net.train()
    for row in rows:
        raw = net.forward(row)
        net.backward(answers)
        net.step()
        print(np.exp(raw))
    net.eval()
    for row in rows:
        print(np.exp(net.forward(row)))
"""
    assert check_text(text) == []
