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
from unittest import mock

import numpy as np

import gpuseed
from benchmarks import datasets, peers
from benchmarks.ours import OURS, SEEDERS, time_ours
from benchmarks.peers import Result
from benchmarks.timing import (
    Timing,
    at_least,
    at_most,
    best_of,
    duration,
    fastest_peer,
    growth,
    job,
    run_parts,
    time_peer,
)
from gpuseed.algorithms.seeding import greedy
from gpuseed.tuning import tuned

BUDGET = 60  # Seconds for one run of a peer. Longer ones are extrapolated, and marked ~.
MB = 1e6


@functools.cache
def sift() -> np.ndarray:
    return datasets.load("sift")


def time_named(task: str, name: str, X: np.ndarray, k: int) -> Timing:
    peer = peers.named(task, name)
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
    for k, goal in (256, 1.3), (1024, 6), (4096, 35), (16384, 60):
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
    faster("Greedy, k = 4,096", 100, ours := time_ours("greedy", X, 4096), peer)
    # scikit-learn takes 12 minutes there. With all cells and no sample, ours is the same algorithm.
    with mock.patch.object(greedy, "ROWS_PER_CENTER", len(X)), tuned(greedy_cells=4096):
        inertia_above(0, X, ours, Timing("unsampled greedy", 0, OURS["greedy"](X, 4096)))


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


def sources(_: argparse.Namespace) -> None:
    import h5py

    X = sift()[:100_000]
    batches = [batch.copy() for batch in np.split(X, len(X) // 32)]
    for task in "afkmc2", "greedy", "assign", "fit":
        function = OURS[task]
        job(task, X)(function, 256)  # Compiles.
        runs = [
            best_of(
                lambda f=function, t=task, r=rows: job(t, X)(lambda _, *a, **o: f(r, *a, **o), 256)
            )
            for rows in (batches, X)
        ]
        no_slower(f"{task}, k = 256, on 100,000 rows in batches of 32", 2, *runs)
    with tempfile.TemporaryDirectory() as folder, h5py.File(Path(folder) / "X.h5", "w") as file:
        rows = file.create_dataset("X", data=X, chunks=True)
        reading = best_of(lambda: Result(peers.timed(lambda: rows[:])[0])).seconds
        beyond = Result(time_ours("greedy", rows, 256).seconds - reading)
        what = f"Greedy from chunked HDF5, less {duration(reading)} to read it"
        no_slower(what, 2, beyond, time_ours("greedy", X, 256))


def start_up(_: argparse.Namespace) -> None:
    prelude = "import time; t = time.time(); import numpy as np; "
    rows = "import gpuseed; X = np.random.default_rng(0).random((20_000, 128), np.float32); "

    def seconds(folder: str, code: str) -> float:
        # An installed package has its bytecode.
        settings = {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        environment = {**os.environ, **settings, "NUMBA_CACHE_DIR": f"{bytecode}/{folder}"}
        command = [sys.executable, "-c", f"{prelude}{code}; print(time.time() - t)"]
        return float(subprocess.check_output(command, env=environment))

    with tempfile.TemporaryDirectory() as bytecode:
        seconds("warm-up", rows + "gpuseed.afkmc2(X, 256)")
        fastest = min(seconds("none", "t = time.time(); import gpuseed") for _ in range(5))
        at_most("`import gpuseed` after NumPy", 50, 1e3 * fastest, " ms")
        for name, goal in ("afkmc2", 8), ("kmeans", 20):
            code = rows + f"gpuseed.{name}(X, 256)"
            at_most(f"The first `{name}` ever, compiling included", goal, seconds(name, code), " s")
            later = min(seconds(name, code) for _ in range(3))
            at_most("A later process, from start to that result", 0.8, later, " s")


def memory(_: argparse.Namespace) -> None:
    X = sift()
    for task, k in ("afkmc2", 16384), ("kmeanspp", 16384), ("greedy", 1024):
        sample_rows = 64 * k if task == "greedy" else 0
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


def over_fastest(what: str, goal: float, task: str, X: np.ndarray, k: int, *names: str) -> None:
    """Beside the named peers, or else all."""
    rivals = [peers.named(task, name) for name in names] or peers.installed(task)
    peer, ours = fastest_peer(task, rivals, job(task, X), k, BUDGET), time_ours(task, X, k)
    faster(f"{what}, k = {k:,}", goal, ours, peer)
    if task == "lloyd" and peer.result:
        inertia_above(0.05, X, ours, peer)


def inertia_above(goal: float, X: np.ndarray, ours: Result, peer: Timing) -> None:
    costs = (gpuseed.assign(X, run.centers)[1].sum(dtype=float) for run in (ours, peer.result))
    excess = next(costs) / next(costs) - 1
    at_most(f"Its inertia above {peer.name}'s", goal, round(100 * excess, 3), "%")


def exact(_: argparse.Namespace) -> None:
    X = sift()
    over_fastest("assign", 4, "assign", X, 4096, "faiss")
    over_fastest("assign, DINOv2", 3, "assign", datasets.load("dinov2", 200_000), 1024, "faiss")
    noise = datasets.load("gaussian-768", 100_000)
    over_fastest("assign, Gaussian d = 768", 0.9, "assign", noise, 1024, "faiss")
    over_fastest("20 Lloyd iterations", 2.5, "lloyd", X, 512, "faiss", "scikit-learn")
    for name, rows, k in ("pixels", datasets.load("pixels"), 16), ("SIFT", X, 8):
        for task in "assign", "lloyd", "distances":
            over_fastest(f"{task}, {name}", 1, task, rows, k)


def avx2(_: argparse.Namespace) -> None:
    if os.environ.get("FAISS_OPT_LEVEL") == "avx2":
        over_fastest("assign, both sides held to AVX2", 0.9, "assign", sift(), 1024, "faiss")
        return
    narrow = {"FAISS_OPT_LEVEL": "avx2", "FAISS_SIMD_LEVEL": "AVX2", "OPENBLAS_CORETYPE": "Haswell"}
    narrow |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"}
    command = [sys.executable, "-m", "benchmarks.targets", "avx2"]
    print(subprocess.check_output(command, env=os.environ | narrow, text=True).splitlines()[-1])


def local(_: argparse.Namespace) -> None:
    X, deep = sift(), datasets.load("dinov2", 200_000)
    few = {"max_iter": 4, "compute_labels": False}
    for name, rows, k, peer_name, cases in [
        ("SIFT", X, 4096, "faiss", [({"max_iter": 20}, 40, 0), ({}, 20, -0.2)]),
        ("DINOv2", deep, 1024, "faiss", [({}, 8, -2.5)]),
        ("SIFT", X, 128, "faiss", [({}, 1, -0.5)]),
        ("SIFT", X, 4096, "SuperKMeans", [(few, 1.5, 0)]),
        ("SIFT", X, 16384, "SuperKMeans", [(few, 1.5, 0)]),
    ]:
        theirs = best_of(functools.partial(peers.named("codebook", peer_name).run, rows, k), 5)
        peer = Timing(peer_name, theirs.seconds, theirs)
        for options, speed, excess in cases:
            ours = best_of(functools.partial(OURS["fit"], rows, k, **options), 10, 5)
            faster(f"kmeans, {name}, k = {k:,}, {options or 'defaults'}", speed, ours, peer)
            inertia_above(excess, rows, ours, peer)


def scaling(_: argparse.Namespace) -> None:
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
        passes = sum(requests[0].writes is not None for requests in rounds)
        moved = sum(len(r.arguments[0]) for each in rounds for r in each if r.writes is None)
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
    parts = seeding, worst_cases, inputs, sources, start_up, memory, exact, avx2, local, scaling
    run_parts(parser, *parts)


if __name__ == "__main__":
    main()
