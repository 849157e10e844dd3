"""The cost of a training step with the probe, beside anomaly detection: python -m scripts.bench_probe [--rounds N]

Each variant runs in a process of its own. They take turns, a short burst at a time, and the clock is processor time,
so that other load on the machine falls on all alike. A ratio is the median over the rounds.
"""

from __future__ import annotations

import argparse
import gc
import multiprocessing
import os
import resource
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch
from torch import nn

from leaflint.debug.environment import BOOT

PROBES = {
    "auditing": {"LEAFLINT_AUDIT": str(10**9)},
    "recording only": {"LEAFLINT_AUDIT": "0"},
    "after the audit": {"LEAFLINT_AUDIT": "3"},
}
VARIANTS = ("plain", "anomaly", *PROBES)
_BURST_SECONDS = 0.15
_WARM_UP_SECONDS = 1.0


def tiny() -> tuple[nn.Module, torch.Tensor]:
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)), torch.randn(8, 8)


def small_mlp() -> tuple[nn.Module, torch.Tensor]:
    return _mlp(width=256, batch=128)


def medium_mlp() -> tuple[nn.Module, torch.Tensor]:
    return _mlp(width=512, batch=256)


def medium_transformer() -> tuple[nn.Module, torch.Tensor]:
    layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 512, batch_first=True), 3)
    return nn.Sequential(layers, nn.Flatten(), nn.Linear(64 * 256, 4)), torch.randn(8, 64, 256)


def _mlp(width: int, batch: int) -> tuple[nn.Module, torch.Tensor]:
    blocks = [layer for _ in range(6) for layer in (nn.Linear(width, width), nn.LayerNorm(width), nn.GELU())]
    return nn.Sequential(*blocks, nn.Linear(width, 4)), torch.randn(batch, width)


Model = Callable[[], tuple[nn.Module, torch.Tensor]]
MODELS: tuple[Model, ...] = (tiny, small_mlp, medium_mlp, medium_transformer)


def training_step(variant: str, build: Model) -> Callable[[], None]:
    if variant in PROBES:
        os.environ.update(PROBES[variant])
        runpy.run_path(str(BOOT / "_leaflint_boot.py"))
    torch.autograd.set_detect_anomaly(variant == "anomaly")
    torch.manual_seed(0)
    model, inputs = build()
    labels = torch.randint(4, (len(inputs),))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    return step


def serve(variant: str, build: Model, pipe: Connection) -> None:
    """Answers each request with the seconds per step of one burst."""
    step = training_step(variant, build)
    while seconds := pipe.recv():
        start, steps = time.process_time(), 0
        while time.process_time() - start < seconds:
            step()
            steps += 1
        pipe.send((time.process_time() - start) / steps)


def show_memory() -> None:
    step = training_step("auditing", tiny)
    print("| audited steps | Python's blocks | peak resident memory |\n|---|---|---|")
    for number in range(1, 10_001):
        step()
        if number in (2500, 5000, 10_000):
            gc.collect()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"| {number:,} | {sys.getallocatedblocks():,} | {peak:.1f} MB |", flush=True)


def measure(build: Model, rounds: int) -> dict[str, list[float]]:
    context = multiprocessing.get_context("fork")
    pipes = {}
    for variant in VARIANTS:
        pipes[variant], theirs = context.Pipe()
        context.Process(target=serve, args=(variant, build, theirs), daemon=True).start()
    times: dict[str, list[float]] = {variant: [] for variant in VARIANTS}
    for seconds in (_WARM_UP_SECONDS, *[_BURST_SECONDS] * rounds):
        for variant, pipe in pipes.items():
            pipe.send(seconds)
            times[variant].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(0)
    return {variant: series[1:] for variant, series in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--only", default="", metavar="WORD", help="the models with this in their name")
    parser.add_argument("--memory", action="store_true", help="follow the memory over 10,000 audited steps instead")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.memory:
        show_memory()
        return
    torch.optim.SGD([nn.Parameter(torch.ones(1))])  # The first optimizer imports much of torch; once is enough.
    print(f"| model | plain step | {' | '.join(VARIANTS[1:])} |\n|{'---|' * (len(VARIANTS) + 1)}")
    for build in (one for one in MODELS if options.only in one.__name__):
        times = measure(build, options.rounds)
        ratios = [
            statistics.median(own / plain for own, plain in zip(times[variant], times["plain"], strict=True))
            for variant in VARIANTS[1:]
        ]
        cells = [build.__name__.replace("_", " "), f"{statistics.median(times['plain']) * 1000:.2f} ms"]
        print(f"| {' | '.join([*cells, *(f'{ratio:.2f}' for ratio in ratios)])} |", flush=True)


if __name__ == "__main__":
    main()
