"""Two real processes on gloo. A fault gets one finding, which names each line that has a comment."""

import pytest

from scripts.forked import run_forked
from tests.probe.audited import assert_judged, audit, on_two_ranks

HEAD = """
        torch.manual_seed(0)
        net, head = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1)), nn.Linear(1, 1)
        torch.manual_seed(rank + 1)
        def fit(module):
            return module(torch.randn(8, 4)).pow(2).mean()
"""
SHARD = "        from torch.distributed.fsdp import fully_shard\n"

DRIFTS = {
    "bypasses the DDP wrapper": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for _ in range(5):
            update(optimizer, wrapped.module(torch.randn(8, 4)).pow(2).mean())  # blamed
    """,
    "bypasses the DDP wrapper, so each rank trains its own copy of `net`": """
        DDP(net)  # blamed
        optimizer = SGD(net.parameters(), lr=0.1)
        for _ in range(5):
            update(optimizer, fit(net))
    """,
    "the exchange of gradients is off for": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for micro in range(10):
            with wrapped.no_sync():  # blamed
                (fit(wrapped) / 2).backward()
            if micro % 2:
                optimizer.step()
                optimizer.zero_grad()
    """,
    "the exchange of gradients is off for the last": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for _ in range(5):
            for micro in range(2):
                wrapped.require_backward_grad_sync = micro == 2  # blamed
                (fit(wrapped) / 2).backward()
            optimizer.step()
            optimizer.zero_grad()
    """,
    "only the first backward": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for _ in range(5):
            output = wrapped(torch.randn(8, 4))
            output.mean().backward(retain_graph=True)
            output.abs().mean().backward()  # blamed
            optimizer.step()
            optimizer.zero_grad()
    """,
    "is outside the DDP wrapper": """
        wrapped = DDP(net)  # blamed
        optimizer = SGD(both(wrapped, head), lr=0.1)
        for _ in range(5):
            update(optimizer, head(wrapped(torch.randn(8, 4))).pow(2).mean())
    """,
    "was frozen when": """
        net[0].requires_grad_(False)
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for step in range(6):
            if step == 2:
                net.requires_grad_(True)  # blamed
            update(optimizer, fit(wrapped))
    """,
    "only rank 0 changes them": """
        wrapped, saved = DDP(net), {name: one * 2 for name, one in net.state_dict().items()}
        if rank == 0:
            net.load_state_dict(saved)  # blamed
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for _ in range(5):
            update(optimizer, fit(wrapped))
    """,
    "the learning rate is 0.05 on rank 0 and 0.1 on rank 1": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
        for step in range(20):
            update(optimizer, fit(wrapped))
            if step in (11, 12):
                scheduler.step(1 - rank * step)  # blamed
    """,
    "rank 1 has skipped a step": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for step in range(6):
            optimizer.zero_grad()
            fit(wrapped).backward()
            if (rank, step) != (1, 2):  # blamed
                optimizer.step()
    """,
    "another gradient on each": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for _ in range(5):
            optimizer.zero_grad()
            fit(wrapped).backward()
            for one in wrapped.parameters():
                one.grad /= 2 + rank
            optimizer.step()  # blamed
    """,
    "the cause is not known": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1, weight_decay=rank / 10)
        for _ in range(5):
            update(optimizer, fit(wrapped))  # blamed
    """,
    "they start from different values": """
        own = nn.Linear(4, 1)  # blamed
        optimizer = SGD(own.parameters(), lr=0.1)
        for _ in range(5):
            optimizer.zero_grad()
            fit(own).backward()
            for one in own.parameters():
                dist.all_reduce(one.grad)
            optimizer.step()
    """,
    "nothing averages their gradients": """
        sampler = torch.utils.data.DistributedSampler(range(8))
        optimizer = SGD(net.parameters(), lr=0.1)  # blamed
        for _ in range(5):
            update(optimizer, fit(net))
    """,
    "is outside the FSDP wrapper": SHARD
    + """
        fully_shard(net[0])
        optimizer = SGD(net.parameters(), lr=0.1)  # blamed
        for _ in range(5):
            update(optimizer, fit(net))
    """,
    "the step of `net` misses it": SHARD
    + """
        fully_shard(net)
        optimizer = SGD(net.parameters(), lr=0.1)
        net.set_requires_gradient_sync(False)  # blamed
        for _ in range(5):
            update(optimizer, fit(net))
    """,
    "every rank trains on the same batches": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        torch.manual_seed(0)
        for _ in range(5):
            update(optimizer, wrapped(torch.randn(8, 4)).pow(2).mean())  # blamed
    """,
}

STALLS = {
    "rank 1 skips a backward": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for step in range(120):
            loss = wrapped(torch.randn(8, 4)).pow(2).mean()  # blamed
            if (rank, step) == (1, 110):
                continue  # blamed
            update(optimizer, loss)
        time.sleep(6 * rank)
    """,
    "rank 0 starts a collective that rank 1 does not join": """
        wrapped, other = DDP(net), dist.new_group(timeout=patience)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for step in range(5):
            update(optimizer, fit(wrapped))
            if rank == 0 and step == 2:  # blamed
                dist.all_reduce(torch.ones(1), group=other)  # blamed
    """,
    "rank 1 trains on fewer batches": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for step in range(5 - rank):  # blamed
            update(optimizer, fit(wrapped))
    """,
    "rank 0 calls the wrapper, which needs all ranks, and rank 1 does not, so the job hangs": SHARD
    + """
        other = dist.new_group(timeout=datetime.timedelta(seconds=60))
        fully_shard(net)
        optimizer = SGD(net.parameters(), lr=0.1)
        for step in range(3):
            update(optimizer, fit(net))
        if rank == 0:  # blamed
            with torch.no_grad():
                net(x)  # blamed
        dist.barrier(other)
    """,
}

CORRECT = {
    "accumulation, evaluation on one rank, and a penalty in a backward of its own": """
        wrapped = DDP(net)
        optimizer = Adam(wrapped.parameters())
        for step in range(10):
            with wrapped.no_sync():
                (fit(wrapped) / 2).backward()
            (fit(wrapped) / 2).backward()
            net[0].weight.abs().sum().backward()
            clip_grad_norm_(wrapped.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
            if rank == 0:
                with torch.no_grad():
                    fit(wrapped)
    """,
    "two wrappers that take turns": """
        maker, judge = DDP(net), DDP(head)
        making, judging = Adam(maker.parameters()), Adam(judge.parameters())
        for _ in range(5):
            made = maker(torch.randn(8, 4))
            update(judging, judge(made.detach()).mean() - judge(torch.randn(8, 1)).pow(2).mean())
            update(making, -judge(made).mean())
    """,
    "gradients that are averaged by hand": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for _ in range(5):
            optimizer.zero_grad()
            fit(net).backward()
            for one in net.parameters():
                dist.all_reduce(one.grad)
            optimizer.step()
    """,
    "local SGD": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for step in range(11):
            with wrapped.no_sync():
                update(optimizer, fit(wrapped))
            for one in net.parameters() if step % 4 == 3 else ():
                dist.all_reduce(one.data)
                one.data /= 2
    """,
    "uneven data under join": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for _ in range(2):
            with wrapped.join():
                for _ in range(3 + rank):
                    update(optimizer, fit(wrapped))
    """,
    "a part that DDP is told to ignore": """
        DDP._set_params_and_buffers_to_ignore_for_model(net, ["2.weight", "2.bias"])
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for _ in range(5):
            update(optimizer, fit(wrapped))
    """,
    "a model of its own on each rank": """
        own = nn.Linear(4, 1)
        nn.init.zeros_(own.bias)
        optimizer = SGD(own.parameters(), lr=0.1)
        for _ in range(5):
            update(optimizer, fit(own))
    """,
    "a slow rank, and tuning on one rank afterwards": """
        wrapped = DDP(net)
        optimizer = SGD(wrapped.parameters(), lr=0.1)
        for step in range(4):
            loss = fit(wrapped)
            time.sleep(4 * (rank == 1 and step == 2))
            update(optimizer, loss)
        for _ in range(4 * (rank == 0)):
            update(optimizer, fit(net))
    """,
    "a shared optimizer": """
        from torch.distributed.optim import ZeroRedundancyOptimizer
        wrapped = DDP(net)
        optimizer = ZeroRedundancyOptimizer(wrapped.parameters(), Adam)
        for _ in range(5):
            update(optimizer, fit(wrapped))
    """,
}


@pytest.fixture(scope="module", autouse=True)
def sharding():
    """Each fork would otherwise spend seconds on it."""
    import torch.distributed.fsdp  # noqa: F401


def judge(title, source, folder, seconds=30):
    return assert_judged(title, on_two_ranks(HEAD + source, seconds), folder, LEAFLINT_RUN=str(folder / "run"))


@pytest.mark.parametrize("words", DRIFTS)
def test_the_cause_of_a_drift_is_told_once(words, tmp_path):
    judge(f"{'hint ' * ('same batches' in words)}ddp-misuse: {words}, ", DRIFTS[words], tmp_path)


@pytest.mark.parametrize("words", STALLS)
def test_the_rank_and_the_line_behind_a_stall_are_told_once(words, tmp_path):
    judge(f"ddp-misuse: {words}, ", STALLS[words], tmp_path, seconds=12 if "hangs" in words else 5)


@pytest.mark.parametrize("title", CORRECT)
def test_a_correct_job_gets_no_finding(title, tmp_path):
    assert "Traceback" not in judge(title, CORRECT[title], tmp_path).stderr


def test_a_compiled_wrapper_is_compiled_as_without_the_probe(tmp_path):
    source = """
        def backend(graph, inputs):
            if rank == 0:
                print(len(graph.graph.nodes))
            return graph
        compiled = torch.compile(DDP(net), backend=backend)
        optimizer = SGD(net.parameters(), lr=0.1)
        for _ in range(4):
            update(optimizer, fit(compiled))
        if rank == 0:
            print(sorted(torch._dynamo.utils.counters["graph_break"].values()))
    """
    program, outcome = audit(on_two_ranks(HEAD + source), tmp_path, LEAFLINT_RUN=str(tmp_path / "run"))
    assert outcome.stdout and outcome == run_forked(program, probe=False)
