"""No fix assigns to what cannot be assigned to."""

import textwrap

import pytest

from leaflint.analysis import check_text
from leaflint.source.edits import apply_edits

HOLDERS = {
    "attribute": """
        class Holder:
            def __init__(self, value):
                self.value = value
    """,
    "property": """
        class Holder:
            def __init__(self, value):
                self._value = value
            @property
            def value(self):
                return self._value
    """,
    "frozen": """
        @dataclasses.dataclass(frozen=True)
        class Holder:
            value: torch.Tensor
    """,
    "named tuple": "Holder = collections.namedtuple('Holder', 'value')",
}
PROGRAM = """
import collections, dataclasses, torch
{holder}
w = torch.ones(3, requires_grad=True)
held = Holder(w.exp())
held.value.mul_(2)
held.value.sum().backward()
"""


def after_each_fix(kind):
    text = PROGRAM.format(holder=textwrap.dedent(HOLDERS[kind]))
    (finding,) = check_text(text)
    return [apply_edits(text, fix.edits) for fix in finding.fixes]


def test_a_plain_attribute_is_assigned_to():
    assert any("held.value = " in text for text in after_each_fix("attribute"))


@pytest.mark.parametrize("kind", ["property", "frozen", "named tuple"])
def test_a_read_only_one_is_not(kind):
    assert not any("held.value = " in text for text in after_each_fix(kind))
