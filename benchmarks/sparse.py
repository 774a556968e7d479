"""Sparse `KMeans.fit` beside scikit-learn's: time, peak memory and inertia. It needs Linux.

    python -m benchmarks.sparse [tfidf] [hashed]

The documents are synthetic. Each mixes Zipf-distributed common words with those of one topic.
"""

from __future__ import annotations

import argparse
import ctypes
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import sklearn.cluster
from sklearn.feature_extraction.text import TfidfTransformer

import gpuseed
from benchmarks.timing import at_most, duration, figure, run_parts

DOCUMENTS, VOCABULARY, WORDS, TOPICS = 10_000, 30_000, 80, 50


def documents(columns: int, dtype: Any) -> Any:
    """TF-IDF rows. With more columns than words, the words are hashed into them."""
    generator = np.random.default_rng(0)
    zipf = 1 / np.arange(1, VOCABULARY + 1)
    words = generator.choice(VOCABULARY, (DOCUMENTS, WORDS), p=zipf / zipf.sum())
    topics = np.stack([generator.permutation(VOCABULARY) for _ in range(TOPICS)])
    own = generator.integers(TOPICS, size=(DOCUMENTS, 1))
    words[:, : WORDS // 4] = topics[own, words[:, : WORDS // 4]]
    places = generator.choice(columns, VOCABULARY, replace=False).astype(np.int32)
    rows = np.arange(DOCUMENTS, dtype=np.int32).repeat(WORDS)
    counts = np.ones(words.size, dtype), (rows, places[words.ravel()])
    return TfidfTransformer().fit_transform(scipy.sparse.csr_array(counts, (DOCUMENTS, columns)))


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def measure(estimator: Any, X: Any, k: int, seeds: int) -> tuple[float, float, float]:
    """Over some seeds: the mean time, the peak of added memory in MB, and the mean inertia."""
    estimator(4, random_state=0, max_iter=8).fit(X[:1000])  # Compiles, and starts threads.
    # Resident memory, since tracemalloc misses the centers that scikit-learn's threads hold in C.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = peak_megabytes(), time.perf_counter()
    inertias = [estimator(k, random_state=seed).fit(X).inertia_ for seed in range(seeds)]
    return (
        (time.perf_counter() - start) / seeds,
        peak_megabytes() - before,
        float(np.mean(inertias)),
    )


def compare(X: Any, k: int, seeds: int) -> None:
    ours, theirs = (measure(each.KMeans, X, k, seeds) for each in (gpuseed, sklearn.cluster))
    what = f"{X.shape[0]:,} x {X.shape[1]:,} {X.dtype}, k = {k}"
    times = f"{duration(ours[0])} against {duration(theirs[0])}"
    inertias = f"inertia {ours[2] / theirs[2] - 1:+.2%}"
    at_most(f"{what}: time", 2, ours[0] / theirs[0], "x", f"{times}, {inertias}")
    sizes = f"{figure(ours[1])} MB against {figure(theirs[1])} MB"
    at_most(f"{what}: memory", 2, ours[1] / theirs[1], "x", sizes)


def tfidf(_: Any) -> None:
    for dtype in np.float64, np.float32:
        X = documents(VOCABULARY, dtype)
        for k in 20, 100:
            compare(X, k, seeds=3 if k < 100 else 2)


def hashed(_: Any) -> None:
    compare(documents(1 << 20, np.float64), 20, seeds=1)


if __name__ == "__main__":
    run_parts(argparse.ArgumentParser(description=__doc__), tfidf, hashed)
