import json
import re

import pytest

from leaflint.cli.formats import Places, render
from leaflint.cli.terminal import Painter
from leaflint.project.project import Project
from leaflint.rules.finding import Finding, Fix, Safety, Severity
from leaflint.source.span import Edit, Label, Span
from tests.cli.programs import GATE, MODEL, TRAINING
from tests.project.trees import write_tree
from tests.source.notebooks import notebook

CODE = "\n" * 8 + "y = x.exp()\ny[0] = 1\n\n\ny.sum().backward()\n"


def story(path):
    return Finding(
        "inplace-saved",
        Severity.ERROR,
        "`y` is changed",
        Span(path, 10, 1, 10, 5),
        "changed here",
        (Label(Span(path, 9, 5, 9, 12), "saved"), Label(Span(path, 13, 1, 13, 19), "raises")),
        (Fix("change a copy", Safety.SAFE, (Edit(Span(path, 9, 12, 9, 12), ".clone()"),)),),
    )


def report(name, root, path, text, finding):
    project = Project(root)
    project.set_overlay(path, text)
    return render(name, [finding], Places(project), Painter(colour=False))


def test_full(tmp_path):
    path = tmp_path / "a.py"
    assert report("full", tmp_path, path, CODE, story(path)).splitlines() == [
        "error[inplace-saved]: `y` is changed",
        "  --> a.py:10:1",
        " 9 | y = x.exp()",
        "   |     ------- saved",
        "10 | y[0] = 1",
        "   | ^^^^ changed here",
        "  --> a.py:13:1",
        "13 | y.sum().backward()",
        "   | ------------------ raises",
        "   = fix: change a copy",
    ]


def test_full_keeps_its_marks_under_tabs_wide_characters_and_controls(tmp_path):
    path = tmp_path / "a\x1b.py"
    finding = Finding("no-graph", Severity.HINT, "odd\x07", Span(path, 1, 9, 2, 2), advice="think")
    assert report("full", tmp_path, path, "\t'模\x1b' + f(\n)", finding).splitlines() == [
        "hint[no-graph]: odd\\x07",
        " --> a\\x1b.py:1:9",
        "1 |     '模\\x1b' + f(",
        "  |                ^^",
        "  = help: think",
    ]


def test_full_shows_only_part_of_a_very_long_line(tmp_path):
    path = tmp_path / "a.py"
    finding = Finding("no-graph", Severity.HINT, "", Span(path, 1, 1001, 1, 1002))
    code, marks = report("full", tmp_path, path, "a" * 1000 + "X" + "b" * 1000, finding).splitlines()[2:]
    assert (len(code) < 220, code.index("X")) == (True, marks.index("^"))


def test_json(tmp_path):
    def place(line, column, end_column):
        return {"path": "a.py", "line": line, "column": column, "end_line": line, "end_column": end_column}

    path = tmp_path / "a.py"
    assert json.loads(report("json", tmp_path, path, CODE, story(path))) == [
        {
            "code": "inplace-saved",
            "severity": "error",
            "ground": "proved",
            "message": "`y` is changed",
            **place(10, 1, 5),
            "related": [{"message": "saved", **place(9, 5, 12)}, {"message": "raises", **place(13, 1, 19)}],
            "fixes": [
                {"title": "change a copy", "safety": "safe", "edits": [{**place(9, 12, 12), "text": ".clone()"}]}
            ],
        }
    ]


def test_github_cannot_be_given_commands_by_a_file_name(tmp_path):
    path = tmp_path / "5%,\n::stop.py"
    (line,) = report("github", tmp_path, path, CODE, story(path)).splitlines()
    assert line.startswith(
        "::error title=leaflint (inplace-saved),file=5%25%2C%0A%3A%3Astop.py,line=10,endLine=10,col=1,endColumn=5::"
    )
    assert line.endswith("raises%0Afix: change a copy")


def test_sarif(tmp_path):
    path = tmp_path / "é b.py"
    (run,) = json.loads(report("sarif", tmp_path, path, CODE, story(path)))["runs"]
    (result,) = run["results"]
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"] == "inplace-saved"
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "%C3%A9%20b.py"},
        "region": {"startLine": 10, "startColumn": 1, "endLine": 10, "endColumn": 5},
    }
    assert [each["message"]["text"] for each in result["relatedLocations"]] == ["saved", "raises"]
    assert result["fixes"][0]["artifactChanges"][0]["replacements"][0]["insertedContent"] == {"text": ".clone()"}


def sarif_results(leaflint):
    return json.loads(leaflint("check", "--output-format", "sarif").out)["runs"][0]["results"]


def test_sarif_tells_the_story_in_order_and_links_to_it(leaflint, tmp_path):
    write_tree(tmp_path, {"a.py": GATE})
    (result,) = sarif_results(leaflint)
    (flow,) = result["codeFlows"][0]["threadFlows"]
    assert [step["location"]["physicalLocation"]["region"]["startLine"] for step in flow["locations"]] == [5, 6, 10]
    assert "[sigmoid saves its result for backward](1); [raises " in result["message"]["text"]


def test_sarif_fingerprints_outlast_moves_and_tell_twins_apart(leaflint, tmp_path):
    twice = "import torch\nw = torch.ones(1, requires_grad=True)\nw.numpy()\nw.numpy()\n"
    write_tree(tmp_path, {"a.py": GATE, "b.py": twice})
    before = [result["partialFingerprints"]["statement/v1"] for result in sarif_results(leaflint)]
    write_tree(tmp_path, {"a.py": "import os\n\n" + GATE.replace(" = 1.0", "=1.  # open")})
    assert [result["partialFingerprints"]["statement/v1"] for result in sarif_results(leaflint)] == before
    assert len(set(before)) == 3


def test_a_notebooks_places_name_their_cells(leaflint, tmp_path):
    write_tree(tmp_path, {"a.ipynb": json.dumps(notebook("!nvidia-smi", MODEL, "%%time\n" + TRAINING))})
    (finding,) = json.loads(leaflint("check", "--output-format", "json").out)
    assert (finding["cell"], finding["line"]) == (3, 6)
    assert (4, 2) in [(label["cell"], label["line"]) for label in finding["related"]]
    assert "--> a.ipynb:cell 3:6:5\n5 |     opening = torch.sigmoid(features)\n" in leaflint("check").out


def test_colour_obeys_the_environment(leaflint, tmp_path, monkeypatch):
    write_tree(tmp_path, {"a.py": GATE})
    assert "\x1b" not in leaflint("check").out
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[1;31merror" in leaflint("check").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in leaflint("check").out


@pytest.mark.parametrize("marker", [".git/HEAD", ".git", None])
def test_github_gets_paths_from_the_root_of_the_repository(leaflint, tmp_path, monkeypatch, marker):
    write_tree(tmp_path, {"src/a.py": GATE, "lib/b.py": GATE, marker or "README": ""})
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path.parent if marker else tmp_path))
    monkeypatch.chdir(tmp_path / "src")
    annotations = leaflint("check", "--output-format", "github", ".", "../lib").out
    assert re.findall("file=([^,]+)", annotations) == ["lib/b.py", "src/a.py"]
    assert set(re.findall('"uri": "(.*)"', leaflint("check", "--output-format", "sarif").out)) == {"src/a.py"}
    assert json.loads(leaflint("check", "--output-format", "json").out)[0]["path"] == "a.py"
