"""`KMeans.partial_fit` beside scikit-learn's `MiniBatchKMeans`: python -m benchmarks.streams"""

from __future__ import annotations

import argparse
from functools import partial
from typing import Any

import numpy as np
from sklearn.cluster import MiniBatchKMeans

import gpuseed
from benchmarks import datasets
from benchmarks.peers import timed
from benchmarks.timing import at_least, at_most, duration, run_parts

K, CLASSES, REPEATS = 1000, 10, 3
STREAMS = {"sift": 100_000, "dinov2": 50_000}
BATCH_SIZES = 1000, 10_000


def shuffled(_: Any) -> None:
    for name, n in STREAMS.items():
        compare(name, datasets.load(name, n))


def ordered(_: Any) -> None:
    """One class after another, where the classes are a coarse clustering."""
    for name, n in STREAMS.items():
        X = datasets.load(name, n)
        classes = gpuseed.kmeans(X, CLASSES, random_state=0).labels
        compare(name, X[np.argsort(classes, kind="stable")])


def feed(estimator: Any, batches: list[np.ndarray]) -> np.ndarray:
    model = estimator(K, random_state=0)
    for batch in batches:
        model.partial_fit(batch)
    return model.cluster_centers_


def measure(estimator: Any, X: np.ndarray, size: int) -> tuple[float, float]:
    """The best time for the whole stream, and the inertia of all its rows at the end."""
    run = partial(feed, estimator, np.split(X, len(X) // size))
    seconds, centers = min((timed(run) for _ in range(REPEATS)), key=lambda pair: pair[0])
    return seconds, gpuseed.assign(X, centers)[1].sum(dtype=np.float64)


def compare(name: str, X: np.ndarray) -> None:
    for size in BATCH_SIZES:
        ours, theirs = (measure(each, X, size) for each in (gpuseed.KMeans, MiniBatchKMeans))
        what = f"{name} {len(X):,} x {X.shape[1]}, k = {K:,}, batches of {size:,}"
        times = f"{duration(ours[0])} against {duration(theirs[0])}"
        at_least(f"{what}: speed", 2, theirs[0] / ours[0], "x", times)
        at_most(f"{what}: inertia", 100, 100 * ours[1] / theirs[1], "%", "MiniBatchKMeans")


if __name__ == "__main__":
    run_parts(argparse.ArgumentParser(description=__doc__), shuffled, ordered)
