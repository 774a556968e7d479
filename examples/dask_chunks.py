"""Clusters a Dask array where its chunks are. With a Client open, that is on its workers."""

import dask.array as da
import numpy as np

import gpuseed

k, d, height = 8, 16, 5000
means = np.random.default_rng(0).normal(0, 100, (k, d))
noise = da.random.default_rng(0).normal(size=(k * height, d), chunks=(2 * height, d))
X = (noise + da.repeat(da.from_array(means), height, axis=0).rechunk(noise.chunks)).astype("f4")

result = gpuseed.kmeans(X, k, random_state=0)

# The centers are a NumPy array. The labels stay a Dask array, chunked like X.
print("label chunks:", *result.labels.chunks[0])
print("cluster sizes:", *da.bincount(result.labels, minlength=k).compute())
print("largest error:", np.sqrt(gpuseed.assign(means, result.centers)[1].max()))
