"""Counts the CUDA backend's host waits and launches on the emulator, set up as an H100.

    python -m benchmarks.counts [-n ROWS] [--most-k K]

A GPU makes the same calls, so this needs none. Large k takes many minutes.
"""

from __future__ import annotations

import argparse

from benchmarks import datasets
from benchmarks.ours import SEEDERS
from benchmarks.timing import row, table
from tests import emulator

# The task, k, and the most waits and launches that it should take.
CASES = [
    ("afkmc2", 256, 60, 250),
    ("afkmc2", 1_024, 100, 450),
    ("afkmc2", 4_096, 160, 800),
    ("afkmc2", 16_384, 300, 1_500),
    ("kmeanspp", 256, None, None),
    ("kmeanspp", 4_096, None, None),
    ("kmeanspp", 65_536, 100, None),
    ("greedy", 256, None, None),
]


def beside(count: int, goal: int | None) -> str:
    if goal is None:
        return f"{count:,}"
    return f"{count:,} (target {goal:,}{'' if count <= goal else ', **missed**'})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-n", type=int, default=1_000_000)
    parser.add_argument("--most-k", type=int, default=65_536)
    options = parser.parse_args()
    emulator.install()
    X, counters = emulator.cupy.asarray(datasets.sift(options.n)), emulator.counters
    table(
        f"{options.n:,} SIFT rows", "Task", "k", "Host waits", "Launches", "To the host", "Memory"
    )
    with emulator.settings.override(multiprocessors=132, checks=False, order="forward"):
        for task, k, waits, launches in CASES:
            if k <= options.most_k:
                counters.reset()
                before = counters.live_bytes
                SEEDERS[task](X, k, random_state=0)
                row(
                    *(task, f"{k:,}", beside(counters.host_waits, waits)),
                    beside(counters.launches, launches),
                    f"{counters.bytes_to_host / 1e3:,.0f} kB",
                    f"{(counters.peak_bytes - before) / 1e6:,.0f} MB",
                )


if __name__ == "__main__":
    main()
