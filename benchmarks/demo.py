"""Seeds and clusters real SIFT descriptors, on the GPU if there is one."""

from __future__ import annotations

from functools import partial

import gpuseed
from benchmarks import datasets, peers
from benchmarks.interfaces import to_numpy
from benchmarks.ours import OURS
from benchmarks.timing import WATCHED_GPUS, Result, best_of, duration

ROWS, K = 200_000, 1024


def main() -> None:
    print(f"Extracting {ROWS:,} SIFT descriptors from photographs...", flush=True)
    host = X = datasets.sift(ROWS)
    try:
        gpuseed.afkmc2(host[:2], 1, device="cuda")
    except RuntimeError as error:
        print(f"Running on the CPU. {error}")
    else:
        import cupy

        X = cupy.asarray(host)
        WATCHED_GPUS.append(X.device)
        print(f"Running on {cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}.")

    def show(name: str, result: Result) -> None:
        cost = peers.cost(host, to_numpy(result.centers)) / ROWS
        print(f"{name:<38}{duration(result.seconds):>9}{cost:>15,.0f}", flush=True)

    print(f"\n{f'k = {K:,}':<38}{'time':>9}{'inertia a row':>15}")
    for task, name in {
        "afkmc2": "gpuseed.afkmc2",
        "kmeanspp": "gpuseed.kmeanspp(n_local_trials=1)",
        "greedy": "gpuseed.kmeanspp (greedy)",
    }.items():
        OURS[task](X, K)  # Compiles.
        show(name, best_of(partial(OURS[task], X, K), 0.5))
    show("k-means++ as a NumPy loop, on the CPU", peers.numpy_kmeanspp(host, K))
    for algorithm in "local", "lloyd":
        OURS["fit"](X[:20_000], K, max_iter=8, algorithm=algorithm)  # Compiles.
        show(f'gpuseed.kmeans(algorithm="{algorithm}")', OURS["fit"](X, K, algorithm=algorithm))


if __name__ == "__main__":
    main()
