"""Models are built on the meta device while recording rests, which wakes it inside the block."""

import torch
from torch import nn


def train(model, steps):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).pow(2).mean().backward()
        optimizer.step()


model = nn.Linear(4, 1)
train(model, 110)
with torch.device("meta"):
    copy = nn.Linear(4, 1).eval()
copy.load_state_dict(model.state_dict(), assign=True)
print(torch.zeros(1).device, copy(torch.ones(4)).item())

with torch.device("cpu"):
    torch.set_default_device("meta")
print(torch.zeros(1).device)
torch.utils._device.CURRENT_DEVICE = torch._GLOBAL_DEVICE_CONTEXT.device_context = None

train(model, 10)
torch.set_default_device("meta")
empty = nn.Linear(4, 1).train()
torch.set_default_device(None)
empty.to_empty(device="cpu").load_state_dict(model.state_dict())
train(empty, 10)
print(torch.zeros(1).device, empty.weight.tolist())
