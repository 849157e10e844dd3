"""Each mistake of order, put into steps as people write them. Its line ends in `#!`, and must get the only warning."""

import textwrap

import pytest

from leaflint.analysis import check_text

CODES = {"step-order", "missing-zero-grad", "scaler-misuse", "scheduler-order"}

STEPS = {
    "micro-steps": """
        import torch
        from model import GPT, get_batch, get_lr
        from settings import *
        model = GPT(config)
        scaler = torch.cuda.amp.GradScaler(enabled=(dtype == "float16"))
        optimizer = model.configure_optimizers(decay, rate)
        turn = 0
        while True:
            for group in optimizer.param_groups:
                group["lr"] = get_lr(turn)
            if turn == 0 and eval_only:
                break
            for micro in range(accumulation):
                if ddp:
                    model.require_backward_grad_sync = micro == accumulation - 1
                with context:
                    logits, loss = model(x, y)
                    loss = loss / accumulation
                x, y = get_batch("train")
                scaler.scale(loss).backward()
            if limit != 0.0:
                scaler.unscale_(optimizer)
                norm = torch.nn.utils.clip_grad_norm_(model.parameters(), limit)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad(set_to_none=True)
            turn += 1
            if turn > last_turn:
                break
    """,
    "counter on self": """
        import torch
        from base import Hooks
        class Trainer(Hooks):
            def __init__(self, model, loader, amp=False, window=1):
                self.model, self.amp, self.window, self.seen = model, amp, window, 0
                self.optimizer = torch.optim.AdamW(model.parameters())
                self.schedule = torch.optim.lr_scheduler.LinearLR(self.optimizer, total_iters=len(loader) // window)
                self.scaler = torch.amp.GradScaler(enabled=amp)
            def resume(self, saved):
                self.seen = saved["seen"]
            def fit_batch(self, batch):
                self.seen += 1
                is_due = self.seen % self.window == 0 or self.is_last(batch)
                loss = self.model(batch).mean() / self.window
                self.scaler.scale(loss).backward()
                self.after_backward(batch)
                if is_due:
                    self.update()
            def update(self):
                self.scaler.unscale_(self.optimizer)
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
                self.scaler.step(self.optimizer)
                self.scaler.update()
                self.schedule.step()
                self.optimizer.zero_grad()
    """,
    "batches in chunks": """
        def train(model, optimizer, batches):
            optimizer.zero_grad()
            for batch in batches:
                rows = batch.rows
                for chunk in rows:
                    model(chunk).mean().backward()
            optimizer.step()
    """,
    "counter that is reset": """
        def train(model, optimizer, loader, window):
            waiting = 0
            for batch in loader:
                model(batch).mean().backward()
                waiting += 1
                if waiting == window:
                    optimizer.step()
                    optimizer.zero_grad()
                    waiting = 0
    """,
    "accelerate": """
        def train(accelerator, model, optimizer, loader):
            for batch in loader:
                with accelerator.accumulate(model):
                    loss = model(**batch).loss
                    accelerator.backward(loss)
                    if accelerator.sync_gradients:
                        accelerator.clip_grad_norm_(model.parameters(), 1.0)
                    optimizer.step()
                    optimizer.zero_grad()
    """,
    "fabric": """
        def train(fabric, state, loader, window):
            model, optimizer = state["model"], state["optimizer"]
            for batch in loader:
                state["turn"] += 1
                is_accumulating = state["turn"] % window != 0
                with fabric.no_backward_sync(model, enabled=is_accumulating):
                    fabric.backward(model(batch).mean() / window)
                if not is_accumulating:
                    fabric.clip_gradients(model, optimizer, max_norm=1.0)
                    optimizer.step()
                    optimizer.zero_grad()
    """,
    "manual lightning": """
        import lightning
        class Pair(lightning.LightningModule):
            def __init__(self, maker, judge, window=1):
                super().__init__()
                self.maker, self.judge, self.window, self.automatic_optimization = maker, judge, window, False
            def training_step(self, batch, index):
                making, judging = self.optimizers()
                self.manual_backward(self.maker(batch).mean())
                if (index + 1) % self.window == 0:
                    self.clip_gradients(making, gradient_clip_val=1.0)
                    making.step()
                    making.zero_grad()
                self.log("turn", index)
                self.manual_backward(self.judge(batch).mean())
                if (index + 1) % self.window == 0:
                    self.clip_gradients(judging, gradient_clip_val=1.0)
                    judging.step()
                    judging.zero_grad()
    """,
    "list of optimizers": """
        import torch
        def train(model, optimizers, loader):
            for batch in loader:
                model(batch).mean().backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                for optimizer in optimizers:
                    optimizer.step()
                for each in optimizers:
                    each.zero_grad()
    """,
    "optional second optimizer": """
        import torch
        from factory import make_optimizer
        class Trainer:
            def __init__(self, body, head=None):
                self.body, self.head, self.head_optimizer = body, head, None
                self.optimizer = make_optimizer(body.parameters())
                if head is not None:
                    self.head_optimizer = make_optimizer(head.parameters())
            def save(self):
                return self.optimizer.state_dict(), self.head_optimizer.state_dict()
            def train(self, batch):
                self.optimizer.zero_grad()
                self.loss(batch).backward()
                self.optimizer.step()
                if self.head is not None: self.head_optimizer.step(); self.head_optimizer.zero_grad()
    """,
}

CLIP = "torch.nn.utils.clip_grad_norm_(model.parameters(), limit)"
# The step; then the code, and what becomes of some of its statements. `{}` is the statement itself.
MISTAKES = [
    ("micro-steps", "step-order", {"scaler.scale(loss).backward()": "optimizer.zero_grad() #!\n{}"}),
    ("micro-steps", "step-order", {"scaler.scale(loss).backward()": "{}\noptimizer.zero_grad() #!"}),
    ("micro-steps", "step-order", {"scaler.step(optimizer)": "optimizer.zero_grad() #!\n{}"}),
    ("micro-steps", "step-order", {"scaler.unscale_(optimizer)": "pass", f"norm = {CLIP}": "{} #!"}),
    (
        "micro-steps",
        "step-order",
        {"scaler.unscale_(optimizer)": "", f"norm = {CLIP}": "{} #!\nscaler.unscale_(optimizer)"},
    ),
    ("micro-steps", "step-order", {f"norm = {CLIP}": "", "scaler.update()": f"{{}}\nnorm = {CLIP} #!"}),
    ("micro-steps", "step-order", {f"norm = {CLIP}": "", "for micro in range(accumulation):": f"{CLIP} #!\n{{}}"}),
    ("micro-steps", "step-order", {"scaler.update()": "optimizer.step() #!\n{}"}),
    ("micro-steps", "scaler-misuse", {"scaler.scale(loss).backward()": "{}\nscaler.unscale_(optimizer) #!"}),
    ("micro-steps", "scaler-misuse", {"scaler.scale(loss).backward()": "loss.backward() #!"}),
    ("micro-steps", "scaler-misuse", {"scaler.update()": "", "scaler.unscale_(optimizer)": "{} #!"}),
    (
        "micro-steps",
        "missing-zero-grad",
        {"optimizer.zero_grad(set_to_none=True)": "", "scaler.scale(loss).backward()": "{} #!"},
    ),
    ("counter on self", "step-order", {"self.seen += 1": "{}\nself.optimizer.zero_grad() #!"}),
    (
        "counter on self",
        "step-order",
        {
            "self.scaler.unscale_(self.optimizer)": "",
            "torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)": "{} #!",
        },
    ),
    ("counter on self", "scheduler-order", {"self.schedule.step()": "", "if is_due:": "self.schedule.step() #!\n{}"}),
    ("batches in chunks", "step-order", {"rows = batch.rows": "{}\noptimizer.zero_grad() #!"}),
    ("counter that is reset", "step-order", {"model(batch).mean().backward()": "optimizer.zero_grad() #!\n{}"}),
    (
        "accelerate",
        "step-order",
        {"optimizer.zero_grad()": "", "accelerator.backward(loss)": "optimizer.zero_grad() #!\n{}"},
    ),
    ("accelerate", "step-order", {"optimizer.zero_grad()": "model.zero_grad() #!"}),
    (
        "accelerate",
        "step-order",
        {
            "if accelerator.sync_gradients:": "if loader.clips:",
            "accelerator.clip_grad_norm_(model.parameters(), 1.0)": "{} #!",
        },
    ),
    ("fabric", "step-order", {'state["turn"] += 1': "{}\noptimizer.zero_grad() #!"}),
    ("fabric", "step-order", {"optimizer.step()": "optimizer.zero_grad() #!\n{}"}),
    (
        "manual lightning",
        "step-order",
        {"judging.zero_grad()": "", 'self.log("turn", index)': "judging.zero_grad() #!"},
    ),
    (
        "manual lightning",
        "step-order",
        {"judging.step()": "", "self.clip_gradients(judging, gradient_clip_val=1.0)": "judging.step()\n{} #!"},
    ),
    (
        "list of optimizers",
        "step-order",
        {"model(batch).mean().backward()": "{}\nfor one in optimizers: one.zero_grad() #!"},
    ),
    (
        "optional second optimizer",
        "step-order",
        {
            "if self.head is not None: self.head_optimizer.step(); self.head_optimizer.zero_grad()": "",
            "self.head_optimizer = make_optimizer(head.parameters())": "{} #!",
        },
    ),
]

RIGHT = {
    "a batch that is not finite is dropped": """
        loss.backward()
        if not is_fine(loss):
            optimizer.zero_grad()
        optimizer.step()
        optimizer.zero_grad()
    """,
    "cleared at the start of a window": """
        if index % window == 0:
            optimizer.zero_grad()
        loss.backward()
        if index % window == window - 1:
            optimizer.step()
    """,
    "two names for one window": """
        if self.starts_a_window:
            optimizer.zero_grad()
        loss.backward()
        if (index + 1) % window == 0:
            optimizer.step()
    """,
    "two names for one flag": """
        optimizer.zero_grad()
        if self.amp:
            scaler.scale(loss).backward()
        else:
            loss.backward()
        if scaler.is_enabled():
            scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        if self.config.half:
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step()
    """,
    "a limit that allows for the scale": """
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0 * scaler.get_scale())
        scaler.step(optimizer)
        scaler.update()
    """,
    "the norm is only measured": """
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), float("inf"))
    """,
    "each task's gradient is collected": """
        found = []
        for task in model(batch):
            optimizer.zero_grad()
            task.backward(retain_graph=True)
            found.append(self.collect(model))
        self.combine(model, found)
        optimizer.step()
    """,
    "tried again until it fits": """
        for size in (64, 32, 16):
            optimizer.zero_grad()
            model(batch[:size]).mean().backward()
            if self.fits(size):
                break
        optimizer.step()
    """,
    "a second optimizer steps less often": """
        optimizer.zero_grad()
        self.slow.zero_grad()
        loss.backward()
        optimizer.step()
        if index % window == 0:
            self.slow.step()
    """,
    "an engine clears by itself": """
        self.engine.backward(loss)
        self.engine.step()
    """,
    "a helper clears": """
        loss.backward()
        optimizer.step()
        self.finish(optimizer)
    """,
}


def warnings_in(text):
    return [(f.span.line, f.code) for f in check_text(text) if f.code in CODES and f.severity != "hint"]


def changed(step, changes):
    lines = []
    for line in textwrap.dedent(step).splitlines():
        statement = line.strip()
        lines += textwrap.indent(
            changes.get(statement, "{}").format(statement), line[: line.find(statement)]
        ).splitlines()
    return lines


@pytest.mark.parametrize("name", STEPS)
def test_a_right_step_gets_no_warning(name):
    assert warnings_in(textwrap.dedent(STEPS[name])) == []


@pytest.mark.parametrize(("name", "code", "changes"), MISTAKES)
def test_a_mistake_is_found_on_its_line(name, code, changes):
    lines = changed(STEPS[name], changes)
    (marked,) = [number for number, line in enumerate(lines, 1) if line.endswith("#!")]
    assert warnings_in("\n".join(lines)) == [(marked, code)]


@pytest.mark.parametrize("name", RIGHT)
def test_an_unusual_order_that_is_meant_gets_no_warning(name):
    head = "import torch\ndef train(self, model, optimizer, scaler, loader, window):\n"
    loop = "    for index, batch in enumerate(loader):\n        loss = model(batch).mean()"
    assert warnings_in(head + loop + RIGHT[name]) == []
