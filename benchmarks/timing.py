"""How every benchmark takes a time and prints a table."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
import re
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.peers import Peer, Result, timed

Job = Callable[[Callable[..., Result], int], Result]  # Runs one library's function at some k.
LLOYD_ITERATIONS = 20
MAX_UNTIMED_SECONDS = 80  # qkmeans also computes its cost, which takes far longer than seeding.


class Timing(NamedTuple):
    name: str
    seconds: float
    result: Result | None  # None if the time is extrapolated.

    def __str__(self) -> str:
        if self.seconds == np.inf:
            return "not timed"
        return ("" if self.result else "~") + duration(self.seconds)


def job(task: str, X: Any, iterations: int = LLOYD_ITERATIONS) -> Job:
    """A task of `benchmarks.peers` on X. Those that take centers get X's first k rows."""

    def run(function: Callable[..., Result], k: int) -> Result:
        if task == "lloyd":
            return function(X, X[:k], iterations)
        if task == "fit":
            return function(X, k, max_iter=iterations)
        return function(X, X[:k] if task in ("assign", "distances") else k)

    return run


def best_of(run: Callable[[], Result], seconds: float = 1.0, most: int = 15) -> Result:
    """The fastest of as many runs as start within `seconds`."""
    deadline, results = time.monotonic() + seconds, [run()]
    while len(results) < most and time.monotonic() < deadline:
        results.append(run())
    return min(results, key=lambda result: result.seconds)


def time_peer(peer: Peer, run: Job, k: int, budget: float, power: int = 1) -> Timing:
    """Climbs to k by factors of 4, and extrapolates if the next run would outlast `budget`.

    The extrapolation is a + b·k^power through the last two runs. A peer whose trials grow with k
    would take longer than that. If those runs hardly differ, the time is unknown, and infinite.
    """
    rungs = [k >> shift for shift in (10, 8, 6, 4, 2, 0) if k >> shift >= min(k, 4)]
    run(peer.run, rungs[0])  # Starts the library's threads.
    done: list[tuple[int, float]] = []
    waited = 0.0

    def predicted(at: int) -> float:
        (small, early), (large, late) = done[-2:]
        slope = max(late - early, 0) / (large**power - small**power)
        return late + slope * (at**power - large**power)

    for rung in rungs:
        if len(done) > 1 and (predicted(rung) > budget or 4 * waited > MAX_UNTIMED_SECONDS):
            fixed_cost_rules = done[-1][1] < min(1.5 * done[-2][1], budget)
            return Timing(peer.name, np.inf if fixed_cost_rules else predicted(k), None)
        seconds, result = timed(
            partial(best_of, partial(run, peer.run, rung), 0.5 if rung == k else 0.02)
        )
        done.append((rung, result.seconds))
        waited = seconds - result.seconds
    return Timing(peer.name, result.seconds, result)


def fastest_peer(task: str, peers: Iterable[Peer], run: Job, k: int, budget: float) -> Timing:
    best = Timing("none", np.inf, None)
    for peer in peers:
        # A peer that is far behind the best so far need not finish.
        timing = time_peer(peer, run, k, min(budget, 2 * best.seconds), growth(task, peer))
        best = min(best, timing, key=lambda timing: timing.seconds)
    return best


def growth(task: str, peer: Peer) -> int:
    """The power of k that a peer's time grows with."""
    return (
        2
        if (task, peer.name) in {("afkmc2", "faiss"), ("kmeanspp", "qkmeans (brute force)")}
        else 1
    )


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{float(f'{value:.3g}'):g}"


def duration(seconds: float) -> str:
    return f"{figure(seconds)} s" if seconds >= 1 else f"{figure(seconds * 1e3)} ms"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|" + "---|" * len(columns), flush=True)


def run_parts(parser: argparse.ArgumentParser, *parts: Callable[[Any], None]) -> None:
    """Runs the parts that the command line names, each under a table of targets."""
    named = {part.__name__: part for part in parts}
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(named)}; default: all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(named):
        parser.error(f"unknown parts: {sorted(unknown)}")
    describe_machine()
    for name in options.parts or named:
        table(name.replace("_", " ").capitalize(), "What", "Target", "Measured", "Met", "From")
        named[name](options)


def at_least(what: str, goal: float, value: float, unit: str, source: str = "") -> None:
    _target(what, "≥", goal, value, unit, source, value >= goal)


def at_most(what: str, goal: float, value: float, unit: str, source: str = "") -> None:
    _target(what, "≤", goal, value, unit, source, value <= goal)


def _target(
    what: str, sign: str, goal: float, value: float, unit: str, source: str, met: bool
) -> None:
    row(
        what,
        f"{sign} {figure(goal)}{unit}",
        figure(value) + unit,
        "yes" if met else "**no**",
        source,
    )


def describe_machine() -> None:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    wanted = {"numpy", "faiss-cpu", "scikit-learn", "scikit-learn-intelex", "fastkmeanspp", "torch"}
    wanted |= {
        "numba",
        "superkmeans",
        "qkmeans",
        "dask",
        "dask-ml",
        "cupy-cuda12x",
        "cupy-cuda13x",
        "flash-kmeans",
    }
    versions = {
        f"{package.name} {package.version}"
        for package in importlib.metadata.distributions()
        if package.name.replace("_", "-") in wanted
    }
    print(
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, {', '.join(sorted(versions))}"
    )
