"""Findings that exist only because jedi says that something from an installed package is a module."""

import pytest

from leaflint.analysis import Analysis
from leaflint.project.project import Project
from tests.project.trees import write_environment

ZOO = {
    "zoo/__init__.py": "from .nets import Wide, Tracker, pretrained, tracker",
    "zoo/transforms.py": "from torch import nn\nclass Flip(nn.Module): ...",
    "zoo/nets.py": """
        from torch import nn

        class Wide(nn.Module):
            def __init__(self):
                self.mix = nn.Linear(2, 2)

        class Tracker:
            def __call__(self, x): ...

        def pretrained(name) -> Wide: ...

        def tracker():
            return Tracker()
    """,
}
PROGRAMS = {
    "class": "import torch, zoo\nmodel = zoo.{cls}()\nmodel(torch.ones(2)).numpy()",
    "factory": "import torch\nfrom zoo import {factory} as make\nmodel = make('b')\nmodel(torch.ones(2)).numpy()",
    "annotation": """\
        import torch, zoo
        def fit(model: zoo.{cls}, x):
            output = model(x)
            print(output.numpy())
            output.sum().backward()
    """,
}
# An argument may have been frozen by its caller, so that one is a warning.
FOUND = {"class": "error numpy-grad", "factory": "error numpy-grad", "annotation": "warning numpy-grad"}


def program(kind, cls="Wide", factory="pretrained"):
    return {"train.py": PROGRAMS[kind].format(cls=cls, factory=factory)}


@pytest.mark.parametrize("kind", PROGRAMS)
def test_the_type_gives_the_finding(check, tmp_path, kind):
    python = write_environment(tmp_path / "env", ZOO)
    assert [f"{f.severity} {f.code}" for f in check(program(kind), python=python)] == [FOUND[kind]]


@pytest.mark.parametrize("kind", PROGRAMS)
def test_there_is_none_without_the_package(check, tmp_path, kind):
    assert check(program(kind), python=write_environment(tmp_path / "env", {})) == []


@pytest.mark.parametrize("kind", PROGRAMS)
def test_there_is_none_for_what_is_not_a_module(check, tmp_path, kind):
    python = write_environment(tmp_path / "env", ZOO)
    assert check(program(kind, "Tracker", "tracker"), python=python) == []


def test_the_projects_own_environment_is_found(check, tmp_path):
    write_environment(tmp_path / "project/.venv", ZOO)
    assert [f.code for f in check(program("factory"))] == ["numpy-grad"]


@pytest.mark.parametrize(
    ("use", "codes"), [("", []), ("torch.optim.SGD(flip.parameters())", ["numpy-grad"])], ids=["applied", "trained"]
)
def test_a_module_that_makes_no_weights_has_none_unless_it_is_trained(check, tmp_path, use, codes):
    text = f"import torch, zoo.transforms\nflip = zoo.transforms.Flip()\n{use}\nflip(torch.ones(2)).numpy()"
    assert [f.code for f in check({"train.py": text}, python=write_environment(tmp_path / "env", ZOO))] == codes


def test_asking_for_parameters_stands_in_for_the_type(check, tmp_path):
    text = "import torch, zoo\nnet = zoo.Wide()\ntorch.optim.SGD(net.parameters())\nnet(torch.ones(2)).numpy()"
    (finding,) = check({"train.py": text}, python=write_environment(tmp_path / "env", {}))
    assert finding.message.endswith("(if what `zoo.Wide` gives has parameters that require grad)")


@pytest.mark.parametrize(("packages", "codes"), [(ZOO, []), ({}, ["numpy-grad"])], ids=["transform", "unknown"])
def test_a_part_of_a_module_is_trainable_unless_its_type_says_otherwise(check, tmp_path, packages, codes):
    text = """\
        import torch, zoo.transforms
        model = torch.nn.Sequential(zoo.transforms.Flip())
        list(model.parameters())
        model(torch.ones(2)).numpy()
    """
    assert [f.code for f in check({"train.py": text}, python=write_environment(tmp_path / "env", packages))] == codes


STEPS_EARLY = """\
import torch, zoo

class Fitter:
    def __init__(self):
        self.net = torch.nn.Linear(3, 1)
        self.optimizer = torch.optim.SGD(self.net.parameters())
        self.part, self.parts = None, None

    def set_up(self):
        self.part = {made}
        self.parts = [{made}]

    def fit(self, batches, given: {cls}):
        made_by_a_library = zoo.{factory}()
        for rows in batches:
            self.optimizer.zero_grad()
            self.net(rows).sum().backward()
            {receiver}.step()
            self.optimizer.step()
"""
TIMERS = {
    "zoo/__init__.py": """
        from torch.optim.lr_scheduler import LRScheduler
        class Warm(LRScheduler): ...
        class Timer: ...
        def warm(): return Warm()
        def timer(): return Timer()
    """
}


@pytest.mark.parametrize("receiver", ["self.part", "self.parts[0]", "given", "made_by_a_library"])
def test_the_class_of_an_object_confirms_a_guess_or_ends_it(tmp_path, receiver):
    python = write_environment(tmp_path / "env", TIMERS)
    project = Project(tmp_path, python=python, cache=False)

    def found(cls, factory):
        path = tmp_path / f"{factory}.py"
        path.write_text(STEPS_EARLY.format(made=f"{cls}()", cls=cls, factory=factory, receiver=receiver))
        return [(f.code, f.ground) for f in Analysis(project).check(path, fixes=False).findings]

    assert found("zoo.Warm", "warm") == [("scheduler-order", "proved")]
    assert found("zoo.Timer", "timer") == []
