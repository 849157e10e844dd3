"""The whole command on tiny repositories. The leaflint that is measured is the real one, and a commit that is blind."""

import shutil
import subprocess
from pathlib import Path

import pytest

from scripts.yardstick import __main__ as command
from scripts.yardstick.checker import Result
from scripts.yardstick.importers import with_users
from scripts.yardstick.report import Comparison

ROOT = Path(__file__).parents[2]
TRAIN = """\
import torch
model = torch.nn.Linear(2, 1)
loss = model(torch.ones(2)).sigmoid().sum()
loss.backward()
"""
BUGGY = "import torch\ntorch.ones(1, requires_grad=True).numpy()\n"


def commit(repository, files):
    for name, text in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Change", "--no-gpg-sign"]):
        subprocess.run([*git, *arguments], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@pytest.fixture(scope="module")
def ground(tmp_path_factory):
    top = tmp_path_factory.mktemp("yardstick")
    blind = {"server/leaflint/__main__.py": "print([])", "server/leaflint/analysis.py": "class FixVerifier: ..."}
    commit(top / "leaflint", blind | {"server/leaflint/__init__.py": ""})
    shutil.copytree(ROOT / "server", top / "leaflint/server", dirs_exist_ok=True)

    clone = top / "clones/some+net"
    buggy = commit(clone, {"train.py": TRAIN, "plot.py": BUGGY, "twice.py": TRAIN + "loss.backward(); pass\n"})
    unmended = commit(clone, {"plot.py": BUGGY + "\n"})
    fixed = commit(clone, {"plot.py": BUGGY.replace(".numpy", ".detach().numpy")})
    bugs = [(fixed, 2, "mended"), (unmended, 2, "unmended"), (fixed, 1, "elsewhere")]
    (top / "projects.tsv").write_text(f"repo\tcommit\nsome/net\t{buggy}\nabsent/gan\t{buggy}\n")
    (top / "wild.tsv").write_text(f"repo\tcommit\nsome/net\t{buggy}\n")
    (top / "judged.tsv").write_text(
        "repo\tpath\tline\tcode\tverdict\n"
        "some/net\tplot.py\t2\tnumpy-grad\tharmless\n"
        "some/net\ttrain.py\t4\tstep-order\treal\n"
        "other/net\ttwice.py\t5\tsecond-backward\tfalse\n"
    )
    for part, rows in {"history": bugs, "mined": [(fixed, 2, "mended"), (fixed, 2, "recent")]}.items():
        (top / f"{part}.tsv").write_text(
            "repo\tbuggy_commit\tfix_commit\tpath\tlines\tfamily\n"
            + "".join(f"some/net\t{buggy}\t{fix}\tplot.py\t{line}\t{family}\n" for fix, line, family in rows)
        )
    return top


@pytest.fixture
def measure(ground, monkeypatch, capsys):
    monkeypatch.setattr(command, "_REPOSITORY", ground / "leaflint")

    def run(arguments):
        places = [str(ground / "clones"), "--tables", str(ground), "--work", str(ground / "work")]
        status = command.main([*places, "--against", "HEAD", *arguments.split()])
        return status, [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return run


def test_a_seed_counts_only_for_a_finding_that_is_new(measure, ground):
    status, lines = measure(f"--part seeded --project net --kind backward_twice --each 9 --leave {ground}/left")
    assert status == 0 and "all first kinds 0 of 3 1 of 3" in lines
    assert "found backward_twice some/net train.py:4" in lines
    assert "missed backward_twice some/net twice.py:5" in lines
    (left,) = ground.glob("left/*/backward_twice-train-4/train.py")
    assert left.read_text().endswith("loss.backward(); loss.backward()\n")
    assert {path.read_text() for path in ground.glob("work/trees/*/train.py")} == {TRAIN}


def test_a_historical_bug_must_be_on_its_lines_and_gone_at_the_fix(measure):
    _, lines = measure("--part history")
    assert {"mended 0 of 1 1 of 1", "unmended 0 of 1 0 of 1", "elsewhere 0 of 1 0 of 1"} <= set(lines)


def test_mined_bugs_are_scored_apart_from_the_first_list(measure):
    _, lines = measure("--part history --part mined --kind mended --kind recent")
    assert [line for line in lines if line.startswith("all bugs")] == [
        "all bugs 0 of 1 1 of 1",
        "all bugs 0 of 2 2 of 2",
    ]


def test_added_findings_are_listed_and_a_missing_clone_is_named(measure):
    status, lines = measure("--part projects")
    assert lines[0].startswith("+ some/net plot.py:2:1: error[numpy-grad]")
    assert "all findings 0 2 2 added, 0 removed, 0 changed" in lines
    assert status == 2 and lines[-1].startswith("Left out of projects: absent/gan: no clone; run `git clone ")


def test_findings_are_counted_by_verdict_and_a_lost_real_one_is_named(measure):
    _, lines = measure("--part wild")
    assert {"real 0 0", "harmless 0 1", "false 0 0", "unjudged 0 1", "real, and lost 1 1"} <= set(lines)
    assert {"numpy-grad proved 0 1 0 0", "second-backward proved 0 0 0 1"} <= set(lines)
    assert "LOST step-order some/net train.py:4" in lines


def test_a_version_that_crashes_is_not_scored(measure, ground, monkeypatch):
    commit(ground / "broken", {"server/leaflint/__main__.py": "1 / 0", "server/leaflint/__init__.py": ""})
    monkeypatch.setattr(command, "_REPOSITORY", ground / "broken")
    status, lines = measure("--part projects --project net")
    assert status == 2 and lines[-1] == "ZeroDivisionError: division by zero"


@pytest.mark.parametrize("arguments", ["--kind nonsense", "--project nonsense", "--commit nonsense"])
def test_a_wrong_name_is_an_error(measure, capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        measure(f"--part seeded {arguments}")
    assert "nonsense" in capsys.readouterr().err


def test_a_reworded_finding_is_neither_added_nor_removed():
    def result(*findings):
        return Result([{"code": "c", "path": "p", "line": line, "message": text} for line, text in findings], 1, [])

    old, new = result((1, "same"), (2, "old"), (3, "gone")), result((1, "same"), (2, "new"), (4, "come"))
    changes = Comparison("projects", "net", old, new).changes()
    assert [(sign, finding["line"]) for sign, finding in changes] == [("-", 3), ("~", 2), ("+", 4)]


def test_a_file_is_checked_with_the_scripts_that_reach_it():
    texts = {
        "far.py": "import nets\nloss.backward()",
        "nets/__init__.py": "from .layers import Block",
        "nets/layers.py": "",
        "other.py": "loss.backward()",
        "near.py": "from nets.layers import Block\nif __name__ == '__main__': ...",
    }
    assert with_users("nets/layers.py", texts) == ["nets/layers.py", "near.py", "far.py"]
