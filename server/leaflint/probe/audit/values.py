"""Every value that the probe reads from a tensor is read here, and only from what `readable` lets through.

A device is waited for once for a whole list of numbers.
"""

from __future__ import annotations

import functools
import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch

_PLAIN = (Tensor, torch.nn.Parameter)
_EAGER_DEVICES = ("cpu", "cuda", "mps", "xpu")
UNREAD = 1.0
"""The norm that stands for one that cannot be read: neither zero nor infinite, so no finding rests on it."""
_FEW = 1024
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def readable(tensor: Tensor) -> Tensor | None:
    """The values that this process holds of a tensor, as a plain dense one with no graph, if reading them is safe.

    Call it with torch functions disabled, as they are in all events of a check.
    """
    return None if obstacle_to(tensor) else _stored_part(tensor).detach()


def obstacle_to(tensor: Tensor) -> str | None:
    """Why it cannot be read."""
    return _moments_obstacle() or _tensors_obstacle(_stored_part(tensor))


def _stored_part(tensor: Tensor) -> Tensor:
    tensor = local_part(tensor)
    return tensor._values() if type(tensor) in _PLAIN and tensor.layout is torch.sparse_coo else tensor


def local_part(tensor: Tensor) -> Tensor:
    """Any operation on a DTensor itself may start a collective."""
    return tensor if type(tensor) in _PLAIN else getattr(tensor, "_local_tensor", tensor)


def _moments_obstacle() -> str | None:
    uses_cuda = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    if uses_cuda and torch.cuda.is_current_stream_capturing():
        return "a CUDA graph was being captured"
    if uses_cuda and torch.cuda.get_sync_debug_mode():
        return "the program forbids waiting for the GPU"
    # Such a mode would take the probe's operations for the program's, and count, trace or refuse them.
    if torch._C._len_torch_dispatch_stack():
        return "a dispatch mode was active"
    if torch._C._are_functorch_transforms_active():
        return "a `torch.func` transform was active"
    return None


def _tensors_obstacle(tensor: Tensor) -> str | None:
    if type(tensor) not in _PLAIN:
        return f"a tensor is a `{type(tensor).__name__}`"
    if not tensor.is_cpu and tensor.device.type not in _EAGER_DEVICES:
        return f"a tensor is on the device `{tensor.device.type}`"
    is_wrapped = _functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor)
    is_dense = tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_quantized
    if is_wrapped or not is_dense or not torch._C._has_storage(tensor) or tensor._is_zerotensor():
        return "a tensor is not dense"
    if tensor.untyped_storage().nbytes() < _bytes_spanned(tensor):
        return "the storage of a tensor was freed"
    return None


def _bytes_spanned(tensor: Tensor) -> int:
    count = tensor.numel()
    if count and not tensor.is_contiguous():
        count = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return int((tensor.storage_offset() + count) * tensor.element_size()) if count else 0


def floats(tensor: Tensor) -> Tensor | None:
    """What is readable, if it holds any real numbers of a type with which torch can compute."""
    values = readable(tensor)
    is_usable = values is not None and values.is_floating_point() and values.element_size() > 1 and values.numel()
    return values if is_usable else None


def norms(tensors: Sequence[Tensor | None]) -> list[float | None]:
    plain = [None if tensor is None else floats(tensor) for tensor in tensors]
    found = iter(norms_of([one for one in plain if one is not None]))
    return [None if tensor is None else UNREAD if one is None else next(found) for tensor, one in zip(tensors, plain)]


def norms_of(plain: Sequence[Tensor]) -> list[float]:
    """Of tensors that `floats` gave, or that were computed from those."""
    found = [0.0] * len(plain)
    groups: dict[Any, dict[int, Tensor]] = {}
    for index, values in enumerate(plain):
        groups.setdefault((values.device, values.dtype), {})[index] = values
    for (_, dtype), group in groups.items():
        if dtype is torch.float16:  # Its norm would overflow long before its values.
            parts = [torch.linalg.vector_norm(values, dtype=torch.float32) for values in group.values()]
        else:
            parts = list(torch._foreach_norm(list(group.values())))
        for index, norm in zip(group, read(parts)):
            found[index] = norm
    return found


def read(scalars: Sequence[Tensor]) -> list[float]:
    """The scalars must have been computed from what `readable` gave."""
    if len({(one.device, one.dtype) for one in scalars}) != 1:
        return [one.item() for one in scalars]
    # Stacking is one of the operations that autocast converts, and it refuses some types.
    with torch._C._DisableAutocast():
        return torch.stack(list(scalars)).tolist()


def checksum(tensor: Tensor) -> int | None:
    return checksums([tensor])[0]


def checksums(tensors: Sequence[Tensor]) -> list[int | None]:
    """Of the bits, since a small update can leave any sum of the values as it was."""
    found: list[int | None] = [None] * len(tensors)
    sums: dict[int, Tensor] = {}
    for index, values in enumerate(map(readable, tensors)):
        if values is None or values.is_complex() or not values.numel():
            continue
        bits = values.resolve_neg().view(_BITS[values.element_size()])
        if values.numel() <= _FEW:  # Among a few values, two updates can cancel exactly.
            sums[index] = (bits.flatten() * _weights(values.device)[: values.numel()]).sum()
        else:
            sums[index] = bits.sum(dtype=bits.dtype).long()
    for index, total in zip(sums, read(list(sums.values()))):
        found[index] = int(total)
    return found


@functools.cache
def _weights(device: torch.device) -> Tensor:
    """Odd numbers with no pattern."""
    chance = random.Random(0)
    return torch.tensor([chance.getrandbits(62) | 1 for _ in range(_FEW)], device=device)


def is_finite(tensor: Tensor | None) -> bool:
    values = None if tensor is None else floats(tensor)
    return values is None or bool(values.isfinite().all())
