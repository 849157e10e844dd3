"""DDP on gloo, with accumulation under `no_sync`, one part compiled, and an optimizer that is shared out."""

import contextlib
import os

import torch
import torch.distributed as dist
from common import FAULT, show_weights
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
alone = {} if "RANK" in os.environ else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
dist.init_process_group("gloo", **alone)
torch.manual_seed(0)
layers = nn.Sequential(nn.Linear(4, 8), torch.compile(nn.Linear(8, 8), backend="aot_eager"), nn.Linear(8, 1))
model = nn.parallel.DistributedDataParallel(layers, gradient_as_bucket_view=True)
optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
for batch in range(12):
    with contextlib.nullcontext() if batch % 2 else model.no_sync():
        model(torch.randn(4, 4) + dist.get_rank()).pow(2).mean().div(2).backward()  # uncleared
    if batch % 2:
        optimizer.step()
        if FAULT != "uncleared":
            optimizer.zero_grad(set_to_none=False)
if dist.get_rank() == 0:
    show_weights(model)
dist.destroy_process_group()
