"""Programs of a given size, for the benchmarks and the tests of how the work grows. Each ends in the same fault."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

Files = dict[str, str]
"""By name. The last is the one that has the fault."""

FAULT = "import torch\nlate = torch.ones(3, requires_grad=True) * 2\nlate.sum().backward()\nprint(late.grad)\n"
_REPORTS = Path(__file__).resolve().parents[1] / "fixtures/cases/reports"
_DEEP_MODEL = """\
from torch import nn

class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Sequential(nn.Conv1d(width, width, 3), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.1))
        self.second = nn.Sequential(nn.Conv1d(width, width, 3), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.1))
    def forward(self, x):
        return x + self.second(self.first(x))

class Deep(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.stages = nn.ModuleList([nn.Sequential(Block(width), Block(width), Block(width)) for _ in range(4)])
        self.head = nn.Linear(width, 1)
    def forward(self, x):
        for stage in self.stages:
            x = stage(x)
        return self.head(x)
"""
_TRAINING = """\
model{0} = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
optimizer{0} = torch.optim.SGD(model{0}.parameters(), lr=0.1)
for x, y in tracker.batches():
    optimizer{0}.zero_grad()
    loss = (model{0}(x) - y).pow(2).mean()
    loss.backward()
    optimizer{0}.step()
    tracker.log(model{0}, loss.item())
"""


def crowd(size: int) -> Files:
    """A dictionary of a dozen deep models, which `10 * size` calls that are not followed get in each turn."""
    models = ", ".join(f"part{number}=Deep(8)" for number in range(12))
    lines = [
        "import torch, tracker\nfrom deep import Deep",
        f"nets = dict({models})",
        "packed = tracker.pack(nets)",
        "optimizer = torch.optim.Adam([p for net in nets.values() for p in net.parameters()])",
        "for epoch in range(100):\n    for step, batch in enumerate(tracker.batches()):",
        "        optimizer.zero_grad()",
        *(f"        term{n} = packed.part{n % 12}(batch)\n        tracker.log(term{n}, nets)" for n in range(5 * size)),
        "        term0.mean().backward()\n        optimizer.step()",
        "        if step % 10 == 0:\n            tracker.save(nets, optimizer)",
    ]
    return {"deep.py": _DEEP_MODEL, "train.py": "\n".join([*lines, FAULT])}


def models(size: int) -> Files:
    """One model after another, each with its training loop."""
    return {"train.py": "import torch, tracker\n" + "".join(map(_TRAINING.format, range(10 * size))) + FAULT}


def calls(size: int) -> Files:
    """One function that trains, called again and again."""
    body = "".join(f"    {line}\n" for line in _TRAINING.format("").splitlines())
    return {"train.py": f"import torch, tracker\ndef fit():\n{body}" + "fit()\n" * (10 * size) + FAULT}


def cells(size: int) -> Files:
    sources = ["import torch, tracker", *map(_TRAINING.format, range(10 * size)), FAULT]
    listed = [{"cell_type": "code", "metadata": {}, "outputs": [], "source": source} for source in sources]
    return {"train.ipynb": json.dumps({"cells": listed, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})}


def pasted(size: int) -> Files:
    """The repaired programs of the fixtures from bug reports, one after another."""
    texts = [path.read_text(encoding="utf-8") for path in sorted(_REPORTS.rglob("*.good.py"))]
    return {"train.py": "\n".join([*texts * size, FAULT])}


SHAPES: dict[str, Callable[[int], Files]] = {shape.__name__: shape for shape in (crowd, models, calls, cells, pasted)}


def write(files: Files, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder
