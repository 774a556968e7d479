"""Holds the CUDA backend to its targets, which are set for an H100, beside plain torch loops.

    python -m benchmarks.gpu_targets [PART ...]

Data is a million SIFT descriptors as float32, unless a line says otherwise. Calls are warm.
"""

from __future__ import annotations

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from typing import Any

import cupy
import cupyx
import numpy as np
import torch

from benchmarks import datasets, gpu_peers
from benchmarks.ours import time_ours, timed_call
from benchmarks.peers import Result
from benchmarks.timing import (
    at_least,
    at_most,
    best_of,
    duration,
    figure,
    job,
    run_parts,
    time_peer,
)

BUDGET = 5  # Seconds for one run of a peer.
LARGE_N = 10_000_000
# The task, k, and the most milliseconds that it should take.
SEEDINGS = [
    *(("afkmc2", k, goal) for k, goal in ((256, 5), (1024, 10), (4096, 20), (16384, 60))),
    *(("kmeanspp", k, goal) for k, goal in ((256, 2), (4096, 5), (65536, 150))),
    *(("greedy", k, goal) for k, goal in ((256, 10), (4096, 150))),
]
FIRST_CALL = """
import time, cupy, numpy, gpuseed
X = cupy.asarray(numpy.random.default_rng(0).random((1_000_000, 128), numpy.float32))
start = time.perf_counter()
gpuseed.afkmc2(X, 4096).get()
print(time.perf_counter() - start)
"""


@functools.cache
def sift() -> Any:
    return cupy.asarray(datasets.load("sift"))


def enlarged(rows: Any, dtype: torch.dtype) -> torch.Tensor:
    """Noisy copies of the rows, made on the GPU."""
    base = torch.from_dlpack(rows)
    out = base.new_empty((LARGE_N, base.shape[1]), dtype=dtype)
    torch.manual_seed(0)
    for part in out.split(len(base)):
        part.copy_(torch.randn_like(base[: len(part)]).mul_(4).add_(base[: len(part)]))
    return out


def seeding(_: argparse.Namespace) -> None:
    X = sift()
    for task, k, goal in SEEDINGS:
        ours = time_ours(task, X, k)
        loop = time_peer(gpu_peers.PEERS[task][0], job(task, X), k, BUDGET)
        ratio = loop.seconds / ours.seconds
        source = f"a torch loop takes {loop}, {figure(ratio)}x"
        at_most(f"{task}, k = {k:,}", goal, 1e3 * ours.seconds, " ms", source)
        if (task, k) == ("greedy", 4096):
            at_least("The same, over a torch loop", 20, ratio, "x")


def first_call(_: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as empty:
        caches = {"CUPY_CACHE_DIR": empty, "CUDA_CACHE_DISABLE": "1"}
        seconds = subprocess.check_output(
            [sys.executable, "-c", FIRST_CALL], env={**os.environ, **caches}
        )
    at_most("The first afkmc2, with empty kernel caches", 5, float(seconds), " s")


def inputs(_: argparse.Namespace) -> None:
    X = sift()
    small = X[:10_000]
    on_cupy, on_torch = (
        time_ours("afkmc2", rows, 8).seconds for rows in (small, torch.from_dlpack(small))
    )
    source = f"{duration(on_torch)}; {duration(on_cupy)}"
    at_most("A torch call beyond a CuPy call", 200, 1e6 * (on_torch - on_cupy), " µs", source)

    pinned = cupyx.empty_pinned(X.shape, X.dtype)
    pinned[...] = X.get()
    target = cupy.empty(X.shape, X.dtype)
    copy = best_of(lambda: Result(timed_call(lambda out: out.set(pinned), target)[0]))
    bus_rate = pinned.nbytes / copy.seconds
    pageable = np.tile(pinned, (8, 1))
    rate = pageable.nbytes / time_ours("kmeanspp", pageable, 2, device="cuda").seconds
    source = f"{rate / 1e9:.1f} GB/s; pinned copy {bus_rate / 1e9:.1f} GB/s"
    at_least(
        "Streaming 8M host rows, share of the copy rate", 80, 100 * rate / bus_rate, "%", source
    )


def large(_: argparse.Namespace) -> None:
    X, k = enlarged(sift(), torch.bfloat16), 20_000
    ours = time_ours("assign", X, k)
    others = [
        f"{peer.name} {time_peer(peer, job('assign', X), k, BUDGET)}"
        for peer in gpu_peers.installed("assign")
    ]
    rate, source = 2 * X.numel() * k / ours.seconds, "; ".join([duration(ours.seconds), *others])
    at_least("assign, 10M x 128 bfloat16, k = 20,000", 250, rate / 1e12, " TFLOP/s", source)

    fit = time_ours("fit", X, k, 20)
    what = "kmeans, 10M x 128 bfloat16, k = 20,000, max_iter=20"
    at_most(what, 0.6, fit.seconds, " s", f"{fit.n_iter} iterations")

    del X
    torch.cuda.empty_cache()
    X = enlarged(cupy.asarray(datasets.patches(200_000, 768)), torch.float16)
    what = "afkmc2, 10M x 768 float16 noisy patches, k = 65,536"
    at_most(what, 0.5, time_ours("afkmc2", X, 65_536).seconds, " s")


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    run_parts(argparse.ArgumentParser(description=__doc__), seeding, first_call, inputs, large)
