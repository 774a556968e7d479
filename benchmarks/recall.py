"""The recall of a faiss IVF index on each library's default centers, at equal rows scanned.

python -m benchmarks.recall [--data NAME_OR_FILE] [-k K]
"""

from __future__ import annotations

import argparse

import numpy as np

from benchmarks import datasets, peers
from benchmarks.ours import OURS
from benchmarks.timing import row, table

QUERIES, NEIGHBOURS = 20_000, 10  # The queries are held out.
SCANNED_SHARES = 0.002, 0.005, 0.01, 0.02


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
        index.nprobe += 1 + index.nprobe // 3
    return [f"{value:.2%}" for value in np.interp(np.log(SCANNED_SHARES), np.log(scanned), found)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="sift")
    parser.add_argument("-k", type=int, default=4096)
    options = parser.parse_args()
    queries, X = np.split(np.asarray(datasets.load(options.data), np.float32), [QUERIES])
    truth = peers.import_faiss().knn(queries, X, NEIGHBOURS)[1]
    libraries = {"gpuseed": OURS["fit"]}
    libraries |= {name: peers.named("fit", name).run for name in ("faiss", "SuperKMeans")}
    table("IVF recall by rows scanned", "Centers", *(f"{share:.1%}" for share in SCANNED_SHARES))
    for name, run in libraries.items():
        row(name, *recalls(X, queries, truth, run(X, options.k).centers))


if __name__ == "__main__":
    main()
