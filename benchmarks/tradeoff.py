"""Draws inertia against time for a whole clustering, beside the peers, and prints it as a table.

python -m benchmarks.tradeoff [--data NAME_OR_FILE] [-n ROWS] [-k K] [-o docs/inertia-time.svg]
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial

import matplotlib.pyplot as plt
import numpy as np

import gpuseed
from benchmarks import datasets, peers
from benchmarks.ours import OURS
from benchmarks.peers import Result
from benchmarks.timing import describe_machine, duration, row, table

COLORS = "#0b7a3e", "#58b368", "#3b6fb6", "#c9772b", "#8a8a8a", "#9b59b6"


def _estimator(name: str, X: np.ndarray, k: int, iterations: int) -> Result:
    """From random rows, since their own seeding would take longer than the iterations."""
    return peers.named("lloyd", name).run(X, X[:k], iterations)


def _ours(X: np.ndarray, k: int, iterations: int | None, **options: object) -> Result:
    return OURS["fit"](X, k, max_iter=iterations or 300, **options)


# Each line's function, and its numbers of iterations. None is the library's defaults.
LINES: dict[str, tuple[Callable[..., Result], tuple[int | None, ...]]] = {
    "gpuseed": (_ours, (2, 4, 10, 20, None)),
    "gpuseed, no labels": (partial(_ours, compute_labels=False), (2, 4, 10, 20)),
    "faiss": (peers.named("codebook", "faiss").run, (3, 10, None)),
    "SuperKMeans, no labels": (peers.named("codebook", "SuperKMeans").run, (None, 10)),
    "scikit-learn": (partial(_estimator, "scikit-learn"), (3, 10)),
    "oneDAL": (partial(_estimator, "oneDAL"), (3, 10)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="sift")
    parser.add_argument("-n", type=int, help="rows")
    parser.add_argument("-k", type=int, default=4096)
    parser.add_argument("-o", "--output", default="docs/inertia-time.svg")
    options = parser.parse_args()
    X = np.asarray(datasets.load(options.data, options.n), np.float32)
    title = f"{options.data}, {len(X):,} x {X.shape[1]}, k = {options.k:,}"
    describe_machine()
    table(title, "Library", "Iterations", "Time", "Inertia per row")
    plt.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for (label, (run, counts)), color in zip(LINES.items(), COLORS, strict=True):
        run(X[:20_000], 300, iterations=8)  # Compiles, or starts threads.
        points = []
        for count in counts:
            result = run(X, options.k, iterations=count)
            points.append((result.seconds, gpuseed.assign(X, result.centers)[1].mean(dtype=float)))
            row(label, count or "defaults", duration(result.seconds), f"{points[-1][1]:,.0f}")
        width = 2.6 if label.startswith("gpuseed") else 1.3
        axes.semilogx(*zip(*points, strict=True), "o-", color=color, label=label, linewidth=width)
    axes.xaxis.set_major_formatter(lambda seconds, _: duration(seconds))
    axes.set(title=f"Clustering {title} on the CPU", xlabel="Time", ylabel="Inertia per row")
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
