"""The status of each place that trains."""

import pytest

from leaflint.explore.engine import examine
from leaflint.project.project import Project
from tests.fixtures.labels import PROGRAMS

UNKNOWN = {program.name: program.text for program in PROGRAMS if program.name.startswith("unknown/")}
HOOK = """\
import lightning, torch, zoo
class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = {net}
    def training_step(self, batch, index):
        return self.net(torch.ones(2)).sum()
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
"""


LINEAR = "import torch, helpers\nnet = torch.nn.Linear(2, 2)\noptimizer = torch.optim.SGD(net.parameters())\n"
BACKWARD = "net(torch.ones(2)).sum().backward()"


@pytest.fixture
def sites_of(tmp_path):
    def run(text):
        (tmp_path / "train.py").write_text(text, encoding="utf-8")
        project = Project(tmp_path, cache=False)
        file = project.load(tmp_path / "train.py")
        sites = examine(file, project, fixes=False).coverage.sites(file)
        assert all(bool(site.unknown) == (site.status != "followed") for site in sites)
        return sites

    return run


@pytest.fixture
def statuses(sites_of):
    return lambda text: [site.status for site in sites_of(text)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("six_blocks", ["followed"]),
        ("factory_trains", ["partly"]),
        ("optimizer_in_a_dict", ["partly"]),
        ("unknown_base_trains", ["partly"]),
        ("loaded_model_retains_its_graph", ["partly", "partly"]),
        ("penalty_with_create_graph", ["partly", "partly"]),
        ("optimizers_step_in_alternation", ["partly", "partly"]),
        ("long_setup", ["partly"]),
        ("training_behind_a_switch", ["partly"]),
    ],
)
def test_a_step_on_an_unknown_model_is_reached_and_partly_followed(statuses, name, expected):
    assert statuses(UNKNOWN[f"unknown/{name}"]) == expected


@pytest.mark.parametrize(("net", "status"), [("torch.nn.Linear(2, 2)", "followed"), ("zoo.build()", "partly")])
def test_a_frameworks_training_step_has_a_status(statuses, net, status):
    assert statuses(HOOK.format(net=net)) == [status]


def test_a_step_after_the_end_of_the_program_is_unreached(statuses):
    text = "import torch\nx = torch.ones(1, requires_grad=True)\nx.backward()\nraise SystemExit\nx.backward()\n"
    assert statuses(text) == ["followed", "unreached"]


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        (f"{BACKWARD}\noptimizer.step()", "followed"),
        (BACKWARD, "followed"),
        (f"{BACKWARD}\nhelpers.finish(optimizer)", "partly"),
        (f"{BACKWARD}\nif False:\n    optimizer.step()", "partly"),
        ("net(torch.load('rows.pt')['x'].to('cpu')).sum().backward()\noptimizer.step()", "followed"),
        ("net(helpers.encoder()(torch.ones(2))).sum().backward()\noptimizer.step()", "partly"),
    ],
)
def test_followed_needs_the_step_and_the_models_but_not_the_data(statuses, rest, status):
    assert statuses(LINEAR + rest) == [status]


@pytest.mark.parametrize(
    "training",
    [
        "optimizer = torch.optim.SGD(net.parameters())\nnet(**batch).loss.backward()\noptimizer.step()",
        "transformers.Trainer(model=net, train_dataset=batch).train()",
    ],
)
def test_a_described_librarys_model_counts_as_seen(statuses, training):
    start = "import torch, transformers\nnet = transformers.AutoModelForCausalLM.from_pretrained('tiny')\n"
    assert statuses(f"{start}batch = torch.load('batch.pt')\n{training}") == ["followed"]


@pytest.mark.parametrize(
    ("rest", "line", "words"),
    [
        (f"if False:\n    {BACKWARD}", 4, "this test is false"),
        (f"for _ in []:\n    {BACKWARD}", 4, "this loop has no turn"),
        (f"print(1)\nraise SystemExit\n{BACKWARD}", 5, "leaves here"),
        (f"def train():\n    return\n    {BACKWARD}", 5, "leaves here"),
        (f"print(undefined)\n{BACKWARD}", 4, "`undefined`"),
        ("helpers.tape().backward(1, 2)", 4, "not known to be PyTorch's backward"),
    ],
)
def test_a_step_that_was_not_reached_says_why(sites_of, rest, line, words):
    (site,) = sites_of(LINEAR + rest)
    (reason,) = site.unknown
    assert (site.status, reason.span.line) == ("unreached", line) and words in reason.message


def test_an_engine_whose_settings_weigh_the_loss_still_runs_backward(statuses):
    text = """import torch
def fit(engine, net, optimizer, rows):
    engine.backward(net(rows).mean() + torch.ones(()) * engine.settings.weight, net, optimizer)
"""
    assert statuses(text) == ["partly"]


def test_a_method_that_leads_to_a_backward_is_no_step_of_its_own(statuses):
    text = f"""import abc
{LINEAR}class Own(abc.ABC):
    def training_step(self):
        self.update()
    def update(self):
        {BACKWARD}
        optimizer.step()
"""
    assert len(statuses(text)) == 1
