"""Long and endless code uses up its own budget, and what follows it is still checked."""

import pytest

from leaflint.analysis import Analysis
from leaflint.project.project import Project
from leaflint.rules.finding import Severity
from scripts import shapes

FAULT = "torch.ones(3, requires_grad=True).numpy()\n"
CALL_TREE = "def f0(x):\n    return x + 1\n" + "".join(
    f"def f{n}(x):\n    return f{n - 1}(x) + f{n - 1}(x)\n" for n in range(1, 26)
)
HEAVY = {
    "long script": "x = torch.ones(3)\n" + "x = x * 2 + 1\n" * 3000,
    "endless recursion": "def f(x):\n    return g(x * 2)\ndef g(x):\n    return f(x) + g(x)\nf(torch.ones(3))\n",
    "exponential call tree": CALL_TREE + "f25(torch.ones(3))\n",
    "nested loops": "".join(f"{' ' * n}for i{n} in range(100):\n" for n in range(19)) + " " * 19 + "x = i0 + i18\n",
    "endless generator": "def count():\n    while True:\n        yield 1\nfirst = list(zip(range(3), count()))\n",
    "many unknown branches": "import random\n" + "if random.random() < 0.5:\n    x = 1\nelse:\n    x = 2\n" * 200,
    "huge constants": "x = [0] * 10**10\ny = 9**9**9\nz = 'a' * 10**12\n",
}


def report_on(text, folder):
    (folder / "train.py").write_text(text)
    return Analysis(Project(folder, cache=False)).check(folder / "train.py")


@pytest.mark.parametrize("name", HEAVY)
def test_a_fault_after_heavy_code_is_found(name, tmp_path):
    text = "import torch\n" + HEAVY[name] + FAULT
    report = report_on(text, tmp_path)
    assert [(f.code, f.span.line) for f in report.findings] == [("numpy-grad", text.count("\n"))]


def test_what_runs_out_of_budget_is_named(tmp_path):
    skipped = report_on("import torch\n" + HEAVY["exponential call tree"], tmp_path).skipped
    assert skipped
    assert all("train.py" in line and "out of budget" in line for line in skipped)


def test_a_module_that_is_judged_alone_does_not_wait_for_its_base_class(tmp_path):
    tree = CALL_TREE.replace("(x)", "(self)").replace("x + 1", "1")
    (tmp_path / "base.py").write_text(f"import torch\n{tree}class Base(torch.nn.Module):\n    finish = f25\n")
    text = """import torch
from base import Base
class Net(Base):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
        self.finish()
    def forward(self, x):
        gate = torch.sigmoid(self.layer(x))
        gate *= 2
        return gate
"""
    report = report_on(text, tmp_path)
    assert [(f.code, f.span.line) for f in report.findings] == [("inplace-saved", 10)]
    assert not report.skipped


def long_program(given, otherwise):
    """It reads `.grad` of the `given` tensors, or of the others. Its runs are too long to turn each test alone."""
    text = f"""import os, torch
def read(tensors):
    for each in tensors:
        seen = each.grad
def chosen(tensors):
    if os.path.exists("a"):
        a = 1
    if os.path.exists("b"):
        b = 1
    if os.path.exists("c"):
        c = 1
    if os.path.exists("d"):
        d = 1
    else:
        tensors = {otherwise}
    return tensors
w = torch.ones(3, requires_grad=True)
first = w * 2
second = w * 3
third = w * 4
read(chosen({given}))
"""
    return text + "n = w\n" * 15_000


def test_a_fault_that_is_too_costly_to_confirm_is_a_warning(tmp_path):
    [finding] = report_on(long_program("[first]", otherwise="[]"), tmp_path).findings
    assert (finding.code, finding.severity, finding.span.line) == ("nonleaf-grad", Severity.WARNING, 18)
    assert finding.message.endswith("(on the path that was followed)")


def test_a_costly_fault_is_dropped_if_another_path_lets_its_statement_pass(tmp_path):
    assert not report_on(long_program("[first]", otherwise="[w]"), tmp_path).findings


def test_every_cause_of_a_confirmed_failure_is_found_past_the_budget(tmp_path):
    findings = report_on(long_program("[first, second, third]", otherwise="[]"), tmp_path).findings
    assert [(f.code, f.span.line) for f in findings] == [("nonleaf-grad", line) for line in (18, 19, 20)]


def test_code_that_is_passed_over_after_training_does_not_hide_a_layer_built_in_forward(tmp_path):
    text = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
    def forward(self, x):
        return torch.nn.Linear(2, 1)(self.layer(x))
model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(10):
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
"""
    report = report_on(text + HEAVY["exponential call tree"], tmp_path)
    assert [(f.code, f.span.line) for f in report.findings] == [("unregistered-module", 7)]


def test_a_model_that_changes_between_unfollowed_calls_is_doubted_anew(tmp_path):
    text = """import torch, tracker
model = torch.nn.Sequential(torch.nn.Linear(2, 2))
tracker.watch(model)
model.append(torch.nn.Linear(2, 1))
model.zero_grad()
{}
print(model[1].weight.grad.norm())
"""
    assert [f.code for f in report_on(text.format("model.zero_grad()"), tmp_path).findings] == ["grad-none"]
    assert not report_on(text.format("tracker.fit(model)"), tmp_path).findings
    assert not report_on(text.format("tracker.fit(model); model.zero_grad(); tracker.fit(model)"), tmp_path).findings


def test_handing_over_large_models_counts_as_work_and_hides_no_later_fault(tmp_path):
    analysis = Analysis(Project(shapes.write(shapes.crowd(2), tmp_path), cache=False))
    assert [f.code for f in analysis.check(tmp_path / "train.py").findings] == ["nonleaf-grad"]
    handing_over = analysis.cost(tmp_path / "train.py")
    analysis.project.set_overlay(tmp_path / "train.py", (tmp_path / "train.py").read_text().replace("nets)", "0)"))
    analysis.check(tmp_path / "train.py")
    assert analysis.cost(tmp_path / "train.py") < handing_over
