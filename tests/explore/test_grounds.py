"""What a finding is said to rest on, and what becomes of a fault that rests on too much."""

import textwrap

import pytest

from leaflint.analysis import Analysis, check_text
from leaflint.project.project import Project

HEAD = (
    "import argparse, json, torch\nsettings = json.load(open('settings.json'))\nw = torch.ones(3, requires_grad=True)\n"
)


def found(text):
    findings = check_text(HEAD + textwrap.dedent(text))
    return [(f.severity, f.ground, f.message.partition(" (")[2].rstrip(")")) for f in findings]


def test_a_test_that_only_leads_to_the_faulty_function_costs_nothing():
    text = """
        def fit():
            y = torch.ones(3, requires_grad=True).exp()
            y += 1
            y.sum().backward()
        if settings["train"]:
            fit()
    """
    assert found(text) == [("error", "proved", "")]


def test_a_branch_of_the_faulty_code_itself_is_named():
    text = """
        if settings["shift"]:
            w += 1
    """
    assert found(text) == [("warning", "option", 'when `settings["shift"]` is true')]


@pytest.mark.parametrize(
    ("test", "severity", "ground"),
    [
        ('torch.__version__.startswith("0.3")', "hint", "guessed"),
        ('torch.__version__ < "1.5"', "hint", "guessed"),
        ('torch.__version__ >= "1.5"', "warning", "option"),
    ],
)
def test_a_branch_for_another_version_is_named_wherever_it_is(test, severity, ground):
    text = f"""
        def shift():
            torch.ones(3, requires_grad=True).add_(1)
        if {test}:
            shift()
    """
    assert found(text) == [(severity, ground, f"when `{test}` is true")]


def test_a_loop_that_no_run_reaches_proves_nothing():
    text = """
        y = w * w
        if y.grad_fn is None:
            for _ in range(3):
                y = y * torch.ones(3, requires_grad=True)
                y.sum().backward()
    """
    assert [each[:2] for each in found(text)] == [("warning", "option")]


def test_a_write_inside_a_sequential_is_not_blamed_on_its_argument():
    layers = "torch.nn.Sequential(torch.nn.Sigmoid(), torch.nn.Dropout(inplace=True))"
    (finding,) = check_text(f"{HEAD}{layers}(w).sum().backward()")
    assert finding.message.startswith("a layer's result is changed in place")


def test_a_branch_that_does_the_harm_is_named():
    text = """
        y = w.exp()
        if settings["inner"]:
            y.sum().backward()
        y.mean().backward()
    """
    assert found(text) == [("warning", "option", 'when `settings["inner"]` is true')]


def test_a_branch_that_holds_the_remedy_is_trusted():
    text = """
        y = w.exp()
        if settings["shared"]:
            y = y.clone()
        y += 1
        y.sum().backward()
    """
    assert found(text) == []


def test_a_branch_that_only_adds_code_is_named():
    text = """
        y = torch.ones(3)
        if settings["learn"]:
            y.requires_grad_()
        y.exp().numpy()
    """
    assert found(text) == [("warning", "option", 'when `settings["learn"]` is true')]


def test_a_test_that_only_feeds_a_named_one_is_not_named():
    text = """
        y = w.exp()
        twice = settings["inner"] and settings["outer"]
        if twice:
            y.sum().backward()
        y.mean().backward()
    """
    assert found(text) == [("warning", "option", "when `twice` is true")]


def test_two_separate_tests_may_exclude_each_other():
    text = """
        y = w.exp()
        if settings["early"]:
            y.sum().backward()
        if settings["late"]:
            y.mean().backward()
    """
    assert found(text) == []


def test_a_default_is_an_option():
    text = """
        class Gate(torch.nn.Module):
            def __init__(self, shift=False):
                super().__init__()
                self.shift, self.mix = shift, torch.nn.Linear(3, 3)

            def forward(self, x):
                y = self.mix(x).sigmoid()
                if self.shift:
                    y += 1
                return y
    """
    assert found(text) == [("warning", "usual", "when `Gate` is trained, when `shift` is changed from its default")]


def test_a_cut_under_a_test_of_its_own_is_meant():
    text = """
        body, head = torch.nn.Linear(3, 3), torch.nn.Linear(3, 1)
        optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()])
        features = body(torch.ones(3))
        if settings["probe"]:
            features = features.detach()
        head(features).sum().backward()
        optimizer.step()
    """
    assert found(text) == []


def test_a_branch_that_no_caller_takes_is_an_option():
    text = """
        def fit(twice):
            loss = torch.ones(3, requires_grad=True).exp().sum()
            loss.backward()
            if twice:
                loss.backward()
        fit(False)
    """
    assert found(text) == [("warning", "option", "when `twice` is true")]


def test_a_guess_gets_no_fix():
    text = """
        def slopes(critic, action):
            critic.parameters()
            action = action.detach().requires_grad_()
            first, second = critic(action)
            return torch.autograd.grad(first.sum(), action), torch.autograd.grad(second.sum(), action)
    """
    (finding,) = check_text(HEAD + textwrap.dedent(text))
    assert (finding.severity, finding.ground, finding.fixes) == ("hint", "guessed", ())


def test_a_model_is_called_what_the_user_calls_it():
    text = """
        class Net(torch.nn.Sequential):
            def cost(self, x):
                return self(x).sum()
        net, x = Net(torch.nn.Linear(3, 3), torch.nn.Dropout()), torch.ones(3)
        optimizer = torch.optim.SGD(net.parameters())
        for _ in range(20):
            optimizer.zero_grad()
            net.cost(x).backward()
            optimizer.step()
            net.eval()
            with torch.no_grad():
                print(net(x).sum().item())
    """
    (finding,) = check_text(HEAD + textwrap.dedent(text))
    assert finding.message.startswith("`net` is left in evaluation mode")


@pytest.mark.parametrize(("ending", "severity"), [("zero_grad()", "hint"), ("state_dict()", "warning")])
def test_an_unknown_optimizer_may_be_the_projects_own_that_clears(tmp_path, ending, severity):
    (tmp_path / "wrap.py").write_text(f"class Own:\n def step(self):\n  self.inner.step()\n  self.inner.{ending}\n")
    loop = "import torch\ndef fit(net, opt, data):\n for x in data:\n  net(x).sum().backward()\n  opt.step()\n"
    (tmp_path / "fit.py").write_text(loop)
    (finding,) = Analysis(Project(tmp_path, cache=False)).check(tmp_path / "fit.py").findings
    assert (finding.code, finding.severity) == ("missing-zero-grad", severity)


@pytest.mark.parametrize(("user", "codes"), [("sample.py", []), ("test_guide.py", ["view-misuse"])])
def test_a_function_that_a_project_has_left_unused_is_not_differentiated(tmp_path, user, codes):
    guide = "import torch\ndef steer(out):\n plain, led = torch.chunk(out, 2)\n led[:3] = plain[:3]\n return led\n"
    (tmp_path / "guide.py").write_text(guide)
    (tmp_path / user).write_text("from guide import *\n")
    findings = Analysis(Project(tmp_path, cache=False)).check(tmp_path / "guide.py").findings
    assert [each.code for each in findings] == codes


def test_a_branch_that_only_a_refused_call_leads_into_proves_nothing():
    text = """
        if settings["double"]:
            w = w + w
        w.requires_grad_(False)
        if not w.is_leaf:
            torch.ones(()).backward()
    """
    assert [each[:2] for each in found(text)] == [("warning", "option")] * 2
