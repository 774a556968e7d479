"""Counts the CUDA backend's host waits and launches on the emulator, set up as an H100.

    python -m benchmarks.counts [-n ROWS] [--task TASK] [-k K ...]

Real CuPy and the real kernels run, and a GPU would get the same calls, so this needs none. It
fails if a budget is missed, or if an exact seeder or `assign` disagrees with the CPU. `assign`
reads float16 rows. "local" is a whole fit with max_iter=20: its pairs are those of the whole call,
and its other counts are the mean of all but the first iteration. Large k takes many minutes.

"filter" counts the pairs that the tensor tile leaves to be measured in an exact `assign`. It uses
2,048 rows, and other rows as centers, which crowd together more than seeds or means do.
"corrections" counts the candidates times the winners in all of `afkmc2`'s corrections.
"""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import gpuseed
from benchmarks import datasets
from benchmarks.ours import SEEDERS
from benchmarks.timing import row, table
from gpuseed.backends.cuda import memory
from gpuseed.backends.cuda.batches import CudaBatches
from gpuseed.backends.cuda.devices import Hardware
from gpuseed.tuning import CUDA_TUNING, tuned
from tests import emulator

H100 = {"multiprocessors": 132, "checks": False, "order": "forward"}
MISSED = ", **missed**"


class Case(NamedTuple):
    task: str
    k: int
    max_waits: int | None = None
    max_launches: int | None = None
    max_bytes_to_host: int | None = None
    max_pairs: int | None = None  # In all tiles, as a multiple of n·k.


class Counts(NamedTuple):
    waits: float
    launches: float
    bytes_to_host: float
    peak_bytes: int  # Beyond what was allocated before.


CASES = [
    Case("afkmc2", 256, 60, 250),
    Case("afkmc2", 1_024, 100, 450),
    Case("afkmc2", 4_096, 160, 800),
    Case("afkmc2", 16_384, 300, 1_500),
    Case("kmeanspp", 256),
    Case("kmeanspp", 4_096),
    Case("kmeanspp", 65_536, 100),
    Case("greedy", 256),
    Case("assign", 256, None, 30),
    Case("assign", 4_096, None, 30),
    Case("lloyd", 256, 1, 25, 4_096),
    Case("lloyd", 4_096, 1, 25, 4_096),
    Case("local", 256, 2, 40),
    Case("local", 4_096, 2, 40, None, 2),
]


class FilterCase(NamedTuple):
    data: str
    dtype: str
    k: int
    max_distances: int | None = None  # For each row, in the compute dtype.
    max_percent_redone: float | None = None


FILTER_ROWS = 2_048
FILTER_CASES = [
    FilterCase("sift", "float64", 1_024, max_distances=3),
    FilterCase("sift", "float64", 16_384, max_distances=3),
    FilterCase("dinov2", "float32", 4_096),
    FilterCase("gaussian-768", "float32", 4_096, max_percent_redone=0.1),
    FilterCase("patches-768", "float32", 1_024, max_percent_redone=0.1),
    FilterCase("patches-768", "float32", 4_096, max_percent_redone=0.1),
    FilterCase("patches-768", "float32", 16_384, max_percent_redone=0.1),
]


def counted(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Counts, Any]:
    """What reached the driver during the call, and the call's value."""
    counters = emulator.counters
    counters.reset()
    before = counters.live_bytes
    value = function(*arguments, **options)
    peak_bytes = counters.peak_bytes - before
    return Counts(counters.host_waits, counters.launches, counters.bytes_to_host, peak_bytes), value


@contextmanager
def counting_pairs() -> Iterator[Any]:
    """On the device, the pairs of a row and a center: in each tile, and in refine.cu."""
    import cupy

    pairs, names = cupy.zeros(3, "uint64"), ("direct", "tensor", "refined")
    counts = {f"{name}_pair_count": pairs[i : i + 1] for i, name in enumerate(names)}
    with mock.patch.multiple(CudaBatches, **counts):
        yield pairs


def per_local_iteration(X: Any, k: int, max_iter: int = 20, **options: Any) -> Counts:
    """The mean from the end of the first iteration to the end of the last, new stages included."""
    counters, marks = emulator.counters, []

    def mark(*_: Any) -> None:
        marks.append((counters.host_waits, counters.launches, counters.bytes_to_host))

    options = {"algorithm": "local", "max_iter": max_iter, "random_state": 0, **options}
    whole, _ = counted(gpuseed.kmeans, X, k, callback=mark, **options)
    waits, launches, bytes_to_host = np.diff(marks, axis=0).mean(axis=0).tolist()
    return Counts(waits, launches - 1, bytes_to_host, whole.peak_bytes)  # Less `mark`'s own copy.


def per_lloyd_iteration(X: Any, centers: Any, iterations: int = 3) -> Counts:
    """The mean after the second, from the difference of two runs. A callback would add a wait."""
    options = {"init": centers, "algorithm": "lloyd", "tol": 0, "compute_labels": False}
    short, short_fit = counted(gpuseed.kmeans, X, len(centers), max_iter=2, **options)
    long, long_fit = counted(gpuseed.kmeans, X, len(centers), max_iter=iterations, **options)
    further = long_fit.n_iter - short_fit.n_iter
    waits, launches, bytes_to_host = ((long[i] - short[i]) / further for i in range(3))
    return Counts(waits, launches, bytes_to_host, long.peak_bytes)


def measure(task: str, k: int, X: Any, host: np.ndarray) -> tuple[Counts, bool | None]:
    """The counts, and whether the result is the CPU's, where it must be."""
    import cupy

    if task == "lloyd":
        return per_lloyd_iteration(X, X[:k]), None
    if task == "local":
        return per_local_iteration(X, k), None
    if task == "assign":  # SIFT's values are whole numbers that float16 holds exactly.
        halves = cupy.asarray(host.astype(np.float16))
        counts, (labels, _) = counted(gpuseed.assign, halves, X[:k])
        return counts, np.array_equal(labels.get(), gpuseed.assign(host, host[:k])[0])
    options = {"random_state": 0, "return_indices": True}
    counts, (_, indices) = counted(SEEDERS[task], X, k, **options)
    if task == "greedy":  # Its sums round differently on each device.
        return counts, None
    return counts, np.array_equal(indices.get(), SEEDERS[task](host, k, **options)[1])


def beside(count: float, goal: float | None) -> str:
    shown = f"{count:,.{2 if count < 100 else 0}f}".removesuffix(".00")
    if goal is None:
        return shown
    return f"{shown} (target {goal:,}{'' if count <= goal else MISSED})"


def count_filter(n: int, ks: list[int] | None) -> Iterator[list[str]]:
    import cupy

    columns = "Distances a row", "Pairs redone by the direct tile, %"
    n = min(n, FILTER_ROWS)
    table("What the tensor tile leaves", "Data", "k", *columns)
    for data, dtype, k, max_distances, max_percent in FILTER_CASES:
        if k not in (ks or [k]):
            continue
        X = cupy.asarray(datasets.load(data, n + k).astype(dtype))
        # So small a GPU shares these rows out as a real one does millions.
        with (
            counting_pairs() as pairs,
            tuned(min_filter_work=0),
            mock.patch.object(memory, "hardware", lambda device: Hardware(90, 1)),
        ):
            gpuseed.assign(X[k:], X[:k])
        direct, tensor, refined = pairs.get().tolist()
        yield [
            *(f"{data}, {dtype}", f"{k:,}"),
            beside((direct + refined) / n, max_distances),
            beside(100 * direct / tensor, max_percent),
        ]


def count_corrections(n: int, ks: list[int] | None) -> Iterator[list[str]]:
    """With a GPU's tuning the CPU takes the same steps, far sooner than the emulator."""
    from gpuseed.backends.cpu import CpuBackend

    X, nearest, pairs = datasets.sift(n), CpuBackend.nearest, []

    def noting(backend: Any, rows: Any, centers: Any, *outputs: Any, **options: Any) -> None:
        if options.get("limits") is not None:
            pairs.append(len(rows.values) * len(centers))
        nearest(backend, rows, centers, *outputs, **options)

    table(f"`afkmc2`'s corrections on {n:,} SIFT rows", "k", "Million pairs")
    for k in ks or [16_384]:
        pairs.clear()
        with tuned(**CUDA_TUNING._asdict()), mock.patch.object(CpuBackend, "nearest", noting):
            gpuseed.afkmc2(X, k, random_state=0)
        yield [f"{k:,}", beside(sum(pairs) / 1e6, 400 if k == 16_384 else None)]


def count_calls(n: int, only: str | None, ks: list[int] | None) -> Iterator[list[str]]:
    import cupy

    host = datasets.sift(n)
    columns = "Host waits", "Launches", "Bytes to the host", "Pairs / n·k", "Memory"
    table(f"{n:,} SIFT rows", "Task", "k", *columns, "As on the CPU")
    X = cupy.asarray(host)
    for task, k, *goals, max_pairs in CASES:
        if only not in (None, task) or k not in (ks or [k]):
            continue
        with counting_pairs() as pairs:
            counts, is_same = measure(task, k, X, host)
        share = int(pairs.get()[:2].sum()) / (n * k)
        yield [
            *(f"{task}, an iteration" if task in ("lloyd", "local") else task, f"{k:,}"),
            *map(beside, counts, goals),
            "" if task == "lloyd" else beside(share, max_pairs),
            f"{counts.peak_bytes / 1e6:,.0f} MB",
            {None: "", True: "yes", False: f"no{MISSED}"}[is_same],
        ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-n", type=int, default=1_000_000)
    tables = {"filter": count_filter, "corrections": count_corrections}
    parser.add_argument("--task", choices=sorted({case.task for case in CASES} | set(tables)))
    parser.add_argument("-k", type=int, nargs="+", choices=sorted({case.k for case in CASES}))
    options = parser.parse_args()
    emulator.install()
    import cupy

    cupy.cuda.set_allocator(None)  # The driver would count what a pool holds idle.
    chosen = [
        count(options.n, options.k)
        for task, count in tables.items()
        if options.task in (None, task)
    ]
    if options.task not in tables:
        chosen.insert(0, count_calls(options.n, options.task, options.k))
    failed = False
    with emulator.settings.override(**H100):
        for cells in itertools.chain(*chosen):
            row(*cells)
            failed |= any(MISSED in cell for cell in cells)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
