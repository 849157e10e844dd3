"""How classes get chosen: YAML, Hydra, registries and annotations. And marimo's cells."""

import pytest

from leaflint.analysis import Analysis, check_text
from leaflint.project.project import Project

# Only a run that knows both this class and the loop sees the state that is carried.
NETS = """\
import torch
from torch import nn

class Carries(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.state = nn.GRUCell(2, 2), None

    def forward(self, x):
        self.state = self.cell(x, self.state)
        return self.state

class Plain(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
"""
LOOP = "    for _ in range(9):\n        model(torch.ones(1, 2)).sum().backward()\nmain()\n"
HYDRA = f"""\
import hydra, torch
@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(cfg):
    model = hydra.utils.instantiate(cfg.model)
{LOOP}"""
CARRIES, PLAIN = "_target_: nets.Carries\n", "_target_: nets.Plain\n"
OPTIONS = {"conf/model/carries.yaml": CARRIES, "conf/model/plain.yaml": PLAIN}
FAULT = ["second-backward"]


@pytest.fixture
def report(tmp_path):
    def check(files):
        for name, text in ({"nets.py": NETS} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        found = Analysis(Project(tmp_path, cache=False)).check(tmp_path / "train.py")
        assert found.skipped == []
        return found

    return check


def codes(found):
    return [finding.code for finding in found.findings]


@pytest.mark.parametrize(
    ("config", "more"),
    [
        (f"model:\n  {CARRIES}", {}),
        (f"\ufeffmodel:\r\n  {CARRIES}", {}),
        ("defaults:\n  - model: carries\n", {}),
        (f"defaults:\n  - model: plain\n  - _self_\nmodel:\n  {CARRIES}", {}),
        (f"defaults:\n  - _self_\n  - model: carries\nmodel:\n  {PLAIN}", {}),
        ("defaults:\n  - net@model: big\n", {"conf/net/big.yaml": CARRIES}),
        ("defaults:\n  - model: big\n", {"conf/model/big.yaml": "defaults:\n  - carries\n"}),
        (
            "defaults:\n  - model: plain\n  - experiment: big\n",
            {"conf/experiment/big.yaml": "# @package _global_\ndefaults:\n  - override /model: carries\n"},
        ),
    ],
)
def test_the_class_that_hydra_composes_is_followed(report, tmp_path, config, more):
    from hydra import compose, initialize_config_dir

    found = report({"train.py": HYDRA, "conf/config.yaml": config} | OPTIONS | more)
    with initialize_config_dir(str(tmp_path / "conf"), version_base="1.3"):
        assert compose("config").model._target_ == "nets.Carries"
    assert codes(found) == FAULT
    assert {tmp_path / name for name in ("conf/config.yaml", *more)} <= found.files


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    "config",
    [
        "defaults:\n  - model: plain\n",
        "model: {_target_: nets.Carries",
        "model:\n  _target_: ${choice}\nchoice: nets.Carries\n",
        "model: !!python/object/apply:nets.Carries []\n",
        "model: &loop\n  inner: *loop\n",
        "- model\n",
        "defaults:\n  - config\n",
        "defaults:\n  - model: carries\n  - model: missing\n",
        "defaults: [3, '', {}]\n",
        f"{ALIASES}model:\n  {CARRIES}",
    ],
    ids=range(10),
)
def test_a_configuration_that_cannot_be_read_is_unknown(report, config):
    assert codes(report({"train.py": HYDRA, "conf/config.yaml": config} | OPTIONS)) == []


def test_an_edit_to_the_yaml_changes_the_result(report, tmp_path):
    report({"train.py": HYDRA.removesuffix("main()\n"), "conf/config.yaml": f"model:\n  {PLAIN}"})
    analysis = Analysis(Project(tmp_path, cache=False))
    assert codes(analysis.check(tmp_path / "train.py")) == []
    (tmp_path / "conf/config.yaml").write_text(f"model:\n  {CARRIES}", encoding="utf-8")
    analysis.project.invalidate(tmp_path / "conf/config.yaml")
    assert codes(analysis.check(tmp_path / "train.py")) == FAULT


REGISTRY = """\
MODELS = {}
def register(cls):
    MODELS[cls.__name__.lower()] = cls
    return cls
def build(name):
    if name not in MODELS:
        raise KeyError(name)
    return MODELS.get(name)()
"""


@pytest.mark.parametrize(
    "nets",
    [NETS.replace("class ", "@register\nclass "), f"{NETS}register(Carries)\nregister(Plain)\n"],
    ids=["decorator", "call"],
)
@pytest.mark.parametrize(("name", "expected"), [("carries", FAULT), ("plain", [])])
def test_a_class_that_another_file_registers_is_followed(report, nets, name, expected):
    script = f"import torch, nets\nfrom registry import build\ndef main():\n    model = build({name!r})\n{LOOP}"
    files = {"train.py": script, "registry.py": REGISTRY, "nets.py": f"from registry import register\n{nets}"}
    assert codes(report(files)) == expected


def test_an_unknown_key_does_not_end_the_run(report):
    script = "import sys, torch\nfrom registry import build\nbuild(sys.argv[1])\ntorch.ones(2).sum().backward()\n"
    assert codes(report({"train.py": script, "registry.py": REGISTRY})) == ["no-graph"]


@pytest.mark.parametrize(
    "start",
    [
        "def main():\n    model: Carries = zoo.load()\n",
        "def load() -> Carries:\n    return zoo.load()\ndef main():\n    model = load()\n",
    ],
)
def test_an_annotation_gives_an_unknown_model_its_class(report, start):
    (finding,) = report({"train.py": f"import torch, zoo\nfrom nets import Carries\n{start}{LOOP}"}).findings
    assert (finding.code, finding.severity) == ("second-backward", "warning")


MARIMO = """\
import marimo
app = marimo.App()

@app.cell
def _(y):
    y.sum().backward()
    return

@app.cell(hide_code=True)
def _(torch):
    y = torch.ones(3, requires_grad=True).exp()
    y[0] = 1.0
    return (y,)

@app.cell
def _():
    import torch
    return (torch,)
"""


def test_marimo_cells_run_after_those_that_they_use():
    assert [(f.code, f.span.line) for f in check_text(MARIMO)] == [("inplace-saved", 12)]


def test_a_marimo_cell_that_defines_a_variable_again_is_skipped():
    again = f"{MARIMO}\n@app.cell\ndef _():\n    y = 1\n    return\n"
    assert [f.code for f in check_text(again)] == ["inplace-saved", "syntax-skipped"]


@pytest.mark.parametrize(
    ("built", "expected"),
    [
        ("MODELS.build(dict(type='Carries'))", FAULT),
        ("MODELS.build(dict(type='zoo.Carries'))", FAULT),
        ("MODELS.get('Carries')()", FAULT),
        ("build_from_cfg({}, MODELS, default_args={'type': 'Carries'})", FAULT),
        ("MODELS.build(dict(type='Plain'))", []),
        ("MODELS.build(dict(type='Elsewhere'))", []),
    ],
)
def test_a_registry_of_mmengine_builds_what_another_file_registers(built, expected, report):
    files = {
        "zoo.py": "from mmengine import Registry\nMODELS = Registry('model')\n",
        "nets.py": "from zoo import MODELS\n" + NETS.replace("class ", "@MODELS.register_module()\nclass "),
        "train.py": "import torch, nets\nfrom mmengine import build_from_cfg\nfrom zoo import MODELS\n"
        f"def main():\n    model = {built}\n{LOOP}",
    }
    assert codes(report(files)) == expected


def test_a_registry_of_an_installed_package_builds_the_scripts_own_class(report):
    own = "from mmdet.registry import MODELS\n" + NETS.replace("class ", "@MODELS.register_module()\nclass ")
    assert (
        codes(report({"train.py": f"{own}def main():\n    model = MODELS.build({{'type': 'Carries'}})\n{LOOP}"}))
        == FAULT
    )


@pytest.mark.parametrize(
    "parsed", ["tyro.cli(Options)", "transformers.HfArgumentParser((Options,)).parse_args_into_dataclasses()[0]"]
)
@pytest.mark.parametrize(("default", "expected"), [("carries", FAULT), ("plain", [])])
def test_a_field_of_a_parsed_dataclass_has_its_default(parsed, default, expected, report):
    script = (
        "import dataclasses, nets, torch, transformers, tyro\n"
        f"@dataclasses.dataclass\nclass Options:\n    net: str = dataclasses.field(default='{default}')\n"
        f"def main():\n    model = {{'carries': nets.Carries, 'plain': nets.Plain}}[{parsed}.net]()\n{LOOP}"
    )
    assert codes(report({"train.py": script})) == expected


AGENT = """\
import hydra, importlib, torch
def build(config):
    module, name = config["target"].rsplit(".", 1)
    return getattr(importlib.import_module(module), name)()
class Agent:
    def __init__(self, {parameter}):
        self.model = {model}
    def run(self):
        for _ in range(9):
            self.model(torch.ones(1, 2)).sum().backward()
"""


@pytest.mark.parametrize(
    ("parameter", "model", "config"),
    [
        ("model", "model", "agent:\n  _target_: train.Agent\n  model:\n    _target_: nets.{}\n"),
        ("cfg", "hydra.utils.instantiate(cfg.model)", "_target_: train.Agent\nmodel:\n  _target_: nets.{}\n"),
        ("net", "build(net)", "agent:\n  target: train.Agent\n  params:\n    net:\n      target: nets.{}\n"),
    ],
)
@pytest.mark.parametrize(
    ("net", "owner", "expected"), [("Carries", "train", FAULT), ("Plain", "train", []), ("Carries", "other", [])]
)
def test_a_class_that_only_a_yaml_file_builds_gets_its_arguments(
    parameter, model, config, net, owner, expected, report
):
    config = config.format(net).replace("train.", f"{owner}.")
    found = report({"train.py": AGENT.format(parameter=parameter, model=model), "runs/big.yml": config})
    assert codes(found) == expected
    assert all("big.yml" in finding.message for finding in found.findings)


@pytest.mark.parametrize(("first", "second", "expected"), [("Carries", "Plain", FAULT), ("Plain", "Carries", [])])
def test_a_table_of_classes_is_followed_with_its_first(first, second, expected, report):
    table = f"import nets, sys, torch\nZOO = {{'a': nets.{first}, 'b': nets.{second}}}\n"
    found = report({"train.py": f"{table}def main():\n    model = ZOO[input()]()\n{LOOP}"})
    assert codes(found) == expected
    assert all("is 'a'" in finding.message for finding in found.findings)


def test_a_method_that_is_judged_alone_knows_a_global_table_of_layers(report):
    script = (
        "from torch import nn\nGATES = nn.ModuleDict({'soft': nn.Sigmoid(), 'none': nn.Identity()})\n"
        "class Gate(nn.Linear):\n    def forward(self, x):\n        out = GATES['soft'](super().forward(x))\n"
        "        out *= 2\n        return out\n"
    )
    assert codes(report({"train.py": script})) == ["inplace-saved"]


@pytest.mark.parametrize(("last", "codes"), [("Resize(8)", ["numpy-grad"]), ("ToPILImage()", [])])
def test_torchvisions_transforms_keep_a_graph_unless_they_give_a_picture(check, last, codes):
    text = f"""import numpy, torch
from torchvision import transforms
show = transforms.Compose([transforms.Normalize(0.5, 0.5), transforms.{last}])
numpy.asarray(show(torch.rand(1, 4, 4, requires_grad=True)))
"""
    assert [f.code for f in check({"train.py": text})] == codes
