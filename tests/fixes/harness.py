"""Applies fixes to programs in memory, and reads the examples."""

from dataclasses import dataclass
from pathlib import Path

from leaflint.analysis import Analysis
from leaflint.fixer import Fixer
from leaflint.project.project import Project

ROOT = Path("/leaflint-in-memory")
PRELUDE = "import torch\nfrom torch import nn\n\n"


@dataclass(frozen=True)
class Example:
    name: str
    choice: str
    """Part of the title of the fix to apply. Empty for what `--fix --unsafe-fixes` does."""
    before: str
    after: str


def load(text):
    project = Project(ROOT, cache=False)
    project.set_overlay(ROOT / "program.py", text)
    return project, ROOT / "program.py"


def fixed(text, *, unsafe=True):
    project, path = load(text)
    fixer = Fixer(project, unsafe=unsafe)
    fixer.fix(path)
    return fixer.changes[path][1].text if fixer.changes else text


def findings(text):
    project, path = load(text)
    return Analysis(project).check(path).findings


def offered(text):
    """Each verified fix, with the text after it."""
    project, path = load(text)
    analysis = Analysis(project)
    fixes = [fix for finding in analysis.check(path).findings for fix in analysis.verified_fixes(finding, path)]
    return {fix: project.load(path).edited(fix.edits).text for fix in fixes}


def sides(diff):
    """The two texts of a diff that shows every line, after a mark of two characters."""
    lines = diff.strip("\n").split("\n")
    return tuple("".join(f"{line[2:]}\n" for line in lines if line[:1] != other) for other in "+-")


def _examples(path, prelude=PRELUDE):
    for section in path.read_text(encoding="utf-8").split("## ")[1:]:
        heading, _, diff = section.partition("\n")
        name, _, choice = heading.partition(" | ")
        yield Example(f"{path.stem}: {name}", choice, *(prelude + side for side in sides(diff)))


EXAMPLES = [each for path in sorted(Path(__file__).with_name("examples").glob("*.diff")) for each in _examples(path)]
REFERENCES = [
    each
    for path in sorted(Path(__file__).with_name("reference").glob("*.diff"))
    for each in _examples(path, f"import numpy as np\nimport torch.nn.functional as F\n{PRELUDE}")
]
