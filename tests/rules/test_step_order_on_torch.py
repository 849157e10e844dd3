"""Every order of a step's four calls, each inside or outside a window's test, is judged as real PyTorch shows it."""

from itertools import permutations, product

import pytest
import torch

from leaflint.index.functions import TOP_LEVEL
from leaflint.rules.order.flow import judging
from leaflint.source.file import SourceFile
from tests.rules.test_step_order import warnings_in

WINDOW, TURNS = 3, 12
CALLS = {
    "clear": "optimizer.zero_grad()",
    "backward": "(weight * batch).sum().backward()",
    "clip": "torch.nn.utils.clip_grad_norm_([weight], 1.0)",
    "step": "optimizer.step()",
}
HEAD = """\
import torch
def train(weight, batches, window):
    optimizer = torch.optim.SGD([weight], lr=1.0)
    for index, batch in enumerate(batches):
"""


def programs(order):
    """With whether it steps only once in a window. A step in every turn needs no test for the other calls."""
    for is_due in product([False, True], repeat=3):
        gated = {name for name, wanted in zip(("clear", "clip", "step"), is_due, strict=True) if wanted}
        if "step" in gated or not gated:
            lines = (f"if (index + 1) % window == 0: {CALLS[name]}" if name in gated else CALLS[name] for name in order)
            yield HEAD + "".join(f"        {line}\n" for line in lines), bool(gated)


def trains_rightly(text, window):
    """Each batch has a weight of its own, so the weights show which batches were applied, and with what share."""
    weight, names = torch.zeros(TURNS, requires_grad=True), {}
    exec(text, names)
    names["train"](weight, 10 * torch.eye(TURNS), WINDOW)
    settled = -weight.detach()[WINDOW:-WINDOW]
    return torch.allclose(settled, torch.full_like(settled, window**-0.5))


@pytest.mark.parametrize("order", list(permutations(CALLS)), ids=" ".join)
def test_a_loop_gets_a_warning_exactly_if_it_trains_wrongly(order, tmp_path):
    for text, has_windows in programs(order):
        is_right = trains_rightly(text, WINDOW if has_windows else 1)
        assert (not warnings_in(text)) == is_right, text
        assert (not list(judging.diagnoses(SourceFile(tmp_path / "train.py", text), [TOP_LEVEL]))) == is_right, text
