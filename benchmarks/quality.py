"""The cost of each seeder's centers, averaged over seeds.

python -m benchmarks.quality DATA [-n ROWS] -k 20,200 [--seeds 10] [--lloyd 10] [--paper]

`--paper` gives the table of Bachem et al. (NIPS 2016) instead: chains of fixed length.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import gpuseed
from benchmarks import datasets, peers
from benchmarks.timing import row, table

Seeder = Callable[..., np.ndarray]


def _random_rows(X: np.ndarray, k: int, random_state: int) -> np.ndarray:
    return X[np.random.default_rng(random_state).choice(len(X), k, replace=False)]


def _peer(task: str, name: str) -> Seeder:
    run = peers.named(task, name).run
    return lambda X, k, random_state: run(X, k, random_state).centers


def _plain(X: np.ndarray, k: int, random_state: int) -> np.ndarray:
    """In float64, where its expanded distances are safe on heavy tails."""
    return peers.numpy_kmeanspp(X.astype(np.float64), k, random_state).centers


DEFAULTS: dict[str, Seeder] = {
    "Random rows": _random_rows,
    "afkmc2, m = 200": partial(gpuseed.afkmc2, chain_length=200),
    "afkmc2": gpuseed.afkmc2,
    "Exact": partial(gpuseed.kmeanspp, n_local_trials=1),
    "Greedy": gpuseed.kmeanspp,
    "scikit-learn": _peer("greedy", "scikit-learn"),
}
PAPER: dict[str, Seeder] = {
    "Random rows": _random_rows,
    **{
        f"K-MC², m = {m}": partial(gpuseed.kmc2, afkmc2=False, chain_length=m)
        for m in (20, 100, 200)
    },
    **{f"AFK-MC², m = {m}": partial(gpuseed.afkmc2, chain_length=m) for m in (20, 200)},
}


def costs(seeder: Seeder, X: np.ndarray, k: int, seeds: int, iterations: int) -> np.ndarray:
    def one(seed: int) -> float:
        centers = seeder(X, k, random_state=seed)
        if iterations:
            centers = gpuseed.kmeans(X, k, init=centers, max_iter=iterations, tol=0).centers
        return peers.cost(X, centers)

    return np.array([one(seed) for seed in range(seeds)])


def excess(ours: np.ndarray, base: np.ndarray) -> str:
    """The mean's excess over the base's, and its standard error."""
    ratio = ours.mean() / base.mean()
    error = ratio * np.sqrt(sum(c.var(ddof=1) / len(c) / c.mean() ** 2 for c in (ours, base)))
    digits = 0 if error > 0.05 else 1 if error > 0.002 else 2
    return f"{100 * (ratio - 1):+,.{digits}f} ± {100 * error:,.{digits}f}%"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", help="names of data sets, or .npy or .npz files")
    parser.add_argument("-n", type=int, help="rows")
    parser.add_argument("-k", type=lambda text: list(map(int, text.split(","))), default=[200])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--lloyd", type=int, default=0, help="iterations after the seeding")
    parser.add_argument("--paper", action="store_true")
    options = parser.parse_args()
    seeders = PAPER if options.paper else DEFAULTS
    table(f"Cost over a plain k-means++ loop, {options.seeds} seeds", "Data", "k", *seeders)
    for name in options.data:
        X = datasets.load(name, options.n)
        for k in options.k:
            measure = partial(costs, X=X, k=k, seeds=options.seeds, iterations=options.lloyd)
            base = measure(_plain)
            row(Path(name).stem, k, *(excess(measure(each), base) for each in seeders.values()))


if __name__ == "__main__":
    main()
