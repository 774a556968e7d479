"""Times one case: gpuseed, its base and its peers, in turns."""

from __future__ import annotations

import functools
import importlib.util
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from math import inf
from operator import itemgetter
from typing import Any

import numpy as np

import gpuseed
from benchmarks import datasets, gpu_peers, interfaces, peers
from benchmarks.cases import Case
from benchmarks.interfaces import to_numpy
from benchmarks.peers import Peer
from benchmarks.results import BASE, OURS, Timing
from benchmarks.timing import Result, added_megabytes, best_of, climb, timed, timed_only

Run = Callable[[int], Result]  # Takes a seed.
LOOPED_PROBLEMS = 64  # A peer that loops runs this many, and its time is scaled up.
MAX_INERTIA_PAIRS = 4.2e9  # Past this, inertia is that of a sample of the rows.
TURN_SECONDS = 0.8  # A library gets no further turn once it has had this long.
TAKES_CENTERS = "assign", "top", "distances", "lloyd"
# Peers' first runs, with their waits. Cases share them, so that a slow peer runs only once.
_first_runs: dict[tuple[Any, ...], tuple[float, Result]] = {}


@functools.lru_cache(maxsize=2)
def _load(data: str, n: int, device: str, dtype: str) -> Any:
    return datasets.load(data, n) if device == "cpu" else gpu_peers.load(data, n, dtype)


class Workload:
    """A case's rows, whole as gpuseed takes them, and problem by problem as most peers do."""

    def __init__(self, case: Case, stack: ExitStack) -> None:
        self.case, self.keywords, B = case, {}, case.problems
        n = case.n if case.interface == "subspaces" else case.n * B
        self.X = X = _load(case.data, n, case.device, case.dtype)
        self.problems = [X]
        if case.interface == "ragged":  # From half to one and a half times the mean.
            ends = np.linspace(0.5, 1.5, B).cumsum() * case.n
            self.keywords["offsets"] = offsets = np.append(0, ends.round()).astype(int)
            self.problems = [X[start:stop] for start, stop in pairwise(offsets)]
        elif case.interface == "subspaces":
            self.X = self.problems = X.reshape(n, B, -1).swapaxes(0, 1)
        elif case.interface == "batched":
            self.X = self.problems = X.reshape(B, case.n, -1)
        if case.weighted:  # Like squared gradients.
            noise = np.random.default_rng(0).standard_normal((B, case.n), np.float32)
            self.keywords["sample_weight"] = noise**2
        self.given = interfaces.as_given(case, self.X, stack)

    def _arguments(self, k: int, seed: int, problems: Any) -> tuple[Any, dict[str, Any]]:
        """What follows X. A task that takes centers gets the first k rows of each problem."""
        if self.case.task not in TAKES_CENTERS:
            return k, {"seed": seed, **self.case.options}
        first = [X[:k].toarray() if hasattr(X, "toarray") else X[:k] for X in problems]
        return first[0] if len(first) == 1 else np.stack(first), dict(self.case.options)

    def ours(self, seed: int) -> Result:
        second, options = self._arguments(self.case.k, seed, self.problems)
        return interfaces.caller(self.case)(self.given, second, **options, **self.keywords)

    def peer(self, peer: Peer, k: int, seed: int) -> Result:
        if peer.takes_ours:
            second, options = self._arguments(k, seed, self.problems)
            return peer.run(self.given, second, **options)
        runs, weights = [], self.keywords.get("sample_weight")
        for b, X in enumerate(self.problems[:LOOPED_PROBLEMS]):
            second, options = self._arguments(k, seed + b, [X])
            options |= {} if weights is None else {"sample_weight": weights[b]}
            runs.append(peer.run(X, second, **options))
        if len(self.problems) == 1:
            return runs[0]
        share = sum(map(len, self.problems[: len(runs)])) / sum(map(len, self.problems))
        centers = None if runs[0].centers is None else [run.centers for run in runs]
        return Result(sum(run.seconds for run in runs) / share, centers, "~" * (share < 1))

    def key(self, peer: Peer, k: int) -> tuple[Any, ...]:
        """What a peer's run depends on."""
        case = self.case
        layout = case.interface if case.problems > 1 else "", case.problems, case.dtype
        return peer, case.data, case.n, k, *layout, str(case.options)

    def inertia(self, centers: Any) -> float:
        """For each row, of the problems that every peer runs."""
        totals, weights = [], self.keywords.get("sample_weight")
        each = [centers] if len(self.problems) == 1 else centers
        for b, X in enumerate(self.problems[:LOOPED_PROBLEMS]):
            sample = X[:: 1 + int(X.shape[0] * self.case.k / MAX_INERTIA_PAIRS)]
            distances = to_numpy(gpuseed.assign(sample, each[b], device=self.case.device)[1])
            totals.append(distances * (1 if weights is None else weights[b]))
        return float(np.concatenate(totals).mean(dtype=np.float64))


def measure(case: Case) -> dict[str, Timing]:
    """Each turn has its own seed. A time is the median over the turns, and an inertia the mean."""
    with ExitStack() as stack:
        work = Workload(case, stack)
        runs: dict[str, Run] = {OURS: work.ours}
        if case.base:
            runs[BASE] = Workload(case.base, stack).ours
        results: dict[str, list[Result]] = {name: [] for name in runs}
        for run in runs.values() if case.interface != "first process" else ():
            run(0)  # Compiles.
        rivals, firsts, fastest = _installed_peers(case), {}, inf
        for peer in rivals:
            # A peer that is far behind the best so far need not finish, unless it is asked for.
            firsts[peer] = _first_result(work, peer, inf if case.peers else 1.5 * fastest + 0.02)
            fastest = min(fastest, firsts[peer].seconds)
        for peer, first in firsts.items():
            runs[peer.name] = partial(work.peer, peer, case.k)
            is_close = case.peers or first.seconds < 1.2 * fastest + 0.003
            is_quick = _first_runs.get(work.key(peer, case.k), [inf])[0] < TURN_SECONDS
            results[peer.name] = [] if is_close and is_quick else [first]
        waited = {name: inf if done else 0.0 for name, done in results.items()}
        for seed in range(case.turns):
            for name in [name for name in runs if waited[name] < TURN_SECONDS]:
                wait, result, _ = timed(partial(best_of, partial(runs[name], seed)))
                waited[name] += wait
                results[name].append(result)
        timings = {name: _summary(work, done, name != BASE) for name, done in results.items()}
        for name in runs if min(case.max_megabytes, case.max_memory_ratio) < inf else ():
            megabytes = added_megabytes(partial(runs[name], 0))
            timings[name] = timings[name]._replace(megabytes=round(megabytes, 1))
        for peer in rivals if case.interface == "command line" else ():
            seconds = timings[peer.name].seconds + _start_up(peer.module)
            timings[peer.name] = timings[peer.name]._replace(seconds=round(seconds, 4))
        return timings


def _installed_peers(case: Case) -> list[Peer]:
    known = (gpu_peers.PEERS if case.device == "cuda" else peers.PEERS).get(case.task, ())
    by_name = {peer.name: peer for peer in known}
    usual = [peer for peer in known if peer.usual]
    chosen = usual if case.peers is None else [by_name[name] for name in case.peers]
    return [peer for peer in chosen if importlib.util.find_spec(peer.module)]


def _first_result(work: Workload, peer: Peer, enough: float) -> Result:
    def first_run(k: int) -> tuple[float, Result]:
        if (key := work.key(peer, k)) not in _first_runs:
            run = partial(timed, partial(work.peer, peer, k, 0))
            first = run()[:2]  # A short run is repeated, since it may be the peer's only one.
            _first_runs[key] = min(first, run()[:2], key=itemgetter(0)) if first[0] < 0.1 else first
        return _first_runs[key]

    k, budget = work.case.k, work.case.budget
    if all(key[0] != peer for key in _first_runs) or work.case.device == "cuda":
        work.peer(peer, k if peer.compiles else min(k, 4), 0)  # Imports, and starts threads.
    if budget == inf or peer.compiles:
        return first_run(k)[1]
    return climb(first_run, k, peer.power, enough, budget)


def _summary(work: Workload, results: list[Result], with_inertia: bool) -> Timing:
    seconds, inertia = statistics.median(result.seconds for result in results), None
    if with_inertia and results[0].centers is not None:
        inertia = float(f"{statistics.fmean(work.inertia(r.centers) for r in results):.7g}")
    return Timing(float(f"{seconds:.4g}"), results[0].mark, inertia)


@functools.cache
def _start_up(module: str) -> float:
    """What a script that uses a peer spends before its first call."""
    code = f"import {module}.cluster" if module == "onedal" else f"import {module}"
    return min(timed_only(interfaces.python, "-c", code).seconds for _ in range(2))
