"""The GitHub Action's script, with the variables that action.yml gives it, in a shallow clone."""

import json
import os
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from tests.cli.programs import CARRIED, GATE
from tests.cli.test_since import commit, git

ROOT = Path(__file__).parents[2]


def test_it_gates_on_new_findings(tmp_path):
    (tmp_path / "origin").mkdir()
    commit(tmp_path / "origin", {"my code/old.py": GATE, "other/left_out.py": "x = 1\n"})
    git(tmp_path / "origin", "branch", "base")
    commit(tmp_path / "origin", {"my code/new.py": CARRIED, "other/left_out.py": CARRIED})
    git(tmp_path, "clone", "--depth=1", (tmp_path / "origin").as_uri(), "clone")
    # test_install.py holds the installing itself.
    (tmp_path / "leaflint/bin").mkdir(parents=True)
    (tmp_path / "leaflint/bin/leaflint").symlink_to(Path(sys.executable).with_name("leaflint"))

    step = YAML(typ="safe").load(ROOT / "action.yml")["runs"]["steps"][-1]
    given = {"inputs.paths": "my code\n", "inputs.since": "origin/base", "inputs.sarif-file": "$(false) out.sarif"}
    given["steps.python.outputs.python-path"] = sys.executable
    variables = {name: given[expression.strip("${} ")] for name, expression in step["env"].items()}
    variables |= {"GITHUB_ACTION_PATH": str(ROOT), "RUNNER_TEMP": str(tmp_path)}
    done = subprocess.run(
        ["bash", "-c", step["run"]], cwd=tmp_path / "clone", env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 1, done.stderr
    assert [line.split(",")[1] for line in done.stdout.splitlines()] == ["file=my code/new.py"]
    assert len(json.loads((tmp_path / "clone/$(false) out.sarif").read_text())["runs"][0]["results"]) == 1
