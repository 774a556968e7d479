"""Holds the CPU backend to its speed and memory targets, beside the peers in the same run.

    python -m benchmarks.targets [PART ...] [--heavy-tails FILE]

Data is a million SIFT descriptors as float32, unless a line says otherwise.
"""

from __future__ import annotations

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gpuseed
from benchmarks import datasets, peers
from benchmarks.ours import OURS, SEEDERS, fit_estimator, time_ours
from benchmarks.peers import Result
from benchmarks.timing import (
    Timing,
    at_least,
    at_most,
    best_of,
    duration,
    growth,
    job,
    run_parts,
    time_peer,
)

BUDGET = 60  # Seconds for one run of a peer. Longer ones are extrapolated, and marked ~.
MB = 1e6


@functools.cache
def sift() -> np.ndarray:
    return datasets.load("sift")


def time_named(task: str, name: str, X: np.ndarray, k: int) -> Timing:
    peer = next(peer for peer in peers.PEERS[task] if peer.name == name)
    return time_peer(peer, job(task, X), k, BUDGET, growth(task, peer))


def faster(what: str, goal: float, ours: Result, peer: Timing) -> None:
    source = f"{duration(ours.seconds)}; {peer.name} {peer}"
    at_least(what, goal, peer.seconds / ours.seconds, "x", source)


def no_slower(what: str, goal: float, ours: Result, other: Result) -> None:
    source = f"{duration(ours.seconds)}; {duration(other.seconds)}"
    at_most(what, goal, ours.seconds / other.seconds, "x", source)


def peak_bytes(call: Callable[[], Any]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def seeding(_: argparse.Namespace) -> None:
    X, faiss_afkmc2 = sift(), {}
    for k, goal in (256, 1), (1024, 3), (4096, 16), (16384, 60):
        ours, faiss_afkmc2[k] = time_ours("afkmc2", X, k), time_named("afkmc2", "faiss", X, k)
        faster(f"afkmc2, k = {k:,}, over faiss's at m = 50", goal, ours, faiss_afkmc2[k])
    ours = time_ours("kmeanspp", X, 256)
    faster("Exact, k = 256", 75, ours, time_named("kmeanspp", "faiss", X, 256))
    faster("Exact, k = 4,096, over AFK-MC²", 50, time_ours("kmeanspp", X, 4096), faiss_afkmc2[4096])

    k, square, out = 65536, X[:4096], np.empty((4096, 4096), np.float32)
    right = square.T.copy()
    blas = best_of(lambda: Result(peers.timed(lambda: np.matmul(square, right, out=out))[0]))
    rate, ours = 2 * out.size * 128 / blas.seconds, time_ours("kmeanspp", X, k)
    share = k * k * 128 / ours.seconds / rate
    source = f"{duration(ours.seconds)}; BLAS {rate / 1e9:.0f} GFLOP/s"
    at_least("Exact, k = 65,536, share of BLAS's rate", 60, 100 * share, "%", source)

    ours = time_ours("greedy", X, 256)
    for name, goal in ("scikit-learn", 150), ("oneDAL", 30):
        peer = time_named("greedy", name, X, 256)
        faster("Greedy, k = 256", goal, ours, peer)
    peer = Timing(peer.name, 16 * peer.seconds, None)
    faster("Greedy, k = 4,096", 8, time_ours("greedy", X, 4096), peer)


def worst_cases(options: argparse.Namespace) -> None:
    cases = {
        **{f"k = n = {n:,}": (sift()[:n], n) for n in (500, 5000)},
        "pixels, 100,000 x 3, k = 1,000": (datasets.pixels(100_000), 1000),
        "500 distinct pixels in 100,000, k = 450": (np.tile(datasets.pixels(500), (200, 1)), 450),
    }
    if options.heavy_tails:
        cases[f"{Path(options.heavy_tails).stem}, k = 200"] = (
            datasets.load(options.heavy_tails),
            200,
        )
    for name, (X, k) in cases.items():
        loops = {
            trials: best_of(functools.partial(peers.numpy_kmeanspp, X, k, trials=trials))
            for trials in (1, None)
        }
        for task in SEEDERS:
            loop = loops[None if task == "greedy" else 1]
            no_slower(f"{task}, {name}, over a NumPy loop", 3, time_ours(task, X, k), loop)
    X = datasets.patches(1000, 16)
    for task in SEEDERS:
        peer = time_named("greedy" if task == "greedy" else "kmeanspp", "scikit-learn", X, 10)
        what = f"{task}, 1,000 x 16, k = 10, over scikit-learn"
        no_slower(what, 2, time_ours(task, X, 10), Result(peer.seconds))


def inputs(_: argparse.Namespace) -> None:
    import pandas
    import torch

    X = sift()
    kinds: dict[str, tuple[Callable[[], Any], float]] = {
        "uint8": (lambda: X.astype(np.uint8), 1.5),
        "int16": (lambda: X.astype(np.int16), 1.5),
        "torch float32": (lambda: torch.from_numpy(X), 1.5),
        "sliced columns": (lambda: np.hstack([X, X[:, :8]])[:, :128], 1.5),
        "big-endian": (lambda: X.astype(">f4"), 1.5),
        "cosine": (lambda: X, 1.5),
        "float64": (lambda: X.astype(np.float64), 2.5),
        "int64": (lambda: X.astype(np.int64), 2.5),
        "float16": (lambda: X.astype(np.float16), 4),
        "torch bfloat16": (lambda: torch.from_numpy(X).bfloat16(), 4),
        "Fortran order": (lambda: np.asfortranarray(X), 4),
        "DataFrame": (lambda: pandas.DataFrame(X), 4),
    }
    for name, (make, goal) in kinds.items():
        rows, metric = make(), "cosine" if name == "cosine" else "euclidean"
        runs = {}
        for task, k in ("afkmc2", 1024), ("greedy", 256), ("assign", 256):
            # In turns, so that a change in the machine's speed falls on both.
            turns = [
                (
                    job(task, rows)(functools.partial(OURS[task], metric=metric), k),
                    job(task, X)(OURS[task], k),
                )
                for _ in range(4)
            ]
            runs[f"{task}, k = {k:,}"] = [
                min(side, key=lambda run: run.seconds) for side in zip(*turns, strict=True)
            ]
        worst = max(runs, key=lambda task: runs[task][0].seconds / runs[task][1].seconds)
        no_slower(f"{name} over float32, at worst ({worst})", goal, *runs[worst])

    code = "import numpy, time; t = time.time(); import gpuseed; print(time.time() - t)"
    with tempfile.TemporaryDirectory() as folder:  # An installed package has its bytecode.
        cached = {**os.environ, "PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", code]
        seconds = min(float(subprocess.check_output(command, env=cached)) for _ in range(5))
    at_most("`import gpuseed` after NumPy", 50, 1e3 * seconds, " ms")


def memory(_: argparse.Namespace) -> None:
    X = sift()
    for task, k in ("afkmc2", 16384), ("kmeanspp", 16384), ("greedy", 1024):
        sample_rows = 32 * k if task == "greedy" else 0
        goal = 24 * len(X) + (k + sample_rows) * X[0].nbytes + 256 * MB
        used = peak_bytes(functools.partial(OURS[task], X, k))
        at_most(f"Memory of {task}, k = {k:,}", goal / MB, used / MB, " MB")

    def lloyd_bytes(n: int) -> int:
        return peak_bytes(lambda: gpuseed.kmeans(X[:n], 1024, init=X[:1024], max_iter=4))

    per_row = (lloyd_bytes(len(X)) - lloyd_bytes(len(X) // 4)) / (0.75 * len(X))
    at_most("Memory of Lloyd, k = 1,024, for each further row", 100, per_row, " bytes")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npy"
        np.save(path, np.tile(X.astype(np.uint8), (10, 1)))
        rows = np.load(path, mmap_mode="r")
        what = "afkmc2, k = 4,096, on a cached 10M x 128 uint8 memmap"
        times = (time_ours("afkmc2", part, 4096) for part in (rows, rows[: len(X)]))
        no_slower(f"{what}, over 1M rows", 12, *times)
        used = peak_bytes(lambda: gpuseed.afkmc2(rows, 4096, random_state=0))
        at_most(f"Memory of {what}", 512, used / MB, " MB")


def clustering(_: argparse.Namespace) -> None:
    X = sift()

    def inertia(what: str, goal: float, ours: Result, peer: Timing) -> None:
        if peer.result:
            excess = peers.cost(X, ours.centers) / peers.cost(X, peer.result.centers) - 1
            at_most(f"{what}: inertia above {peer.name}'s", goal, round(100 * excess, 4), "%")

    for name in "faiss", "scikit-learn":
        peer = time_named("assign", name, X, 1024)
        faster("assign, k = 1,024", 1, time_ours("assign", X, 1024), peer)
    rivals = [time_named("lloyd", name, X, 1024) for name in ("faiss", "scikit-learn")]
    ours, peer = time_ours("lloyd", X, 1024), min(rivals, key=lambda peer: peer.seconds)
    faster("20 Lloyd iterations, k = 1,024", 2, ours, peer)
    inertia("The same", 0.01, ours, peer)
    ours = job("fit", X)(fit_estimator, 256)
    theirs = job("fit", X)(peers.PEERS["fit"][0].run, 256)
    peer = Timing("scikit-learn", theirs.seconds, theirs)
    faster("KMeans(256, max_iter=20).fit", 4, ours, peer)
    inertia("The same", 0.2, ours, peer)


def scaling(_: argparse.Namespace) -> None:
    from unittest import mock

    import dask.array
    from dask.distributed import Client, wait

    from gpuseed.executors.dask import DaskExecutor

    X, k = sift(), 4096
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        parts = client.scatter(np.split(X, 4))
        shape = len(X) // 4, X.shape[1]
        chunks = [dask.array.from_delayed(dask.delayed(part), shape, X.dtype) for part in parts]
        rows = dask.array.concatenate(chunks).persist()
        wait(rows)
        with mock.patch.object(
            DaskExecutor, "ask", autospec=True, side_effect=DaskExecutor.ask
        ) as ask:
            gpuseed.afkmc2(rows, k, random_state=0)
        rounds = [list(call.args[1].values()) for call in ask.call_args_list]
        passes = sum(requests[0].method == "update_min_distances" for requests in rounds)
        moved = sum(len(r.arguments[0]) for each in rounds for r in each if r.method == "drawn")
        what = f"afkmc2 on two Dask workers, k = {k:,}"
        at_most(f"{what}: passes", 1, passes, "")
        at_most(f"{what}: rounds", 20, len(rounds), "")
        at_most(f"{what}: rows moved, per center", 200, moved / k, "")

        seeds = range(2)  # A run of dask-ml takes minutes.
        runs = {
            task: [OURS[task](rows, 256, seed) for seed in seeds] for task in ("afkmc2", "greedy")
        }
        theirs = [peers.PEERS["dask"][0].run(rows, 256, seed) for seed in seeds]
    peer = Timing("dask-ml", min(run.seconds for run in theirs), theirs[0])
    their_cost = sum(peers.cost(X, run.centers) for run in theirs)
    for task, ours in runs.items():
        best = min(ours, key=lambda run: run.seconds)
        faster(f"{task} on two Dask workers, k = 256", 20, best, peer)
        excess = sum(peers.cost(X, run.centers) for run in ours) / their_cost - 1
        at_most("The same: cost above dask-ml's", 0, round(100 * excess, 1), "%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--heavy-tails", help="a .npy or .npz file to add to the worst cases")
    peers.import_faiss()
    run_parts(parser, seeding, worst_cases, inputs, memory, clustering, scaling)


if __name__ == "__main__":
    main()
