"""Why a parameter does not learn. A fault gets one finding, with these words, which names each line with a comment."""

import sys

import pytest

from tests.probe.audited import assert_judged, audit

TRAIN = """
        for _ in range(6):
            update(optimizer, error())
"""
ADAPTED = """
        import peft
        lora = peft.LoraConfig(r=2, target_modules=["0"])
        model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1))
        x.requires_grad_()
"""
ONE_RANK = """
        import os, torch.distributed as dist
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
"""

FAULTS = {
    "bad-freeze: nothing trains: `model` is frozen": """
        model.requires_grad_(False)  # blamed
        optimizer = SGD(model.parameters(), lr=0.1)
        x.requires_grad_()
    """
    + TRAIN,
    "bad-freeze: nothing trains: the adapter of `": ADAPTED
    + """
        peft.get_peft_model(copy.deepcopy(model), lora).save_pretrained(__file__ + ".adapter")
        model = peft.PeftModel.from_pretrained(model, __file__ + ".adapter")  # blamed
        optimizer = Adam([{"params": [one for one in model.parameters() if one.requires_grad]}])
    """
    + TRAIN,
    "bad-freeze: is disabled": ADAPTED
    + """
        model = peft.get_peft_model(model, lora)
        model.disable_adapter_layers()  # blamed
        optimizer = Adam(model.parameters())
    """
    + TRAIN,
    "bad-freeze: its adapter is disabled while": ADAPTED
    + """
        model = peft.get_peft_model(model, lora)
        optimizer = Adam(model.parameters())
        for _ in range(6):
            with model.disable_adapter():  # blamed
                loss = error()
            update(optimizer, loss)
    """,
    "bad-freeze: its adapter is merged": ADAPTED
    + """
        model = peft.get_peft_model(model, lora)
        model.merge_adapter()  # blamed
        optimizer = Adam(model.parameters())
    """
    + TRAIN,
    "bad-freeze: `model.4` is frozen at its random start": """
        model.load_state_dict({name: one for name, one in mlp().state_dict().items() if name < "4"}, strict=False)
        model.requires_grad_(False)  # blamed
        model[1].requires_grad_(True)
        optimizer = Adam(model[1].parameters())
    """
    + TRAIN,
    "bad-freeze: is frozen at its random start": """
        model[4] = nn.Linear(6, 1)  # blamed
        for name, one in model.named_parameters():
            one.requires_grad = name.startswith("1")  # blamed
        optimizer = Adam(model[1].parameters())
    """
    + TRAIN,
    "bad-freeze: its batch statistics go on changing, after an `eval()`": """
        trunk = model[:2]
        trunk.requires_grad_(False)
        trunk[1].eval()  # blamed
        model.train()  # blamed
        optimizer = Adam(model[4].parameters())
    """
    + TRAIN,
    "bad-freeze: only shares its values": """
        for one in model[0].state_dict().values():
            one.requires_grad = False  # blamed
        optimizer = Adam(model.parameters())
    """
    + TRAIN,
    "silent-cut: start at zero and stay there, as plain parameters": """
        class Product(nn.Linear):
            def __init__(self):
                super().__init__(4, 1)
                self.down = nn.Parameter(torch.zeros(4, 2))  # blamed
                self.up = nn.Parameter(torch.zeros(2, 1))  # blamed
            def forward(self, x):
                return super().forward(x) + x @ self.down @ self.up
        model = Product()
        optimizer = Adam(model.parameters())
    """
    + TRAIN,
    "missing-zero-grad: not cleared, by an update after clipping": """
        for _ in range(5):
            error().backward()  # blamed
            clip_grad_norm_(model.parameters(), 1.0)
            for one in model.parameters():
                one.data.add_(one.grad, alpha=-0.1)
    """,
    "hint bad-freeze: its batch statistics go on changing": """
        model[:2].requires_grad_(False)  # blamed
        model.train()  # blamed
        optimizer = Adam(model[4].parameters())
    """
    + TRAIN,
    "lost-state: `model.4.weight` were never loaded": """
        saved = model[:2].state_dict()
        with torch.device("meta"):
            model = mlp()
        model.to_empty(device="cpu")  # blamed
        model.load_state_dict(saved, strict=False)
        optimizer = Adam(model.parameters())
        for _ in range(6):
            update(optimizer, model[:2](x).pow(3).mean() + model[4].weight.nan_to_num().clamp(-1, 1).sum() * 0)
    """,
    "silent-cut: weights that start at zero": """
        down, up = nn.Linear(4, 2, bias=False), nn.Linear(2, 1, bias=False)
        nn.init.zeros_(down.weight)  # blamed
        up.weight.data.zero_()  # blamed
        optimizer = torch.optim.AdamW(both(model, down, up))
        for _ in range(6):
            update(optimizer, F.mse_loss(model(x) + up(down(x)), y))
    """,
    "silent-cut: `clamp` is flat": """
        scale = nn.Parameter(torch.tensor(5.0))
        optimizer = Adam([scale, *model.parameters()])
        for _ in range(6):
            update(optimizer, F.mse_loss(model(x) * scale.clamp(0, 2), y))  # blamed
    """,
    "silent-cut: `relu` is flat": """
        model = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 1))
        nn.init.constant_(model[0].bias, -50)  # blamed
        optimizer = Adam(model[0].parameters())
        model[2].requires_grad_(False)
    """
    + TRAIN,
    "silent-cut: `softmax` over a single value": """
        gate = nn.Linear(4, 1)
        optimizer = Adam(both(model, gate))
        for _ in range(6):
            weights = gate(x).softmax(-1)  # blamed
            update(optimizer, F.mse_loss(model(x) * weights, y))
    """,
    "silent-cut: a difference that is zero": """
        optimizer = Adam(model.parameters())
        for _ in range(6):
            rewards = torch.ones(8, 1)  # blamed
            advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)  # blamed
            update(optimizer, -(F.logsigmoid(model(x)) * advantages).mean())
    """,
    "silent-cut: `mse_loss` has no error": """
        optimizer = Adam(model.parameters())
        for _ in range(6):
            guess = model(x)
            update(optimizer, F.mse_loss(guess, guess.detach()))  # blamed
    """,
    "silent-cut: it is multiplied by 0": """
        optimizer = Adam(model.parameters())
        for _ in range(6):
            update(optimizer, error() * (1 // 4))  # blamed
    """,
    "silent-cut: the cause lies in compiled code": """
        class Pair(nn.Module):
            def __init__(self):
                super().__init__()
                self.side, self.top = nn.Linear(4, 4), nn.Linear(4, 1)  # blamed
            def forward(self, x):
                return self.top(x + self.side(x).detach())
        model = torch.compile(Pair(), backend="eager")
        optimizer = Adam(model.parameters())
    """
    + TRAIN,
    "step-order: a bound of 0": """
        bound = 0.0  # blamed
        optimizer = Adam(model.parameters())
        for _ in range(6):
            optimizer.zero_grad()
            error().backward()
            clip_grad_norm_(model.parameters(), bound)  # blamed
            optimizer.step()
    """,
    "step-order: a bound of -1": """
        optimizer = Adam(model.parameters())
        for _ in range(6):
            optimizer.zero_grad()
            error().backward()
            clip_grad_norm_(model.parameters(), max_norm=-1)  # blamed
            optimizer.step()
    """,
    "unoptimized-parameter: did not move in 3 steps": """
        model = nn.Sequential(nn.Linear(4, 300), nn.Tanh(), nn.Linear(300, 1))
        model.to(torch.bfloat16)  # blamed
        x, y, optimizer = x.bfloat16(), y.bfloat16(), Adam(model.parameters(), lr=1e-5)
    """
    + TRAIN,
    "unoptimized-parameter: `model.1.weight` never changes": """
        model = nn.Sequential(nn.Linear(4, 30), nn.LayerNorm(30), nn.Linear(30, 1)).bfloat16()  # blamed
        x, y, optimizer = x.bfloat16(), y.bfloat16(), Adam(model.parameters(), lr=1e-3)
    """
    + TRAIN,
    "unoptimized-parameter: too small for torch.float32": """
        model = nn.Linear(4, 1)
        optimizer = Adam(model.parameters(), lr=1e-14)  # blamed
    """
    + TRAIN,
    "unoptimized-parameter: the cause is not known": """
        class Careless(SGD):
            def step(self):
                for one in self.param_groups[0]["params"]:
                    one = one - one.grad
        optimizer = Careless(model.parameters(), lr=0.1)  # blamed
    """
    + TRAIN,
    "nan-gradient: its `eps` of 1e-08 is 0": """
        model = nn.Linear(4, 1).half()  # blamed
        x, y, optimizer = x.half(), y.half(), Adam(model.parameters())
        x[:, 0] = 0
    """
    + TRAIN,
    "stale-optimizer: sharding replaced the parameters": ONE_RANK
    + """
        from torch.distributed.fsdp import fully_shard
        optimizer = Adam(model.parameters())  # blamed
        fully_shard(model)  # blamed
    """
    + TRAIN,
    "stale-optimizer: new tensors replaced the parameters": """
        optimizer = Adam(model.parameters())  # blamed
        model.load_state_dict(mlp().state_dict(), assign=True)  # blamed
    """
    + TRAIN,
    "ddp-misuse: bypasses the DDP wrapper": ONE_RANK
    + """
        wrapped = nn.parallel.DistributedDataParallel(model)  # blamed
        optimizer = Adam(wrapped.parameters())
    """
    + TRAIN,
}

CORRECT = {
    "a chain of layers that start at zero, under a warm-up": """
        body, gate, last = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)
        for one in both(gate, last):
            nn.init.zeros_(one)
        optimizer = Adam(both(body, gate, last))
        scheduler = lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 2, 1))
        for _ in range(9):
            update(optimizer, F.mse_loss(last(x + gate(x) * body(x)), y))
            scheduler.step()
    """,
    "a norm whose gain starts at zero, at a rate of 0 so far": """
        nn.init.zeros_(model[1].weight)
        optimizer = Adam(model.parameters(), lr=0.1)
        optimizer.param_groups[0]["lr"] = 0.0
        for _ in range(2):
            update(optimizer, error())
    """,
    "an adapter": ADAPTED
    + """
        model = peft.get_peft_model(model, lora)
        optimizer = Adam(model.parameters())
    """
    + TRAIN,
    "a term with a weight of 0, and a bias that cancels": """
        side, score = nn.Linear(4, 1), nn.Linear(4, 1)
        optimizer = Adam(both(side, score))
        for _ in range(6):
            update(optimizer, 0.0 * side(x).mean() - F.logsigmoid(score(x) - score(-x)).mean())
    """,
    "a random projection that is frozen by itself": """
        model.load_state_dict({name: one for name, one in mlp().state_dict().items() if name < "4"}, strict=False)
        model[4].requires_grad_(False)
        optimizer = Adam(model.parameters())
    """
    + TRAIN,
    "a head that is frozen after it was trained": """
        model[4] = nn.Linear(6, 1)
        optimizer = Adam(model.parameters())
    """
    + TRAIN
    + """
        model.requires_grad_(False)
        optimizer = Adam(model[1].requires_grad_(True).parameters())
    """
    + TRAIN,
    "weights that are loaded through their data": """
        for one, other in zip(model.parameters(), mlp().parameters()):
            one.data[:] = other.data
        model[0].load_state_dict(mlp()[0].state_dict())
        model.requires_grad_(False)
        optimizer = Adam(model[1].requires_grad_(True).parameters())
    """
    + TRAIN,
    "empty memory that is filled out of sight": """
        model = nn.Linear(4, 1, device="meta").to_empty(device="cpu")
        for one in model.parameters():
            one.detach().numpy()[...] = 0.123
        optimizer = Adam(model.parameters())
    """
    + TRAIN,
    "bfloat16 at a rate that moves it": """
        model = nn.Linear(4, 1).bfloat16()
        x, y, optimizer = x.bfloat16(), y.bfloat16(), Adam(model.parameters(), lr=0.01)
        scheduler = lr_scheduler.LinearLR(optimizer, 1e-5, total_iters=4)
        for _ in range(9):
            update(optimizer, error())
            scheduler.step()
    """,
    "an optimizer that needs no gradient": """
        class Searching(SGD):
            def step(self):
                for one in self.param_groups[0]["params"]:
                    one.add_(torch.randn_like(one))
        optimizer = Searching(model.requires_grad_(False).parameters(), lr=0.1)
        for _ in range(6):
            optimizer.step()
    """,
}


@pytest.fixture(scope="module", autouse=True)
def libraries():
    """Each fork would otherwise spend seconds on them."""
    import peft  # noqa: F401
    import torch.distributed.fsdp  # noqa: F401


@pytest.mark.parametrize("title", FAULTS)
def test_the_true_cause_is_told(title, tmp_path):
    assert_judged(title, FAULTS[title], tmp_path)


@pytest.mark.parametrize("title", CORRECT)
def test_what_is_meant_gets_no_finding(title, tmp_path):
    assert_judged(title, CORRECT[title], tmp_path)


def test_the_source_gives_the_cause_that_compiling_hides(tmp_path):
    source = FAULTS["silent-cut: the cause lies in compiled code"]
    program, outcome = audit(source, tmp_path, LEAFLINT_PYTHON=sys.executable, LEAFLINT_ROOT=str(tmp_path))
    (cut,) = (number for number, line in enumerate(program.read_text().splitlines(), 1) if "detach" in line)
    assert cut in outcome.lines_named(program) and "_orig_mod" not in outcome.stories, outcome.stories
    assert "(from the source)" in outcome.stories.splitlines()[0]
