"""The probe reads only what is safe to read, leaves torch's modes alone, and lets every interruption through."""

import random
import textwrap
import warnings

import pytest
import torch
from torch._subclasses import FakeTensorMode

from leaflint.probe import ledger
from leaflint.probe.audit import values
from scripts.forked import run_forked
from tests.probe.audited import audit, codes, on_two_ranks


def freed():
    tensor = torch.ones(64, 64)
    tensor.untyped_storage().resize_(0)
    return tensor


def shrunk():
    tensor = torch.ones(64, 64)[::2, 1:]
    tensor.untyped_storage().resize_(32 * 63 * 4 + 4)
    return tensor


class Logged(torch.Tensor):
    pass


UNREADABLE = {
    "freed": freed,
    "a view past the end of its storage": shrunk,
    "meta": lambda: torch.ones(3, device="meta"),
    "fake": lambda: FakeTensorMode().from_tensor(torch.ones(3)),
    "compressed rows": lambda: torch.eye(3).to_sparse_csr(),
    "sparse on meta": lambda: torch.eye(3).to_sparse().to("meta"),
    "quantised": lambda: torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
    "jagged": lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged),
    "mkldnn": lambda: torch.ones(3).to_mkldnn(),
    "functional": lambda: torch._to_functional_tensor(torch.ones(3)),
    "zeros with no memory": lambda: torch._efficientzerotensor(3),
    "a subclass": lambda: torch.ones(3).as_subclass(Logged),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_what_is_not_plain_is_left_unread_with_a_reason(kind):
    with warnings.catch_warnings(action="ignore"):
        tensor = UNREADABLE[kind]()
    with torch._C.DisableTorchFunction():
        is_refused = values.readable(tensor) is None and bool(values.obstacle_to(tensor))
        answers = values.checksum(tensor), values.is_finite(tensor), values.norms([tensor])
    assert is_refused and answers == (None, True, [1.0])


def test_what_is_plain_is_read():
    three_and_four = torch.tensor([[3.0, 0.0], [0.0, 4.0]])
    tensors = [three_and_four.to_sparse(), three_and_four.t(), three_and_four.half(), torch.ones(1).expand(25), None]
    assert values.norms(tensors) == [5, 5, 5, 5, None]
    assert values.checksum(torch.arange(4)) != values.checksum(torch.arange(4).flip(0))
    assert not values.is_finite(three_and_four.log())


def test_nothing_is_read_while_a_cuda_graph_is_captured(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert values.readable(torch.ones(3)) is None and "CUDA graph" in values.obstacle_to(torch.ones(3))


def same_with_and_without(source, folder, **variables):
    program, probed = audit(source, folder, **variables)
    assert probed.without_stories() == run_forked(program, probe=False, **variables)
    return probed


def test_a_dispatch_mode_sees_no_operation_of_the_probe(tmp_path):
    source = """
        from torch.utils._python_dispatch import TorchDispatchMode
        class Listing(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                print(function)
                return function(*args, **(kwargs or {}))
        optimizer = SGD(model.parameters(), lr=0.1)
        with Listing():
            for _ in range(4):
                optimizer.zero_grad(set_to_none=False)
                error().sqrt().backward()
                clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
    """
    assert not same_with_and_without(source, tmp_path, LEAFLINT_RUN=str(tmp_path / "run")).stories
    (watched,) = ledger.close(str(tmp_path / "run")).watched
    assert ["nan-gradient", "some gradients were not read: a dispatch mode was active"] in watched["not_checked"]


def test_the_functions_that_the_probe_wraps_can_be_pickled(tmp_path):
    source = "import pickle\nprint(pickle.dumps([torch.save, clip_grad_norm_, torch.jit.trace, nn.Module.train]))"
    assert same_with_and_without(source, tmp_path).stdout


def test_the_replays_of_a_cuda_graph_count_as_steps(tmp_path):
    """With no GPU, the graph's native part is a stand-in."""
    source = """
        for name in ("__init__", "capture_begin", "capture_end", "replay"):
            setattr(torch._C._CUDAGraph, name, lambda *args, **kwargs: None)
        torch._C._CUDAGraph.__new__ = staticmethod(lambda kind, *args: object.__new__(kind))
        forward, whole, optimizer = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), SGD(model.parameters(), lr=0.1)
        for graph, work in ((whole, lambda: update(optimizer, error())), (forward, error)):
            graph.capture_begin()
            work()
            graph.capture_end()
        for _ in range(9):
            forward.replay()
            whole.replay()
            print("step", flush=True)
    """
    assert audit(source, tmp_path, LEAFLINT_STEPS="3")[1].stdout == "step\n" * 3


def test_an_update_by_torch_func_is_stopped(tmp_path):
    source = """
        weight = torch.ones(2)
        for _ in range(1100):
            weight -= 0.001 * torch.func.grad(torch.sum)(weight)
        print("went on")
    """
    assert audit(source, tmp_path, LEAFLINT_STEPS="3")[1].stdout == ""


def test_an_update_by_hand_in_a_thread_is_stopped(tmp_path):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        def train(weight):
            for _ in range(1100):
                weight.sum().backward()
                weight.data -= weight.grad
        ThreadPoolExecutor().submit(train, torch.ones(2, requires_grad=True)).result()
        print("went on")
    """
    assert audit(source, tmp_path, LEAFLINT_STEPS="3")[1].stdout == ""


def test_a_compiled_update_by_hand_is_stopped(tmp_path):
    source = """
        weight = torch.ones(2, requires_grad=True)
        @torch.compile(backend="eager")
        def step():
            weight.square().sum().backward()
            with torch.no_grad():
                weight.sub_(0.001 * weight.grad)
        for _ in range(1100):
            step()
        print("went on")
    """
    assert audit(source, tmp_path, LEAFLINT_STEPS="3")[1].stdout == ""


SHARDED = """
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
    def train(net, to_none, micro_batches, spoiled=False):
        optimizer = torch.optim.AdamW(net.parameters(), lr=0.01, foreach=True)
        for step in range(4):
            for micro in range(micro_batches):
                if micro_batches > 1:
                    net.set_requires_gradient_sync(micro == micro_batches - 1)
                loss = net(torch.randn(4, 64)).pow(2).mean() / micro_batches
                (loss * float("nan") if spoiled and step == 2 else loss).backward()
            clip_grad_norm_(net.parameters(), 0.01 if step % 2 else 100.0)
            optimizer.step()
            optimizer.zero_grad(set_to_none=to_none)
        whole = [one.full_tensor().sum().item() for one in net.parameters()]
        if rank == 0:
            print(whole)
    def layers():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(64, 64, bias=False), nn.ReLU(), nn.Linear(64, 1))
    def sharded():
        net = layers()
        fully_shard(net[0])
        torch.manual_seed(rank)
        return fully_shard(net)
"""


def test_sharded_training_is_unchanged_and_gets_no_finding(tmp_path):
    source = """
    for to_none in (True, False):
        for micro_batches in (1, 2):
            train(sharded(), to_none, micro_batches)
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        train(parallelize_module(layers(), init_device_mesh("cpu", (2,)), plan), to_none, 1)
    """
    outcome = same_with_and_without(on_two_ranks(SHARDED + source), tmp_path, LEAFLINT_RUN=str(tmp_path / "run"))
    assert not outcome.stories and len(outcome.stdout.splitlines()) == 6


def test_a_nan_in_sharded_training_is_told_once(tmp_path):
    source = on_two_ranks(SHARDED + "    train(sharded(), True, 2, spoiled=True)\n")
    assert codes(same_with_and_without(source, tmp_path, LEAFLINT_RUN=str(tmp_path / "run"))) == ["nan-gradient"]


HANDLERS = {
    "a class of its own": "def handler(*_):\n    fired.append(1)\n    raise Preempted",
    "a built-in class": "def handler(number, frame):\n    del number, frame\n    fired.append(1)\n    raise OSError",
    "one that uninstalls itself": (
        "def handler(*given):\n    signal.signal(given[0], signal.SIG_IGN)\n    fired.append(1)\n    raise KeyError"
    ),
    "a partial": (
        "def fail(kind, *_):\n    fired.append(1)\n    raise kind\nhandler = functools.partial(fail, RuntimeError)"
    ),
}


@pytest.mark.parametrize("kind", HANDLERS)
def test_the_exception_of_a_signal_handler_arrives(kind, tmp_path):
    source = """
        optimizer, caught = SGD(model.parameters(), lr=0.01), 0
        update(optimizer, error())
        for attempt in range(20):
            signal.signal(signal.SIGPROF, handler)
            try:
                signal.setitimer(signal.ITIMER_PROF, 0.001 + attempt / 10000)
                while len(fired) <= attempt:
                    update(optimizer, error())
            except Exception:
                caught += 1
                torch.set_grad_enabled(True)  # torch's own `step` can be interrupted before it has done so.
        print(caught)
    """
    head = f"import functools, signal\nclass Preempted(Exception): pass\nfired = []\n{HANDLERS[kind]}\n"
    # The timer can fire inside a finalizer or a weak reference's callback, whose exceptions Python itself drops.
    assert int(audit(head + textwrap.dedent(source), tmp_path)[1].stdout) >= 19


def test_an_exception_from_another_thread_arrives(tmp_path):
    source = """
        import ctypes, threading, time
        class Overdue(Exception): pass
        def send():
            time.sleep(0.003)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(main, ctypes.py_object(Overdue))
        main, caught = ctypes.c_ulong(threading.get_ident()), 0
        for _ in range(10):
            try:
                threading.Timer(0.01, send).start()
                for _ in range(50_000):
                    x.exp().sum()
            except Overdue:
                caught += 1
        print(caught)
    """
    assert audit(source, tmp_path)[1].stdout == "10\n"


MANAGERS = [
    "torch.device('meta')",
    "torch.device('cpu')",
    "default_device('meta')",
    "default_device('cpu')",
    "torch.no_grad()",
    "torch.enable_grad()",
    "torch.inference_mode()",
    "torch.autocast('cpu')",
    "torch.autograd.graph.saved_tensors_hooks(lambda one: one.detach(), lambda one: one)",
    "torch.autograd.graph.save_on_cpu()",
    "torch.autograd.set_detect_anomaly(True)",
    "torch.autograd.forward_ad.dual_level()",
    "torch.random.fork_rng()",
    "torch.overrides.BaseTorchFunctionMode()",
    "torch.utils._python_dispatch.BaseTorchDispatchMode()",
    "torch._C.DisableTorchFunction()",
    "torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)",
]
ACTIONS = ["steps(1)", "steps(3)", "steps(6)", "model.eval(); model.train()", "nn.Linear(2, 2).eval()", "fail()"]
NESTING = """
import contextlib
@contextlib.contextmanager
def default_device(name):
    torch.set_default_device(name)
    try:
        yield
    finally:
        torch.set_default_device(None)
@contextlib.contextmanager
def then_show():
    try:
        yield
    except Exception as failure:
        print(type(failure).__name__)
    modes = [type(one).__name__ for one in torch.overrides._get_current_function_mode_stack()]
    print([name for name in modes if name != "RecordingMode"], torch._C._len_torch_dispatch_stack(), end=" ")
    made = torch.ones(1, 1)
    print(made.device, (made @ made).dtype, torch.is_grad_enabled(), torch.is_inference_mode_enabled())
def fail():
    raise LookupError
def steps(count):
    for _ in range(count):
        update(optimizer, error())
optimizer = SGD(model.parameters(), lr=0.01)
"""


def nested(chance, depth, managers=MANAGERS):
    lines = []
    for _ in range(chance.randint(1, 3)):
        lines.append("with then_show():")
        if depth and chance.random() < 0.7:
            manager = chance.choice(managers)
            # torch itself loses track of a default device that is set within another.
            inner = [one for one in managers if "device" not in manager or "default_device" not in one]
            lines[-1] = f"with then_show(), {manager}:"
            lines += ["    " + line for line in nested(chance, depth - 1, inner)]
        lines.append("    " + chance.choice(ACTIONS))
    return lines


@pytest.mark.parametrize("seed", range(12))
def test_any_nesting_of_context_managers_leaves_torch_as_without_the_probe(seed, tmp_path):
    chance = random.Random(seed)
    body = "\n".join(line for _ in range(3) for line in nested(chance, 3))
    source = f"{NESTING}{body}\nprint(model[0].weight.tolist())\n"
    program, probed = audit(source, tmp_path, LEAFLINT_AUDIT=str(chance.randint(1, 4)))
    assert probed.stdout == run_forked(program, probe=False).stdout


def test_a_model_of_an_earlier_test_is_not_blamed(tmp_path):
    (tmp_path / "test_fit.py").write_text(
        textwrap.dedent("""
            import pytest, torch
            kept = []
            @pytest.mark.parametrize("width", [1, 3])
            def test_fit(width):
                net = torch.nn.Linear(4, width)
                optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
                for _ in range(4):
                    optimizer.zero_grad()
                    net(torch.randn(8, 4)).pow(2).mean().backward()
                    optimizer.step()
                kept.append(net)
        """)
    )
    source = f"""
        import pytest
        pytest.main(["-q", "-p", "no:cacheprovider", "--rootdir", {str(tmp_path)!r}, {str(tmp_path / "test_fit.py")!r}])
    """
    outcome = audit(source, tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")[1]
    assert "2 passed" in outcome.stdout and "leaflint:" not in outcome.stdout + outcome.stderr
