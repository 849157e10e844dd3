"""Training in pools of processes and of threads, and beside a loader's workers."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import torch
from torch.utils.data import DataLoader


def train(seed, workers=0):
    torch.manual_seed(seed)
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for batch in DataLoader(torch.randn(16, 4), batch_size=4, num_workers=workers):
        optimizer.zero_grad()
        model(batch).pow(2).mean().backward()
        optimizer.step()
    sys.stdout.flush()
    return model.weight.tolist()


def fail(seed):
    train(seed)
    raise KeyError(seed)


# A pool finds a function by its module, and the tests run this text under another.
vars(sys.modules["__main__"]).update(train=train, fail=fail)
forking = multiprocessing.get_context("fork")
with forking.Pool(1) as pool:
    print(pool.map(train, [0, 1]))
with ProcessPoolExecutor(1, forking) as executor:
    print(executor.submit(train, 2).result(), repr(executor.submit(fail, 3).exception()))
with ThreadPoolExecutor(1) as threads:
    print(threads.submit(train, 4).result())
print(train(5, workers=1))
