"""rules/messages.json against what real PyTorch says."""

import re

import pytest

from leaflint.probe.explain.messages import rule_for
from leaflint.rules.catalog import all_messages, all_pages, pages_for_message
from tests.fixtures.runner import run_on_torch

PRELUDE = """\
import copy, multiprocessing.reduction, torch
from torch import nn
from torch.autograd import grad
from torch.utils.checkpoint import checkpoint
w = torch.ones(3, requires_grad=True)
layer = nn.Linear(3, 3)
sgd = torch.optim.SGD([w], lr=0.1)
scaler = torch.amp.GradScaler("cpu")
def scaled(): scaler.scale(w.sum()).backward()
def function(**methods):
    return type("F", (torch.autograd.Function,), {name: staticmethod(one) for name, one in methods.items()})
def double(ctx, x, *rest): return x * 2
def changing(*bodies):
    turns = iter(bodies)
    checkpoint(lambda x: next(turns)(x), w, use_reentrant=False, early_stop=False).sum().backward()
def distributed(model, **options):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    return nn.parallel.DistributedDataParallel(model, **options)
class Twice(nn.Linear):
    def forward(self, x):
        for _ in range(2): x = checkpoint(super().forward, x, use_reentrant=True)
        return x
with torch.inference_mode(): inferred = torch.ones(3)
with torch.no_grad(): blind = w[:2]
"""
PROGRAMS = {
    "checkpoint-misuse": [
        "changing(torch.sin, lambda x: x[:2].sin())",
        "changing(lambda x: x.sin().sin(), torch.sin)",
        "changing(torch.sin, lambda x: x.sin().sin())",
        "grad(checkpoint(torch.sin, w, use_reentrant=True).sum(), w)",
        "checkpoint(lambda x: x.detach() * 2, w, use_reentrant=True).sum().backward()",
    ],
    "custom-function": [
        "function(forward=double, backward=lambda ctx, g: g).apply(w, w).sum().backward()",
        "function(forward=double, backward=lambda ctx, g: (g, g)).apply(w, 1).sum().backward()",
        "function(forward=double, backward=lambda ctx, g: g[:2]).apply(w).sum().backward()",
        "function(forward=lambda ctx, x: ctx.save_for_backward(1) or x * 2).apply(w)",
        "function(forward=lambda ctx, x: ctx.mark_dirty(x) or x * 2).apply(w * 1)",
        "function(forward=double)()(w)",
        "function(forward=double).apply(w).sum().backward()",
        "function().apply(w)",
    ],
    "ddp-misuse": ["model = distributed(nn.Sequential(layer, Twice(3, 3))); model(w).sum().backward()"],
    "flag-nonleaf": [
        "(w * 2).requires_grad = False",
        "copy.deepcopy(w * 2)",
        "layer.bias = w",
        "layer.register_parameter('other', w)",
        "layer.register_parameter('other', nn.Parameter(torch.ones(3), False).add_(w))",
        "multiprocessing.reduction.ForkingPickler.dumps(w * 2)",
    ],
    "inference-tensor": ["w * inferred", "inferred.add_(1)", "inferred.requires_grad_()", "inferred._version"],
    "inplace-leaf": ["w.add_(1)", "w[:2].add_(1)", "w.resize_(4)", "torch.add(w, 1, out=torch.ones(3))"],
    "inplace-saved": ["w.exp().add_(1).sum().backward()"],
    "integer-grad": [
        "torch.tensor([1]).requires_grad_()",
        "torch.tensor([1], requires_grad=True)",
        "w.data = torch.tensor([1])",
    ],
    "nan-gradient": [
        "torch.autograd.set_detect_anomaly(True); ((w - 1).sqrt() * 0).sum().backward()",
        "(w - 1).sqrt().sum().backward(); nn.utils.clip_grad_norm_(w, 1, error_if_nonfinite=True)",
    ],
    "no-graph": ["torch.ones(1).backward()", "torch.ones(1).register_hook(print)", "torch.ones(1).retain_grad()"],
    "nonleaf-grad": ["(w * 2).grad", "torch.optim.SGD([w * 2])"],
    "nonscalar-backward": ["(w * 2).backward()", "(w * 1j).sum().backward()", "(w * 2).backward(torch.ones(2))"],
    "numpy-grad": ["w.numpy()"],
    "scaler-misuse": [
        "scaled(); scaler.step(sgd); scaler.step(sgd)",
        "scaler.scale(w); scaler.step(sgd)",
        "scaled(); scaler.update()",
        "w.data = w.data.half(); scaled(); scaler.step(sgd)",
        "scaled(); scaler.unscale_(sgd); scaler.unscale_(sgd)",
        "scaled(); scaler.step(sgd); scaler.unscale_(sgd)",
        "scaler.step(sgd)",
        "scaler.step(sgd, closure=scaled)",
    ],
    "scheduler-order": [
        "torch.optim.lr_scheduler.StepLR(sgd, 1).step()",
        "cycle = torch.optim.lr_scheduler.OneCycleLR(sgd, 0.1, 5); sgd.step(); [cycle.step() for _ in range(7)]",
    ],
    "second-backward": ["loss = w.exp().sum(); loss.backward(); loss.backward()"],
    "transform-misuse": [
        "torch.func.vmap(lambda x: x.requires_grad_())(torch.ones(2))",
        "torch.func.grad(lambda x: x.sum().backward())(torch.ones(2))",
        "torch.func.vmap(function(forward=double).apply)(w)",
        "grad(torch.compile(lambda x: x.sin().sum(), backend='aot_eager')(w), w, create_graph=True)[0][0].backward()",
    ],
    "unregistered-module": ["torch.optim.SGD([])"],
    "unused-input": ["grad(w.sum(), layer.bias)", "grad(w.sum(), torch.ones(1))"],
    "unused-parameter": [
        "layer.spare = nn.Linear(1, 1); model = distributed(layer); model(w).sum().backward(); model(w)"
    ],
    "view-misuse": [
        "blind.add_(1)",
        "w.detach().add_(1); blind * 2",
        "with torch.inference_mode(): view = w[:2]\nview.add_(1)",
        "(w * 2).split(1)[0].add_(1)",
        "base = w * 2; part = base.split(1)[0]; base.add_(1); part * 2",
        "w[:2].detach_()",
    ],
}


def test_every_rule_with_a_sure_message_is_tried():
    assert set(PROGRAMS) == {code for code, own in all_messages().items() if any(one.sure for one in own)}


@pytest.mark.parametrize("code", PROGRAMS)
def test_torch_says_what_the_file_says(code):
    said = [run_on_torch(f"{PRELUDE}{program}\n").events[-1].message for program in PROGRAMS[code]]
    assert [text for text in said if rule_for(text) != code] == []
    if code in all_pages():
        assert [text for text in said if all_pages()[code] not in pages_for_message(text)] == []
    # A note marks the words of another version.
    current = [message.text for message in all_messages()[code] if message.sure and not message.note]
    patterns = {text: ".*".join(map(re.escape, text.split("..."))) for text in current}
    assert [text for text, pattern in patterns.items() if not re.search(pattern, "\n".join(said))] == []
