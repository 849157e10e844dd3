"""One program for each kind of silent fault. It gets one finding, which names each line that has a comment."""

import pytest

from tests.probe.audited import audit, codes

FAULTS = {
    "unoptimized-parameter: `head`": """
        body, head = mlp(4, 3), nn.Linear(3, 1)
        optimizer = Adam(body.parameters())  # blamed
        for _ in range(9):
            update(optimizer, F.mse_loss(head(body(x)), y))
    """,
    "unoptimized-parameter: `second`": """
        second = mlp()
        optimizer = Adam(model.parameters())  # blamed
        for _ in range(9):
            update(optimizer, error() + error(second))
    """,
    "unoptimized-parameter: `temperature`": """
        temperature = nn.Parameter(torch.ones(1))
        optimizer = Adam(model.parameters())  # blamed
        for _ in range(9):
            update(optimizer, error() / temperature)
    """,
    "unoptimized-parameter: its learning rate is 0": """
        optimizer = Adam([{"params": model[0].parameters(), "lr": 0.0}, {"params": model[1:].parameters()}])  # blamed
        for _ in range(9):
            update(optimizer, error())
    """,
    "unoptimized-parameter: too small for torch.bfloat16": """
        layer = nn.Linear(4, 1).bfloat16()
        optimizer = SGD(layer.parameters(), lr=1e-6)  # blamed
        for _ in range(9):
            update(optimizer, layer(x.bfloat16()).pow(2).mean())
    """,
    "stale-optimizer: made after the optimizer": """
        optimizer = Adam(model.parameters())
        model[4] = nn.Linear(6, 1)  # blamed
        for _ in range(9):
            update(optimizer, error())
    """,
    "stale-optimizer: `again`": """
        optimizer = Adam(model.parameters())
        again = copy.deepcopy(model)  # blamed
        for _ in range(9):
            update(optimizer, error(again))
    """,
    "stale-optimizer: unfrozen": """
        model[0].requires_grad_(False)
        optimizer = Adam(one for one in model.parameters() if one.requires_grad)
        for step in range(9):
            if step == 1:
                model.requires_grad_(True)  # blamed
            update(optimizer, error())
    """,
    "stale-optimizer: no longer uses": """
        optimizer = Adam(model.parameters())  # blamed
        model[4] = nn.Linear(6, 1)
        optimizer.add_param_group({"params": model[4].parameters()})
        for _ in range(9):
            update(optimizer, error())
    """,
    "unregistered-module: plain list `blocks`": """
        model.blocks = [nn.Linear(4, 4) for _ in range(2)]  # blamed
        optimizer = Adam(model.parameters())
        for _ in range(9):
            update(optimizer, model(model.blocks[1](model.blocks[0](x))).pow(2).mean())
    """,
    "unregistered-module: made anew": """
        class Net(nn.Linear):
            def forward(self, x):
                return nn.Linear(3, 1)(super().forward(x))  # blamed
        net = Net(4, 3)
        optimizer = Adam(net.parameters())
        for _ in range(9):
            update(optimizer, error(net))
    """,
    "lost-parameter: `model.gain`": """
        model.gain = torch.ones(1, requires_grad=True)  # blamed
        optimizer = Adam(model.parameters())
        for _ in range(9):
            update(optimizer, error() * model.gain)
    """,
    "lost-parameter: among its parameters": """
        model.gain = nn.Parameter(torch.ones(1)).double()  # blamed
        optimizer = Adam(model.parameters())
        for _ in range(9):
            update(optimizer, error() * model.gain)
    """,
    "silent-cut: `body` never got": """
        body, head = mlp(4, 3), nn.Linear(3, 1)
        optimizer = Adam(both(body, head))
        for _ in range(9):
            with torch.no_grad():  # blamed
                features = body(x)
            update(optimizer, head(features).pow(2).mean())
    """,
    "silent-cut: stops getting gradients after step 1": """
        body, head = mlp(4, 3), nn.Linear(3, 1)
        optimizer = Adam(both(body, head))
        for step in range(9):
            features = body(x)
            if step:
                features = features.detach()  # blamed
            update(optimizer, head(features).pow(2).mean())
    """,
    "silent-cut: unused in the forward pass": """
        spare = nn.Linear(1, 1)  # blamed
        optimizer = Adam(both(model, spare))
        for _ in range(9):
            update(optimizer, error())
    """,
    "silent-cut: does not reach the loss": """
        side = nn.Linear(4, 1)
        optimizer = Adam(both(model, side))
        for _ in range(9):
            forgotten = side(x)  # blamed
            update(optimizer, error())
    """,
    "silent-cut: `router`": """
        router, experts = nn.Linear(4, 2), nn.Embedding(2, 1)
        optimizer = Adam(both(router, experts))
        for _ in range(9):
            _, chosen = router(x).max(1)  # blamed
            update(optimizer, F.mse_loss(experts(chosen), y))
    """,
    "silent-cut: `block`": """
        import warnings; warnings.simplefilter("ignore")
        block, head = nn.Linear(4, 4), nn.Linear(4, 1)
        optimizer = Adam(both(block, head))
        for _ in range(9):
            hidden = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=True)  # blamed
            update(optimizer, head(hidden).pow(2).mean())
    """,
    "silent-cut: always zero": """
        body, head = mlp(4, 3), nn.Linear(3, 1)
        optimizer = torch.optim.AdamW(both(body, head))
        for _ in range(9):
            code = body(x).round()  # blamed
            update(optimizer, F.mse_loss(head(code), y))
    """,
    "constant-term: item": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            penalty = model(x).abs().mean().item()  # blamed
            update(optimizer, error() + 0.3 * penalty)
    """,
    "constant-term: items that are averaged": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            penalty = sum(float(one.detach().norm()) for one in model.parameters()) / 7  # blamed
            update(optimizer, error() + penalty)
    """,
    "constant-term: `.data`": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            decay = sum(one.data.pow(2).sum() for one in model.parameters())  # blamed
            update(optimizer, (error() + 1e-3 * decay) / 4)
    """,
    "constant-term: a new leaf": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            penalty = torch.tensor(model(x).abs().mean().item(), requires_grad=True)  # blamed
            update(optimizer, error() + penalty)
    """,
    "constant-term: in a stack": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            hits = (model(x) > 0).float().mean()  # blamed
            update(optimizer, torch.stack([error(), 1 - hits]).sum())
    """,
    "constant-term: for each sample": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            output = model(x)
            spread = output.pow(2).sum(1).detach()  # blamed
            update(optimizer, ((output - y).abs().sum(1) + 0.1 * spread).mean())
    """,
    "constant-term: through NumPy": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            values = model(x).detach().numpy()  # blamed
            update(optimizer, error() + torch.tensor(values.std()))
    """,
    "missing-zero-grad: never": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            error().backward()  # blamed
            clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    """,
    "missing-zero-grad: only a part is cleared": """
        head = nn.Linear(1, 1)
        optimizer = Adam(both(model, head))
        for _ in range(9):
            model.zero_grad()
            head(model(x)).pow(2).mean().backward()  # blamed
            optimizer.step()
    """,
    "missing-zero-grad: by hand": """
        for _ in range(9):
            error().backward()  # blamed
            for one in model.parameters():
                one.data.sub_(0.01 * one.grad.data)
    """,
    "missing-zero-grad: in a closure": """
        layer = nn.Linear(4, 1)
        def closure():
            loss = error(layer)
            loss.backward()  # blamed
            return loss
        torch.optim.LBFGS(layer.parameters()).step(closure)
    """,
    "missing-zero-grad: another optimizer's loss": """
        forger, judge = mlp(4, 4), mlp()
        forging, judging = Adam(forger.parameters()), Adam(judge.parameters())
        for _ in range(9):
            (judge(forger(x).detach()).mean() - judge(x).mean()).backward()  # blamed
            judging.step()
            judging.zero_grad()
            judge(forger(x)).mean().neg().backward()  # blamed
            forging.step()
            forging.zero_grad()
    """,
    "step-order: between backward and the step": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            error().backward()
            optimizer.zero_grad()  # blamed
            optimizer.step()
    """,
    "step-order: is cleared between": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            optimizer.zero_grad(set_to_none=False)  # blamed
            optimizer.step()
            error().backward()
    """,
    "step-order: only the last backward counts": """
        optimizer = Adam(model.parameters())
        for batch in range(18):
            optimizer.zero_grad()  # blamed
            error().backward()
            if batch % 2:
                optimizer.step()
    """,
    "step-order: before a step has applied them": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            model(x).abs().mean().backward()  # blamed
            update(optimizer, error())
    """,
    "step-order: no backward ran": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            optimizer.zero_grad()
            error().backward
            optimizer.step()  # blamed
    """,
    "step-order: never steps": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            optimizer.zero_grad()
            error().backward()  # blamed
    """,
    "step-order: the optimizer of `head` never steps": """
        head = nn.Linear(1, 1)
        first, second = Adam(model.parameters()), Adam(head.parameters())  # blamed
        for _ in range(9):
            second.zero_grad()
            update(first, head(model(x)).pow(2).mean())
    """,
    "step-order: the same gradients twice": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            update(optimizer, error())
            optimizer.step()  # blamed
    """,
    "step-order: clipping finds no gradient": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            optimizer.zero_grad()
            clip_grad_norm_(model.parameters(), 1.0)  # blamed
            error().backward()
            optimizer.step()
    """,
    "step-order: still being accumulated": """
        optimizer = Adam(model.parameters())
        for batch in range(18):
            (error() / 2).backward()
            clip_grad_norm_(model.parameters(), 1.0)  # blamed
            if batch % 2:
                optimizer.step()
                optimizer.zero_grad()
    """,
    "step-order: times too large": """
        optimizer, scaler = Adam(model.parameters(), fused=True), torch.amp.GradScaler("cpu")
        for _ in range(9):
            optimizer.zero_grad()
            scaler.scale(error()).backward()
            torch.nn.utils.clip_grad_value_(model.parameters(), 1.0)  # blamed
            scaler.step(optimizer)
            scaler.update()
    """,
    "scaler-misuse: the optimizer applies": """
        optimizer, scaler = Adam(model.parameters()), torch.amp.GradScaler("cpu")
        for _ in range(9):
            optimizer.zero_grad()
            scaler.scale(error()).backward()
            optimizer.step()  # blamed
    """,
    "scaler-misuse: was not scaled": """
        optimizer, scaler = Adam(model.parameters()), torch.amp.GradScaler("cpu")
        for _ in range(9):
            optimizer.zero_grad()
            scaler.scale(error()).backward()
            model(x).abs().mean().backward()  # blamed
            scaler.step(optimizer)
            scaler.update()
    """,
    "scaler-misuse: already unscaled": """
        optimizer, scaler = Adam(model.parameters()), torch.amp.GradScaler("cpu")
        for _ in range(9):
            optimizer.zero_grad()
            scaler.scale(error()).backward()
            scaler.unscale_(optimizer)  # blamed
            scaler.scale(error()).backward()
            scaler.step(optimizer)
            scaler.update()
    """,
    "scheduler-order: every micro-batch": """
        optimizer = Adam(model.parameters())
        import warnings; warnings.simplefilter("ignore")
        schedule = lr_scheduler.LinearLR(optimizer, total_iters=50)
        for batch in range(18):
            (error() / 2).backward()
            if batch % 2:
                optimizer.step()
                optimizer.zero_grad()
            schedule.step()  # blamed
    """,
    "scheduler-order: rising again": """
        optimizer = Adam(model.parameters())
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, T_max=1)
        for _ in range(9):
            update(optimizer, error())
            schedule.step()  # blamed
    """,
    "scheduler-order: no longer steps": """
        import warnings; warnings.simplefilter("ignore")
        schedule = lr_scheduler.StepLR(Adam(model.parameters()), 1)  # blamed
        optimizer = Adam(model.parameters())
        for _ in range(9):
            update(optimizer, error())
            schedule.step()
    """,
    "wrong-mode: trains in evaluation mode": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            update(optimizer, error())
            model.eval()  # blamed
            with torch.no_grad():
                error().item()
    """,
    "wrong-mode: `loaded` trains": """
        loaded = copy.deepcopy(model)
        def prepare(net):
            net.eval()  # blamed
        prepare(loaded)
        optimizer = Adam(loaded.parameters())
        for _ in range(9):
            update(optimizer, error(loaded))
    """,
    "wrong-mode: evaluated in training mode": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            model.train()
            update(optimizer, error())
            with torch.no_grad():  # blamed
                ((model(x) > 0) == (y > 0)).float().mean().item()
    """,
    "wrong-mode: ignores evaluation mode": """
        class Net(nn.Linear):
            def forward(self, x):
                return F.dropout(super().forward(x), 0.2)  # blamed
        net = Net(4, 1)
        optimizer = Adam(net.parameters())
        for _ in range(9):
            update(optimizer, error(net.train()))
            with torch.inference_mode():
                error(net.eval()).item()
    """,
    "eval-graph: records graphs": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            model.train()
            update(optimizer, error())
            model.eval()  # blamed
            error().item()
    """,
    "bad-freeze: `judge` is frozen after step 1": """
        forger, judge = mlp(4, 4), mlp()
        forging, judging = Adam(forger.parameters()), Adam(judge.parameters())
        for _ in range(9):
            mixed = x.clone().requires_grad_()
            update(judging, judge(forger(x).detach()).mean() - judge(mixed).mean())
            judge.requires_grad_(False)  # blamed
            update(forging, -judge(forger(x)).mean())
    """,
    "bad-freeze: `require_grad` on a parameter": """
        for one in model[0].parameters():
            one.require_grad = False  # blamed
        optimizer = Adam(model.parameters())
        for _ in range(9):
            update(optimizer, error())
    """,
    "bad-freeze: goes on changing it": """
        optimizer = Adam(model.parameters())
        for step in range(9):
            if step == 1:
                model[0].requires_grad_(False)  # blamed
            optimizer.zero_grad(set_to_none=False)
            error().backward()
            optimizer.step()
    """,
    "graph-leak: `total`": """
        optimizer, total = Adam(model.parameters()), 0
        for _ in range(9):
            loss = error()
            total = total + loss  # blamed
            update(optimizer, loss)
    """,
    "graph-leak: an average of weights": """
        optimizer, average = Adam(model.parameters()), copy.deepcopy(model).requires_grad_(False)
        for _ in range(9):
            update(optimizer, error())
            for mean, one in zip(average.parameters(), model.parameters()):
                mean.mul_(0.9).add_(one, alpha=0.1)  # blamed
    """,
    "graph-leak: a list": """
        optimizer, history = Adam(model.parameters()), []
        for _ in range(9):
            loss = error()
            update(optimizer, loss)
            history.append({"loss": loss})  # blamed
    """,
    "graph-leak: a list of an object": """
        class Log:
            def __init__(self):
                self.values = collections.defaultdict(list)
            def add(self, name, value):
                self.values[name].append(value)
        optimizer, log = Adam(model.parameters()), Log()
        for _ in range(9):
            loss = error()
            update(optimizer, loss)
            log.add("loss", loss)  # blamed
    """,
    "second-backward: autocast's copy": """
        layer = nn.Linear(4, 1)
        optimizer = Adam(layer.parameters())
        with torch.autocast("cpu"):
            for _ in range(9):
                update(optimizer, layer(x).float().pow(2).mean())  # blamed
    """,
    "nan-gradient: the backward of `sqrt`": """
        optimizer = Adam(model.parameters())
        for step in range(9):
            output = model(x)
            distance = (output - output.roll(1 - min(step, 1), 0)).pow(2).sum(1)
            root = distance.sqrt()  # blamed
            update(optimizer, root.mean())
    """,
    "nan-gradient: the loss is NaN": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            logarithm = (model(x) - 5).log()  # blamed
            update(optimizer, logarithm.pow(2).mean())
    """,
    "nan-gradient: under a scaler": """
        optimizer, scaler = Adam(model.parameters()), torch.amp.GradScaler("cpu")
        for _ in range(9):
            optimizer.zero_grad()
            root = (model(x) * 0).sqrt()  # blamed
            scaler.scale(root.mean()).backward()
            scaler.step(optimizer)
            scaler.update()
    """,
    "where-nan: the backward of `log`": """
        optimizer = Adam(model.parameters())
        for _ in range(9):
            output = model(x).relu()
            logarithm = (output * (y > 0)).log()  # blamed
            update(optimizer, torch.where(logarithm > -9, logarithm, 0).mean())
    """,
}
AT_THE_END = {
    "scheduler-order: never stepped": """
        optimizer = Adam(model.parameters())
        schedule = lr_scheduler.LambdaLR(optimizer, lambda step: step / 5)  # blamed
        for _ in range(9):
            update(optimizer, error())
    """,
    "scheduler-order: only once in many": """
        optimizer = Adam(model.parameters())
        schedule = lr_scheduler.OneCycleLR(optimizer, 0.1, epochs=3, steps_per_epoch=4)  # blamed
        for _ in range(3):
            for _ in range(4):
                update(optimizer, error())
            schedule.step()
    """,
    "scheduler-order: has fallen to": """
        optimizer = Adam(model.parameters())
        schedule = lr_scheduler.StepLR(optimizer, 2)
        for _ in range(30):
            update(optimizer, error())
            schedule.step()  # blamed
    """,
    "stale-optimizer: after the audited steps": """
        model[0].requires_grad_(False)
        optimizer = Adam(one for one in model.parameters() if one.requires_grad)
        for step in range(140):
            if step == 120:
                model.requires_grad_(True)  # blamed
            update(optimizer, error())
    """,
    "wrong-mode: after the audited steps": """
        optimizer = Adam(model.parameters())
        for _ in range(2):
            for _ in range(120):
                update(optimizer, error())
            model.eval()  # blamed
            with torch.no_grad():
                error().item()
    """,
}


def assert_told(title, program, outcome):
    code, _, words = title.partition(": ")
    assert codes(outcome) == [code], outcome.stories
    if "`" in words:
        assert words in outcome.stories
    marked = {number for number, line in enumerate(program.read_text().splitlines(), 1) if line.endswith("# blamed")}
    assert marked and marked <= outcome.lines_named(program), outcome.stories


@pytest.mark.parametrize("title", FAULTS)
def test_three_steps_show_it(title, tmp_path):
    assert_told(title, *audit(FAULTS[title], tmp_path, LEAFLINT_STEPS="3"))


@pytest.mark.parametrize("title", AT_THE_END)
def test_a_whole_run_shows_it(title, tmp_path):
    assert_told(title, *audit(AT_THE_END[title], tmp_path))
