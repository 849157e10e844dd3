"""A fix in another file than the one that shows the fault."""

from leaflint.analysis import Analysis
from leaflint.project.project import Project
from leaflint.source.edits import apply_edits

HELPER = "import numpy as np\n\n\nclass Total:\n    def forward(self, raw):\n        return sum(np.exp(raw))\n"
MAIN = "import torch\nfrom helper import Total\nTotal().forward(torch.ones(3, requires_grad=True) * 2).backward()\n"


def test_numpy_inside_another_call_becomes_torch_in_a_file_without_torch(tmp_path):
    (tmp_path / "helper.py").write_text(HELPER)
    (tmp_path / "main.py").write_text(MAIN)
    (finding,) = Analysis(Project(tmp_path, cache=False)).check(tmp_path / "main.py").findings
    fixed = [apply_edits(HELPER, fix.edits) for fix in finding.fixes]
    assert any("import torch" in text and "sum(torch.exp(raw))" in text for text in fixed)
