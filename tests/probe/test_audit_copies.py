"""Kept states, averages and resuming. A faulty program gets one finding, which names each line that has a comment."""

import pytest

from tests.probe.audited import assert_judged

START = """
        import io
        optimizer = Adam(model.parameters(), lr=0.01)
        def train(steps=4):
            for _ in range(steps):
                update(optimizer, error())
        def through_a_file(state):
            file = io.BytesIO()
            torch.save(state, file)
            file.seek(0)
            return torch.load(file)
"""
BLEND = """
        @torch.no_grad()
        def blend(average):
            for own, theirs in zip(average.parameters(), model.parameters()):
                own.mul_(0.9).add_(theirs, alpha=1 - 0.9)
"""
CHECKPOINT = """
        schedule = lr_scheduler.StepLR(optimizer, 3)
        def epochs(first=0):
            for _ in range(first, first + 4):
                train(1)
                schedule.step()
        epochs()
        states = {"model": model, "optimizer": optimizer, "schedule": schedule}
        saved = through_a_file({"epoch": 4, **{name: part.state_dict() for name, part in states.items()}})
        model = mlp()
        optimizer = Adam(model.parameters(), lr=0.01)
        schedule = lr_scheduler.StepLR(optimizer, 3)
"""
CENTRED = """
        class Centred(nn.Linear):
            def __init__(self):
                super().__init__(4, 1)
                {}
            def forward(self, x):
                if self.training:
                    {}
                return super().forward(x - self.centre)
        model = Centred()
        optimizer = Adam(model.parameters())
        train()
        again = Centred().eval()
        again.load_state_dict(through_a_file(model.state_dict()))  # blamed
        with torch.no_grad():
            again(x)
"""

PROGRAMS = {
    "stale-copy: is loaded has gone on changing": """
        train()
        best = {name: one.detach().cpu() for name, one in model.state_dict().items()}  # blamed
        train()
        model.load_state_dict(best)  # blamed
    """,
    "stale-copy: is loaded has gone on changing, after the audited steps": """
        train(110)
        best = model.state_dict()  # blamed
        train()
        model.load_state_dict(best)
    """,
    "stale-copy: is saved has gone on changing": """
        train()
        best = {"epoch": 1, "model": model.state_dict().copy()}  # blamed
        train()
        through_a_file(best)
    """,
    "stale-copy: was overwritten with the model": """
        train()
        parked = model.state_dict()  # blamed
        model.load_state_dict(mlp().state_dict())
        model.load_state_dict(parked)
    """,
    "stale-copy: are collected here are the same": """
        snapshots = []
        for _ in range(3):
            train(2)
            snapshots.append(model.state_dict())  # blamed
    """,
    "states that are copied, saved at once or edited": """
        target = mlp()
        for _ in range(4):
            best = copy.deepcopy(model.state_dict())
            train(2)
            state = model.state_dict()
            through_a_file(state)
            target.load_state_dict(state)
            state["0.bias"] = torch.zeros(6)
            model.load_state_dict(state)
        model.load_state_dict(best)
    """,
    "stale-copy: nothing calls `blend`": BLEND + """
        average = copy.deepcopy(model)  # blamed
        train()
    """,
    "stale-copy: its update never ran": BLEND + """
        average = copy.deepcopy(model)  # blamed
        for step in range(4):
            train(1)
            if step % 2 == 2:
                blend(average)
    """,
    "stale-copy: nothing calls `refresh_shadow`, on a copied state": """
        class Shadow:
            def __init__(self):
                self.state = copy.deepcopy(model.state_dict())  # blamed
            def refresh_shadow(self):
                for name, one in model.state_dict().items():
                    self.state[name] = 0.9 * self.state[name] + (1 - 0.9) * one
        shadow = Shadow()
        train()
    """,
    "stale-copy: nothing calls `update_parameters`": """
        average = torch.optim.swa_utils.AveragedModel(model)  # blamed
        train()
    """,
    "stale-copy: its update has no effect on it": """
        average = copy.deepcopy(model)
        for _ in range(4):
            train(1)
            for own, theirs in zip(average.parameters(), model.parameters()):
                own = 0.9 * own + 0.1 * theirs  # blamed
    """,
    "stale-copy: names begin with `module.`": """
        average = {name: one.detach().clone() for name, one in model.named_parameters()}
        model = nn.DataParallel(model)  # blamed
        for _ in range(4):
            train(1)
            for name, one in model.named_parameters():
                if name in average:
                    average[name].lerp_(one.data, 0.1)
    """,
    "stale-copy: shares its memory with the model": """
        average = {name: one.data for name, one in model.named_parameters()}  # blamed
        for _ in range(4):
            train(1)
            for name, one in model.named_parameters():
                average[name].mul_(0.9).add_((1 - 0.9) * one.data)  # blamed
    """,
    "stale-copy: batch statistics from before training": BLEND + """
        average = copy.deepcopy(model).eval()  # blamed
        for _ in range(4):
            train(1)
            blend(average)
        with torch.no_grad():
            error(average)
    """,
    "an average that works, beside a copy of the start": BLEND + """
        average, start = copy.deepcopy(model).eval(), copy.deepcopy(model)
        for _ in range(4):
            train(1)
            blend(average)
        for own, theirs in zip(average.buffers(), model.buffers()):
            own.copy_(theirs)
        with torch.no_grad():
            error(average)
    """,
    "a target network whose turn has not come": BLEND + """
        target = copy.deepcopy(model)
        for step in range(1, 5):
            with torch.no_grad():
                goal = y + target(x)
            update(optimizer, F.mse_loss(model(x), goal))
            if step % 500 == 0:
                blend(target)
    """,
    "lost-state: the weights that the model had before it was loaded": BLEND + """
        average = copy.deepcopy(model)  # blamed
        model.load_state_dict(through_a_file(mlp().state_dict()))  # blamed
        for _ in range(4):
            train(1)
            blend(average)
    """,
    "lost-state: the average of the weights begins again": BLEND + CHECKPOINT + """
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        schedule.load_state_dict(saved["schedule"])
        average = copy.deepcopy(model)  # blamed
        for _ in range(4):
            train(1)
            blend(average)
            schedule.step()
    """,
    "lost-state: with a fresh optimizer": CHECKPOINT + """
        first = saved["epoch"]  # blamed
        model.load_state_dict(saved["model"])  # blamed
        schedule.load_state_dict(saved["schedule"])
        epochs(first)
    """,
    "hint lost-state: with a fresh optimizer, perhaps for a new training": CHECKPOINT + """
        model.load_state_dict(saved["model"])  # blamed
        epochs()
    """,
    "lost-state: the schedule starts from its beginning": CHECKPOINT + """
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])  # blamed
        epochs()
    """,
    "a whole resume": CHECKPOINT + """
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        schedule = lr_scheduler.StepLR(optimizer, 3, last_epoch=saved["epoch"] - 1)
        epochs(saved["epoch"])
    """,
    "lost-state: `scale` is not brought back": """
        def build():
            scale = nn.Parameter(torch.ones(1))
            return scale, Adam([*model.parameters(), scale])
        scale, optimizer = build()
        for _ in range(3):
            update(optimizer, (error() * scale - 1).square())
        saved = through_a_file([model.state_dict(), optimizer.state_dict()])
        model = mlp()
        scale, optimizer = build()
        model.load_state_dict(saved[0])
        optimizer.load_state_dict(saved[1])  # blamed
        for _ in range(3):
            update(optimizer, (error() * scale - 1).square())
    """,
    "lost-state: `Centred.centre` changes in training": CENTRED.format(
        "self.centre = torch.zeros(4)  # blamed", "self.centre = 0.9 * self.centre + 0.1 * x.mean(0)  # blamed"
    ),
    "lost-state: `Centred.centre` changes in training, in place": CENTRED.format(
        'self.register_buffer("centre", torch.zeros(4), persistent=False)  # blamed', "self.centre.lerp_(x[0], 0.1)"
    ),
    "lost-state: `Centred.calls` changes in training": CENTRED.format(
        "self.centre, self.calls = 0, 0  # blamed", "self.calls += 1; x = x * min(1, self.calls / 9)  # blamed"
    ).replace("; ", "\n" + 20 * " "),
    "a counter for a log": CENTRED.format("self.centre, self.calls = 0, 0", "self.calls += 1"),
    "an attribute that is computed afresh": CENTRED.format("self.centre = torch.zeros(4)", "self.centre = x.mean(0)"),
    "lost-state: nothing is loaded": """
        wrapped = nn.DataParallel(mlp())  # blamed
        model.load_state_dict(wrapped.state_dict(), strict=False)  # blamed
        train()
    """,
    "lost-state: most of the model is not loaded": """
        state = {name if name[0] == "4" else f"body.{name}": one for name, one in mlp().state_dict().items()}
        model.load_state_dict(state, strict=False)  # blamed
        train()
    """,
    "lost-state: only the model's own random weights": """
        own = model.state_dict()
        found = {name: one for name, one in nn.DataParallel(mlp()).state_dict().items() if name in own}  # blamed
        own.update(found)
        model.load_state_dict(own)  # blamed
        train()
    """,
    "lost-state: never reach the model": """
        own = model.state_dict()
        for name, one in mlp().state_dict().items():
            own[name] = one  # blamed
        train()
    """,
    "lost-state: never reach the model, in one statement": """
        model.state_dict().update(mlp().state_dict())  # blamed
        train()
    """,
    "lost-state: loaded, and then initialised": """
        model.load_state_dict(mlp().state_dict())  # blamed
        for layer in model[0], model[4]:
            nn.init.xavier_uniform_(layer.weight)  # blamed
        train()
    """,
    "a state that is changed and loaded, and a head that starts afresh": """
        own = model.state_dict()
        own["4.bias"] = torch.ones(1)
        model.load_state_dict(own)
        again = model.state_dict()
        again["0.weight"] += 1
        model.load_state_dict(again)
        model.load_state_dict(mlp().state_dict())
        model[4].reset_parameters()
        train()
    """,
    "stale-copy: the weights that are put back": """
        train(1)
        backup = [one.data for one in model.parameters()]  # blamed
        train()
        for one, kept in zip(model.parameters(), backup):
            one.data.copy_(kept)  # blamed
    """,
    "weights that are swapped out and back": """
        for _ in range(4):
            train(1)
            backup = [one.data for one in model.parameters()]
            for one, kept in zip(model.parameters(), backup):
                one.data = torch.zeros_like(kept)
                one.data.copy_(kept * 0.5)
                one.data = kept
    """,
    "lost-state: made anew for every step": """
        for _ in range(4):
            optimizer = Adam(model.parameters())  # blamed
            train(1)
    """,
    "an optimizer for each client of one model": """
        start = copy.deepcopy(model.state_dict())
        for _ in range(4):
            model.load_state_dict(start)
            optimizer = Adam(model.parameters())
            train(1)
    """,
    "a load that is tried again without the prefix": """
        state = nn.DataParallel(mlp()).state_dict()
        if model.load_state_dict(state, strict=False).missing_keys:
            model.load_state_dict({name.partition(".")[2]: one for name, one in state.items()})
        train()
    """,
}  # fmt: skip


@pytest.mark.parametrize("title", PROGRAMS)
def test_a_whole_run_shows_it(title, tmp_path):
    assert_judged(title, START + PROGRAMS[title], tmp_path)
