import ast
import warnings
from contextlib import nullcontext

import pytest
import torch

from leaflint.analysis import Analysis, check_text
from leaflint.index import signs
from leaflint.index.assignments import may_write_a_tensor
from leaflint.index.facts import facts_of
from leaflint.project.project import Project
from leaflint.source.file import SourceFile
from tests.explore import uncalled_programs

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


@pytest.mark.parametrize("name", uncalled_programs.ALL)
def test_code_that_nothing_calls_gets_the_finding_that_its_use_shows_on_torch(name):
    program = uncalled_programs.ALL[name]
    found = [(f.span.line, f.code) for f in check_text(program.text) if f.severity != "hint"]
    assert found == program.expected

    names = {"x": torch.rand(2, 4, requires_grad=True) + 1}
    exec(program.text, names)
    fails = pytest.raises((RuntimeError, AssertionError, AttributeError))  # The last is of a `.grad` that is None.
    with warnings.catch_warnings(action="ignore"), fails if program.expected else nullcontext():
        exec(program.use, names)


def places(findings):
    return [(f.span.path.name, f.span.line, f.code) for f in findings]


CATALOGUE = {
    "catalogue/__init__.py": "from .ferries import small\n",
    "catalogue/ferries.py": """from torch import nn
class Delay(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(5, width)
    def forward(self, weather):
        return self.layer(weather).square()
def small():
    return Delay(8)
""",
}


@pytest.mark.parametrize("pick", ["catalogue.__dict__[name]", "vars(catalogue)[name]", "getattr(catalogue, name)"])
def test_a_model_that_is_picked_from_a_package_by_name_is_followed(check, pick):
    train = f"import sys, torch, catalogue\nname = sys.argv[1]\nnet = {pick}()\nnet(torch.rand(4, 5)).backward()\n"
    (finding,) = check(CATALOGUE | {"train.py": train})
    assert finding.code == "nonscalar-backward"
    assert "when the model is `small`" in finding.message


PICKER = """import torch
class Picker:
    def __init__(self, floor):
        self.floor, self.habits, self.level = floor, torch.nn.Linear(4, 3), torch.nn.Parameter(torch.zeros(()))
        self.optimizer = torch.optim.SGD([*self.habits.parameters(), self.level], lr=0.1)
    def practise(self, shifts):
        for shelves in shifts:
            chance = self.floor.log_chance(self.habits(shelves))
            self.optimizer.zero_grad()
            (self.level + chance).square().mean().backward()
            self.optimizer.step()
"""
BOARD = "class Warehouse:\n    def log_chance(self, scores):\n        return scores.detach().log_softmax(1)\n"


def test_an_unknown_helper_is_the_one_class_that_has_its_method(check):
    assert places(check({"train.py": PICKER, "boards.py": BOARD})) == [("boards.py", 3, "silent-cut")]


def test_but_not_if_two_have_it(check):
    assert check({"train.py": PICKER, "boards.py": BOARD, "yards.py": BOARD.replace(".detach()", "")}) == []


def test_an_early_return_of_a_function_that_differentiates_is_taken_from_another_file(check):
    search = """def thin_once(strength, mix):
    mix.requires_grad = True
    load = strength(mix).sum()
    if load.item() <= 0:
        return mix
    load.backward()
    return (mix - 0.5 * mix.grad).detach()
"""
    train = """import torch
from search import thin_once
def slope(strength, recipe):
    beyond = 1.5 * thin_once(strength, recipe.detach().clone())
    beyond.requires_grad = True
    return torch.autograd.grad(strength(beyond).sum(), beyond)[0]
"""
    assert places(check({"train.py": train, "search.py": search})) == [("train.py", 5, "flag-nonleaf")]


def test_a_switch_of_a_part_in_another_file_decides_what_a_write_hits(check):
    parts = """from torch import nn
def block(preactivation):
    if preactivation:
        return nn.Sequential(nn.ReLU(), nn.Linear(4, 4))
    return nn.Sequential(nn.Linear(4, 4), nn.ReLU())
"""
    model = """from torch import nn
from parts import block
class Residual(nn.Module):
    def __init__(self, preactivation=True):
        super().__init__()
        self.block = block(preactivation)
    def forward(self, x):
        y = self.block(x)
        y += x
        return y
"""
    (finding,) = check({"parts.py": parts, "model.py": model}, "model.py")
    assert (finding.span.line, finding.code) == (9, "inplace-saved")
    assert "`preactivation`" in finding.message


def test_a_loop_is_judged_by_itself_when_its_set_up_always_raises():
    text = """import torch
def main(model, optimizer, batches):
    mode = None
    if mode is None:
        raise ValueError("set a mode")
    for batch in batches:
        loss = model(batch).sum()
        optimizer.zero_grad()
        loss.backward()
        loss.backward()
        optimizer.step()
"""
    assert [f.code for f in check_text(text)] == ["second-backward"]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("import torch\nengine.backward(loss)", 1),
        ("import torch\nslope = layer.backward(delta)", 0),
        ("import numpy\nlayer.backward(delta)", 0),
        ("import numpy\nloss.backward()", 1),
    ],
)
def test_calculus_by_hand_is_no_training_step(text, count, tmp_path):
    file = SourceFile(tmp_path / "train.py", text)
    assert len(signs.of(file).sites(facts_of(file.tree))) == count


KEEPER = """import torch
class Keeper:
    def __init__(self):
        self.net = torch.nn.Linear(2, 1)
        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.1)
    def learn(self, rows):
        self.optimizer.zero_grad()
        self.net(rows).mean().backward()
    def advance(self):
        for each in self.parts:
            if self.on_plateau:
                each.step({argument})
            else:
                each.step()
"""


@pytest.mark.parametrize(("argument", "codes"), [("self.score", ["step-order"]), ("", [])])
def test_another_method_that_steps_with_a_metric_does_not_step_the_optimizer(check, argument, codes):
    assert [f.code for f in check({"train.py": KEEPER.format(argument=argument)})] == codes


@pytest.mark.parametrize(("last", "codes"), [("pass", ["step-order"]), ("optimizers[own].step()", [])])
def test_nested_loops_meet_on_their_diagonal(check, last, codes):
    text = f"""import torch
def fit(count, batches):
    nets = [torch.nn.Linear(2, 1) for _ in range(count)]
    optimizers = [torch.optim.SGD(net.parameters(), lr=0.1) for net in nets]
    for rows in batches:
        for own, optimizer in enumerate(optimizers):
            optimizer.zero_grad()
            moves = [net(rows) if turn == own else net(rows).detach() for turn, net in enumerate(nets)]
            torch.cat(moves).mean().backward()
            {last}
"""
    assert [f.code for f in check({"train.py": text})] == codes


@pytest.mark.parametrize(("middle", "codes"), [("pass", ["step-order"]), ("accelerator.backward(loss)", [])])
def test_a_doubt_from_the_setup_does_not_excuse_a_loop_without_backward(check, middle, codes):
    text = f"""import torch, accelerate, zoo
accelerator = accelerate.Accelerator()
net = zoo.load()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
zoo.warm_up(net, optimizer)
for batch in zoo.batches():
    loss = net(batch).loss
    {middle}
    optimizer.step()
    optimizer.zero_grad()
"""
    assert [f.code for f in check({"train.py": text})] == codes


@pytest.mark.parametrize(("kept", "codes"), [("term", ["graph-leak"]), ("term.detach()", [])])
def test_the_terms_of_a_scaled_loss_have_a_graph(check, kept, codes):
    text = f"""import torch
def fit(net, optimizer, batches, rate):
    scaler, total = torch.amp.GradScaler(), torch.zeros(())
    for batch in batches:
        optimizer.zero_grad()
        term = rate * (torch.cat(net(batch)).mean() + torch.cat(net(batch)).std())
        scaler.scale(term + torch.cat(net(batch)).max()).backward()
        scaler.step(optimizer)
        scaler.update()
        total += {kept} * len(batch)
"""
    assert [f.code for f in check({"train.py": text})] == codes


@pytest.mark.parametrize(("made", "codes"), [("copy.deepcopy(net)", ["stale-optimizer"]), ("net", [])])
def test_a_cut_inside_the_model_in_use_does_not_excuse_an_optimizer_of_another(check, made, codes):
    text = f"""import copy, torch
net = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
net = {made}
for rows in torch.rand(4, 3, 2):
    optimizer.zero_grad()
    out = net(rows)
    (out - out.detach().mean()).square().mean().backward()
    optimizer.step()
"""
    assert [f.code for f in check({"train.py": text})] == codes


@pytest.mark.parametrize(("changed", "codes"), [("context", ["inplace-saved"]), ("scale", [])])
def test_an_argument_that_a_layer_has_taken_is_no_number(check, changed, codes):
    text = f"""import torch
class Mixer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.own, self.other = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    def forward(self, rows, context, scale):
        out = self.own(rows) * scale + self.other(context)
        {changed} *= 2
        return out
"""
    assert [f.code for f in check({"train.py": text})] == codes


@pytest.mark.parametrize(("last", "codes"), [("self.out(hidden)", ["second-backward"]), ("hidden.softmax(1)", [])])
def test_a_forward_with_its_own_backward_leaves_the_other_weights_to_its_caller(check, last, codes):
    text = f"""import torch
class Coder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.into, self.out = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
        self.optimizer = torch.optim.SGD(self.into.parameters(), lr=0.1)
    def forward(self, rows):
        hidden = self.into(rows)
        hidden.square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return {last}
"""
    assert [f.code for f in check({"train.py": text})] == codes


def test_a_trainer_has_the_attributes_that_its_library_sets(check):
    text = """import transformers
class Own(transformers.Trainer):
    def __init__(self, model):
        super().__init__(model)
        if not hasattr(self, "accelerator"):
            raise AttributeError("too old")
        self.seen = []
    def compute_loss(self, model, inputs):
        loss = model(**inputs).logits.mean()
        self.seen.append(loss)
        return loss
"""
    assert [f.code for f in check({"train.py": text})] == ["graph-leak"]


def test_a_fault_does_not_rest_on_a_link_of_an_asserted_chain(check):
    text = """import torch
class Gate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
    def forward(self, rows, a, b, c):
        out = self.layer(rows).sigmoid()
        out *= 2
        return self.checked(out, a, b, c)
    def checked(self, out, a, b, c):
        assert a.shape == b.shape == c.shape == out.shape
        return out
"""
    assert [f.code for f in check({"train.py": text})] == ["inplace-saved"]
