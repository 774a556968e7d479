"""The inertia of `kmeans` at its defaults over that of converged scikit-learn.

    python -m benchmarks.inertia [DATA ...] [-n ROWS] [-k 10,50,400,2048]

scikit-learn takes long, so its results are kept beside the cached data sets.
"""

from __future__ import annotations

import argparse
import hashlib
import json
from pathlib import Path

import numpy as np

from benchmarks import datasets, peers
from benchmarks.ours import OURS
from benchmarks.timing import row, table

DATA = "sift", "dinov2", "whitened", "residuals", "pixels", "gaussian-128", "blobs"


def seeds_for(k: int) -> range:
    """Runs differ most at small k, where they are also cheap."""
    return range(10 if k <= 20 else 5 if k <= 100 else 2 if k <= 1000 else 1)


def converged(X: np.ndarray, k: int, seed: int) -> float:
    """scikit-learn's inertia."""
    digest = hashlib.sha256(X.tobytes()).hexdigest()[:16]
    path = datasets.cache_directory() / f"sklearn-inertia-{digest}-{k}-{seed}.json"
    if not path.exists():
        # Its float32 distances fail on large offsets and heavy tails, which would flatter us.
        far = np.abs(X).max() > 1000
        result = peers.named("fit", "scikit-learn").run(X.astype(np.float64) if far else X, k, seed)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(peers.cost(X, result.centers)))
    return json.loads(path.read_text())


def comparison(X: np.ndarray, k: int) -> str:
    inertia = np.mean([converged(X, k, seed) for seed in seeds_for(k)])
    runs = [OURS["fit"](X, k, seed) for seed in seeds_for(k)]
    excess = np.mean([peers.cost(X, run.centers) for run in runs]) / inertia - 1
    return f"{excess:+.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="*", default=DATA, help="names, or .npy or .npz files")
    parser.add_argument("-n", type=int, default=50_000, help="rows")
    parser.add_argument("-k", type=lambda text: list(map(int, text.split(","))))
    options = parser.parse_args()
    ks = options.k or [10, 50, 400, 2048]
    table(f"Inertia over scikit-learn's, {options.n:,} rows", "k", *map("{:,}".format, ks))
    for name in options.data:
        X = datasets.load(name, options.n)
        row(Path(name).stem, *(comparison(X, k) for k in ks))


if __name__ == "__main__":
    main()
