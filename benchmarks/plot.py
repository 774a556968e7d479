"""Draws seeding time against k beside the peers, and prints it as a table.

python -m benchmarks.plot [--data NAME_OR_FILE] [-o docs/seeding-time.svg]
"""

from __future__ import annotations

import argparse

import matplotlib.pyplot as plt

from benchmarks import datasets, peers
from benchmarks.ours import time_ours
from benchmarks.timing import (
    Timing,
    describe_machine,
    duration,
    growth,
    job,
    row,
    table,
    time_peer,
)

KS = 64, 256, 1_024, 4_096, 16_384
MAX_GREEDY_K = 4_096
BUDGET = 10
# Each panel's lines: a label, a task and a peer's name, or None for gpuseed.
PANELS = {
    "k-means++ and AFK-MC²": [
        ("gpuseed exact k-means++", "kmeanspp", None),
        ("gpuseed afkmc2", "afkmc2", None),
        ("faiss AFK-MC², m = 50", "afkmc2", "faiss"),
        ("qkmeans (approximate)", "kmeanspp", "qkmeans"),
        ("oneDAL k-means++", "kmeanspp", "oneDAL"),
    ],
    "Greedy k-means++": [
        ("gpuseed greedy", "greedy", None),
        ("oneDAL greedy", "greedy", "oneDAL"),
        ("scikit-learn greedy", "greedy", "scikit-learn"),
    ],
}
OUR_COLORS, PEER_COLORS = ("#0b7a3e", "#58b368"), ("#3b6fb6", "#c9772b", "#8a8a8a")


def measure(task: str, name: str | None, X: object, k: int) -> Timing:
    if name is None:
        result = time_ours(task, X, k)
        return Timing("gpuseed", result.seconds, result)
    peer = peers.named(task, name)
    return time_peer(peer, job(task, X), k, BUDGET, growth(task, peer))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="sift")
    parser.add_argument("-o", "--output", default="docs/seeding-time.svg")
    options = parser.parse_args()
    X = datasets.load(options.data)
    describe_machine()
    title = f"{options.data}, {len(X):,} x {X.shape[1]}"
    table(title, "k", *(f"{k:,}" for k in KS), "Cost per row, k = 256")
    plt.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.3), sharey=True, layout="constrained")
    for axes, (heading, lines) in zip(panels, PANELS.items(), strict=True):
        colors = iter(OUR_COLORS), iter(PEER_COLORS)
        for label, task, name in lines:
            ks = [k for k in KS if task != "greedy" or k <= MAX_GREEDY_K]
            times = [measure(task, name, X, k) for k in ks]
            cost = peers.cost(X, times[1].result.centers) / len(X) if times[1].result else None
            row(label, *times, *[""] * (len(KS) - len(ks)), f"{cost:,.0f}" if cost else "")
            color, seconds = next(colors[name is not None]), [time.seconds for time in times]
            axes.loglog(ks, seconds, color=color, label=label, linewidth=1.3 if name else 2.6)
            faces = [color if time.result else "white" for time in times]
            axes.scatter(ks, seconds, 22, faces, edgecolors=color, zorder=3)
        axes.set_xticks(ks, [f"{k:,}" for k in ks])
        axes.yaxis.set_major_formatter(lambda seconds, _: duration(seconds))
        axes.set(title=heading, xlabel="k")
        axes.minorticks_off()
        axes.grid(alpha=0.25)
        axes.legend(frameon=False, loc="upper left")
    figure.suptitle(f"Seeding {title} on the CPU. Hollow points are extrapolated.", fontsize=9)
    figure.savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
