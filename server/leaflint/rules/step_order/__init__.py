from leaflint.rules.finding import Lack

LACKS = {
    **dict.fromkeys(("no-step", "no-use", "no-backward", "unreached", "first-lost", "early-step"), Lack.STATEMENT),
    "clip-bound": Lack.REST_OF_LINE,
}
