"""Runs a few lines of training under the probe."""

import re
import textwrap

from scripts.forked import run_forked

PRELUDE = """\
import collections, copy, torch, torch.nn.functional as F
from torch import nn
from torch.nn.utils import clip_grad_norm_
from torch.optim import SGD, Adam, lr_scheduler
x, y = torch.randn(8, 4), torch.randn(8, 1)
def mlp(inputs=4, outputs=1):
    return nn.Sequential(nn.Linear(inputs, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.2), nn.Linear(6, outputs))
def both(*modules):
    return [parameter for module in modules for parameter in module.parameters()]
def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model = mlp()
def error(net=None):
    return F.mse_loss((net or model)(x), y)
"""


def audit(source, folder, **variables):
    program = folder / "program.py"
    program.write_text(PRELUDE + textwrap.dedent(source))
    outcome = run_forked(program, **{"LEAFLINT_PYTHON": "", **variables})
    assert outcome.code == 0 and "probe fault" not in outcome.stderr, outcome.stderr
    return program, outcome


def codes(outcome):
    return re.findall(r"^leaflint: ([\w-]+): ", outcome.stories, re.MULTILINE)


def assert_judged(title, source, folder, **variables):
    """A title is `CODE: WORDS`, `hint CODE: WORDS`, or, for a correct program, has no colon.

    The finding has the words, apart from what follows their last comma, and names each line that ends in `# blamed`.
    """
    program, outcome = audit(source, folder, **variables)
    heading, is_faulty, words = title.partition(": ")
    if not is_faulty:
        assert not outcome.stories, outcome.stories
        return outcome
    assert codes(outcome) == [heading.split()[-1]], outcome.stories
    assert ("(hint)" in outcome.stories) == heading.startswith("hint "), outcome.stories
    assert words.rsplit(", ", 1)[0] in outcome.stories, outcome.stories
    marked = {number for number, line in enumerate(program.read_text().splitlines(), 1) if line.endswith("# blamed")}
    assert marked and marked <= outcome.lines_named(program), outcome.stories
    return outcome


def on_two_ranks(body, seconds=30):
    """A program that runs these lines in two processes, in which `rank` is set. A collective waits so many seconds."""
    return _TWO_RANKS.format(seconds=seconds, body=textwrap.indent(textwrap.dedent(body), "    "))


_TWO_RANKS = """
import datetime, multiprocessing, os, time, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
def work(rank):
    patience = datetime.timedelta(seconds={seconds})
    dist.init_process_group("gloo", init_method=f"file://{{meeting}}", rank=rank, world_size=2, timeout=patience)
{body}
os.environ["GLOO_SOCKET_IFNAME"], meeting = "lo", f"{{__file__}}.{{os.getpid()}}"
processes = [multiprocessing.get_context("fork").Process(target=work, args=(rank,)) for rank in range(2)]
for process in processes:
    process.start()
for process in processes:
    process.join()
"""
