"""A fault of leaflint's own costs little, and is recorded."""

import json

import pytest

from leaflint.explore import certainty
from leaflint.explore.entry_points import starting
from leaflint.rules import registry
from tests.project.trees import write_tree

PROGRAM = """\
import torch


def first():
    return torch.tensor([1, 2], requires_grad=True)


def second():
    return torch.tensor([3, 4], requires_grad=True)
"""


def fail(*_):
    raise ZeroDivisionError("planted")


def break_the_model(monkeypatch):
    run = starting.run

    def faulty(world, entry):
        return fail() if entry.function and entry.function.name == "first" else run(world, entry)

    monkeypatch.setattr(starting, "run", faulty)


def break_a_rule(monkeypatch):
    checks = registry.checks()
    monkeypatch.setattr(registry, "checks", lambda: [fail, *checks])


def break_a_verdict(monkeypatch):
    examine = certainty.Examiner.grounds_of

    def faulty(examiner, run, diagnosis):
        return fail() if run.entry.function.name == "first" else examine(examiner, run, diagnosis)

    monkeypatch.setattr(certainty.Examiner, "grounds_of", faulty)


def break_a_repair(monkeypatch):
    repairs = registry.repairs_of("integer-grad")
    monkeypatch.setattr(registry, "repairs_of", lambda code: (fail, *repairs))


@pytest.mark.parametrize(
    ("plant", "lines"),
    [(break_the_model, [9]), (break_a_rule, [5, 9]), (break_a_verdict, [9]), (break_a_repair, [5, 9])],
)
def test_other_findings_and_fixes_survive(leaflint, tmp_path, monkeypatch, take_faults, plant, lines):
    write_tree(tmp_path, {"a.py": PROGRAM})
    plant(monkeypatch)
    run = leaflint("check", "--output-format", "json")
    assert [(found["line"], bool(found["fixes"])) for found in json.loads(run.out)] == [(n, True) for n in lines]
    assert "a.py:4: internal error ZeroDivisionError('planted')" in run.err
    assert "in fail\n" in take_faults()
