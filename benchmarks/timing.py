"""How every benchmark takes a time, measures memory and prints a table."""

from __future__ import annotations

import ctypes
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

BURST_SECONDS = 0.05
WATCHED_GPUS: list[Any] = []  # CuPy devices that the clock waits for.


class Result(NamedTuple):
    seconds: float
    centers: Any = None
    mark: str = ""  # "~" if the time is extrapolated, and ">" if it is a lower bound.


def now() -> float:
    for device in WATCHED_GPUS:
        device.synchronize()
    return time.perf_counter()


def timed(call: Callable[[], Any]) -> Result:
    """Times a call that returns centers."""
    start = now()
    centers = call()
    return Result(now() - start, centers)


def timed_only(function: Callable[..., Any], *arguments: Any, **options: Any) -> Result:
    return Result(timed(lambda: function(*arguments, **options)).seconds)


def best_of(run: Callable[[], Result], seconds: float = BURST_SECONDS) -> Result:
    """The fastest of the runs that start within `seconds`.

    A library's threads spin for a while after its call, which slows the first runs of the next.
    """
    deadline, best = time.perf_counter() + seconds, run()
    while time.perf_counter() < deadline:
        best = min(best, run(), key=lambda result: result.seconds)
    return best


def climb(
    run: Callable[[int], tuple[float, Result]], k: int, power: int, enough: float, budget: float
) -> Result:
    """Climbs to k by factors of 4, and extrapolates a + b·k^power through the last two runs.

    It stops before a run whose time would be over `enough`, or whose wait would be over `budget`.
    `run` gives both, since a library may wait far longer than the time that it reports.
    """
    rungs = [k >> shift for shift in range(12, -1, -2) if k >> shift >= min(k, 4)]
    waits: list[float] = []
    times: list[float] = []

    def predicted(seconds: list[float], at: int) -> float:
        small, large = (rung**power for rung in rungs[len(seconds) - 2 : len(seconds)])
        slope = max(seconds[-1] - seconds[-2], 0) / (large - small)
        return seconds[-1] + slope * (at**power - large)

    for rung in rungs:
        if times and times[-1] > enough:
            return Result(times[-1], mark=">")
        if len(times) > 1:
            is_slow = predicted(times, rung) > min(enough, budget)
            if is_slow or predicted(waits, rung) > budget:
                if is_slow or times[-1] > 1.5 * times[-2]:
                    return Result(predicted(times, k), mark="~")
                return Result(times[-1], mark=">")  # The fixed cost hides the slope.
        wait, result = run(rung)
        waits.append(wait)
        times.append(result.seconds)
    return result


def added_megabytes(call: Callable[[], Any]) -> float:
    """The peak of resident memory, since tracemalloc misses what C holds. It needs Linux."""

    def peak() -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = peak()
    call()
    return (peak() - before) / 1e6


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{float(f'{value:.3g}'):g}"


def duration(seconds: float) -> str:
    return f"{figure(seconds)} s" if seconds >= 1 else f"{figure(seconds * 1e3)} ms"


def table_line(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def row(*cells: object) -> None:
    print(table_line(*cells), flush=True)


def table(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|" + "---|" * len(columns), flush=True)
