"""The registry of libraries agrees with their descriptions, and loads none before it is needed."""

import subprocess
import sys
from importlib import import_module

import pytest

from leaflint.analysis import Analysis
from leaflint.libraries.registry import LIBRARIES
from leaflint.project.project import Project
from tests.fixtures.labels import PROGRAMS

DESCRIPTIONS = {module: import_module(module).DESCRIPTION for module in LIBRARIES.modules}


@pytest.mark.parametrize("module", DESCRIPTIONS)
def test_a_description_is_loaded_for_every_name_that_it_covers(module):
    description, marks = DESCRIPTIONS[module], LIBRARIES.modules[module]
    bases = [name for base in description.bases for name in base.names.split()]
    names = [*description.functions, *description.families, *description.annotations, *bases]
    assert [name for name in names if not name.startswith(marks)] == []


def test_the_registry_lists_the_hooks_and_the_annotations():
    hooks = [pair for each in DESCRIPTIONS.values() for base in each.bases for pair in base.hooks.items()]
    assert {name for name, hook in hooks if hook.role == "trains"} == LIBRARIES.training_hooks
    assert {name for name, hook in hooks if hook.role != "evaluates"} == LIBRARIES.entry_hooks
    annotated = {name.rpartition(".")[2] for each in DESCRIPTIONS.values() for name in each.annotations}
    assert annotated == LIBRARIES.annotated_names


def test_plain_torch_loads_no_description():
    program = (
        "import sys; from leaflint.analysis import check_text;"
        "assert check_text('import torch\\ntorch.ones(1).backward()'); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert DESCRIPTIONS.keys() & set(loaded) == set()


@pytest.mark.parametrize(
    ("requirement", "is_called"),
    [
        ("transformers==4.57.6", True),
        ("transformers[torch] >= 4.40", True),
        ("transformers<5", True),
        ("transformers>=5.1", False),
        ("sentence-transformers==3.0", False),
    ],
)
def test_the_requirements_say_whether_the_trainer_calls_its_old_hook(requirement, is_called, tmp_path):
    program = next(each for each in PROGRAMS if each.name == "libraries/trainer_skips_an_old_hook")
    (tmp_path / "train.py").write_text(program.text, encoding="utf-8")
    (tmp_path / "requirements.txt").write_text(f"torch\n{requirement}\n", encoding="utf-8")
    findings = Analysis(Project(tmp_path, cache=False)).check(tmp_path / "train.py").findings
    assert [finding.code for finding in findings] == ([] if is_called else ["stale-optimizer"])
