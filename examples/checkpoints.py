"""Saves the centers after each iteration, stops early, and resumes from the file."""

import tempfile
from pathlib import Path

import numpy as np

import gpuseed

X = np.random.default_rng(0).normal(size=(10_000, 8)).astype(np.float32)

with tempfile.TemporaryDirectory() as folder:
    path, draft = Path(folder, "centers.npy"), Path(folder, "draft.npy")

    def save(iteration: int, centers: np.ndarray, inertia: float) -> bool:
        np.save(draft, centers)
        draft.replace(path)  # A crash cannot leave half a checkpoint.
        return iteration == 3  # True stops the run. Here it stands for the crash.

    stopped = gpuseed.kmeans(X, 100, callback=save, random_state=0)
    resumed = gpuseed.kmeans(X, 100, init=np.load(path), algorithm="local", random_state=0)

print("iterations before the stop:", stopped.n_iter)
print("stopped:", stopped.inertia)
print("resumed:", resumed.inertia)
print("uninterrupted:", gpuseed.kmeans(X, 100, random_state=0).inertia)
