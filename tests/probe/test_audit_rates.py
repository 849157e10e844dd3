"""The course of the learning rate. A faulty program gets one finding, which names each line that has a comment."""

import textwrap

import pytest

from scripts.forked import run_forked
from tests.probe.audited import PRELUDE, assert_judged, codes

START = """
        import functools, math
        model = nn.Linear(4, 1)
        optimizer = SGD(model.parameters(), lr=0.01)
        group = optimizer.param_groups[0]
        def train(steps=1):
            for _ in range(steps):
                update(optimizer, error())
        def linear(step, *, num_warmup_steps, num_training_steps):
            if step < num_warmup_steps:
                return step / num_warmup_steps
            return max(0.0, (num_training_steps - step) / (num_training_steps - num_warmup_steps))
        def warm_then_linear(warm, total):
            factor = functools.partial(linear, num_warmup_steps=warm, num_training_steps=total)
            return lr_scheduler.LambdaLR(optimizer, factor)
"""
EACH_BATCH = """
        for epoch in range(4):
            for _ in range(10):
                train()
                schedule.step()  # blamed
"""
EACH_EPOCH = """
        for epoch in range(4):
            train(10)
            schedule.step()
"""

FORESEEN = {
    "learning-rate: has fallen to": """
        for _ in range(90):
            optimizer.zero_grad()
            error().backward()
            optimizer.step()
            group["lr"] *= 0.3  # blamed
    """,
    "scheduler-order: will have fallen to": """
        schedule = lr_scheduler.StepLR(optimizer, 3)
    """ + EACH_BATCH,
    "scheduler-order: fits the 4 epochs": """
        schedule = lr_scheduler.MultiStepLR(optimizer, [2, 3])
    """ + EACH_BATCH,
    "scheduler-order: ends after 10 steps, of a cosine": """
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, 10)
    """ + EACH_BATCH,
    "scheduler-order: ends after 36 steps, and would raise": """
        schedule = lr_scheduler.OneCycleLR(optimizer, 0.1, 36)
    """ + EACH_BATCH,
    "scheduler-order: will have fallen to -, below 0": """
        schedule = lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 2.5)
    """ + EACH_BATCH,
    "scheduler-order: never gets above": """
        schedule = lr_scheduler.LambdaLR(optimizer, lambda step: 0.01 * 0.99**step)
    """ + EACH_BATCH,
    "a cosine over all steps": """
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, 40)
    """ + EACH_BATCH,
    "a fall to 0 at the last step": """
        schedule = warm_then_linear(2, 40)
    """ + EACH_BATCH,
    "a loop that ends by a break": """
        schedule = warm_then_linear(2, 10)
        for step in range(1000):
            train()
            schedule.step()
            if step == 9:
                break
    """,
    "a function that counts its calls, and so is not run ahead": """
        calls = []
        schedule = lr_scheduler.LambdaLR(optimizer, lambda step: calls.append(step) or 1.0)
        for step in range(9):
            train()
            schedule.step()
            assert len(calls) == step + 2
    """,
}  # fmt: skip
OWN_STEP = """
        class Halving(lr_scheduler.LRScheduler):
            def step(self):
                self.last_epoch += 1
                group["lr"] = 0.01 / 2**self.last_epoch
        schedule = Halving(optimizer)  # blamed
"""
GROUPS = """
        optimizer = SGD([{"params": model.weight, "lr": 0.001}, {"params": model.bias, "lr": 0.1}])
        for step in range(6):
            for group, first in zip(optimizer.param_groups, (0.001, 0.1)):
"""

AT_THE_END = {
    "learning-rate: all train at the same one": GROUPS + """
                group["lr"] = 0.1 * (1 - step / 10)  # blamed
            train()
    """,
    "groups that warm up together": GROUPS + """
                group["lr"] = 1e-5 * (step + 1) if step < 3 else first
            train()
    """,
    "learning-rate: set as `learning_rate`": """
        for step in range(4):
            group["learning_rate"] = 0.01 / (step + 1)  # blamed
            train()
    """,
    "learning-rate: in a copy of the optimizer's groups": """
        for step in range(4):
            for copied in optimizer.state_dict()["param_groups"]:
                copied["lr"] = 0.01 / (step + 1)  # blamed
            train()
    """,
    "scheduler-order: takes the score that it is given for the epoch": """
        schedule = lr_scheduler.StepLR(optimizer, 2)
        for _ in range(4):
            train()
            schedule.step(error().item())  # blamed
    """,
    "scheduler-order: never stepped, with a `step` of its own": OWN_STEP + """
        train(4)
    """,
    "a scheduler with a `step` of its own": OWN_STEP + """
        train(4)
        schedule.step()
    """,
    "scheduler-order: which count samples, by a number that is worked out": """
        loader = torch.utils.data.DataLoader(range(32), 8)
        turns = len(loader.dataset)  # blamed
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, 2 * turns)
        for _ in range(2):
            for _ in loader:
                train()
                schedule.step()
    """,
    "fractions of an epoch": """
        schedule = lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 2)
        for step in range(8):
            train()
            schedule.step(step / 4)
    """,
    "an optimizer that is given its own state back before a warm-up": """
        schedule = warm_then_linear(2, 6)
        optimizer.load_state_dict(optimizer.state_dict())
        for _ in range(6):
            train()
            schedule.step()
    """,
    "a schedule that another run gets to the end of": """
        saved = None
        for _ in range(2):
            optimizer = SGD(model.parameters(), lr=0.01)
            schedule = lr_scheduler.CosineAnnealingLR(optimizer, 8)
            if saved:
                optimizer.load_state_dict(saved[0])
                schedule.load_state_dict(saved[1])
            for _ in range(4):
                train()
                schedule.step()
            saved = optimizer.state_dict(), schedule.state_dict()
    """,
    "learning-rate: each factor is applied to the last rate, in a decay": """
        for epoch in range(6):
            train(2)
            for each in optimizer.param_groups:
                rate = each["lr"] * (1 - epoch / 8) ** 0.9
                each["lr"] = rate  # blamed
    """,
    "learning-rate: each factor is applied to the last rate, in a warm-up": """
        for step in range(8):
            for each in optimizer.param_groups:
                each["lr"] *= min(1, (step + 1) / 6)  # blamed
            train()
    """,
    "learning-rate: has fallen to 0 by step": """
        for step in range(20):
            for each in optimizer.param_groups:
                each["lr"] = 0.01 * max(0, 1 - step / 5)  # blamed
            train()
    """,
    "learning-rate: attribute of the optimizer": """
        for epoch in range(3):
            train(2)
            optimizer.lr = 0.01 * 0.5 ** (epoch + 1)  # blamed
    """,
    "a decay and drops by hand": """
        for step in range(30):
            for each in optimizer.param_groups:
                each["lr"] *= 0.1 if step in (15, 20, 25) else 1
            train()
        for step in range(30):
            for each in optimizer.param_groups:
                each["lr"] = 0.01 * (1 + math.cos(math.pi * step / 30)) / 2
            train()
    """,
    "learning-rate: is made again, with its optimizer": """
        schedule = lr_scheduler.StepLR(optimizer, 3)
        for epoch in range(5):
            if epoch == 2:
                optimizer = SGD(model.parameters(), lr=0.01)
                schedule = lr_scheduler.StepLR(optimizer, 3)  # blamed
            train(2)
            schedule.step()
    """,
    "learning-rate: is made again, in each epoch": """
        def one_epoch():
            schedule = warm_then_linear(2, 20)  # blamed
            for _ in range(5):
                train()
                schedule.step()
        for _ in range(4):
            one_epoch()
    """,
    "stages with schedules of their own, and restarts by hand": """
        for stage in range(2):
            optimizer = SGD(model.parameters(), lr=0.01)
            schedule = lr_scheduler.StepLR(optimizer, 3)
            for epoch in range(4):
                train()
                schedule.step()
        for epoch in range(9):
            if epoch % 3 == 0:
                optimizer = SGD(model.parameters(), lr=0.01)
                schedule = lr_scheduler.CosineAnnealingLR(optimizer, 3)
            train()
            schedule.step()
    """,
    "learning-rate: is set back": """
        schedule = lr_scheduler.StepLR(optimizer, 2)
        for epoch in range(5):
            for each in optimizer.param_groups:
                each["lr"] = 0.01 * min(1, epoch + 0.5)  # blamed
            train(2)
            schedule.step()
    """,
    "scheduler-order: only once in many, of transformers": """
        schedule = warm_then_linear(4, 100)  # blamed
    """ + EACH_EPOCH,
    "scheduler-order: only once in many, a cosine": """
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, 40)  # blamed
    """ + EACH_EPOCH,
    "scheduler-order: a warm-up of 20 steps": """
        schedule = lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 21))  # blamed
    """ + EACH_EPOCH,
    "scheduler-order: never stepped, though it has scores": """
        schedule = lr_scheduler.ReduceLROnPlateau(optimizer)  # blamed
        for epoch in range(2):
            train(2)
            with torch.no_grad():
                error()
    """,
    "a run that comes to no evaluation": """
        schedule = lr_scheduler.ReduceLROnPlateau(optimizer)
        train(4)
    """,
    "a trial run of a long schedule": """
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, 200)
    """ + EACH_EPOCH,
    "hint scheduler-order: ends in its warm-up": """
        schedule = warm_then_linear(100, 1000)
    """ + EACH_BATCH,
    "scheduler-order: which count micro-batches": """
        schedule = lr_scheduler.LambdaLR(optimizer, lambda step: max(0, 1 - step / 24))  # blamed
        for batch in range(24):
            (error() / 3).backward()
            if batch % 3 == 2:
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
    """,
    "scheduler-order: which count samples": """
        loader = torch.utils.data.DataLoader(x, batch_size=4)
        schedule = warm_then_linear(1, 4 * len(x))  # blamed
        for _ in range(4):
            for _ in loader:
                train()
                schedule.step()
    """,
}  # fmt: skip


@pytest.mark.parametrize("title", FORESEEN)
def test_three_steps_show_it(title, tmp_path):
    assert_judged(title, START + FORESEEN[title], tmp_path, LEAFLINT_STEPS="3")


@pytest.mark.parametrize("title", AT_THE_END)
def test_a_whole_run_shows_it(title, tmp_path):
    assert_judged(title, START + AT_THE_END[title], tmp_path)


@pytest.mark.parametrize(("indent", "expected"), [("", ["scheduler-order"]), ("    ", [])])
def test_only_a_failure_after_the_training_shows_that_a_scheduler_is_never_stepped(indent, expected, tmp_path):
    program = tmp_path / "program.py"
    loop = "for epoch in range(2):\n    train(3)\n" + indent + "assert False\n"
    program.write_text(PRELUDE + textwrap.dedent(START) + "schedule = lr_scheduler.StepLR(optimizer, 1)\n" + loop)
    assert codes(run_forked(program, LEAFLINT_PYTHON="")) == expected


def test_a_failure_inside_a_librarys_loop_is_no_end_of_the_training(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "looping.py").write_text(
        "def fit(optimizer, loss):\n    for step in range(9):\n"
        "        optimizer.zero_grad(); loss(step).backward(); optimizer.step()\n"
    )
    program = tmp_path / "program.py"
    rest = (
        f"import sys; sys.path.append({str(tmp_path / 'site-packages')!r}); import looping\n"
        "def loss(step):\n    assert step < 5\n    return error()\n"
        "schedule = lr_scheduler.StepLR(optimizer, 1)\nlooping.fit(optimizer, loss)\n"
    )
    program.write_text(PRELUDE + textwrap.dedent(START) + rest)
    outcome = run_forked(program, LEAFLINT_PYTHON="")
    assert "assert step < 5" in outcome.stderr and not outcome.stories
