import ast

import pytest

from leaflint.analysis import Analysis
from leaflint.index.assignments import may_write_a_tensor
from leaflint.index.facts import facts_of
from leaflint.project.project import Project

WRITES = [
    "x[0] = 1",
    "x += 1",
    "parts = [x]\nparts[0] += 1",
    "parts = [x]\nparts[0][1] = 0",
    "named['key'] += 1",
    "y = []\ny = x * 2\ny[0] = 1",
    "y, z = [x, x]\ny[0] = 1",
    "x[0] = 1\nx = []",
    "def inner():\n    x[0] = 1",
]
FILLS = ["named['key'] = x", "parts = [None] * 3\nparts[i] = x", "parts = ()\nparts += more", "seen: list[int] = []"]


@pytest.mark.parametrize("body", WRITES + FILLS)
def test_a_write_is_told_from_the_filling_of_a_container(body):
    (function,) = ast.parse("def forward(x):\n" + "".join(f"    {line}\n" for line in body.splitlines())).body
    assert any(may_write_a_tensor(function, write) for write in facts_of(function).writes) == (body in WRITES)


@pytest.mark.parametrize(("name", "codes"), [("test_fit.py", []), ("fit.py", ["missing-zero-grad"])])
def test_a_test_is_not_presumed_to_be_called_again(name, codes, tmp_path):
    (tmp_path / name).write_text("""import torch
class Fit:
    def __init__(self):
        self.model = torch.nn.Linear(2, 1)
        self.optimizer = torch.optim.SGD(self.model.parameters())
    def test_one_step(self):
        self.model(torch.ones(2)).sum().backward()
        self.optimizer.step()
""")
    assert [f.code for f in Analysis(Project(tmp_path, cache=False)).check(tmp_path / name).findings] == codes
