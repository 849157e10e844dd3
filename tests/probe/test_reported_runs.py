"""Programs that the probe once harmed or misjudged, as they were reported."""

import sys
from pathlib import Path

import pytest

from scripts.forked import run_forked
from tests.probe.audited import codes

RUNS = Path(__file__).parents[2] / "fixtures" / "runs"
UNHARMED = {
    "probe-cuda-graph-capture/train.py": "host reads during the captured step: 0",
    "probe-dtensor-clip/train.py": "clipped to 0.10",
    "probe-leaves-default-device/train.py": "new tensors are on: cpu\nTrue",
    "probe-leaves-default-device/whisper.py": "new tensors are on: cpu",
    "probe-segfault-fsdp2/train.py": "finished",
}
FAULTY = {
    "broadcast-loss-unseen": ("loss-broadcast", 10, "(32, 1) and (32,) broadcast"),
    "compiled-detach-wrong-cause": ("silent-cut", 11, "`net.side` never got a gradient"),
    "normal-draw-cuts-encoder": ("silent-cut", 10, "a random draw"),
    "rate-decays-to-nothing": ("learning-rate", 11, "the learning rate has fallen to"),
    "sharded-stale-optimizer-story": ("stale-optimizer", 12, "sharding replaced the parameters"),
    "softmax-twice-unseen": ("loss-input", 9, "is given probabilities"),
}


@pytest.mark.parametrize("name", UNHARMED)
def test_it_runs_to_its_end_with_no_finding(name):
    outcome = run_forked(RUNS / name, GLOO_SOCKET_IFNAME="lo", LEAFLINT_PYTHON="")
    assert (outcome.code, outcome.stories) == (0, "") and UNHARMED[name] in outcome.stdout, outcome.stderr


@pytest.mark.parametrize("name", FAULTY)
def test_the_true_cause_is_named(name):
    program, (code, line, words) = RUNS / name / "train.py", FAULTY[name]
    python = sys.executable if "compiled" in name else ""  # Only the source shows what compiled code does.
    outcome = run_forked(program, GLOO_SOCKET_IFNAME="lo", LEAFLINT_STEPS="5", LEAFLINT_PYTHON=python)
    assert set(codes(outcome)) == {code} and line in outcome.lines_named(program), outcome.stderr
    assert words in outcome.stories and "(hint)" not in outcome.stories
