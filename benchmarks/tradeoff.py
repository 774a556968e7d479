"""Draws inertia against time for a whole clustering, beside the peers, and prints it as a table.

    python -m benchmarks.tradeoff [--data NAME_OR_FILE] [-k K] [-o docs/inertia-time.svg]

It then builds a faiss IVF index on each library's default centers, and prints its recall.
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

QUERIES, NEIGHBOURS = 2000, 10
SCANNED_SHARES = 0.002, 0.005, 0.01, 0.02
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


def recalls(
    X: np.ndarray, queries: np.ndarray, truth: np.ndarray, centers: np.ndarray
) -> list[str]:
    """Of the true nearest neighbours, at each share of the rows scanned."""
    faiss = peers.import_faiss()
    quantizer = faiss.IndexFlatL2(X.shape[1])
    quantizer.add(centers)
    index = faiss.IndexIVFFlat(quantizer, X.shape[1], len(centers))
    index.add(X)
    scanned, found, index.nprobe = [], [], 1
    while not scanned or scanned[-1] < SCANNED_SHARES[-1]:
        faiss.cvar.indexIVF_stats.reset()
        answers = index.search(queries, NEIGHBOURS)[1]
        scanned.append(faiss.cvar.indexIVF_stats.ndis / len(queries) / len(X))
        found.append((answers[:, :, None] == truth[:, None]).any(axis=1).mean())
        index.nprobe += 1 + index.nprobe // 4
    return [f"{value:.2%}" for value in np.interp(np.log(SCANNED_SHARES), np.log(scanned), found)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="sift")
    parser.add_argument("-k", type=int, default=4096)
    parser.add_argument("-o", "--output", default="docs/inertia-time.svg")
    options = parser.parse_args()
    queries, X = np.split(np.asarray(datasets.load(options.data), np.float32), [QUERIES])
    title = f"{options.data}, {len(X):,} x {X.shape[1]}, k = {options.k:,}"
    describe_machine()
    table(title, "Library", "Iterations", "Time", "Inertia per row")
    plt.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    defaults = {}
    for (label, (run, counts)), color in zip(LINES.items(), COLORS, strict=True):
        run(X[:20_000], 300, iterations=8)  # Compiles, or starts threads.
        points = []
        for count in counts:
            result = run(X, options.k, iterations=count)
            points.append((result.seconds, gpuseed.assign(X, result.centers)[1].mean(dtype=float)))
            row(label, count or "defaults", duration(result.seconds), f"{points[-1][1]:,.0f}")
            if count is None:
                defaults[label] = result.centers
        width = 2.6 if label.startswith("gpuseed") else 1.3
        axes.semilogx(*zip(*points, strict=True), "o-", color=color, label=label, linewidth=width)
    axes.xaxis.set_major_formatter(lambda seconds, _: duration(seconds))
    axes.set(title=f"Clustering {title} on the CPU", xlabel="Time", ylabel="Inertia per row")
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(options.output, metadata={"Date": None})

    truth = peers.import_faiss().knn(queries, X, NEIGHBOURS)[1]
    table("IVF recall by rows scanned", "Centers", *(f"{share:.1%}" for share in SCANNED_SHARES))
    for label, centers in defaults.items():
        row(label, *recalls(X, queries, truth, centers))


if __name__ == "__main__":
    main()
