"""Seeds SciPy's kmeans2 on clusters of very unequal size."""

import numpy as np
from scipy.cluster.vq import kmeans2

import gpuseed

rng = np.random.default_rng(0)
sizes = [5000, 5000, 10, 10, 10, 10, 10, 10]
X = np.concatenate([rng.normal(rng.normal(0, 100, 16), 1, (size, 16)) for size in sizes])

centers, labels = kmeans2(X, gpuseed.kmeanspp(X, len(sizes), random_state=0), minit="matrix")
print("cluster sizes:", *sorted(np.bincount(labels), reverse=True))
