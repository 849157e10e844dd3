"""The one table that turns a cost and a ground into a severity."""

import pytest

from leaflint.interpreter.state.grounds import Ground, Presumption, weakest
from leaflint.rules.policy import Cost, severity_of, with_conditions


@pytest.mark.parametrize(
    ("ground", "row"),
    [
        (Ground.PROVED, ["error", "warning", "hint"]),
        (Ground.OPTION, ["warning", "warning", "hint"]),
        (Ground.USUAL, ["warning", "warning", "hint"]),
        (Ground.GUESSED, ["hint", "hint", None]),
    ],
)
def test_severity(ground, row):
    assert [severity_of(cost, ground) for cost in (Cost.RAISES, Cost.HARMS, Cost.WASTES)] == row


@pytest.mark.parametrize("ground", Ground)
def test_what_does_not_learn_is_shown_like_other_harm(ground):
    assert severity_of(Cost.FREEZES, ground) is severity_of(Cost.HARMS, ground)


def test_the_weakest_presumption_gives_the_ground():
    assert weakest([]) is Ground.PROVED
    assert weakest(map(Presumption, (Ground.OPTION, Ground.GUESSED, Ground.USUAL))) is Ground.GUESSED


def test_a_message_names_the_two_least_sure_conditions_once():
    flag, gpu = Presumption(Ground.OPTION, "when `amp` is on"), Presumption(Ground.USUAL, "on a GPU")
    guess, unsaid = Presumption(Ground.GUESSED, "if `s` is a scheduler"), Presumption(Ground.USUAL)
    assert with_conditions("bad", [flag, unsaid, gpu, guess, guess]) == "bad (if `s` is a scheduler, on a GPU)"
    assert with_conditions("bad", [unsaid]) == "bad"
