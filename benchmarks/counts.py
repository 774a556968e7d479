"""Counts the CUDA backend's host waits and launches on the emulator, set up as an H100.

    python -m benchmarks.counts [-n ROWS] [--task TASK] [-k K ...]

Real CuPy and the real kernels run, and a GPU would get the same calls, so this needs none. It
fails if a budget is missed, or if an exact seeder picks other rows than on the CPU. Large k takes
many minutes.
"""

from __future__ import annotations

import argparse
import functools
import sys
from typing import NamedTuple

from benchmarks import datasets
from benchmarks.ours import SEEDERS
from benchmarks.timing import row, table
from tests import emulator

H100 = {"multiprocessors": 132, "checks": False, "order": "forward"}
MISSED = ", **missed**"


class Case(NamedTuple):
    task: str
    k: int
    max_waits: int | None = None
    max_launches: int | None = None


CASES = [
    Case("afkmc2", 256, 60, 250),
    Case("afkmc2", 1_024, 100, 450),
    Case("afkmc2", 4_096, 160, 800),
    Case("afkmc2", 16_384, 300, 1_500),
    Case("kmeanspp", 256),
    Case("kmeanspp", 4_096),
    Case("kmeanspp", 65_536, 100),
    Case("greedy", 256),
]


def beside(count: int, goal: int | None) -> str:
    if goal is None:
        return f"{count:,}"
    return f"{count:,} (target {goal:,}{'' if count <= goal else MISSED})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-n", type=int, default=1_000_000)
    parser.add_argument("--task", choices=sorted({case.task for case in CASES}))
    parser.add_argument("-k", type=int, nargs="+", choices=sorted({case.k for case in CASES}))
    options = parser.parse_args()
    emulator.install()
    import cupy

    cupy.cuda.set_allocator(None)  # The driver would count what a pool holds idle.
    host, counters, failed = datasets.sift(options.n), emulator.counters, False
    columns = "Task", "k", "Host waits", "Launches", "To the host", "Memory", "The CPU's rows"
    table(f"{options.n:,} SIFT rows", *columns)
    with emulator.settings.override(**H100):
        X = cupy.asarray(host)
        for task, k, max_waits, max_launches in CASES:
            if options.task not in (None, task) or k not in (options.k or [k]):
                continue
            seed = functools.partial(SEEDERS[task], random_state=0, return_indices=True)
            counters.reset()
            before = counters.live_bytes
            indices = seed(X, k)[1]
            cells = [
                beside(counters.host_waits, max_waits),
                beside(counters.launches, max_launches),
                f"{counters.bytes_to_host / 1e3:,.0f} kB",
                f"{(counters.peak_bytes - before) / 1e6:,.0f} MB",
            ]
            if task == "greedy":  # Its sums round differently on each device.
                cells.append("")
            else:
                cells.append("yes" if (indices.get() == seed(host, k)[1]).all() else f"no{MISSED}")
            row(task, f"{k:,}", *cells)
            failed |= any(MISSED in cell for cell in cells)
            del indices
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
