"""Every run ends in a verdict, and only what was watched can pass."""

import pytest

from leaflint.probe import ledger, verdict
from tests.debug.audits import audit, copy_input

SOUND = {"steps": 3, "audited": 3, "passes": 3, "optimizers": 1, "parameters": 2, "changed": 2, "rank": 0}
SOUND |= {"unseen": "", "modules": [], "not_checked": [], "recorded_steps": []}


@pytest.mark.parametrize(
    ("watched", "severities", "limit", "failure", "word"),
    [
        ({}, [], 3, "", "pass"),
        ({}, ["hint"], 3, "", "pass"),
        ({}, [], 5, "", "pass"),
        ({}, [], 3, "failed", "pass"),
        ({}, ["hint", "warning"], 3, "", "fail"),
        ({"steps": 0, "audited": 0}, ["error"], 3, "failed", "fail"),
        ({}, [], 5, "failed", "inconclusive"),
        ({}, [], None, "failed", "inconclusive"),
        ({"changed": 0}, [], 3, "", "inconclusive"),
        ({"audited": 0}, [], 3, "", "inconclusive"),
        ({"steps": 0, "audited": 0}, ["hint"], 3, "", "inconclusive"),
    ],
)
def test_the_verdict(watched, severities, limit, failure, word):
    findings = [{"code": "step-order", "severity": severity} for severity in severities]
    judged = verdict.judge(ledger.Outcome(findings, [], [SOUND | watched], True, {}), limit, failure)
    assert judged.word == word and judged.reason.endswith(failure)


def test_a_run_with_no_step_is_inconclusive(tmp_path):
    copy_input("strict-passes-with-no-training", tmp_path)
    done = audit(tmp_path, "--strict", "--steps", "3", "--report", "r.json", "train.py")
    assert (done.status, done.summary["verdict"], done.summary["steps"]) == (3, "inconclusive", 0)
    assert done.summary["not_checked"] and (tmp_path / "r.json").read_text() == "[]\n"


def test_a_run_in_which_nothing_trains_fails(tmp_path):
    copy_input("nothing-trains-no-finding", tmp_path)
    done = audit(tmp_path, "--strict", "--steps", "3", "train.py")
    (finding,) = done.summary["findings"]
    assert (done.status, done.summary["verdict"], finding["code"], finding["line"]) == (1, "fail", "bad-freeze", 4)
    assert "  frozen: net\n" in done.stderr


def test_two_results_cannot_share_a_file(tmp_path):
    (tmp_path.parent / f"{tmp_path.name}.json").write_text("{}")
    done = audit(tmp_path, "--report", f"../{tmp_path.name}.json", "true")
    assert done.status == 2 and "another result has that name" in done.stderr
