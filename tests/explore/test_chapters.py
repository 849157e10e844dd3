"""A long script is split only where nothing is carried over, and its length changes no finding."""

import pytest

from leaflint.analysis import Analysis
from leaflint.explore.entry_points.chapters import chapters_of
from leaflint.project.project import Project
from scripts import shapes

FILLER = "".join(f"filler{n} = torch.ones({n}).sum()\n" for n in range(70))
LEAF = "torch.ones(2, requires_grad=True)"
CARRIED = {
    "a variable": (f"w = {LEAF}", "w.numpy()"),
    "a global of a function": (f"w = {LEAF}\ndef show():\n    w.numpy()", "show()"),
    "a global that a function sets": (f"w = None\ndef make():\n    global w\n    w = {LEAF}\nmake()", "w.numpy()"),
    "a class's attribute": (f"class Box: ...\nBox.w = {LEAF}", "Box.w.numpy()"),
    "a class's list": (f"class Box:\n    kept = []\nBox.kept.append({LEAF})", "Box.kept[0].numpy()"),
    "a default": (f"def keep(kept=[]):\n    return kept\nkeep().append({LEAF})", "keep()[0].numpy()"),
    "a variable that only one branch binds anew": (f"w = {LEAF}", "if False:\n    w = 1\nw.numpy()"),
    "a module of the project": (f"import shared\nshared.kept.append({LEAF})", "shared.kept[0].numpy()"),
    "the grad mode": ("torch.set_grad_enabled(False)", f"({LEAF} * 2).sum().backward()"),
    "a constant": ("LEARNS = True", "torch.ones(2, requires_grad=LEARNS).numpy()"),
}


def findings_in(folder, files):
    analysis = Analysis(Project(shapes.write(files, folder), cache=False))
    path = folder / [*files][-1]
    return [
        (f.code, f.severity, len(analysis.project.load(path).lines) - f.span.line)
        for f in analysis.check(path).findings
    ]


@pytest.mark.parametrize(("first", "last"), CARRIED.values(), ids=list(CARRIED))
def test_what_is_carried_over_is_not_lost(tmp_path, first, last):
    short, long = (
        findings_in(tmp_path / name, {"shared.py": "kept = []", "a.py": f"import torch\n{first}\n{middle}{last}\n"})
        for name, middle in (("short", ""), ("long", 3 * FILLER))
    )
    assert [code for code, *_ in long] == [code for code, *_ in short] != []


@pytest.mark.parametrize("shape", [shapes.pasted, shapes.cells])
def test_more_of_the_same_gives_more_chapters_and_no_other_finding(tmp_path, shape):
    files = shape(3)
    assert findings_in(tmp_path, files) == findings_in(tmp_path / "short", shape(1)) != []
    project = Project(tmp_path)
    assert len(chapters_of(project.load(tmp_path / [*files][-1]), project)) > 2
