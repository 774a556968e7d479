"""Seeds scikit-learn's KMeans and MiniBatchKMeans."""

import numpy as np
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.datasets import load_digits

import gpuseed

X, k = load_digits().data, 50

# Any seeder works as `init`. Without n_init=1, scikit-learn runs a callable ten times.
model = KMeans(k, init=gpuseed.afkmc2, n_init=1, random_state=0).fit(X)
print("gpuseed init:", model.inertia_)
print("default init:", KMeans(k, random_state=0).fit(X).inertia_)

# A callable is not shown the weights, so seed first and pass the array.
weights = np.where(load_digits().target < 5, 1.0, 0.0)
seeds, rows = gpuseed.kmeanspp(X, k, sample_weight=weights, random_state=0, return_indices=True)
model = KMeans(k, init=seeds, n_init=1).fit(X, sample_weight=weights)
print("weighted:", model.inertia_)
print("seeds of weight 0:", np.count_nonzero(weights[rows] == 0))

# MiniBatchKMeans would show a callable only a small subsample.
seeds = gpuseed.kmeanspp(X, k, random_state=0)
print("mini-batch:", MiniBatchKMeans(k, init=seeds, n_init=1, random_state=0).fit(X).inertia_)
