"""A script for faiss, which ranks embeddings within their clusters. Only its import has changed."""

import numpy as np

import gpuseed.faiss as faiss  # It was: import faiss

rng = np.random.default_rng(0)
d, k = 32, 50
X = (rng.normal(size=(k, d)).repeat(100, axis=0) + rng.normal(0, 0.2, (k * 100, d))).astype("f4")
X /= np.linalg.norm(X, axis=1, keepdims=True)

kmeans = faiss.Kmeans(d, k, niter=20, seed=0, spherical=True)
kmeans.train(X)
similarities, labels = kmeans.index.search(X, 1)
order = np.lexsort((similarities[:, 0], labels[:, 0]))  # By cluster, the least typical rows first.

print("shapes:", *kmeans.centroids.shape, *labels.shape, *order.shape)
print("objective:", kmeans.obj[-1] / len(X))
print("similarity:", similarities.mean())
