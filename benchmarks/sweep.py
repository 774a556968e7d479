"""Times every function, over many shapes and through every interface, beside the fastest peer.

    python -m benchmarks.sweep [--device cuda] [--only greedy,assign] [--data FILE -k K]

A cell falls short if it is not twice as fast as a peer that takes over 50 ms, or is over 1 ms
slower than any peer. Where a peer runs at the speed of BLAS, a tie is enough.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets, gpu_peers, peers
from benchmarks.ours import OURS, fit_estimator, time_ours
from benchmarks.peers import Result
from benchmarks.timing import (
    Timing,
    best_of,
    describe_machine,
    duration,
    fastest_peer,
    figure,
    job,
    row,
    table,
)

# The data set, its number of rows, and the values of k.
SHAPES = [
    ("patches-16", 1_000, [8]),
    ("pixels", 100_000, [16]),
    ("pixels", 10_000_000, [64]),
    ("patches-48", 300_000, [32, 512]),
    ("sift", 10_000, [100]),
    ("sift", 1_000_000, [8, 65_536]),
    ("sift", 10_000_000, [2_048]),
    ("dinov2", 50_000, [50, 1_000]),
    ("patches-1536", 100_000, [200]),
]
INTERFACE_SHAPE = "patches-192", 500_000, 300
ITERATIONS = 10
MAX_WORK = {"cpu": 1e12, "cuda": 2e14}  # Multiply-adds. Longer cells are left out.
MAX_MATRIX_VALUES = {"cpu": 2e8, "cuda": 2e9}
MAX_QKMEANS_VALUES = 4e8  # Its copies of 10M x 128 do not fit in 24 GB.
COLUMNS = "gpuseed", "Fastest peer", "Its time", "Ratio", "Cost / peer's", "Short"


def affordable(task: str, n: int, d: int, k: int, device: str) -> bool:
    if task == "distances":
        return n * k <= MAX_MATRIX_VALUES[device]
    greedy = min(n, 32 * k) * k * 20
    pairs = {"greedy": greedy, "assign": n * k, "lloyd": n * k * ITERATIONS}
    pairs["fit"] = greedy + pairs["lloyd"]
    return pairs.get(task, 0) * (d + 16) <= MAX_WORK[device]


def cost_ratio(X: np.ndarray, k: int, ours: Result, theirs: Result | None) -> str:
    """On a sample of the rows. For labels, the share that differ."""
    if theirs is None or (ours.centers is None and ours.labels is None):
        return ""
    if ours.centers is None:
        return f"{np.mean(ours.labels != theirs.labels):.3%} of labels differ"
    sample = X[:: max(1, len(X) // 100_000, len(X) * k * X.shape[1] // 10**11)]
    return f"{peers.cost(sample, ours.centers) / peers.cost(sample, theirs.centers):.3f}"


def falls_short(task: str, d: int, k: int, ours: float, peer: float) -> bool:
    dense = task in ("assign", "distances") and d >= 48 and k >= 200
    return ours > peer + 1e-3 or (peer > 0.05 and not dense and peer < 2 * ours)


def comparison(task: str, X: np.ndarray, k: int, ours: Result, peer: Timing) -> list[str]:
    if peer.seconds == np.inf:
        return [duration(ours.seconds), peer.name, "", "", "", ""]
    short = falls_short(task, X.shape[1], k, ours.seconds, peer.seconds)
    return [
        *(duration(ours.seconds), peer.name, str(peer), f"{figure(peer.seconds / ours.seconds)}x"),
        *(cost_ratio(X, k, ours, peer.result), "**short**" if short else ""),
    ]


def placed(X: np.ndarray, device: str) -> Any:
    if device == "cpu":
        return X
    import cupy

    return cupy.asarray(X)


def time_peers(task: str, X: Any, k: int, options: argparse.Namespace) -> Timing:
    rivals = (peers if options.device == "cpu" else gpu_peers).installed(task)
    if X.size > MAX_QKMEANS_VALUES:
        rivals = [peer for peer in rivals if peer.module != "qkmeans"]
    return fastest_peer(task, rivals, job(task, X, ITERATIONS), k, options.budget)


def sweep_shapes(
    shapes: list[tuple[str, int | None, list[int]]], options: argparse.Namespace
) -> None:
    table("By shape", "Data", "n x d", "k", "Task", *COLUMNS)
    for name, rows, ks in shapes:
        host = datasets.load(name, rows)
        X, (n, d) = placed(host, options.device), host.shape
        for k in ks:
            for task in options.only:
                if affordable(task, n, d, k, options.device):
                    ours = time_ours(task, X, k, ITERATIONS)
                    cells = comparison(task, host, k, ours, time_peers(task, X, k, options))
                    row(Path(name).name, f"{n:,} x {d:,}", f"{k:,}", task, *cells)


def command_line(task: str, path: Path, k: int, device: str) -> Result:
    """The time includes starting Python and writing the centers."""
    flags = {
        "afkmc2": ["--method", "afkmc2"],
        "kmeanspp": ["--method", "exact"],
        "greedy": [],
        "fit": ["--iterations", str(ITERATIONS)],
    }
    output = path.with_name("centers.npy")
    command = [sys.executable, "-m", "gpuseed", path, "-k", str(k), "-o", output, "--seed", "0"]
    start = time.perf_counter()
    subprocess.run([*command, "--device", device, *flags[task]], check=True, capture_output=True)
    return Result(time.perf_counter() - start, np.load(output))


def interfaces(
    task: str, host: np.ndarray, path: Path, k: int, device: str
) -> Iterator[tuple[str, Callable[[], Result]]]:
    def through(X: Any) -> Callable[[], Result]:
        def function(*arguments: Any, **options: Any) -> Result:
            return OURS[task](X, *arguments[1:], device=device, **options)

        return lambda: job(task, host, ITERATIONS)(function, k)

    yield "NumPy", through(host)
    if device == "cuda":
        yield "CuPy", through(placed(host, device))
    if peers.importable("torch"):
        import torch

        yield "torch", through(torch.from_numpy(host).to(device))
    yield "memmap", through(np.load(path, mmap_mode="r"))
    if peers.importable("dask"):
        import dask.array

        chunks = dask.array.from_array(placed(host, device), (len(host) // 4, -1), name=False)
        yield "Dask, threads", through(chunks.persist())
    if task == "fit":
        X = placed(host, device)
        yield "estimator", lambda: fit_estimator(X, k, max_iter=ITERATIONS)
    if task in ("afkmc2", "kmeanspp", "greedy", "fit"):
        yield "command line", lambda: command_line(task, path, k, device)


def sweep_interfaces(name: str, n: int | None, k: int, options: argparse.Namespace) -> None:
    host = datasets.load(name, n)
    title = f"By interface: {Path(name).name}, {len(host):,} x {host.shape[1]:,}, k = {k:,}"
    table(title, "Task", "Interface", *COLUMNS)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npy"
        np.save(path, host)
        for task in options.only:
            if affordable(task, *host.shape, k, options.device):
                peer = time_peers(task, placed(host, options.device), k, options)
                for interface, run in interfaces(task, host, path, k, options.device):
                    run()  # Compiles.
                    row(task, interface, *comparison(task, host, k, best_of(run), peer))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(OURS))
    parser.add_argument("--part", choices=["shapes", "interfaces"], help="default: both")
    parser.add_argument("--data", help="one data set, or a .npy or .npz file, instead of all")
    parser.add_argument("-n", type=int, help="rows of --data")
    parser.add_argument("-k", type=int, default=256, help="centers for --data")
    parser.add_argument("--most-rows", type=int, default=10**9, help="leave out larger shapes")
    parser.add_argument("--budget", type=float, default=10, help="seconds for one run of a peer")
    options = parser.parse_args()
    # The first k pixels, which Lloyd starts from, hold duplicates.
    warnings.filterwarnings("ignore", "Number of distinct clusters")
    describe_machine()
    shapes, interface_shape = [(options.data, options.n, [options.k])], None
    if options.data:
        interface_shape = options.data, options.n, options.k
    else:
        shapes = [shape for shape in SHAPES if shape[1] <= options.most_rows]
        if not peers.importable("transformers"):
            shapes = [shape for shape in shapes if shape[0] != "dinov2"]
            print("dinov2 is left out, because transformers is not installed.")
    if options.part != "interfaces":
        sweep_shapes(shapes, options)
    if options.part != "shapes":
        sweep_interfaces(*(interface_shape or INTERFACE_SHAPE), options)


if __name__ == "__main__":
    main()
