import json

import pytest

from leaflint.project.project import Project
from tests.project.trees import write_tree
from tests.source.notebooks import notebook


@pytest.mark.parametrize(
    ("files", "importer", "module", "level", "expected"),
    [
        (["run/model.py", "model.py"], "run/train.py", "model", 0, "run/model.py"),
        (["model.py"], "a/b/train.ipynb", "model", 0, "model.py"),
        (["src/net/__init__.py", "src/net/core.py"], "tests/test.py", "net.core", 0, "src/net/core.py"),
        (["net/__init__.py", "net.py"], "train.py", "net", 0, "net/__init__.py"),
        (["net/__init__.py", "net/a/__init__.py"], "net/a/b.py", "", 2, "net/__init__.py"),
        (["net/a/c.py"], "net/a/b.py", "c", 1, "net/a/c.py"),
        ([], "a.py", "b", 99, None),
        (["models/deep/a.py"], "train.py", "models", 0, "models"),
        (["run/models/a.py", "models.py"], "run/train.py", "models", 0, "models.py"),
        (["run/models/a.py", "models/b.py"], "run/train.py", "models.b", 0, "models/b.py"),
        (["wandb/run.log"], "train.py", "wandb", 0, None),
        (["torch/train.py"], "train.py", "torch", 0, None),
        (["torch/__init__.py"], "run/train.py", "torch", 0, None),
        (["torch/__init__.py"], "train.py", "torch", 0, "torch/__init__.py"),
        (["net/__init__.py", "net/logging.py"], "net/a.py", "logging", 0, None),
        (["setup.py", "__init__.py", "utils.py", "net/__init__.py"], "net/__init__.py", "utils", 0, "utils.py"),
        (["code.py"], "train.py", "code", 0, "code.py"),
        (["loggers/wandb.py"], "loggers/wandb.py", "wandb", 0, None),
        (["run/__init__.py", "run/model.py"], "run/train.py", "model", 0, "run/model.py"),
        (["site-packages/a/__init__.py", "site-packages/b.py"], "site-packages/a/c.py", "b", 0, None),
        (
            ["site-packages/a/__init__.py", "site-packages/a/d.py"],
            "site-packages/a/c.py",
            "a.d",
            0,
            "site-packages/a/d.py",
        ),
    ],
)
def test_resolution(tmp_path, files, importer, module, level, expected):
    project = Project(write_tree(tmp_path, files))
    assert project.resolve(tmp_path / importer, module, level) == (expected and tmp_path / expected)


@pytest.mark.parametrize(
    ("lines", "is_found"),
    [
        ("sys.path.append('core/nets')", True),
        ("sys.path.insert(0, os.path.join(os.path.dirname(__file__), '..', 'core', 'nets'))", True),
        ("top = Path(__file__).parents[1]\nnets = top / 'core' / 'nets'\nsys.path.insert(0, str(nets))", True),
        ("sys.path += ['data', '../core/nets/']", True),
        ("nets = nets + 'core/nets'\nsys.path.append(nets)", True),
        ("sys.path.append('core')", False),
        ("# sys.path.append('core/nets')", False),
    ],
)
def test_a_folder_that_is_added_to_the_path_is_searched(tmp_path, lines, is_found):
    write_tree(tmp_path, {"core/nets/flow.py": "", "run/train.py": f"import sys\n{lines}\nimport flow"})
    found = Project(tmp_path).resolve(tmp_path / "run/train.py", "flow")
    assert found == (tmp_path / "core/nets/flow.py" if is_found else None)


def test_a_packages_member_does_not_see_its_siblings_by_bare_name(tmp_path):
    write_tree(tmp_path, {"net/__init__.py": "", "net/wandb.py": "", "net/a.py": "from .wandb import log"})
    assert Project(tmp_path).resolve(tmp_path / "net/a.py", "wandb") is None


def test_the_result_does_not_depend_on_where_leaflint_starts(tmp_path):
    write_tree(tmp_path, ["pyproject.toml", "model.py", "run/train.py", "elsewhere/a.py"])
    for root in (tmp_path, tmp_path / "run", tmp_path / "elsewhere"):
        assert Project(root).resolve(tmp_path / "run/train.py", "model") == tmp_path / "model.py"


def test_submodules(tmp_path):
    project = Project(write_tree(tmp_path, ["net/__init__.py", "net/a.py", "space/b.py"]))
    assert project.submodule(tmp_path / "net/__init__.py", "a") == tmp_path / "net/a.py"
    assert project.submodule(tmp_path / "space", "b") == tmp_path / "space/b.py"
    assert project.submodule(tmp_path / "net/a.py", "a") is None


def test_new_and_unsaved_files_are_seen(tmp_path):
    project, script, model = Project(tmp_path), tmp_path / "train.py", tmp_path / "model.py"
    assert project.resolve(script, "model") is None
    project.set_overlay(model, "unsaved = 1")
    assert (project.resolve(script, "model"), project.load(model).text) == (model, "unsaved = 1")
    project.clear_overlay(model)
    assert project.resolve(script, "model") is None
    model.write_text("saved = 1")
    project.invalidate(model)
    assert (project.resolve(script, "model"), project.load(model).text) == (model, "saved = 1")


def test_importers_are_the_scripts_that_reach_a_file(tmp_path):
    files = {
        "net/__init__.py": "from .model import Net",
        "net/model.py": "import net.layers as layers",
        "net/layers.py": "from . import model",
        "loop.py": "from net import (\n    other,  # first\n    layers,\n)\nif __name__ == '__main__': pass",
        "train.py": "def main():\n    import os, loop",
        "explore.ipynb": json.dumps(notebook("!ls", "from net import Net")),
        "unrelated.py": "import os",
    }
    project = Project(write_tree(tmp_path, files))

    def importers():
        return [path.name for path in project.importers_of(tmp_path / "net/layers.py")]

    assert importers() == ["loop.py", "train.py", "explore.ipynb"]
    project.set_overlay(tmp_path / "train.py", "")
    assert importers() == ["loop.py", "explore.ipynb"]


@pytest.mark.parametrize(
    ("first_line", "is_found"),
    [
        ("# from .helpers import clear", True),
        ('"""Use it so:\n\nfrom app import train\n"""', True),
        ("print('import app')", True),
        ("from .helpers import clear", False),
        ("import os; import app.helpers", False),
        ("import os, \\\n    app", False),
    ],
)
def test_only_code_makes_a_file_a_member_of_its_package(tmp_path, first_line, is_found):
    write_tree(tmp_path, {"app/__init__.py": "", "app/helpers.py": "", "app/train.py": f"{first_line}\nimport helpers"})
    assert (Project(tmp_path).resolve(tmp_path / "app/train.py", "helpers") is not None) == is_found


def test_an_import_in_a_docstring_makes_no_importer(tmp_path):
    write_tree(tmp_path, {"net.py": "", "train.py": "import net", "about.py": '"""\nimport train\n"""'})
    assert Project(tmp_path).importers_of(tmp_path / "net.py") == [tmp_path / "train.py"]
